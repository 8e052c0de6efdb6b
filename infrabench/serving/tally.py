"""The running totals of one load. They take the same memory after an hour as after a minute."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from itertools import pairwise

import msgspec

from infrabench.serving.reply import Reply

_BUCKETS_PER_E = 1000  # A percentile is then within 0.05% of a real sample.
_ZERO = 1e-7


@dataclass
class Distribution:
    count: int = 0
    total: float = 0.0
    buckets: Counter[int] = field(default_factory=Counter)

    def add(self, value: float) -> None:
        self.extend([value])

    def extend(self, values: list[float]) -> None:
        self.count += len(values)
        self.total += sum(values)
        log = math.log
        self.buckets.update([round(log(value + _ZERO) * _BUCKETS_PER_E) for value in values])

    def __iadd__(self, other: "Distribution") -> "Distribution":
        self.count += other.count
        self.total += other.total
        self.buckets += other.buckets
        return self

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    def percentile(self, percent: int) -> float:
        """By nearest rank."""
        rank = -(-self.count * percent // 100)
        for bucket in sorted(self.buckets):
            rank -= self.buckets[bucket]
            if rank <= 0:
                return max(math.exp(bucket / _BUCKETS_PER_E) - _ZERO, 0)
        return 0.0


class RequestRecord(msgspec.Struct):
    """One line of the per-request file. Times are seconds; None is unknown."""

    load: str
    start: float  # since the load began
    error: str | None = None
    message: str | None = None
    ttft: float | None = None
    tpot: float | None = None
    latency: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    chunks: int = 0
    finish_reason: str | None = None
    burst: bool = False


@dataclass
class Tally:
    requests: int = 0
    good: int = 0  # within the latency limits
    bursts: int = 0
    uncounted: int = 0  # replies whose tokens cannot be known
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    ttft: Distribution = field(default_factory=Distribution)
    tpot: Distribution = field(default_factory=Distribution)
    gap: Distribution = field(default_factory=Distribution)
    latency: Distribution = field(default_factory=Distribution)
    stream_rate: Distribution = field(default_factory=Distribution)
    # The client's view of itself.
    lag: Distribution = field(default_factory=Distribution)  # of its timer
    lateness: Distribution = field(default_factory=Distribution)  # of a request's start
    watched: float = 0.0
    blind: float = 0.0  # the waits of bytes that arrive at one a second, summed
    peak_streams: int = 0
    examples: dict[str, str] = field(default_factory=dict)  # a message for each kind of error
    began: float = math.inf
    ended: float = 0.0

    @property
    def seconds(self) -> float:
        return self.ended - self.began

    @property
    def failed(self) -> int:
        return self.errors.total()

    @property
    def client_lag(self) -> float:
        """One long pause is one tick among many, but delays everything that arrives in it."""
        return max(self.lag.mean, self.lateness.mean, self.blind / (self.watched or 1))

    def add_lag(self, lag: float, tick: float) -> None:
        self.lag.add(lag)
        self.watched += tick + lag
        self.blind += lag * lag / 2

    def add(self, reply: Reply, start: float, record: RequestRecord) -> None:
        """Count a finished request that was due at `start`, and fill in its record."""
        self.requests += 1
        if failure := reply.failure:
            self.errors[failure.kind] += 1
            self.examples.setdefault(failure.kind, failure.message)
            record.error, record.message = failure.kind, failure.message
            return
        times, tokens, usage = reply.times, reply.tokens, reply.usage
        record.latency, record.chunks = reply.last - start, len(times)
        record.input_tokens, record.output_tokens = usage.prompt_tokens, tokens
        record.finish_reason, record.burst = reply.finish_reason, reply.came_in_a_burst(start)
        self.latency.add(record.latency)
        self.input_tokens += usage.prompt_tokens or 0
        if usage.prompt_tokens_details:
            self.cached_tokens += usage.prompt_tokens_details.cached_tokens or 0
        if tokens is None:
            self.uncounted += 1
        else:
            self.output_tokens += tokens
            self.stream_rate.add(tokens / record.latency)
        if record.burst:
            self.bursts += 1
            return
        record.ttft = times[0] - start
        self.ttft.add(record.ttft)
        self.gap.extend([b - a for a, b in pairwise(times)])
        if tokens and (tpot := reply.time_per_token(tokens)) is not None:
            record.tpot = tpot
            self.tpot.add(tpot)

    def absorb(self, others: Iterable["Tally"]) -> None:
        for other in others:
            for name in {f.name for f in fields(self)} - {"examples", "began", "ended"}:
                value = getattr(self, name)
                value += getattr(other, name)
                setattr(self, name, value)
            self.examples |= other.examples
            self.began, self.ended = min(self.began, other.began), max(self.ended, other.ended)
