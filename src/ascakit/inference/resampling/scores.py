"""How gaps change the mean and the spread of the robust statistic.

A cluster's *score* is its share of a variable's coordinates along the term. The robust test takes
it as the residuals weighted by the term's basis H, as for complete data. In truth an observed value
also stands in for the missing ones of its cell, and has the weight ``R_j H``.
"""

from abc import ABC, abstractmethod

import numpy as np

from ascakit._groups import group_sums
from ascakit._linalg import row_squares
from ascakit._types import Floats, Ints
from ascakit.factorize.patches import Patch, Submodel, in_cells

_TINY = 1e-9
# A row that is hardly observed must not magnify the error of an estimate.
_LEAST_SHARE = 0.25
_LEAST_PAIRS = 3


def _inflation(kept: Floats, complete: Floats) -> Floats:
    """Return by how much less of the noise is left in the residuals than in complete data."""
    return np.asarray(complete / np.maximum(kept, _LEAST_SHARE * complete))


class Scores(ABC):
    """Adds up the squared scores of all variables: as the test assumes them, and as they are.

    Parameters
    ----------
    model : Submodel
        The model without the term.
    term : ndarray
        Cells x df: the term's basis.
    """

    def __init__(self, model: Submodel, term: Floats) -> None:
        self.model, self.term = model, term
        self._kept = np.maximum(1 - model.leverages, _TINY)[:, None]
        # Each pair holds what is assumed, and what is so.
        self._means = np.zeros(2)
        self._moments = [np.zeros(1), np.zeros(1)]

    @abstractmethod
    def _of(self, patch: Patch, residuals: Floats, sizes: Floats) -> tuple[Floats, list[Floats]]:
        """Return a patch's part of the statistic's mean, and of each cluster's second moments."""

    @abstractmethod
    def _with_others(self, moments: Floats) -> Floats:
        """Return the variance of each cluster's products with all the others."""

    def _weights(self, patch: Patch) -> Floats:
        """Return ``R_j H`` at the observed rows, as cells x variables x df."""
        weights = patch.fitted(patch.solve(patch.at_gaps(self.term)))
        weights += np.asarray(self.term)[:, None]
        return weights

    def add(self, patch: Patch, residuals: Floats, sizes: Floats) -> None:
        """Add some variables, given their residuals and the relative sizes of their variances."""
        means, moments = self._of(patch, residuals, sizes)
        self._means += means
        self._moments = [old + new for old, new in zip(self._moments, moments, strict=True)]

    @property
    def spread(self) -> float:
        """The factor by which the null distribution of sign flips must be widened.

        If a few noisy clusters carry the statistic, the flips take its spread from their few
        pairs. That is allowed for as in Student's t.
        """
        scale = np.abs(self._moments[0]).max() or 1
        assumed, actual = (self._with_others(moments / scale) for moments in self._moments)
        if min(assumed.sum(), actual.sum()) < _TINY**2:
            return 1.0
        clusters = assumed.sum() ** 2 / (assumed @ assumed)
        pairs = max(clusters * (clusters - 1) / 2, _LEAST_PAIRS)
        return float(np.sqrt(actual.sum() / assumed.sum()) * (1 + 1 / pairs))

    @property
    def share(self) -> float:
        """The share of the term's sum of squares that leaves the statistic a mean of zero.

        It is right to first order in the leverage that the gaps add.
        """
        (assumed, actual), counts = self._means, np.bincount(self.model.cell)
        if min(assumed, actual) <= 0:
            return 1.0
        # The term's fit is part of each row's own square, which the statistic takes off again.
        own = counts @ (row_squares(self.term) ** 2 / self._kept[:, 0]) / self.term.shape[1]
        return float((assumed / actual) ** (1 / max(1 - own, _LEAST_SHARE)))


