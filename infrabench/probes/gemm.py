"""Burst rate of dense matrix products in each number format, with the results checked."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from infrabench.core.inventory import Device, DeviceKind
from infrabench.core.metrics import DTYPES, GEMM_BURST, Dtype, Metric
from infrabench.core.records import Measurement, Unsupported
from infrabench.core.settings import CommaSeparated, Seconds
from infrabench.probes.base import ProbeOptions, beyond_quick


class Options(ProbeOptions):
    repeat_suspects = True
    levels = beyond_quick(seconds=4)

    dtypes: Annotated[tuple[Dtype, ...], CommaSeparated] = Field(
        DTYPES, min_length=1, description="Number formats, separated by commas."
    )
    seconds: Seconds = Field(0.8, gt=0, le=600, description="Longest sampling for each format.")

    def expects(self, kind: DeviceKind) -> tuple[Metric, ...]:
        return tuple(GEMM_BURST[dtype] for dtype in self.dtypes)

    def deadline(self) -> float:
        return 120 + 2 * self.seconds * len(self.dtypes)


def run(device: Device, options: Options) -> Iterator[Measurement | Unsupported]:
    from infrabench.kernels.devices import select
    from infrabench.kernels.gemm import fastest_product, rest_for, supports
    from infrabench.kernels.timing import time_until_stable

    where = select(device)
    for dtype in dict.fromkeys(options.dtypes):
        if not supports(dtype, where):
            yield GEMM_BURST[dtype].unsupported(f"no {dtype} arithmetic on this device")
            continue
        product = fastest_product(dtype, where)
        timing = time_until_stable(product, where, options.seconds, rest_for(where))
        shape, error = product.shape, product.check()
        yield GEMM_BURST[dtype].rate(shape.operations, timing, shape=str(shape), error=error)
