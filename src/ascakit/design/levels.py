"""A column of labels to a factor's codes and ordered levels."""

import re
import unicodedata
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted, listing
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Bools, Floats, Ints

# A minus is a sign only at the start of a word: "day -4" but not "T-4".
_NUMBER = re.compile(r"((?:(?<![^\s(=])-)?\d+(?:\.\d+)?)")
_FEW_NUMBERS = 4096
# What astype(str) makes of a missing value. "None" and "NA" are often real levels.
_MISSING_AS_TEXT = ("nan", "<NA>", "NaT")


def natural_key(label: Any) -> list[Any]:
    """Sort text with the numbers in it as numbers: T2 before T10."""
    pieces = _NUMBER.split(str(label))
    return [float(piece) if i % 2 else piece.casefold() for i, piece in enumerate(pieces)]


def refuse_missing(name: str, missing_mask: Bools, samples: pd.Index) -> None:
    """Refuse a design column that has missing or infinite values."""
    if missing_mask.any():
        raise InputError(
            f"The design column {name!r} is missing or infinite for "
            f"{counted(int(missing_mask.sum()), 'sample')}: {listing(samples[missing_mask])}. "
            "Fill it in, or remove these samples from both tables. If 'None' or 'NA' is a real "
            "level, read the file with keep_default_na=False."
        )


def count_numbers(values: Floats) -> tuple[Floats, Ints]:
    """Return the sorted distinct numbers and their counts. Rounding error is ignored."""
    ordered = np.sort(values)
    first = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    distinct = ordered[first]
    size = np.abs(distinct)
    rounding = np.maximum(SAME_VALUE * size[1:], 2 * np.finfo(float).eps * size.max())
    whole = distinct == np.round(distinct)
    starts = np.r_[True, (np.diff(distinct) > rounding) | (whole[1:] & whole[:-1])]
    return distinct[starts], np.diff(first[starts], append=len(values))


def distinct_numbers(values: Floats) -> tuple[Ints, Floats]:
    """Code numbers in ascending order; those that differ by rounding alone are one."""
    distinct, counts = count_numbers(values)
    if len(distinct) <= _FEW_NUMBERS:
        return distinct.searchsorted(values, "right") - 1, distinct
    codes = np.empty(len(values), dtype=np.intp)
    codes[values.argsort()] = np.repeat(np.arange(len(counts)), counts)
    return codes, distinct


def composed(label: Any) -> Any:
    """Strip a text and bring it to Unicode's composed normal form (NFC)."""
    return unicodedata.normalize("NFC", label.strip()) if isinstance(label, str) else label


def _tidy(label: Any) -> Any:
    if isinstance(label, str):
        return str(label).strip()
    if isinstance(label, float | np.floating):
        if float(label).is_integer():
            return int(label)
        return float(f"{label:.6g}" if isinstance(label, np.float32) else f"{label:.12g}")
    return label.item() if isinstance(label, np.integer | np.bool_) else label


def _is_missing(label: Any, *, confirmed: bool) -> bool:
    if isinstance(label, str):
        return not label or (label in _MISSING_AS_TEXT and not confirmed)
    return isinstance(label, float) and not np.isfinite(label)


def _conversion(name: str, column: pd.Series, dtype: str) -> str:
    label = name if column.name is None else column.name
    return f"design.astype({{{label!r}: {dtype!r}}})"


def _refuse_case_twins(name: str, column: pd.Series, levels: list[Any]) -> None:
    spellings = defaultdict(list)
    for level in levels:
        folded = unicodedata.normalize("NFKC", str(level)).casefold()
        spellings[" ".join(folded.split()).rstrip(".,;")].append(level)
    twins = [level for group in spellings.values() if len(group) > 1 for level in group]
    if twins:
        raise InputError(
            f"The design column {name!r} has labels that differ only in letter case, inner "
            f"spaces, final punctuation or encoding: {listing(twins, 8)}. Spell them alike, or "
            f"confirm that they are distinct with {_conversion(name, column, 'category')}."
        )


def _factorized(name: str, column: pd.Series) -> tuple[Ints, Any]:
    try:
        codes, uniques = column.array.factorize()
    except TypeError as error:
        raise InputError(
            f"The design column {name!r} holds values that cannot be labels ({error}). Make them "
            f"text with {_conversion(name, column, 'str')}."
        ) from None
    return codes, uniques


def read_levels(name: str, column: pd.Series) -> tuple[Ints, tuple[Any, ...]]:
    """Return each sample's level number, and the levels in their order."""
    confirmed = isinstance(column.dtype, pd.CategoricalDtype)
    textual = column.dtype.kind in "OSU" and not confirmed
    if column.dtype.kind == "f":
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        refuse_missing(name, ~np.isfinite(numbers), column.index)
        codes, distinct = distinct_numbers(numbers)
        raw_labels = list(distinct.astype(column.to_numpy().dtype))
    else:
        codes, uniques = _factorized(name, column)
        raw_labels = list(np.asarray(uniques) if textual else uniques)
        if not textual:
            order = np.argsort(uniques.argsort())
            codes, raw_labels = np.r_[order, -1][codes], [raw_labels[i] for i in np.argsort(order)]
    labels = [_tidy(label) for label in raw_labels]
    missing = np.array([_is_missing(label, confirmed=confirmed) for label in labels] + [True])
    refuse_missing(name, missing[codes], column.index)

    if textual and len({type(label) for label in labels}) > 1:
        labels = [str(label) for label in labels]
    if textual:
        # An accent may be one character or two. The first spelling stands for both.
        first: dict[Any, Any] = {}
        labels = [first.setdefault(composed(label), label) for label in labels]
    levels = list(dict.fromkeys(labels))
    if textual:
        levels.sort(key=lambda level: (natural_key(level), str(level)))
        _refuse_case_twins(name, column, levels)
    position = {level: i for i, level in enumerate(levels)}
    return np.array([position[label] for label in labels], dtype=np.intp)[codes], tuple(levels)
