"""Numbers that are no measurements, known by their values: row counters and distance matrices."""

from math import lgamma, log

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._types import Floats, Ints

# Each check starts with this many rows, so that it seldom reads more.
_HEAD = 16
_EDGE = 30
_FALSE_POSITIVE_RATE = 1 / 15_000
# A counter still counts once a fifth of the rows have been removed.
_WIDEST_RANGE = 1.25
_ASYMMETRY = 1e-4
_LEAST_DISTINCT = 3


def edge_columns(width: int) -> Ints:
    """Return the first and last columns. Ids stand there, and a wide table stays quick."""
    if width <= 2 * _EDGE:
        return np.arange(width)
    return np.concatenate([np.arange(_EDGE), np.arange(width - _EDGE, width)])


def _log_chance_of_counting(column: Floats) -> float:
    """Return the log chance that whole numbers, uniform on this range, look so like a counter.

    That is the chance that no two are equal, and that they are in order if they are.
    """
    n, width = len(column), np.ptp(column) + 1
    if not width <= _WIDEST_RANGE * n or (column % 1).any() or len(np.unique(column)) < n:
        return 0
    in_order = abs(np.sign(np.diff(column)).sum()) == n - 1
    return float(np.log1p(-np.arange(n) / width).sum()) - (lgamma(n + 1) if in_order else 0)


def _counters(values: Floats) -> Ints:
    n, first = len(values), values[0]
    edge, whole = edge_columns(len(first)), np.floor(first) == first
    if not (n_whole := np.count_nonzero(whole)):
        return edge[:0]
    inside = np.flatnonzero(whole & (values[-1] - first == n - 1))
    columns = np.union1d(edge[whole[edge]], inside)
    steps = np.diff(np.sort(values[:_HEAD, columns], axis=0), axis=0)
    columns = columns[(steps >= 1).all(axis=0) & (steps.sum(axis=0) < _WIDEST_RANGE * n)]
    # The more variables hold counts, the likelier it is that one of them counts up by chance.
    chances = np.array([_log_chance_of_counting(values[:, column]) for column in columns])
    counters: Ints = columns[chances < log(_FALSE_POSITIVE_RATE / n_whole)]
    if len(counters):
        # In a table of ranks most variables look so, or have ties and the same sum.
        ranks = np.isin(edge, counters) | (values[:, edge].sum(axis=0) == n * (n + 1) / 2)
        if ranks.mean() > 0.5:
            return counters[:0]
    return counters


def refuse_counters(values: Floats, variables: pd.Index) -> None:
    """Refuse row numbers or a run order, which would be fitted as a variable."""
    if len(counters := _counters(values)):
        column, names = values[:, counters[0]], variables[counters].tolist()
        call = f"responses.drop(columns={names!r})"
        if isinstance(variables, pd.RangeIndex):
            call = f"{call}, or of an array numpy.delete(responses, {names!r}, axis=1)"
        raise InputError(
            f"The responses hold a row counter or a run order, not a measurement: {listing(names)} "
            f"has the whole numbers from {column.min():.0f} to {column.max():.0f}, none twice. "
            f"Pass {call}. If it was measured, add 0.5 to it, which centring takes off again."
        )


def _is_pairwise(square: Floats) -> bool:
    """Tell whether a matrix is symmetric or one triangle, with a constant diagonal."""
    square = np.nan_to_num(square)
    if (
        len(square) < _LEAST_DISTINCT
        or np.ptp(square.diagonal()) > _ASYMMETRY * np.abs(square).max()
    ):
        return False
    above = np.triu_indices(len(square), 1)
    upper, lower = square[above], square.T[above]
    pairs = upper + lower
    triangle = not np.logical_and(upper, lower).any() and (pairs > 0).mean() > 0.9
    symmetric = (
        np.allclose(upper, lower, rtol=_ASYMMETRY, atol=0) and pairs.astype(bool).mean() > 0.5
    )
    return bool(triangle or symmetric) and len(np.unique(pairs)) >= _LEAST_DISTINCT


def _rows_of_distances(values: Floats) -> bool:
    """Tell whether these are rows of a distance matrix, in any order. Each has one zero."""
    if values.shape[0] > values.shape[1] or np.count_nonzero(values[0]) != values.shape[1] - 1:
        return False
    head = values[:_HEAD]
    rows, zeros = np.nonzero(head == 0)
    return np.array_equal(rows, np.arange(len(head))) and _is_pairwise(head[:, zeros])


def refuse_distances(values: Floats, shape: tuple[int, int]) -> None:
    """Refuse distances or similarities between samples, given all or a corner of such a table."""
    corner, square = values[:_HEAD, :_HEAD], shape[0] == shape[1]
    whole = square and _is_pairwise(corner)
    if whole and corner[0, 0] > 0.5 * np.nanmax(corner):
        raise InputError(
            "The responses are similarities between the samples, not variables. As distances, "
            f"give {corner[0, 0]:g} - responses to permanova or pcoa with metric='precomputed'."
        )
    if whole or _rows_of_distances(values) or _rows_of_distances(values.T):
        raise InputError(
            "The responses are distances between the samples, not variables. Give "
            f"{'them' if square else 'the whole square matrix'} to permanova or pcoa with "
            "metric='precomputed'."
        )
