"""Agents over SSH, through ClusterShell."""

import asyncio
import shlex
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self, task_terminate

from infrabench.cluster.launch import Launch, require
from infrabench.core.errors import InputError

CONNECT_SECONDS = 20


class _Session(EventHandler):  # type: ignore[misc]
    """Lives in ClusterShell's thread."""

    def __init__(self, launch: Launch, loop: asyncio.AbstractEventLoop) -> None:
        self._launch, self._loop = launch, loop
        self._last_words: dict[str, str] = {}
        self.stop = threading.Event()

    def run(self) -> None:
        launch, task = self._launch, task_self()
        task.set_info("fanout", len(launch.nodes))
        task.set_info("connect_timeout", CONNECT_SECONDS)
        task.set_info("ssh_options", shlex.join(launch.arguments))
        task.set_default("stdout_msgtree", False)
        for node in launch.nodes:
            command = shlex.join([*launch.command, "--join", "-", "--node", node])
            worker = task.shell(f"exec {command}", nodes=node, handler=self)
            worker.write(launch.join)
            worker.set_write_eof()
        task.timer(0.1, self, interval=0.1, autoclose=True)
        try:
            task.run()
        finally:
            task_terminate()

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        self._last_words[node] = msg.decode(errors="replace").strip()

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        reason = self._last_words.get(node) or f"ssh ended with status {rc}"
        self._loop.call_soon_threadsafe(partial(self._launch.excuse, node, reason, final=True))

    def ev_timer(self, timer: Any) -> None:
        if self.stop.is_set():
            task_self().abort()


@asynccontextmanager
async def agents(launch: Launch) -> AsyncIterator[list[str]]:
    require("ssh")
    if not launch.nodes:
        raise InputError("--launch ssh needs --nodes with the hosts' names")
    if launch.image or launch.mounts:
        raise InputError("over SSH, start a container with --agent-command 'docker run -i …'")
    session = _Session(launch, asyncio.get_running_loop())
    thread = asyncio.create_task(asyncio.to_thread(session.run))
    try:
        yield launch.nodes
    finally:
        await asyncio.wait([thread], timeout=5)  # Dismissed agents exit by themselves.
        session.stop.set()
        await thread
