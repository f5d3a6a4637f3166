"""Each variable's error as a combination of mean squares, with Satterthwaite's (1946) df."""

from dataclasses import dataclass

import numpy as np

from ascakit._types import Bools, Floats
from ascakit.design.ems import matching_weights


@dataclass(frozen=True, eq=False)
class MeanSquare:
    """A mean square, its df, and the coefficients of the variance components in its expectation."""

    value: Floats
    df: Floats
    expected: Floats


@dataclass(frozen=True, eq=False)
class CombinedError:
    """A sum of mean squares with Satterthwaite's df; NaN where there is none, or it is negative."""

    value: Floats
    df: Floats
    weights: Floats


def moment_estimate(wanted: Floats, squares: list[MeanSquare]) -> Floats:
    """Estimate a linear combination of the variance components. The estimate may be negative."""
    return np.asarray(_weighted(_weights(wanted, squares, True), squares).sum(axis=1))


def _weights(wanted: Floats, squares: list[MeanSquare], used: Bools | bool) -> Floats:
    """Solve for w such that ``sum(w E[MS])`` has the `wanted` multiples of the `used` variances."""
    expectations = np.stack([square.expected for square in squares], axis=-1) * np.outer(used, used)
    return matching_weights(expectations, wanted * used)


def _weighted(weights: Floats, squares: list[MeanSquare]) -> Floats:
    return np.asarray(weights[..., None] * np.stack([square.value for square in squares], axis=1))


def satterthwaite(
    wanted: Floats, squares: list[MeanSquare], used: Bools | bool = True
) -> CombinedError:
    """Return the error ``sum(w MS)`` whose expectation has the `wanted` variance components.

    Its df are ``sum(w MS)² / sum((w MS)² / df)``. `wanted` is patterns x variances, after any
    leading axes.
    """
    weights = _weights(wanted, squares, used)
    summands, df = _weighted(weights, squares), np.stack([square.df for square in squares], axis=1)
    total, included = summands.sum(axis=-2), (weights != 0)[..., None]
    total[total < 0] = np.nan
    error_df = np.where(included, df, np.inf).min(axis=-2)
    if (combined := included.sum(axis=-2) > 1).any():
        shares = summands / np.where(total > 0, total, np.nan)[..., None, :]
        combined_df = 1 / (shares**2 / np.maximum(df, 1)).sum(axis=-2)
        error_df = np.where(combined & (total > 0), combined_df, error_df)
    return CombinedError(total, np.where(np.isnan(total), np.nan, error_df), weights)
