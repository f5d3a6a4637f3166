"""The rank transform, which also places new samples among the training samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._types import Floats
from ascakit.design import Design
from ascakit.preprocess.columns import by_columns
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.step import Step


def _midranks(ordered: Floats) -> Floats:
    """Rank the entries of each sorted row, with ties averaged."""
    starts = np.ones(ordered.shape, dtype=bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=starts[:, 1:])
    places = np.broadcast_to(np.arange(1.0, ordered.shape[1] + 1), ordered.shape)
    if starts.all():
        return places
    sizes = np.diff(np.flatnonzero(starts), append=ordered.size)
    return np.repeat(places[starts] + (sizes - 1) / 2, sizes).reshape(ordered.shape)


def _training_ranks(values: Floats) -> Floats:
    rows = np.ascontiguousarray(values.T)
    order = rows.argsort() + np.arange(0, rows.size, len(values))[:, None]
    ranks = np.empty(rows.size)
    ranks[order] = _midranks(rows.take(order))
    return ranks.reshape(rows.shape).T


def _count_below(ordered: Floats, values: Floats) -> Any:
    """Do `searchsorted` in every column at once."""
    count, size = np.zeros(values.shape, dtype=np.intp), len(ordered)
    for bit in reversed(range(size.bit_length())):
        further = np.minimum(count + (1 << bit), size)
        count = np.where(np.take_along_axis(ordered, further - 1, 0) < values, further, count)
    return count


def _interpolated_ranks(values: Floats, training: Floats) -> Floats:
    ordered = np.sort(training, axis=0)
    values, knots = np.clip(values, ordered[0], ordered[-1]), (ordered, _midranks(ordered.T).T)
    above = _count_below(ordered, values)
    high, high_rank = (np.take_along_axis(knot, above, 0) for knot in knots)
    low, low_rank = (np.take_along_axis(knot, np.maximum(above - 1, 0), 0) for knot in knots)
    fraction_below = (high - values) / np.where(high > low, high - low, 1)
    return np.asarray(high_rank - fraction_below * (high_rank - low_rank))


@dataclass(frozen=True)
class Rank(Step):
    """Replace each variable by its ranks, with ties averaged: ``"rank"``.

    A new value is interpolated between the training values' ranks, and stays within them.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
    """

    wording = "rank-transformed"
    takes_gaps = False

    def learn(self, block: Responses, design: Design) -> Floats:
        """Return the training values."""
        return block.values

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the ranks."""
        if np.array_equal(block.values, learned):
            return by_columns(_training_ranks, learned)
        return by_columns(_interpolated_ranks, block.values, learned)
