"""One machine as a cluster of one: a collector and an agent on a private Unix socket."""

import asyncio
import signal
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from infrabench.agent.agent import Agent
from infrabench.collectors.coordinator import Coordinator
from infrabench.collectors.service import AgentService
from infrabench.collectors.store import Store
from infrabench.core.plan import Step
from infrabench.core.run import Run
from infrabench.wire.rpc import OPTIONS, add_CollectorServicer_to_server, grpc

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_here(run: Run, database: Path | None, on_step: Callable[[Step], None]) -> None:
    """Fills `run`. A stop signal ends it early, with what was measured so far."""
    # Not under TMPDIR, whose path can be longer than a socket's may be.
    with (
        tempfile.TemporaryDirectory(prefix="infrabench-", dir="/tmp") as private,
        closing(Store(database or Path(private, "runs.db"))) as store,
    ):
        asyncio.run(_run(run, store, f"unix:{private}/collector", on_step))


async def _run(run: Run, store: Store, address: str, on_step: Callable[[Step], None]) -> None:
    service, server = AgentService(), grpc.aio.server(options=OPTIONS)
    add_CollectorServicer_to_server(service, server)
    server.add_insecure_port(address)
    await server.start()
    async with grpc.aio.insecure_channel(address, OPTIONS) as channel:
        agent = asyncio.create_task(Agent(run.plan.nodes[0]).serve(channel))
        work = asyncio.create_task(Coordinator(service, store, run, on_step).carry_out())
        for number in STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                asyncio.get_running_loop().add_signal_handler(
                    number, lambda: work.cancelling() or work.cancel()
                )
        try:
            with suppress(asyncio.CancelledError):
                await work
        finally:
            service.hang_up()
            await asyncio.wait([agent], timeout=30)
            agent.cancel()
            await server.stop(0)
