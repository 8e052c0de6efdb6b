"""Live progress on standard error: a line for each step, and a spinner on a terminal."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress

from infrabench.core.status import Progress
from infrabench.report.rows import printable


@contextmanager
def _spinner() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    live = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,  # Drawing takes time from a CPU that is being measured.
    )
    live.start()
    task = live.add_task("")
    try:
        yield lambda doing: live.reset(task, description=doing)
    finally:
        with suppress(OSError):
            live.stop()


async def show_progress(updates: AsyncIterator[Progress]) -> None:
    with _spinner() as announce:
        async for update in updates:
            with suppress(OSError):  # A terminal that went away must not cost the run.
                for line in update.lines:
                    print(printable(line), file=sys.stderr, flush=True)
                announce(update.doing)
