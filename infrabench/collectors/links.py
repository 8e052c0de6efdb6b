"""The agents that are connected, and what is known of those that are not."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from infrabench.wire import infrabench_pb2 as wire


class Link:
    """One agent's stream."""

    def __init__(self, hello: wire.Hello, peer: str) -> None:
        kind, _, address = peer.rpartition(":")[0].partition(":")
        self.address = address if kind == "ipv4" and not address.startswith("127.") else ""
        self.version, self.boot = hello.version[:40], hello.boot
        self.clock_error = hello.clock - time.time()
        self.known, self.abandoned = set(hello.known), set(hello.abandoned)
        self.received = self.acknowledged = 0
        # A string ends the stream, with that reason if it is not empty.
        self.outbox: asyncio.Queue[wire.CollectorMessage | str] = asyncio.Queue()

    def send(self, **fields: object) -> None:
        self.outbox.put_nowait(wire.CollectorMessage(**fields))  # type: ignore[arg-type]

    def hang_up(self, reason: str = "") -> None:
        self.outbox.put_nowait(reason)


class Links:
    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._changes: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.excuses: dict[str, str] = {}  # why a node is not connected
        self.hopeless: set[str] = set()  # nodes whose agent will not come

    def __iter__(self) -> Iterator[tuple[str, Link]]:
        return iter(list(self._links.items()))

    def get(self, node: str) -> Link | None:
        return self._links.get(node)

    def attach(self, node: str, link: Link) -> None:
        if older := self._links.get(node):
            older.hang_up("another agent connected with this node's name and key")
        self._links[node] = link
        self.excuses.pop(node, None)
        self.hopeless.discard(node)
        self.wake(node)

    def detach(self, node: str, link: Link) -> None:
        if self._links.get(node) is link:
            del self._links[node]
            self.wake(node)

    def excuse(self, node: str, reason: str, *, final: bool) -> None:
        """The first final reason stands."""
        if node not in self.hopeless:
            self.excuses[node] = reason[:400]
        if final:
            self.hopeless.add(node)
            self.wake(node)

    def wake(self, node: str) -> None:
        self._changes[node].set()

    async def wait(self, node: str, seconds: float) -> None:
        """Until the node is woken, or for that long."""
        self._changes[node].clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changes[node].wait()
