"""The agent's end of the stream: tasks come down, results go up."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from itertools import count

from infrabench.agent.workers import Workers
from infrabench.core.plan import Task
from infrabench.core.records import decode, encode
from infrabench.core.run import Event
from infrabench.wire import PROTOCOL
from infrabench.wire import infrabench_pb2 as wire
from infrabench.wire.rpc import Channel, CollectorStub


class Agent:
    def __init__(self, node: str) -> None:
        self._node = node
        self._workers = Workers()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._results: asyncio.Queue[wire.Result] = asyncio.Queue()

    async def serve(self, channel: Channel) -> None:
        """Returns when the collector ends the stream, leaving no process behind."""
        try:
            async for message in CollectorStub(channel).Connect(self._outgoing()):
                for task in message.tasks:
                    self._start(decode(task, Task))
                self._cancel(message.cancel)
        finally:
            self._cancel(self._running)
            await asyncio.gather(*self._running.values(), return_exceptions=True)
            await self._workers.release()

    async def _outgoing(self) -> AsyncIterator[wire.AgentMessage]:
        yield wire.AgentMessage(hello=wire.Hello(protocol=PROTOCOL, node=self._node))
        while True:
            yield wire.AgentMessage(results=[await self._results.get()])

    def _start(self, task: Task) -> None:
        sequence = count()

        def emit(event: Event) -> None:
            result = wire.Result(task=task.id, sequence=next(sequence), event=encode(event))
            self._results.put_nowait(result)

        running = self._running[task.id] = asyncio.create_task(self._workers.run(task, emit))
        running.add_done_callback(lambda _: self._running.pop(task.id))

    def _cancel(self, ids: Iterable[str]) -> None:
        for running in (self._running[id] for id in ids if id in self._running):
            if not running.cancelling():
                running.cancel()
