"""NVIDIA GPUs through NVML. A sick driver can block any call here, so only workers make them."""

import ctypes
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec
import pynvml

from infrabench.core.inventory import Driver, Gpu
from infrabench.core.observation import XidSeen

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
_DESCRIBE_SECONDS = 60


class Card:
    """One GPU's readings. A call that fails gives None, and is noted unless it is unsupported."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.errors: list[str] = []
        self._links: list[int] = []  # the NVLinks that are up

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
        memory_clock = self.convert(_hertz, "MaxClockInfo", pynvml.NVML_CLOCK_MEM)
        bus_bits = self.get("MemoryBusWidth")
        links = [self.get("NvLinkState", link) for link in range(_MAX_NVLINKS)]
        self._links = [link for link, up in enumerate(links) if up]
        fabric = pynvml.c_nvmlGpuFabricInfo_t()
        self.get("GpuFabricInfo", ctypes.byref(fabric))
        settled = Gpu(
            index=index,
            model=self.get("Name"),
            uuid=self.get("UUID"),
            serial=self.get("Serial"),
            vbios=self.get("VbiosVersion"),
            pci_address=self.convert(lambda pci: str(pci.busId)[-12:].lower(), "PciInfo"),
            memory_bandwidth=memory_clock * bus_bits / 4 if memory_clock and bus_bits else None,
            processes=self.convert(lambda jobs: [j.pid for j in jobs], "ComputeRunningProcesses"),
            exclusive=self.convert(bool, "ComputeMode"),
            mig=self.convert(lambda modes: bool(modes[0]), "MigMode"),
            max_clock=self.convert(_hertz, "MaxClockInfo", pynvml.NVML_CLOCK_SM),
            default_power_limit=self.convert(_watts, "PowerManagementDefaultLimit"),
            max_pcie_generation=self.get("MaxPcieLinkGeneration"),
            card_pcie_generation=self.get("GpuMaxPcieLinkGeneration"),
            max_pcie_width=self.get("MaxPcieLinkWidth"),
            ecc=self.convert(lambda modes: bool(modes[0]), "EccMode"),
            retirement_pending=self.convert(bool, "RetiredPagesPendingStatus"),
            active_nvlinks=None if set(links) == {None} else len(self._links),
            nvswitch=self.convert(_is_switch, "NvLinkRemoteDeviceType", self._links[0])
            if self._links
            else None,
            fabric_state=fabric.state or None,
            fabric_status=fabric.status if fabric.state else None,
            nearest_cpus=self.convert(_cpus, "CpuAffinity", (os.cpu_count() or 1) // 64 + 1),
        )
        return self.refresh(settled)

    def refresh(self, gpu: Gpu) -> Gpu:
        """With the fields that change from moment to moment read again."""
        memory, remaps = self.get("MemoryInfo", pynvml.nvmlMemory_v2), self.get("RemappedRows")
        corrected, uncorrected = (
            self.get("TotalEccErrors", kind, pynvml.NVML_VOLATILE_ECC)
            for kind in (
                pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
                pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
            )
        )
        return msgspec.structs.replace(
            gpu,
            memory=memory.total if memory else None,
            memory_used=memory.used if memory else None,
            clock_events=self.clock_events(),
            power_limit=self.convert(_watts, "EnforcedPowerLimit"),
            corrected_errors=corrected,
            uncorrected_errors=uncorrected,
            remapped_correctable=remaps[0] if remaps else None,
            remapped_uncorrectable=remaps[1] if remaps else None,
            remap_pending=bool(remaps[2]) if remaps else None,
            remap_failed=bool(remaps[3]) if remaps else None,
            recovery_action=self.total([_RECOVERY_ACTION_FIELD]),
            pcie_errors=self.get("PcieReplayCounter"),
            nvlink_errors=self.total(
                [(f, link) for f in _NVLINK_ERROR_FIELDS for link in self._links]
            ),
            errors=self.errors,
        )


class XidListener:
    """The Xids that these GPUs raise from now on."""

    def __init__(self, *cards: Card) -> None:
        self._events = pynvml.nvmlEventSetCreate()
        for card in cards:
            try:
                pynvml.nvmlDeviceRegisterEvents(
                    card.handle, pynvml.nvmlEventTypeXidCriticalError, self._events
                )
            except pynvml.NVMLError as error:
                if error.value not in _UNSUPPORTED:
                    raise

    def wait(self, seconds: float) -> tuple[Card, int] | None:
        try:
            event = pynvml.nvmlEventSetWait_v2(self._events, round(seconds * 1000))
        except pynvml.NVMLError as error:
            if error.value not in {pynvml.NVML_ERROR_TIMEOUT, *_UNSUPPORTED}:
                raise
            return None
        return Card(event.device), int(event.eventData)

    def poll(self) -> int | None:
        return event[1] if (event := self.wait(0)) else None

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


class Watched:
    """The GPUs, read again and again. What seldom changes is read only now and then."""

    def __init__(self) -> None:
        self._version, self._describe_at = "", 0.0
        self._cards: list[tuple[Card | None, Gpu]] = []
        self._listener: XidListener | None = None

    def describe(self) -> Driver:
        try:
            if not self._version:
                pynvml.nvmlInit()
                self._version = pynvml.nvmlSystemGetDriverVersion()
            self._cards = [self._open(index) for index in range(pynvml.nvmlDeviceGetCount())]
        except pynvml.NVMLError as error:
            self._version, self._cards = "", []
            return Driver(error=str(error))
        self._describe_at = time.monotonic() + _DESCRIBE_SECONDS
        return Driver(version=self._version, gpus=[gpu for _, gpu in self._cards])

    @staticmethod
    def _open(index: int) -> tuple[Card | None, Gpu]:
        try:
            card = Card(pynvml.nvmlDeviceGetHandleByIndex(index))
        except pynvml.NVMLError as error:
            return None, Gpu(index=index, errors=[str(error)])
        return card, card.describe(index)

    def read(self) -> tuple[Driver, list[dict[str, float | None]]]:
        if time.monotonic() >= self._describe_at or any(gpu.errors for _, gpu in self._cards):
            driver = self.describe()
        else:
            gpus = [card.refresh(gpu) if card else gpu for card, gpu in self._cards]
            driver = Driver(version=self._version, gpus=gpus)
        loads = [
            card.load()
            | {"utilisation": card.convert(lambda use: use.gpu / 100, "UtilizationRates")}
            if card
            else {}
            for card, _ in self._cards
        ]
        return driver, loads

    def wait_for_xids(self, seconds: float) -> list[XidSeen]:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            if not (cards := [card for card, _ in self._cards if card]):
                time.sleep(min(left, 1))  # The other thread may yet find some.
                continue
            self._listener = self._listener or XidListener(*cards)
            if event := self._listener.wait(left):
                address = event[0].convert(lambda pci: str(pci.busId)[-12:-2].lower(), "PciInfo")
                return [XidSeen(pci_address=address or "", code=event[1])]
            time.sleep(min(left, 0.1))  # The wait may end early.
        return []


def read_driver() -> Driver:
    return Watched().describe()
