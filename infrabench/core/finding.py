"""One thing that is wrong, or unknown, in one place."""

from datetime import datetime
from typing import Literal

from infrabench.core.records import Record

Severity = Literal["fail", "incomplete", "warn"]
SEVERITY_ORDER = {"fail": 0, "incomplete": 1, "warn": 2}


def _place(node: str, device: str | None) -> str:
    return " ".join(part for part in (node, device) if part) or "cluster"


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
        return _place(self.node, self.device)

    @property
    def brief(self) -> str:
        """For a place where the node is known."""
        return f"{self.device}: {self.reason}" if self.device else self.reason

    @property
    def sentence(self) -> str:
        return f"{self.place}: {self.reason}{'' if self.reason.endswith(('.', '?')) else '.'}"


class Diagnosis(Record, kw_only=True):
    """One device's findings as one cause and one action."""

    node: str
    device: str | None
    severity: Severity
    topic: str  # the cause's metric, probe or check
    cause: str
    symptoms: list[str]
    action: str

    @property
    def place(self) -> str:
        return _place(self.node, self.device)

    @property
    def text(self) -> str:
        more = f"; and {len(self.symptoms) - 2} more" if len(self.symptoms) > 2 else ""
        return "; ".join([self.cause, *self.symptoms[:2]]).rstrip(".") + more


class Earlier(Record, kw_only=True):
    """A finding on a node that was since retested or replaced."""

    finding: Finding
    uuid: str  # of its GPU, if it is about one
    retested: datetime