class RowScores(Scores):
    """Independent rows. A row's second moments are a number, times the direction of its H."""

    def _squared_weights(self, patch: Patch) -> Floats:
        term, basis = self.term, self.model.basis
        if term.shape[1] <= basis.shape[1] or self.model.group is not None:
            weights = self._weights(patch)
            return np.asarray(np.einsum("ijk,ijk->ij", weights, weights))
        # The weights differ from H by ``basis @ moves.T``, which is thinner than they are.
        moves = patch.along(term, patch.solve(patch.at_gaps(basis)))
        partners = 2 * in_cells(term, moves) + in_cells(basis, moves.swapaxes(1, 2) @ moves)
        return np.asarray(self._lengths + np.einsum("ijk,ik->ij", partners, basis))

    def __init__(self, model: Submodel, term: Floats) -> None:
        super().__init__(model, term)
        self._lengths = row_squares(term)[:, None]

    def _of(self, patch: Patch, residuals: Floats, sizes: Floats) -> tuple[Floats, list[Floats]]:
        cell, inflation = self.model.cell, _inflation(1 - patch.leverages(), self._kept)
        squares, kept = np.square(residuals), self._kept[cell, 0]
        assumed = squares * self._lengths[cell]
        squares *= (self._squared_weights(patch) * inflation).take(cell, axis=0)
        means = np.array([(1 / kept @ part).sum() for part in (assumed, squares)])
        # The estimates of the noise that unbias the statistic inflate its terms once more.
        squares *= inflation.take(cell, axis=0)
        return means, [assumed @ sizes, squares @ sizes]

    def _with_others(self, moments: Floats) -> Floats:
        cell, lengths = self.model.cell, self._lengths
        directions = self.term / np.sqrt(np.where(lengths > _TINY**2, lengths, np.inf))
        moments = moments * (lengths[cell, 0] > _TINY**2)
        image = directions @ (directions.T @ (np.bincount(cell, moments)[:, None] * directions))
        # Unlike a product of entries, this never expands a structured matrix.
        overlap = (row_squares(image + directions) - row_squares(image - directions)) / 4
        return np.asarray(moments * (overlap[cell] - moments))


class ClusterScores(Scores):
    """Clusters of rows whose means the model fits. Their second moments are df x df."""

    def __init__(self, model: Submodel, term: Floats, cluster: Ints) -> None:
        super().__init__(model, np.asarray(term))
        self._cluster = cluster
        self._cluster_kept = self._kept_share(self._kept, np.ones((len(cluster), 1)))

    def _sums(self, rows: Floats) -> Floats:
        return group_sums(rows.reshape(len(rows), -1), self._cluster).reshape(-1, *rows.shape[1:])

    def _kept_share(self, kept: Floats, observed: Floats) -> Floats:
        """Return how much of the contrasts among each cluster's observed rows the model leaves."""
        contrasts = np.maximum(self._sums(observed) - 1, 1)
        return np.asarray(self._sums(kept[self.model.cell] * observed) / contrasts)

    def _of(self, patch: Patch, residuals: Floats, sizes: Floats) -> tuple[Floats, list[Floats]]:
        cell, observed = self.model.cell, np.ones_like(residuals)
        observed[patch.rows, patch.owner] = 0
        kept = self._kept_share(1 - patch.leverages(), observed)
        inflation = _inflation(kept, self._cluster_kept)
        assumed = self._sums(residuals[..., None] * self.term[cell, None])
        actual = self._sums(residuals[..., None] * self._weights(patch).take(cell, axis=0))
        means, moments = [], []
        for scores, factor in (assumed, np.ones_like(kept)), (actual, inflation):
            means.append(np.einsum("ijk,ijk,ij->", scores, scores, factor / self._cluster_kept))
            moments.append((scores * (factor**2 * sizes)[..., None]).swapaxes(1, 2) @ scores)
        return np.array(means), moments

    def _with_others(self, moments: Floats) -> Floats:
        return np.asarray(np.einsum("ijk,ijk->i", moments, moments.sum(axis=0) - moments))
