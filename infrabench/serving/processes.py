"""Runs a load in this process, or spread over several where one core would not keep up."""

import gc
import math
import os
import resource
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import uvloop

from infrabench.core.errors import ProbeError
from infrabench.serving.load import Generator, Load, Workload
from infrabench.serving.tally import Tally

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

STREAMS_PER_PROCESS = 512
ARRIVALS_PER_PROCESS = 100  # a second


def default_processes(load: Load) -> int:
    """Leaves one core for a server on the same machine."""
    wanted = (
        load.rate / ARRIVALS_PER_PROCESS if load.rate else load.concurrency / STREAMS_PER_PROCESS
    )
    return max(1, min(math.ceil(wanted), len(os.sched_getaffinity(0)) - 1))


def _run(workload: Workload, load: Load, tally: Tally, before_start: Callable[[], object]) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.freeze()  # Collections then pass over what start-up made, and stay short.
    uvloop.run(Generator(workload, load, tally).run(before_start))


def _child(workload: Workload, load: Load, parent: "Connection") -> None:
    def wait_for_the_others() -> None:
        parent.send(None)
        parent.recv()

    tally = Tally()
    _run(workload, load, tally, wait_for_the_others)
    parent.send(tally)


def run_load(workload: Workload, load: Load, processes: int, tally: Tally) -> None:
    """Fills `tally` as it goes, so that an interrupted load keeps its results."""
    processes = min(processes, load.concurrency)
    if processes == 1:
        return _run(workload, load, tally, lambda: None)
    import multiprocessing

    context, pipes, children = multiprocessing.get_context("spawn"), [], []
    for part in range(processes):
        ours, theirs = context.Pipe()
        share = replace(load, part=part, parts=processes)
        children.append(context.Process(target=_child, args=(workload, share, theirs), daemon=True))
        children[-1].start()
        theirs.close()
        pipes.append(ours)
    try:
        for pipe in pipes:
            pipe.recv()
        for pipe in pipes:
            pipe.send(None)
        tally.absorb(pipe.recv() for pipe in pipes)
    except (EOFError, ConnectionError):
        raise ProbeError("a process that generated load died") from None
    finally:
        for child in children:
            child.kill()
            child.join()
