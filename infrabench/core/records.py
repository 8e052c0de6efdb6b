"""What probes report. Probes leave `node`, `step` and usually `device` to the collector."""

from typing import Any, Literal, TypeVar

import msgspec
from pydantic import BaseModel

Detail = str | int | float | bool
T = TypeVar("T")


class Record(msgspec.Struct, kw_only=True):
    """Data that infrabench writes and reads back."""


class Result(Record, kw_only=True, tag_field="kind", tag=str.lower, omit_defaults=True):
    node: str = ""
    device: str = ""
    step: str = ""


class Measurement(Result, kw_only=True):
    metric: str
    value: float
    unit: str
    case: str = ""  # tells apart one device's readings of one metric, as in "batch 64"
    spread: float | None = None  # interquartile range over the median
    samples: int = 1
    details: dict[str, Detail] | None = None

    def detail(self, name: str) -> Detail | None:
        return self.details.get(name) if self.details else None

    def number(self, name: str) -> float:
        """A numeric detail, or 0 where there is none."""
        value = self.detail(name)
        return float(value) if isinstance(value, int | float) else 0.0


class Unsupported(Result, kw_only=True):
    """Stands in for a measurement that this device cannot give."""

    metric: str
    reason: str


class Trace(Result, kw_only=True):
    """Signals over time. Later pieces with the same origin and name extend it."""

    name: str
    times: list[float]  # seconds since the task began
    signals: dict[str, list[float | None]]

    def values(self, signal: str) -> list[float]:
        return [value for value in self.signals.get(signal, ()) if value is not None]


class Xid(Result, kw_only=True):
    code: int


Status = Literal["done", "wrong", "error", "crashed", "timeout", "cancelled", "lost"]


class Outcome(Result, kw_only=True):
    """How a task ended. Always its last result."""

    status: Status
    reason: str = ""
    seconds: float = 0.0


def _dump_settings(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    raise TypeError(f"cannot store {type(value).__name__}")


def _load_settings(kind: type[BaseModel], value: object) -> object:
    return kind.model_validate(value)


encode = msgspec.json.Encoder(enc_hook=_dump_settings).encode


def decode(data: bytes | str, kind: type[T]) -> T:
    return msgspec.json.decode(data, type=kind, dec_hook=_load_settings)


def decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_load_settings)
