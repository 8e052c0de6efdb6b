"""Baselines from good runs, and what changed between two runs."""

import math
import statistics
from collections.abc import Iterator

from infrabench.core.baseline import Baseline, Kind, Norm
from infrabench.core.certificate import Certificate
from infrabench.core.errors import InputError
from infrabench.core.hostlist import fold
from infrabench.core.metrics import Metric
from infrabench.core.records import Measurement, Record
from infrabench.core.run import Run
from infrabench.judge.attempts import settled
from infrabench.judge.evidence import Evidence
from infrabench.judge.norms import (
    GAPS,
    like_readings,
    limits,
    metric_named,
    noise_of,
    norm_of,
    speed,
)

DEVIATIONS = 4  # of the difference between two medians
LEAST_SHARE = 0.25  # of the gap that would fail a device among few


class Change(Record, kw_only=True):
    what: str  # a model, or one device
    metric: str
    case: str
    unit: str
    before: float
    after: float
    change: float  # in speed: negative is worse


class Comparison(Record, kw_only=True):
    schema: int = 1
    compared: int  # kinds of reading that both runs have
    changes: list[Change]  # worst first
    software: list[str]
    only_before: list[str]
    only_after: list[str]
    lacking: str  # the nodes that lost readings, unless the runs share no node


def _groups(run: Run) -> dict[Kind, tuple[Metric, list[Measurement]]]:
    groups = like_readings(Evidence(settled(run), run.criteria)).items()
    return {kind: (metric, like) for kind, like in groups if (metric := metric_named(kind.metric))}


def make_baseline(certificate: Certificate) -> Baseline:
    """From the nodes that have nothing against them."""
    bad = {finding.node for finding in certificate.findings if finding.severity != "warn"}
    if "" in bad or 2 * len(bad) >= len(certificate.plan.nodes):
        raise InputError("a baseline needs a good run, and this one's health checks did not pass")
    norms = [
        norm_of(kind, good, metric)
        for kind, (metric, like) in _groups(certificate).items()
        if (good := [reading for reading in like if reading.node not in bad and reading.value > 0])
    ]
    if not norms:
        raise InputError("that run measured no speed")
    return Baseline(run=certificate.id, taken=certificate.started, norms=norms)


def _error(norm: Norm, like: list[Measurement]) -> float:
    """Of the usual value: from the devices' spread if there are many, else from their samples'."""
    sampling = statistics.median((r.spread or 0) / math.sqrt(r.samples) for r in like)
    return 1.25 * max(norm.deviation, sampling) / math.sqrt(norm.count)


def _changes(
    kind: Kind, metric: Metric, old: list[Measurement], new: list[Measurement]
) -> Iterator[Change]:
    def change(what: str, before: float, after: float) -> Change:
        share = speed(after, metric) / (speed(before, metric) or math.inf) - 1
        return Change(
            what=what,
            metric=metric.name,
            case=kind.case,
            unit=metric.unit,
            before=before,
            after=after,
            change=share,
        )

    noise = noise_of(metric, old[0])
    a, b = norm_of(kind, old, metric), norm_of(kind, new, metric)
    overall = change(kind.model or "all nodes", a.usual, b.usual)
    chance = DEVIATIONS * math.hypot(_error(a, old), _error(b, new))
    if abs(overall.change) > max(chance, LEAST_SHARE * GAPS[noise].among_few):
        yield overall
    earlier, apart = {(r.node, r.device, r.case): r.value for r in old}, limits(a, noise)["fail"]
    for reading in new if len(new) > 1 else ():
        if before := earlier.get((reading.node, reading.device, reading.case)):
            own = change(f"{reading.node} {reading.device}", before, reading.value)
            if abs(own.change - overall.change) > apart:
                yield own


def _software(run: Run) -> dict[str, str]:
    found: dict[str, set[str]] = {name: set() for name in ("kernel", "driver", "VBIOS", "torch")}
    for each in run.inventory.values():
        found["kernel"].add(each.host.kernel if each.host else "")
        found["torch"].add(each.runtime.torch if each.runtime else "")
        if each.driver:
            found["driver"].add(each.driver.version)
            found["VBIOS"].update(gpu.vbios or "" for gpu in each.driver.gpus)
    return {name: ", ".join(sorted(versions - {""})) for name, versions in found.items()}


def _places(readings: list[Measurement]) -> set[tuple[str, str]]:
    return {(reading.node, reading.device) for reading in readings}


def compare(before: Run, after: Run) -> Comparison:
    old, new = _groups(before), _groups(after)
    both = [kind for kind in old if kind in new]
    changes = [change for kind in both for change in _changes(kind, *old[kind], new[kind][1])]
    was, now = _software(before), _software(after)
    lacking = {
        node
        for kind in (both if set(before.plan.nodes) & set(after.plan.nodes) else ())
        for node, _ in _places(old[kind][1]) - _places(new[kind][1])
    }
    return Comparison(
        lacking=fold(lacking),
        compared=len(both),
        changes=sorted(changes, key=lambda change: change.change),
        software=[f"{name}: {was[name]} → {now[name]}" for name in was if was[name] != now[name]],
        only_before=sorted({kind.metric for kind in old.keys() - new.keys()}),
        only_after=sorted({kind.metric for kind in new.keys() - old.keys()}),
    )
