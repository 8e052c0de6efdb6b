"""What watching a fleet costs, beside the plain design and node_exporter.

python -m benchmarks.monitoring [--nodes 4096]

Where there is no GPU, the agent reads a recording of one.
"""

import argparse
import http.client
import multiprocessing
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.cluster import peak_memory
from benchmarks.common import COMMAND, print_table
from benchmarks.plain_collector import plain_design
from infrabench.agent.monitor import Monitor
from infrabench.agent.telemetry import Telemetry
from infrabench.core.observation import Observation
from tests.fleet import UNDER_LOAD, Node
from tests.simulated_agents import sensor_report
from tests.standing import Cluster
from tests.support import RECORDED_NVML, criteria, environment, free_port, running, wait_until
from tests.test_monitoring import XID_79, Watched


def cpu_seconds(*processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def scrape(port):
    """The number of samples."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", "/metrics")
    reply = connection.getresponse()
    return sum(chunk.count(b"} ") for chunk in iter(lambda: reply.read(2**20), b""))


def fleet(cluster, count):
    cluster.collector(prefix=("taskset", "-c", "0"))
    cluster.simulate(
        f"n[0001-{count:04}]", state="", prefix=("taskset", "-c", "1"), SENSOR_INTERVAL=10
    )
    collector, each = (
        psutil.Process(cluster.processes["collector"].pid),
        len(sensor_report("n").samples),
    )
    wait_until(lambda: time.sleep(5) or scrape(cluster.metrics_port) > count * (each + 4), 300)
    before = cpu_seconds(collector)
    time.sleep(30)
    intake, scrapes = cpu_seconds(collector) - before, []
    for _ in range(3):
        before, began = cpu_seconds(collector), time.perf_counter()
        series = scrape(cluster.metrics_port)
        scrapes.append(
            cpu_seconds(collector) - before - intake / 30 * (time.perf_counter() - began)
        )
    rates, plain = (3 * count * each / intake, series / statistics.median(scrapes)), plain_design()
    names = "samples taken in per CPU second", "series rendered per CPU second"
    rows = [
        [n, f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.1f}"]
        for n, a, b in zip(names, rates, plain, strict=True)
    ]
    print_table(["", "infrabench", "plain", "ratio"], rows)
    share = intake / 30 + statistics.median(scrapes) / 15
    row = f"{count:,}", f"{series:,}", f"{share:.0%}", f"{peak_memory(collector.pid) / 1e6:.0f} MB"
    print_table(["nodes", "series", "of one core", "peak memory"], [row])


def idle(name, command, seconds=45):
    port, recorded = free_port(), () if shutil.which("nvidia-smi") else (RECORDED_NVML,)
    with running(
        *command, f"127.0.0.1:{port}", env=environment(*recorded), stderr=subprocess.DEVNULL
    ) as process:
        time.sleep(3)
        tree = [root := psutil.Process(process.pid), *root.children()]
        before = cpu_seconds(*tree)
        for _ in range(seconds // 15):
            scrape(port)
            time.sleep(15)
        share, memory = (
            (cpu_seconds(*tree) - before) / seconds,
            sum(p.memory_info().rss for p in tree),
        )
    return name, f"{share:.2%}", f"{memory / 1e6:.0f} MB"


def growth(cycles=100_000):
    monitor, telemetry, node = Monitor("n", criteria(), [], 10), Telemetry("n", 10), Node("n", 1)
    for cycle in range(cycles):
        if cycle == 1000:
            before = psutil.Process().memory_info().rss
        monitor.observe(Observation(sensor="nvml", driver=node.driver(), loads=[UNDER_LOAD]))
        telemetry.update(monitor.report(1e9))
        telemetry.take(0)
    return psutil.Process().memory_info().rss - before


def xid_delay(cluster):
    cluster.begin(interval=10)
    began = time.perf_counter()
    cluster.kernel_log.write_text(XID_79)
    cluster.expect("node_healthy", [0])
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=4096)
    if count := parser.parse_args().nodes:
        with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
            fleet(cluster, count)
    rows = [idle("infrabench agent", [*COMMAND, "agent", "--metrics"])]
    if exporter := shutil.which("prometheus-node-exporter"):
        rows.append(idle("node_exporter", [exporter, "--web.listen-address"]))
    print_table(["idle, scraped every 15 s", "of one core", "memory"], rows)
    with tempfile.TemporaryDirectory() as directory, Watched(Path(directory)) as cluster:
        print(f"Xid to /metrics: {xid_delay(cluster):.2f} s")
    with multiprocessing.get_context("spawn").Pool(1) as fresh:  # with no garbage to hide it
        print(f"growth over 100,000 cycles: {fresh.apply(growth):,} bytes")


if __name__ == "__main__":
    main()
