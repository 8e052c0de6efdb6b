"""One product repeated back to back, with every result compared to the first, bit for bit."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from infrabench.kernels.gemm import Product
from infrabench.kernels.timing import time_calls

BATCH_SECONDS = 0.1


@dataclass(frozen=True)
class Batch:
    elapsed: float  # since the load began
    seconds_per_product: float


def _checksum(result: Tensor) -> Tensor:
    """A wrapping sum of the raw bits, which any one changed word alters."""
    return result.view(torch.int64).sum()


class Replay:
    def __init__(self, product: Product) -> None:
        self._product = product
        self._latest = product()
        self._reference = _checksum(self._latest)
        self.digest = f"{int(self._reference) % 2**64:016x}"
        self.products = self.mismatches = 0
        # A NaN that comes every time would replay perfectly.
        self.nans = self._count_nans()

    def _count_nans(self) -> int:
        return int(self._latest.isfinite().logical_not().sum())

    def run(self, seconds: float) -> Iterator[Batch]:
        """Load the device for `seconds`, or until a result is wrong."""
        device, sums = self._latest.device, []

        def once() -> None:
            self._latest = self._product()
            sums.append(_checksum(self._latest))

        began, calls, elapsed = time.monotonic(), 1, 0.0
        while elapsed < seconds and not (self.mismatches or self.nans):
            each = time_calls(once, device, calls)
            self.products += calls
            self.mismatches += int((torch.stack(sums) != self._reference).sum())
            sums.clear()
            calls, elapsed = math.ceil(BATCH_SECONDS / each), time.monotonic() - began
            if self.mismatches:
                self.nans += self._count_nans()
            yield Batch(elapsed, each)
