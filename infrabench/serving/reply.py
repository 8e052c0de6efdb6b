"""A completion as it arrives: when each piece of output came, and how it ended."""

from bisect import bisect
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import msgspec

from infrabench.serving.http import AbortedError

MAX_EVENT_BYTES = 8 * 2**20
# Pieces closer together than this were delivered together.
SAME_DELIVERY = 0.001
# A reply with fewer tokens may arrive all at once from a healthy server.
LEAST_TIMED_TOKENS = 8
BURST_SHARE = 0.25  # of the whole latency


class _Delta(msgspec.Struct, gc=False):
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    refusal: Any = None
    tool_calls: Any = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class _TokenDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: Any = None
    object: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str


def error_text(body: bytes) -> str:
    """The message inside the shapes of error that servers send."""
    try:
        found = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        found = body.decode(errors="replace")
    while isinstance(found, dict) and (
        keys := [k for k in ("error", "message", "detail") if found.get(k)]
    ):
        found = found[keys[0]]
    return " ".join(str(found).split())


class Body:
    """Reads a response whole."""

    def __init__(self) -> None:
        self.status = 0
        self.data = bytearray()
        self.failure: Failure | None = None
        self.progress = 0.0  # when something useful last came

    def fail(self, kind: str, message: str) -> None:
        self.failure = self.failure or Failure(kind, message)

    def begin(self, status: int, content_type: bytes) -> None:
        self.status = status

    def feed(self, data: bytes, now: float) -> None:
        self.data += data
        if len(self.data) > MAX_EVENT_BYTES:
            self.fail("malformed", f"over {MAX_EVENT_BYTES >> 20} MiB with no end")
            raise AbortedError

    def end(self, whole: bool, now: float) -> None:
        if self.status not in (0, 200):
            self.fail(f"http {self.status}", error_text(bytes(self.data)))
        elif not whole:
            self.fail("cut", "the connection closed before the reply ended")


class Reply(Body):
    """Reads server-sent events, or one JSON document from a server that does not stream."""

    def __init__(self, max_tokens: int) -> None:
        super().__init__()
        self.times: list[float] = []  # of each piece of output
        self.usage = Usage()
        self.finish_reason = ""
        self._max_tokens = max_tokens
        self._sizes: list[int] = []
        self._finished = 0.0
        self._streaming = self._closed = self._reasoned = False
        self._rest = b""

    def begin(self, status: int, content_type: bytes) -> None:
        self.status = status
        self._streaming = status == 200 and b"application/json" not in content_type

    def feed(self, data: bytes, now: float) -> None:
        if not self._streaming:
            return super().feed(data, now)
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            if line[:5] == b"data:":
                self._event(line[5:], now)
            elif line[:6] == b"error:":
                self.fail("error event", error_text(line[6:]))
        if len(self._rest) > MAX_EVENT_BYTES or len(self.times) > 16 * self._max_tokens + 1024:
            self.fail("malformed", "the reply runs far past the tokens that were asked for")
            raise AbortedError
        return None

    def _event(self, data: bytes, now: float) -> None:
        try:
            chunk = _decode(data)
        except (ValueError, RecursionError) as error:
            if data.strip() == b"[DONE]":
                self._closed = True
            elif data.strip():
                self.fail("malformed", f"an event is not a completion chunk: {error}")
            return
        if chunk.error or chunk.object == "error":
            self.fail("error event", error_text(data))
        if chunk.usage:
            self.usage = chunk.usage
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        output = choice.text
        if delta := choice.delta or choice.message:
            output = delta.content or delta.tool_calls or delta.refusal
            if not output and (output := delta.reasoning or delta.reasoning_content):
                self._reasoned = True
        if output:
            self.times.append(now)
            self._sizes.append(len(str(output)))
            self.progress = now
        if choice.finish_reason:
            self.finish_reason, self._finished = choice.finish_reason, now

    def end(self, whole: bool, now: float) -> None:
        super().end(whole, now)
        if self.failure:
            return
        if self._streaming:
            self.feed(b"\n", now)
        else:
            self._event(bytes(self.data), now)
        if self.finish_reason in ("abort", "error"):
            self.fail("error event", f"the reply ended with finish_reason {self.finish_reason}")
        elif not (self.finish_reason or self._closed):
            self.fail("cut", "the stream ended with neither a finish_reason nor [DONE]")
        elif not self.times:
            self.fail("empty", "the reply holds no output")

    @property
    def last(self) -> float:
        """When the last token was made. One that ends the text is counted but never shown."""
        return (
            self.times[-1]
            if self.finish_reason == "length"
            else max(self.times[-1], self._finished)
        )

    @property
    def tokens(self) -> int | None:
        """The tokens streamed, if that can be known. A chunk may hold several."""
        if counted := self.usage.completion_tokens:
            details = self.usage.completion_tokens_details
            hidden = (details.reasoning_tokens or 0) if details and not self._reasoned else 0
            return counted - hidden if counted > hidden else None
        # The server says that it hit the limit, and one chunk came for each token of it.
        confirmed = self.finish_reason == "length" and len(self.times) == self._max_tokens
        return self._max_tokens if confirmed else None

    def came_in_a_burst(self, sent: float) -> bool:
        """Whether a buffer let it go at once. A network may spread that over a few deliveries."""
        times = self.times
        size, span = max(self.tokens or 0, len(times)), times[-1] - times[0]
        if size < LEAST_TIMED_TOKENS or span > BURST_SHARE * (times[-1] - sent):
            return size >= LEAST_TIMED_TOKENS and span <= SAME_DELIVERY
        pauses = sum(b - a > SAME_DELIVERY for a, b in pairwise(times))
        return pauses < size / LEAST_TIMED_TOKENS

    def time_per_token(self, tokens: int) -> float | None:
        """From the first delivery to the last, over the tokens that came after the first."""
        times, pieces = self.times, len(self.times)
        together = bisect(times, times[0] + SAME_DELIVERY)
        if together == pieces:
            return None
        first: float = together
        if tokens > pieces + (
            self.finish_reason != "length"
        ):  # Chunks hold several tokens, so share them out by length.
            share = tokens * sum(self._sizes[:together]) / sum(self._sizes)
            first = min(max(share, together), tokens - (pieces - together))
        elif tokens < pieces:
            first = tokens * together / pieces
        return (self.last - times[together - 1]) / (tokens - first)
