"""Each GPU against the others of its model."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from infrabench.core.finding import Finding
from infrabench.core.metrics import CATALOG
from infrabench.core.records import Measurement
from infrabench.core.units import show
from infrabench.judge.evidence import Evidence, finding_on

LEAST_PEERS = 3
LEAST_GAP = 0.10  # healthy GPUs in one node differ by 5%
_COMPARED = ("gemm.", "memory.")


def findings(evidence: Evidence) -> Iterator[Finding]:
    for metric in (m for name, m in CATALOG.items() if name.startswith(_COMPARED)):
        groups: dict[str, list[Measurement]] = defaultdict(list)
        for reading in evidence.readings(metric.name):
            if gpu := evidence.gpus.get((reading.node, reading.device)):
                groups[gpu.model].append(reading)
        for group in (group for group in groups.values() if len(group) >= LEAST_PEERS):
            usual = statistics.median(reading.value for reading in group)
            for reading in (r for r in group if r.value < usual * (1 - LEAST_GAP)):
                value, peers = show(reading.value, metric.unit), show(usual, metric.unit)
                reason = f"{metric.label} {value}, peers {peers}"
                yield finding_on(reading, "fail", usual, reason, "Have the GPU inspected.")
