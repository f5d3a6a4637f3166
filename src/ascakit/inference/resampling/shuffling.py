"""The four permutation F-tests, without a refit for any draw."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascakit._structured import Matrix, Structured, dense
from ascakit._tolerances import CANCELLATION, NEGLIGIBLE
from ascakit._types import Floats, Ints
from ascakit.inference.resampling.compression import CellBasis, sums_cells
from ascakit.inference.resampling.draws import Permutations
from ascakit.inference.resampling.engine import ResampledStatistic
from ascakit.inference.resampling.hypothesis import Hypothesis, Strata
from ascakit.inference.resampling.refit_basis import RefitBasis, refit_basis
from ascakit.inference.resampling.shuffled_fit import shuffled_fit
from ascakit.inference.resampling.unit_data import UnitData

# From here on, a draw at a time is quicker than the eigenvectors of a batch.
_LEAST_DF_OF_SINGLE_DRAWS = 40

Shared = dict[Hashable, Any]
"""A cache of the work that the tests of several terms have in common."""


@dataclass(frozen=True)
class FRatio:
    """Turns the sums of squares of a term and of its error into the statistic."""

    kind: str
    ss: float
    error: float
    df: int
    error_df: int

    @classmethod
    def observe(cls, kind: str, hypothesis: Hypothesis, units: UnitData) -> "FRatio":
        """Take the sums of squares of the data as they are."""
        ss, error = units.ss(hypothesis.directions), units.residual_ss
        return cls(kind, ss, error, hypothesis.df, hypothesis.space.residual_df)

    def _value(self, ss: Floats, error: Floats) -> Floats:
        if self.kind == "ss":
            return ss
        with np.errstate(divide="ignore", invalid="ignore"):
            f = (ss / self.df) / (error / self.error_df)
        return np.where(error > 0, f, np.where(ss > 0, np.inf, 0.0))

    @property
    def observed(self) -> float:
        """The statistic of the data."""
        return float(self._value(np.asarray(self.ss), np.asarray(self.error)))

    def of_fits(self, ss: Floats, explained: Floats, total: float, rank: Ints | int) -> Floats:
        """Do as `null` does, for bases of this rank that leave ``total - explained``."""
        # A basis that lost directions has fewer degrees of freedom, and its error has more.
        error = (total - explained) * (self.error_df / (self.error_df + self.df - rank))
        return self.null(ss * (self.df / np.maximum(rank, 1)), error, total)

    def null(self, ss: Floats, error: Floats, total: float) -> Floats:
        """Return the statistic of draws that were computed from data with this total SS."""
        # A draw's error is a difference, so ties are judged on the scale of the total: between
        # distant groups, F itself would keep too few digits.
        slack = CANCELLATION * abs(total)
        if self.kind == "ss":
            tied = np.abs(ss - self.ss) <= slack
        else:
            # Shares, because a product of two sums of squares can overflow or underflow.
            whole = abs(self.ss + self.error) or 1
            tied = np.abs(ss * (self.error / whole) - (self.ss / whole) * error) <= slack
        return np.where(tied, self.observed, self._value(ss, error))


def _weighted_trace(scatter: Floats, weights: Matrix) -> Floats:
    """Return ``trace(weights @ scatter)`` for each draw's symmetric matrix."""
    return scatter.reshape(len(scatter), -1) @ dense(weights).ravel()


def _refit(
    hypothesis: Hypothesis, ratio: FRatio, basis: RefitBasis, total: float, *, rescale: bool
) -> Callable[[Floats], Floats]:
    weights, term_weights = basis.weights(hypothesis.directions), basis.weights(hypothesis.basis)

    def statistic(scatter: Floats) -> Floats:
        ss, error = _weighted_trace(scatter, weights), total - scatter.trace(axis1=1, axis2=2)
        if rescale:
            reduced_error = _weighted_trace(scatter, term_weights) + error
            ss *= total / np.where(reduced_error > CANCELLATION * total, reduced_error, np.inf)
        return ratio.null(ss, error, total)

    return statistic


def shuffle_data(
    hypothesis: Hypothesis,
    units: UnitData,
    strata: Strata,
    draws: Permutations,
    ratio: FRatio,
    shared: Shared,
) -> ResampledStatistic:
    """Shuffle the units themselves, and refit. Terms whose draws are the same share the work."""
    basis = refit_basis(hypothesis, strata, units)
    key = units, dense(basis.permuted).tobytes() if basis.level is None else basis
    if key not in shared:
        shared[key] = basis.scatterer(hypothesis, units, basis.permuted)
    total, scatter = shared[key]
    statistic = _refit(hypothesis, ratio, basis, total, rescale=False)
    return ResampledStatistic(
        ratio.observed, draws, scatter, statistic, (len(strata.codes), basis.width)
    )


