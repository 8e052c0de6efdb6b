"""Timing of device work."""

import math
import time
from collections.abc import Callable, Iterator

import torch

from infrabench.core.timing import Timing

Work = Callable[[], object]

MIN_SAMPLES = 7
STABLE = 0.002  # the median's standard error, as a share of it
_SAMPLE_SECONDS = {"cuda": 0.001, "cpu": 0.02}
# Neighbouring samples on a CPU share their noise, so they agree long before the median settles.
_LEAST_SHARE_OF_CAP = {"cuda": 0.0, "cpu": 0.5}


def time_calls(work: Work, device: torch.device, calls: int, *, primed: bool = False) -> float:
    """Seconds per call. `primed` puts an untimed call first, which hides the launch on a GPU."""
    if device.type == "cpu":
        began = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - began) / calls
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.device(device):
        if primed:
            work()
        start.record()
        for _ in range(calls):
            work()
        end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / calls


def _samples(work: Work, device: torch.device, rest: float) -> Iterator[float]:
    """Warms up first. Short work is repeated within a sample."""
    work()
    once = time_calls(work, device, 1, primed=True)
    calls = math.ceil(_SAMPLE_SECONDS[device.type] / once)
    if calls == 1 and not rest:
        yield once
    while True:
        time.sleep(rest)
        yield time_calls(work, device, calls, primed=True)


def time_briefly(work: Work, device: torch.device, rest: float = 0.0) -> float:
    """Good enough to choose between candidates, but not to report."""
    source = _samples(work, device, rest)
    return min(next(source), next(source))


def time_until_stable(work: Work, device: torch.device, cap: float, rest: float = 0.0) -> Timing:
    """Warm up, then sample until the median is stable or `cap` seconds have passed."""
    source = _samples(work, device, rest)
    samples = [next(source)]
    began = time.perf_counter()
    samples.append(next(source))
    while True:
        samples.append(next(source))
        timing, spent = Timing.median(samples), time.perf_counter() - began
        error = (timing.spread or 0) / math.sqrt(len(samples))
        enough = len(samples) >= MIN_SAMPLES and spent >= cap * _LEAST_SHARE_OF_CAP[device.type]
        if spent >= cap or (enough and error <= STABLE):
            return timing


def as_graph(work: Callable[[], torch.Tensor], device: torch.device) -> Callable[[], torch.Tensor]:
    """`work` as one launch of a CUDA graph, where there are any. Runs it once on the way."""
    work()
    if device.type == "cpu":
        return work
    graph = torch.cuda.CUDAGraph()
    # The thread that reads NVML must not be able to break the capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = work()

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay
