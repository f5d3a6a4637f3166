"""Tied values, which make a small group's variance too small for a variable's own F."""

import numpy as np

from ascakit._groups import combine
from ascakit._types import Bools, Floats, Ints

_ROUNDING = 1e-9


def _tolerance(values: Floats) -> Floats:
    return np.asarray(_ROUNDING * np.ptp(values, axis=0))


def tied_by_level(values: Floats, levels: Ints) -> Bools:
    """Mark the variables in which two levels or more are tied at medians that no other level has.

    Values that were imputed for each group look so. Shared ties, such as zeros, do not.
    """
    levels, tolerance, count = combine([levels], len(levels)), _tolerance(values), 0
    for level in np.flatnonzero(np.bincount(levels) > 1):
        own = levels == level
        median = np.quantile(values[own], 0.5, axis=0, method="lower")
        if (tied := (np.abs(values[own] - median) <= tolerance).sum(axis=0) > 1).any():
            count += tied & (np.abs(values[~own] - median) > tolerance).all(axis=0)
    return np.broadcast_to(count > 1, values.shape[1])


def rounding_variances(values: Floats) -> Floats:
    """Return ``step^2 / 12`` for variables with ties, and zero for the others (Sheppard 1898).

    The step leads from a tied value to the nearest other one: anything between was recorded as
    one of the two, so no error is known more finely.
    """
    steps = np.diff(np.sort(values, axis=0), axis=0)
    ties = np.pad(steps <= _tolerance(values), [(1, 1), (0, 0)])
    beside_a_tie = (ties[:-2] | ties[2:]) & ~ties[1:-1]
    step = np.where(beside_a_tie, steps, np.inf).min(axis=0)
    return np.where(np.isfinite(step), step**2 / 12, 0)
