"""What the standing commands share."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path

from infrabench.core.settings import blaming


def make_state_directory(path: Path) -> None:
    with blaming(path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)


def run_until_stopped(
    work: Coroutine[None, None, None], run: Callable[..., None] = asyncio.run
) -> None:
    async def main() -> None:
        task = asyncio.create_task(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: task.cancelling() or task.cancel()
            )
        with suppress(asyncio.CancelledError):
            await task

    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    run(main())
