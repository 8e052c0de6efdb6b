"""infrabench status"""

import sys
import time
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from infrabench.cli.admin import ask
from infrabench.cli.flags import AdminJoin, print_columns

if TYPE_CHECKING:
    from infrabench.core.status import FleetStatus

WATCH_SECONDS, MAX_FINDINGS = 5, 30


def _print(fleet: "FleetStatus") -> None:
    from infrabench.core.criteria import check_label
    from infrabench.core.hostlist import fold

    groups = defaultdict(list)
    for node in fleet.nodes:
        groups[{"pass": "healthy", "fail": "failing"}.get(node.state, node.state)].append(node.name)
        if node.drained is not None:
            groups["drained" if node.drained else "would be drained"].append(node.name)
    print_columns(
        [[f"{len(names):,} {state}", fold(names)] for state, names in groups.items()]
        or [["no node has joined"]]
    )
    print()
    print_columns(
        [
            [c.status if c.gating else f"({c.status})", check_label(c.id), c.reason]
            for c in fleet.checks
        ]
    )
    findings = sorted((f for node in fleet.nodes for f in node.findings), key=lambda f: f.severity)
    if findings:
        print()
        print_columns([[f.severity, f"{f.sentence} {f.action}"] for f in findings[:MAX_FINDINGS]])
    if len(findings) > MAX_FINDINGS:
        print(f"and {len(findings) - MAX_FINDINGS:,} more; see --json")


def status(
    join: AdminJoin,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep it on the screen, until Ctrl-C.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False,
) -> None:
    """Show the fleet's present health and requirements."""
    from infrabench.cli.deliver import EXIT_STATUS
    from infrabench.core.certificate import worst
    from infrabench.core.records import encode

    with suppress(KeyboardInterrupt):
        while True:
            fleet = ask(join, lambda hub: hub.status())
            if json:
                sys.stdout.buffer.write(encode(fleet) + b"\n")
            else:
                print("\x1b[H\x1b[J" if watch and sys.stdout.isatty() else "", end="")
                _print(fleet)
            sys.stdout.flush()
            if not watch:
                states = ["incomplete" if n.state == "down" else n.state for n in fleet.nodes] or [
                    "incomplete"
                ]
                raise typer.Exit(
                    EXIT_STATUS[worst([*states, *(c.status for c in fleet.checks if c.gating)])]
                )
            time.sleep(WATCH_SECONDS)
