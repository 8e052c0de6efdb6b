"""Copy, triad and read over arrays far larger than the caches, each by the fastest way found."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from infrabench.core.errors import WrongResultError
from infrabench.core.timing import Timing
from infrabench.kernels.optional import why_not_triton
from infrabench.kernels.timing import Work, time_briefly, time_until_stable

_BLOCK = 2**20  # elements; arrays are a whole number of these


def random_array(size: int, device: torch.device) -> Tensor:
    """About `size` bytes of fp32 values. A CPU repeats one block, as it draws numbers slowly."""
    blocks = max(1, size // 4 // _BLOCK)
    if device.type == "cpu":
        return torch.rand(_BLOCK).repeat(blocks)
    return torch.rand(blocks * _BLOCK, device=device)


def require_equal(copy: Tensor, original: Tensor, what: str) -> None:
    if not torch.equal(copy, original):
        raise WrongResultError(f"{what} changed {int((copy != original).sum()):,} values")


@dataclass(frozen=True)
class Stream:
    moved: int  # bytes
    timing: Timing
    path: str


@dataclass
class _Way:
    arrays: int  # how many it reads or writes
    work: Work = field(repr=False)


class Arrays:
    def __init__(self, size: int, device: torch.device, cap: float) -> None:
        self._b, self._c = random_array(size, device), random_array(size, device)
        self._a = torch.empty_like(self._b)
        self._cap = cap
        self.size = self._a.nbytes
        self.why_not_triton = why_not_triton(device, self._triton_agrees)

    def _triton_agrees(self) -> bool:
        from infrabench.kernels import triton_stream

        words = self._b.view(torch.int32)
        triton_stream.copy(words, self._a.view(torch.int32))
        sums = words.view(-1, triton_stream.READ_BLOCK).sum(1, dtype=torch.int32)
        return torch.equal(self._a, self._b) and torch.equal(triton_stream.block_sums(words), sums)

    def _fastest(self, ways: dict[str, _Way], verify: Callable[[Work], None]) -> Stream:
        device = self._a.device
        path = max(ways, key=lambda p: ways[p].arrays / time_briefly(ways[p].work, device))
        timing = time_until_stable(ways[path].work, device, self._cap)
        verify(ways[path].work)
        return Stream(ways[path].arrays * self.size, timing, path)

    def copy(self) -> Stream:
        a, b = self._a, self._b
        ways = {
            "torch copy": _Way(2, lambda: a.copy_(b)),
            "torch scale": _Way(2, lambda: torch.mul(b, 1.0, out=a)),
        }
        if not self.why_not_triton:
            from infrabench.kernels import triton_stream

            words = b.view(torch.int32), a.view(torch.int32)
            ways["triton"] = _Way(2, lambda: triton_stream.copy(*words))

        def verify(work: Work) -> None:
            a.fill_(torch.nan)
            work()
            require_equal(a, b, "a memory copy")

        return self._fastest(ways, verify)

    def triad(self) -> Stream:
        a, b, c = self._a, self._b, self._c

        def verify(_: Work) -> None:
            low, high = a.sub_(b).sub_(c, alpha=3).aminmax()
            if not max(-float(low), float(high)) < 1e-5:
                raise WrongResultError(f"a triad was off by {max(-float(low), float(high)):.2g}")

        return self._fastest({"torch": _Way(3, lambda: torch.add(b, c, alpha=3, out=a))}, verify)

    def read(self) -> Stream:
        b, c = self._b, self._c
        ways = {"torch sum": _Way(1, b.sum)}
        if len(b) < 2**31:  # BLAS counts in 32 bits.
            ways["torch dot"] = _Way(2, lambda: b.dot(c))
        if not self.why_not_triton:
            from infrabench.kernels import triton_stream

            ways["triton"] = _Way(1, lambda: triton_stream.block_sums(b.view(torch.int32)))

        def verify(work: Work) -> None:
            require_equal(torch.as_tensor(work()), torch.as_tensor(work()), "reading memory twice")

        return self._fastest(ways, verify)
