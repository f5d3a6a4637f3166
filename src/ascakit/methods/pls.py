"""Partial least squares regression, of one data set or of a stack of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ascakit._linalg import transposed
from ascakit._tolerances import ZERO_SS_AFTER_STEPS
from ascakit._types import Floats


def squares(matrices: Floats) -> Floats:
    """Return the sum of squares of each matrix of a stack."""
    return np.asarray(np.einsum("...ij,...ij->...", matrices, matrices))


def _inverse(values: Floats) -> Floats:
    return np.asarray(1 / np.where(values > 0, values, np.inf))


def _leading_row(covariance: Floats) -> Floats:
    """Return the first right singular vector times its singular value, as a row."""
    if covariance.shape[-2] == 1:
        return covariance
    return np.asarray(
        transposed(np.linalg.eigh(covariance @ transposed(covariance))[1][..., -1:]) @ covariance
    )


@dataclass(frozen=True, eq=False)
class PLS:
    """A PLS regression. Each attribute has a row for each component.

    Components that the data do not have are zero.

    Attributes
    ----------
    weights : ndarray
        Of unit length; they apply to the deflated predictors.
    rotations : ndarray
        They give the same scores from the predictors as they are.
    scores, loadings, target_loadings : ndarray
    """

    weights: Floats
    rotations: Floats
    scores: Floats
    loadings: Floats
    target_loadings: Floats

    @classmethod
    def fit(
        cls, predictors: Floats, targets: Floats, count: int, axes: Floats | None = None
    ) -> Self:
        """Fit centred data, deflating only their covariance (Dayal & MacGregor 1997).

        With `axes`, as rows, those are the weights. The first a components are then the
        least-squares regression on the projections on the first a axes.
        """
        *stack, n_rows, width = predictors.shape
        weights, rotations, loadings = np.zeros((3, *stack, count, width))
        scores = np.zeros((*stack, count, n_rows))
        target_loadings = np.zeros((*stack, count, targets.shape[-1]))
        covariance = transposed(targets) @ predictors
        # With targets in the units of the data, the covariance's square could overflow.
        per_unit = _inverse(np.abs(covariance).max(axis=(-2, -1), keepdims=True))
        rounding = ZERO_SS_AFTER_STEPS * squares(covariance * per_unit)
        for a in range(count):
            if axes is None:
                weight = _leading_row(covariance * per_unit)
                size = squares(weight)
                weight = weight * np.sqrt(_inverse(size * (size > rounding)))[..., None, None]
            else:
                weight = axes[..., a : a + 1, :]
            rotation = weight - (weight @ transposed(loadings[..., :a, :])) @ rotations[..., :a, :]
            score = rotation @ transposed(predictors)
            inverse, explained = _inverse(squares(score))[..., None, None], score @ targets
            loading = (score @ predictors) * inverse
            covariance = covariance - transposed(explained) * loading
            row = np.s_[..., a : a + 1, :]
            weights[row], rotations[row], scores[row] = weight, rotation, score
            loadings[row], target_loadings[row] = loading, explained * inverse
        return cls(weights, rotations, scores, loadings, target_loadings)

    def ss(self, loadings: Floats) -> Floats:
        """Return each component's sum of squares in the table that has these loadings."""
        return np.asarray(np.square(self.scores).sum(axis=-1) * np.square(loadings).sum(axis=-1))
