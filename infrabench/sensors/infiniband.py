"""RDMA ports, InfiniBand or RoCE, from sysfs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from infrabench.core.inventory import Port
from infrabench.core.series import PORT_TRAFFIC, Sample

CARDS = Path("/sys/class/infiniband")
_COUNTERS = (
    *("link_downed", "link_error_recovery", "symbol_error", "port_rcv_errors"),
    *("local_link_integrity_errors", "excessive_buffer_overrun_errors"),
)


def _text(path: Path) -> str:
    """Empty where the driver cannot say, as for the rate of a port that is down."""
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def read_ports() -> list[Port]:
    ports = []
    for port in CARDS.glob("*/ports/*"):
        card, rate = port.parents[1], _text(port / "rate").partition(" ")[0]
        counts = {name: _text(port / "counters" / name) for name in _COUNTERS}
        ports.append(
            Port(
                card=card.name,
                number=int(port.name),
                model=_text(card / "board_id"),
                firmware=_text(card / "fw_ver"),
                layer=_text(port / "link_layer"),
                state=_text(port / "state").partition(": ")[2],
                physical=_text(port / "phys_state").partition(": ")[2],
                rate=float(rate) * 1e9 / 8 if rate else 0,
                counters={name: int(count) for name, count in counts.items() if count.isdecimal()},
            )
        )
    return sorted(ports, key=lambda port: (len(port.card), port.card, port.number))


def traffic_of(port: Port) -> Iterator[Sample]:
    for way, name in (("sent", "port_xmit_data"), ("received", "port_rcv_data")):
        words = _text(CARDS / port.card / "ports" / str(port.number) / "counters" / name)
        labels = (("port", port.name), ("direction", way))
        yield from PORT_TRAFFIC.sample(4 * int(words) if words.isdecimal() else None, labels)


def pci_path(card: str) -> Path:
    return (CARDS / card / "device").resolve()
