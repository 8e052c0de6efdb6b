"""Agents as one srun: a step of the allocation that we are in, or a job of its own."""

import asyncio
import logging
import os
import re
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from infrabench.cluster.launch import Excuse, Launch, output_of, require
from infrabench.core.errors import InputError
from infrabench.core.hostlist import expand, fold

_TASK_LINE = re.compile(r"\s*(\d+): (.*)")
_TASK_END = re.compile(r"srun: error: (\S+): tasks? ([\d,-]+): (.*)")

_SETTLE = 0.5  # srun may report a task's end before its last words

log = logging.getLogger(__name__)


def _placement(launch: Launch, allocated: list[str]) -> tuple[list[str], list[str]]:
    """srun's flags, and the nodes if they are known before it starts."""
    if allocated:
        nodes = launch.nodes or allocated[: launch.count]
        if (outside := set(nodes) - set(allocated)) or len(nodes) < (launch.count or 0):
            raise InputError(
                f"the allocation is {fold(allocated)}; it lacks {fold(outside) or 'enough nodes'}"
            )
        flags = ["--overlap", "--whole"]
    elif launch.nodes or launch.count:
        nodes, flags = launch.nodes, ["--exclusive", "--mem=0"]
    else:
        raise InputError("outside an allocation, --launch slurm needs --nodes: a list or a count")
    count = len(nodes) or launch.count
    flags += [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"]
    return [*flags, *([f"--nodelist={fold(nodes)}"] if nodes else [])], nodes


async def _listen(output: asyncio.StreamReader, said: deque[str], excuse: Excuse) -> None:
    last_words: dict[str, str] = {}

    def blame(node: str, task: str, ending: str) -> None:
        excuse(node, last_words.get(task) or ending, final=True)

    while line := await output.readline():
        text = line.decode(errors="replace").strip()
        if task := _TASK_LINE.fullmatch(text):
            last_words[task[1]] = task[2] or last_words.get(task[1], "")
            continue
        said.append(text)
        if ended := _TASK_END.fullmatch(text):
            for node, name in zip(expand(ended[1]), expand(f"t[{ended[2]}]"), strict=False):
                asyncio.get_running_loop().call_later(_SETTLE, blame, node, name[1:], ended[3])


async def _await_allocation(name: str, srun: asyncio.subprocess.Process) -> list[str]:
    told = False
    while srun.returncode is None:
        job = (
            await output_of("squeue", "--noheader", f"--name={name}", "--format=%T %N %r")
        ).split()
        if job[:1] == ["RUNNING"]:
            return expand(job[1])
        if job[:1] == ["PENDING"] and not told:
            told = True
            log.info("waiting in Slurm's queue (%s)", " ".join(job[1:]))
        with suppress(TimeoutError):
            await asyncio.wait_for(srun.wait(), 5 if told else 0.5)
    return []


@asynccontextmanager
async def agents(launch: Launch) -> AsyncIterator[list[str]]:
    require("srun")
    name, allocated = f"infrabench-{launch.run}", expand(os.environ.get("SLURM_JOB_NODELIST", ""))
    flags, nodes = _placement(launch, allocated)
    # One agent's death must not take the others with it.
    flags += ["--kill-on-bad-exit=0", "--no-kill", "--wait=0", "--cpu-bind=none", "--mpi=none"]
    flags += [f"--container-image={launch.image}"] if launch.image else []
    flags += [f"--container-mounts={','.join(launch.mounts)}"] if launch.mounts else []
    srun = await asyncio.create_subprocess_exec(
        *("srun", f"--job-name={name}", "--label", "--input=all", *flags, *launch.arguments),
        *(*launch.command, "--join", "-"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        limit=2**22,
        start_new_session=True,
    )
    assert srun.stdin
    assert srun.stdout
    srun.stdin.write(launch.join)
    srun.stdin.close()
    said: deque[str] = deque(maxlen=3)
    listener = asyncio.create_task(_listen(srun.stdout, said, launch.excuse))
    started = False
    try:
        if not allocated:
            nodes = await _await_allocation(name, srun) or nodes
        if srun.returncode is not None:
            await listener
            if not nodes or not any(_TASK_END.fullmatch(line) for line in said):
                raise InputError(" ".join(said))

        def excuse_all() -> None:
            for node in nodes:
                launch.excuse(node, " ".join(said) or "srun ended", final=True)

        listener.add_done_callback(
            lambda _: asyncio.get_running_loop().call_later(2 * _SETTLE, excuse_all)
        )
        started = True
        yield nodes
    finally:
        with suppress(TimeoutError):  # Dismissed agents exit by themselves.
            await asyncio.wait_for(srun.wait(), 5 if started else 0)
        if srun.returncode is None:
            srun.terminate()
            with suppress(TimeoutError):
                await asyncio.wait_for(srun.wait(), 10)
        if not allocated and srun.returncode != 0:
            await output_of("scancel", f"--name={name}")
        listener.cancel()
