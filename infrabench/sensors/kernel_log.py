"""Xids in the kernel's log."""

import os
import re
import select
import time
from contextlib import suppress
from datetime import datetime

from infrabench.core.observation import XidSeen

_ADDRESS = r"([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_ADDRESS}[.\d]*\): (\d{{1,4}})\b")
_FALLEN = re.compile(rf"NVRM: .*?GPU {_ADDRESS}.*fallen off the bus")
_STAMP = re.compile(r"\d+,\d+,(\d+),")  # /dev/kmsg's microseconds since boot
_DAY = 86400
FELL_OFF_THE_BUS = 79


def _age(line: str, uptime: float) -> float:
    """By /dev/kmsg's stamp, or either of syslog's. A line with none is new."""
    if stamp := _STAMP.match(line):
        return uptime - int(stamp[1]) / 1e6
    with suppress(ValueError):
        return time.time() - datetime.fromisoformat(line.partition(" ")[0]).timestamp()
    with suppress(ValueError):
        dated = time.strptime(f"{time.localtime().tm_year} {line[:15]}", "%Y %b %d %H:%M:%S")
        age = time.time() - time.mktime(dated)
        return age if age > -_DAY else age + 365 * _DAY
    return 0


def xid_in(line: str, uptime: float) -> XidSeen | None:
    if not (match := _XID.search(line) or _FALLEN.search(line)):
        return None
    return XidSeen(
        pci_address=match[1][-10:].lower(),
        code=int(match[2]) if match.re is _XID else FELL_OFF_THE_BUS,
        age=max(_age(line, uptime), 0),
    )


class KernelLog:
    """From as far back as the kernel remembers."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._rest = b""

    def read(self, wait: float) -> list[XidSeen]:
        """Returns as soon as there is an Xid, or after `wait` seconds."""
        until = time.monotonic() + wait
        while not (found := self._drain()) and (left := until - time.monotonic()) > 0:
            if select.select([self._descriptor], [], [], left)[0]:
                time.sleep(min(left, 0.25))  # A plain file is always readable.
        return found

    def _drain(self) -> list[XidSeen]:
        found = []
        with suppress(BlockingIOError, BrokenPipeError):  # The second: records were overwritten.
            while data := os.read(self._descriptor, 2**16):
                *lines, self._rest = (self._rest + data).split(b"\n")
                texts = (line.decode(errors="replace") for line in lines if b"NVRM" in line)
                found += [xid for text in texts if (xid := xid_in(text, time.monotonic()))]
        return found
