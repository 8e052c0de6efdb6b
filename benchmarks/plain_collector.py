"""The plain design of a collector: labelled samples over gRPC, with no TLS, into Gauges."""

import asyncio
import json
import multiprocessing
import time

import grpc
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from tests.simulated_agents import sensor_report
from tests.support import free_port

NODES, REPORTS = 1024, 3


def serve(address, parent):
    registry, gauges = CollectorRegistry(), {}

    async def take_in(messages, context):
        async for message in messages:
            node, samples = json.loads(message)
            for name, labels, value in samples:
                if name not in gauges:
                    gauges[name] = Gauge(name, "", ["node", *labels], registry=registry)
                gauges[name].labels(node=node, **labels).set(value)
            yield b""

    async def main():
        server, methods = (
            grpc.aio.server(),
            {"Send": grpc.stream_stream_rpc_method_handler(take_in)},
        )
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("plain", methods)])
        server.add_insecure_port(address)
        await server.start()
        while True:
            parent.send(time.process_time())
            if await asyncio.to_thread(parent.recv) == "render":
                generate_latest(registry)

    asyncio.run(main())


async def send(address, samples, child):
    """The server's CPU time before and after the reports, once every series exists."""

    async def report(node, call):
        await call.write(json.dumps([node, samples]).encode())
        await call.read()

    async with grpc.aio.insecure_channel(address) as channel:
        calls, times = [channel.stream_stream("/plain/Send")() for _ in range(NODES)], []
        for _ in range(REPORTS + 1):
            await asyncio.gather(*(report(*each) for each in enumerate(calls)))
            child.send("time")
            times.append(child.recv())
        child.send("render")
        return times[-1] - times[0], child.recv() - times[-1]


def plain_design():
    """Samples taken in, and series rendered, in a second of the server's CPU."""
    samples = [(name, dict(labels), value) for name, labels, value in sensor_report("n").samples]
    context, address = multiprocessing.get_context("spawn"), f"127.0.0.1:{free_port()}"
    child, parent = context.Pipe()
    (server := context.Process(target=serve, args=(address, parent), daemon=True)).start()
    child.recv()
    intake, rendering = asyncio.run(send(address, samples, child))
    server.kill()
    return REPORTS * NODES * len(samples) / intake, NODES * len(samples) / rendering
