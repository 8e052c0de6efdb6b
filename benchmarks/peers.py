"""Faults planted in a real fleet's noise, and the time to judge a large fleet.

python -m benchmarks.peers GENERATOR

GENERATOR writes a fleet in SuperBench's format, and prints the faulty nodes as a JSON list. It
takes an output path, --nodes, --share, --noise and --seed.
"""

import json
import subprocess
import sys
import tempfile

from benchmarks.common import print_table, timed


def wrong(path, nodes, share, noise, seed):
    flags = f"--nodes={nodes} --share={share} --noise={noise} --seed={seed}".split()
    faulty = set(json.loads(subprocess.check_output([sys.executable, sys.argv[1], path, *flags])))
    findings = json.loads(timed("judge", path, "--json")[0].stdout)["findings"]
    accused = {finding["node"] for finding in findings if finding["severity"] != "warn"}
    return len(faulty), len(faulty - accused), len(accused - faulty)


def main():
    rows = []
    with tempfile.NamedTemporaryFile() as file:
        for nodes, share, seeds in (
            (500, 0.1, range(1, 4)),
            (500, 0.1, range(11, 14)),
            (50, 0.1, range(21, 26)),
            (500, 0.33, range(31, 34)),
            (2000, 0.02, range(41, 42)),
            (10_000, 0.1, range(51, 52)),
        ):
            runs = [wrong(file.name, nodes, share, n, seed) for n in (0, 0.025) for seed in seeds]
            totals = map(sum, zip(*runs, strict=True))
            rows.append([f"{len(runs)} × {nodes:,}", f"{seeds[0]} to {seeds[-1]}", *totals])
        print_table(["fleets × nodes", "seeds", "faulty", "missed", "falsely accused"], rows)
        with tempfile.TemporaryDirectory() as out:
            ways = {"terminal": (), "--json": ("--json",), "--out": ("--out", out)}
            times = [f"{timed('judge', file.name, *flags)[1]:.1f} s" for flags in ways.values()]
        print_table(ways, [times])


if __name__ == "__main__":
    main()
