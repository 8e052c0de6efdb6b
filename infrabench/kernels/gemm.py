"""Matrix products: their operands, the search for a fast shape, and a check of the result."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from infrabench.core.errors import WrongResultError
from infrabench.core.metrics import Dtype
from infrabench.kernels.timing import time_briefly

# Rest between GPU samples, which keeps a burst clear of the power cap.
BURST_REST = 0.01
_LONGEST_PRODUCT = {"cuda": 0.006, "cpu": 0.35}
_TORCH_TYPES = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "tf32": torch.float32,
    "fp32": torch.float32,
    "fp64": torch.float64,
}
# About ten times the largest row error that healthy devices give at k = 16,384.
TOLERANCE = {"fp8": 0.2, "fp16": 1e-2, "bf16": 6e-2, "tf32": 1.5e-2, "fp32": 2e-4, "fp64": 1e-12}
_LEAST_CAPABILITY = {"bf16": (8, 0), "tf32": (8, 0), "fp8": (8, 9)}


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    transposed: bool = True  # the right operand is column-major

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} {'TN' if self.transposed else 'NN'}"


def _rocm_architecture(device: torch.device) -> str:
    return str(torch.cuda.get_device_properties(device).gcnArchName) if torch.version.hip else ""


def supports(dtype: Dtype, device: torch.device) -> bool:
    if device.type == "cpu":
        return dtype not in ("fp8", "tf32")
    if architecture := _rocm_architecture(device):
        return architecture.startswith(("gfx94", "gfx95")) if dtype == "fp8" else dtype != "tf32"
    return torch.cuda.get_device_capability(device) >= _LEAST_CAPABILITY.get(dtype, (0, 0))


def _storage_type(dtype: Dtype, device: torch.device) -> torch.dtype:
    if dtype != "fp8":
        return _TORCH_TYPES[dtype]
    fnuz = _rocm_architecture(device).startswith("gfx94")
    return torch.float8_e4m3fnuz if fnuz else torch.float8_e4m3fn


class Product:
    """Calling it multiplies `a` by `b`. The result is valid until the next call."""

    def __init__(self, dtype: Dtype, a: Tensor, b: Tensor) -> None:
        storage = _storage_type(dtype, a.device)
        self.dtype, self.a, self.b = dtype, a.to(storage), b.to(storage)
        self.shape = Shape(len(a), b.shape[1], len(b), not b.is_contiguous())
        self._scale = torch.ones((), device=a.device)
        self._out = a.new_empty(0, dtype=_TORCH_TYPES.get(dtype))

    @classmethod
    def random(cls, dtype: Dtype, shape: Shape, device: torch.device) -> "Product":
        """Normal values, the same on like devices. Zeros and small integers would run faster."""
        generator = torch.Generator(device).manual_seed(0)
        m, n, k, transposed = shape
        a, b = (
            torch.randn(size, device=device, dtype=_TORCH_TYPES.get(dtype), generator=generator)
            for size in ((m, k), (n, k) if transposed else (k, n))
        )
        return cls(dtype, a, b.T if transposed else b)

    def __call__(self) -> Tensor:
        if self.dtype == "fp8":
            out = torch._scaled_mm(
                self.a,
                self.b,
                scale_a=self._scale,
                scale_b=self._scale,
                out_dtype=torch.bfloat16,
                use_fast_accum=True,
            )
            return out[0] if isinstance(out, tuple) else out  # a tuple in torch 2.4
        torch.set_float32_matmul_precision("high" if self.dtype == "tf32" else "highest")
        return torch.mm(self.a, self.b, out=self._out)

    def check(self) -> float:
        """Compare C·r with A·(B·r) in fp64 for random signs r, which involves every element."""
        signs = torch.randint(2, (self.shape.n,), device=self.a.device).double() * 2 - 1
        expected = self.a.double() @ (self.b.double() @ signs)
        worst = (self().double() @ signs - expected).abs().max()
        error = float(worst / expected.square().mean().sqrt())
        if not error <= TOLERANCE[self.dtype]:
            raise WrongResultError(
                f"a {self.dtype} product of shape {self.shape} is off by {error:.2g} of a "
                f"typical value; rounding explains {TOLERANCE[self.dtype]:g}"
            )
        return error


def rest_for(device: torch.device) -> float:
    return BURST_REST if device.type == "cuda" else 0.0


def _rate(dtype: Dtype, shape: Shape, device: torch.device) -> float:
    seconds = time_briefly(Product.random(dtype, shape, device), device, rest_for(device))
    return shape.operations / seconds


def full_wave(multiprocessors: int) -> tuple[int, int]:
    """The squarest output that gives each multiprocessor one of cuBLAS's 128 by 256 tiles."""
    columns = max(c for c in range(1, math.isqrt(multiprocessors) + 1) if multiprocessors % c == 0)
    return 128 * multiprocessors // columns, 256 * columns


def _gpu_rates(dtype: Dtype, device: torch.device) -> Iterator[tuple[float, Shape]]:
    m, n = full_wave(torch.cuda.get_device_properties(device).multi_processor_count)
    affordable = _rate(dtype, Shape(2048, 2048, 2048), device) * _LONGEST_PRODUCT["cuda"]
    for size in ((m, n, 32768), (2 * m, n, 16384), (2 * m, 2 * n, 16384), (8192, 8192, 8192)):
        k = min(size[2], 256 * math.ceil(affordable / (2 * size[0] * size[1]) / 256))
        for transposed in (True,) if dtype == "fp8" else (True, False):
            shape = Shape(size[0], size[1], k, transposed)
            yield _rate(dtype, shape, device), shape


def _cpu_rates(dtype: Dtype, device: torch.device) -> Iterator[tuple[float, Shape]]:
    """Grow while a product stays short: one type or layout can be 200 times slower than another."""
    for transposed in (True, False):
        for side in (128, 256, 512, 1024, 2048, 4096, 8192):
            shape = Shape(side, side, side, transposed)
            rate = _rate(dtype, shape, device)
            yield rate, shape
            if 8 * shape.operations / rate > _LONGEST_PRODUCT["cpu"]:
                break


def fastest_product(dtype: Dtype, device: torch.device) -> Product:
    rates = _gpu_rates if device.type == "cuda" else _cpu_rates
    return Product.random(dtype, max(rates(dtype, device))[1], device)


def load_product(dtype: Dtype, device: torch.device) -> Product:
    """A product for long loads. Its shape depends on the model alone, so like devices agree.

    On a GPU it is deep and narrow, so that reading the result costs under 1% of making it.
    """
    if device.type == "cpu":
        side = 256 if dtype == "fp16" else 1024
        return Product.random(dtype, Shape(side, side, side), device)
    m, n = full_wave(torch.cuda.get_device_properties(device).multi_processor_count)
    return Product.random(dtype, Shape(2 * m, n, 32768), device)


def load_type(device: torch.device) -> Dtype:
    if device.type == "cpu":
        return "fp32"
    return "bf16" if supports("bf16", device) else "fp16"
