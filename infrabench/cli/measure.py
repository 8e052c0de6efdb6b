"""What `certify` and `probe` share: run a plan here, judge it, and deliver the result."""

import os
import socket
from pathlib import Path
from typing import NoReturn

from infrabench.cli.deliver import deliver, prepare
from infrabench.cli.embedded import run_here
from infrabench.cli.progress import Progress
from infrabench.core.criteria import Criteria
from infrabench.core.run import Run
from infrabench.judge.verdict import judge
from infrabench.probes.registry import load_probe


def this_node() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]


def measure(run: Run, criteria: Criteria, out: Path | None, *, as_json: bool) -> NoReturn:
    for step in run.plan.steps:
        load_probe(step.probe).options.parse(step.options).check_files()
    prepare(out)
    for step in run.plan.steps:
        if out and step.probe == "serve" and not step.options["records"]:
            (out / "requests.jsonl").unlink(missing_ok=True)
            step.options["records"] = str(out.absolute() / "requests.jsonl")
    with Progress(run) as progress:
        run_here(run, out and out / "runs.db", progress.begin)
    deliver(judge(run, criteria), out, as_json=as_json)
