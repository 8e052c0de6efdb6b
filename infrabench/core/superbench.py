"""SuperBench's metrics, whose files give neither units nor directions."""

import re
from functools import cache
from typing import NamedTuple

from infrabench.core import units
from infrabench.core.metrics import Better, Metric, Noise

SOURCE = "superbench"


class Known(NamedTuple):
    pattern: str  # of benchmark/metric, with no tag or rank
    unit: str
    factor: float
    better: Better
    noise: Noise
    part: str = "gpu"  # what a rank numbers


_RATE = units.BYTES_PER_SECOND
_TABLE = (
    Known(r"gemm-flops/\w+_(flops|iops)", units.FLOPS, 1e9, "higher", "steady"),
    Known(r"(cublaslt|hipblaslt)-gemm/\w+_flops", units.FLOPS, 1e12, "higher", "steady"),
    Known(r"mem-bw/d2d_bw", _RATE, 1e9, "higher", "steady"),
    Known(r"mem-bw/(h2d|d2h)_bw", _RATE, 1e9, "higher", "link"),
    Known(r"(gpu-copy-bw|nvbandwidth)/\w+_bw", _RATE, 1e9, "higher", "link"),
    Known(r"gpu-stream/\w+_bw", _RATE, 1e9, "higher", "steady"),
    Known(r"[nr]ccl-bw/\w+_\d{9,}_(bus|alg)bw", _RATE, 1e9, "higher", "steady"),
    Known(r"[nr]ccl-bw/\w+_(bus|alg)bw", _RATE, 1e9, "higher", "noisy"),
    Known(r"[nr]ccl-bw/\w+_time", units.SECONDS, 1e-6, "lower", "noisy"),
    Known(r"ib-loopback/ib_\w+_bw\w*", _RATE, 1e9, "higher", "link", "nic"),
    Known(r"kernel-launch/(event|wall)_time", units.SECONDS, 1e-3, "lower", "noisy"),
    Known(r"(sharding-)?matmul/\w+_time", units.SECONDS, 1e-3, "lower", "link"),
    Known(r"(cublas|cudnn)-function/.+_time", units.SECONDS, 1e-6, "lower", "noisy"),
    Known(r"disk-benchmark/\w+_iops", "IOPS", 1, "higher", "disk"),
    Known(r"disk-benchmark/\w+_lat_ns_[\d.]+", units.SECONDS, 1e-9, "lower", "disk"),
    Known(r"cpu-memory-bw-latency/\w+_bw", _RATE, 1e6, "higher", "noisy"),
    Known(r"cpu-memory-bw-latency/\w+_lat", units.SECONDS, 1e-9, "lower", "noisy"),
    Known(r".+/\w+_(train|inference)_step_time", units.SECONDS, 1e-3, "lower", "link"),
    Known(r".+/\w+_(train|inference)_throughput", "samples/s", 1, "higher", "link"),
)


@cache
def known(name: str) -> Known | None:
    untagged = re.sub(r":[^/]*/", "/", name)
    return next((row for row in _TABLE if re.fullmatch(row.pattern, untagged)), None)


def as_metric(name: str) -> Metric | None:
    row = known(name)
    return row and Metric(name, row.unit, row.better, name, "From SuperBench.", row.noise)
