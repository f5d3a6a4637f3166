"""The robust test's null distribution in well-replicated designs: a wild bootstrap of T.

In the symbols of `studentised.py`, with a random sign s for each cluster, a draw is::

    T* = sum_ij s_i s_j A_ij W_ij / sqrt(R_ii R_jj) / sqrt(1 - k)

Three kernels give this same sum; which is quickest depends on the shape of the data.
"""

from functools import partial
from statistics import NormalDist

import numpy as np

from ascakit._linalg import row_squares
from ascakit._structured import Matrix
from ascakit._tolerances import CANCELLATION, NEGLIGIBLE
from ascakit._types import Floats
from ascakit.inference.resampling.draws import RARE
from ascakit.inference.resampling.engine import ResampledStatistic
from ascakit.inference.resampling.passes import PackedSigns, PassStatistic, SignFlipKernel
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.robust.cell_sums import cell_kernel
from ascakit.inference.resampling.robust.column_sums import LocalBases, column_kernel
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.rows import Rows
from ascakit.inference.resampling.robust.tiles import tile_kernel
from ascakit.inference.resampling.robust.unit_rows import UnitRows
from ascakit.inference.resampling.shuffling import Shared
from ascakit.inference.resampling.unit_data import UnitData

# An effect rests on at least 1 / leverage units. All of eight signs agree in one draw of 128, so
# with fewer the flips could not reach 1% before `_plausible_share` sets in.
_LEAST_UNITS_PER_EFFECT = 8
# `variance_shortfall` is right to first order, so what it misses is then about 1%.
_MOST_SHORTFALL = 0.1
PLAUSIBLE_F = NormalDist().inv_cdf(RARE / 2) ** 2
"""An F up to this is never shrunk: one variable on 1 df gives it once in a million data sets."""
_ALWAYS_TILED_ROWS = 300
_ROWS_PER_CELL_FOR_SUMS = 8


def variance_shortfall(form: ZeroDiagonalForm) -> float:
    """Return k, the share of Var T that the sign flips lack, by normal theory, to first order.

    ``k = 3 / df sum_i H_ii^2 (1 - R_ii) / R_ii^3``. Zeroing W's diagonal leaves ``E W_ij^2``
    proportional to ``R_ii R_jj - 3 R_ij^2``. Over j, the ``R_ij^2`` add up to ``R_ii (1 - R_ii)``,
    and their ``A_ij`` are about ``H_ii / R_ii``. A cluster's ``H_ii^2`` is summed over its block.
    """
    rows, h_blocks = form.rows, form.rows.term_blocks
    squares = (
        np.add.reduceat(h_blocks**2, rows.pairs[2][rows.starts]) if rows.clustered else h_blocks**2
    )
    r_diagonal = rows.cluster_means(rows.r_diagonal)
    return float(3 * squares @ ((1 - r_diagonal) / r_diagonal**3) / form.hypothesis.df)


def _units_per_effect(form: ZeroDiagonalForm) -> float:
    """Return ``1 / max H_ii``; for clusters, from the largest eigenvalue of a block of H."""
    return float(1 / form.rows.largest_eigenvalues(form.rows.term_blocks).max())


def sign_flips_suffice(form: ZeroDiagonalForm) -> bool:
    """Tell from the design whether sign flips are as accurate and as powerful as rotations."""
    return bool(
        2.0 ** (1 - form.rows.n_clusters) < RARE
        and not form.unreplicated.any()
        and _units_per_effect(form) > _LEAST_UNITS_PER_EFFECT - NEGLIGIBLE
        and variance_shortfall(form) <= _MOST_SHORTFALL
    )


