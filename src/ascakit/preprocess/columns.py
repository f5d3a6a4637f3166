"""Arithmetic on every column of a table, in few passes and with no large temporary."""

from collections.abc import Callable

import numpy as np

from ascakit._groups import spans
from ascakit._tolerances import CANCELLATION, FEW_ULPS
from ascakit._types import Bools, Floats, Ints

_CACHED_ENTRIES = 1 << 15
_LONGEST_SORTED = 1000


def by_columns(work: Callable[..., Floats], *tables: Floats) -> Floats:
    """Join what `work` makes of a few columns at a time, which stay in the cache."""
    n_rows, n_columns = max(map(len, tables)), tables[0].shape[1]
    width = max(_CACHED_ENTRIES // max(n_rows, 1), 1)
    # NumPy is quick only along a long axis that is contiguous.
    packed = np.asfortranarray if n_rows > min(width, n_columns) else np.ascontiguousarray
    for part in spans(n_columns, width):
        done = work(*(packed(table[:, part]) for table in tables))
        if part.start == 0:
            whole = np.empty_like(done, shape=(*done.shape[:-1], n_columns))
        whole[..., part] = done
    return whole


def _middle(column: Floats) -> float:
    seen = column[~np.isnan(column)]
    if not len(seen):
        return np.nan
    seen.partition(half := len(seen) // 2)
    return float(seen[half] + seen[: len(seen) - half].max()) / 2


def _middles(values: Floats) -> Floats:
    if len(values) > _LONGEST_SORTED:
        return np.array([_middle(column) for column in values.T])
    ordered = np.array(values.T, order="C")
    ordered.sort()
    counts = np.full(len(ordered), len(values))
    incomplete = np.isnan(ordered[:, -1])
    counts[incomplete] -= np.isnan(ordered[incomplete]).sum(axis=1)
    each = np.arange(len(ordered))
    return np.asarray((ordered[each, (counts - 1) // 2] + ordered[each, counts // 2]) / 2)


def medians(values: Floats) -> Floats:
    """Return each column's median, skipping gaps. `nanmedian` is slow, and warns of empty ones."""
    return by_columns(_middles, values)


def centre(
    values: Floats, missing_mask: Bools | None, *, in_place: bool = False
) -> tuple[Floats, Floats, Ints | int]:
    """Return the centred values with zeros in the gaps, the means, and how many values each has."""
    ones, counts = (
        np.ones(len(values)),
        len(values) - (0 if missing_mask is None else missing_mask.sum(axis=0)),
    )
    if missing_mask is not None:
        values, in_place = np.where(missing_mask, 0.0, values), True
    means = ones @ values / np.maximum(counts, 1)
    centred = np.subtract(values, means, out=values if in_place else None)
    if missing_mask is not None:
        centred[missing_mask] = 0
    # A constant or a large offset leaves the mean's rounding error. Taking that off too makes a
    # constant exactly zero.
    left = ones @ centred / np.maximum(counts, 1)
    spread = np.abs(centred[0]) + np.abs(centred[-1])  # at most twice the column's length
    rough = np.flatnonzero(np.abs(left) > CANCELLATION * spread)
    own = rough if 16 * len(rough) < len(left) else slice(None)
    centred[:, own] -= (
        left[own] if missing_mask is None else np.where(missing_mask[:, own], 0, left[own])
    )
    means[own] += left[own]
    return centred, means, counts


def levelled(values: Floats, error: Floats | float = 0) -> Floats:
    """Make a column constant if it varies by rounding alone, or by no more than its `error`.

    Values that may be written to are changed in place.
    """
    first, last = values[0], values[-1]
    error = np.broadcast_to(error, first.shape)
    suspects = np.flatnonzero(~(np.abs(first - last) > 8 * FEW_ULPS * np.abs(first) + error))
    part = values[:, suspects]
    low, high = np.fmin.reduce(part, axis=0), np.fmax.reduce(part, axis=0)
    flat = (low < high) & (high - low <= 4 * FEW_ULPS * np.abs(high) + error[suspects])
    if flat.any():
        values = values if values.flags.writeable else values.copy()
        values[:, suspects[flat]] = np.where(np.isnan(part[:, flat]), np.nan, high[flat])
    return values
