"""Carries out a plan: each step on all nodes together, and every result into the store."""

import asyncio
import logging
import secrets
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from infrabench import __version__
from infrabench.collectors.service import AgentService, Link
from infrabench.collectors.store import Store
from infrabench.core.inventory import Device
from infrabench.core.plan import Plan, Step, Task
from infrabench.core.records import Outcome, encode
from infrabench.core.run import Event, Run, decode_event
from infrabench.wire import infrabench_pb2 as wire

CONNECT_SECONDS = 30
GRACE_SECONDS = 20  # for an agent to stop a task and say so

log = logging.getLogger(__name__)


def new_run(plan: Plan) -> Run:
    now = datetime.now(UTC).replace(microsecond=0)
    id = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    return Run(id=id, started=now, version=__version__, plan=plan)


@dataclass
class _Pending:
    task: Task
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Coordinator:
    def __init__(
        self, service: AgentService, store: Store, run: Run, on_step: Callable[[Step], None]
    ) -> None:
        self._service, self._store, self._run, self._on_step = service, store, run, on_step
        self._links: dict[str, Link] = {}
        self._pending: dict[tuple[str, str], _Pending] = {}
        self._store_failed = False

    async def carry_out(self) -> None:
        """When cancelled, it stops the running tasks and keeps what they had reported."""
        self._save(partial(self._store.save_header, self._run))
        try:
            await asyncio.gather(*map(self._connect, self._run.plan.nodes))
            for step in self._run.plan.steps:
                self._on_step(step)
                await asyncio.gather(*(self._step(node, step) for node in self._links))
        finally:
            for node, task in self._pending:
                self._links[node].send(wire.CollectorMessage(cancel=[task]))
            waits = (self._wait(node, GRACE_SECONDS) for node in self._links)
            await asyncio.gather(*waits)
            self._run.finished = datetime.now(UTC).replace(microsecond=0)
            self._save(partial(self._store.save_header, self._run))

    async def _connect(self, node: str) -> None:
        with suppress(TimeoutError):
            link = await asyncio.wait_for(self._service.link_to(node), CONNECT_SECONDS)
            link.on_result = partial(self._receive, node)
            self._links[node] = link

    async def _step(self, node: str, step: Step) -> None:
        for wave in step.waves(self._run.node(node)):
            if self._links[node].closed.is_set():
                return
            tasks = [self._task(step, device) for device in wave]
            self._pending |= {(node, task.id): _Pending(task) for task in tasks}
            self._links[node].send(wire.CollectorMessage(tasks=map(encode, tasks)))
            await self._wait(node, step.deadline + GRACE_SECONDS)

    def _task(self, step: Step, device: Device) -> Task:
        return Task(
            id=f"{self._run.id}/{step.probe}/{device.name}",
            probe=step.probe,
            options=step.options,
            device=device,
            deadline=step.deadline,
        )

    async def _wait(self, node: str, seconds: float) -> None:
        """Until the node's tasks have ended. Those that have not by then are lost."""
        mine = [pending for (name, _), pending in self._pending.items() if name == node]

        async def all_ended() -> None:
            for pending in mine:
                await pending.ended.wait()

        waits = [
            asyncio.create_task(all_ended()),
            asyncio.create_task(self._links[node].closed.wait()),
        ]
        try:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        for pending in (pending for pending in mine if not pending.ended.is_set()):
            lost = Outcome(status="lost", reason="the agent stopped answering")
            self._record(node, pending, -1, lost)

    def _receive(self, node: str, result: wire.Result) -> None:
        if pending := self._pending.get((node, result.task)):
            self._record(node, pending, result.sequence, decode_event(result.event))

    def _record(self, node: str, pending: _Pending, sequence: int, event: Event) -> None:
        task = pending.task
        event.node, event.step = node, task.probe
        event.device = event.device or task.device.name
        self._run.add(event)
        self._save(partial(self._store.add, self._run.id, [(task.id, sequence, event)]))
        if isinstance(event, Outcome):
            del self._pending[node, task.id]
            pending.ended.set()

    def _save(self, write: Callable[[], None]) -> None:
        """A full disk must not cost the verdict, which is made from memory."""
        try:
            write()
        except sqlite3.Error as error:
            if not self._store_failed:
                log.warning("the run is not being stored: %s", error)
            self._store_failed = True
