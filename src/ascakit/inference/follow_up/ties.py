"""Tied values, which make a small group's variance too small for a variable's own F."""

import numpy as np

from ascakit._groups import combine
from ascakit._types import Bools, Floats, Ints
from ascakit.inference.resampling.corrections.ties import tie_tolerance


def tied_by_level(values: Floats, levels: Ints) -> Bools:
    """Mark the variables in which two levels or more are tied at medians that no other level has.

    Values that were imputed for each group look so. Shared ties, such as zeros, do not.
    """
    levels, tolerance, count = combine([levels], len(levels)), tie_tolerance(values), 0
    for level in np.flatnonzero(np.bincount(levels) > 1):
        own = levels == level
        median = np.quantile(values[own], 0.5, axis=0, method="lower")
        if (tied := (np.abs(values[own] - median) <= tolerance).sum(axis=0) > 1).any():
            count += tied & (np.abs(values[~own] - median) > tolerance).all(axis=0)
    return np.broadcast_to(count > 1, values.shape[1])
