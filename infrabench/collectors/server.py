"""A hub behind a gRPC server: on a private Unix socket, or on TCP with TLS and credentials."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from infrabench.collectors.hub import Hub
from infrabench.collectors.service import AgentService
from infrabench.core.errors import InputError
from infrabench.wire.rpc import SERVER_OPTIONS, grpc, services

if TYPE_CHECKING:
    from infrabench.collectors.credentials import Gate, Tls

_EVERY_ADDRESS = ("", "0.0.0.0", "[::]")


@asynccontextmanager
async def _serving(server: grpc.aio.Server) -> AsyncIterator[None]:
    await server.start()
    try:
        yield
    finally:
        await server.stop(0)
        await asyncio.sleep(0.01)  # Its handlers unwind only after that, and complain if cancelled.


@asynccontextmanager
async def private_server(hub: Hub, node: str, address: str) -> AsyncIterator[None]:
    """Whoever can open the socket is `node`."""
    server = grpc.aio.server(options=SERVER_OPTIONS)
    services.add_CollectorServicer_to_server(AgentService(hub, lambda _: node), server)
    server.add_insecure_port(address)
    async with _serving(server):
        yield


def _own_hosts() -> list[str]:
    interfaces = (a for each in psutil.net_if_addrs().values() for a in each)
    numbers = [a.address for a in interfaces if a.family == socket.AF_INET]
    return [socket.gethostname(), *(n for n in numbers if not n.startswith("127."))][:5]


@asynccontextmanager
async def secure_server(
    hub: Hub,
    state: Path,
    listen: str,
    advertise: str | None,
    tls: "Tls | None" = None,
    tokens: Path | None = None,
) -> AsyncIterator["Gate"]:
    from grpc_health.v1 import health, health_pb2_grpc

    from infrabench.collectors.admin import AdminService
    from infrabench.collectors.credentials import Gate, own_tls

    host, colon, wanted = listen.rpartition(":")
    if not (colon and wanted.isdecimal() and int(wanted) < 2**16):
        raise InputError(f"--listen {listen}: write HOST:PORT")
    tls = tls or own_tls(state)
    server = grpc.aio.server(options=SERVER_OPTIONS)
    try:
        credentials = grpc.ssl_server_credentials([(tls.key, tls.chain)])
        port = server.add_secure_port(f"{host or '[::]'}:{wanted}", credentials)
    except RuntimeError:
        raise InputError(f"cannot listen on {listen}: it is in use, or not this host's") from None
    hosts = [advertise] if advertise else _own_hosts() if host in _EVERY_ADDRESS else [host]
    has_port = advertise and advertise.rpartition(":")[2].isdecimal() and ":" in advertise
    gate = Gate(
        state, hub.store, tls, hosts if has_port else [f"{each}:{port}" for each in hosts], tokens
    )
    services.add_CollectorServicer_to_server(AgentService(hub, gate.identify), server)
    services.add_AdminServicer_to_server(AdminService(hub, gate), server)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    async with _serving(server):
        yield gate
