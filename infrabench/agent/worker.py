"""The child process that runs probes: tasks on standard input, events on standard output."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from importlib import import_module
from queue import SimpleQueue

import msgspec

from infrabench.core.errors import InputError, ProbeError, WrongResultError
from infrabench.core.plan import Scope, Task
from infrabench.core.records import Outcome, decode, encode
from infrabench.core.run import Event
from infrabench.probes.registry import load_probe

ORPHAN_GRACE = 20  # seconds to clean up once the agent is gone


def _carry_out(task: Task, emit: Callable[[Event], None]) -> None:
    probe, device = load_probe(task.probe), msgspec.structs.replace(task.device, seat=task.seat)
    options = probe.options.parse(task.options)
    options.access().require_granted()
    if nearest := os.sched_getaffinity(0).intersection(device.nearest_cpus):
        os.sched_setaffinity(0, nearest)

    def on(name: str, event: Event) -> None:
        event.device = name
        emit(event)

    with ExitStack() as stack:
        loaded = (device, *device.members) if options.scope is Scope.LINKS else (device,)
        for gpu in (gpu for gpu in loaded if gpu.has_nvml):
            from infrabench.sensors.gpu_watch import watching

            stack.enter_context(watching(gpu.uuid, options.trace_interval(), partial(on, gpu.name)))
        events = probe.run(device, options)
        for event in stack.enter_context(closing(e for e in events)):
            emit(event)
    if devices := sys.modules.get("infrabench.kernels.devices"):
        devices.release_memory()


def _describe(error: Exception) -> str:
    text = " ".join(str(error).split())[:400]
    if isinstance(error, ProbeError | InputError):
        return text
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text:
        return f"out of memory. {text}".strip()
    return f"{type(error).__name__}: {text}"


def run_task(task: Task, emit: Callable[[Event], None]) -> Outcome:
    """The one place where what a probe raises becomes an outcome."""
    try:
        _carry_out(task, emit)
    except WrongResultError as error:
        return Outcome(status="wrong", reason=str(error))
    except Exception as error:
        return Outcome(status="error", reason=_describe(error))
    return Outcome(status="done")


def _listen(lines: SimpleQueue[bytes]) -> None:
    """Standard input closes when the agent dies, however it dies."""
    with open(0, "rb", closefd=False) as tasks:
        for line in tasks:
            lines.put(line)
    os.killpg(0, signal.SIGTERM)
    time.sleep(ORPHAN_GRACE)
    os.killpg(0, signal.SIGKILL)


def _unwind(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit


def main() -> None:
    signal.signal(signal.SIGTERM, _unwind)
    events, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # Whatever a library prints must stay out of the events.

    def emit(event: Event) -> None:
        with lock:
            events.write(encode(event) + b"\n")
            events.flush()

    lines: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(lines,), daemon=True).start()
    with suppress(SystemExit, BrokenPipeError):
        if "--warm" in sys.argv:
            with suppress(ImportError):
                import_module("torch")
        while True:
            emit(run_task(decode(lines.get(), Task), emit))
    os._exit(0)  # Unloading torch takes most of a second.
