"""Linear discriminant analysis of component scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._groups import indicator
from ascakit._linalg import transposed
from ascakit._types import Floats, Ints

# Keeps the pooled covariance invertible where the scores separate the classes perfectly.
_RIDGE = 1e-12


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
        pooled = (within @ transposed(within) + ridge) / len(classes)
        return cls(means, np.linalg.inv(np.linalg.cholesky(pooled)), sizes)

    @classmethod
    def of_summary(cls, scores: Floats, classes: Ints, weights: Floats) -> Self:
        """Fit a few points with the class means and pooled covariance of a summary."""
        members = indicator(classes) * weights[:, None]
        sizes = np.square(members).sum(axis=0)
        means = scores @ (members / sizes)
        codes = np.r_[np.arange(len(sizes)), np.zeros(2 * len(classes), np.intp)]
        within = (scores - means @ members.T) * np.sqrt(len(codes) / (2 * sizes.sum()))
        points = np.concatenate([means, means[..., :1] + within, means[..., :1] - within], axis=-1)
        return replace(cls.fit(points, codes), sizes=sizes)

    @cached_property
    def _white_means(self) -> Floats:
        return self.whitening @ self.means

    def classify(self, scores: Floats) -> Ints:
        """Return each sample's class by the first 1, 2, ... components, as counts x samples."""
        differences = (self.whitening @ scores)[..., None] - self._white_means[..., None, :]
        distances = np.square(differences).cumsum(axis=-3) - 2 * np.log(self.sizes)
        return np.asarray(distances.argmin(axis=-1))

    def axes(self) -> tuple[Floats, Floats]:
        """Return one problem's discriminant axes, as rows, and their between-class squares."""
        left, singular, _ = np.linalg.svd(self._white_means * np.sqrt(self.sizes), False)
        nonzero = np.flatnonzero(singular > 1e-8 * singular[0])[: len(self.sizes) - 1]
        return left[:, nonzero].T @ self.whitening, singular[nonzero] ** 2
