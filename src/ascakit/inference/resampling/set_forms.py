"""A quicker route to the tests of many sets of variables, which changes no number.

Under shuffles, and under the robust test's sign flips, a draw's sums of squares are quadratic forms
``trace(K G)``. K depends on the draw alone, and the Gram matrix G on the set alone. So all draws of
all sets are one matrix product.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ascakit._groups import spans
from ascakit._linalg import column_squares
from ascakit._tolerances import CANCELLATION, NEGLIGIBLE
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.compression import CellBasis
from ascakit.inference.resampling.corrections.crossed import crossed_ems_excess
from ascakit.inference.resampling.corrections.scaling import needs_correction
from ascakit.inference.resampling.draws import Draws, Permutations, Signs
from ascakit.inference.resampling.engine import NullDistribution, ResampledStatistic, Resampling
from ascakit.inference.resampling.reduction import unit_means
from ascakit.inference.resampling.robust.sign_flips import PLAUSIBLE_F, variance_shortfall
from ascakit.inference.resampling.robust.studentised import Statistic
from ascakit.inference.resampling.shuffling import FRatio
from ascakit.inference.resampling.terms import FitUnderTest

# A form costs the cube of the rows, which few sets, or many rows, do not repay.
_LEAST_SETS, _MOST_UNITS = 32, 128
_GRAM_ENTRIES = 1 << 24


def _traces(
    values: Floats,
    sets: Sequence[Ints],
    forms: Callable[[np.ndarray], Floats],
    draws: Draws,
    resampling: Resampling,
) -> Iterator[Floats]:
    """Yield each set's ``trace(K G)``, given the map from draws to their symmetric forms K."""
    n, rows = len(values), np.ascontiguousarray(values.T)
    first, second = np.triu_indices(n)
    upper, copies = first * n + second, 2.0 - (first == second)
    for chunk in spans(len(sets), _GRAM_ENTRIES // len(upper)):
        grams = np.array([(own.T @ own).take(upper) for own in map(rows.__getitem__, sets[chunk])])

        def traces(K: Floats, grams: Floats = grams) -> Floats:
            packed = K.reshape(-1, n * n).take(upper, axis=1) * copies
            return np.asarray(packed @ grams.T).reshape(*K.shape[:-2], -1)

        (null,) = resampling.run([ResampledStatistic(np.nan, draws, forms, traces, (n * n, 1))])
        yield from np.moveaxis(null, -1, 0).copy()


def _shuffled(
    scheme: Scheme, units: Decomposition, sets: Sequence[Ints], resampling: Resampling
) -> Iterator[NullDistribution | None]:
    """Do as `shuffle_data` does."""
    hypothesis, space = scheme.hypothesis, scheme.hypothesis.space
    permuted, directions = hypothesis.permuted(scheme.strata), hypothesis.directions
    bases = [CellBasis(space.basis @ part, space.cell) for part in (directions, permuted)]

    def forms(permutations: Ints) -> Floats:
        moved = (basis.moved(permutations).swapaxes(0, 1) for basis in bases)
        return np.stack([basis @ basis.swapaxes(1, 2) for basis in moved], axis=1)

    values, draws = (
        units.reduced(permuted),
        Permutations(scheme.arrangements, resampling.n_permutations, resampling.seed),
    )
    squares = np.array(
        [units.variable_ss(directions), units.residual_column_squares, column_squares(values)]
    )
    for columns, sums in zip(sets, _traces(values, sets, forms, draws, resampling), strict=True):
        ss, error, total = squares[:, columns].sum(axis=1).tolist()
        ratio = FRatio("f", ss, error, hypothesis.df, space.residual_df)
        null = ratio.null(sums[:, 0], total - sums[:, 1], total)
        yield (
            NullDistribution(ratio.observed, null, draws.exact)
            if min(ss, error) > NEGLIGIBLE * total
            else None
        )


def _sign_flipped(
    scheme: Scheme, units: Decomposition, sets: Sequence[Ints], resampling: Resampling
) -> Iterator[NullDistribution | None]:
    """Do as `sign_flipped` does, for sets whose effect need not be shrunk."""
    assert scheme.form is not None
    hypothesis, rows, statistic = scheme.hypothesis, scheme.form.rows, Statistic.of(scheme.form)
    R, (first, second, _) = statistic.R, rows.pairs
    solver = np.linalg.pinv(
        R[np.ix_(first, first)] * R[np.ix_(second, second)], NEGLIGIBLE, hermitian=True
    )
    weights = (
        rows.cluster_means(rows.r_diagonal) ** -0.5 / (1 - variance_shortfall(scheme.form)) ** 0.25
    )

    def forms(signs: Floats) -> Floats:
        # ``trace(K W)`` is ``trace(K' G)``, where K' lacks the V that belongs to ``R K R``.
        s = (signs * weights)[:, rows.cluster]
        K: Floats = s[:, :, None] * statistic.weights.A * s[:, None]
        K[:, first, second] -= (R @ K @ R)[:, first, second] @ solver
        return K

    values, draws = (
        rows.take(units.reduced(hypothesis.basis)),
        Signs(rows.n_clusters, resampling.n_permutations, resampling.seed),
    )
    t = np.einsum("ij,ij->j", statistic.A @ values, values)
    squares = np.array([t, units.variable_ss(hypothesis.basis), units.residual_column_squares])
    for columns, null in zip(sets, _traces(values, sets, forms, draws, resampling), strict=True):
        T, ss, error = squares[:, columns].sum(axis=1).tolist()
        expected = hypothesis.df * error / hypothesis.space.residual_df
        if NEGLIGIBLE * expected < ss <= PLAUSIBLE_F * expected:
            null[np.abs(null - T) <= CANCELLATION * (ss + error)] = T
            yield NullDistribution(T / expected, null / expected, draws.exact)
        else:
            yield None


def quick_tests(
    fit: FitUnderTest, schemes: Sequence[Scheme], sets: Sequence[Ints], resampling: Resampling
) -> list[NullDistribution | None]:
    """Test the sets that need no correction, and give None for the others."""
    (scheme, *others), data = schemes, fit.data
    hypothesis = scheme.hypothesis
    if (
        others
        or not (scheme.method == "constrained" or scheme.resampler == "sign flips")
        or len(sets) < _LEAST_SETS
        or len(hypothesis.units) > _MOST_UNITS
        or data.missing_mask is not None
        or data.rank_step is not None
        or fit.weights is not None
        or not (hypothesis.units.means is None or fit.design.balanced)
        or crossed_ems_excess(fit.design, hypothesis)
    ):
        return [None] * len(sets)
    units = unit_means(data, hypothesis.units).within(hypothesis.space).data.table
    if scheme.form is None:
        return list(_shuffled(scheme, units, sets, resampling))
    tests = _sign_flipped(scheme, units, sets, resampling)
    scaled = needs_correction(scheme.form, data, sets)
    return [None if corrected else test for test, corrected in zip(tests, scaled, strict=True)]
