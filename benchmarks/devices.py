"""A quick `certify` and the plain baselines, in turns, on the first GPU or else the CPU.

python -m benchmarks.devices [--repeats 5]
"""

import argparse
import json
import statistics
import subprocess
import sys

from benchmarks.common import certificate, print_table, timed
from infrabench.core.units import show


def furthest(values):
    middle = statistics.median(values)
    return f"{max(abs(value / middle - 1) for value in values):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1)
    runs, baselines = [], []
    for _ in range(parser.parse_args().repeats):
        runs.append(certificate("certify"))
        baselines.append(
            json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.plain"]))
        )
    first = runs[0][0]
    (inventory,) = first["inventory"].values()
    name = "gpu0" if inventory["runtime"].get("gpus") else "cpu"
    ours = {}
    for reading in (m for run, _ in runs for m in run["measurements"] if m["device"] == name):
        if reading["unit"] != "count" and reading["metric"] != "burn.seconds":
            key = reading["metric"], reading.get("case", ""), reading["unit"]
            ours.setdefault(key, []).append(reading["value"])

    peaks = {reference["metric"]: reference["peak"] for reference in first["references"]}
    rows = []
    for (metric, case, unit), values in ours.items():
        value = statistics.median(values)
        share = f"{value / peaks[metric]:.1%}" if metric in peaks else ""
        row = [f"{metric} {case}".strip(), show(value, unit), share, furthest(values), "", "", ""]
        if plain := [baseline[metric] for baseline in baselines if metric in baseline]:
            other = statistics.median(plain)
            ratio = other / value if unit == "s" else value / other
            row[4:] = show(other, unit), furthest(plain), f"{ratio:.3f}"
        rows.append(row)
    print(first["verdict"], first["summary"], f"torch {inventory['runtime']['torch']}\n")
    print_table(["metric", "infrabench", "of peak", "within", "plain", "within", "ratio"], rows)
    steps = {o["step"]: o["seconds"] for o in first["outcomes"] if o["device"] in (name, "node")}
    print("certify:", ", ".join(f"{seconds:.1f} s" for _, seconds in runs), steps)
    print(f"--help: {min(timed('--help')[1] for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
