"""Weighted least squares for many variables at once, each with weights of its own.

A missing value is a weight of zero. For an orthonormal basis B and a variable's weights W, the
coordinates solve the normal equations ``B'WB z = B'W y``. Their null space is what the observed
rows cannot estimate. `missing/downdates.py` solves the same equations from the complete fit.
"""

from functools import cached_property

import numpy as np

from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Bools, Floats

# The ridge keeps a singular matrix from stopping the batch; its inverse is then huge.
_RIDGE = 1e-13
_SURELY_REGULAR = 1e4
# LAPACK takes one matrix at a time, which is slow for many small ones.
_MOST_SWEPT, _SWEPT_PER_ROW = 12, 8


def pseudo_inverse(matrices: Floats) -> tuple[Floats, Floats]:
    """Invert symmetric matrices with eigenvalues in [0, 1]; also give their null vectors.

    Each matrix gets as many null vectors as any has, some of which are then zero.
    """
    values, vectors = np.linalg.eigh(matrices)
    null = values < NEGLIGIBLE
    inverse = (vectors / np.where(null, np.inf, values)[:, None]) @ vectors.swapaxes(1, 2)
    return inverse, (vectors * null[:, None])[..., : null.sum(axis=1).max(initial=0)]


def _swept(matrices: Floats) -> Floats:
    """Invert positive definite matrices by the sweep operator, on all of them at once."""
    work = np.moveaxis(matrices, 0, -1).copy()
    for i in range(len(work)):
        pivot = np.maximum(work[i, i], NEGLIGIBLE)
        row = work[i] / pivot
        work -= work[i, :, None] * row
        work[i] = work[:, i] = row
        work[i, i] = -1 / pivot
    return np.negative(np.moveaxis(work, -1, 0), order="C")


def invert(matrices: Floats) -> tuple[Floats, Floats]:
    """Return what `pseudo_inverse` does, with an eigendecomposition only where it is needed."""
    count, size, _ = matrices.shape
    if size <= _MOST_SWEPT and count >= _SWEPT_PER_ROW * size:
        inverse = _swept(matrices)
    else:
        inverse = np.asarray(np.linalg.inv(matrices + _RIDGE * np.eye(size)))
        inverse += _RIDGE * inverse @ inverse  # undoes the ridge, to first order
    near_singular = np.abs(np.einsum("ijj->i", inverse)) > _SURELY_REGULAR
    if not near_singular.any():
        return inverse, np.empty((count, size, 0))
    inverse[near_singular], null_vectors = pseudo_inverse(matrices[near_singular])
    null = np.zeros((count, *null_vectors.shape[1:]))
    null[near_singular] = null_vectors
    return inverse, null


class WeightedLeastSquares:
    """The normal equations of some variables.

    Parameters
    ----------
    basis : ndarray
        Samples x k: orthonormal columns, or some of their rows.
    weights : ndarray
        Variables x samples, from 0 to 1. A single row serves all variables.
    """

    def __init__(self, basis: Floats, weights: Floats) -> None:
        self.basis, self.weights = basis, weights
        self._gram = (basis.T * weights[:, None, :]) @ basis

    @cached_property
    def _solution(self) -> tuple[Floats, Floats]:
        return invert(self._gram)

    @property
    def inverse(self) -> Floats:
        """Each variable's pseudo-inverse of ``B'WB``."""
        return self._solution[0]

    @property
    def full_rank(self) -> Bools:
        """Marks the variables whose weights leave no null space."""
        return np.asarray(~self._solution[1].any(axis=(1, 2)))

    @property
    def rank(self) -> Floats:
        """The number of directions that each variable's weights determine."""
        return np.asarray(self.basis.shape[1] - self._solution[1].any(axis=1).sum(axis=1), float)

    @cached_property
    def root(self) -> tuple[Floats, Floats, Floats]:
        """Return R with ``R'R = B'WB``, its pseudo-inverse transposed, and the null space as rows.

        R takes coordinates to a basis that is orthonormal under the weights.
        """
        if self.full_rank.all():
            root = np.asarray(np.linalg.cholesky(self._gram)).swapaxes(1, 2)
            return root, root @ self.inverse, root[:, :0]
        squares, axes = np.linalg.eigh(self._gram)
        axes, null = axes.swapaxes(1, 2), squares[..., None] < NEGLIGIBLE
        lengths = np.sqrt(np.where(null, 1, squares[..., None]))
        return axes * ~null * lengths, axes * ~null / lengths, axes * null

    def regress(self, values: Floats) -> tuple[Floats, Floats]:
        """Fit variables x vectors x samples. Return the coordinates, and the weighted residuals.

        The residuals are multiplied by the roots of the weights, so their squares add up to the
        residual sum of squares.
        """
        weights = self.weights[:, None, :]
        coordinates = (values * weights) @ self.basis @ self.inverse
        return coordinates, (values - coordinates @ self.basis.T) * np.sqrt(weights)
