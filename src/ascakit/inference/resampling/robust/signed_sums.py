"""Sums of tall data's rows under random signs, group by group and a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import prod

import numpy as np

from ascakit._groups import spans
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition, add_each
from ascakit.inference.resampling.passes import SignBits

_CACHED_ENTRIES, _LEAST_RUN = 1 << 16, 128
# Below these sizes, sorting rows by their signs costs more than it saves.
_LEAST_ROWS_PER_PATTERN, _LEAST_STEPS_PER_PATTERN, _LEAST_PATTERNS = 32, 1 << 16, 4
_LEAST_SUMS, _DATA_PER_SUM, _MOST_SUMS = 1 << 18, 20, 1 << 23
_LEAST_DRAWS, _MOST_DRAWS, _MOST_STORED_DRAWS = 8, 128, 1024
_MOST_TERMS, _LEAST_SHARED_DRAWS = 8, 15


def draws_per_pass(data: Decomposition, sums_per_draw: int) -> int:
    """Return for how many draws the signs, and this many sums, stay small relative to the data.

    A pass over stored rows must read them, so there the signs may take an eighth of their size.
    """
    n_rows, width = data.shape
    entries = min(max(n_rows * width // _DATA_PER_SUM, _LEAST_SUMS), _MOST_SUMS)
    stored = min(8 * width, _MOST_STORED_DRAWS) if data.rows_are_stored else 0
    return min(max(entries // sums_per_draw, _LEAST_DRAWS), max(stored, _MOST_DRAWS))


def terms_and_draws_per_pass(data: Decomposition, sums_per_term: int) -> tuple[int, int]:
    """Let terms share a pass if their sums, for enough draws, take under a third of the data."""
    room = min(prod(data.shape) // 3, _MOST_SUMS)
    n_terms = min(room // (_LEAST_SHARED_DRAWS * sums_per_term), _MOST_TERMS)
    if n_terms <= 1:
        return 1, draws_per_pass(data, sums_per_term)
    return n_terms, max(draws_per_pass(data, n_terms * sums_per_term), _LEAST_SHARED_DRAWS)


def cached_rows(width: int) -> int:
    """Return how many rows of this width stay in the cache."""
    return max(_CACHED_ENTRIES // width, _LEAST_RUN)


def row_outer(left: Floats, right: Floats) -> Floats:
    """Multiply each column of one matrix by each column of another."""
    # NumPy is quick only along a long axis that is contiguous.
    products = np.ascontiguousarray(left.T)[:, None] * np.ascontiguousarray(right.T)
    return products.reshape(-1, len(left)).T


def _by_patterns(signs: Floats, weights: Floats, table: Floats, rows: Ints, out: Floats) -> None:
    """Make k draws at about the cost of one: the mailman algorithm (Liberty & Zucker 2009).

    Up to its first sign, a row has one of ``2^(k-1)`` patterns of signs. The rows of each pattern
    are added up once, and a draw is a signed total of those sums.
    """
    places = 2 ** np.arange(signs.shape[1]) // 2
    pattern, n_patterns = (signs != signs[:, :1]) @ places, 2 ** (len(places) - 1)
    order = np.argsort(pattern.astype(np.min_scalar_type(n_patterns)), kind="stable")
    edges = [0, *np.bincount(pattern, minlength=n_patterns).cumsum().tolist()]
    signed, rows = (weights * signs[:, :1]).take(order, axis=0), rows[order]
    sums = np.empty((n_patterns, len(out), out.shape[2]))
    for total, (start, stop) in zip(sums, pairwise(edges), strict=True):
        np.matmul(signed[start:stop].T, table.take(rows[start:stop], axis=0), out=total)
    patterns = np.where(places[:, None] & np.arange(n_patterns), -1.0, 1.0)
    np.matmul(patterns, sums.swapaxes(0, 1), out=out)


def signed_products(
    signs: Floats, weights: Floats, table: Floats, rows: Ints | None = None
) -> Floats:
    """Return ``weights' diag(s) table[rows]`` for each draw s, as weights x draws x columns."""
    (n_rows, n_draws), n_weights, width = signs.shape, weights.shape[1], table.shape[1]
    products, steps = np.zeros((n_weights, n_draws, width)), n_rows * n_weights * width
    n_patterns = min(n_rows // _LEAST_ROWS_PER_PATTERN, steps // _LEAST_STEPS_PER_PATTERN)
    if n_patterns >= _LEAST_PATTERNS:
        if rows is None or not table.flags.c_contiguous:  # `take` would copy it for each pattern
            table, rows = (
                np.ascontiguousarray(table if rows is None else table[rows]),
                np.arange(n_rows),
            )
        weights = np.ascontiguousarray(weights)
        for draws in spans(n_draws, n_patterns.bit_length()):
            _by_patterns(signs[:, draws], weights, table, rows, products[:, draws])
        return products
    for run in spans(n_rows, cached_rows(n_weights * min(n_draws, width))):
        values = table[run if rows is None else rows[run]]
        if width < n_draws:
            part = row_outer(weights[run], values).T @ signs[run]
            products += part.reshape(n_weights, width, n_draws).swapaxes(1, 2)
        else:
            products += (row_outer(weights[run], signs[run]).T @ values).reshape(products.shape)
    return products


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Some rows of a table, sorted into groups, with all else that a pass needs of them.

    Attributes
    ----------
    selection : ndarray
        Their places in the table.
    edges : ndarray
        Where the groups begin and end among them.
    signs : SignBits
    columns : sequence of ndarray
        Anything else that has an entry or a row for each.
    """

    selection: Ints
    edges: Ints
    signs: SignBits
    columns: Sequence[Floats]

    def groups(self, longest: int) -> Iterator[tuple[int, list[slice]]]:
        """Yield each group that has rows, cut into runs."""
        for group, (start, stop) in enumerate(pairwise(self.edges.tolist())):
            if runs := spans(stop - start, longest):
                yield group, [slice(start + run.start, start + run.stop) for run in runs]

    def summed(
        self, data: Decomposition, work: "Callable[[GroupedRows, Floats], list[Floats]]"
    ) -> list[Floats]:
        """Add up what `work` makes of these rows and the residuals; if stored, of each chunk."""
        if not data.rows_are_stored:
            return work(self, data.residuals)
        place = np.full(data.shape[0], -1)
        place[self.selection] = np.arange(len(self.selection))

        def task(chunk: slice) -> Callable[[Floats], list[Floats]]:
            places = np.sort(place[chunk][place[chunk] >= 0])
            selection, edges = self.selection[places] - chunk.start, places.searchsorted(self.edges)
            columns = [column[places] for column in self.columns]
            return partial(work, GroupedRows(selection, edges, self.signs.take(places), columns))

        return data.over_rows(task, add_each)
