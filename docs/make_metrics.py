"""Prints docs/metrics.md from the metric catalog."""

import re

from infrabench.core.metrics import CATALOG, DTYPES

HEAD = f"""# Metrics

Generated from `infrabench/core/metrics.py` by `make docs`. Values are in base units.
`<dtype>` is one of {", ".join(DTYPES)}.

| Metric | Unit | Better | Meaning |
|---|---|---|---|
"""


def metric_page():
    any_dtype = re.compile("|".join(DTYPES))
    rows = (
        f"| `{any_dtype.sub('<dtype>', m.name)}` | {m.unit} | {m.better} | {m.meaning} |\n"
        for m in CATALOG.values()
    )
    return HEAD + "".join(dict.fromkeys(rows))


if __name__ == "__main__":
    print(metric_page(), end="")
