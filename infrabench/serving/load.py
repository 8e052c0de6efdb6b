"""Puts one level of load on a server: a fixed concurrency, or arrivals at a rate."""

import asyncio
import math
import random
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import BinaryIO

import msgspec

from infrabench.serving.address import Address
from infrabench.serving.client import Client
from infrabench.serving.prompts import Prompt, in_turns, read_prompts, synthetic_prompts
from infrabench.serving.reply import Reply
from infrabench.serving.tally import RequestRecord, Tally

TICK = 0.02  # how often the client checks its own lag
# Streams start this far apart. All at once, they would queue in the kernel, and that wait
# would be read as the server's.
STAGGER = 0.0002
_STALLS_BEFORE_GIVING_UP = 3


@dataclass(frozen=True)
class Workload:
    """What each request asks, and in which dialect."""

    address: Address
    key_variable: str
    stall: float
    chat: bool
    input_tokens: int
    output_tokens: int
    prompts: Path | None
    model: str = ""
    ignore_eos: bool = True
    ask_usage: bool = True
    limit_field: str = "max_tokens"

    def client(self) -> Client:
        return Client(self.address, self.key_variable, self.stall)

    def request(self, client: Client, prompt: Prompt) -> bytes:
        body: dict[str, object] = {"model": self.model, "stream": True}
        body[self.limit_field] = self.output_tokens
        if self.ask_usage:
            body["stream_options"] = {"include_usage": True}
        if self.ignore_eos:
            body["ignore_eos"] = True
        if not self.chat:
            return client.prepare("/completions", body | {"prompt": prompt})
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return client.prepare("/chat/completions", body | {"messages": messages})

    def without_what_was_refused(self, message: str) -> "Workload | None":
        """The same, less a field that strict servers reject. None if there is nothing to drop."""
        if "max_completion_tokens" in message and self.limit_field == "max_tokens":
            return replace(self, limit_field="max_completion_tokens")
        if self.ask_usage and ("stream_options" in message or "include_usage" in message):
            return replace(self, ask_usage=False)
        return replace(self, ignore_eos=False) if self.ignore_eos else None


async def warm_up(
    workload: Workload, wanted: str | None, requests: int, *, check_model: bool
) -> tuple[Workload, bool]:
    """Settle the model and dialect on short requests. Also tells if the server is on this host."""
    async with workload.client().running() as client:
        model = wanted if wanted and not check_model else await client.choose_model(wanted)
        workload = replace(workload, model=model)
        prompts, tokens = synthetic_prompts(workload.input_tokens), min(workload.output_tokens, 8)
        while requests:
            reply, short = Reply(tokens), replace(workload, output_tokens=tokens)
            await client.send(short.request(client, next(prompts)), reply)
            failure = reply.failure
            refused = failure and failure.kind in ("http 400", "http 422")
            if failure and refused and (less := workload.without_what_was_refused(failure.message)):
                workload = less
            else:
                client.refuse_if_hopeless(failure)
                requests -= 1
        return workload, client.is_local


@dataclass(frozen=True)
class Load:
    name: str
    concurrency: int  # with a rate, the most streams that may be open
    rate: float | None
    poisson: bool
    requests: float  # may be infinite, like `seconds`
    seconds: float
    tpot_limit: float
    ttft_limit: float
    records: Path | None
    first_prompt: int = 0
    part: int = 0  # this process's share of the whole
    parts: int = 1

    def share(self, total: float) -> float:
        return total if math.isinf(total) else (total + self.parts - 1 - self.part) // self.parts


class Generator:
    def __init__(self, workload: Workload, load: Load, tally: Tally) -> None:
        self._workload, self._load, self._tally = workload, load, tally
        self._client = workload.client()
        self._prompts: Iterator[Prompt] = synthetic_prompts(workload.input_tokens)
        if workload.prompts:
            prompts = read_prompts(workload.prompts, chat=workload.chat)
            self._prompts = in_turns(prompts, load.first_prompt + load.part, load.parts)
        self._left = load.share(load.requests)
        self._streams = 0
        self._records: BinaryIO | None = None

    async def run(self, before_start: Callable[[], object] = lambda: None) -> None:
        load = self._load
        # Unbuffered appends of whole lines, so that several processes can share the file.
        with (
            load.records.open("ab", buffering=0) if load.records else nullcontext() as self._records
        ):
            async with self._client.running():
                await self._client.open_connections(
                    1 if load.rate else int(load.share(load.concurrency))
                )
                before_start()
                self._tally.began = self._tally.ended = monotonic()
                watch = asyncio.create_task(self._watch_lag())
                try:
                    await (self._arrivals(load.rate) if load.rate else self._fixed_streams())
                finally:
                    watch.cancel()

    async def _watch_lag(self) -> None:
        while True:
            due = monotonic() + TICK
            await asyncio.sleep(TICK)
            self._tally.add_lag(max(monotonic() - due, 0), TICK)

    def _take_turn(self, at: float) -> bool:
        tally = self._tally
        hopeless = (
            tally.failed == tally.requests and tally.errors["stall"] >= _STALLS_BEFORE_GIVING_UP
        )
        self._left -= 1
        return self._left >= 0 and at - tally.began < self._load.seconds and not hopeless

    async def _fixed_streams(self) -> None:
        load = self._load

        async def stream(number: int) -> None:
            await asyncio.sleep((number * load.parts + load.part) * STAGGER)
            free = monotonic()
            while self._take_turn(free):
                free = await self._request(free, from_schedule=False)

        await asyncio.gather(*map(stream, range(int(load.share(load.concurrency)))))

    async def _arrivals(self, rate: float) -> None:
        load = self._load
        slots = asyncio.Semaphore(int(load.share(load.concurrency)))
        interval, due = load.parts / rate, self._tally.began + load.part / rate
        async with asyncio.TaskGroup() as streams:
            while self._take_turn(due):
                await _sleep_until(due)
                await slots.acquire()
                stream = streams.create_task(self._request(due, from_schedule=True))
                stream.add_done_callback(lambda _: slots.release())
                due += random.expovariate(1 / interval) if load.poisson else interval

    async def _request(self, due: float, *, from_schedule: bool) -> float:
        """Returns when the reply's last byte came."""
        tally, load = self._tally, self._load
        request = self._workload.request(self._client, next(self._prompts))
        reply = Reply(self._workload.output_tokens)
        self._streams += 1
        tally.peak_streams = max(tally.peak_streams, self._streams)
        sent = await self._client.send(request, reply)
        self._streams -= 1
        ended = tally.ended = monotonic()
        start = min(due, sent) if from_schedule else sent
        record = RequestRecord(load.name, start - tally.began)
        tally.add(reply, start, record)
        tally.lateness.add(max(sent - due, 0))
        if record.tpot is not None and record.ttft is not None:
            tally.good += record.tpot <= load.tpot_limit and record.ttft <= load.ttft_limit
        if self._records:
            self._records.write(msgspec.json.encode(record) + b"\n")
        return ended


async def _sleep_until(moment: float) -> None:
    await asyncio.sleep(max(moment - monotonic(), 0))
