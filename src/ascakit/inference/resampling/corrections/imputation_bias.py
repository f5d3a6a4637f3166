"""The bias that imputation gives the inner products of rows, and the matrices that undo it.

Imputed from a model whose residual projector is R, variable j has the residuals ``R_j y``, with
``R_j = R - R S_j R`` and ``S_j = pinv(R[m, m])`` at its missing rows m. So errors add ``R_j`` and
not R to the expected inner products. Where some groups have more missing values the difference
does not average out, and would grow into a bias with the number of variables.
"""

from dataclasses import dataclass

import numpy as np

from ascakit._linalg import row_squares
from ascakit._structured import Matrix
from ascakit._tolerances import NEGLIGIBLE, RANK_TOLERANCE
from ascakit._types import Bools, Floats, Ints
from ascakit.factorize.missing.downdates import Downdate, Downdates, in_cells
from ascakit.factorize.missing.submodel import Submodel
from ascakit.inference.resampling.robust.rows import Rows

_MOST_ROUNDS, _SETTLED = 8, 0.005
# A row or a variable that is hardly observed must not magnify the error of an estimate.
LEAST_SHARE = 0.25


def _places(downdate: Downdate) -> Ints:
    """Return where each variable's missing x missing block lies in a flat rows x rows matrix."""
    return np.asarray(
        downdate.rows[:, :, None] * len(downdate.model.cell) + downdate.rows[:, None, :]
    )


def _add(matrix: Floats, places: Ints, blocks: Floats) -> None:
    np.add.at(matrix.reshape(-1), places.ravel(), blocks.ravel())


@dataclass(frozen=True, eq=False)
class ImputationBias:
    """The error covariance that the residuals of an imputed table lack.

    Attributes
    ----------
    downdates : Downdates
        Those of the model from which the missing values were imputed.
    squares, df : ndarray
        Each variable's residual sum of squares under that model, and its degrees of freedom.
    """

    downdates: Downdates
    squares: Floats
    df: Floats

    @property
    def _variances(self) -> Floats:
        return self.squares / np.maximum(self.df, 1)

    def _residual_part(self, matrix: Floats) -> Floats:
        model = self.downdates.model
        return model.residuals(model.residuals(matrix).T)

    def homoscedastic(self) -> Floats:
        """Return ``R S + S R - S``, where S is the sum of the ``S_j`` times their variances.

        That gives the residuals the ``R S R`` that they lost, and takes from the fit what
        imputation added to it.
        """
        n_rows, variances = len(self.downdates.missing_mask), self._variances
        S = np.zeros((n_rows, n_rows))
        for downdate in self.downdates:
            _add(S, _places(downdate), downdate.matrix() * variances[downdate.columns, None, None])
        RS = self.downdates.model.residuals(S)
        return np.asarray(RS + RS.T - S)

    def _loss_under(self, covariance: Floats) -> tuple[Floats, float]:
        """Return the loss if each variable's errors have a multiple of this covariance.

        The second result is the sum of those multiples.
        """
        residual_covariance = self._residual_part(covariance)
        trace, lost, twice = (
            residual_covariance.trace(),
            np.zeros(residual_covariance.shape),
            np.zeros(residual_covariance.shape),
        )
        least = LEAST_SHARE * trace * np.maximum(self.df, 1) / self.downdates.model.residual_df
        size = 0.0
        for downdate in self.downdates:
            columns, places = downdate.columns, _places(downdate)
            half = downdate.solve(residual_covariance.take(places))
            observed_trace = np.maximum(trace - np.einsum("ijj->i", half), least[columns])
            multiples = (self.squares[columns] / observed_trace)[:, None, None]
            _add(lost, places, multiples * downdate.matrix())
            _add(
                twice,
                places,
                downdate.solve(np.multiply(multiples, half.swapaxes(1, 2), order="C")),
            )
            size += float(multiples.sum())
        one_way = lost @ residual_covariance
        return self._residual_part(one_way + one_way.T - twice), size

    def heteroscedastic(self, rows: Rows, gram: Floats) -> Floats:
        """Return the loss when each cluster of rows has a covariance of its own.

        Those covariances are the ones that reproduce the diagonal blocks of `gram`, the residuals'
        inner products, once it is corrected. Each round closes most of the distance to them.
        """
        first, second, _ = rows.pairs

        def blocks(matrix: Floats) -> Floats:
            return rows.take_both(matrix)[first, second]

        lost, size = self._residual_part(self.homoscedastic()), float(self._variances.sum())
        entries, diagonal = (first == second).astype(float), first == second
        lacking = blocks(lost)[diagonal] / (size * np.maximum(rows.r_diagonal, NEGLIGIBLE))
        observed_share = np.maximum(1 - lacking, LEAST_SHARE)
        for _ in range(_MOST_ROUNDS):
            step = rows.solve(blocks(gram + lost)) / size - entries
            entries = entries + step / np.sqrt(observed_share[first] * observed_share[second])
            if rows.sandwich(entries)[diagonal].sum() <= 0:
                break
            earlier, (lost, size) = lost, self._loss_under(rows.among_units(entries, len(gram)))
            if np.abs(lost - earlier).max() <= _SETTLED * np.abs(lost).max():
                break
        return lost


