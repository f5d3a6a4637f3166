"""A term's test in each of many sets of variables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_choice, counted
from ascakit._progress import Progress, ProgressOption
from ascakit._result import Result, Section
from ascakit._types import Floats, Ints, Seed
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.inference.follow_up.adjustment import adjusted
from ascakit.inference.follow_up.contrasts import ratio
from ascakit.inference.follow_up.max_t import ADJUSTMENTS_WITH_DRAWS, StepDown
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.corrections.scaling import VARIANCE_CAUTION, WEIGHTED
from ascakit.inference.resampling.engine import NullDistribution, Resampling
from ascakit.inference.resampling.per_variable import VariableTest, relative_sds
from ascakit.inference.resampling.set_forms import quick_tests
from ascakit.inference.resampling.terms import FitUnderTest, Outcome
from ascakit.inference.summaries import SUMMARY_ALPHA
from ascakit.preprocess.variable_sets import read_sets

_ROWS_SHOWN = 20
# Stands for an infinite statistic, and can still be subtracted from.
_HUGE = 1e150


@dataclass(frozen=True, eq=False, repr=False)
class SetTest(Result):
    """A term's test in each set of variables. :func:`set_test` makes one.

    Attributes
    ----------
    term : str
    table : DataFrame
        For each set, in the order given: the ``n_variables`` that were measured, the term's
        ``percent`` of their variation, ``p_value`` and ``p_adjusted``. NaN marks no test.
    adjust : str or None
    scheme : str
        How the null draws were made.
    seed : int
        Passing it as ``rng`` repeats the test.
    """

    term: str
    table: pd.DataFrame
    adjust: str | None
    scheme: str
    seed: int
    _notes: list[str]

    def _sections(self) -> Iterator[Section]:
        table = self.table
        passed, tested = (
            int((table["p_adjusted"] <= SUMMARY_ALPHA).sum()),
            int(table["p_value"].count()),
        )
        yield f"{self.term}: {passed:,} of {tested:,} sets have p_adjusted <= {SUMMARY_ALPHA}"
        yield "A test asks whether anything in a set responds, not whether the set stands out."
        yield from self._notes
        if untested := len(table) - tested:
            yield f"No test of {counted(untested, 'set')}, for lack of measured values."
        order = table.sort_values(
            ["p_adjusted", "p_value", "percent"], ascending=[True, True, False]
        )
        yield order.head(_ROWS_SHOWN)
        if len(table) > _ROWS_SHOWN:
            yield f"(the first {_ROWS_SHOWN} of {len(table):,} sets)"
        yield f"Adjusted by {ADJUSTMENTS_WITH_DRAWS[self.adjust]}."
        yield f"The test {self.scheme}. Repeat with rng={self.seed}."


def _plain_test(
    fit: FitUnderTest, schemes: list[Scheme], columns: Ints, resampling: Resampling
) -> Outcome | None:
    data = fit.data.table.columns(columns)
    if data.observed_df is not None and not data.observed_df.any():
        return None
    (outcome,) = replace(fit, data=data).run(schemes, resampling).values()
    return outcome


def _tests(
    fit: FitUnderTest, schemes: list[Scheme], sets: Sequence[Ints], resampling: Resampling
) -> Iterator[NullDistribution | None]:
    """Run the term's test on each set's columns. One whose values leave no error has none."""
    quick = quick_tests(fit, schemes, sets, resampling.quiet)
    with Progress(len(sets), "Sets", resampling.progress) as bar:
        for columns, test in zip(sets, quick, strict=True):
            yield test or _plain_test(fit, schemes, columns, resampling.quiet)
            bar.advance()


def _rotates(scheme: Scheme) -> bool:
    return "rotation" in (scheme.resampler or scheme.method)


def _familywise(tests: Sequence[NullDistribution], schemes: list[Scheme], seed: int) -> Floats:
    """Adjust by max-T, with each set's statistic scaled by its median and its 95% point.

    Shuffles and sign flips move all sets alike, and so keep their dependence. Rotations act on each
    set's own axes, so theirs are paired at random, which is conservative for related sets (Šidák).
    """
    count = max(len(test.null) for test in tests)
    null = np.array([np.resize(test.null, count) for test in tests])
    if len(schemes) > 1 or _rotates(schemes[0]):
        np.random.default_rng(seed).permuted(null, axis=1, out=null)
    # The data are scaled as one more draw, so that they stay exchangeable with the others.
    statistics = np.column_stack([[test.observed for test in tests], null]).clip(-_HUGE, _HUGE)
    exact = all(test.exact for test in tests)
    median, high = np.quantile(statistics[:, exact:], [0.5, 0.95], axis=1, keepdims=True)
    statistics = ((statistics - median) / np.where(high > median, high - median, np.inf)).T
    family = StepDown(statistics[0])
    familywise = family.p_values(family.exceedances(statistics[1:]), exact=exact)
    return np.maximum(familywise, [test.p_value for test in tests])


def _adjusted(
    fit: FitUnderTest,
    schemes: list[Scheme],
    tests: list[NullDistribution],
    adjust: str | None,
    seed: int,
) -> Floats:
    if adjust == "max_t":
        return _familywise(tests, [fit.whitened(scheme)[1] for scheme in schemes], seed)
    return adjusted(np.array([test.p_value for test in tests]), adjust)


def _at_common_variance(fit: FitUnderTest, schemes: list[Scheme]) -> FitUnderTest | None:
    """Weight each group by its inverse variance in the whole table, if rotations need that.

    Rotations are exact for equal variances. Where unequal groups lack them, they are too liberal in
    the far tail, on which an adjusted p-value rests.
    """
    hypothesis = schemes[0].hypothesis
    if hypothesis.equal_leverages or hypothesis.units.means is not None or not _rotates(schemes[0]):
        return None
    roots = np.sqrt(np.ones(len(hypothesis.units)) if fit.weights is None else fit.weights)
    whitened, scheme = fit.whitened(schemes[0])
    sds = relative_sds(scheme.hypothesis, VariableTest.of(whitened, scheme.hypothesis, None).values)
    weights = np.square(roots / sds)
    return replace(fit, weights=weights / weights.mean())


def set_test(
    model: EffectModel,
    term: str,
    sets: Any,
    *,
    adjust: str | None = "max_t",
    n_permutations: int = 1999,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> SetTest:
    """Test a term in each of many sets of variables, such as pathways or blocks.

    A set's p-value is that of :func:`permutation_test` on its preprocessed columns. It asks whether
    anything in the set responds (a self-contained test), and is no test of enrichment.

    Parameters
    ----------
    model : EffectModel
        A mixed model is tested by least squares.
    term : str
    sets : mapping
        From names to lists of variables. Sets may overlap, and may list variables that were not
        measured.
    adjust : {"max_t", "fdr_bh", "fdr_by", "holm", "bonferroni", None}
        How p-values are adjusted over the sets. ``"max_t"`` controls the family-wise error from the
        shared draws. The others cannot go below the smallest p-value that the draws allow times up
        to the number of sets.
    n_permutations, rng, progress
        As in :func:`permutation_test`.

    Returns
    -------
    SetTest

    See Also
    --------
    ascakit.factorize.Components.set_shares : Each set's share of a component.
    anova : Each variable's own test.

    References
    ----------
    Goeman & Bühlmann (2007), Bioinformatics 23:980. Westfall & Young (1993), Resampling-Based
    Multiple Testing.

    Examples
    --------
    >>> import ascakit as ak
    >>> mice = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(mice.responses, "genotype * diet", mice.design, scale="auto")
    >>> sets = {"genes": model.variables[:120], "lipids": model.variables[120:]}
    >>> ak.set_test(model, "diet", sets, rng=0).table["n_variables"].tolist()
    [120, 21]
    """
    check_model("set_test", model)
    check_choice("adjust", adjust, ADJUSTMENTS_WITH_DRAWS)
    fit, resampling = FitUnderTest.of(model, [term]), Resampling.of(n_permutations, rng, progress)
    name, members = fit.design.term(term).name, read_sets(sets, model.variables)
    schemes, sizes = fit.plan("auto", name), np.array([*map(len, members.values())])
    percent, p, p_adjusted = np.full((3, len(sizes)), np.nan)
    measured = [columns for columns in members.values() if len(columns)]
    percent[sizes > 0] = 100 * ratio(*model.least_squares._set_squares(name, measured).T)
    estimable = [*compress(members.values(), ~np.isnan(percent))]
    outcomes = list(_tests(fit, schemes, estimable, resampling))
    tests, has_test = [test for test in outcomes if test], [bool(test) for test in outcomes]
    if not tests:
        raise InputError("Too many values are missing in every set to leave an error for a test.")
    tested = np.flatnonzero(~np.isnan(percent))[has_test]
    p[tested] = [test.p_value for test in tests]
    p_adjusted[tested] = _adjusted(fit, schemes, tests, adjust, resampling.seed)
    if (evened := _at_common_variance(fit, schemes)) is not None:
        again = filter(None, _tests(evened, schemes, [*compress(estimable, has_test)], resampling))
        second = _adjusted(evened, schemes, [*again], adjust, resampling.seed)
        p_adjusted[tested] = np.maximum(p_adjusted[tested], second)
    columns = {"n_variables": sizes, "percent": percent, "p_value": p, "p_adjusted": p_adjusted}
    notes = [fit.design.reading, *model.responses.notes, *fit.notes]
    if floors := [test.p_value for test in tests if test.at_minimum]:
        notes.append(f"p = {max(floors):.3g} is the smallest that the draws allow.")
    if any(isinstance(test, Outcome) and WEIGHTED in test.corrections for test in tests):
        notes.append(VARIANCE_CAUTION)
    table = pd.DataFrame(columns, pd.Index([*members]))
    return SetTest(name, table, adjust, str(fit.whitened(schemes[0])[1]), resampling.seed, notes)
