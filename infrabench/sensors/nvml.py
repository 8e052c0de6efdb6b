"""NVIDIA GPUs through NVML. A sick driver can block any call here, so only workers make them."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pynvml

from infrabench.core.inventory import Driver, Gpu

T = TypeVar("T")

_UNSUPPORTED = {
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
}
_RECOVERY_ACTION_FIELD = 230
_NVLINK_ERROR_FIELDS = (161, 162, 163)  # replays, recoveries and CRC errors of one link
_MAX_NVLINKS = 18


class Card:
    """One GPU's readings. A call that fails gives None, and is noted unless it is unsupported."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.errors: list[str] = []

    @classmethod
    def by_uuid(cls, uuid: str) -> "Card":
        pynvml.nvmlInit()
        return cls(pynvml.nvmlDeviceGetHandleByUUID(uuid))

    def get(self, name: str, *arguments: object) -> Any:
        try:
            return getattr(pynvml, f"nvmlDeviceGet{name}")(self.handle, *arguments)
        except pynvml.NVMLError as error:
            if error.value not in _UNSUPPORTED:
                self.errors.append(f"{name}: {error}")
            return None

    def convert(self, change: Callable[[Any], T], name: str, *arguments: object) -> T | None:
        value = self.get(name, *arguments)
        return None if value is None else change(value)

    def total(self, fields: Sequence[int | tuple[int, int]]) -> int | None:
        """The sum of those of the fields that are supported. A tuple is a field and a link."""
        answers = self.get("FieldValues", fields) if fields else None
        wide = (pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG, pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG)
        values = [
            answer.value.ullVal if answer.valueType in wide else answer.value.uiVal
            for answer in answers or ()
            if answer.nvmlReturn == pynvml.NVML_SUCCESS
        ]
        return sum(values) if values else None

    def clock_events(self) -> int | None:
        events: int | None = self.get("CurrentClocksEventReasons")
        return self.get("CurrentClocksThrottleReasons") if events is None else events

    def load(self) -> dict[str, float | None]:
        """The signals of the "gpu" trace."""
        return {
            "clock": self.convert(_hertz, "ClockInfo", pynvml.NVML_CLOCK_SM),
            "power": self.convert(_watts, "PowerUsage"),
            "temperature": self.get("Temperature", pynvml.NVML_TEMPERATURE_GPU),
            "clock_events": self.clock_events(),
            "pcie_generation": self.get("CurrPcieLinkGeneration"),
            "pcie_width": self.get("CurrPcieLinkWidth"),
        }

    def describe(self, index: int) -> Gpu:
        memory = self.get("MemoryInfo", pynvml.nvmlMemory_v2)
        memory_clock = self.convert(_hertz, "MaxClockInfo", pynvml.NVML_CLOCK_MEM)
        bus_bits = self.get("MemoryBusWidth")
        remaps = self.get("RemappedRows")
        links = [self.get("NvLinkState", link) for link in range(_MAX_NVLINKS)]
        fabric = pynvml.c_nvmlGpuFabricInfo_t()
        self.get("GpuFabricInfo", ctypes.byref(fabric))
        ecc_errors = [
            self.get("TotalEccErrors", kind, pynvml.NVML_VOLATILE_ECC)
            for kind in (
                pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
                pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
            )
        ]
        return Gpu(
            index=index,
            model=self.get("Name"),
            uuid=self.get("UUID"),
            serial=self.get("Serial"),
            vbios=self.get("VbiosVersion"),
            pci_address=self.convert(lambda pci: str(pci.busId)[-12:].lower(), "PciInfo"),
            memory=memory.total if memory else None,
            memory_used=memory.used if memory else None,
            memory_bandwidth=memory_clock * bus_bits / 4 if memory_clock and bus_bits else None,
            processes=self.convert(lambda jobs: [j.pid for j in jobs], "ComputeRunningProcesses"),
            exclusive=self.convert(bool, "ComputeMode"),
            mig=self.convert(lambda modes: bool(modes[0]), "MigMode"),
            max_clock=self.convert(_hertz, "MaxClockInfo", pynvml.NVML_CLOCK_SM),
            clock_events=self.clock_events(),
            power_limit=self.convert(_watts, "EnforcedPowerLimit"),
            default_power_limit=self.convert(_watts, "PowerManagementDefaultLimit"),
            max_pcie_generation=self.get("MaxPcieLinkGeneration"),
            card_pcie_generation=self.get("GpuMaxPcieLinkGeneration"),
            max_pcie_width=self.get("MaxPcieLinkWidth"),
            ecc=self.convert(lambda modes: bool(modes[0]), "EccMode"),
            corrected_errors=ecc_errors[0],
            uncorrected_errors=ecc_errors[1],
            remapped_correctable=remaps[0] if remaps else None,
            remapped_uncorrectable=remaps[1] if remaps else None,
            remap_pending=bool(remaps[2]) if remaps else None,
            remap_failed=bool(remaps[3]) if remaps else None,
            retirement_pending=self.convert(bool, "RetiredPagesPendingStatus"),
            recovery_action=self.total([_RECOVERY_ACTION_FIELD]),
            pcie_errors=self.get("PcieReplayCounter"),
            nvlink_errors=self.total(
                [(f, i) for f in _NVLINK_ERROR_FIELDS for i, up in enumerate(links) if up]
            ),
            active_nvlinks=None if set(links) == {None} else links.count(1),
            nvswitch=self.convert(_is_switch, "NvLinkRemoteDeviceType", links.index(1))
            if 1 in links
            else None,
            fabric_state=fabric.state or None,
            fabric_status=fabric.status if fabric.state else None,
            nearest_cpus=self.convert(_cpus, "CpuAffinity", (os.cpu_count() or 1) // 64 + 1),
            errors=self.errors,
        )


class XidListener:
    """The Xids that one GPU raises from now on."""

    def __init__(self, card: Card) -> None:
        self._events = pynvml.nvmlEventSetCreate()
        try:
            pynvml.nvmlDeviceRegisterEvents(
                card.handle, pynvml.nvmlEventTypeXidCriticalError, self._events
            )
        except pynvml.NVMLError as error:
            if error.value not in _UNSUPPORTED:
                raise

    def poll(self) -> int | None:
        try:
            return int(pynvml.nvmlEventSetWait_v2(self._events, 0).eventData)
        except pynvml.NVMLError as error:
            if error.value not in {pynvml.NVML_ERROR_TIMEOUT, *_UNSUPPORTED}:
                raise
            return None

    def close(self) -> None:
        pynvml.nvmlEventSetFree(self._events)


def _hertz(megahertz: int) -> float:
    return megahertz * 1e6


def _watts(milliwatts: int) -> float:
    return milliwatts / 1e3


def _is_switch(device_type: int) -> bool:
    """A virtual machine may see the switch as a device of unknown type."""
    return bool(device_type != pynvml.NVML_NVLINK_DEVICE_TYPE_GPU)


def _cpus(masks: list[int]) -> list[int]:
    return [64 * i + bit for i, mask in enumerate(masks) for bit in range(64) if mask >> bit & 1]


def _read_gpu(index: int) -> Gpu:
    try:
        return Card(pynvml.nvmlDeviceGetHandleByIndex(index)).describe(index)
    except pynvml.NVMLError as error:
        return Gpu(index=index, errors=[str(error)])


def read_driver() -> Driver:
    try:
        pynvml.nvmlInit()
        version, count = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return Driver(error=str(error))
    return Driver(version=version, gpus=[_read_gpu(index) for index in range(count)])
