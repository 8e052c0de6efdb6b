"""The fabric's bandwidth by size, and between pairs of nodes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from infrabench.core.certificate import Certificate
from infrabench.core.isolation import Isolation, score
from infrabench.core.plan import Scope
from infrabench.core.units import BYTES, BYTES_PER_SECOND, show
from infrabench.report.charts import MAX_LINES, Axis, Chart, Points, drawn

MAX_NODES = 24  # in the matrix; of more, those in slow pairs come first


@dataclass(frozen=True)
class Matrix:
    title: str
    nodes: list[str]
    cells: dict[tuple[str, str], tuple[str, str]]  # state and text
    left_out: int


def size_charts(certificate: Certificate) -> Iterator[Chart]:
    """Within a node, the slowest node's curves."""
    curves: dict[str, dict[str, Points]] = defaultdict(dict)
    traces = [trace for trace in certificate.traces if trace.values("busbw")]
    for trace in sorted(traces, key=lambda trace: -trace.values("busbw")[-1]):
        operation, _, case = trace.name.partition(", ")
        chart, line = ("rails", case) if case.startswith("rail") else (case, operation)
        curves[chart][line] = list(
            zip(map(math.log2, trace.times), trace.values("busbw"), strict=False)
        )
    titles = {"node": "within a node", "cluster": "across the cluster", "rails": "along each rail"}
    for case, series in curves.items():
        top = 10 * math.ceil(max(x for points in series.values() for x, _ in points) / 10)
        ticks = [
            ((x - 10) / (top - 10 or 1), show(1000 ** (x // 10), BYTES))
            for x in range(10, top + 1, 10)
        ]
        lines = {n: [(max(x - 10, 0), y) for x, y in series[n]] for n in sorted(series)[:MAX_LINES]}
        y = Axis.covering((y for points in lines.values() for _, y in points), BYTES_PER_SECOND)
        title = f"Bus bandwidth by size {titles.get(case, case)}"
        yield drawn(title, lines, Axis("", top - 10 or 1, ticks), y, marked=True)


def pair_matrices(certificate: Certificate) -> Iterator[Matrix]:
    for step in (step for step in certificate.plan.steps if step.scope is Scope.PAIRS):
        known = Isolation(trial for trial in certificate.trials if trial.step == step.probe)
        cells = {}
        for trial in known.trials:
            (a, b), rate = trial.nodes, min((lane.rate for lane in trial.lanes), default=0)
            text = f"{rate / 1e9:.3g}" if score(trial) else "×"
            cells[a, b] = cells[b, a] = "pass" if known.is_fast(trial) else "fail", text
        slow_first = sorted(cells, key=lambda pair: cells[pair][0] == "pass")
        every = list(dict.fromkeys(node for pair in slow_first for node in pair))
        nodes = sorted(every[:MAX_NODES], key=lambda node: (len(node), node))
        if nodes:
            title = "RDMA write" if step.on_cards else "All-reduce"
            yield Matrix(title, nodes, cells, len(every) - len(nodes))
