"""What gaps do to the inner products of rows, and the matrices that undo it.

Filled from a model whose residual projector is R, variable j keeps the residuals ``R_j y``, with
``R_j = R - R S_j R`` and ``S_j = pinv(R[m, m])`` at its missing rows m. So noise adds ``R_j`` and
not R to the expected inner products. Where some groups have more gaps the difference does not
average out, and would grow into a bias with the number of variables.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ascakit._linalg import row_squares, without
from ascakit._types import Bools, Floats
from ascakit.factorize.gaps import Patch, patches
from ascakit.inference.resampling.rows import Rows

_MOVED = 1e-7
_NO_VARIANCE = 1e-20
_NOISE_ROUNDS = 2
# A row or a variable that is hardly observed must not magnify the error of an estimate.
_LEAST_SHARE = 0.25


def _scattered(patch: Patch, blocks: Floats, n_rows: int) -> Floats:
    """Add each variable's gaps x gaps block into one rows x rows matrix."""
    places = patch.rows[:, :, None] * n_rows + patch.rows[:, None, :]
    sums = np.bincount(places.ravel(), blocks.ravel(), n_rows**2)
    return np.asarray(sums, dtype=float).reshape(n_rows, n_rows)


@dataclass(frozen=True, eq=False)
class Shortfall:
    """The noise that the residuals of a filled table lack.

    Attributes
    ----------
    gaps : ndarray
    model : ndarray
        The orthonormal basis from which the gaps were filled.
    squares, df : ndarray
        Each variable's residual sum of squares under that model, and its degrees of freedom.
    """

    gaps: Bools
    model: Floats
    squares: Floats
    df: Floats

    @property
    def _variances(self) -> Floats:
        return self.squares / np.maximum(self.df, 1)

    def _patches(self) -> Iterator[Patch]:
        return patches(self.gaps, self.model, int(self.gaps.sum(axis=0).max()))

    def _residual_part(self, matrix: Floats) -> Floats:
        return without(self.model, without(self.model, matrix).T)

    def with_equal_noise(self) -> Floats:
        """Give the residuals what they lost, and take from the fit what the fill added to it."""
        n_rows, variances = len(self.gaps), self._variances
        lost = np.zeros((n_rows, n_rows))
        for patch in self._patches():
            lost += _scattered(patch, patch.matrix() * variances[patch.columns, None, None], n_rows)
        fitted = self.model @ (self.model.T @ lost)
        return np.asarray(lost - fitted - fitted.T)

    def _given(self, covariance: Floats) -> tuple[Floats, float]:
        """Return the loss if each variable's noise has a multiple of this covariance.

        The second result is the sum of those multiples.
        """
        n_rows, shape = len(self.gaps), self._residual_part(covariance)
        whole, lost, twice = shape.trace(), np.zeros_like(shape), np.zeros_like(shape)
        least = _LEAST_SHARE * whole * np.maximum(self.df, 1) / (n_rows - self.model.shape[1])
        multiples = self.squares / whole
        for patch in self._patches():
            columns, inverse = patch.columns, patch.matrix()
            half = patch.solve(shape[patch.rows[:, :, None], patch.rows[:, None, :]])
            left = np.maximum(whole - half.trace(axis1=1, axis2=2), least[columns])
            multiples[columns] = self.squares[columns] / left
            weights = multiples[columns, None, None]
            lost += _scattered(patch, weights * inverse, n_rows)
            twice += _scattered(patch, weights * patch.solve(half.swapaxes(1, 2)), n_rows)
        one_way = lost @ shape
        return self._residual_part(one_way + one_way.T - twice), float(multiples.sum())

    def with_unequal_noise(self, rows: Rows, gram: Floats) -> Floats:
        """Return the loss when each cluster of rows has a covariance of its own.

        Those covariances are the ones that reproduce the diagonal blocks of `gram`, the residuals'
        inner products, once it is corrected. Each round closes most of the distance to them.
        """
        (first, second, _), selection = rows.pairs, rows.take(np.eye(len(gram)))

        def blocks(matrix: Floats) -> Floats:
            return rows.take(rows.take(matrix).T)[first, second]

        lost, size = self.with_equal_noise(), float(self._variances.sum())
        entries, diagonal = (first == second).astype(float), first == second
        lacking = blocks(self._residual_part(lost))[diagonal] / (size * rows.kept)
        seen = np.maximum(1 - lacking, _LEAST_SHARE)
        lost, covariance = self._residual_part(lost), np.zeros((len(selection), len(selection)))
        for _ in range(_NOISE_ROUNDS):
            step = rows.solve(blocks(gram + lost)) / size - entries
            entries = entries + step / np.sqrt(seen[first] * seen[second])
            if rows.reach(entries)[diagonal].sum() <= 0:
                break
            covariance[first, second] = entries
            lost, size = self._given(selection.T @ covariance @ selection)
        return lost


