"""The GPUs' and ports' health, read again after the last load."""

import shutil
import subprocess
from collections.abc import Iterator

from infrabench.core.inventory import Device, Driver, Host
from infrabench.core.records import Raw
from infrabench.probes.inventory import Options

__all__ = ["Options", "run"]


def run(device: Device, options: Options) -> Iterator[Host | Driver | Raw]:
    from infrabench.sensors.host import read_host
    from infrabench.sensors.nvml import read_driver

    yield read_host()
    yield (driver := read_driver())
    if driver.gpus and shutil.which("nvidia-smi"):
        command = ["nvidia-smi", "-q"]
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
        yield Raw.of(command, done.stdout + done.stderr)
