"""Real agents, spools and connections around simulated H100 nodes.

python -m tests.simulated_agents JOIN NODES [STATE [SECONDS_PER_TASK]]

A node is slow while STATE/NODE/slow exists, or once if that holds "once".
 STATE/NODE/acknowledged logs what was committed.
"""

import asyncio
import gc
import os
import random
import sys
from pathlib import Path

import uvloop

import infrabench.agent.agent
from infrabench.agent.agent import Agent
from infrabench.agent.joining import Identity, stay_connected
from infrabench.agent.monitor import Monitor
from infrabench.agent.spool import Spool
from infrabench.agent.telemetry import Telemetry
from infrabench.cli.venues import allow_many_connections
from infrabench.core.criteria import Criteria
from infrabench.core.hostlist import expand
from infrabench.core.observation import Observation
from infrabench.core.records import Outcome
from infrabench.core.series import PORT_TRAFFIC
from infrabench.sensors import usage
from infrabench.wire.join import join_reader
from tests.fleet import UNDER_LOAD, Node, port

HOST_SAMPLES = usage.host_samples() + usage.mount_samples(lambda _: None)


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


def sensor_report(name):
    """What a healthy, busy node's sensors give."""
    monitor, node = Monitor(name, Criteria(profiles=[]), [], 10), Node(name)
    load = UNDER_LOAD | {"utilisation": 0.97}
    ports = [port(f"mlx5_{i}") for i in range(8)]
    traffic = [
        s
        for p in ports
        for way in "ab"
        for s in PORT_TRAFFIC.sample(2e14, (("port", p.name), ("direction", way)))
    ]
    monitor.observe(Observation(sensor="nvml", driver=node.driver(), loads=[load] * 8, pci_gpus=8))
    monitor.observe(Observation(sensor="infiniband", ports=ports, samples=traffic))
    monitor.observe(Observation(sensor="host", samples=HOST_SAMPLES))
    return monitor.report(hung_after=60)


async def report_forever(name, interval, telemetry, agent):
    report = sensor_report(name)
    await asyncio.sleep(random.uniform(0, interval))
    while True:
        telemetry.update(report)
        agent.wake()
        await asyncio.sleep(interval)


async def serve(name, read_join, state, seconds):
    if state:
        (state := state / name).mkdir(exist_ok=True, parents=True)
    spool = LoggedSpool(state) if state else Spool(None)
    interval = float(os.environ.get("SENSOR_INTERVAL", 0))
    telemetry = Telemetry(name, interval)
    async with Agent(Runner(name, state, seconds), spool, telemetry).alive() as agent:
        identity = Identity(name, state and state / "key.json")
        sensors = [report_forever(name, interval, telemetry, agent)] if interval else []
        await asyncio.gather(stay_connected(agent, identity, read_join, one_shot=False), *sensors)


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
