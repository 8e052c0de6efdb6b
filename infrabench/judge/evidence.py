"""A run, indexed for the rules that read it."""

from collections import defaultdict
from functools import cached_property

from infrabench.core.criteria import Criteria
from infrabench.core.finding import Finding, Severity
from infrabench.core.inventory import Device
from infrabench.core.records import Measurement, Trace
from infrabench.core.run import Run
from infrabench.core.served import ServedLoad, served_loads

Place = tuple[str, str]  # node and device


class Evidence:
    def __init__(self, run: Run, criteria: Criteria) -> None:
        self.run, self.criteria = run, criteria
        self.gpus: dict[Place, Device] = {
            (node, gpu.name): gpu for node in run.plan.nodes for gpu in run.node(node).gpus()
        }
        self._readings: dict[str, list[Measurement]] = defaultdict(list)
        for measurement in run.measurements:
            self._readings[measurement.metric].append(measurement)

    @property
    def metrics(self) -> list[str]:
        return list(self._readings)

    def readings(self, metric: str) -> list[Measurement]:
        return self._readings.get(metric, [])

    def model(self, reading: Measurement) -> str:
        """The model of the device that gave a reading; empty if it is no processor."""
        if gpu := self.gpus.get((reading.node, reading.device)):
            return gpu.model
        return self.run.node(reading.node).cpu().model if reading.device == "cpu" else ""

    @cached_property
    def loads(self) -> list[ServedLoad]:
        return served_loads(self.run.measurements) if self.run.plan.has("serve") else []

    def serves_the_endpoint(self, node: str) -> bool:
        stated = (step.options.get("serving_nodes", "") for step in self.run.plan.steps)
        return any(
            (load.requests.node == node and load.requests.detail("local"))
            or node in ",".join(stated).split(",")
            for load in self.loads[:1]
        )

    @cached_property
    def traces(self) -> dict[Place, list[Trace]]:
        by_place = defaultdict(list)
        for trace in self.run.whole_traces():
            by_place[trace.node, trace.device].append(trace)
        return by_place


def finding_on(
    reading: Measurement, severity: Severity, expected: float | None, reason: str, action: str
) -> Finding:
    return Finding(
        node=reading.node,
        device=reading.device,
        metric=reading.metric,
        severity=severity,
        value=reading.value,
        expected=expected,
        reason=reason,
        action=action,
        step=reading.step,
    )
