"""Reads SuperBench's JSON Lines results as a run."""

import json
import math
import re
import statistics
from functools import cache
from typing import Any

from infrabench.core.criteria import Criteria
from infrabench.core.errors import InputError
from infrabench.core.plan import Plan
from infrabench.core.records import Measurement, Outcome
from infrabench.core.run import Run
from infrabench.core.settings import blaming
from infrabench.core.superbench import SOURCE, known


@cache
def _key(key: str) -> tuple[str, str, str, str, float]:
    """The benchmark, metric, device, unit and factor of `benchmark[:tag]/metric[:rank]`."""
    match = re.fullmatch(r"(.*?)(?::(\d+))?", key, re.DOTALL)
    assert match
    name, rank = match.groups()
    benchmark, row = name.partition("/")[0], known(name)
    part = row.part if row else "nic" if benchmark.startswith("ib-") else "gpu"
    device = "node" if rank is None else f"{part}{rank}"
    return benchmark, name, device, row.unit if row else "", row.factor if row else 1


def _number(value: object) -> float | None:
    """Several runs of a benchmark come as a list."""
    if type(value) is float or (type(value) is int and abs(value) < 1e300):
        return value if math.isfinite(value) else None
    if isinstance(value, list) and (numbers := [n for v in value if (n := _number(v)) is not None]):
        return statistics.median(numbers)
    return None


def _row(line: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"cut short, or not JSON ({error.msg}: column {error.colno})") from None
    if not (isinstance(row, dict) and isinstance(row.get("node"), str) and row["node"].strip()):
        raise InputError('neither a certificate nor SuperBench results: it names no "node"')
    return row


class Reader:
    """A node may be on several lines or in several files, each with other benchmarks."""

    def __init__(self) -> None:
        plan = Plan(nodes=[], level="quick", steps=[], source=SOURCE)
        self.run = Run.new(plan, Criteria(profiles=["health"]))
        self.run.finished = self.run.started
        self._keys: dict[str, list[frozenset[str]]] = {}
        self._shapes: dict[frozenset[str], frozenset[str]] = {}

    def read(self, text: str) -> None:
        rows = 0
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                rows += 1
                with blaming(f"line {number}"):
                    self._add(_row(line))
        if not rows:
            raise InputError("it is empty")
        if not any(key for key in self._shapes if any("/" in name for name in key)):
            raise InputError("line 1: not SuperBench results: no key looks like benchmark/metric")

    def _add(self, row: dict[str, Any]) -> None:
        node = row.pop("node").strip()
        keys = self._shapes.setdefault(shape := frozenset(row), shape)
        if node not in self._keys:
            self.run.plan.nodes.append(node)
        for earlier in self._keys.setdefault(node, []):
            if twice := {key for key in earlier & keys if "/" in key}:
                raise InputError(f"{node} has {min(twice)} a second time; judge each run apart")
        self._keys[node].append(keys)
        add = self.run.measurements.append
        for key, written in row.items():
            step, metric, device, unit, factor = _key(key)
            if metric.endswith("/return_code"):
                if any(code != 0 for code in (written if isinstance(written, list) else [written])):
                    self._failed(node, device, step, f"SuperBench's return code is {written}")
            elif "/" not in metric or (value := _number(written)) is None:
                continue
            elif value > 0 or not unit:
                value *= factor
                add(
                    Measurement(
                        node=node, device=device, step=step, metric=metric, value=value, unit=unit
                    )
                )
            # Tiny messages, and the writes of a read test, rightly read 0.
            elif (kind := known(metric)) and kind.noise in ("steady", "link"):
                self._failed(node, device, step, f"{metric} reads {value:g}")

    def _failed(self, node: str, device: str, step: str, reason: str) -> None:
        failed = Outcome(node=node, device=device, step=step, status="error", reason=reason)
        self.run.outcomes.append(failed)
