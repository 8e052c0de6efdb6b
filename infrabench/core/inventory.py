"""What a node holds, as the PCI bus, the driver and torch each see it."""

from collections.abc import Container
from typing import Literal

import msgspec

from infrabench.core.records import Record, Result
from infrabench.core.trials import Seat

# An idle GPU reports no used memory, and a CUDA context alone takes more than this.
BUSY_BYTES = 256 * 2**20
# Without NVML only torch can ask, and its own context is then part of the answer.
BUSY_BYTES_SEEN_BY_TORCH = 2 * 2**30

DeviceKind = Literal["gpu", "cpu", "node"]


class Device(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a task runs on. A "node" has the usable GPUs as its members."""

    name: str
    kind: DeviceKind
    torch_name: str = "cpu"
    model: str = ""
    uuid: str = ""
    has_nvml: bool = False
    nearest_cpus: tuple[int, ...] = ()
    members: tuple["Device", ...] = ()
    pci_address: str = ""
    exclusive: bool = False  # only one process may have it open
    seat: Seat | None = None  # set by the worker, in a step whose tasks form a group
    off_limits: str = ""  # why no probe may touch it


class PciDevice(Record, kw_only=True):
    address: str
    vendor: str
    product: str


class Port(Record, kw_only=True):
    """One port of an RDMA card."""

    card: str
    number: int
    model: str
    firmware: str
    layer: str  # InfiniBand or Ethernet
    state: str
    physical: str
    rate: float  # bytes per second
    counters: dict[str, int]  # of errors

    @property
    def name(self) -> str:
        return f"{self.card}:{self.number}"

    def is_tested(self, management_cards: Container[str]) -> bool:
        return self.state == "ACTIVE" and self.card not in management_cards


class Host(Result, kw_only=True):
    cpu_model: str
    cores: int
    memory: int
    kernel: str
    versions: dict[str, str]
    accelerators: list[PciDevice]
    environment: dict[str, str]  # the variables that hide GPUs or steer their libraries
    ports: list[Port] = []
    boot: str = ""
    clock_error: float = 0.0  # seconds ahead of the collector, which fills this in


class Gpu(Record, kw_only=True, omit_defaults=True):
    """One GPU as NVML reports it. None means unsupported, never zero."""

    index: int
    errors: list[str] = []  # calls that failed for another reason than lack of support
    model: str | None = None
    uuid: str | None = None
    serial: str | None = None
    vbios: str | None = None
    pci_address: str | None = None
    memory: int | None = None
    memory_used: int | None = None
    memory_bandwidth: float | None = None  # maximum clock by bus width
    processes: list[int] | None = None
    exclusive: bool | None = None
    mig: bool | None = None
    max_clock: float | None = None
    clock_events: int | None = None
    power_limit: float | None = None
    default_power_limit: float | None = None
    max_pcie_generation: int | None = None  # that card and slot allow together
    card_pcie_generation: int | None = None
    max_pcie_width: int | None = None
    ecc: bool | None = None
    corrected_errors: int | None = None  # since the driver loaded
    uncorrected_errors: int | None = None
    remapped_correctable: int | None = None
    remapped_uncorrectable: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retirement_pending: bool | None = None
    recovery_action: int | None = None
    active_nvlinks: int | None = None
    nvlink_errors: int | None = None
    pcie_errors: int | None = None  # replays
    nvswitch: bool | None = None
    fabric_state: int | None = None
    fabric_status: int | None = None
    nearest_cpus: list[int] | None = None

    @property
    def name(self) -> str:
        return f"gpu{self.index}"


class Driver(Result, kw_only=True):
    version: str = ""
    error: str = ""  # why NVML did not start
    gpus: list[Gpu] = []


class TorchGpu(Record, kw_only=True):
    index: int
    model: str
    uuid: str
    memory: int
    memory_used: int | None = None


class Runtime(Result, kw_only=True):
    torch: str
    backend: Literal["cpu", "cuda", "rocm"]
    backend_version: str = ""
    error: str = ""  # why the backend did not start
    gpus: list[TorchGpu] = []


class Inventory(Record, kw_only=True):
    """A part is None until its step reports."""

    host: Host | None = None
    driver: Driver | None = None
    runtime: Runtime | None = None
    # Read again after the last probe.
    host_after: Host | None = None
    driver_after: Driver | None = None

    def nvml(self, uuid: str) -> Gpu | None:
        return next((g for g in self.driver.gpus if g.uuid == uuid), None) if self.driver else None

    def cpu(self) -> Device:
        return Device(name="cpu", kind="cpu", model=self.host.cpu_model if self.host else "")

    def gpus(self) -> list[Device]:
        """Every GPU that torch sees, numbered as nvidia-smi numbers it."""
        return [self._device(gpu) for gpu in self.runtime.gpus] if self.runtime else []

    def _device(self, seen: TorchGpu) -> Device:
        gpu = self.nvml(seen.uuid)
        return Device(
            name=gpu.name if gpu else f"gpu{seen.index}",
            kind="gpu",
            torch_name=f"cuda:{seen.index}",
            model=seen.model,
            uuid=seen.uuid,
            pci_address=gpu.pci_address or "" if gpu else "",
            exclusive=bool(gpu and gpu.exclusive),
            has_nvml=gpu is not None,
            nearest_cpus=tuple(gpu.nearest_cpus or ()) if gpu else (),
            off_limits=_off_limits(seen, gpu),
        )


def _off_limits(seen: TorchGpu, gpu: Gpu | None) -> str:
    if gpu is None and seen.memory_used is None:
        return "NVML does not list it, so it may be a MIG slice or running someone else's job"
    if gpu and gpu.processes:
        return f"busy with another job (process {', '.join(map(str, gpu.processes))})"
    used = (gpu.memory_used if gpu else seen.memory_used) or 0
    if used > (BUSY_BYTES if gpu else BUSY_BYTES_SEEN_BY_TORCH):
        return f"busy with another job ({used / 1e9:.1f} GB of its memory in use)"
    return ""
