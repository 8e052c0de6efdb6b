"""Real agents, spools and connections around simulated H100 nodes.

python -m tests.simulated_agents JOIN NODES [STATE [SECONDS_PER_TASK]]

A node is slow while STATE/NODE/slow exists, or once if that holds "once".
 STATE/NODE/acknowledged logs what was committed.
"""

import asyncio
import gc
import os
import sys
from pathlib import Path

import uvloop

import infrabench.agent.agent
from infrabench.agent.agent import Agent
from infrabench.agent.joining import Identity, stay_connected
from infrabench.agent.spool import Spool
from infrabench.cli.venues import allow_many_connections
from infrabench.core.hostlist import expand
from infrabench.core.records import Outcome
from infrabench.wire.join import join_reader
from tests.fleet import Node


class Runner:
    def __init__(self, name, state, seconds):
        self.node, self.state, self.seconds = Node(name), state, seconds
        self.node.points = int(os.environ.get("TRACE_POINTS", Node.points))
        self.node.random.seed()

    async def run(self, task, emit):
        *events, outcome = self.node.events(task.probe, task.device, task.seat)
        try:
            for event in events:
                slow = self.state and (self.state / "slow").exists()
                if slow and getattr(event, "metric", "") == "transfer.h2d":
                    event.value /= 4
                    if (self.state / "slow").read_text() == "once":
                        (self.state / "slow").unlink()
                emit(event)
                if self.seconds:
                    await asyncio.sleep(self.seconds / len(events))
        except asyncio.CancelledError:
            outcome = Outcome(status="cancelled")
        emit(outcome)

    async def release(self):
        pass


class LoggedSpool(Spool):
    def __init__(self, state):
        super().__init__(state / "spool.db")
        self.log = (state / "acknowledged").open("ab", buffering=0)

    def drop(self, count):
        results = list(self.after(0))[:count]
        self.log.write(
            b"".join(b"%b %d %b\n" % (r.task.encode(), r.sequence, r.event) for r in results)
        )
        super().drop(count)


async def serve(name, read_join, state, seconds):
    if state:
        (state := state / name).mkdir(exist_ok=True, parents=True)
    spool = LoggedSpool(state) if state else Spool(None)
    async with Agent(Runner(name, state, seconds), spool).alive() as agent:
        identity = Identity(name, state and state / "key.json")
        await stay_connected(agent, identity, read_join, one_shot=False)


async def main(join, nodes, state=None, seconds=0):
    allow_many_connections()
    infrabench.agent.agent.PROTOCOL = int(
        os.environ.get("PROTOCOL", infrabench.agent.agent.PROTOCOL)
    )
    read_join, state = join_reader(Path(join), "agent"), state and Path(state)
    await asyncio.gather(*(serve(name, read_join, state, float(seconds)) for name in expand(nodes)))


if __name__ == "__main__":
    gc.set_threshold(50_000)
    uvloop.run(main(*sys.argv[1:]))
