"""Maximum likelihood for many GLMs with one design, by iteratively reweighted least squares.

Each variable has ``η = offset + B z``, for an orthonormal basis B. Steps are Newton's, in z and in
the logarithm of the dispersion, and are halved until the likelihood rises. Where a level has only
zeros z diverges, but the likelihood converges, and so does the fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ascakit._groups import spans
from ascakit._types import Floats
from ascakit.factorize.glm.families import Family
from ascakit.factorize.weighted_least_squares import WeightedLeastSquares

_MOST_STEPS, _MOST_HALVINGS, _LEAST_GAIN = 500, 30, 1e-8
_LARGEST_ETA = 100
_DISPERSIONS = 1e-6, 1e4
_LONGEST_LOG_STEP = 2
_CHUNK_ENTRIES, _CHUNK_PRODUCTS = 1 << 14, 1 << 19


@dataclass(frozen=True, eq=False)
class Estimates:
    """Each variable's `coordinates`, its dispersion as a column, and its log-likelihood."""

    coordinates: Floats
    alpha: Floats
    log_likelihood: Floats


def _trigamma(x: Floats) -> Floats:
    """Approximate it closely enough for a Newton step, many times faster than SciPy does."""
    z = 1 / (x + 2)
    return 1 / x**2 + 1 / (x + 1) ** 2 + z * (1 + z * (1 / 2 + z / 6))


def _dispersion_derivatives(y: Floats, mu: Floats, alpha: Floats) -> tuple[Floats, Floats]:
    """Return the score and the observed information of log alpha, as columns."""
    from scipy.special import digamma

    theta = 1 / alpha
    both, ratio = y + theta, (y - mu) / (theta + mu)
    first = digamma(both) - digamma(theta) - np.log1p(mu * alpha) - ratio
    second = _trigamma(both) - _trigamma(theta) + (mu * alpha + ratio) / (theta + mu)
    score = -theta * first.sum(axis=1, keepdims=True)
    return score, score - theta**2 * second.sum(axis=1, keepdims=True)


def _dispersion_step(alpha: Floats, score: Floats, information: Floats) -> Floats:
    """Return a step in log alpha that goes uphill, and stays within its bounds."""
    step = score / np.maximum(information, np.abs(score) / _LONGEST_LOG_STEP + _LEAST_GAIN**2)
    return np.asarray(np.log(np.clip(alpha * np.exp(step), *_DISPERSIONS) / alpha))


