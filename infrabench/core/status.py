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


class Fault(Record, kw_only=True):
    node: str
    device: str | None
    uuid: str
    cause: str


class Judged(Record, kw_only=True):
    """What a collector keeps of a finished run's certificate."""

    verdict: str
    faults: list[Fault]


class Offender(Record, kw_only=True):
    latest: Fault
    runs: list[str]  # in which it failed
    tested: int  # the runs that its present node took part in


class NodeStatus(Record, kw_only=True):
    name: str
    connected: bool
    version: str | None
    run: str | None  # that holds it
    problem: str | None