def shuffle_residuals(
    hypothesis: Hypothesis, units: UnitData, strata: Strata, draws: Permutations, ratio: FRatio
) -> ResampledStatistic:
    """Shuffle the residuals of the model without the term, and refit (Freedman and Lane)."""
    basis = refit_basis(hypothesis, strata, units)
    total, scatter = basis.scatterer(hypothesis, units, hypothesis.basis)
    # Shuffled residuals leak into the other terms. F is immune; a raw SS must be scaled back.
    statistic = _refit(hypothesis, ratio, basis, total, rescale=ratio.kind == "ss")
    return ResampledStatistic(
        ratio.observed, draws, scatter, statistic, (len(strata.codes), basis.width)
    )


def whitening(overlap: Floats) -> tuple[Floats, Ints]:
    """Return ``(I - C C')^(-1/2)`` and its rank, for each draw's `overlap` C with the nuisance.

    That makes a permuted basis orthonormal again once its nuisance part is removed.
    """
    n_draws, df, width = overlap.shape
    if width == 0:
        return np.eye(df), np.full(n_draws, df)
    if df <= width:
        inside, axes = np.linalg.eigh(overlap @ overlap.transpose(0, 2, 1))
    else:
        axes, singular, _ = np.linalg.svd(overlap, full_matrices=False)
        inside = singular**2
    in_nuisance = 1 - inside < NEGLIGIBLE
    stretch = np.where(in_nuisance, np.inf, 1 - inside) ** -0.5
    whiten = np.eye(df) + (axes * (stretch - 1)[:, None, :]) @ axes.transpose(0, 2, 1)
    return whiten, df - in_nuisance.sum(axis=1)


def orthonormal_statistic(
    hypothesis: Hypothesis, ratio: FRatio, total: float, scatter: Floats, rank: Ints | int
) -> Floats:
    """Compute the statistic for orthonormal bases within the reduced model's residual space."""
    weights = hypothesis.basis.T @ hypothesis.directions
    ss = _weighted_trace(scatter, weights @ weights.T)
    return ratio.of_fits(ss, scatter.trace(axis1=1, axis2=2), total, rank)


def _fits_each_draw(hypothesis: Hypothesis, units: UnitData, term: Matrix) -> bool:
    """Tell whether `shuffled_fit` applies, and is the quicker route."""
    return (
        hypothesis.df >= _LEAST_DF_OF_SINGLE_DRAWS
        and hypothesis.directions is hypothesis.basis
        and not (units.data.rows_are_stored or isinstance(units.correction, Structured))
        and (isinstance(term, Structured) or not sums_cells(len(hypothesis.units), len(term)))
    )


def shuffle_basis(
    hypothesis: Hypothesis, units: UnitData, strata: Strata, draws: Permutations, ratio: FRatio
) -> ResampledStatistic:
    """Shuffle the term's own basis, and make it orthogonal to the other terms again."""
    space = hypothesis.space
    term, nuisance = space.basis @ hypothesis.basis, space.row_basis @ hypothesis.nuisance(strata)
    if _fits_each_draw(hypothesis, units, term):
        total, fits = shuffled_fit(term[space.cell], nuisance, units, hypothesis.basis)

        def of_fits(ss_and_rank: tuple[Floats, Ints]) -> Floats:
            ss, rank = ss_and_rank
            return ratio.of_fits(ss, ss, total, rank)

        return ResampledStatistic(ratio.observed, draws, fits, of_fits, (space.n_rows, ratio.df))
    basis, data = CellBasis(term, space.cell), units.reduced(hypothesis.basis)

    def moments(permutations: Ints) -> tuple[Floats, Ints]:
        whiten, rank = whitening(basis.times(permutations, dense(nuisance)))
        scatter = data.scatter(basis, permutations)
        return whiten @ scatter @ whiten if nuisance.size else scatter, rank

    def statistic(scatter_and_rank: tuple[Floats, Ints]) -> Floats:
        return orthonormal_statistic(hypothesis, ratio, data.ss, *scatter_and_rank)

    return ResampledStatistic(
        ratio.observed, draws, moments, statistic, (space.n_rows, basis.width)
    )
