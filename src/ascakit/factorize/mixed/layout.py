"""The design of a mixed model in the units that the solvers work in.

The fixed columns are orthonormal, and each random term's columns are orthonormal within an
average level. So no tolerance depends on the user's units, and a relative variance of 1 is
where a term starts to matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ascakit._groups import group_sums
from ascakit._types import Bools, Floats, Ints
from ascakit.factorize.weighted_least_squares import WeightedLeastSquares

# Beyond this ratio to the residual variance, rounding hides the residual.
LARGEST_RATIO = 1e11
_SINGULAR = 1e-11


@dataclass(frozen=True)
class RandomTerm:
    """Effects that vary between the levels of a grouping.

    Attributes
    ----------
    codes : ndarray of int, shape (n,)
        Each sample's level, from 0. A level without samples gets effects of zero.
    columns : ndarray, shape (n, q), optional
        What the q effects of a level multiply. The default is an intercept.
    groups : sequence of int, optional
        A number for each effect. Those with different numbers are independent. By default the
        covariance is free.
    """

    codes: Ints
    columns: Floats | None = None
    groups: Sequence[int] | None = None

    def independent_parts(self) -> list[tuple[Ints, "RandomTerm"]]:
        """Split it into terms with a free covariance, each with the places of its effects."""
        columns = (
            np.ones((len(self.codes), 1)) if self.columns is None else np.asarray(self.columns)
        )
        groups = np.zeros(columns.shape[1]) if self.groups is None else np.asarray(self.groups)
        places = (np.flatnonzero(groups == group) for group in np.unique(groups))
        return [(place, RandomTerm(self.codes, columns[:, place])) for place in places]


class Term(NamedTuple):
    """A random term whose `columns` are the user's columns times `whitener`."""

    codes: Ints
    columns: Floats
    whitener: Floats
    n_levels: int

    @property
    def width(self) -> int:
        """The number of effects in each level."""
        return len(self.whitener)

    def sums(self, values: Floats) -> Floats:
        """Return Z' values, as levels x width x the other axes of `values`."""
        products = self.columns[:, :, None] * values.reshape(len(values), 1, -1)
        sums = np.zeros((self.n_levels, products[0].size))
        sums[: self.codes.max() + 1] = group_sums(products.reshape(len(values), -1), self.codes)
        return sums.reshape(self.n_levels, self.width, *values.shape[1:])

    def matrix(self) -> Floats:
        """Return the random-effects design matrix Z, with each level's columns together."""
        Z = np.zeros((len(self.codes), self.n_levels, self.width))
        Z[np.arange(len(Z)), self.codes] = self.columns
        return Z.reshape(len(Z), -1)


class Solution(NamedTuple):
    """What a solver finds, variables first. Covariances are relative to the residual's."""

    covariances: list[Floats]
    blups: list[Floats]
    effective_dimensions: Floats
    coefficients: Floats
    penalized_ss: Floats
    log_determinant: Floats
    converged: Bools


def whitened(term: RandomTerm) -> Term:
    """Give one of the `independent_parts` of a term standard units."""
    codes = np.asarray(term.codes)
    basis, triangle = np.linalg.qr(np.asarray(term.columns, float))
    size = np.sqrt(len(np.unique(codes)))
    return Term(codes, basis * size, np.linalg.inv(triangle) * size, int(codes.max()) + 1)


def identified(samples: WeightedLeastSquares, terms: Sequence[Term]) -> Bools:
    """Tell whether the samples determine every fixed effect, variance and covariance.

    The variances are determined if the n x n matrices that they multiply stay independent
    once the fixed effects are projected out. Their products with a few probe vectors
    show this without forming them.
    """
    n_patterns, n = samples.weights.shape
    n_probes = 1 + max((term.width for term in terms), default=0)
    vectors = np.sin(np.arange(1.0, n_probes * n + 1) ** 2).reshape(1, n_probes, n)
    probes = samples.regress(vectors)[1]
    images = [probes]
    for term in terms:
        sums, columns = term.sums(probes.T)[term.codes].T, term.columns.T
        for i, j in zip(*np.triu_indices(term.width), strict=True):
            images.append(sums[:, :, i] * columns[j] + sums[:, :, j] * columns[i])
    stacked = np.stack(images, axis=1)
    lengths = np.sqrt(np.einsum("vipn,vipn->vi", stacked, stacked))[..., None]
    residuals = samples.regress(stacked.reshape(n_patterns, -1, n))[1]
    residuals = residuals.reshape(n_patterns, len(images), -1) / np.maximum(lengths, 1e-6)
    independent = (np.linalg.eigvalsh(residuals @ residuals.swapaxes(1, 2)) > _SINGULAR).all(axis=1)
    return np.asarray(samples.full_rank & independent)
