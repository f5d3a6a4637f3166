"""The distributions of a GLM, as functions of the linear predictor η.

Arrays are variables x samples. `alpha` is a column of dispersions: a negative binomial count has
the variance ``μ + alpha μ²``, which is Poisson's where alpha is zero.
"""

from abc import ABC, abstractmethod

import numpy as np

from ascakit._types import Floats


class Family(ABC):
    """A distribution with its link."""

    link: str
    measure: str
    """What a difference on the link scale is, once it is divided by log 2."""

    def __init__(self, name: str, *, dispersed: bool = False) -> None:
        self.name, self.dispersed = name, dispersed

    @abstractmethod
    def start(self, y: Floats) -> Floats:
        """Return a finite η near the data."""

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """Invert the link."""

    @abstractmethod
    def log_likelihood(self, y: Floats, eta: Floats, alpha: Floats) -> Floats:
        """Return each variable's log-likelihood, but for terms in y alone."""

    @abstractmethod
    def saturated(self, y: Floats, alpha: Floats) -> Floats:
        """Return the `log_likelihood` of μ = y."""

    @abstractmethod
    def derivatives(self, y: Floats, eta: Floats, alpha: Floats) -> tuple[Floats, Floats]:
        """Return each value's score and observed information, in η."""

    def pearson(self, y: Floats, eta: Floats, alpha: Floats) -> tuple[Floats, Floats]:
        """Return the Pearson residuals ``(y - μ) / sd``, and the working weights."""
        weights = self.derivatives(self.mean(eta), eta, alpha)[1]
        return self.derivatives(y, eta, alpha)[0] / np.sqrt(weights), weights


class Counts(Family):
    """Poisson or negative binomial counts."""

    link, measure = "log", "log2 fold change"

    def start(self, y: Floats) -> Floats:
        """Return ``log(y + 1/2)``."""
        return np.log(y + 0.5)

    def mean(self, eta: Floats) -> Floats:
        """Return ``exp(η)``."""
        return np.exp(eta)

    def log_likelihood(self, y: Floats, eta: Floats, alpha: Floats) -> Floats:
        """Return each variable's log-likelihood, but for ``log y!``."""
        from scipy.special import gammaln

        mu, total = np.exp(eta), np.einsum("ij,ij->i", y, eta)
        over = alpha[:, 0] > 0
        total[~over] -= mu[~over].sum(axis=1)
        y, mu, theta = y[over], mu[over], 1 / alpha[over]
        rising = gammaln(y + theta) - gammaln(theta) - y * np.log(theta)
        total[over] += (rising - (y + theta) * np.log1p(mu / theta)).sum(axis=1)
        return np.asarray(total)

    def saturated(self, y: Floats, alpha: Floats) -> Floats:
        """Return the `log_likelihood` of μ = y."""
        return self.log_likelihood(y, np.log(np.maximum(y, np.finfo(float).tiny)), alpha)

    def derivatives(self, y: Floats, eta: Floats, alpha: Floats) -> tuple[Floats, Floats]:
        """Return ``(y - μ) / (1 + alpha μ)`` and ``μ (1 + alpha y) / (1 + alpha μ)²``."""
        mu = np.exp(eta)
        excess = 1 + alpha * mu
        return (y - mu) / excess, mu * (1 + alpha * y) / excess**2


class Presences(Family):
    """Zeros and ones."""

    link, measure = "logit", "log2 odds ratio"

    def start(self, y: Floats) -> Floats:
        """Return -1 for an absence and 1 for a presence."""
        return 2 * y - 1

    def mean(self, eta: Floats) -> Floats:
        """Return ``1 / (1 + exp(-η))``."""
        return np.asarray(1 / (1 + np.exp(-eta)))

    def log_likelihood(self, y: Floats, eta: Floats, alpha: Floats) -> Floats:
        """Return each variable's log-likelihood."""
        return np.asarray(-np.log1p(np.exp((1 - 2 * y) * eta)).sum(axis=1))

    def saturated(self, y: Floats, alpha: Floats) -> Floats:
        """Return zeros."""
        return np.zeros(len(y))

    def derivatives(self, y: Floats, eta: Floats, alpha: Floats) -> tuple[Floats, Floats]:
        """Return ``y - μ`` and ``μ (1 - μ)``."""
        present, absent = self.mean(eta), self.mean(-eta)
        return y * absent - (1 - y) * present, present * absent


FAMILIES = {
    "negative_binomial": Counts("negative binomial", dispersed=True),
    "poisson": Counts("Poisson"),
    "binomial": Presences("binomial"),
}
