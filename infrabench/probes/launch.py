"""Time for the host to launch an empty kernel on a GPU and see it finish."""

from collections.abc import Iterator

from infrabench.core.inventory import Device
from infrabench.core.metrics import LAUNCH_LATENCY
from infrabench.core.plan import Scope
from infrabench.core.records import Measurement
from infrabench.probes.base import ProbeOptions


class Options(ProbeOptions):
    repeat_suspects = True
    scope = Scope.GPUS
    metrics = (LAUNCH_LATENCY,)


def run(device: Device, options: Options) -> Iterator[Measurement]:
    import torch

    from infrabench.kernels.devices import select
    from infrabench.kernels.timing import time_until_stable

    cell = torch.zeros(1, device=select(device))
    stream = torch.cuda.current_stream()

    def round_trip() -> None:
        cell.neg_()
        stream.synchronize()

    yield LAUNCH_LATENCY.time(time_until_stable(round_trip, torch.device("cpu"), cap=0.25))
