"""The sum of squares of the level means of shuffled rows, for a term with many levels.

Moving such a term's basis costs a matrix product for each level. Its indicators cost one pass over
the rows, or a look-up for each pair of rows that share a level.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ascakit._groups import members_by_size, spans
from ascakit._linalg import row_products
from ascakit._types import Floats, Ints

_CHUNK_ENTRIES = 1 << 16
_CACHED_ENTRIES, _LEAST_COLUMNS = 1 << 19, 16
_MOST_GRAM_ROWS = 2000


def _pair_sums(gram: Floats, members: Ints) -> Floats:
    """Add up the inner products within each level, given its rows as draws x levels x size."""
    size = members.shape[2]
    # Round a circle, each row meets itself and the next half of the others: each pair once, but
    # those that stand opposite twice.
    half = size // 2
    weights = np.r_[1.0, np.full(half, 2.0)]
    weights[-1] -= size % 2 == 0
    partners = sliding_window_view(np.dstack([members, members[..., :half]]), size, axis=2)
    places = partners + len(gram) * members[:, :, None].astype(np.intp, copy=False)
    return np.asarray(gram.take(places, mode="clip").sum(axis=(1, 3)) @ weights)


def _of_gram(gram: Floats, by_size: list[Ints], permutations: Ints) -> Floats:
    squares = np.zeros(len(permutations))
    for rows in by_size:
        size = rows.shape[1]
        for draws in spans(len(permutations), max(2 * _CHUNK_ENTRIES // (rows.size * size), 1)):
            squares[draws] += _pair_sums(gram, permutations[draws].take(rows, axis=1)) / size
    return squares


def _of_values(chunks: list[Floats], order: Ints, sizes: Ints, permutations: Ints) -> Floats:
    squares, weights = np.zeros(len(permutations)), np.repeat(sizes**-0.5, sizes)
    step = max(_CHUNK_ENTRIES // (len(sizes) * chunks[0].shape[1]), 1)
    adders = [
        (draws, level_adder(order, sizes, permutations[draws], weights))
        for draws in spans(len(permutations), step)
    ]
    for chunk, (draws, adder) in product(chunks, adders):
        sums = (adder @ chunk).reshape(draws.stop - draws.start, 1, -1)
        squares[draws] += (sums @ sums.transpose(0, 2, 1)).ravel()
    return squares


def level_adder(order: Ints, sizes: Ints, permutations: Ints, weights: Floats | None = None) -> Any:
    """Return the sparse matrix that adds up each draw's shuffled rows by level.

    `order` sorts the rows by level, and `sizes` counts the rows of each. `weights` follow
    that order.
    """
    from scipy.sparse import csr_array

    starts = np.r_[0, np.tile(sizes, len(permutations)).cumsum()]
    rows = permutations.take(order, axis=1).ravel()
    entries = np.ones(len(rows)) if weights is None else np.tile(weights, len(permutations))
    return csr_array((entries, rows, starts), shape=(len(starts) - 1, len(order)))


def squares_of_rows(values: Floats, level: Ints) -> Callable[[Ints], Floats]:
    """Return the sum of squares as a function of permutations."""
    sizes = np.bincount(level)
    if len(values) <= _MOST_GRAM_ROWS and 2 * (sizes @ sizes) < values.size:
        return squares_by_pairs(row_products(values), level)
    # Rows are fetched at random, so a chunk of columns has to stay in the cache.
    step = max(_CACHED_ENTRIES // len(values), _LEAST_COLUMNS)
    chunks = [np.ascontiguousarray(values[:, span]) for span in spans(values.shape[1], step)]
    return partial(_of_values, chunks, np.argsort(level), sizes)


def squares_by_pairs(gram: Floats, level: Ints) -> Callable[[Ints], Floats]:
    """Do as `squares_of_rows` does, given the rows' inner products."""
    return partial(_of_gram, np.ascontiguousarray(gram), members_by_size(level))
