"""How missing values change the mean and the variance of the robust statistic.

A cluster's *score* is its share of a variable's coordinates along the term. The robust test takes
it as the residuals weighted by the term's basis B, as for complete data. In truth an observed value
also stands in for the missing ones of its cell, and has the weight ``R_j B``, with the
``R_j`` of `imputation_bias.py`.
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
from ascakit.inference.resampling.corrections.imputation_bias import LEAST_SHARE


def _inflation(r_diagonal: Floats, complete: Floats) -> Floats:
    """Return 1 - leverage in complete data over that with missing values, at most 4."""
    return np.asarray(complete / np.maximum(r_diagonal, LEAST_SHARE * complete))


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
        self._complete_r = np.maximum(1 - model.leverages, NEGLIGIBLE)[:, None]
        self._means = np.zeros(2)
        self._sums = np.zeros(1)

    @abstractmethod
    def _of(self, downdate: Downdate, residuals: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """Return a downdate's part of the assumed and actual mean, and of `_moments`' sums."""

    @abstractmethod
    def _moments(self) -> Floats:
        """Return the assumed and the actual second moments of each cluster's score.

        The leverage that missing values add counts twice: it shrinks the residuals, and makes the
        variance estimates, by which the statistic is corrected, less precise.
        """

    @abstractmethod
    def _with_others(self, moments: Floats) -> Floats:
        """Return the variance of each cluster's products with all the others."""

    def _weights(self, downdate: Downdate) -> Floats:
        """Return ``R_j B`` at the observed rows, as cells x variables x df."""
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

        It is right to first order in the leverage that the missing values add.
        """
        (assumed, actual), counts = self._means, np.bincount(self.model.cell)
        if min(assumed, actual) <= 0:
            return 1.0
        # The term's fit is part of each row's own square, which the statistic takes off again.
        loss = counts @ (row_squares(self.term) ** 2 / self._complete_r[:, 0]) / self.term.shape[1]
        return float((assumed / actual) ** (1 / max(1 - loss, LEAST_SHARE)))


class RowScores(Scores):
    """Independent rows. A row's second moments are a number, times the direction of its B."""

    def __init__(self, model: Submodel, term: Matrix) -> None:
        super().__init__(model, term)
        self._lengths = row_squares(term)[:, None]

    def _squared_weights(self, downdate: Downdate) -> Floats:
        term, basis = self.term, self.model.basis
        if term.shape[1] <= basis.shape[1] or self.model.group is not None:
            weights = self._weights(downdate)
            return np.asarray(np.einsum("ijk,ijk->ij", weights, weights))
        # The weights differ from B by ``basis @ moves.T``, which is thinner than they are.
        moves = downdate.along(term, downdate.solve(downdate.at_missing(basis)))
        partners = 2 * in_cells(term, moves) + in_cells(basis, moves.swapaxes(1, 2) @ moves)
        return np.asarray(self._lengths + np.einsum("ijk,ik->ij", partners, basis))

    def _of(self, downdate: Downdate, residuals: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        cell, r_diagonal = self.model.cell, 1 - downdate.leverages()
        weights = self._squared_weights(downdate)
        squares = np.square(residuals)
        per_square = weights * _inflation(r_diagonal, self._complete_r) / self._complete_r
        means = (
            (self._lengths / self._complete_r)[cell, 0] @ squares.sum(axis=1),
            np.vdot(squares, per_square.take(cell, axis=0)),
        )
        pooled = (
            _where_observed(downdate, part, sizes**2)
            for part in (weights, r_diagonal, np.ones_like(r_diagonal))
        )
        return np.array(means), np.array(
            [squares @ sizes, *pooled, np.full(len(cell), sizes @ sizes)]
        )

    def _moments(self) -> Floats:
        # A row's variance is pooled over the variables, since one may leave it no residual.
        squares, *pooled, total_weight = self._sums
        weights, r_diagonal, observed = pooled / np.where(total_weight > 0, total_weight, 1)
        r_diagonal, observed = np.maximum([r_diagonal, observed], NEGLIGIBLE)
        lengths, complete = self._lengths[self.model.cell, 0], self._complete_r[self.model.cell, 0]
        actual = np.maximum(weights, 0) / r_diagonal * _inflation(r_diagonal / observed, complete)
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
        self._complete_means = self._cluster_means(self._complete_r, np.ones((len(cluster), 1)))

    def _by_cluster(self, rows: Floats) -> Floats:
        return group_sums(rows.reshape(len(rows), -1), self._cluster).reshape(-1, *rows.shape[1:])

    def _cluster_means(self, r_diagonal: Floats, observed: Floats) -> Floats:
        """Return the mean 1 - leverage of the contrasts among each cluster's observed rows."""
        contrasts = np.maximum(self._by_cluster(observed) - 1, 1)
        return np.asarray(self._by_cluster(r_diagonal[self.model.cell] * observed) / contrasts)

    def _of(self, downdate: Downdate, residuals: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        cell, observed = self.model.cell, np.ones_like(residuals)
        observed[downdate.rows, downdate.owner] = 0
        r_diagonal = self._cluster_means(1 - downdate.leverages(), observed)
        inflation = _inflation(r_diagonal, self._complete_means)
        assumed = self._by_cluster(residuals[..., None] * dense(self.term[cell])[:, None])
        actual = self._by_cluster(residuals[..., None] * self._weights(downdate).take(cell, axis=0))
        means, moments = [], []
        for scores, factor in (assumed, np.ones_like(r_diagonal)), (actual, inflation):
            means.append(np.einsum("ijk,ijk,ij->", scores, scores, factor / self._complete_means))
            moments.append((scores * (factor**2 * sizes)[..., None]).swapaxes(1, 2) @ scores)
        return np.array(means), np.array(moments)

    def _moments(self) -> Floats:
        return self._sums

    def _with_others(self, moments: Floats) -> Floats:
        return np.asarray(np.einsum("ijk,ijk->i", moments, moments.sum(axis=0) - moments))
