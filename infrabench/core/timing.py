"""The summary of repeated timings."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


def spread_of(samples: Sequence[float]) -> float | None:
    """The interquartile range over the median."""
    if len(samples) < 2:
        return None
    low, middle, high = statistics.quantiles(samples, n=4, method="inclusive")
    return (high - low) / middle if middle else None


@dataclass(frozen=True)
class Timing:
    seconds: float
    spread: float | None = None
    samples: int = 1

    @classmethod
    def median(cls, samples: Sequence[float]) -> "Timing":
        return cls(statistics.median(samples), spread_of(samples), len(samples))

    @classmethod
    def mean(cls, samples: Sequence[float]) -> "Timing":
        return cls(statistics.fmean(samples), spread_of(samples), len(samples))
