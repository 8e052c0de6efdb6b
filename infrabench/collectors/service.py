"""The collector's end of the agents' streams."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from infrabench.collectors.hub import Hub
from infrabench.collectors.links import Link
from infrabench.wire import PROTOCOL
from infrabench.wire import infrabench_pb2 as wire
from infrabench.wire.rpc import grpc

HELLO_SECONDS = 30
# For each agent. One that sends faster is read more slowly.
MAX_BYTES_PER_SECOND, LEAST_MESSAGE_BYTES, BURST_SECONDS = 2**20, 2**10, 8


class RefusedError(Exception):
    """A caller's credentials are not good."""


class AgentService:
    def __init__(self, hub: Hub, identify: Callable[[Mapping[str, str]], str]) -> None:
        """`identify` turns a call's metadata into its node's name, or raises RefusedError."""
        self._hub, self._identify = hub, identify

    async def Connect(
        self, messages: AsyncIterator[wire.AgentMessage], context: Any
    ) -> AsyncIterator[wire.CollectorMessage]:
        try:
            node = self._identify(dict(context.invocation_metadata()))
        except RefusedError as error:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, str(error))
        async with asyncio.timeout(HELLO_SECONDS):
            hello = (await anext(messages, wire.AgentMessage())).hello
        if hello.protocol != PROTOCOL:
            problem = (
                f"its agent, infrabench {hello.version[:40]}, speaks protocol {hello.protocol} and "
                f"the collector {PROTOCOL}; install one version on both"
            )
            self._hub.links.excuse(node, problem, final=True)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, problem)
        link = Link(hello, context.peer())
        self._hub.greet(node, link)
        reader = asyncio.create_task(self._read(node, link, messages))
        try:
            while not isinstance(message := await link.outbox.get(), str):
                yield message
        finally:
            reader.cancel()
            self._hub.links.detach(node, link)
        if message:
            await context.abort(grpc.StatusCode.ALREADY_EXISTS, message)

    async def _read(
        self, node: str, link: Link, messages: AsyncIterator[wire.AgentMessage]
    ) -> None:
        paid_until = 0.0
        try:
            async for message in messages:
                if message.results:
                    self._hub.receive(node, link, message.results)
                if self._hub.fleet and message.HasField("telemetry"):
                    self._hub.fleet.receive(node, link, message.telemetry)
                cost = max(message.ByteSize(), LEAST_MESSAGE_BYTES) / MAX_BYTES_PER_SECOND
                paid_until = max(paid_until, (now := time.monotonic()) - BURST_SECONDS) + cost
                if paid_until > now:
                    await asyncio.sleep(paid_until - now)
        finally:
            link.hang_up()
