"""Products of small integers, whose answer is known whatever the order of summation."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from infrabench.core.metrics import Dtype
from infrabench.kernels.gemm import Product

# Primes, so that the repeating block lines up with no tile of the hardware.
_BLOCK_ROWS, _BLOCK_COLUMNS = 127, 131
# Depth and largest entry. Every partial sum stays below 2^24, or 2^11 for fp8's short adders.
_RANGES = {"fp8": (512, 2)}
_DEFAULT_RANGE = (2048, 8)


@cache
def _block(depth: int, largest: int) -> tuple[Tensor, Tensor, Tensor]:
    """Two operands and their product, from the host's integer units."""
    random = np.random.default_rng(0)
    a = random.integers(-largest, largest + 1, (_BLOCK_ROWS, depth))
    b = random.integers(-largest, largest + 1, (_BLOCK_COLUMNS, depth))
    return torch.from_numpy(a), torch.from_numpy(b), torch.from_numpy(a @ b.T)


def wrong_values(dtype: Dtype, device: torch.device) -> tuple[int, int]:
    """How many elements are wrong, and of how many. The product fills every multiprocessor."""
    side = 512 if device.type == "cpu" else 8192
    a, b, answer = (t.to(device).float() for t in _block(*_RANGES.get(dtype, _DEFAULT_RANGE)))
    index = torch.arange(side, device=device)
    rows, columns = index % _BLOCK_ROWS, index % _BLOCK_COLUMNS
    backend = torch.backends.cuda.matmul
    before = (
        backend.allow_fp16_reduced_precision_reduction,
        backend.allow_bf16_reduced_precision_reduction,
    )
    _allow_rounded_partial_sums(False, False)
    try:
        result = Product(dtype, a[rows], b[columns].T)()
    finally:
        _allow_rounded_partial_sums(*before)
    return int((result != answer.to(result.dtype)[rows][:, columns]).sum()), result.numel()


def _allow_rounded_partial_sums(fp16: bool, bf16: bool) -> None:
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = fp16
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = bf16
