"""How gaps change the mean and the spread of the robust statistic.

A cluster's *score* is its share of a variable's coordinates along the term. The robust test takes
it as the residuals weighted by the term's basis H, as for complete data. In truth an observed value
also stands in for the missing ones of its cell, and has the weight ``R_j H``.
"""

from abc import ABC, abstractmethod

import numpy as np

from ascakit._groups import group_sums
from ascakit._linalg import row_squares
from ascakit._structured import Matrix, dense
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats, Ints
from ascakit.factorize.missing.downdates import Downdate, in_cells
from ascakit.factorize.missing.submodel import Submodel

# A row that is hardly observed must not magnify the error of an estimate.
_LEAST_SHARE = 0.25


def _inflation(kept: Floats, complete: Floats) -> Floats:
    """Return by how much less of the noise is left in the residuals than in complete data."""
    return np.asarray(complete / np.maximum(kept, _LEAST_SHARE * complete))


def _where_observed(downdate: Downdate, by_cell: Floats, weights: Floats) -> Floats:
    """Add up, for each row, a cells x variables matrix over the variables that were observed."""
    cell, at_imputed = downdate.model.cell, downdate.own(by_cell)[..., 0] * weights[:, None]
    lacking = np.bincount(downdate.rows.ravel(), at_imputed.ravel(), len(cell))
    return np.asarray((by_cell @ weights)[cell] - lacking)


