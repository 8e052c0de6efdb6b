"""A probe from another package, which goes wrong on request."""

import os
import resource
import signal
import time

from infrabench.core.errors import WrongResultError
from infrabench.core.metrics import declare
from infrabench.core.plan import Scope
from infrabench.probes.base import ProbeOptions

BEFORE = declare("misbehave.before", "count", "higher", "before", "Reported first.")
AFTER = declare("misbehave.after", "count", "higher", "after", "Reported last.")


class Options(ProbeOptions):
    scope = Scope.NODE
    metrics = (BEFORE, AFTER)
    levels = {}

    how: str = "not at all"
    pause: float = 0


def run(device, options):
    yield BEFORE.reading(1)
    print("chatter on standard output", flush=True)
    time.sleep(options.pause)
    match options.how:
        case "segfault":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.kill(os.getpid(), signal.SIGSEGV)
        case "oom-killer":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exit 0":
            os._exit(0)
        case "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(600)
        case "allocate":
            bytearray(2**60)
        case "raise":
            raise KeyError("surprise")
        case "wrong":
            raise WrongResultError("2 + 2 gave 5")
        case "nan":
            yield AFTER.reading(float("nan"))
        case "fall silent":
            return
    yield AFTER.reading(2)
