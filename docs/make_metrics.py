"""Prints docs/metrics.md from the metric catalog."""

from infrabench.core.metrics import CATALOG, COLLECTIVES, DTYPES, STATISTICS

HEAD = f"""# Metrics

Generated from `infrabench/core/metrics.py` by `make docs`. Values are in base units.
`<dtype>` is one of {", ".join(DTYPES)}; `<statistic>` one of {", ".join(STATISTICS)};
and `<operation>` one of {", ".join(COLLECTIVES)}.

| Metric | Unit | Better | Meaning |
|---|---|---|---|
"""
PLACEHOLDERS = dict.fromkeys(DTYPES, "<dtype>") | dict.fromkeys(STATISTICS, "<statistic>")
PLACEHOLDERS |= dict.fromkeys(COLLECTIVES, "<operation>")


def family(name):
    return ".".join(PLACEHOLDERS.get(part, part) for part in name.split("."))


def metric_page():
    rows = (
        f"| `{family(m.name)}` | {m.unit} | {m.better} | {m.meaning} |\n" for m in CATALOG.values()
    )
    return HEAD + "".join(dict.fromkeys(rows))


if __name__ == "__main__":
    print(metric_page(), end="")
