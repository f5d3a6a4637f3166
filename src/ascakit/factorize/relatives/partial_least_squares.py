"""PLS2 and linear discriminant analysis. Leading axes hold problems that are solved at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._groups import indicator
from ascakit._linalg import flipped
from ascakit._types import Floats, Ints

# A squared covariance this small beside the first component's is rounding.
_EXHAUSTED = 1e-24
# Keeps the pooled covariance invertible where the scores separate the classes perfectly.
_RIDGE = 1e-12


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
        flipped(np.linalg.eigh(covariance @ flipped(covariance))[1][..., -1:]) @ covariance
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
    def fit(cls, predictors: Floats, targets: Floats, count: int) -> Self:
        """Fit centred data, deflating only their covariance (Dayal & MacGregor 1997)."""
        *stack, n_rows, width = predictors.shape
        weights, rotations, loadings = np.zeros((3, *stack, count, width))
        scores = np.zeros((*stack, count, n_rows))
        target_loadings = np.zeros((*stack, count, targets.shape[-1]))
        covariance = flipped(targets) @ predictors
        # With targets in the units of the data, the covariance's square could overflow.
        per_unit = _inverse(np.abs(covariance).max(axis=(-2, -1), keepdims=True))
        rounding = _EXHAUSTED * squares(covariance * per_unit)
        for a in range(count):
            weight = _leading_row(covariance * per_unit)
            size = squares(weight)
            weight = weight * np.sqrt(_inverse(size * (size > rounding)))[..., None, None]
            rotation = weight - (weight @ flipped(loadings[..., :a, :])) @ rotations[..., :a, :]
            score = rotation @ flipped(predictors)
            inverse, explained = _inverse(squares(score))[..., None, None], score @ targets
            loading = (score @ predictors) * inverse
            covariance = covariance - flipped(explained) * loading
            own = np.s_[..., a : a + 1, :]
            weights[own], rotations[own], scores[own] = weight, rotation, score
            loadings[own], target_loadings[own] = loading, explained * inverse
        return cls(weights, rotations, scores, loadings, target_loadings)

    def ss(self, loadings: Floats) -> Floats:
        """Return each component's sum of squares in the table that has these loadings."""
        return np.asarray(np.square(self.scores).sum(axis=-1) * np.square(loadings).sum(axis=-1))


@dataclass(frozen=True, eq=False)
class LDA:
    """Linear discriminant analysis with a pooled covariance, and the classes' shares as priors.

    The covariance is the maximum-likelihood one, divided by the number of samples.

    Attributes
    ----------
    means : ndarray
        Components x classes.
    whitening : ndarray
        Lower triangular, so that its first rows whiten the first components on their own.
    sizes : ndarray
        The number of samples in each class.
    """

    means: Floats
    whitening: Floats
    sizes: Floats

    @classmethod
    def fit(cls, scores: Floats, classes: Ints) -> Self:
        """Fit centred scores, components x samples. Every class must occur."""
        members = indicator(classes)
        sizes = members.sum(axis=0)
        means = scores @ (members / sizes)
        within = scores - means @ members.T
        total = np.square(scores).sum(axis=-1)
        ridge = np.where(total > 0, _RIDGE * total, 1)[..., None] * np.eye(total.shape[-1])
        pooled = (within @ flipped(within) + ridge) / len(classes)
        return cls(means, np.linalg.inv(np.linalg.cholesky(pooled)), sizes)

    @cached_property
    def _white_means(self) -> Floats:
        return self.whitening @ self.means

    def classify(self, scores: Floats) -> Ints:
        """Return each sample's class by the first 1, 2, ... components, as counts x samples."""
        gaps = (self.whitening @ scores)[..., None] - self._white_means[..., None, :]
        distances = np.square(gaps).cumsum(axis=-3) - 2 * np.log(self.sizes)
        return np.asarray(distances.argmin(axis=-1))

    def axes(self) -> tuple[Floats, Floats]:
        """Return one problem's discriminant axes, as rows, and their between-class squares."""
        left, singular, _ = np.linalg.svd(self._white_means * np.sqrt(self.sizes), False)
        kept = np.flatnonzero(singular > 1e-8 * singular[0])[: len(self.sizes) - 1]
        return left[:, kept].T @ self.whitening, singular[kept] ** 2
