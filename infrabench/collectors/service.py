"""The collector's end of the agents' streams."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from infrabench.wire import PROTOCOL
from infrabench.wire import infrabench_pb2 as wire
from infrabench.wire.rpc import grpc


class Link:
    """One connected agent."""

    def __init__(self) -> None:
        self.outbox: asyncio.Queue[wire.CollectorMessage | None] = asyncio.Queue()
        self.closed = asyncio.Event()
        self.on_result: Callable[[wire.Result], None] = lambda _: None

    def send(self, message: wire.CollectorMessage) -> None:
        self.outbox.put_nowait(message)

    def hang_up(self) -> None:
        self.outbox.put_nowait(None)


class AgentService:
    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._arrival = asyncio.Condition()

    async def link_to(self, node: str) -> Link:
        async with self._arrival:
            await self._arrival.wait_for(lambda: node in self._links)
        return self._links[node]

    def hang_up(self) -> None:
        for link in self._links.values():
            link.hang_up()

    async def Connect(
        self, messages: AsyncIterator[wire.AgentMessage], context: Any
    ) -> AsyncIterator[wire.CollectorMessage]:
        hello = (await anext(messages)).hello
        if hello.protocol != PROTOCOL:
            problem = f"the agent speaks protocol {hello.protocol}, and the collector {PROTOCOL}"
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, problem)
        link = self._links[hello.node] = Link()
        reader = asyncio.create_task(self._read(messages, link))
        try:
            async with self._arrival:
                self._arrival.notify_all()
            while message := await link.outbox.get():
                yield message
        finally:
            reader.cancel()
            link.closed.set()
            del self._links[hello.node]

    @staticmethod
    async def _read(messages: AsyncIterator[wire.AgentMessage], link: Link) -> None:
        try:
            async for message in messages:
                for result in message.results:
                    link.on_result(result)
        finally:
            link.hang_up()