class Scores(ABC):
    """Adds up the squared scores of all variables: as the test assumes them, and as they are.

    Parameters
    ----------
    model : Submodel
        The model without the term.
    term : ndarray
        Cells x df: the term's basis.
    """

    def __init__(self, model: Submodel, term: Matrix) -> None:
        self.model, self.term = model, term
        self._kept = np.maximum(1 - model.leverages, NEGLIGIBLE)[:, None]
        self._means = np.zeros(2)
        self._sums = np.zeros(1)

    @abstractmethod
    def _of(self, downdate: Downdate, residuals: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """Return a patch's part of the assumed and actual mean, and of the sums for `_moments`."""

    @abstractmethod
    def _moments(self) -> Floats:
        """Return the assumed and the actual second moments of each cluster's score.

        The leverage that gaps add counts twice: it shrinks the residuals, and it makes the
        estimates of the noise, by which the statistic is corrected, less precise.
        """

    @abstractmethod
    def _with_others(self, moments: Floats) -> Floats:
        """Return the variance of each cluster's products with all the others."""

    def _weights(self, downdate: Downdate) -> Floats:
        """Return ``R_j H`` at the observed rows, as cells x variables x df."""
        weights = downdate.fitted(downdate.solve(downdate.at_missing(self.term)))
        weights += dense(self.term)[:, None]
        return weights

    def add(self, downdate: Downdate, residuals: Floats, sizes: Floats) -> None:
        """Add some variables, given their residuals and the relative sizes of their variances."""
        means, sums = self._of(downdate, residuals, sizes)
        self._means, self._sums = self._means + means, self._sums + sums

    @property
    def spread(self) -> float:
        """The factor by which the standard error exceeds the one that the residuals give."""
        moments = self._moments()
        assumed, actual = (
            self._with_others(m / (np.abs(moments[0]).max() or 1)).sum() for m in moments
        )
        return 1.0 if min(assumed, actual) < NEGLIGIBLE**2 else float(np.sqrt(actual / assumed))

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

    def __init__(self, model: Submodel, term: Matrix) -> None:
        super().__init__(model, term)
        self._lengths = row_squares(term)[:, None]

    def _squared_weights(self, downdate: Downdate) -> Floats:
        term, basis = self.term, self.model.basis
        if term.shape[1] <= basis.shape[1] or self.model.group is not None:
            weights = self._weights(downdate)
            return np.asarray(np.einsum("ijk,ijk->ij", weights, weights))
        # The weights differ from H by ``basis @ moves.T``, which is thinner than they are.
        moves = downdate.along(term, downdate.solve(downdate.at_missing(basis)))
        partners = 2 * in_cells(term, moves) + in_cells(basis, moves.swapaxes(1, 2) @ moves)
        return np.asarray(self._lengths + np.einsum("ijk,ik->ij", partners, basis))

    def _of(self, downdate: Downdate, residuals: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        cell, kept, weights = (
            self.model.cell,
            1 - downdate.leverages(),
            self._squared_weights(downdate),
        )
        squares = np.square(residuals)
        per_square = weights * _inflation(kept, self._kept) / self._kept
        means = (
            (self._lengths / self._kept)[cell, 0] @ squares.sum(axis=1),
            np.vdot(squares, per_square.take(cell, axis=0)),
        )
        pooled = (
            _where_observed(downdate, part, sizes**2)
            for part in (weights, kept, np.ones_like(kept))
        )
        return np.array(means), np.array(
            [squares @ sizes, *pooled, np.full(len(cell), sizes @ sizes)]
        )

    def _moments(self) -> Floats:
        # A row's noise is pooled over the variables, since one variable may leave it no residual.
        squares, *pooled, every = self._sums
        weights, kept, observed = pooled / np.where(every > 0, every, 1)
        kept, observed = np.maximum([kept, observed], NEGLIGIBLE)
        lengths, complete = self._lengths[self.model.cell, 0], self._kept[self.model.cell, 0]
        actual = np.maximum(weights, 0) / kept * _inflation(kept / observed, complete)
        return np.asarray(squares * np.array([lengths / complete, actual]))

    def _with_others(self, moments: Floats) -> Floats:
        cell, lengths = self.model.cell, self._lengths
        directions = self.term / np.sqrt(np.where(lengths > NEGLIGIBLE**2, lengths, np.inf))
        moments = moments * (lengths[cell, 0] > NEGLIGIBLE**2)
        image = directions @ (directions.T @ (np.bincount(cell, moments)[:, None] * directions))
        # Unlike a product of entries, this never expands a structured matrix.
        overlap = (row_squares(image + directions) - row_squares(image - directions)) / 4
        return np.asarray(moments * (overlap[cell] - moments))


class ClusterScores(Scores):
    """Clusters of rows whose means the model fits. Their second moments are df x df."""

    def __init__(self, model: Submodel, term: Matrix, cluster: Ints) -> None:
        super().__init__(model, dense(term))
        self._cluster = cluster
        self._cluster_kept = self._kept_share(self._kept, np.ones((len(cluster), 1)))

    def _by_cluster(self, rows: Floats) -> Floats:
        return group_sums(rows.reshape(len(rows), -1), self._cluster).reshape(-1, *rows.shape[1:])

    def _kept_share(self, kept: Floats, observed: Floats) -> Floats:
        """Return how much of the contrasts among each cluster's observed rows the model leaves."""
        contrasts = np.maximum(self._by_cluster(observed) - 1, 1)
        return np.asarray(self._by_cluster(kept[self.model.cell] * observed) / contrasts)

    def _of(self, downdate: Downdate, residuals: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        cell, observed = self.model.cell, np.ones_like(residuals)
        observed[downdate.rows, downdate.owner] = 0
        kept = self._kept_share(1 - downdate.leverages(), observed)
        inflation = _inflation(kept, self._cluster_kept)
        assumed = self._by_cluster(residuals[..., None] * dense(self.term[cell])[:, None])
        actual = self._by_cluster(residuals[..., None] * self._weights(downdate).take(cell, axis=0))
        means, moments = [], []
        for scores, factor in (assumed, np.ones_like(kept)), (actual, inflation):
            means.append(np.einsum("ijk,ijk,ij->", scores, scores, factor / self._cluster_kept))
            moments.append((scores * (factor**2 * sizes)[..., None]).swapaxes(1, 2) @ scores)
        return np.array(means), np.array(moments)

    def _moments(self) -> Floats:
        return self._sums

    def _with_others(self, moments: Floats) -> Floats:
        return np.asarray(np.einsum("ijk,ijk->i", moments, moments.sum(axis=0) - moments))
