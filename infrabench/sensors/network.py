"""The network interface that test traffic uses."""

import socket
from dataclasses import dataclass

import psutil

from infrabench.core.errors import ProbeError


@dataclass(frozen=True)
class Interface:
    name: str
    address: str
    rate: float  # bytes per second, or 0 if the driver does not say


def choose_interface(name: str | None, toward: str) -> Interface:
    """By name; else the one that leads toward that address; else loopback."""
    local = "127.0.0.1"
    if toward and not name:
        with socket.socket(type=socket.SOCK_DGRAM) as route:
            route.connect((toward, 9))  # Sends nothing.
            local = route.getsockname()[0]
    for each, addresses in psutil.net_if_addrs().items():
        for address in (a.address for a in addresses if a.family == socket.AF_INET):
            if each == name if name else address == local:
                speed = getattr(psutil.net_if_stats().get(each), "speed", 0)
                return Interface(each, address, speed * 1e6 / 8)
    raise ProbeError(f"this node has no interface {name or local} with an IPv4 address")
