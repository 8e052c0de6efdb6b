"""Copy, triad and read bandwidth of each GPU's memory and of the host's."""

from collections.abc import Iterator

from pydantic import Field

from infrabench.core.errors import ProbeError
from infrabench.core.inventory import Device
from infrabench.core.metrics import MEMORY_COPY, MEMORY_READ, MEMORY_TRIAD
from infrabench.core.plan import Scope
from infrabench.core.records import Measurement
from infrabench.core.settings import Bytes, Seconds
from infrabench.core.units import BYTES, show
from infrabench.probes.base import ProbeOptions, beyond_quick

GPU_ARRAY, GPU_CACHE = 4 * 2**30, 256 * 2**20  # the largest last-level cache is MI300X's
LEAST_HOST_ARRAY = 512 * 2**20


class Options(ProbeOptions):
    repeat_suspects = True
    scope = Scope.MEMORIES
    metrics = (MEMORY_COPY, MEMORY_TRIAD, MEMORY_READ)
    levels = beyond_quick(seconds=3)

    size: Bytes | None = Field(None, description="Bytes per array; by default far above any cache.")
    seconds: Seconds = Field(0.7, gt=0, le=600, description="Longest sampling for each reading.")

    def deadline(self) -> float:
        return 120 + 6 * self.seconds


def run(device: Device, options: Options) -> Iterator[Measurement]:
    from infrabench.kernels.devices import free_memory, select
    from infrabench.kernels.streams import Arrays
    from infrabench.sensors.host import available_memory, cache_bytes

    where = select(device)
    if device.kind == "gpu":
        cache, wanted, free = GPU_CACHE, GPU_ARRAY, free_memory(where)
    else:
        cache = cache_bytes()
        wanted, free = max(LEAST_HOST_ARRAY, 8 * cache), available_memory()
    size = min(options.size or wanted, free // 5)
    if size < 2 * cache:
        raise ProbeError(
            f"arrays of {show(size, BYTES)} would measure the cache; "
            f"it takes {show(2 * cache, BYTES)} each, and {show(free, BYTES)} is free"
        )
    arrays = Arrays(size, where, options.seconds)
    fallback = {"why_not_triton": arrays.why_not_triton} if device.kind == "gpu" else {}
    for metric, measure in zip(
        Options.metrics, (arrays.copy, arrays.triad, arrays.read), strict=True
    ):
        stream = measure()
        details = {"path": stream.path} | {k: v for k, v in fallback.items() if v}
        yield metric.rate(stream.moved, stream.timing, array_bytes=arrays.size, **details)
