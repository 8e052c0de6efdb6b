"""What NVIDIA's Xid codes mean, and whose fault they are."""

from collections.abc import Iterable, Mapping
from typing import Literal

XidClass = Literal["hardware", "application", "ignore"]

# Any other code is the hardware's or the driver's. A config's [xids] overrides these.
_CLASSES: dict[int, XidClass] = dict.fromkeys((13, 31, 32, 43, 45, 69, 137), "application")
_MEANINGS = {
    13: "compute engine exception",
    31: "GPU page fault",
    43: "channel stopped",
    48: "double-bit ECC error",
    63: "memory row marked for remapping",
    64: "row remapping failed",
    74: "NVLink error",
    79: "fell off the bus",
    92: "many single-bit errors",
    94: "contained memory error",
    95: "uncontained memory error",
    119: "GSP timeout",
    120: "GSP error",
}


def class_of(codes: Iterable[int], overrides: Mapping[int, XidClass]) -> XidClass:
    """The gravest among them."""
    found = {overrides.get(code) or _CLASSES.get(code, "hardware") for code in codes}
    return (
        "hardware" if "hardware" in found else "application" if "application" in found else "ignore"
    )


def describe_xids(codes: Iterable[int]) -> str:
    return "Xid " + ", ".join(f"{c} ({_MEANINGS[c]})" if c in _MEANINGS else str(c) for c in codes)
