"""Runs perftest's programs between two RDMA ports, and reads their results."""

import os
import random
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from typing import Literal

from infrabench.core.errors import ProbeError
from infrabench.core.inventory import Port
from infrabench.core.records import Raw

Program = Literal["ib_write_bw", "ib_write_lat"]
CONNECT_TRIES = 20
# Below the ephemeral range, where any connection could take a port before its server is up.
_TCP_PORTS = cycle(random.sample(range(20000, 30000), 1000))
# perftest's "MB" is 2^20 bytes, and its "Gb" 10^9 bits.
_COLUMNS = {
    "ib_write_bw": {
        "BW average[Gb/sec]": 1e9 / 8,
        "BW average[MB/sec]": 2**20,
        "BW average[MiB/sec]": 2**20,
    },
    "ib_write_lat": {"t_typical[usec]": 1e-6},
}
_HEADING = re.compile(r"#\w+|\S[^\[]*\[[^\]]*\]")


def parse_result(program: Program, output: str) -> float:
    """Bytes per second, or seconds, of the last size tried. Columns are found by their heading."""
    headings: list[str] = []
    found = 0.0
    for line in output.splitlines():
        if line.lstrip().startswith("#bytes"):
            headings = _HEADING.findall(line)
        elif headings and re.fullmatch(r"(\s*\d+(\.\d+)?\b)+\s*", line):
            cells = dict(zip(headings, line.split(), strict=False))
            for heading, factor in _COLUMNS[program].items():
                if heading in cells and len(cells) == len(headings):
                    found = float(cells[heading]) * factor
    if not found:
        raise ProbeError(f"{program} printed no result: {_gist(output)}")
    return found


def _gist(output: str) -> str:
    return " ".join(output.replace("-", " ").replace("*", " ").split())[-200:]


def _vacant_port(address: str) -> int:
    for number in islice(_TCP_PORTS, 100):
        with suppress(OSError), socket.create_server((address, number)):
            return number
    raise ProbeError(f"cannot listen on {address} between ports 20000 and 29999")


@cache
def supports(flag: str) -> bool:
    if not shutil.which("ib_write_bw"):
        raise ProbeError("perftest is not installed")
    done = subprocess.run(["ib_write_bw", "--help"], capture_output=True, text=True, check=False)
    return flag in done.stdout


@dataclass(frozen=True)
class End:
    """One side of a test. Both sides need the same program and seconds."""

    program: Program
    port: Port
    seconds: float
    gpu: str = ""  # the UUID of the GPU whose memory to use

    def _command(self, tcp_port: int) -> list[str]:
        command = [self.program, f"--ib-dev={self.port.card}", f"--ib-port={self.port.number}"]
        command += [f"--port={tcp_port}", "--CPU-freq"]
        if self.program == "ib_write_bw":
            command += [
                "--size=1048576",
                f"--duration={max(1, round(self.seconds))}",
                "--report_gbits",
            ]
        return command + ["--use_cuda=0"] * bool(self.gpu)

    def _start(self, command: list[str]) -> "subprocess.Popen[str]":
        return subprocess.Popen(
            command,
            env=os.environ | ({"CUDA_VISIBLE_DEVICES": self.gpu} if self.gpu else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def listen(self, address: str) -> tuple["subprocess.Popen[str]", str]:
        """The server's process, and where it waits for one client."""
        tcp_port = _vacant_port(address)
        bound = ["--bind_source_ip"] * supports("--bind_source_ip")
        bound += [f"--source_ip={address}"] * supports("--source_ip")
        return self._start([*self._command(tcp_port), *bound]), f"{address}:{tcp_port}"

    def connect(self, server: str) -> tuple[float, Raw]:
        address, _, tcp_port = server.rpartition(":")
        command = [*self._command(int(tcp_port)), address]
        for tries_left in reversed(range(CONNECT_TRIES)):
            output, _ = (client := self._start(command)).communicate()
            if "Couldn't connect" not in output or not tries_left:
                break
            time.sleep(0.25)
        if client.returncode:
            raise ProbeError(f"{self.port.name}: {self.program} failed: {_gist(output)}")
        return parse_result(self.program, output), Raw.of(command, output)
