"""The correction for dividing each variable by a standard deviation from the same samples.

A value and the SD that divides it are dependent. Under unequal variances, that shifts the groups'
scaled means apart, by little in each variable but alike in all. Two things undo it.

Cross-fitting (Chernozhukov et al. 2018)
    T is taken on about half of the units, with the SDs of the others, and averaged over such
    folds. It is then unbiased whatever the distributions. Held-out SDs are noisy, which costs
    power, so this is done only if the variances do differ along the term.
Weighted SDs
    Cells that are too small to split get SDs in which each sample is weighted by one over its
    group's variance. For normal data such an SD is independent of the direction of the weighted
    residuals (Basu's theorem), which leaves T a mean of zero. Skewed data keep part of their bias.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ascakit._groups import combine, first_rows, group_sums
from ascakit._linalg import orthonormal, without
from ascakit._structured import Matrix, dense
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Bools, Floats, Ints
from ascakit.factorize.partition import Partition
from ascakit.inference.resampling.corrections.rescaled_products import RescaledProducts
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.resampler import MOST_ROTATED_ROWS
from ascakit.inference.resampling.robust.rows import Rows
from ascakit.inference.resampling.robust.strips import StripStatistic
from ascakit.inference.resampling.robust.studentised import Statistic, studentised

CROSS_FITTED, WEIGHTED = "cross-fitted scaling", "weighted scaling"
VARIANCE_CAUTION = (
    "With so few replicates, scaling skewed variables can make a difference in spread count as an "
    "effect. Transform them first, as by a logarithm, or leave them unscaled."
)

# To first order the bias is (2 + 4.5 g^2) d^2 sqrt(p / 2) / n standard errors, for p variables of
# skewness g, n units, and variances that are 1 + d and 1 - d. With g = 2 and twice the SD in one
# group that is 5 sqrt(p) / n, which is a tenth at this ratio of n to sqrt(p).
_UNITS_FOR_NO_BIAS = 50
# The fewer subjects are held out, the noisier is a fold: 12 get 256 folds, and 96 or more get 32.
_FOLDED_SUBJECTS, _LEAST_FOLDS = 3072, 32
# One over a variance has no finite mean with two degrees of freedom or fewer.
_LEAST_HELD_OUT = 4
# Two standard errors of T, each of which is sqrt(2) times the root of Z.
_CLEAR_DIFFERENCE = 2 * np.sqrt(2)
_MOST_ROUNDS, _SETTLED, _LEAST_VARIANCE = 10, 0.01, 1e-4


def _statistic(form: ZeroDiagonalForm) -> Statistic | StripStatistic:
    small = len(form.rows.cluster) <= MOST_ROTATED_ROWS
    return Statistic.of(form) if small else StripStatistic(form)


def _projected(nuisance: Matrix, gram: Floats) -> Floats:
    return without(nuisance, without(nuisance, gram).T)


@dataclass(frozen=True, eq=False)
class _Fold:
    """Some rows with a form of their own, and the samples that are held out from them."""

    rows: Ints
    nuisance: Matrix
    statistic: Statistic | StripStatistic
    weight: float
    held_out: Bools

    @classmethod
    def of(
        cls, form: ZeroDiagonalForm, chosen: Bools, cache: dict[bytes, "_Fold | None"]
    ) -> "_Fold | None":
        """Restate the test on some rows. Folds with the same design share a `cache` entry."""
        rows, picked = form.rows, np.flatnonzero(chosen)
        effects, others = dense(rows.term)[picked], dense(rows.nuisance)[picked]
        cluster = combine([rows.cluster[picked]], len(picked))
        if (key := effects.tobytes() + others.tobytes() + cluster.tobytes()) not in cache:
            nuisance = orthonormal(others)
            fold_rows = Rows.in_clusters(cluster, orthonormal(without(nuisance, effects)), nuisance)
            fold_rows = replace(fold_rows, subject=rows.subject[picked])
            cache[key] = cls._with_form(ZeroDiagonalForm(fold_rows, form.hypothesis), form, effects)
        if (fold := cache[key]) is None:
            return None
        held_out = np.isin(form.hypothesis.units.of_sample, rows.units_in(picked), invert=True)
        return replace(fold, rows=picked, held_out=held_out)

    @classmethod
    def _with_form(
        cls, fold_form: ZeroDiagonalForm, form: ZeroDiagonalForm, effects: Floats
    ) -> "_Fold | None":
        """Weight a fold's form so that an effect adds to it what it adds to T."""
        if (
            fold_form.error_df < 1 - NEGLIGIBLE
            or fold_form.confounded_with_variances
            or fold_form.unreplicated.sum() > form.unreplicated.sum()
        ):
            return None
        fold, signal = (
            cls.whole(fold_form),
            form.hypothesis.df - form.entries @ form.rows.term_blocks,
        )
        return replace(fold, weight=float(signal / np.vdot(effects, fold.statistic.A @ effects)))

    @classmethod
    def whole(cls, form: ZeroDiagonalForm) -> Self:
        """Take all rows, and hold out none."""
        rows = np.arange(len(form.rows.cluster))
        held_out = np.zeros(len(form.hypothesis.units.of_sample), bool)
        return cls(rows, form.rows.nuisance, _statistic(form), 1.0, held_out)

    def t_and_pairs(self, gram: Floats) -> tuple[float, Floats]:
        """Return T and each ``A_ij X_ij``, given the inner products of these rows."""
        statistic, G = self.statistic, _projected(self.nuisance, gram)
        A, X = self.weight * dense(statistic.A), statistic.products(G)
        of_unreplicated = A.trace() * np.vdot(dense(statistic.M), G) / statistic.M.trace()
        return float(np.vdot(A, G) - of_unreplicated), A * X


