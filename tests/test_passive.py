"""Passive findings, the kernel log and the text format, without processes."""

import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from infrabench.agent import monitor as monitor_module
from infrabench.agent.monitor import Monitor
from infrabench.core import series
from infrabench.core.observation import Observation, XidSeen
from infrabench.report.prometheus import Block, render
from infrabench.sensors.kernel_log import KernelLog, xid_in
from tests.fleet import Node, port
from tests.support import (
    SHARED,
    criteria,
    infrabench,
)


class Clocked:
    def __init__(self, monkeypatch):
        self.now = 1000.0
        monkeypatch.setattr(monitor_module.time, "monotonic", lambda: self.now)
        self.monitor = Monitor("n1", criteria(), [], 10)

    def after(self, seconds, *observations):
        self.now += seconds
        for observation in observations:
            self.monitor.observe(observation)
        return [finding.brief for finding in self.monitor.report(hung_after=1e9).findings]


def test_flap_and_xid_stay_findings_for_a_while_and_then_clear(monkeypatch):
    clock, flapped = Clocked(monkeypatch), port("mlx5_0", counters={"link_downed": 4})
    nvml = Observation(sensor="nvml", driver=Node("n1").driver(), loads=[{}] * 8)
    assert clock.after(0, nvml, Observation(sensor="infiniband", ports=[port("mlx5_0")])) == []
    xid = Observation(sensor="kernel_log", xids=[XidSeen(pci_address="0000:1b:00", code=79)])
    assert clock.after(10, xid, Observation(sensor="infiniband", ports=[flapped])) == [
        "gpu3: Xid 79 (fell off the bus)",
        "mlx5_0:1: the link flapped lately (link_downed +1)",
    ]
    assert [len(clock.after(seconds)) for seconds in (300, 400, 3000)] == [2, 1, 0]


def test_hung_mount_is_named_and_a_gpu_that_left_is_missed(monkeypatch):
    clock = Clocked(monkeypatch)
    seven = Observation(sensor="nvml", driver=Node("n1", 7).driver(), loads=[{}] * 7, pci_gpus=8)
    assert clock.after(0, seven, Observation(sensor="mounts", doing="/mnt/nfs")) == [
        "the driver lists 7 of 8 GPUs"
    ]
    clock.now += 60
    assert "the sensor mounts hangs on /mnt/nfs" in [
        f.reason for f in clock.monitor.report(30).findings
    ]


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("4,1,90000000,-;NVRM: Xid (0000:3B:00): 31, Ch 1", ("0000:3b:00", 31, 10)),
        ("NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.", ("0000:18:00", 79, 0)),
        ("nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal", None),
    ],
)
def test_kernel_log_lines(line, found):
    xid = xid_in(line, uptime=100)
    assert (xid and (xid.pci_address, xid.code, xid.age)) == found


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public samples")
def test_recorded_burst_of_memory_xids_is_one_event():
    monitor, xids = (
        Monitor("n1", criteria(), [], 10),
        KernelLog(SHARED / "data/samples/dmesg/xid-48-63-94.log").read(0),
    )
    for xid in xids:
        xid.age -= xids[-1].age
    monitor.observe(Observation(sensor="kernel_log", xids=xids))
    (finding,) = monitor.report(60).findings
    assert (len(xids), re.findall(r"\d+", finding.reason)) == (11, ["48", "63", "94"])


@given(st.text(max_size=20), st.floats(allow_nan=False, width=32))
def test_any_label_stays_text(text, value):
    block = Block.of("n1", series.FAULT.sample(value, (("reason", text),)))
    (family,) = text_string_to_metric_families(b"".join(render([block])).decode())
    (sample,) = family.samples
    assert sample.labels == {
        "node": "n1",
        "reason": "".join(c if c.isprintable() else " " for c in text),
    }
    assert sample.value == pytest.approx(value)


@pytest.mark.parametrize("labels", [[("node", "n2")], [('a"}', "")], [("a", "1"), ("a", "2")]])
def test_agent_cannot_name_another_node_or_break_the_page(labels):
    with pytest.raises(ValueError, match="labels"):
        Block("n1", [(series.GPU_POWER.name, tuple(labels))])


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        ([], "the port went down lately"),
        ([port("mlx5_0", layer="Ethernet", state="DOWN")], "the port went down lately"),
        ([port("mlx5_0", rate=12.5e9)], "the link runs at 100 Gbit/s of 400 Gbit/s"),
    ],
)
def test_port_that_left_or_slowed_stays_a_finding(monkeypatch, later, reason):
    clock = Clocked(monkeypatch)
    clock.after(0, Observation(sensor="infiniband", ports=[port("mlx5_0")]))
    for _ in range(3):
        found = clock.after(700, Observation(sensor="infiniband", ports=later))
        assert found == [f"mlx5_0:1: {reason}"]


@pytest.mark.parametrize(("errors", "severity"), [(1, "warn"), (21, "fail")])
def test_a_few_symbol_errors_only_warn(errors, severity):
    monitor = Monitor("n1", criteria(), [], 10)
    for count in (0, errors):
        ports = [port("mlx5_0", counters={"symbol_error": count})]
        monitor.observe(Observation(sensor="infiniband", ports=ports))
        findings = monitor.report(30).findings
    assert [finding.severity for finding in findings] == [severity]


def test_check_says_when_it_could_not_see_xids():
    monitor = Monitor("n1", criteria(), [], 0)
    monitor.observe(Observation(sensor="nvml", driver=Node("n1").driver(), loads=[{}] * 8))
    monitor.observe(Observation(sensor="kernel_log", error="Permission denied"))
    assert [f.reason for f in monitor.report(30).findings] == [
        "Xids were not checked: Permission denied"
    ]
    done = infrabench("check", "--kernel-log=/no/such/log")
    assert (done.returncode, "does not exist" in done.stderr) == (2, True)


@pytest.mark.parametrize("form", ["%b %e %H:%M:%S", "%Y-%m-%dT%H:%M:%S%z"])
@pytest.mark.parametrize("days", [0, 2, 300])
def test_syslog_lines_are_as_old_as_their_date(form, days):
    date = time.strftime(form, time.localtime(time.time() - days * 86400))
    xid = xid_in(f"{date} n1 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1", uptime=100)
    assert xid.age / 86400 == pytest.approx(days, abs=1.1 if days > 2 else 0.05)
