"""The accelerator table: datasheet peaks and floors, matched by exact device name."""

from functools import cache
from importlib.resources import files

import msgspec

from infrabench.core.metrics import Dtype
from infrabench.core.records import Record


class Accelerator(Record, kw_only=True, forbid_unknown_fields=True):
    names: list[str] = []
    tflops: dict[Dtype, float] = {}
    memory_gbs: float | None = None
    rated_mhz: float | None = None
    fp32_mhz: float | None = None
    nvlinks: int | None = None
    nvlink_gbs: float | None = None
    pcie_host_link: bool = True
    least_pcie_width: int = 16
    floors: str = "default"
    source: str = ""

    def floor_share(self, *keys: str) -> float:
        """The share under the first of `keys` that this model's floors, or the default, have."""
        tables = _floors()[self.floors], _floors()["default"]
        return next(float(table[key]) for table in tables for key in keys if key in table)


UNKNOWN = Accelerator()


def _data(name: str) -> bytes:
    return files("infrabench.core").joinpath(name).read_bytes()


@cache
def _floors() -> dict[str, dict[str, float | str]]:
    return msgspec.toml.decode(_data("floors.toml"), type=dict[str, dict[str, float | str]])


@cache
def accelerators() -> dict[str, Accelerator]:
    """By the name that the driver gives. No substring matches: H20 is inside H200 and GH200."""
    table = msgspec.toml.decode(_data("accelerators.toml"), type=dict[str, Accelerator])
    return {name: model for model in table.values() for name in model.names}


def accelerator(model: str | None) -> Accelerator:
    return accelerators().get(model or "", UNKNOWN)
