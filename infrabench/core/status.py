"""What a collector says about its runs and nodes."""

from datetime import datetime

from infrabench.core.records import Record


class Progress(Record, kw_only=True):
    lines: list[str]  # new since the last
    doing: str


class RunStatus(Record, kw_only=True):
    id: str
    started: datetime
    state: str  # running, or its verdict
    nodes: str
    level: str
    retest_of: str | None


class NodeStatus(Record, kw_only=True):
    name: str
    connected: bool
    version: str | None
    run: str | None  # that holds it
    problem: str | None
