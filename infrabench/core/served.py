"""One level of load on a server, read back from its measurements. Sweeps and the judge share it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from infrabench.core import metrics
from infrabench.core.records import Measurement
from infrabench.core.units import SECONDS, show

MAX_FAILED_SHARE = 0.01
MAX_UNTIMED_SHARE = 0.01
CLIENT_FAULT = "client"  # the kind of failure that is this machine's and not the server's
# The client may lag by this much, or by this share of what it times.
LAG_SECONDS, LAG_SHARE = 0.005, 0.05
LEAST_TOKENS = 4  # in the average reply
LEAST_STREAMS_SHARE = 0.95


@dataclass
class ServedLoad:
    requests: Measurement
    values: dict[str, float] = field(default_factory=dict)
    errors: list[Measurement] = field(default_factory=list)

    @property
    def tpot(self) -> float | None:
        return self.values.get(metrics.SERVED["tpot", "mean"].name)

    @property
    def throughput(self) -> float:
        return self.values.get(metrics.OUTPUT_THROUGHPUT.name, 0.0)

    @property
    def failed_share(self) -> float:
        return self.values.get(metrics.FAILED_SHARE.name, 1.0)

    @property
    def tokens_per_reply(self) -> float:
        replies = self.requests.value - sum(error.value for error in self.errors)
        return self.requests.number("output_tokens") / (replies or 1)

    @property
    def failure(self) -> str:
        """Why the server cannot pass at this load, if it cannot."""
        if self.failed_share <= MAX_FAILED_SHARE or not self.errors:
            return ""
        worst = max(self.errors, key=lambda error: error.value)
        failed = f"{sum(e.value for e in self.errors):,.0f} of {self.requests.value:,.0f} requests"
        return f"{failed} failed; most with {worst.detail('kind')}: {worst.detail('example')}"

    @property
    def bottleneck(self) -> str:
        """How the client, and not the server, limited this load, if it did."""
        for error in self.errors:
            if error.detail("kind") == CLIENT_FAULT:
                return f"the client could not open its connections ({error.detail('example')})"
        ttft, latency = (self.values.get(f"serve.{n}.mean", 0.0) for n in ("ttft", "latency"))
        lag = self.values.get(metrics.CLIENT_LAG.name, 0.0)
        if ttft and lag > max(LAG_SECONDS, LAG_SHARE * min(ttft, latency - ttft)):
            return f"the client fell behind, by {show(lag, SECONDS)} on average"
        held = self.values.get(metrics.STREAMS.name, 0.0)
        wanted = min(self.requests.number("concurrency"), self.requests.value)
        if ttft and not self.failure and held < LEAST_STREAMS_SHARE * wanted:
            return f"the client held only {held:,.0f} of {wanted:,.0f} streams"
        return ""

    @property
    def untimed(self) -> str:
        """Why the replies do not give a time per token, if they do not."""
        sent = self.requests.value
        if (bursts := self.requests.number("bursts")) > MAX_UNTIMED_SHARE * sent:
            return (
                f"{bursts:,.0f} of {sent:,.0f} replies came in one burst, as from a buffering proxy"
            )
        if (uncounted := self.requests.number("uncounted")) > MAX_UNTIMED_SHARE * sent:
            return (
                f"{uncounted:,.0f} of {sent:,.0f} replies had no usage, so their tokens are unknown"
            )
        too_short = self.tokens_per_reply < min(LEAST_TOKENS, self.requests.number("asked_tokens"))
        return "no reply was long enough to time" if self.tpot is None or too_short else ""

    def meets(self, tpot_limit: float) -> bool:
        sound = not (self.bottleneck or self.untimed) and self.failed_share <= MAX_FAILED_SHARE
        return sound and self.tpot is not None and self.tpot <= tpot_limit


def served_loads(measurements: Iterable[Measurement]) -> list[ServedLoad]:
    """In the order that they ran. A load's first reading is its count of requests."""
    loads: dict[tuple[str, str], ServedLoad] = {}
    for reading in (m for m in measurements if m.metric.startswith("serve.")):
        if reading.metric == metrics.REQUESTS.name:
            loads[reading.node, reading.case] = ServedLoad(reading)
        elif load := loads.get((reading.node, reading.case.partition(", ")[0])):
            if reading.metric == metrics.ERRORS.name:
                load.errors.append(reading)
            else:
                load.values[reading.metric] = reading.value
    return list(loads.values())
