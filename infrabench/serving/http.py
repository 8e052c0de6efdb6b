"""HTTP/1.1 connections that stamp each read with its time of arrival.

httptools parses and the event loop does TLS. General clients cost several times more per token,
and their delay would be measured as the server's.
"""

import asyncio
import ssl
from functools import cache
from time import monotonic
from typing import Protocol, cast

import httptools

from infrabench.serving.address import Address

CONNECT_SECONDS = 10


class Reader(Protocol):
    def begin(self, status: int, content_type: bytes) -> None: ...

    def feed(self, data: bytes, now: float) -> None: ...


class AbortedError(Exception):
    """A reader raises this to drop the rest of a response."""


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


class Connection(asyncio.Protocol):
    """One request at a time. The `on_` methods are httptools' callbacks."""

    _transport: asyncio.Transport
    _reader: Reader
    _done: "asyncio.Future[bool] | None" = None

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._headers: dict[bytes, bytes] = {}
        self._now = 0.0
        self._ends_at_close = False
        self.answered = False  # whether any byte of the latest response came
        self.open = True

    @classmethod
    async def to(cls, address: Address) -> "Connection":
        async with asyncio.timeout(CONNECT_SECONDS):
            _, connection = await asyncio.get_running_loop().create_connection(
                cls, address.host, address.port, ssl=_tls() if address.tls else None
            )
        return connection

    @property
    def is_local(self) -> bool:
        ours, theirs = (self._transport.get_extra_info(e)[0] for e in ("sockname", "peername"))
        return bool(ours == theirs or theirs.startswith("127."))

    def send(self, request: bytes, reader: Reader) -> "asyncio.Future[bool]":
        """Resolves to whether the response came whole."""
        self._reader, self.answered, self._ends_at_close = reader, False, False
        self._done = asyncio.get_running_loop().create_future()
        self._transport.write(request)
        return self._done

    def close(self) -> None:
        self.open = False
        self._transport.abort()
        self._finish(False)

    def _finish(self, whole: bool) -> None:
        if self._done and not self._done.done():
            self._done.set_result(whole)
        self._done = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)

    def data_received(self, data: bytes) -> None:
        self._now = monotonic()
        if self._done is None:  # Nothing was asked, so the server is saying goodbye.
            return self.close()
        self.answered = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.open = False
        self._finish(self._ends_at_close and exc is None)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        headers, self._headers = self._headers, {}
        self._ends_at_close = not headers.keys() & {b"content-length", b"transfer-encoding"}
        self._reader.begin(self._parser.get_status_code(), headers.get(b"content-type", b""))

    def on_body(self, body: bytes) -> None:
        self._reader.feed(body, self._now)

    def on_message_complete(self) -> None:
        if self._parser.get_status_code() >= 200:
            self._finish(True)
            if not self._parser.should_keep_alive():
                self.close()
