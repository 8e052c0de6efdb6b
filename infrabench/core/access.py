"""The paths and endpoints that a task touches, and those that an agent lets it."""

import os
from pathlib import Path

from infrabench.core.errors import InputError
from infrabench.core.records import Record, decode

# How an agent tells its workers. Without it, as for a user on their own machine, all is allowed.
VARIABLE = "INFRABENCH_ACCESS"


class Access(Record, kw_only=True):
    paths: list[str] = []
    endpoints: list[str] = []
    local_only: list[str] = []  # options that no agent accepts from a collector

    def require_granted(self) -> None:
        if VARIABLE not in os.environ:
            return
        granted = decode(os.environ[VARIABLE], Access)
        for path in self.paths:
            if not any(
                Path(path).resolve().is_relative_to(Path(p).resolve()) for p in granted.paths
            ):
                raise InputError(f"the agent was not started with --storage for {path}")
        for endpoint in set(self.endpoints) - set(granted.endpoints):
            raise InputError(f"the agent was not started with --endpoint {endpoint}")
        for option in self.local_only:
            raise InputError(f"an agent does not accept the option {option}")
