"""Live progress on standard error: a line for each step, and a spinner on a terminal."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from infrabench.core.plan import Step
from infrabench.core.run import Run
from infrabench.core.units import SECONDS, show

if TYPE_CHECKING:
    import rich.progress


class Progress:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._step: Step | None = None
        self._began = 0.0
        self._live: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self._live = progress.Progress(
                progress.SpinnerColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                refresh_per_second=2,  # Drawing takes time from a CPU that is being measured.
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def _title(self, step: Step) -> str:
        steps = self._run.plan.steps
        return f"[{steps.index(step) + 1:>{len(str(len(steps)))}}/{len(steps)}] {step.probe:<10}"

    def begin(self, step: Step) -> None:
        self._end()
        self._step, self._began = step, time.monotonic()
        if self._live:
            for task in self._live.task_ids:
                self._live.remove_task(task)
            self._live.add_task(self._title(step))
        elif step.deadline > 600:
            self._say(f"{self._title(step)} started")

    def _end(self) -> None:
        if self._step:
            endings = {o.status for o in self._run.outcomes if o.step == self._step.probe}
            took = show(round(time.monotonic() - self._began, 1), SECONDS)
            trouble = ", ".join(sorted(endings - {"done"}))
            said = f"{trouble or 'done'} after {took}" if endings else "nothing to test"
            self._say(f"{self._title(self._step)} {said}")

    @staticmethod
    def _say(line: str) -> None:
        with suppress(OSError):  # A terminal that went away must not cost the run.
            print(line, file=sys.stderr, flush=True)
