"""Samples that were entered twice, told apart from rows that are equal by chance.

They are named and not refused: published studies list one baseline under every treatment.
"""

from itertools import takewhile

import numpy as np
import pandas as pd

from ascakit._checks import listing, shortened
from ascakit._groups import spans
from ascakit._types import Floats, Ints

_SCREENED_COLUMNS = 16
_CHUNK_ENTRIES = 1 << 15
_FALSE_POSITIVE_RATE = 1e-6
_LEAST_DISTINCT = 4
_MOST_ROWS, _MOST_COLUMNS, _MOST_TESTED = 1000, 64, 20
_MOST_NAMED = 5


def _hashes(values: Floats, rows: Ints) -> Ints:
    weights = pd.util.hash_array(np.arange(values.shape[1])) | np.uint64(1)
    hashes = np.empty(len(rows), dtype=np.uint64)
    for chunk in spans(len(rows), max(_CHUNK_ENTRIES // values.shape[1], 1)):
        bits = (values[rows[chunk]] + 0.0).view(np.uint64)  # -0.0 + 0.0 is 0.0
        hashes[chunk] = (bits ^ (bits >> np.uint64(32))) @ weights
    return hashes.view(np.intp)


def _equal_rows(values: Floats) -> list[Ints]:
    """Group the rows that are equal. A few columns rule out most rows."""
    rows = np.arange(len(values))
    for step in (max(values.shape[1] // _SCREENED_COLUMNS, 1), 1):
        hashes = _hashes(values[:, ::step], rows)
        codes = pd.factorize(hashes)[0]
        repeated = np.bincount(codes)[codes] > 1
        rows, codes = rows[repeated], codes[repeated]
        if not len(rows):
            return []
    order = np.argsort(codes, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(codes[order])) + 1)


def _tie_rate(column: Floats) -> float:
    """Estimate the chance that two values tie, apart from the commonest, which is often zero."""
    counts = np.sort(np.unique(column, return_counts=True)[1])[:-1]
    n = counts.sum() + 1
    return float((counts @ (counts - 1) + 2) / (n * (n + 1)))


def _beyond_chance(values: Floats, group: Ints, distinct: Ints) -> bool:
    """Tell whether any two rows are unlikely to tie in all these values, going by the other rows.

    Each different value counts once, since zeros and detection limits come together.
    """
    distinct_values, columns = np.unique(values[group[0]], return_index=True)
    columns = columns[~np.isnan(distinct_values)][-_MOST_COLUMNS:]
    rows = distinct[distinct != group[0]]
    if len(columns) < _LEAST_DISTINCT or not len(rows):
        return False
    others = values[np.ix_(rows[:: -(-len(rows) // _MOST_ROWS)], columns)]
    any_value = np.array([_tie_rate(column) for column in others.T])
    this_value = (others == values[group[0], columns]).mean(axis=0)
    n_pairs = len(values) * (len(values) - 1) / 2
    return bool(n_pairs * np.maximum(any_value, this_value).prod() < _FALSE_POSITIVE_RATE)


def copied_rows(values: Floats) -> list[Ints]:
    """Return the sets of rows that are equal in too many different values for it to be chance."""
    if values.shape[1] < _LEAST_DISTINCT or not (groups := _equal_rows(values)):
        return []
    distinct = np.delete(np.arange(len(values)), np.concatenate([rows[1:] for rows in groups]))
    ordered = np.sort(values[[rows[0] for rows in groups]], axis=1)
    richest = np.argsort(-(np.diff(ordered, axis=1) > 0).sum(axis=1), kind="stable")
    tested = richest[:_MOST_TESTED]
    evident = list(takewhile(lambda i: _beyond_chance(values, groups[i], distinct), tested))
    return groups if len(evident) == _MOST_TESTED else [groups[i] for i in sorted(evident)]


def copy_notes(groups: list[Ints], samples: pd.Index) -> list[str]:
    """Return a sentence that names the copies, if there are any."""
    if not groups:
        return []
    named = "; ".join(listing(samples[rows]) for rows in groups[:_MOST_NAMED])
    if len(groups) > _MOST_NAMED:
        named += f"; and {len(groups) - _MOST_NAMED:,} more sets"
    note = (
        f"These samples are identical: {named}. A sample that is entered twice counts as two "
        "independent ones, which can make any effect significant. If they are copies, keep one of "
        "each."
    )
    return [shortened(note)]
