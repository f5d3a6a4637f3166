"""Numbers that are stored as text. They are labels, unless they look measured."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd

from ascakit._checks import InputError, listing
from ascakit.design.formula import quoted

MOST_GUESSED_LEVELS = 12
_FEW_VALUES = 5
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def is_text(column: pd.Series) -> bool:
    """Tell whether a column may hold text that no categorical type confirms as labels."""
    return column.dtype.kind in "OSU" and not isinstance(column.dtype, pd.CategoricalDtype)


def _numbers(labels: Any) -> list[str]:
    return [text for label in labels if _NUMBER.fullmatch(text := str(label).strip())]


def _without_unit(labels: Any) -> list[str]:
    """Take off an ending that all labels share, such as " kg" or "%"."""
    texts = [str(label).strip() for label in labels]
    unit = re.split(r"\d", texts[0])[-1]
    return (
        [text.removesuffix(unit) for text in texts]
        if all(t.endswith(unit) for t in texts)
        else texts
    )


def are_numbers(labels: Any) -> bool:
    """Tell whether there are more than a few labels, nearly all of them numbers in one unit."""
    return len(labels) > _FEW_VALUES and 4 * len(_numbers(_without_unit(labels))) > 3 * len(labels)


def _conversion(labels: Any) -> str:
    """Say what keeps a column from being read as numbers, if anything."""
    words = [label for label in labels if not _numbers([label])]
    cures = []
    if any("," in text for text in _numbers(labels)):
        cures.append("Read the file with decimal=',' for its decimal commas.")
    if words:
        cures.append(f"Replace {listing(words)} by numbers, or remove those samples.")
    return " ".join(cures)


def refuse_measurements(name: str, counts: Mapping[Any, int]) -> None:
    """Refuse labels, given with their counts, that are numbers and not replicated as levels are."""
    if not are_numbers(counts):
        return
    replication = Counter(counts.values())
    unrepeated = 2 * replication[1] > len(counts)
    # In a large study rounded measurements repeat, but unevenly. So do ids, which are whole.
    uneven = len(counts) > MOST_GUESSED_LEVELS and 2 * max(replication.values()) < len(counts)
    if unrepeated or (
        uneven and any(re.search(r"[.,]\d*[1-9]", x) for x in _numbers(_without_unit(counts)))
    ):
        raise InputError(
            f"The design column {name!r} is text, but its {len(counts):,} values look like "
            f"measurements: {listing(counts, 3)}. Write C({quoted(name)}) for a factor, or "
            f"covariates=[{name!r}] for a slope. {_conversion(counts)}".strip()
        )


def as_numbers(name: str, column: pd.Series) -> pd.Series:
    """Read a column of text or categories that was declared a covariate."""
    texts = column.astype(object).where(column.notna(), None)
    try:
        return texts.astype(float)
    except (TypeError, ValueError):
        raise InputError(
            f"The covariate {name!r} is not numeric. {_conversion(texts.dropna().unique())}"
        ) from None