def _flip_variance(rows: Rows, residuals: Floats, term: Floats) -> float:
    """Add up, over variables, the variance of a term's cross-products when clusters flip signs.

    `residuals` is rows x variables, and `term` is rows x (variables or 1) x df.
    """
    if residuals.size == 0:
        return 0.0
    taken = rows.take(term.reshape(len(term), -1)).reshape(-1, *term.shape[1:])
    parts = np.add.reduceat(rows.take(residuals)[:, :, None] * taken, rows.starts).swapaxes(0, 1)
    together, own = parts.swapaxes(1, 2) @ parts, np.square(parts).sum(axis=2)
    return float(np.vdot(together, together) - np.vdot(own, own))


def null_spread(rows: Rows, gaps: Bools, model: Floats, term: Floats, residuals: Floats) -> float:
    """Return the factor by which gaps change the spread of the robust statistic.

    Its sign flips weigh the residuals by the term's basis H, as for complete data. In truth an
    observed value also stands in for the missing ones of its cell, and has the weight ``R_j H``.
    """
    residuals, kept = residuals / np.abs(residuals).max(), 1 - row_squares(model)
    assumed = actual = _flip_variance(rows, residuals[:, ~gaps.any(axis=0)], term[:, None])
    for patch in patches(gaps, model, extra=len(gaps) * (term.shape[1] + model.shape[1])):
        own, moved = residuals[:, patch.columns], patch.solve(term[patch.rows])
        assumed += _flip_variance(rows, own, term[:, None])
        if not rows.clustered:  # fewer rows fit the model, so less of their noise is left
            lost = patch.added_leverage(model) / np.maximum(kept, _MOVED)
            own = own / np.sqrt(np.maximum(1 - lost.T, _LEAST_SHARE))
        weights = term + model @ (patch.basis.swapaxes(1, 2) @ moved)
        weights[np.arange(len(weights))[:, None], patch.rows] = 0
        actual += _flip_variance(rows, own, weights.swapaxes(0, 1))
    return float(np.sqrt(actual / assumed)) if min(actual, assumed) > _NO_VARIANCE else 1.0


def _unknown_means(moves: Floats, *, intercept: bool) -> Bools:
    """Mark the units whose means can be moved without changing the fit to any observed value."""
    unknown = np.asarray((np.abs(moves) > _MOVED).any(axis=2))
    if not (intercept and unknown.any()):
        return unknown
    # A shift of all units alike, as when one visit is missing throughout, spoils no comparison.
    apart = (np.abs(moves - np.median(moves, axis=1, keepdims=True)) > _MOVED).any(axis=2)
    return np.where((apart.sum(axis=1) < unknown.sum(axis=1))[:, None], apart, unknown)


def unit_gaps(
    gaps: Bools, model: Floats, means: Floats, variances: Floats, *, intercept: bool
) -> tuple[Bools, Floats]:
    """Return where units have no mean, and the noise that gaps add to the other units' means.

    `means` maps the model's coordinates to the units.
    """
    n_units = len(means)
    unknown, added = np.zeros((n_units, gaps.shape[1]), dtype=bool), np.zeros((n_units, n_units))
    scaled = means / np.abs(means).max()
    for patch in patches(gaps, model, n_units):
        absent = _unknown_means(scaled @ patch.blind, intercept=intercept)
        unknown[:, patch.columns] = absent.T
        reach = (patch.basis @ means.T) * ~absent[:, None]
        weighted = patch.solve(reach) * variances[patch.columns, None, None]
        added += reach.reshape(-1, n_units).T @ weighted.reshape(-1, n_units)
    return unknown, added
