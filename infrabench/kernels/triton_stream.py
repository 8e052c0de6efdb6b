"""Streaming read and copy of 32-bit words. Lengths are multiples of `READ_BLOCK`."""

import triton
import triton.language as tl
from torch import Tensor

# The fastest of those tried on an H100.
READ_BLOCK, READ_WARPS = 8192, 16
COPY_BLOCK, COPY_WARPS = 4096, 32


@triton.jit
def read_kernel(source: tl.tensor, sums: tl.tensor, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    words = tl.load(source + index, eviction_policy="evict_first")
    tl.store(sums + tl.program_id(0), tl.sum(words))


@triton.jit
def copy_kernel(source: tl.tensor, target: tl.tensor, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + index, tl.load(source + index))


def block_sums(source: Tensor) -> Tensor:
    sums = source.new_empty(len(source) // READ_BLOCK)
    read_kernel[(len(sums),)](source, sums, READ_BLOCK, num_warps=READ_WARPS)
    return sums


def copy(source: Tensor, target: Tensor) -> None:
    copy_kernel[(len(source) // COPY_BLOCK,)](source, target, COPY_BLOCK, num_warps=COPY_WARPS)
