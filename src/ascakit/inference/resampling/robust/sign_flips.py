"""The robust test's null distribution in well-replicated designs: a wild bootstrap of T.

With A, G and R as in `form.py`, let ``W = G - R V R`` have a zero diagonal. A draw is::

    k * sum_ij s_i s_j A_ij W_ij / sqrt(R_ii R_jj)

for random signs s, one for each cluster, and the k of `variance_shortfall`. Three kernels give
these same numbers; which is quickest depends on the shape of the data.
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
from ascakit.inference.resampling.robust.rows import Rows, UnitRows
from ascakit.inference.resampling.robust.tiles import tile_kernel
from ascakit.inference.resampling.shuffling import Shared
from ascakit.inference.resampling.unit_data import UnitData

# An effect rests on at least 1 / leverage units. All of eight signs agree in one draw of 128, so
# with fewer the flips could not reach 1% before `_plausible_share` sets in.
_LEAST_UNITS_PER_EFFECT = 8
# `variance_shortfall` is right to first order, so what it misses is then about 1%.
_MOST_SHORTFALL = 0.1
_ALWAYS_TILED_ROWS = 300
_ROWS_PER_CELL_FOR_SUMS = 8


def variance_shortfall(form: ZeroDiagonalForm) -> float:
    """Return the share of T's variance that the flips lack, by normal theory, to first order.

    Zeroing W's diagonal leaves ``E W_ij^2 = R_ii R_jj - 3 R_ij^2``. Over j, the ``R_ij^2`` add up
    to ``R_ii (1 - R_ii)``, and their ``A_ij`` are about ``H_ii / R_ii``.
    """
    rows, blocks = form.rows, form.rows.term_blocks
    squares = (
        np.add.reduceat(blocks**2, rows.pairs[2][rows.starts]) if rows.clustered else blocks**2
    )
    kept = rows.cluster_means(rows.kept)
    return float(3 * squares @ ((1 - kept) / kept**3) / form.hypothesis.df)


def _units_per_effect(form: ZeroDiagonalForm) -> float:
    return float(1 / form.rows.largest_eigenvalues(form.rows.term_blocks).max())


def sign_flips_suffice(form: ZeroDiagonalForm) -> bool:
    """Tell from the design whether sign flips are as accurate and as powerful as rotations."""
    return bool(
        2.0 ** (1 - form.rows.n_clusters) < RARE
        and not form.unreplicated.any()
        and _units_per_effect(form) > _LEAST_UNITS_PER_EFFECT - NEGLIGIBLE
        and variance_shortfall(form) <= _MOST_SHORTFALL
    )


def _plausible_share(problem: TermProblem, form: ZeroDiagonalForm, error: float) -> float:
    """Return the share of the term's sum of squares that noise could give, at most 1.

    Flips reproduce an effect whenever its units' signs agree, so p would stop falling as the effect
    grows. They therefore keep no more of it than noise gives once in a million data sets, in the
    worst case: one variable, one degree of freedom, and the fewest units that can carry an effect.
    """
    ss, expected = problem.ss, problem.hypothesis.df * error
    if ss <= NormalDist().inv_cdf(RARE / 2) ** 2 * expected:
        return 1.0
    from scipy.special import stdtrit  # slow to import

    # The heteroscedasticity-consistent (HC2) expectation of the sum of squares.
    space = problem.hypothesis.space
    in_term = row_squares(space.basis @ problem.hypothesis.basis)
    weights = (in_term / np.maximum(1 - space.leverages, NEGLIGIBLE))[space.cell]
    expected = max(float(weights @ problem.units.residual_squares()), expected)
    largest_f = stdtrit(max(_units_per_effect(form) - 1, 1), RARE / 2) ** 2
    return float(min(largest_f * expected / ss, 1))


def _own_products(rows: Rows, units: UnitData, subspace: Matrix) -> Floats:
    """Return the diagonal blocks of the inner products of the residuals plus a part of the fit."""
    if units.uses_gram:
        return np.asarray(rows.take_both(units.gram(subspace))[rows.pairs[:2]])
    data = units.data.table
    if isinstance(rows, UnitRows):
        return rows.take(data.by_row(data.kept_rows(subspace, lambda _: row_squares)))
    return rows.own_products(rows.take(data.keeping(subspace)))


def _kernel(
    problem: TermProblem, form: ZeroDiagonalForm, damping: float, shared: Shared
) -> SignFlipKernel:
    """Choose between sums of the rows, which suit tall data, and tiles of their pairs.

    The term's fit is multiplied by `damping`.
    """
    rows, units, data, basis = (
        form.rows,
        problem.units,
        problem.units.data,
        problem.hypothesis.basis,
    )
    n_rows, width, df = rows.n_clusters, data.shape[1], basis.shape[1]
    if n_rows > _ALWAYS_TILED_ROWS and not units.uses_gram and isinstance(rows, UnitRows):
        own = partial(_own_products, rows, units, np.sqrt(damping) * basis)
        if n_rows >= _ROWS_PER_CELL_FOR_SUMS * len(rows.edges):
            if data.rows_are_stored or len(rows.counts) ** 2 * (width + df) < 2 * n_rows**2:
                return cell_kernel(form, rows, data.table, damping, own(), shared)
        elif 4 * (features := width + 2 * (data.space.rank - df)) < n_rows:
            if (key := ("local bases", data.space, rows.selection.tobytes())) not in shared:
                shared[key] = LocalBases.of(rows)
            if min(2 * shared[key].n_weights, features - width + df) * features < n_rows:
                return column_kernel(form, rows, data.table, damping, own(), shared[key])
    return tile_kernel(form, units, basis, damping, shared)


def sign_flipped(
    problem: TermProblem, form: ZeroDiagonalForm, wanted: int, seed: int, shared: Shared
) -> ResampledStatistic:
    """Set up the test. Its statistic is ``T / (df * error mean square)``, which is about F - 1."""
    hypothesis, units, rows, ss = problem.hypothesis, problem.units, form.rows, problem.ss
    rounding = CANCELLATION * abs(ss + units.residual_ss)
    error = max(units.data.residual_ss, rounding) / hypothesis.space.residual_df
    share = _plausible_share(problem, form, error)
    own, step, finish, room = _kernel(problem, form, np.sqrt(share), shared)
    if share < 1:
        own = _own_products(rows, units, hypothesis.basis)
    observed, unit = ss - float(form.entries @ own) - problem.bias, hypothesis.df * error
    width = problem.se_factor / np.sqrt(1 - variance_shortfall(form))

    def statistic(moments: object) -> Floats:
        null = width * finish(moments)
        return np.where(np.abs(null - observed) <= rounding, observed, null) / unit

    draws = PackedSigns(rows.n_clusters, wanted, seed, room)
    return PassStatistic(observed / unit, draws, step, statistic, (rows.n_clusters, 1), room)
