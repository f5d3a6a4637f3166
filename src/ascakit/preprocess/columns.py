"""Arithmetic on every column of a table, in few passes and with no large temporary."""

from collections.abc import Callable

import numpy as np

from ascakit._groups import spans
from ascakit._tolerances import CANCELLATION, FEW_ULPS, ROUNDING
from ascakit._types import Bools, Floats, Ints

_CACHED_ENTRIES = 1 << 15
_LONGEST_SORTED = 1000


def by_columns(work: Callable[..., Floats], *tables: Floats) -> Floats:
    """Join what `work` makes of a few columns at a time, which stay in the cache."""
    n_rows, n_columns = max(map(len, tables)), tables[0].shape[1]
    width = max(_CACHED_ENTRIES // max(n_rows, 1), 1)
    # NumPy is quick only along a long axis that is contiguous.
    packed = np.asfortranarray if n_rows > min(width, n_columns) else np.ascontiguousarray
    for chunk in spans(n_columns, width):
        result = work(*(packed(table[:, chunk]) for table in tables))
        if chunk.start == 0:
            joined = np.empty_like(result, shape=(*result.shape[:-1], n_columns))
        joined[..., chunk] = result
    return joined


def _median(column: Floats) -> float:
    observed = column[~np.isnan(column)]
    if not len(observed):
        return np.nan
    observed.partition(half := len(observed) // 2)
    return float(observed[half] + observed[: len(observed) - half].max()) / 2


def _medians(values: Floats) -> Floats:
    if len(values) > _LONGEST_SORTED:
        return np.array([_median(column) for column in values.T])
    ordered = np.array(values.T, order="C")
    ordered.sort()
    counts = np.full(len(ordered), len(values))
    incomplete = np.isnan(ordered[:, -1])
    counts[incomplete] -= np.isnan(ordered[incomplete]).sum(axis=1)
    each = np.arange(len(ordered))
    return np.asarray((ordered[each, (counts - 1) // 2] + ordered[each, counts // 2]) / 2)


def medians(values: Floats) -> Floats:
    """Return each column's median, skipping NaN. `nanmedian` is slow, and warns of empty ones."""
    return by_columns(_medians, values)


def centre(
    values: Floats, missing_mask: Bools | None, *, in_place: bool = False
) -> tuple[Floats, Floats, Ints | int]:
    """Return the centred values (zero where missing), the means, and the numbers observed."""
    ones = np.ones(len(values))
    counts = len(values) - (0 if missing_mask is None else missing_mask.sum(axis=0))
    if missing_mask is not None:
        values, in_place = np.where(missing_mask, 0.0, values), True
    means = ones @ values / np.maximum(counts, 1)
    centred = np.subtract(values, means, out=values if in_place else None)
    if missing_mask is not None:
        centred[missing_mask] = 0
    # A constant or a large offset leaves the mean's rounding error. Taking that off too makes a
    # constant exactly zero.
    excess = ones @ centred / np.maximum(counts, 1)
    size = np.abs(centred[0]) + np.abs(centred[-1])  # at most twice the column's norm
    inexact = np.flatnonzero(np.abs(excess) > CANCELLATION * size)
    redo = inexact if 16 * len(inexact) < len(excess) else slice(None)
    centred[:, redo] -= (
        excess[redo] if missing_mask is None else np.where(missing_mask[:, redo], 0, excess[redo])
    )
    means[redo] += excess[redo]
    return centred, means, counts


def levelled(values: Floats, error: Floats | float = 0) -> Floats:
    """Make a column constant if it varies by rounding alone, or by no more than its `error`.

    Values that may be written to are changed in place.
    """
    first, last = values[0], values[-1]
    error = np.broadcast_to(error, first.shape)
    suspects = np.flatnonzero(~(np.abs(first - last) > ROUNDING * np.abs(first) + error))
    columns = values[:, suspects]
    low, high = np.fmin.reduce(columns, axis=0), np.fmax.reduce(columns, axis=0)
    flat = (low < high) & (high - low <= 4 * FEW_ULPS * np.abs(high) + error[suspects])
    if flat.any():
        values = values if values.flags.writeable else values.copy()
        values[:, suspects[flat]] = np.where(np.isnan(columns[:, flat]), np.nan, high[flat])
    return values
