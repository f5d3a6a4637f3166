"""Variable-selection ASCA: which variables respond to a term."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_share, counted
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._tolerances import GRAM_RESOLUTION
from ascakit._types import Floats, Ints, Seed
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.draws import Arrangements
from ascakit.inference.resampling.engine import NullDistribution, Resampling, min_p, p_value
from ascakit.inference.resampling.per_variable import (
    RESCALED,
    VariableTest,
    permutation_strata,
    plan_variables,
)
from ascakit.inference.resampling.terms import FitUnderTest

# With fewer arrangements, p-values are too coarse to split alpha between several tests.
_ENOUGH_FOR_SETS = 200
_ROWS_SHOWN = 20
_GROUPS_PER_VALUE, _LEAST_THINNED = 8, 8192


@dataclass(frozen=True, eq=False, repr=False)
class VASCA(Result):
    """The variables that respond to a term. :func:`vasca` makes one.

    Attributes
    ----------
    term : str
    alpha : float
    table : DataFrame
        A row for each variable, strongest first: its ``rank``, its ``f``, ``p_familywise``, which
        tests it alone against the largest F of each draw (max-T), and whether it is ``selected``.
    p_value : float
        Tests that no variable responds. Something is selected if it is at most `alpha`.
    p_rest : float
        The same test of the variables that are not selected; NaN if there are none.
    scheme : str
        How the null draws were made.
    seed : int
        Passing it as ``rng`` repeats the selection.
    """

    term: str
    alpha: float
    table: pd.DataFrame
    p_value: float
    p_rest: float
    scheme: str
    seed: int
    _p_minimum: float
    _reading: str
    _variables: pd.Index

    @property
    def selected(self) -> list[object]:
        """The names of the selected variables, strongest first."""
        table = self.table
        return list(table.index[table["selected"].to_numpy()].tolist())

    def _sections(self) -> Iterator[Section]:
        table = self.table
        count, total = int(table["selected"].sum()), counted(len(table), "variable")
        floor = ", the smallest that its draws allow" * (self.p_value <= self._p_minimum)
        yield f"VASCA of {self.term}: {count:,} of {total} selected (p = {self.p_value:.4g}{floor})"
        yield self._reading
        if count:
            alone = int((table["selected"] & (table["p_familywise"] <= self.alpha)).sum())
            yield (
                f"With {100 * (1 - self.alpha):g}% confidence, at least that many respond. These "
                f"are the best candidates; {alone:,} of them are also significant one by one."
            )
        yield table.head(_ROWS_SHOWN)
        if len(table) > _ROWS_SHOWN:
            yield f"(the first {_ROWS_SHOWN} of {total})"
        if caution := re.search("(about one shuffle|too few for p_familywise).*", self.scheme):
            yield f"The shuffles are limited: {caution[0]}."
        yield f"Repeat with rng={self.seed}."


def _largest(shares: Floats, count: int) -> Floats:
    """Return the largest values in each row, in no order."""
    n_groups = _GROUPS_PER_VALUE * count
    group_size = shares.shape[1] // n_groups
    if shares.shape[1] < max(_LEAST_THINNED, n_groups):
        return np.partition(shares, -count)[:, -count:]
    # At least `count` values reach the count-th largest of the groups' maxima, and few more do.
    maxima = shares[:, : n_groups * group_size].reshape(len(shares), group_size, -1).max(axis=1)
    floors = np.partition(maxima, -count)[:, -count]
    contenders = (row.compress(row >= floor) for row, floor in zip(shares, floors, strict=True))
    return np.array([np.partition(row, -count)[-count:] for row in contenders])


def top_sums(shares: Floats, sizes: Ints) -> Floats:
    """Add up the largest values in each row, for each size of set."""
    count = min(int(sizes[-1]), shares.shape[1])
    top = np.sort(_largest(shares, count))[:, ::-1]
    return top.cumsum(axis=1)[:, np.minimum(sizes, count) - 1]


@dataclass(frozen=True, eq=False)
class TopSetNull:
    """The sums over the top variables, draws x sizes of set. The first size is 1.

    `means` has each draw's mean over all variables.
    """

    sums: Floats
    means: Floats
    exact: bool

    def p_value(self, observed: Floats) -> float:
        """Test the top sums, adjusted for trying several sizes of set by the min-P method."""
        return float(min_p(observed, self.sums, exact=self.exact, tie=GRAM_RESOLUTION).min())

    def familywise(self, shares: Floats) -> Floats:
        """Return single-step max-T p-values: each share against the draws' largest."""
        return p_value(shares - GRAM_RESOLUTION, self.sums[:, 0], exact=self.exact)