def _halves(form: ZeroDiagonalForm, sizes_of_units: Floats) -> Iterator[Bools]:
    """Choose half of the subjects of each group at random, but at least two.

    Subjects are dealt the same random numbers in the order of their sizes, not of their rows.
    """
    subject = combine([form.rows.subject], len(form.rows.subject))
    first = first_rows(subject)
    subject_sizes = np.bincount(subject, np.square(form.rows.take(sizes_of_units)))
    group, rank = form.groups[first], np.argsort(np.argsort(subject_sizes))
    counts, rng = np.bincount(group), np.random.default_rng(0)
    for _ in range(max(_FOLDED_SUBJECTS // len(group), _LEAST_FOLDS) * (counts.max() > 2)):
        order = np.lexsort([rng.random(len(group))[rank], group])
        place = np.argsort(order) - (counts.cumsum() - counts)[group]
        yield (place < np.maximum(counts // 2, 2)[group])[subject]


def _folds(form: ZeroDiagonalForm, sizes_of_units: Floats, n_outside: int) -> Iterator[_Fold]:
    """Yield the folds for cross-fitting; none if too few samples can be held out."""
    if n_outside >= max(len(form.hypothesis.units.of_sample), _LEAST_HELD_OUT):
        yield _Fold.whole(form)
        return
    cache: dict[bytes, _Fold | None] = {}
    for chosen in _halves(form, sizes_of_units):
        if (fold := _Fold.of(form, chosen, cache)) is not None:
            if fold.held_out.sum() + n_outside < _LEAST_HELD_OUT:
                return
            yield fold


def _variances_differ(grams: Iterable[Floats], form: ZeroDiagonalForm) -> Iterator[bool]:
    """Test the term on the squared residuals, as Levene (1960) does, given their inner products."""
    statistic, nuisance = _statistic(form), form.rows.nuisance
    for of_units in grams:
        gram = _projected(nuisance, form.rows.take_both(of_units))
        t_and_square = statistic.t_and_square(gram / (np.abs(gram).max() or 1))
        yield bool(studentised(*t_and_square) > _CLEAR_DIFFERENCE)


def needs_correction(form: ZeroDiagonalForm, data: Partition, sets: Sequence[Ints]) -> list[bool]:
    """Mark the sets of variables that `correct_scaling` may change."""
    if not data.is_scaled or not any(_folds(form, np.ones(len(form.hypothesis.units)), 0)):
        return [data.is_scaled] * len(sets)
    products = RescaledProducts(form.hypothesis, data.table)
    return list(_variances_differ(products.of_squares_by_set(sets), form))


def _inverse_variances(products: RescaledProducts, hypothesis: Hypothesis) -> Floats:
    """Estimate the groups' variances and the variables' weighted SDs from each other in turn."""
    space, groups, of_sample = hypothesis.space, hypothesis.groups, hypothesis.units.of_sample
    if np.bincount(groups).max() == 1:
        groups = combine([hypothesis.levels[hypothesis.term.name]], len(groups))
    df = np.bincount(groups, 1 - space.leverages[space.cell])
    estimable, variances = df > NEGLIGIBLE, np.ones(len(df))
    for _ in range(_MOST_ROUNDS):
        squares = np.bincount(groups, products.residual_squares(1 / variances[groups][of_sample]))
        earlier, variances = variances, np.ones(len(df))
        variances[estimable] = (
            squares[estimable] / df[estimable] / (squares.sum() / df.sum() or np.inf)
        )
        variances = np.maximum(variances, _LEAST_VARIANCE)
        if np.abs(variances / earlier - 1).max() < _SETTLED:
            break
    return np.asarray(1 / variances[groups][of_sample])


def _change(
    products: RescaledProducts, rows: Rows, folds: list[_Fold], weights: Floats
) -> tuple[float, float]:
    """Return by how much the folds' SDs lower T, and the factor by which they raise its root."""
    plain, rescaled = products.of_folds(rows, [fold.rows for fold in folds], weights)
    numerators, terms = np.zeros(2), np.zeros((2, *plain.shape))
    for fold, gram in zip(folds, rescaled, strict=True):
        places = np.ix_(fold.rows, fold.rows)
        for i, (numerator, ax) in enumerate(map(fold.t_and_pairs, [plain[places], gram])):
            numerators[i] += numerator / len(folds)
            terms[i][places] += ax
    by_pair = (group_sums(group_sums(ax, rows.cluster).T, rows.cluster) for ax in terms)
    old, new = (np.hypot.reduce(pairs, axis=None) for pairs in by_pair)
    return float(numerators[0] - numerators[1]), float(new / old) if old and new else 1.0


def correct_scaling(problem: TermProblem, form: ZeroDiagonalForm, data: Partition) -> TermProblem:
    """Correct T and its root, given the samples' data."""
    hypothesis, n_outside = problem.hypothesis, 0 if data.outside is None else len(data.outside)
    if not data.is_scaled or len(hypothesis.units) > _UNITS_FOR_NO_BIAS * np.sqrt(data.shape[1]):
        return problem
    products = RescaledProducts(hypothesis, data.table)
    every_fold = _folds(form, problem.units.residual_squares(), n_outside)
    if first := next(every_fold, None):
        if not any(_variances_differ([products.of_squares()], form)):
            return problem
        name, folds = CROSS_FITTED, [first, *every_fold]
        weights = np.array([fold.held_out for fold in folds], dtype=float)
    else:
        name, folds = WEIGHTED, [_Fold.whole(form)]
        weights = _inverse_variances(products, hypothesis)[None]
    bias, factor = _change(products, form.rows, folds, weights)
    return (
        replace(problem, bias=problem.bias + problem.effect_share * bias)
        .widened(factor)
        .after(name)
    )
