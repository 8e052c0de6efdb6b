"""Directories of our own inside the user's: removed on exit, or by the next run after a kill."""

import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil

PREFIX = ".infrabench-scratch-"
MARKER = "infrabench-owner.json"


class _Owner(msgspec.Struct):
    host: str
    pid: int
    started: float

    def is_gone(self) -> bool:
        """Only its own host can tell; on a shared file system another may be at work."""
        if self.host != socket.gethostname():
            return False
        try:
            process = psutil.Process(self.pid)
            reused = abs(process.create_time() - self.started) > 2
            return reused or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


def _sweep(parent: Path) -> None:
    for marker in parent.glob(f"{PREFIX}*/{MARKER}"):
        with suppress(OSError, msgspec.DecodeError):
            if msgspec.json.decode(marker.read_bytes(), type=_Owner).is_gone():
                _remove(marker.parent)


def _remove(directory: Path) -> None:
    """The marker goes last, so that a removal cut short is finished by the next sweep."""
    if not directory.is_symlink():
        shutil.rmtree(directory / "data", ignore_errors=True)
        shutil.rmtree(directory)


@contextmanager
def scratch_directory(parent: Path) -> Iterator[Path]:
    _sweep(parent)
    directory = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    try:
        process = psutil.Process()
        owner = _Owner(socket.gethostname(), process.pid, process.create_time())
        (directory / MARKER).write_bytes(msgspec.json.encode(owner))
        (directory / "data").mkdir()
        yield directory / "data"
    finally:
        _remove(directory)
