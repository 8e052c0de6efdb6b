"""Readings against their model's floor and ceiling, and against the user's limits."""

from collections import Counter
from collections.abc import Iterator

from infrabench.core.certificate import Reference
from infrabench.core.criteria import Limit
from infrabench.core.finding import Finding
from infrabench.core.metrics import GEMM_BURST, MEMORY_COPY, STORAGE_READ, label_of
from infrabench.core.records import Measurement
from infrabench.core.units import show
from infrabench.judge import peers, serving
from infrabench.judge.bounds import Bounds, Card, bounds_for
from infrabench.judge.evidence import Evidence, Place, finding_on

MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs", "devtmpfs")
_ACTIONS = {
    "gemm": "Check its clocks, power and cooling; if they are normal, have it replaced.",
    "memory": "Check its memory clock and temperature; if they are normal, have it replaced.",
    "transfer": "Reseat the card, and check its links and the IOMMU and ACS settings.",
}
_DEFAULT_ACTION = "Have the vendor bring it up to the limit."


def gpu_bounds(evidence: Evidence) -> dict[Place, dict[str, Bounds]]:
    cards = {}
    for (node, name), gpu in evidence.gpus.items():
        inventory = evidence.run.node(node)
        neighbours = len(inventory.driver.gpus) - 1 if inventory.driver else 0
        cards[node, name] = Card.of(gpu.model, inventory.nvml(gpu.uuid), neighbours)
    declared = evidence.criteria.declared
    shared = {card: bounds_for(card, declared.get(card.model)) for card in set(cards.values())}
    return {place: shared[card] for place, card in cards.items()}


def references(evidence: Evidence, bounds: dict[Place, dict[str, Bounds]]) -> list[Reference]:
    by_model = {evidence.gpus[place].model: each for place, each in bounds.items()}
    return [
        Reference(model=model, metric=metric, floor=b.floor, peak=b.peak, ceiling=b.ceiling)
        for model, each in by_model.items()
        for metric, b in each.items()
        if evidence.readings(metric)
    ]


def findings(evidence: Evidence, bounds: dict[Place, dict[str, Bounds]]) -> Iterator[Finding]:
    slow = set()
    for reading in evidence.run.measurements:
        if bound := bounds.get((reading.node, reading.device), {}).get(reading.metric):
            for finding in _against_bounds(reading, bound):
                slow.add((finding.node, finding.device, finding.metric))
                yield finding
    yield from (f for f in peers.findings(evidence) if (f.node, f.device, f.metric) not in slow)
    yield from _unreferenced(evidence, bounds)
    yield from serving.failures(evidence)
    for limit in evidence.criteria.limits:
        yield from _against_limit(evidence, limit)
    for reading in evidence.readings(STORAGE_READ.name):
        if reading.detail("file_system") in MEMORY_FILE_SYSTEMS:
            reason = f"{reading.detail('directory')} is in memory, so no disk was measured"
            yield finding_on(reading, "warn", None, reason, "Name a disk with --storage.")


def _stated(reading: Measurement) -> str:
    case = f" ({reading.case})" if reading.case else ""
    return f"{label_of(reading.metric)}{case} {show(reading.value, reading.unit)}"


def _action(reading: Measurement) -> str:
    return _ACTIONS.get(reading.metric.partition(".")[0], _DEFAULT_ACTION)


def _against_bounds(reading: Measurement, bounds: Bounds) -> Iterator[Finding]:
    unit = reading.unit
    if reading.value > bounds.ceiling:
        reason = f"{_stated(reading)} is above the physical limit of {show(bounds.ceiling, unit)}"
        action = "Do not trust it: check the model's name, any declared peak, and the clock source."
        yield finding_on(reading, "incomplete", bounds.ceiling, reason, action)
    elif bounds.floor and reading.value < bounds.floor:
        floor, peak = show(bounds.floor, unit), show(bounds.peak, unit)
        reason = f"{_stated(reading)}, under the floor of {floor} (peak {peak})"
        yield finding_on(reading, "fail", bounds.floor, reason, _action(reading))


def _unreferenced(evidence: Evidence, bounds: dict[Place, dict[str, Bounds]]) -> Iterator[Finding]:
    for names in ([GEMM_BURST["fp16"].name, GEMM_BURST["bf16"].name], [MEMORY_COPY.name]):
        readings = {(r.node, r.device): r for name in names for r in evidence.readings(name)}
        on_gpus = {place: r for place, r in readings.items() if place in bounds}
        alike = Counter(evidence.gpus[place].model for place in on_gpus)
        for place, reading in on_gpus.items():
            model = evidence.gpus[place].model
            if alike[model] < peers.LEAST_PEERS and not any(n in bounds[place] for n in names):
                reason = f"{_stated(reading)} has neither a floor nor peers: {model!r} is unknown"
                action = (
                    f'Declare its datasheet figures under [accelerators."{model}"] in a config.'
                )
                yield finding_on(reading, "incomplete", None, reason, action)
    for gap in evidence.run.unsupported:
        if gap.metric in bounds.get((gap.node, gap.device), {}):
            yield Finding(
                node=gap.node,
                device=gap.device,
                metric=gap.metric,
                severity="incomplete",
                reason=f"{label_of(gap.metric)} is on the datasheet, but torch found {gap.reason}",
                action="Upgrade torch.",
            )


def _against_limit(evidence: Evidence, limit: Limit) -> Iterator[Finding]:
    """On a node with GPUs a limit is about them, and not about the host's memory."""
    with_gpus = {node for node, _ in evidence.gpus}
    readings = [
        r for r in evidence.readings(limit.metric) if r.device != "cpu" or r.node not in with_gpus
    ]
    for reading in readings:
        for bound, word, broken in (
            (limit.min, "at least", limit.min is not None and reading.value < limit.min),
            (limit.max, "at most", limit.max is not None and reading.value > limit.max),
        ):
            if broken and bound is not None:
                asked = f"{limit.source} asks for {word} {show(bound, reading.unit)}"
                reason = f"{_stated(reading)}; {asked}"
                yield finding_on(reading, "fail", bound, reason, _action(reading))
    measured = {reading.node for reading in readings}
    for node in (node for node in evidence.run.plan.nodes if node not in measured):
        yield Finding(
            node=node,
            metric=limit.metric,
            severity="incomplete",
            reason=f"{limit.metric} was not measured, and {limit.source} sets a limit on it",
            action="Run the probe that measures it, on hardware that has it.",
        )