def covariance_from_imputation(
    missing_mask: Bools, model: Floats, weights: Floats, covariance: Floats, shares: Floats
) -> Floats:
    """Return what imputation adds to the covariance of ``weights @ y``, if y has this `covariance`.

    Imputed from the `model`, variable j has the weights ``W - W[:, m] S_j R[m, :]``. The result is
    the mean over the variables, by their `shares`.
    """
    submodel, n_rows = Submodel(np.arange(len(missing_mask)), model), len(missing_mask)
    left = submodel.residuals(covariance)
    residual_covariance, (once, twice) = submodel.residuals(left.T), np.zeros((2, n_rows, n_rows))
    for downdate in Downdates(missing_mask, submodel, square=True):
        places, S = _places(downdate), downdate.matrix()
        weighted = S * shares[downdate.columns, None, None]
        _add(once, places, weighted)
        _add(twice, places, weighted @ residual_covariance.take(places) @ S)
    one_way = once @ left
    return np.asarray(weights @ (twice - one_way - one_way.T) @ weights.T)


def _means_not_estimable(moves: Floats, *, intercept: bool) -> Bools:
    """Mark the units whose means are not estimable: they change along the null space."""
    not_estimable = np.asarray((np.abs(moves) > RANK_TOLERANCE).any(axis=2))
    if not (intercept and not_estimable.any()):
        return not_estimable
    # A shift of all units alike, as when one visit is missing throughout, spoils no comparison.
    apart = (np.abs(moves - np.median(moves, axis=1, keepdims=True)) > RANK_TOLERANCE).any(axis=2)
    return np.where((apart.sum(axis=1) < not_estimable.sum(axis=1))[:, None], apart, not_estimable)


def _leave_out(
    added: Floats, downdate: Downdate, weights: Matrix, absent: Bools, variances: Floats
) -> None:
    """Take from the pooled covariance the rows and columns of means that are not estimable."""
    units = np.argsort(~absent, axis=1, kind="stable")[:, : absent.sum(axis=1).max()]
    chosen = (np.arange(absent.shape[1])[:, None] == units[:, None]) & absent[..., None]
    at_missing = in_cells(weights, 1.0 * chosen)[downdate.cells, downdate.owner]
    products = downdate.along(weights, downdate.solve(at_missing)) * variances[:, None, None]
    # A pair of absent units is met from both sides.
    products *= np.where(absent, 0.5, 1)[..., None]
    for side in added, added.T:
        np.subtract.at(side, units, products.swapaxes(1, 2))


def missing_unit_means(
    missing_mask: Bools, model: Matrix, means: Matrix, variances: Floats, *, intercept: bool
) -> tuple[Bools, Floats]:
    """Return which means are not estimable, and the covariance that imputation adds to others.

    `means` maps the model's coordinates to the units.
    """
    weights, scale = model @ means.T, np.sqrt(row_squares(means).max())
    downdates = Downdates(missing_mask, Submodel.within(model, np.arange(len(missing_mask))))
    downdates.keep()
    not_estimable = np.zeros((len(means), missing_mask.shape[1]), bool)
    added = downdates.pooled(weights, variances)
    for downdate in downdates:
        if downdate.null_space.size:
            absent = _means_not_estimable(
                downdate.along(weights, downdate.null_space) / scale, intercept=intercept
            )
            not_estimable[:, downdate.columns] = absent.T
            _leave_out(added, downdate, weights, absent, variances[downdate.columns])
    return not_estimable, added
