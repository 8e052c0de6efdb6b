"""infrabench baseline and compare"""

import sys
from pathlib import Path
from typing import Annotated

import typer

Results = Annotated[Path, typer.Argument(help="As for `judge`.")]
MAX_LISTED = 40


def baseline(
    results: Results,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file.")] = Path("baseline.json"),
) -> None:
    """Save a good run's readings, for --baseline to hold later runs to."""
    import msgspec

    from infrabench.cli.stored import read_run
    from infrabench.core.records import encode
    from infrabench.core.settings import blaming
    from infrabench.judge.comparison import make_baseline
    from infrabench.judge.verdict import judge

    run = read_run([results])
    saved = make_baseline(judge(run, run.criteria))
    with blaming(out), out.open("xb") as file:
        file.write(msgspec.json.format(encode(saved)) + b"\n")
    print(f"{len(saved.norms)} kinds of reading saved in {out}")


def compare(
    before: Results,
    after: Results,
    json: Annotated[bool, typer.Option("--json", help="Print the changes as JSON.")] = False,
) -> None:
    """Show what changed beyond noise. Exits 1 if anything is worse, 3 if readings are missing."""
    from infrabench.cli.flags import print_columns
    from infrabench.cli.stored import read_run
    from infrabench.core.metrics import label_of
    from infrabench.core.records import encode
    from infrabench.core.units import show
    from infrabench.judge import comparison

    found = comparison.compare(read_run([before]), read_run([after]))
    if json:
        sys.stdout.buffer.write(encode(found) + b"\n")
    else:
        print_columns([[line] for line in found.software])
        print_columns(
            [
                [
                    f"{abs(c.change):.1%} {'faster' if c.change > 0 else 'slower'}",
                    c.what,
                    f"{label_of(c.metric)} {c.case}",
                    f"{show(c.before, c.unit)} → {show(c.after, c.unit)}",
                ]
                for c in found.changes[:MAX_LISTED]
            ]
        )
        for side, names in (("before", found.only_before), ("after", found.only_after)):
            if names:
                print_columns(
                    [[f"With this hardware and settings only {side}: {', '.join(names)}"]]
                )
        if found.lacking:
            print_columns([[f"Readings from before are missing on {found.lacking}"]])
        print(
            f"{len(found.changes):,} change(s) beyond noise in {found.compared} kinds of reading."
        )
    worse = any(change.change < 0 for change in found.changes)
    raise typer.Exit(
        1 if worse else 3 if found.only_before or found.lacking or not found.compared else 0
    )
