"""The latest sensor report, packed for the collector and for this node's own /metrics."""

import time
from array import array
from collections.abc import Iterator

from infrabench.agent.monitor import Report
from infrabench.core import series
from infrabench.core.records import encode
from infrabench.report.prometheus import (
    MAX_FAULTS,
    MAX_SERIES,
    Block,
    Layout,
    health_samples,
    render,
    split,
)
from infrabench.wire import infrabench_pb2 as wire


class Telemetry:
    """Only the latest report waits to be sent: Prometheus has no use for older ones."""

    def __init__(self, node: str, interval: float) -> None:
        self._node, self._interval = node, interval
        self._report: Report | None = None
        self._unsent, self._drops = False, 0
        self._told: tuple[Layout | None, bytes] = None, b""

    def update(self, report: Report) -> None:
        self._drops += self._unsent
        self._report, self._unsent = report, True

    def new_stream(self) -> None:
        self._told, self._unsent = (None, b""), self._report is not None

    def take(self, spooled: int) -> wire.Telemetry | None:
        """Series are named, and findings given, only when they change."""
        if not (self._unsent and self._report):
            return None
        own = series.SPOOL_DEPTH.sample(spooled) + series.STREAM_DROPS.sample(self._drops)
        layout, values = split([*own, *self._report.samples][:MAX_SERIES])
        findings = encode(self._report.findings[:MAX_FAULTS])
        message = wire.Telemetry(
            layout=encode(layout) if layout != self._told[0] else b"",
            values=array("d", values).tobytes(),
            findings=findings if findings != self._told[1] else b"",
            clock=time.time(),
            interval=self._interval,
        )
        self._told, self._unsent = (layout, findings), False
        return message

    def pages(self, *, beside_dcgm: bool) -> Iterator[bytes]:
        samples = series.NODE_UP.sample(1)
        if report := self._report:
            samples += (*report.samples, *health_samples(report.findings))
        return render([Block.of(self._node, samples)], beside_dcgm=beside_dcgm)
