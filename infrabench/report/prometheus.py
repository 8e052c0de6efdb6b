"""Prometheus' text format. Each series is named once, and a scrape only fills in the values."""

import re
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby

from infrabench.core import series
from infrabench.core.errors import InputError
from infrabench.core.finding import Finding
from infrabench.core.series import FAMILIES, Labels, Sample
from infrabench.report.rows import printable

MAX_SERIES, MAX_LABELS, MAX_LABEL_LENGTH, MAX_FAULTS = 4096, 8, 200, 64  # for each node
_LABEL_NAME = re.compile(r"(?!__|node$)[A-Za-z_]\w{0,30}", re.ASCII)

Layout = list[tuple[str, Labels]]


def _text(value: str) -> str:
    value = value[:MAX_LABEL_LENGTH]
    value = value if value.isprintable() else printable(value)
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")


def split(samples: Iterable[Sample]) -> tuple[Layout, list[float]]:
    """Grouped by family, with no series twice."""
    values = dict(sorted(((name, labels), value) for name, labels, value in samples))
    return list(values), list(values.values())


class Block:
    """One node's series."""

    def __init__(self, node: str, layout: Layout) -> None:
        if len(layout) > MAX_SERIES or len(set(layout)) < len(layout):
            raise ValueError(f"over {MAX_SERIES:,} series, or one series twice")
        self.size = len(layout)
        self.values: Sequence[float] = ()
        self.parts: dict[str, tuple[bytes, int, int]] = {}
        start, first = 0, f'{{node="{_text(node)}"'
        for name, members in groupby(layout, key=lambda each: each[0]):
            lines = [f"{name}{first}{self._labels(labels)}}} %.15g\n" for _, labels in members]
            if name in FAMILIES:  # A newer agent may know more.
                self.parts[FAMILIES[name].name] = "".join(lines).encode(), start, start + len(lines)
            start += len(lines)

    @staticmethod
    def _labels(labels: Labels) -> str:
        if len(dict(labels[:MAX_LABELS])) < len(labels) or not all(
            _LABEL_NAME.fullmatch(k) for k, _ in labels
        ):
            raise ValueError("a series has bad or too many labels")
        return "".join(f',{key}="{_text(value)}"' for key, value in labels)

    @classmethod
    def of(cls, node: str, samples: Iterable[Sample]) -> "Block":
        layout, values = split(samples)
        block = cls(node, layout[:MAX_SERIES])
        block.values = values
        return block


def health_samples(findings: Sequence[Finding]) -> Iterator[Sample]:
    yield from series.NODE_HEALTHY.sample(all(f.severity == "warn" for f in findings))
    for f in findings[:MAX_FAULTS]:
        where = (("device", f.device or ""), ("check", f.check), ("severity", f.severity))
        yield from series.FAULT.sample(1, (*where, ("reason", f.reason[:MAX_LABEL_LENGTH])))


def render(blocks: Sequence[Block], *, beside_dcgm: bool = False) -> Iterator[bytes]:
    """A family at a time, so that a large fleet is never in memory whole."""
    present = set().union(*(block.parts for block in blocks))
    for name, family in list(FAMILIES.items()):
        if name in present and not (beside_dcgm and family.like_dcgm):
            kind = "counter" if family.counter else "gauge"
            yield f"# HELP {name} {family.help}\n# TYPE {name} {kind}\n".encode()
            yield b"".join(
                [
                    part[0] % tuple(b.values[part[1] : part[2]])
                    for b in blocks
                    if (part := b.parts.get(name))
                ]
            )


@contextmanager
def serving_metrics(address: str, pages: Callable[[], Iterable[bytes]]) -> Iterator[str]:
    """On loopback unless `address` names a host. `pages` is called from other threads."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, timeout = "HTTP/1.1", 60

        def do_GET(self) -> None:
            if self.path.partition("?")[0] != "/metrics":
                return self.send_error(404, "the only page is /metrics")
            with suppress(OSError):
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                self.send_header("Transfer-Encoding", "chunked")  # A cut scrape then shows as cut.
                self.end_headers()
                for page in filter(None, pages()):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(page), page))
                self.wfile.write(b"0\r\n\r\n")
            return None

        def log_message(self, format: str, *args: object) -> None:
            pass

    host, _, port = address.rpartition(":")

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if "[" in host else socket.AF_INET

    try:
        server = Server((host.strip("[]") or "127.0.0.1", int(port)), Handler)
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"--metrics {address}: {error}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(2,), daemon=True).start()
        yield f"http://{host or '127.0.0.1'}:{server.server_port}/metrics"
