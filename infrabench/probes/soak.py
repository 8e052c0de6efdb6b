"""Keeps the network and storage busy while the GPUs burn in."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from pydantic import Field

from infrabench.core.inventory import Device
from infrabench.core.metrics import SOAK_NETWORK, SOAK_STORAGE
from infrabench.core.plan import Scope
from infrabench.core.run import Event
from infrabench.core.settings import AbsolutePath, Seconds
from infrabench.probes import storage
from infrabench.probes.base import LevelOptions
from infrabench.probes.meeting import Meeting, MeetingOptions, meet
from infrabench.probes.perftest import End
from infrabench.probes.rdma import write_to

LAP_SECONDS = 30
_LEVELS: LevelOptions = {"burn-in": {}}


class Options(MeetingOptions):
    scope = Scope.CLUSTER
    on_hosts = True
    beside = "burn"
    levels = _LEVELS

    duration: Seconds = Field(3600, gt=0, description="Follows the burn's.")
    path: AbsolutePath | None = Field(None, description="Follows the storage probe's.")

    def deadline(self) -> float:
        return self.duration + 600


def run(device: Device, options: Options) -> Iterator[Event]:
    """Traffic goes round a ring by RDMA or else TCP, and never takes a GPU from the burn."""

    def work(meeting: Meeting) -> Iterator[Event]:
        seat, lap = meeting.seat, min(LAP_SECONDS, options.duration)
        ends = [End("ib_write_bw", port, lap) for port in options.ports()]
        rates: list[float] = []
        disk_rates: list[float] = []
        with meeting.everyone() as group, ThreadPoolExecutor(1) as disk:
            by_tcp, until = group.anyone(not ends), time.monotonic() + options.duration
            disk_lap = None
            while group.anyone(time.monotonic() < until):
                if options.path and (disk_lap is None or disk_lap.done()):
                    disk_rates += [disk_lap.result()] if disk_lap else []
                    disk_lap = disk.submit(storage.churn, options.path, lap)
                if by_tcp:
                    size, timing = group.measure("all_reduce", 2**23, lap)
                    rates.append(size / timing.seconds)
                else:
                    ring = ((seat.node + step) % seat.nodes for step in (1, -1))
                    results = write_to(meeting, f"lap{len(rates)}", ends, *ring)
                    rates.append(sum(rate for rate, _ in results))
            disk_rates += [disk_lap.result()] if disk_lap else []
        yield SOAK_NETWORK.reading(min(rates), laps=len(rates))
        if disk_rates:
            yield SOAK_STORAGE.reading(min(disk_rates), laps=len(disk_rates))

    return meet(device, options, work)
