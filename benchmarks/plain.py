"""Prints, as JSON, what plain torch and transformers reach on the first GPU, or else the CPU."""

import json
import time
from functools import partial

import torch

TYPES = {"fp16": torch.half, "bf16": torch.bfloat16, "fp32": torch.float, "fp64": torch.double}


def plain_loop(work, device):
    """Seconds per call: the best of five timed loops, each after a pause to cool."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    began = time.perf_counter()
    work()
    calls, best = 10 if device == "cuda" else max(1, int(0.2 / (time.perf_counter() - began))), []
    for _ in range(5):
        time.sleep(0.1)
        wait()
        began = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        best.append((time.perf_counter() - began) / calls)
    return min(best)


def plain_gemm(dtype, device):
    rates = []
    for side in (4096, 8192) if device == "cuda" else (256, 512, 1024, 2048):
        a, b = (torch.randn(side, side, device=device) for _ in range(2))
        if dtype == "fp8":
            one, kind = torch.ones((), device=device), torch.float8_e4m3fn
            scaled = partial(torch._scaled_mm, out_dtype=torch.bfloat16, use_fast_accum=True)
            ways = [partial(scaled, a.to(kind), b.to(kind).T, one, one)]
        else:
            torch.set_float32_matmul_precision("high" if dtype == "tf32" else "highest")
            a, b = a.to(TYPES.get(dtype, torch.float)), b.to(TYPES.get(dtype, torch.float))
            slow_layout = device == "cpu" and dtype == "fp16" and side > 256
            ways = [partial(torch.mm, a, right) for right in ([b.T] if slow_layout else [b.T, b])]
        rates += [2 * side**3 / plain_loop(way, device) for way in ways]
    return max(rates)


def plain_memory(device):
    a, b, c = (torch.rand(2**30 if device == "cuda" else 2**27, device=device) for _ in range(3))
    rates = {
        "memory.copy": 2 * a.nbytes / plain_loop(lambda: a.copy_(b), device),
        "memory.triad": 3 * a.nbytes / plain_loop(lambda: torch.add(b, c, alpha=3, out=a), device),
        "memory.read": a.nbytes / plain_loop(b.sum, device),
    }
    if device == "cuda":
        host, card = torch.empty(2**27, pin_memory=True), a[: 2**27]
        for metric, target, source in (("transfer.h2d", card, host), ("transfer.d2h", host, card)):
            copy = partial(target.copy_, source, non_blocking=True)
            rates[metric] = host.nbytes / plain_loop(copy, device)
    return rates


def eager_transformers(device, input_tokens):
    """Seconds per token after the first, from `generate` at two lengths."""
    from infrabench.kernels.generation import largest_model
    from tests.reference_llama import as_transformers

    model = as_transformers(largest_model(torch.device(device, 0)))
    prompt = torch.randint(1000, (1, input_tokens), device=device)

    def seconds(tokens):
        began = time.perf_counter()
        model.generate(prompt, max_new_tokens=tokens, do_sample=False).cpu()
        return time.perf_counter() - began

    seconds(33)  # The first pass over each length prepares its attention kernel.
    return (min(seconds(33), seconds(33)) - seconds(1)) / 32


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtypes = [*TYPES, "tf32", "fp8"] if device == "cuda" else TYPES
    rates = {f"gemm.{dtype}.burst": plain_gemm(dtype, device) for dtype in dtypes}
    rates |= plain_memory(device)
    rates["decode.tpot"] = eager_transformers(device, 800 if device == "cuda" else 128)
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
