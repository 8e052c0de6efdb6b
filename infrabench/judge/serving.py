"""The token latency and card throughput requirements."""

from infrabench.core.metrics import DECODE_THROUGHPUT, DECODE_TPOT
from infrabench.core.records import Measurement
from infrabench.judge.answer import Answer
from infrabench.judge.evidence import Evidence, Place

LEAST_PARAMETERS = 10e9
_NO_MODEL = "no accelerator ran the 10-billion-parameter decoder, and no endpoint was given"


def _full_size(evidence: Evidence, metric: str) -> list[Measurement]:
    return [
        reading
        for reading in evidence.readings(metric)
        if reading.number("parameters") >= LEAST_PARAMETERS
        and (reading.node, reading.device) in evidence.gpus
    ]


def _left_out(evidence: Evidence, covered: set[Place]) -> str:
    silent = [n for n in evidence.run.plan.nodes if evidence.run.node(n).runtime is None]
    missing = [*silent, *(" ".join(place) for place in evidence.gpus.keys() - covered)]
    return f"{min(missing)} did not run the full-size decoder" if missing else ""


def token_latency(evidence: Evidence) -> Answer:
    readings = _full_size(evidence, DECODE_TPOT.name)
    if not readings:
        return Answer(None, _NO_MODEL)
    slowest = max(readings, key=lambda reading: reading.value)
    return Answer(
        slowest.value,
        f"built-in 10B decoder on the slowest accelerator, {slowest.node} {slowest.device}",
        cannot_pass=_left_out(evidence, {(r.node, r.device) for r in readings}),
    )


def card_throughput(evidence: Evidence, latency_limit: float) -> Answer:
    best: dict[Place, float] = {}
    for reading in _full_size(evidence, DECODE_THROUGHPUT.name):
        in_time = reading.number("batch") <= latency_limit * reading.value
        place = reading.node, reading.device
        best[place] = max(best.get(place, 0), reading.value if in_time else 0)
    if not best:
        return Answer(None, _NO_MODEL)
    return Answer(
        sum(best.values()) / len(best),
        "built-in 10B decoder, at each card's best batch within the latency limit",
        cannot_pass=_left_out(evidence, set(best)),
    )