def _plausible_share(problem: TermProblem, form: ZeroDiagonalForm, error_ms: float) -> float:
    """Return ``min(F * expected / SS, 1)``: the share of the term's SS that stays in W.

    Sign flips reproduce an effect whenever its units' signs agree, so p would stop falling as the
    effect grows. So W keeps no more than errors give once in a million data sets, in the worst
    case: F is that quantile on 1 and ``1 / max H_ii - 1`` df. The expected SS is the larger of
    ``df * error_ms`` and the HC2 estimate.
    """
    ss, expected = problem.ss, problem.hypothesis.df * error_ms
    if ss <= PLAUSIBLE_F * expected:
        return 1.0
    from scipy.special import stdtrit  # slow to import

    # The heteroscedasticity-consistent (HC2) expectation of the sum of squares.
    space = problem.hypothesis.space
    in_term = row_squares(space.basis @ problem.hypothesis.basis)
    weights = (in_term / np.maximum(1 - space.leverages, NEGLIGIBLE))[space.cell]
    expected = max(float(weights @ problem.units.residual_squares()), expected)
    largest_f = stdtrit(max(_units_per_effect(form) - 1, 1), RARE / 2) ** 2
    return float(min(largest_f * expected / ss, 1))


def _gram_blocks(rows: Rows, units: UnitData, subspace: Matrix) -> Floats:
    """Return the diagonal blocks of the inner products of the residuals plus a part of the fit."""
    if units.uses_gram:
        return np.asarray(rows.take_both(units.gram(subspace))[rows.pairs[:2]])
    data = units.data.table
    if isinstance(rows, UnitRows):
        return rows.take(data.by_row(data.reduced_rows(subspace, lambda _: row_squares)))
    return rows.gram_blocks_of_units(data.reduced(subspace))


def _kernel(
    problem: TermProblem, form: ZeroDiagonalForm, damping: float, shared: Shared
) -> SignFlipKernel:
    """Choose between sums of the rows, which suit tall data, and tiles of their pairs.

    The term's fit is multiplied by `damping`.
    """
    rows, units, basis = form.rows, problem.units, problem.hypothesis.basis
    data = units.data
    n_rows, width, df = rows.n_clusters, data.shape[1], basis.shape[1]
    if n_rows > _ALWAYS_TILED_ROWS and not units.uses_gram and isinstance(rows, UnitRows):
        gram_blocks = partial(_gram_blocks, rows, units, np.sqrt(damping) * basis)
        if n_rows >= _ROWS_PER_CELL_FOR_SUMS * len(rows.edges):
            if data.rows_are_stored or len(rows.counts) ** 2 * (width + df) < 2 * n_rows**2:
                return cell_kernel(form, rows, data.table, damping, gram_blocks(), shared)
        elif 4 * (n_features := width + 2 * (data.space.rank - df)) < n_rows:
            if (key := ("local bases", data.space, rows.selection.tobytes())) not in shared:
                shared[key] = LocalBases.of(rows)
            if min(2 * shared[key].n_weights, n_features - width + df) * n_features < n_rows:
                return column_kernel(
                    form, rows, data.table, damping, gram_blocks(), shared[key], shared
                )
    return tile_kernel(form, units, basis, damping, shared)


def sign_flipped(
    problem: TermProblem, form: ZeroDiagonalForm, wanted: int, seed: int, shared: Shared
) -> ResampledStatistic:
    """Set up the test. Its statistic is ``T / (df * error mean square)``, which is about F - 1."""
    hypothesis, units, rows, ss = problem.hypothesis, problem.units, form.rows, problem.ss
    rounding = CANCELLATION * abs(ss + units.residual_ss)
    error_ms = max(units.data.residual_ss, rounding) / hypothesis.space.residual_df
    share = _plausible_share(problem, form, error_ms)
    gram_blocks, step, finish, per_pass = _kernel(problem, form, np.sqrt(share), shared)
    if share < 1:
        gram_blocks = _gram_blocks(rows, units, hypothesis.basis)
    observed, expected_ss = (
        ss - float(form.entries @ gram_blocks) - problem.bias,
        hypothesis.df * error_ms,
    )
    inflation = problem.se_factor / np.sqrt(1 - variance_shortfall(form))

    def statistic(moments: object) -> Floats:
        null = inflation * finish(moments)
        return np.where(np.abs(null - observed) <= rounding, observed, null) / expected_ss

    draws = PackedSigns(rows.n_clusters, wanted, seed, per_pass)
    return PassStatistic(
        observed / expected_ss, draws, step, statistic, (rows.n_clusters, 1), per_pass
    )
