"""One thing that is wrong, or unknown, in one place."""

from datetime import datetime
from typing import Literal

from infrabench.core.records import Record

Severity = Literal["fail", "incomplete", "warn"]
SEVERITY_ORDER = {"fail": 0, "incomplete": 1, "warn": 2}


class Finding(Record, kw_only=True):
    node: str
    device: str | None = None
    metric: str | None = None
    severity: Severity
    value: float | None = None
    expected: float | None = None
    reason: str
    action: str
    check: str = ""  # the health check that it counts against
    step: str | None = None  # the probe that showed it

    @property
    def place(self) -> str:
        return " ".join(part for part in (self.node, self.device) if part) or "cluster"

    @property
    def sentence(self) -> str:
        return f"{self.place}: {self.reason}{'' if self.reason.endswith(('.', '?')) else '.'}"


class Earlier(Record, kw_only=True):
    """A finding on a node that was since retested or replaced."""

    finding: Finding
    uuid: str  # of its GPU, if it is about one
    retested: datetime
