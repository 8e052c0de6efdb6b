"""The agent's end of the stream: tasks come down, results go up."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, Protocol

from infrabench import __version__
from infrabench.agent.spool import Spool
from infrabench.core.plan import Task
from infrabench.core.records import Outcome, decode, encode
from infrabench.core.run import Event
from infrabench.sensors.host import boot_id
from infrabench.wire import PROTOCOL
from infrabench.wire import infrabench_pb2 as wire
from infrabench.wire.rpc import Channel, services

if TYPE_CHECKING:
    from infrabench.agent.telemetry import Telemetry

IDLE_SECONDS = 120  # after which workers let go of the GPUs, should the collector not say so
BATCH_BYTES = 16 * 2**10  # small, as the collector may hold one from every agent at once
Ending = Literal["closed", "rekey", "dismissed"]


class Runner(Protocol):
    async def run(self, task: Task, emit: Callable[[Event], None]) -> None: ...

    async def release(self) -> None: ...


class Agent:
    """Tasks outlive any one stream, and their results wait in the spool for the next."""

    def __init__(self, runner: Runner, spool: Spool, telemetry: "Telemetry | None" = None) -> None:
        self._runner, self._spool, self._telemetry = runner, spool, telemetry
        self._running: dict[str, asyncio.Task[None]] = {}
        self._has_results = asyncio.Event()
        self._sent = 0  # of the spool's results, on this stream
        self._release: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def alive(self) -> AsyncIterator["Agent"]:
        """Leaves no process behind."""
        try:
            yield self
        finally:
            self._cancel(self._running)
            await asyncio.gather(*self._running.values(), return_exceptions=True)
            self._hold_workers()
            await self._runner.release()

    async def serve(
        self,
        channel: Channel,
        metadata: Iterable[tuple[str, str]] = (),
        on_welcome: Callable[[], None] = lambda: None,
    ) -> Ending:
        """One stream, until it ends. Raises AioRpcError if it breaks or is refused."""
        call = services.CollectorStub(channel).Connect(metadata=tuple(metadata))
        self._sent, committed, welcomed = 0, 0, False
        sender = asyncio.create_task(self._send(call))
        try:
            async for message in call:
                if not welcomed:
                    welcomed = True
                    on_welcome()
                if (newly := message.committed - committed) > 0:
                    self._spool.drop(newly)
                    committed, self._sent = message.committed, self._sent - newly
                for task in message.tasks:
                    self._start(decode(task, Task))
                self._cancel(message.cancel)
                if message.release:
                    self._release_workers(after=0)
                if message.dismiss or message.rekey:
                    return "dismissed" if message.dismiss else "rekey"
            return "closed"
        finally:
            sender.cancel()
            call.cancel()
            await asyncio.gather(sender, return_exceptions=True)

    async def _send(self, call: Any) -> None:
        known = self._spool.tasks(ended=True) | self._running.keys()
        hello = wire.Hello(
            protocol=PROTOCOL,
            version=__version__,
            clock=time.time(),
            boot=boot_id(),
            known=known,
            abandoned=self._spool.tasks(ended=False) - known,
        )
        await call.write(wire.AgentMessage(hello=hello))
        if self._telemetry:
            self._telemetry.new_stream()
        while True:
            if self._telemetry and (report := self._telemetry.take(len(self._spool))):
                await call.write(wire.AgentMessage(telemetry=report))
                continue
            batch, size = [], 0
            for result in self._spool.after(self._sent):
                batch.append(result)
                if (size := size + result.ByteSize()) > BATCH_BYTES:
                    break
            if batch:
                self._sent += len(batch)
                await call.write(wire.AgentMessage(results=batch))
            else:
                self._has_results.clear()
                await self._has_results.wait()

    def wake(self) -> None:
        """There is a new sensor report."""
        self._has_results.set()

    def _start(self, task: Task) -> None:
        if task.id in self._running:
            return
        sequence, overflowed = 0, False

        def emit(event: Event) -> None:
            nonlocal sequence, overflowed
            last = isinstance(event, Outcome)
            if last and overflowed:
                event = Outcome(status="error", reason="its results overflowed the agent's spool")
            result = wire.Result(task=task.id, sequence=sequence, event=encode(event))
            if self._spool.add(result, last=last):
                sequence += 1
                self._has_results.set()
            else:
                overflowed = True

        def ended(_: object) -> None:
            del self._running[task.id]
            if running.cancelled() and not sequence:  # It never began.
                emit(Outcome(status="cancelled"))
            self._release_workers(after=IDLE_SECONDS)

        self._hold_workers()
        running = self._running[task.id] = asyncio.create_task(self._runner.run(task, emit))
        running.add_done_callback(ended)

    def _cancel(self, ids: Iterable[str]) -> None:
        for running in (self._running[id] for id in ids if id in self._running):
            if not running.cancelling():
                running.cancel()

    def _hold_workers(self) -> None:
        if self._release:
            self._release.cancel()

    def _release_workers(self, after: float) -> None:
        async def release() -> None:
            await asyncio.sleep(after)
            await self._runner.release()

        self._hold_workers()
        if not self._running:
            self._release = asyncio.create_task(release())
