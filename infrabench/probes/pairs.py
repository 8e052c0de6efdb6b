"""All-reduce between pairs of nodes on each rail, in rounds that single out a slow or dead one."""

from collections.abc import Iterator

from pydantic import Field

from infrabench.core.inventory import Device
from infrabench.core.metrics import PAIR_BANDWIDTH
from infrabench.core.plan import Scope
from infrabench.core.run import Event
from infrabench.core.settings import Bytes, Seconds
from infrabench.probes.base import beyond_quick
from infrabench.probes.meeting import Meeting, MeetingOptions, meet

SIZE = {"gpu": 2**28, "cpu": 2**23}


class Options(MeetingOptions):
    scope = Scope.PAIRS
    part_of = "collective"
    levels = beyond_quick(seconds=5)

    size: Bytes | None = Field(None, le=2**34, description="256 MiB on GPUs and 8 MiB on CPUs.")
    seconds: Seconds = Field(1, gt=0, le=600, description="Sampling in each round.")

    def deadline(self) -> float:
        return 90 + 2 * self.seconds


def run(device: Device, options: Options) -> Iterator[Event]:
    def work(meeting: Meeting) -> Iterator[Event]:
        with meeting.rail() as group:
            size, timing = group.measure(
                "all_reduce", options.size or SIZE[device.kind], options.seconds
            )
            about = meeting.network(group, options)
        # Between two ranks, bus bandwidth is size over time.
        yield PAIR_BANDWIDTH.rate(size, timing, case=f"with {meeting.seat.partner}", **about)

    return meet(device, options, work)
