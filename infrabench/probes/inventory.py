"""The host and its GPUs' identity and health, read before anything loads them."""

from collections.abc import Iterator

from infrabench.core.inventory import Device, Driver, Host
from infrabench.core.plan import Scope
from infrabench.probes.base import ProbeOptions


class Options(ProbeOptions):
    scope = Scope.NODE

    def deadline(self) -> float:
        return 45


def run(device: Device, options: Options) -> Iterator[Host | Driver]:
    from infrabench.sensors.host import read_host
    from infrabench.sensors.nvml import read_driver

    yield read_host()
    yield read_driver()
