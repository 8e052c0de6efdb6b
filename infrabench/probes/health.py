"""The GPUs' health, read again after the last load."""

from collections.abc import Iterator

from infrabench.core.inventory import Device, Driver
from infrabench.probes.inventory import Options

__all__ = ["Options", "run"]


def run(device: Device, options: Options) -> Iterator[Driver]:
    from infrabench.sensors.nvml import read_driver

    yield read_driver()
