"""What a good run's devices delivered, to hold later runs to."""

from datetime import datetime

import msgspec

from infrabench.core.errors import InputError
from infrabench.core.records import Record, decode

VERSION = 1


class Kind(msgspec.Struct, frozen=True, order=True, gc=False):
    """Readings of one kind may be compared with each other."""

    model: str
    metric: str
    case: str
    settings: str


class Norm(Record, kw_only=True):
    kind: Kind
    usual: float
    deviation: float  # of healthy readings, as a share of the usual
    count: int


class Baseline(Record, kw_only=True):
    baseline: int = VERSION
    run: str
    taken: datetime
    norms: list[Norm]


def parse_baseline(text: str) -> Baseline:
    try:
        baseline = decode(text, Baseline)
    except msgspec.DecodeError as error:
        raise InputError(f"not a file from `infrabench baseline`: {error}") from None
    if baseline.baseline > VERSION:
        raise InputError(f"baseline format {baseline.baseline} is newer than this infrabench")
    if not baseline.norms or any(norm.usual <= 0 for norm in baseline.norms):
        raise InputError("it holds no usable readings")
    return baseline
