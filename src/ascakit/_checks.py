"""Checks of options, and the wording that error messages share."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, TypeGuard

import numpy as np

AS_FIXED = "name it in fixed=, and not in random= or (1|...)"

MOST_CHARACTERS = 1000
_LONGEST_LABEL = 120
_QUOTATION_OR_WORD = re.compile(r"""(?<!\w)(['"]).*?\1|[^\s'"]+""")


def clipped(text: str, most: int = _LONGEST_LABEL) -> str:
    """Leave out the middle of a text that has more than `most` characters."""
    kept = (most - 3) // 2
    return text if len(text) <= most else f"{text[:kept]}...{text[-kept:]}"


def shortened(message: str) -> str:
    """Bound a message, whatever it quotes. Long labels are cut first, and then its middle.

    So it keeps its start, which says what is wrong, and its end, which says what to do.
    """
    if len(message) > MOST_CHARACTERS:
        message = _QUOTATION_OR_WORD.sub(lambda match: clipped(match[0]), message)
    return clipped(message, MOST_CHARACTERS)


class InputError(ValueError):
    """The ValueError that this library raises. No label or value can make its message long."""

    def __init__(self, message: str) -> None:
        super().__init__(shortened(message))


def listing(items: Iterable[Any], most: int = 5) -> str:
    """Quote the first few items, and count the rest."""
    every = list(items)
    shown = ", ".join(clipped(repr(_plain(item))) for item in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most} more"


def _plain(item: Any) -> Any:
    return item.item() if isinstance(item, np.number | np.str_ | np.bool_) else item


def counted(number: int, noun: str) -> str:
    """Write a count with its noun: ``1 sample``, ``1,200 samples``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(wanted: object, known: Iterable[Any]) -> str:
    """Name the closest known spelling, or else list what is known."""
    names = [str(name) for name in known]
    folded = {name.strip().casefold(): name for name in names}
    close = get_close_matches(str(wanted).strip().casefold(), folded, n=1, cutoff=0.75)
    if close:
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from {listing(names, 12)}."


def check_choice(name: str, value: object, allowed: Collection[Any]) -> None:
    """Refuse a value that is not one of the allowed ones."""
    comparable = value is None or isinstance(value, str | Integral)
    # True equals 1, so it would otherwise pass for a number.
    if not comparable or not any(
        value == choice and isinstance(value, bool) == isinstance(choice, bool)
        for choice in allowed
    ):
        raise InputError(f"{name}={value!r} is not allowed. Choose from {listing(allowed, 20)}.")


def is_whole(value: object) -> TypeGuard[float]:
    """Tell whether a value is a whole number, however it is stored: ``10000`` or ``1e4``."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return False
    return isinstance(value, Integral) or float(value).is_integer()


def check_count(name: str, value: object, least: int = 1) -> int:
    """Return a whole number as an int, refusing anything else or anything too small."""
    if not is_whole(value) or (count := int(value)) < least:
        raise InputError(f"{name}={value!r} must be a whole number of at least {least}.")
    return count


def component_name(choice: object) -> str:
    """Name a component that is given by its name, or by its number."""
    return f"PC{int(choice)}" if is_whole(choice) else str(choice)


def check_share(name: str, value: object) -> float:
    """Return a number strictly between 0 and 1, refusing anything else."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name}={value!r} must lie between 0 and 1, such as 0.05 or 0.95.")
    return float(value)


def as_names(names: Any) -> tuple[str, ...]:
    """Accept one name or several, so that a string is never read letter by letter."""
    if names is None:
        return ()
    if isinstance(names, str) or not isinstance(names, Iterable):
        return (str(names),)
    return tuple(str(name) for name in names)
