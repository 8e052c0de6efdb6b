"""infrabench check"""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from infrabench.cli.flags import ConfigFile, KernelLog, NodeName


class SchedulerFlag(StrEnum):
    SLURM = "slurm"
    KUBERNETES = "kubernetes"


def check(
    config: ConfigFile = None,
    node: NodeName = None,
    kernel_log: KernelLog = "/dev/kmsg",
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, help="Until a sensor counts as hung.")
    ] = 10,
    drain: Annotated[
        SchedulerFlag | None,
        typer.Option(help="Drain this node if it fails; undo that once it passes."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what --drain would do.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check this node passively, fast enough for a prolog. It leaves running jobs alone."""
    import asyncio

    from infrabench.agent.monitor import Monitor
    from infrabench.cli.config import load_config, make_criteria
    from infrabench.cli.deliver import EXIT_STATUS
    from infrabench.cli.flags import print_columns
    from infrabench.cluster.schedulers import SCHEDULERS, reconcile, why_not
    from infrabench.core.certificate import SCHEMA, worst
    from infrabench.core.errors import InputError
    from infrabench.core.hostlist import check_name, this_node
    from infrabench.core.records import encode

    if kernel_log != "/dev/kmsg" and not Path(kernel_log).exists():
        raise InputError(f"--kernel-log: {kernel_log} does not exist")
    settings, name = load_config(config), check_name(node or this_node())
    monitor = Monitor(name, make_criteria([], settings), settings.fabric.management_cards, 0)
    findings = asyncio.run(monitor.once(kernel_log, timeout)).findings
    verdict = worst(finding.severity for finding in findings)
    if json:
        sys.stdout.buffer.write(
            encode({"schema": SCHEMA, "verdict": verdict, "findings": findings}) + b"\n"
        )
    else:
        print_columns([[f.severity, f"{f.sentence} {f.action}"] for f in findings])
        print(f"{verdict.upper()} {name}, by its sensors alone.")
    if drain:
        bad = {name: findings[0].brief} if verdict == "fail" else {}
        good, cap = [name] * (verdict == "pass"), settings.monitor.drain_cap
        held = asyncio.run(
            reconcile(SCHEDULERS[drain](), bad, good, cap, dry_run=dry_run, mark="check")
        )
        if held.get(name) is False:
            print(f"{name} was not drained ({why_not(dry_run=dry_run)})", file=sys.stderr)
    raise typer.Exit(EXIT_STATUS[verdict])
