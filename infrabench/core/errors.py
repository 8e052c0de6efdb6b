"""The failures that have a message fit for users."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user's command line or file is wrong. The CLI exits 2."""


class ProbeError(Exception):
    """A probe could not measure. The run is incomplete."""


class WrongResultError(Exception):
    """The hardware computed or copied a wrong value. The run fails."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a misspelt name that suggests the right one."""
    choices = sorted(known)
    if close := get_close_matches(name.lower(), choices, n=1):
        return InputError(f"unknown {kind} {name!r}; did you mean {close[0]!r}?")
    return InputError(f"unknown {kind} {name!r}; choose from {', '.join(choices)}")
