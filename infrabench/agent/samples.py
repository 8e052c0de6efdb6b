"""Observations of GPUs and RDMA ports as Prometheus samples."""

from collections.abc import Iterator, Mapping

from infrabench.core import series
from infrabench.core.inventory import Gpu, Port
from infrabench.core.series import Sample

_CLOCK_EVENTS = {"power_cap": 0x4, "hardware": 0x8, "thermal": 0x60, "power_brake": 0x80}
_FLAPS = ("link_downed", "link_error_recovery")


def gpu_samples(
    gpu: Gpu, load: Mapping[str, float | None], driver: str, xids: Mapping[tuple[str, str], int]
) -> Iterator[list[Sample]]:
    """`gpu` and `UUID` are as dcgm-exporter writes them, so that the two can be joined."""
    own = (("gpu", str(gpu.index)), ("UUID", gpu.uuid or ""))
    about = (
        ("model", gpu.model or ""),
        ("pci_bus_id", gpu.pci_address or ""),
        ("driver", driver),
    )
    yield series.GPU_INFO.sample(1, (*own, *about))
    for family, value in (
        (series.GPU_UTILISATION, load.get("utilisation")),
        (series.GPU_MEMORY_USED, gpu.memory_used),
        (series.GPU_MEMORY, gpu.memory),
        (series.GPU_CLOCK, load.get("clock")),
        (series.GPU_POWER, load.get("power")),
        (series.GPU_POWER_LIMIT, gpu.power_limit),
        (series.GPU_TEMPERATURE, load.get("temperature")),
        (series.GPU_REMAP_PENDING, gpu.remap_pending),
        (series.GPU_PCIE_ERRORS, gpu.pcie_errors),
        (series.GPU_NVLINK_ERRORS, gpu.nvlink_errors),
        (series.GPU_NVLINKS, gpu.active_nvlinks),
        (series.GPU_RECOVERY, gpu.recovery_action),
    ):
        yield family.sample(value, own)
    for kind, errors, rows in (
        ("corrected", gpu.corrected_errors, gpu.remapped_correctable),
        ("uncorrected", gpu.uncorrected_errors, gpu.remapped_uncorrectable),
    ):
        yield series.GPU_ECC.sample(errors, (*own, ("kind", kind)))
        yield series.GPU_REMAPPED.sample(rows, (*own, ("kind", kind)))
    for reason, bits in _CLOCK_EVENTS.items() if gpu.clock_events is not None else ():
        yield series.GPU_CLOCK_EVENT.sample(
            bool((gpu.clock_events or 0) & bits), (*own, ("reason", reason))
        )
    for kind in ("hardware", "application"):
        count = xids.get(((gpu.pci_address or "")[:10], kind), 0)
        yield series.GPU_XIDS.sample(count, (*own, ("class", kind)))


def port_samples(port: Port) -> Iterator[list[Sample]]:
    own, counts = (("port", port.name),), port.counters
    yield series.PORT_UP.sample(port.state == "ACTIVE", own)
    yield series.PORT_RATE.sample(port.rate or None, own)
    for family, flaps in ((series.PORT_FLAPS, True), (series.PORT_ERRORS, False)):
        values = [count for name, count in counts.items() if (name in _FLAPS) == flaps]
        yield family.sample(sum(values) if values else None, own)
