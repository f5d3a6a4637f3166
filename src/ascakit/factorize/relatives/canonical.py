"""Canonical variates: the directions in which an effect is largest beside its error."""

from dataclasses import dataclass

import numpy as np

from ascakit._linalg import column_squares, row_products, row_squares, squared_norm
from ascakit._types import Floats
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.svd import principal_axes, signs

CRITERIA = ("wilks", "pillai", "hotelling_lawley", "roy")
TARGETS = ("diagonal", "scalar")

# Both are shares of a sum of squares.
_ROUNDING = 1e-26
_COLLINEAR = 1e-16


@dataclass(frozen=True, eq=False)
class Variates:
    """The solutions of ``B v = eigenvalue * W v``, for W shrunk towards a target.

    `weights` is variables x variates, with ``v' W v`` equal to the error's degrees of freedom.
    `rank` is the number of independent variables in the error.
    """

    eigenvalues: Floats
    weights: Floats
    shrinkage: float
    rank: int


def criteria(eigenvalues: Floats) -> dict[str, Floats]:
    """Return the four statistics of MANOVA from eigenvalues along the last axis."""
    left = 1 / (1 + eigenvalues)
    return {
        "wilks": left.prod(axis=-1),
        "pillai": (eigenvalues * left).sum(axis=-1),
        "hotelling_lawley": eigenvalues.sum(axis=-1),
        "roy": eigenvalues.max(axis=-1, initial=0),
    }


def ledoit_wolf(standardised: Floats) -> float:
    """Estimate how far correlations should shrink to zero, from the smaller cross-product."""
    n_rows, width = standardised.shape
    narrow = standardised.T if n_rows > width else standardised
    squares = np.square(standardised)
    whole = squared_norm(row_products(narrow))
    correlations = whole - squared_norm(squares.sum(axis=0))
    if correlations <= 1e-12 * whole:
        return 1.0
    products = squared_norm(row_squares(standardised)) - squared_norm(squares)
    return float(np.clip((n_rows * products / correlations - 1) / (n_rows - 1), 0, 1))


def varying(data: Decomposition, squares: Floats) -> Floats:
    """Return each variable's sum of squares, or infinity where rounding alone could give it."""
    whole = column_squares(data.coordinates) + column_squares(data.residuals)
    return np.where(squares > _ROUNDING * whole, squares, np.inf)


def canonical_variates(
    data: Decomposition, basis: Floats, shrinkage: float | None, target: str
) -> Variates | None:
    """Set the effect in an orthonormal subspace against the residuals; None if they are singular.

    A `shrinkage` of None is estimated. Constant variables count for nothing.
    """
    effect, error_df = basis.T @ data.coordinates, data.space.residual_df
    within = column_squares(data.residuals)
    total = varying(data, within + column_squares(effect))
    lengths = np.sqrt(np.maximum(within, _COLLINEAR * total))
    error, live = data.residuals / lengths, np.isfinite(total)
    if not error.any():
        return None
    weight = ledoit_wolf(error) if shrinkage is None else shrinkage
    if target == "scalar" and weight:
        lengths = np.where(live, np.sqrt(within.mean()), np.inf)
        error = data.residuals / lengths
    effect = effect / lengths
    squares, axes = principal_axes(error, min(error_df, len(lengths)), _COLLINEAR * live.sum())

    def whiten(rows: Floats) -> Floats:
        inside = rows @ axes
        scaled: Floats = (inside / np.sqrt((1 - weight) * squares + weight)) @ axes.T
        return scaled + (rows - inside @ axes.T) / np.sqrt(weight) if weight else scaled

    outside = squared_norm(effect - effect @ axes @ axes.T)
    if not weight and outside > 1e-12 * (squared_norm(effect) + live.sum()):
        return None
    count = min(len(effect), int(live.sum()) if weight else len(squares))
    eigenvalues, directions = principal_axes(whiten(effect), count, _ROUNDING)
    weights = (whiten(directions.T) * np.sqrt(error_df) / lengths).T
    return Variates(eigenvalues, weights * signs(weights), weight, len(squares))
