"""A load's totals as measurements."""

from collections.abc import Iterator

from infrabench.core import metrics
from infrabench.core.records import Detail, Measurement
from infrabench.serving.load import Load
from infrabench.serving.tally import Distribution, Tally


def summarise(load: Load, tally: Tally, about: dict[str, Detail]) -> Iterator[Measurement]:
    """What could not be measured is absent."""
    if not tally.requests:
        return
    case = load.name
    shape: dict[str, Detail] = (
        {"rate": load.rate} if load.rate else {"concurrency": load.concurrency}
    )
    yield metrics.REQUESTS.reading(
        tally.requests,
        case=case,
        seconds=tally.seconds,
        input_tokens=tally.input_tokens,
        cached_tokens=tally.cached_tokens,
        output_tokens=tally.output_tokens,
        good=tally.good,
        bursts=tally.bursts,
        uncounted=tally.uncounted,
        **shape,
        **about,
    )
    yield metrics.FAILED_SHARE.reading(tally.failed / tally.requests, case=case)
    for kind, count in tally.errors.most_common():
        example = tally.examples[kind]
        yield metrics.ERRORS.reading(count, case=f"{case}, {kind}", kind=kind, example=example)
    for (name, statistic), metric in metrics.SERVED.items():
        times: Distribution = getattr(tally, name)
        if times.count:
            value = times.mean if statistic == "mean" else times.percentile(int(statistic[1:]))
            reading = metric.reading(value, case=case)
            reading.samples = times.count
            yield reading
    if tally.output_tokens:
        yield metrics.OUTPUT_THROUGHPUT.reading(tally.output_tokens / tally.seconds, case=case)
        yield metrics.STREAM_RATE.reading(tally.stream_rate.mean, case=case)
    if tally.output_tokens and tally.input_tokens:
        total = tally.input_tokens + tally.output_tokens
        yield metrics.TOTAL_THROUGHPUT.reading(total / tally.seconds, case=case)
    if tally.tpot.count:
        yield metrics.GOODPUT.reading(tally.good / tally.seconds, case=case)
    yield metrics.STREAMS.reading(tally.peak_streams, case=case)
    yield metrics.CLIENT_LAG.reading(tally.client_lag, case=case)
