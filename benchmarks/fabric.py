"""Isolation on a simulated fabric, and `probe collective` beside a bare torch.distributed loop.

python -m benchmarks.fabric
"""

import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist
import torch.multiprocessing

from benchmarks.common import certificate, print_table
from infrabench.core.units import show
from tests.pair_simulation import planted

ON_GPUS = torch.cuda.device_count() > 1
RANKS, SIZE = (torch.cuda.device_count(), 2**30) if ON_GPUS else (2, 2**24)


def bare_rank(rank, directory, results):
    device = torch.device("cuda", rank) if ON_GPUS else torch.device("cpu")
    backend = "nccl" if ON_GPUS else "gloo"
    dist.init_process_group(backend, f"file://{directory}/store", rank=rank, world_size=RANKS)
    data = torch.zeros(SIZE // 4, device=device)
    for calls in (5, 100):
        began = time.perf_counter()
        for _ in range(calls):
            dist.all_reduce(data)
        data[0].item()
    results.put(2 * (RANKS - 1) / RANKS * SIZE * calls / (time.perf_counter() - began))
    dist.destroy_process_group()


def bare():
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as directory:
        torch.multiprocessing.spawn(bare_rank, (directory, results), RANKS)
    return results.get()


def ours():
    document, _ = certificate("probe", "collective", "--operations=all_reduce", "--seconds=1")
    return document["measurements"][0]["value"]


def main():
    rows = []
    for count in (7, 64, 233, 1023, 1024):
        rounds, missed, accused = zip(
            *(planted(count, 0.1, seed) for seed in range(20)), strict=True
        )
        rows.append([count, max(rounds), sum(missed), sum(accused)])
    print_table(["nodes, 20 seeds", "most rounds", "missed", "healthy accused"], rows)
    probe, plain = map(statistics.median, zip(*((ours(), bare()) for _ in range(7)), strict=True))
    row = show(probe, "B/s"), show(plain, "B/s"), f"{probe / plain:.2f}"
    print_table([f"all-reduce, {RANKS} ranks", "bare loop", "ratio"], [row])


if __name__ == "__main__":
    sys.exit(main())
