"""What a probe module provides: a docstring, an `Options` model and `run(device, options)`."""

from typing import ClassVar

from pydantic import Field

from infrabench.core.inventory import DeviceKind
from infrabench.core.metrics import Metric
from infrabench.core.plan import Level, Scope
from infrabench.core.settings import Seconds, Settings

LevelOptions = dict[Level, dict[str, object]]


class ProbeOptions(Settings):
    """The fields become the probe's flags and its section of the config."""

    scope: ClassVar[Scope] = Scope.COMPUTE
    metrics: ClassVar[tuple[Metric, ...]] = ()
    # The levels that include the probe, and the options that each changes.
    levels: ClassVar[LevelOptions] = {"quick": {}, "full": {}, "burn-in": {}}

    timeout: Seconds | None = Field(None, gt=0, description="Time allowed on each device.")

    def expects(self, kind: DeviceKind) -> tuple[Metric, ...]:
        """What a task must report, or declare unsupported, for the run to be complete."""
        return self.metrics

    def check_files(self) -> None:
        """Raise InputError if a path that the options name is unusable on this machine."""

    def deadline(self) -> float:
        """The time allowed where `timeout` is not set."""
        return 180


def beyond_quick(**options: object) -> LevelOptions:
    return {"quick": {}, "full": options, "burn-in": options}
