"""What the launchers share."""

import asyncio
import shutil
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from infrabench.core.errors import InputError


class Excuse(Protocol):
    def __call__(self, node: str, reason: str, *, final: bool) -> None:
        """Say why a node's agent is not there. `final` means that it will not come."""


@dataclass(frozen=True)
class Launch:
    run: str  # the run's id, which names what is started
    nodes: list[str]  # empty to leave the choice to the scheduler
    count: int | None  # of nodes, in place of their names
    selector: str | None
    command: list[str]  # of an agent, less --join and --node
    join: bytes  # a secret; one line
    image: str | None
    mounts: list[str]  # HOST:CONTAINER
    arguments: list[str]  # for the scheduler's own command
    excuse: Excuse


# Entering starts the agents and gives their nodes. Leaving removes whatever was started.
Launcher = Callable[[Launch], AbstractAsyncContextManager[list[str]]]


def require(program: str) -> None:
    if not shutil.which(program):
        raise InputError(f"{program} is not installed on this machine")


async def output_of(*command: str, stdin: bytes = b"") -> str:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(stdin), 120)
    except TimeoutError:
        raise InputError(f"{command[0]} did not answer in 2 minutes") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise InputError(
            f"{command[0]}: {' '.join(errors.decode(errors='replace').split())[-600:]}"
        )
    return output.decode()
