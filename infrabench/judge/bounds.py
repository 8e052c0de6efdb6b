"""The floor, peak and ceiling of a metric on one GPU."""

import math
from dataclasses import dataclass

from infrabench.core.accelerators import Accelerator, accelerator
from infrabench.core.criteria import DeclaredAccelerator
from infrabench.core.inventory import Gpu
from infrabench.core.metrics import (
    D2H,
    DECODE_BANDWIDTH,
    GEMM_BURST,
    GEMM_SUSTAINED,
    H2D,
    MEMORY_COPY,
    MEMORY_READ,
    MEMORY_TRIAD,
    P2P,
    Dtype,
)

CEILING_MARGIN = 1.05
UNKNOWN_BOOST = 1.10  # maximum over rated clock, where either is unknown
DECLARED_SHARE = 0.5
THROUGH_HOST_SHARE = 0.1  # of the PCIe link, between GPUs that have no faster path
# Bytes per second of one lane, after line coding.
_PCIE_LANE = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}


@dataclass(frozen=True)
class Bounds:
    floor: float | None
    peak: float  # 0 if unknown
    ceiling: float


@dataclass(frozen=True)
class Card:
    """All that bounds depend on, so that like cards share them."""

    model: str
    max_clock: float | None
    memory_bandwidth: float | None
    pcie_bandwidth: float | None
    nvlink_share: float  # of its links that lead to any one peer

    @classmethod
    def of(cls, model: str, gpu: Gpu | None, neighbours: int) -> "Card":
        if gpu is None:
            return cls(model, None, None, None, 1)
        link = _PCIE_LANE.get(gpu.max_pcie_generation or 0, 0) * (gpu.max_pcie_width or 0)
        share = 1 if gpu.nvswitch else 1 / max(neighbours, 3)  # the smallest direct mesh has four
        return cls(model, gpu.max_clock, gpu.memory_bandwidth, link or None, share)


def _boost(table: Accelerator, dtype: Dtype, card: Card) -> float:
    rated = (table.fp32_mhz if dtype in ("fp32", "fp64") else None) or table.rated_mhz
    return max(1, card.max_clock / 1e6 / rated) if rated and card.max_clock else UNKNOWN_BOOST


def bounds_for(card: Card, declared: DeclaredAccelerator | None) -> dict[str, Bounds]:
    """By metric. The table's figures outrank declared ones."""
    table, declared = accelerator(card.model), declared or DeclaredAccelerator()
    bounds = {}
    for dtype, peak in declared.peak.items():
        ceiling = peak * UNKNOWN_BOOST * CEILING_MARGIN
        bounds[GEMM_BURST[dtype].name] = Bounds(peak * DECLARED_SHARE, peak, ceiling)
        bounds[GEMM_SUSTAINED[dtype].name] = Bounds(None, peak, ceiling)
    for dtype, tflops in table.tflops.items():
        peak = tflops * 1e12
        ceiling = peak * _boost(table, dtype, card) * CEILING_MARGIN
        burst = table.floor_share(dtype, "burst")
        sustained = min(burst, table.floor_share("sustained"))
        bounds[GEMM_BURST[dtype].name] = Bounds(peak * burst, peak, ceiling)
        bounds[GEMM_SUSTAINED[dtype].name] = Bounds(peak * sustained, peak, ceiling)

    stated = table.memory_gbs * 1e9 if table.memory_gbs else declared.memory_bandwidth
    if memory := stated or card.memory_bandwidth:
        ceiling = max(memory, card.memory_bandwidth or 0) * CEILING_MARGIN
        for metric in (MEMORY_COPY, MEMORY_TRIAD, MEMORY_READ):
            bounds[metric.name] = Bounds(memory * table.floor_share("memory"), memory, ceiling)
        bounds[DECODE_BANDWIDTH.name] = Bounds(None, memory, ceiling)
    if table.pcie_host_link and (link := card.pcie_bandwidth):
        for metric in (H2D, D2H):
            bounds[metric.name] = Bounds(
                link * table.floor_share("pcie"), link, link * CEILING_MARGIN
            )
        bounds[P2P.name] = Bounds(link * THROUGH_HOST_SHARE, 0, math.inf)
    elif table.names or declared.peak:  # The link is not known, but is no worse than gen 3.
        for metric in (H2D, D2H):
            bounds[metric.name] = Bounds(
                16 * _PCIE_LANE[3] * table.floor_share("pcie"), 0, math.inf
            )
    if table.nvlink_gbs:
        link = table.nvlink_gbs * 1e9
        floor = link * table.floor_share("nvlink") * card.nvlink_share
        bounds[P2P.name] = Bounds(floor, link, link * CEILING_MARGIN)
    return bounds
