"""A live server's loads as tables and charts, for any report."""

from collections.abc import Iterator

from infrabench.core import metrics, units
from infrabench.core.certificate import Certificate
from infrabench.core.served import ServedLoad, served_loads
from infrabench.report.charts import Chart, Points, line_chart

Table = list[list[str]]  # the first row is its header

_TIMES = {"ttft": "First token", "tpot": "Time per token", "gap": "Gap", "latency": "Whole reply"}
_COLUMNS = {
    "First token": metrics.SERVED["ttft", "mean"],
    "Per token": metrics.SERVED["tpot", "mean"],
    "Generated": metrics.OUTPUT_THROUGHPUT,
    "With input": metrics.TOTAL_THROUGHPUT,
    "Goodput": metrics.GOODPUT,
    "Failed": metrics.FAILED_SHARE,
    "Client lag": metrics.CLIENT_LAG,
}


def _cell(load: ServedLoad, metric: metrics.Metric) -> str:
    value = load.values.get(metric.name)
    return "unknown" if value is None else units.show(value, metric.unit)


def _in_order(certificate: Certificate) -> list[ServedLoad]:
    loads = served_loads(certificate.measurements)
    return sorted(loads, key=lambda load: load.requests.number("concurrency"))


def served_tables(certificate: Certificate) -> dict[str, Table]:
    loads = _in_order(certificate)
    if not loads:
        return {}
    first = loads[0].requests
    title = f"{first.detail('model')} at {first.detail('endpoint')}, {first.case}"
    tables = {
        title: [
            ["", *(statistic.replace("p", "P") for statistic in metrics.STATISTICS)],
            *(
                [label, *(_cell(loads[0], metrics.SERVED[name, s]) for s in metrics.STATISTICS)]
                for name, label in _TIMES.items()
            ),
        ],
        "Load": [
            ["", "Requests", *_COLUMNS],
            *(
                [
                    x.requests.case,
                    f"{x.requests.value:,.0f}",
                    *(_cell(x, m) for m in _COLUMNS.values()),
                ]
                for x in loads
            ),
        ],
        "Failed requests": [
            ["", "Count", "For example"],
            *(
                [error.case, f"{error.value:,.0f}", str(error.detail("example"))]
                for load in loads
                for error in load.errors
            ),
        ],
    }
    return {title: table for title, table in tables.items() if len(table) > 1}


def sweep_charts(certificate: Certificate) -> Iterator[Chart]:
    loads = [load for load in _in_order(certificate) if load.tpot and not load.bottleneck]
    for name in ("tpot", "ttft") if len(loads) > 1 else ():
        series: dict[str, Points] = {
            label: [(x.throughput, x.values[metrics.SERVED[name, statistic].name]) for x in loads]
            for statistic, label in (("mean", "mean"), ("p99", "P99"))
        }
        title = f"{_TIMES[name]} against throughput"
        yield line_chart(title, series, units.TOKENS_PER_SECOND, units.SECONDS, marked=True)
