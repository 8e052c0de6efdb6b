"""What users write by hand: strict models, and errors that point at the mistake."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from infrabench.core import units
from infrabench.core.errors import InputError, unknown

MAX_TOML_BYTES = 2**20


def _split_commas(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [part.strip() for part in value.split(",") if part.strip()]


def _time_limit(value: object) -> float:
    """A float has been through here before, or was written with care."""
    return value if isinstance(value, float) else units.parse_limit(value, units.SECONDS)


CommaSeparated = BeforeValidator(_split_commas)
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Seconds = Annotated[float, BeforeValidator(partial(units.parse, unit=units.SECONDS))]
TimeLimit = Annotated[float, BeforeValidator(_time_limit)]
Bytes = Annotated[int, BeforeValidator(lambda text: round(units.parse_limit(text, units.BYTES)))]
Count = Annotated[int, BeforeValidator(lambda text: round(units.parse(text, units.COUNT)))]
Flops = Annotated[float, BeforeValidator(partial(units.parse_limit, unit=units.FLOPS))]
Bandwidth = Annotated[
    float, BeforeValidator(partial(units.parse_limit, unit=units.BYTES_PER_SECOND))
]
Share = Annotated[float, BeforeValidator(partial(units.parse, unit=units.RATIO))]
Watts = Annotated[float, BeforeValidator(partial(units.parse, unit=units.WATTS))]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, defer_build=True, allow_inf_nan=False, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return values

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problems = (
                (
                    ".".join(map(str, e["loc"])),
                    e["msg"]
                    .removeprefix("Value error, ")
                    .replace("Field required", "this is required"),
                )
                for e in error.errors()
            )
            text = "; ".join(f"{key}: {problem}" if key else problem for key, problem in problems)
            raise InputError(text) from None


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Turn a failure to read or understand `source` into an error that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{source}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{source}: nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None


def read_text(path: Path, limit: int) -> str:
    """Call this inside `blaming(path)`."""
    if path.stat().st_size > limit:
        raise InputError(f"larger than the limit of {units.show(limit, units.BYTES)}")
    return path.read_text(encoding="utf-8-sig")


def read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(read_text(path, MAX_TOML_BYTES))
