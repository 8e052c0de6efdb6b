"""A quick `certify` beside plain torch and transformers on the first GPU, or else the CPU.

python -m benchmarks.devices [--repeats 5]
"""

import argparse
import statistics
import time
from functools import partial

import torch

from benchmarks.common import certificate, print_table, timed
from infrabench.core.units import show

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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1)
    runs = [certificate("certify") for _ in range(parser.parse_args().repeats)]
    first = runs[0][0]
    (inventory,) = first["inventory"].values()
    device, name = ("cuda", "gpu0") if inventory["runtime"].get("gpus") else ("cpu", "cpu")
    ours = {}
    for reading in (m for run, _ in runs for m in run["measurements"] if m["device"] == name):
        if reading["unit"] != "count" and reading["metric"] != "burn.seconds":
            ours.setdefault((reading["metric"], reading.get("case", "")), []).append(reading)

    bursts = [metric for metric, _ in ours if metric.endswith(".burst")]
    plain = {metric: plain_gemm(metric.split(".")[1], device) for metric in bursts}
    plain |= plain_memory(device)
    tpot = next(readings[0] for (metric, _), readings in ours.items() if metric == "decode.tpot")
    plain["decode.tpot"] = eager_transformers(device, tpot["details"]["input_tokens"])

    peaks = {reference["metric"]: reference["peak"] for reference in first["references"]}
    rows = []
    for (metric, case), readings in ours.items():
        values, unit = [reading["value"] for reading in readings], readings[0]["unit"]
        value, other = statistics.median(values), plain.get(metric)
        rows.append(
            [
                f"{metric} {case}".strip(),
                show(value, unit),
                f"{value / peaks[metric]:.1%}" if metric in peaks else "",
                show(other, unit) if other else "",
                f"{other / value if unit == 's' else value / other:.3f}" if other else "",
                f"{max(abs(v / value - 1) for v in values):.1%}",
            ]
        )
    print(first["verdict"], first["summary"], f"torch {torch.__version__}\n")
    print_table(["metric", "infrabench", "of peak", "plain", "speed ratio", "repeats within"], rows)
    steps = {o["step"]: o["seconds"] for o in first["outcomes"] if o["device"] in (name, "node")}
    print("certify:", ", ".join(f"{seconds:.1f} s" for _, seconds in runs), steps)
    print(f"--help: {min(timed('--help')[1] for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
