"""The child process that reads the sensors, each in a thread of its own, and prints observations.

A sensor that hangs stops only its own thread, and is never started a second time.
"""

import os
import sys
import threading
import time
from collections.abc import Callable

import msgspec

from infrabench.core import series
from infrabench.core.observation import Observation
from infrabench.sensors import usage
from infrabench.sensors.host import NVIDIA, pci_accelerators
from infrabench.sensors.infiniband import read_ports, traffic_of
from infrabench.sensors.kernel_log import KernelLog
from infrabench.sensors.names import WAITING, sensor_names
from infrabench.sensors.nvml import Watched

SMART_SECONDS = 600
_lock = threading.Lock()


def _emit(observation: Observation) -> None:
    with _lock:
        sys.stdout.buffer.write(msgspec.json.encode(observation) + b"\n")
        sys.stdout.buffer.flush()


class Sensors:
    """Each method fills in an observation. With an interval of 0, nothing waits."""

    def __init__(self, interval: float, kernel_log: str) -> None:
        self._interval, self._log_path = interval, kernel_log
        self._gpus = Watched()
        self._log: KernelLog | None = None
        self._smart: dict[str, bool] = {}
        self._smart_due = 0.0

    def nvml(self, seen: Observation) -> None:
        seen.pci_gpus = sum(device.vendor == NVIDIA for device in pci_accelerators())
        seen.driver, seen.loads = self._gpus.read()
        seen.error = seen.driver.error if seen.pci_gpus else ""

    def xid_events(self, seen: Observation) -> None:
        seen.xids = self._gpus.wait_for_xids(self._interval)

    def kernel_log(self, seen: Observation) -> None:
        wait = self._interval if self._log else 0  # The node's first report waits for this one.
        self._log = self._log or KernelLog(self._log_path)
        seen.xids = self._log.read(wait)

    def infiniband(self, seen: Observation) -> None:
        seen.ports = read_ports()
        seen.samples = [sample for port in seen.ports for sample in traffic_of(port)]

    def host(self, seen: Observation) -> None:
        seen.samples = usage.host_samples()

    def mounts(self, seen: Observation) -> None:
        seen.samples = usage.mount_samples(
            lambda mount: _emit(Observation(sensor="mounts", doing=mount))
        )

    def smart(self, seen: Observation) -> None:
        if time.monotonic() >= self._smart_due:
            self._smart, self._smart_due = usage.smart_verdicts(), time.monotonic() + SMART_SECONDS
        for disk, passed in self._smart.items():
            seen.samples += series.DISK_HEALTHY.sample(passed, (("disk", disk),))
        seen.failing_disks = [disk for disk, passed in self._smart.items() if not passed]


def _keep_reading(name: str, read: Callable[[Observation], None], interval: float) -> None:
    while True:
        seen, began = Observation(sensor=name), time.monotonic()
        try:
            read(seen)
        except Exception as error:
            seen.error = f"{error}"[:200] or type(error).__name__
        seen.seconds = time.monotonic() - began
        _emit(seen)
        if not interval:
            return
        if seen.error or name not in WAITING:
            time.sleep(max(interval - seen.seconds, 0))


def main() -> None:
    interval = float(sys.argv[1])
    sensors = Sensors(interval, sys.argv[2])
    for name in sensor_names(once=not interval):
        threading.Thread(
            target=_keep_reading, args=(name, getattr(sensors, name), interval), daemon=True
        ).start()
    os.read(0, 1)  # Standard input closes when the agent dies, however it dies.
    os._exit(0)
