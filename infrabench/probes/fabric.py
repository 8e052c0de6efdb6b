"""Collectives across all nodes and along each rail, and bisection bandwidth."""

from collections.abc import Iterator
from functools import partial

from infrabench.core.inventory import Device
from infrabench.core.metrics import BISECTION
from infrabench.core.plan import Scope
from infrabench.core.run import Event
from infrabench.probes.collective import LARGEST, SweepOptions, sweep
from infrabench.probes.meeting import Meeting, meet


class Options(SweepOptions):
    scope = Scope.CLUSTER
    part_of = "collective"

    def deadline(self) -> float:
        return 600 + 30 * self.seconds


def run(device: Device, options: Options) -> Iterator[Event]:
    def work(meeting: Meeting) -> Iterator[Event]:
        seat, size = meeting.seat, options.size or LARGEST[device.kind]
        with meeting.everyone() as group:
            about = partial(meeting.network, group, options)
            yield from sweep(group, options.operations, size, options.seconds, "cluster", about)
            # The first half of the nodes faces the second. An odd one sits out.
            half = seat.nodes // 2 * seat.per_node
            partner = (seat.rank + half) % (2 * half) if seat.rank < 2 * half else None
            timing = group.exchange(partner, size // 4, options.seconds)
            if seat.rank == 0:
                yield BISECTION.rate(half * (size // 4), timing, streams=half, **about())
        if seat.per_node > 1:
            with meeting.rail() as group:
                about, case = partial(meeting.network, group, options), f"rail {seat.local}"
                yield from sweep(group, ["all_reduce"], size, options.seconds, case, about)

    return meet(device, options, work)
