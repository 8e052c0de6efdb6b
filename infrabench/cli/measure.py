"""What `certify` and `probe` share: run a plan here, judge it, and deliver the result."""

import os
import socket
from pathlib import Path
from typing import NoReturn

from infrabench.cli.deliver import deliver, prepare
from infrabench.cli.embedded import run_here
from infrabench.cli.progress import Progress
from infrabench.core.criteria import Criteria
from infrabench.core.errors import InputError
from infrabench.core.run import Run
from infrabench.judge.verdict import judge


def this_node() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]


def measure(run: Run, criteria: Criteria, out: Path | None, *, as_json: bool) -> NoReturn:
    for step in run.plan.steps:
        path = step.options.get("path") if step.probe == "storage" else None
        if path and not os.path.isdir(path):
            raise InputError(f"{path} is not a directory; storage is tested only inside one")
    prepare(out)
    with Progress(run) as progress:
        run_here(run, out and out / "runs.db", progress.begin)
    deliver(judge(run, criteria), out, as_json=as_json)
