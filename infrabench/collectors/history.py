"""What a collector's finished runs say: each one's verdict, and the parts that keep failing."""

import asyncio
import sqlite3
from collections import Counter
from contextlib import suppress
from functools import reduce

from infrabench.collectors.hub import Hub
from infrabench.core.run import Run
from infrabench.core.status import Fault, Judged, Offender
from infrabench.judge.retest import merge
from infrabench.judge.verdict import judge


def _judge(parts: list[Run]) -> Judged:
    certificate, tested = judge(reduce(merge, parts), parts[0].criteria), set(parts[-1].plan.nodes)
    faults = [
        Fault(
            node=each.node,
            device=each.device,
            uuid=next(
                (g.uuid for g in certificate.node(each.node).gpus() if g.name == each.device), ""
            ),
            cause=each.cause,
        )
        for each in certificate.diagnoses
        if each.severity == "fail" and each.node in tested
    ]
    return Judged(verdict=certificate.verdict, faults=faults)


async def judged(hub: Hub, id: str) -> Judged:
    """By its certificate as that stood when the run ended."""
    if not (known := hub.store.judged(id)):
        parts = await hub.load(id)
        known = await asyncio.to_thread(_judge, parts[: [part.id for part in parts].index(id) + 1])
        with suppress(sqlite3.Error):
            hub.store.save_judged(id, known)
    return known


async def offenders(hub: Hub) -> list[Offender]:
    """The parts that failed in more than one run, most often first. A GPU goes by its UUID."""
    finished = [run for run in hub.store.headers() if not hub.is_live(run.id)]
    tested = Counter(node for run in finished for node in run.plan.nodes)
    found: dict[object, Offender] = {}
    for run in finished:
        faults = {f.uuid or (f.node, f.device): f for f in (await judged(hub, run.id)).faults}
        for key, fault in faults.items():
            earlier = found[key].runs if key in found else []
            found[key] = Offender(latest=fault, runs=[*earlier, run.id], tested=tested[fault.node])
    return sorted(
        (each for each in found.values() if len(each.runs) > 1), key=lambda o: -len(o.runs)
    )
