"""Inverting many small symmetric matrices at once, of which some may be singular."""

import numpy as np

from ascakit._types import Floats

_SINGULAR = 1e-9
# The nudge keeps a singular matrix from stopping the batch; its inverse is then huge.
_NUDGE = 1e-13
_SURELY_REGULAR = 1e4
# LAPACK takes one matrix at a time, which is slow for many small ones.
_MOST_SWEPT, _SWEPT_PER_ROW = 12, 8


def pseudo_inverse(matrices: Floats) -> tuple[Floats, Floats]:
    """Invert symmetric matrices with eigenvalues in [0, 1]; also give their null vectors.

    Each matrix gets as many null vectors as any has, some of which are then zero.
    """
    values, vectors = np.linalg.eigh(matrices)
    null = values < _SINGULAR
    inverse = (vectors / np.where(null, np.inf, values)[:, None]) @ vectors.swapaxes(1, 2)
    return inverse, (vectors * null[:, None])[..., : null.sum(axis=1).max(initial=0)]


def _swept(matrices: Floats) -> Floats:
    """Invert positive definite matrices by Gauss-Jordan steps on all of them at once."""
    work = np.moveaxis(matrices, 0, -1).copy()
    for i in range(len(work)):
        pivot = np.maximum(work[i, i], _SINGULAR)
        row = work[i] / pivot
        work -= work[i, :, None] * row
        work[i] = work[:, i] = row
        work[i, i] = -1 / pivot
    return np.negative(np.moveaxis(work, -1, 0), order="C")


def invert(matrices: Floats) -> tuple[Floats, Floats]:
    """Do as `pseudo_inverse` does, but spare regular matrices the eigenvectors."""
    count, size, _ = matrices.shape
    if size <= _MOST_SWEPT and count >= _SWEPT_PER_ROW * size:
        inverse = _swept(matrices)
    else:
        inverse = np.asarray(np.linalg.inv(matrices + _NUDGE * np.eye(size)))
        inverse += _NUDGE * inverse @ inverse  # undoes the nudge, to first order
    doubtful = np.abs(np.einsum("ijj->i", inverse)) > _SURELY_REGULAR
    if not doubtful.any():
        return inverse, np.empty((count, size, 0))
    inverse[doubtful], found = pseudo_inverse(matrices[doubtful])
    null = np.zeros((count, *found.shape[1:]))
    null[doubtful] = found
    return inverse, null