class _Ranking:
    """The variables in order of strength, and the test of any set of them."""

    def __init__(
        self, fit: FitUnderTest, scheme: Scheme, alpha: float, resampling: Resampling
    ) -> None:
        strata, self.reaches_alpha = permutation_strata(scheme, alpha)
        (self.fit, self.scheme), self.resampling = fit.whitened(scheme), resampling
        hypothesis = scheme.hypothesis
        test = VariableTest.of(self.fit, self.scheme.hypothesis, strata)
        self.factors, self.shares = test.factors, test.shares
        self.order = np.lexsort([self.factors == 0, -self.shares])
        self.varying = int(np.count_nonzero(self.factors))
        few, self.chance_together = False, 0.0
        if strata is not None:
            arrangements = Arrangements(hypothesis.space.cell, strata.codes)
            few = arrangements.count < _ENOUGH_FOR_SETS
            self.chance_together = arrangements.chance_together(
                hypothesis.levels[hypothesis.term.name]
            )
        self.pools = self.varying > 1 and not few
        # Over large sets, a slight bias of the draws would add up; the term's own test has none.
        self.sizes = 2 ** np.arange(self.varying.bit_length() // 2 if self.pools else 1)
        nulls = test.run(self._top_sums_and_mean, resampling)
        self.draws = test.described(nulls)
        self.nulls = {
            kind: TopSetNull(drawn.null[:, :-1], drawn.null[:, -1], drawn.exact)
            for kind, drawn in nulls.items()
        }

    def _top_sums_and_mean(self, shares: Floats) -> Floats:
        means = shares @ np.ones(shares.shape[1]) / max(self.varying, 1)
        return np.column_stack([top_sums(shares, self.sizes), means])

    def _term_test(self, columns: Ints, factors: Floats | None = None) -> float:
        """Run the term's permutation test on some variables, as fitted or times `factors`."""
        subset = self.fit.data.table.columns(columns)
        if factors is not None:
            subset = subset.rescaled(factors)
        outcomes = replace(self.fit, data=subset).run([self.scheme], self.resampling.quiet)
        return outcomes[self.scheme.hypothesis.term.name].p_value

    def _tests_of_all(self, rest: Ints) -> Iterator[float]:
        if RESCALED in self.nulls:
            # With skew and unequal variances, standardising shifts every variable the same way.
            yield float(p_value(self.shares[rest].mean(), self.nulls[RESCALED].means))
        # Weighted alike, no large variable carries others in. As fitted, the weights add no bias.
        yield self._term_test(rest, self.factors[rest])
        yield self._term_test(rest)

    def p_without(self, count: int) -> float:
        """Test the variables that remain without the `count` strongest.

        The p-value is ``2 min(p_top, p_all)``: Bonferroni over the test of the top sets and that of
        all remaining variables. Where only one of these is possible, it stands alone.
        """
        rest = np.sort(self.order[count : self.varying])  # columns are gathered faster in order
        if not len(rest):
            return 1.0
        sums = top_sums(self.shares[None, rest], self.sizes)[0]
        p_top, p_all = max(null.p_value(sums) for null in self.nulls.values()), 0.0
        if not self.reaches_alpha:
            return max(self._tests_of_all(rest))
        if not self.pools:
            return p_top
        for p in self._tests_of_all(rest):
            if (p_all := max(p_all, p)) >= p_top:
                break
        return min(2 * p_top, 2 * p_all, 1.0)

    @property
    def p_minimum(self) -> float:
        """The smallest p-value that the draws allow."""
        if self.reaches_alpha and not self.pools:
            return max(
                NullDistribution(np.nan, n.sums[:, 0], n.exact).p_minimum
                for n in self.nulls.values()
            )
        return (1 + self.reaches_alpha) / (self.resampling.n_permutations + 1)

    def table(self, variables: pd.Index, count: int) -> pd.DataFrame:
        """Tabulate the variables, of which the first `count` are selected."""
        hypothesis, shares = self.scheme.hypothesis, self.shares[self.order]
        with np.errstate(divide="ignore"):
            f = shares / (1 - shares) * hypothesis.space.residual_df / hypothesis.df
        rank = np.arange(1, len(f) + 1)
        familywise = np.max([null.familywise(shares) for null in self.nulls.values()], axis=0)
        columns = {"rank": rank, "f": f, "p_familywise": familywise, "selected": rank <= count}
        return pd.DataFrame(columns, variables[self.order])


def _first_true(holds: Callable[[int], bool], most: int) -> int:
    """Find where a condition starts to hold, by doubling steps and then halving them."""
    low, high = 0, 0
    while high < most and not holds(high):
        low, high = high + 1, min(2 * high + 1, most)
    return bisect_left(range(most), True, low, high, key=holds)


def vasca(
    model: EffectModel,
    term: str,
    alpha: float = 0.05,
    *,
    n_permutations: int = 1999,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> VASCA:
    """Select the variables that respond to a term (variable-selection ASCA, stepping down).

    Variables are ranked by their own F. The top one is selected and set aside for as long as
    those that remain still show an effect, so null variables do not ride along with strong ones.

    Parameters
    ----------
    model : EffectModel
        A fit to complete data. A mixed model is tested by least squares, and a weighted model with
        its samples' weights.
    term : str
    alpha : float
        The chance of selecting more variables than really respond, and so of selecting any
        when none does.
    n_permutations : int
        The number of random draws of each kind.
    rng : int or Generator, optional
        The source of randomness.
    progress : {"auto", True, False}
        ``"auto"`` shows a bar after two seconds, in a terminal or a notebook.

    Returns
    -------
    VASCA

    See Also
    --------
    anova : A classical F-test of each variable, with control of the false discovery rate.
    permutation_test : One test of all variables.

    Notes
    -----
    The guarantee is about the number of variables. Among many weak ones, some of those selected
    will be the wrong ones; ``table["p_familywise"]`` vouches for single variables.

    The remaining variables are tested twice, each time at ``alpha / 2``. One test pools the top
    1, 2, 4, ... of them, ranks them anew in every draw, and allows for trying several sizes. The
    other is the term's :func:`permutation_test` on all of them, both as fitted and weighted alike.
    The ranking in every draw is Camacho's; the stepping down and the choice of draws are this
    library's own.

    References
    ----------
    Camacho, Vitale, Morales-Jiménez & Gómez-Llorente (2023), Bioinformatics 39:btac795.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.simulate("A", {"A": 2}, replicates=10, n_variables=300, rng=0)
    >>> responses = data.responses
    >>> responses["y7"] += 4 * (data.design["A"] == "A1")
    >>> ak.vasca(ak.asca(responses, "A", data.design), "A", rng=0).selected
    ['y7']
    """
    check_model("vasca", model)
    fit, alpha = FitUnderTest.of(model, [term]), check_share("alpha", alpha)
    scheme = plan_variables(fit, term)
    if fit.data.missing_mask is not None:
        raise InputError(
            "vasca cannot rank variables with missing values: the imputed values would count as "
            "evidence. Fit the complete variables alone, or use anova(model), which tests each "
            "variable on its observed samples."
        )
    resampling = Resampling.of(n_permutations, rng, progress, least=int(np.ceil(2 / alpha)))
    ranking = _Ranking(fit, scheme, alpha, resampling)
    p_without = cache(ranking.p_without)
    count = _first_true(lambda removed: p_without(removed) > alpha, ranking.varying)
    p_rest = p_without(count) if count < len(ranking.order) else np.nan
    name, table = scheme.hypothesis.term.name, ranking.table(model.variables, count)
    described = ranking.draws
    if ranking.reaches_alpha and ranking.chance_together > 1 / resampling.n_permutations:
        odds = round(1 / ranking.chance_together)
        described += (
            f"; about one shuffle in {odds:,} keeps a level together, a floor for its markers"
        )
    if not ranking.reaches_alpha:
        described += (
            ", too few for p_familywise to reach alpha, so only the term's own test selects"
        )
    return VASCA(
        name,
        alpha,
        table,
        p_without(0),
        p_rest,
        described,
        resampling.seed,
        ranking.p_minimum,
        _reading=model.design.reading,
        _variables=model.variables,
    )
