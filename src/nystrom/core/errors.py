"""The error for bad input, and the checks that raise it."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real


class InputError(ValueError):
    """Something that the user can mend. The message is one line: the cause, then the fix."""


def nearest(word: str, known: Iterable[str]) -> str:
    """Return advice for a misspelt word: the closest known one, or else all of them."""
    choices = sorted(set(known))
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."


def check_positive(name: str, value: float | None, *, zero: bool = False) -> None:
    """Refuse anything but None or a finite number above zero (or at zero, if allowed)."""
    if value is None:
        return
    if not isinstance(value, Real) or not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        raise InputError(f"{name} is {value!r}. Give a finite number {'of 0 or more' if zero else 'above 0'}.")


def check_count(name: str, value: int | None, *, least: int = 1) -> None:
    """Refuse anything but None or a whole number of at least ``least``."""
    if value is not None and (not isinstance(value, Integral) or value < least):
        raise InputError(f"{name} is {value!r}. Give a whole number of {least} or more.")


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not among ``choices``."""
    allowed = list(choices)
    if value not in allowed:
        raise InputError(f"{name} is {value!r}. {nearest(str(value), map(str, allowed))}")


def check_seed(name: str, value: object) -> None:
    """Refuse a seed that NumPy cannot take."""
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**32:
        raise InputError(f"{name} is {value!r}. Give a whole number from 0 to {2**32 - 1}.")