@dataclass(frozen=True, eq=False)
class GLM:
    """A model for any table of samples x variables.

    Attributes
    ----------
    family : Family
    basis : ndarray
        Samples x k, orthonormal.
    offset : ndarray
        For each sample, on the link scale.
    ridge : float
        ``ridge z² / 2`` is taken off the log-likelihood for each coordinate but the first.
    """

    family: Family
    basis: Floats
    offset: Floats
    ridge: float = 0.0

    def chunks(self, values: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield some columns, and their values as variables x samples."""
        size = min(_CHUNK_ENTRIES // len(values), _CHUNK_PRODUCTS // self.basis.size)
        for columns in spans(values.shape[1], max(size, 1)):
            yield columns, np.ascontiguousarray(values[:, columns].T)

    def fit(self, values: Floats, alpha: Floats | None = None) -> Estimates:
        """Fit every variable. Dispersions are estimated too, unless they are given."""
        parts = [
            self._fit_chunk(y, None if alpha is None else alpha[columns])
            for columns, y in self.chunks(values)
        ]
        return Estimates(*map(np.concatenate, zip(*parts, strict=True)))

    def pearson(self, values: Floats, fit: Estimates) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield some columns, with Pearson residuals and working weights as samples x variables."""
        for columns, y in self.chunks(values):
            eta = self._eta(fit.coordinates[columns])
            residuals, weights = self.family.pearson(y, eta, fit.alpha[columns])
            yield columns, residuals.T, weights.T

    def _fit_chunk(self, y: Floats, alpha: Floats | None) -> tuple[Floats, Floats, Floats]:
        start = (self.family.start(y) - self.offset) @ self.basis
        fit = self._climb(y, start, np.zeros((len(y), 1)) if alpha is None else alpha)
        if alpha is None and self.family.dispersed:
            # The likelihood can peak both at Poisson's boundary and inside it.
            inside = self._climb(y, start, np.ones((len(y), 1)), free=True)
            better = (inside[2] > fit[2]) & (inside[1][:, 0] > 2 * _DISPERSIONS[0])
            for kept, other in zip(fit, inside, strict=True):
                kept[better] = other[better]
        return fit

    def _eta(self, z: Floats) -> Floats:
        return np.clip(z @ self.basis.T + self.offset, -_LARGEST_ETA, _LARGEST_ETA)

    def _objective(self, y: Floats, z: Floats, alpha: Floats) -> Floats:
        penalty = self.ridge / 2 * np.square(z[:, 1:]).sum(axis=1)
        return np.asarray(self.family.log_likelihood(y, self._eta(z), alpha) - penalty)

    def _newton(
        self, y: Floats, z: Floats, alpha: Floats, *, free: bool
    ) -> tuple[Floats, Floats, Floats]:
        """Return the steps in z and in log alpha, and twice the gain that they promise."""
        eta, basis = self._eta(z), self.basis
        scores, weights = self.family.derivatives(y, eta, alpha)
        gradient = scores @ basis
        if self.ridge:  # as rows of pseudo-data
            gradient[:, 1:] -= self.ridge * z[:, 1:]
            basis = np.vstack([basis, np.eye(z.shape[1])[1:]])
            weights = np.hstack([weights, np.full_like(z[:, 1:], self.ridge)])
        largest = weights.max(axis=1, keepdims=True)
        inverse = WeightedLeastSquares(basis, weights / largest).inverse / largest[..., None]
        step = np.einsum("ijk,ik->ij", inverse, gradient)
        gain = (gradient * step).sum(axis=1)
        if not free:
            return step, np.zeros_like(alpha), gain
        # z is profiled out. Separate steps zigzag in rare variables, where z and alpha are coupled.
        mu = self.family.mean(eta)
        score, information = _dispersion_derivatives(y, mu, alpha)
        coupling = (scores * alpha * mu / (1 + alpha * mu)) @ self.basis
        shift = np.einsum("ijk,ik->ij", inverse, coupling)
        score -= (shift * gradient).sum(axis=1, keepdims=True)
        information -= (shift * coupling).sum(axis=1, keepdims=True)
        log_step = _dispersion_step(alpha, score, information)
        return step - shift * log_step, log_step, gain + (score * log_step)[:, 0]

    def _climb(
        self, y: Floats, z: Floats, alpha: Floats, *, free: bool = False
    ) -> tuple[Floats, Floats, Floats]:
        z, alpha = z.copy(), alpha.copy()
        height, active = self._objective(y, z, alpha), np.arange(len(y))
        for _ in range(_MOST_STEPS):
            step, log_step, gain = self._newton(y[active], z[active], alpha[active], free=free)
            risen, trying = np.zeros(len(active), dtype=bool), np.arange(len(active))
            for length in 0.5 ** np.arange(_MOST_HALVINGS):
                if not len(trying := trying[length * gain[trying] > _LEAST_GAIN]):
                    break
                rows = active[trying]
                new_z = z[rows] + length * step[trying]
                new_alpha = alpha[rows] * np.exp(length * log_step[trying])
                new_height = self._objective(y[rows], new_z, new_alpha)
                up = new_height > height[rows]
                rows, risen[trying[up]], trying = rows[up], True, trying[~up]
                z[rows], alpha[rows], height[rows] = new_z[up], new_alpha[up], new_height[up]
            if not len(active := active[risen]):
                return z, alpha, height
        raise FloatingPointError(
            f"The {self.family.name} model did not converge. Check the offset, which is on the "
            f"{self.family.link} scale, or drop the rarest variables."
        )
