"""Partitions of rows, held as integer codes or as slices."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ascakit._types import Floats, Ints

_LARGEST_CODE = np.iinfo(np.intp).max


def combine(codes: Iterable[Ints], n_rows: int) -> Ints:
    """Give a number to each combination of several codes, in order of first appearance.

    That order makes every later step independent of what the levels are called.
    """
    combined, possible = np.zeros(n_rows, dtype=np.intp), 1
    for code in codes:
        count = int(code.max()) + 1
        if possible * count > _LARGEST_CODE:
            combined, possible = pd.factorize(combined)[0], n_rows
        combined, possible = combined * count + code, possible * count
    return pd.factorize(combined)[0]


def spans(length: int, step: int) -> list[slice]:
    """Cut ``range(length)`` into consecutive slices of at most `step`."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def first_rows(groups: Ints) -> Ints:
    """Return the first row of each group."""
    first = np.empty(int(groups.max()) + 1, dtype=np.intp)
    first[groups[::-1]] = np.arange(len(groups) - 1, -1, -1)
    return first


def members_by_size(groups: Ints) -> list[Ints]:
    """Return the rows of the groups of each size, as groups x size."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]


def constant_within(values: Ints, groups: Ints) -> bool:
    """Tell whether every group holds a single value."""
    return bool((values[first_rows(groups)][groups] == values).all())


def indicator(groups: Ints) -> Floats:
    """Return the rows x groups matrix of zeros and ones."""
    matrix = np.zeros((len(groups), int(groups.max()) + 1))
    matrix[np.arange(len(groups)), groups] = 1
    return matrix


def group_sums(values: Floats, groups: Ints) -> Floats:
    """Add up the rows of each group."""
    from scipy.sparse import csc_array  # slow to import, and often not needed

    n_rows = len(groups)
    transposed_indicator = csc_array((np.ones(n_rows), groups, np.arange(n_rows + 1)))
    return np.asarray(transposed_indicator @ values)


def group_means(values: Floats, groups: Ints) -> Floats:
    """Average the rows of each group. A group without rows gets zeros."""
    means: Floats = group_sums(values, groups) / np.maximum(np.bincount(groups), 1)[:, None]
    return means
