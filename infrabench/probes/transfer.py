"""Copy bandwidth between pinned host memory and each GPU, and between GPUs."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations

from pydantic import Field

from infrabench.core.inventory import Device, DeviceKind
from infrabench.core.metrics import D2H, H2D, P2P, Metric
from infrabench.core.plan import Scope
from infrabench.core.records import Measurement
from infrabench.core.settings import Bytes, Seconds
from infrabench.probes.base import ProbeOptions, beyond_quick


class Options(ProbeOptions):
    repeat_suspects = True
    scope = Scope.LINKS
    levels = beyond_quick(size=2**30, seconds=1)

    size: Bytes = Field(2**29, ge=2**26, le=2**33, description="Bytes per copy.")
    seconds: Seconds = Field(0.3, gt=0, le=10, description="Longest sampling for each direction.")

    def expects(self, kind: DeviceKind) -> tuple[Metric, ...]:
        return (P2P,) if kind == "node" else (H2D, D2H)

    def deadline(self) -> float:
        return 180 + 60 * self.seconds


def run(device: Device, options: Options) -> Iterator[Measurement]:
    return _between(device.members, options) if device.kind == "node" else _host(device, options)


def _host(device: Device, options: Options) -> Iterator[Measurement]:
    import torch

    from infrabench.kernels.devices import select
    from infrabench.kernels.streams import random_array, require_equal
    from infrabench.kernels.timing import time_until_stable

    where = select(device)
    original = random_array(options.size, where)
    # The worker is bound to the GPU's nearest CPUs, so these pages are NUMA-local.
    host = torch.empty(original.shape, pin_memory=True)
    returned = torch.empty_like(original)
    for metric, target, source in ((D2H, host, original), (H2D, returned, host)):
        copy = partial(target.copy_, source, non_blocking=True)
        yield metric.rate(host.nbytes, time_until_stable(copy, where, options.seconds))
    require_equal(returned, original, "a copy to the host and back")


def _between(gpus: tuple[Device, ...], options: Options) -> Iterator[Measurement]:
    import torch

    from infrabench.kernels.devices import select
    from infrabench.kernels.streams import random_array, require_equal
    from infrabench.kernels.timing import time_until_stable

    first = random_array(options.size, select(gpus[0]))
    originals = {gpu: first.to(select(gpu)) for gpu in gpus}
    for sender, receiver in permutations(gpus, 2):
        source, target = originals[sender], torch.zeros_like(originals[receiver])
        copy = partial(target.copy_, source, non_blocking=True)
        # torch runs a copy between GPUs on the sender's stream.
        timing = time_until_stable(copy, source.device, options.seconds / len(gpus))
        require_equal(target, originals[receiver], f"a copy from {sender.name} to {receiver.name}")
        yield P2P.rate(
            source.nbytes,
            timing,
            device=sender.name,
            case=f"to {receiver.name}",
            direct=torch.cuda.can_device_access_peer(source.device, target.device),
        )
