"""Runs fio, and refuses the results that only look like success."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import strerror
from pathlib import Path
from typing import Literal

from infrabench.core.errors import ProbeError
from infrabench.core.records import Raw

Direction = Literal["read", "write"]


@dataclass(frozen=True)
class FioResult:
    version: str
    moved: int  # bytes
    operations: int
    seconds: float
    raw: Raw | None = None


def parse_output(output: str, direction: Direction) -> FioResult:
    """One group's totals. fio may print notes and errors before its JSON."""
    notes, brace, rest = output.partition("{")
    try:
        document = json.JSONDecoder().raw_decode(brace + rest)[0]
        (job,) = document["jobs"]
        code, totals = int(job["error"]), job[direction]
        result = FioResult(
            str(document["fio version"]),
            int(totals["io_bytes"]),
            int(totals["total_ios"]),
            int(totals["runtime"]) / 1e3,
        )
    except (ValueError, KeyError, TypeError, OverflowError):
        raise ProbeError(f"fio printed no usable result: {_gist(output)}") from None
    if code:
        raise ProbeError(f"fio failed: {strerror(code % 2**16)}. {_gist(notes)}".strip())
    if not result.version.startswith(("fio-3", "fio-4")):
        raise ProbeError(f"{result.version} counts in other units; install fio 3 or later")
    if min(result.moved, result.operations, result.seconds) <= 0:
        raise ProbeError(f"fio reported success but did no {direction} I/O")
    return result


def _gist(text: str) -> str:
    return " ".join(text.split())[:300]


def run_fio(directory: Path, direction: Direction, job: Mapping[str, object]) -> FioResult:
    """Run one job in `directory`. No path is passed, as fio splits them at colons."""
    program = shutil.which("fio")
    if program is None:
        raise ProbeError("fio is not installed; install it with the system's package manager")
    # A read job replaces or deletes files that it finds too short, unless it is read-only.
    guards = ["--readonly"] if direction == "read" else []
    options = {
        "name": "infrabench",
        "rw": direction,
        "direct": 1,
        "thread": 1,  # Forked jobs leave our process group, and would outlive a kill.
        "group_reporting": 1,
        "randrepeat": 0,
        **({"allow_file_create": 0} if direction == "read" else {"refill_buffers": 1}),
        **job,
    }
    done = subprocess.run(
        [program, *guards, "--output-format=json", *(f"--{k}={v}" for k, v in options.items())],
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        said = _gist(f"{done.stderr} {done.stdout.partition('{')[0]}")
        raise ProbeError(f"fio exited with status {done.returncode}: {said or 'no message'}")
    raw = Raw.of(["fio", *done.args[1:]], done.stdout)
    return replace(parse_output(done.stdout, direction), raw=raw)
