"""A standing collector as its admin sees it, with the same calls as a Hub."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

from infrabench.core.certificate import Check
from infrabench.core.errors import InputError
from infrabench.core.records import decode, encode
from infrabench.core.run import Run, decode_event
from infrabench.core.status import FleetStatus, NodeHealth, Progress
from infrabench.wire import infrabench_pb2 as wire
from infrabench.wire.join import TOKEN, Join, cause_of
from infrabench.wire.rpc import AioRpcError, Channel, grpc, services

T = TypeVar("T")
CALL_SECONDS = 30
RECONNECT_SECONDS = 600  # for a collector that restarts while a run is watched

log = logging.getLogger(__name__)


class UnreachableError(InputError):
    pass


@contextmanager
def _in_plain_words(join: Join) -> Iterator[None]:
    try:
        yield
    except AioRpcError as error:
        if error.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNAUTHENTICATED):
            raise InputError(error.details()) from None
        where = ", ".join(join.addresses)
        raise UnreachableError(f"no collector at {where}: {cause_of(error)}") from None


class RemoteHub:
    def __init__(self, join: Join, channel: Channel) -> None:
        self._join, self._stub = join, services.AdminStub(channel)
        self._metadata = ((TOKEN, join.token),)

    @classmethod
    @asynccontextmanager
    async def connect(cls, join: Join) -> AsyncIterator["RemoteHub"]:
        """By the first of its addresses that answers."""
        for address in join.addresses:
            async with join.channel(address) as channel:
                if address != join.addresses[-1]:
                    try:
                        await asyncio.wait_for(channel.channel_ready(), 2)
                    except TimeoutError:
                        continue
                yield cls(join, channel)
                return

    async def _call(self, method: str, request: object) -> None:
        with _in_plain_words(self._join):
            await getattr(self._stub, method)(
                request, metadata=self._metadata, timeout=CALL_SECONDS
            )

    async def name_call(self, method: str, name: str) -> None:
        await self._call(method, wire.Name(name=name))

    async def _stream(self, method: str, request: object) -> AsyncIterator[Any]:
        with _in_plain_words(self._join):
            async for document in getattr(self._stub, method)(request, metadata=self._metadata):
                yield document.json

    async def listing(self, method: str, kind: type[T]) -> list[T]:
        return [
            decode(item, kind)
            async for items in self._stream(method, wire.Empty())
            for item in items
        ]

    async def status(self) -> FleetStatus:
        checks, *nodes = [
            item async for items in self._stream("Status", wire.Empty()) for item in items
        ]
        return FleetStatus(
            checks=decode(checks, list[Check]), nodes=[decode(n, NodeHealth) for n in nodes]
        )

    async def start(self, header: Run) -> None:
        await self._call("Start", wire.Document(json=[encode(header)]))

    async def resume(self, id: str) -> None:
        await self.name_call("Resume", id)

    async def cancel(self, id: str) -> None:
        await self.name_call("Cancel", id)

    async def watch(self, id: str) -> AsyncIterator[Progress]:
        lost = None
        while True:
            try:
                async for (item,) in self._stream("Watch", wire.Name(name=id)):
                    lost = None
                    yield decode(item, Progress)
                return
            except UnreachableError as error:
                if lost is None:
                    lost = time.monotonic()
                    log.warning("%s; the run goes on when it is back", error)
                if time.monotonic() - lost > RECONNECT_SECONDS:
                    raise
                await asyncio.sleep(0.5)

    async def load(self, id: str) -> list[Run]:
        runs, header_is_next = [], False
        async for items in self._stream("Fetch", wire.Name(name=id)):
            if header_is_next:
                runs.append(decode(items[0], Run))
            else:
                for item in items:
                    runs[-1].add(decode_event(item))
            header_is_next = not items
        return runs
