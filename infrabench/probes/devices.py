"""The GPUs that torch can use."""

from collections.abc import Iterator

from infrabench.core.inventory import Device, Runtime
from infrabench.core.plan import Scope
from infrabench.probes.base import ProbeOptions


class Options(ProbeOptions):
    scope = Scope.NODE


def run(device: Device, options: Options) -> Iterator[Runtime]:
    from infrabench.kernels.devices import read_runtime

    yield read_runtime()
