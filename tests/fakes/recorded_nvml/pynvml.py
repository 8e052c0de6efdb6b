"""pynvml, answering from a recording of a real H100.

NVML_CHANGES is a JSON object that replaces recorded answers; "hang" blocks the call forever.
NVML_LIVE names a file with such an object, which is read again at every call.
"""

import json
import os
import sys
import time
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace

_here = Path(__file__).parent
_real = PathFinder.find_spec("pynvml", [p for p in sys.path if Path(p) != _here])
_real.loader.exec_module(sys.modules[__name__])
_module = sys.modules[__name__]
_answers = json.loads((_here.parents[1] / "fixtures/nvml-h100.json").read_text())
_answers |= json.loads(os.environ.get("NVML_CHANGES", "{}"))


_recorded, _live = dict(_answers), "{}"


def _reload():
    global _live
    if (
        "NVML_LIVE" in os.environ
        and (text := Path(os.environ["NVML_LIVE"]).read_text() or _live) != _live
    ):
        _live = text
        _answers.update(_recorded | json.loads(text))


def _replay(name, skip):
    def call(*arguments):
        key = " ".join([name, *(str(a) for a in arguments[skip:] if isinstance(a, int))])
        _reload()
        answer = _answers.get(key, _answers.get(name))
        if answer == "hang":
            time.sleep(600)
        if isinstance(answer, dict) and "error" in answer:
            raise _module.NVMLError(answer["error"])
        return SimpleNamespace(**answer) if isinstance(answer, dict) else answer

    return call


for _name in [name for name in dir(_module) if name.startswith("nvml") and name[4].isupper()]:
    if not _name.endswith(("_t", "_v2", "_v3")) and type(getattr(_module, _name)) is type(_replay):
        setattr(_module, _name, _replay(_name, skip=_name.startswith("nvmlDevice")))


def nvmlErrorString(code):
    return f"NVML error {code}"


def nvmlDeviceGetFieldValues(handle, fields):
    rows = (_answers["fields"][str(field)] for field in fields)
    return [
        SimpleNamespace(
            nvmlReturn=r[0], valueType=r[1], value=SimpleNamespace(uiVal=r[2], ullVal=r[2])
        )
        for r in rows
    ]


def nvmlEventSetWait_v2(events, timeout):
    until = time.monotonic() + timeout / 1000
    while True:
        if _answers.get("xids"):
            return SimpleNamespace(eventData=_answers["xids"].pop(), device=None)
        if time.monotonic() >= until:
            break
        time.sleep(min(timeout / 1000, 0.1) if "NVML_LIVE" in os.environ else timeout / 1000)
        _reload()
    raise _module.NVMLError(_module.NVML_ERROR_TIMEOUT)
