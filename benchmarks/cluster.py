"""What a cluster run costs beyond its probes, and whether kills lose results.

python -m benchmarks.cluster [--nodes 1024] [--kills 100]

The simulated agents have 8 GPUs each, use real TLS connections, and take no time over a probe.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import COMMAND, print_table
from tests.standing import Cluster, survive_kills


def peak_memory(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def overhead(cluster, count, points):
    cluster.collector()
    cluster.simulate(nodes := f"n[0001-{count:04}]", state="", TRACE_POINTS=points)
    cluster.await_nodes(count)
    others = [psutil.Process(cluster.processes[name].pid) for name in ("collector", nodes)]
    before, began = [sum(p.cpu_times()[:2]) for p in others], time.perf_counter()
    out = cluster.directory / "out"
    command = [*COMMAND, "certify", *cluster.admin, "--nodes", nodes, "--out", out]
    client = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    usage = os.wait4(client.pid, 0)[2]
    seconds = time.perf_counter() - began
    collector, agents = (sum(p.cpu_times()[:2]) - b for p, b in zip(others, before, strict=True))
    certificate = json.loads((out / "certificate.json").read_bytes())
    return [
        f"{count:,} nodes, {points} points a burn trace",
        f"{certificate['verdict']}, {len(certificate['measurements']):,} readings",
        f"{seconds:.1f}",
        f"{collector:.1f} / {usage.ru_utime + usage.ru_stime:.1f} / {agents:.1f}",
        f"{peak_memory(others[0].pid) / 1e6:.0f} / {usage.ru_maxrss * 1024 / 1e6:.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1024)
    parser.add_argument("--points", type=int, default=20, help="20 at the quick level, else 120")
    parser.add_argument("--kills", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        row = overhead(cluster, options.nodes, options.points)
    header = (
        "",
        "result",
        "wall s",
        "CPU s: collector / certify / agents",
        "MB: collector / certify",
    )
    print_table(header, [row])
    if options.kills:
        with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
            certificates, *counts = survive_kills(cluster, options.kills, seed=2)
        passed = sum(certificate["verdict"] == "pass" for certificate in certificates)
        row = options.kills, f"{passed} of {len(certificates)}", *counts
        print_table(["kills", "runs that passed", "acknowledged", "lost", "doubled"], [row])


if __name__ == "__main__":
    main()
