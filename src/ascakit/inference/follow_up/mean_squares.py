"""Sums of mean squares that have a wanted expectation, for many patterns of gaps at once."""

from dataclasses import dataclass

import numpy as np

from ascakit._types import Bools, Floats
from ascakit.design.ems import matching_weights


@dataclass(frozen=True, eq=False)
class MeanSquare:
    """A mean square, and the coefficient of each random term's variance, then the residuals'."""

    value: Floats
    df: Floats
    expected: Floats


@dataclass(frozen=True, eq=False)
class Error:
    """A sum of mean squares with Satterthwaite's df; NaN where there is none, or it is negative."""

    value: Floats
    df: Floats
    weights: Floats


def estimate(wanted: Floats, squares: list[MeanSquare]) -> Floats:
    """Estimate a sum of multiples of the variances. The estimate may be negative."""
    return np.asarray(_weighted(_weights(wanted, squares, True), squares).sum(axis=1))


def _weights(wanted: Floats, squares: list[MeanSquare], used: Bools | bool) -> Floats:
    """Weigh mean squares so that their sum expects these multiples of the used variances."""
    offered = np.stack([square.expected for square in squares], axis=-1) * np.outer(used, used)
    return matching_weights(offered, wanted * used)


def _weighted(weights: Floats, squares: list[MeanSquare]) -> Floats:
    return np.asarray(weights[..., None] * np.stack([square.value for square in squares], axis=1))


def combination(wanted: Floats, squares: list[MeanSquare], used: Bools | bool = True) -> Error:
    """Add up mean squares to an error that expects these multiples of the used variances.

    `wanted` is patterns x variances, after any leading axes.
    """
    weights = _weights(wanted, squares, used)
    parts, df = _weighted(weights, squares), np.stack([square.df for square in squares], axis=1)
    total, taken = parts.sum(axis=-2), (weights != 0)[..., None]
    total[total < 0] = np.nan
    own_df = np.where(taken, df, np.inf).min(axis=-2)
    if (combined := taken.sum(axis=-2) > 1).any():
        shares = parts / np.where(total > 0, total, np.nan)[..., None, :]
        satterthwaite = 1 / (shares**2 / np.maximum(df, 1)).sum(axis=-2)
        own_df = np.where(combined & (total > 0), satterthwaite, own_df)
    return Error(total, np.where(np.isnan(total), np.nan, own_df), weights)
