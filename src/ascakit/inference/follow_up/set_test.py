"""A term's test in each of many sets of variables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import check_choice, counted
from ascakit._linalg import column_squares
from ascakit._progress import Progress, ProgressOption
from ascakit._result import Result, Section
from ascakit._types import Floats, Ints, Seed
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.table import Squares, ss_directions
from ascakit.inference.follow_up.adjustment import adjusted
from ascakit.inference.follow_up.contrasts import ratio
from ascakit.inference.follow_up.max_t import ADJUSTMENTS_WITH_DRAWS, StepDown
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.corrections.scaling import VARIANCE_CAUTION, WEIGHTED
from ascakit.inference.resampling.engine import NullDistribution, Resampling
from ascakit.inference.resampling.set_forms import quick_tests
from ascakit.inference.resampling.terms import FitUnderTest, Outcome
from ascakit.preprocess.variable_sets import read_sets

_ROWS_SHOWN, _SUMMARY_ALPHA = 20, 0.05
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
            int((table["p_adjusted"] <= _SUMMARY_ALPHA).sum()),
            int(table["p_value"].count()),
        )
        yield f"{self.term}: {passed:,} of {tested:,} sets have p_adjusted <= {_SUMMARY_ALPHA}"
        yield "A test asks whether anything in a set responds, not whether the set stands out."
        yield from self._notes
        if untested := len(table) - tested:
            yield f"No test of {counted(untested, 'set')}, for lack of measured values."
        order = table.sort_values(
            ["p_adjusted", "p_value", "percent"], ascending=[True, True, False]
        )
        yield order.head(_ROWS_SHOWN)
        yield f"Adjusted by {ADJUSTMENTS_WITH_DRAWS[self.adjust]}."
        yield f"The test {self.scheme}. Repeat with rng={self.seed}."


def _tests(
    fit: FitUnderTest, schemes: list[Scheme], sets: Sequence[Ints], resampling: Resampling
) -> Iterator[NullDistribution | None]:
    """Run the term's test on each set's columns. One whose values leave no error has none."""
    with Progress(len(sets), "Sets", resampling.progress) as bar:
        for columns, test in zip(
            sets, quick_tests(fit, schemes, sets, resampling.quiet), strict=True
        ):
            if test is not None:
                yield test
            elif (
                data := fit.data.table.columns(columns)
            ).observed_df is None or data.observed_df.any():
                yield from replace(fit, data=data).run(schemes, resampling.quiet).values()
            else:
                yield None
            bar.advance()


def _familywise(tests: Sequence[NullDistribution], schemes: list[Scheme], seed: int) -> Floats:
    """Adjust by max-T, with each set's statistic scaled by its median and its 95% point.

    Shuffles and sign flips move all sets alike, and so keep their dependence. Rotations act on each
    set's own axes, so theirs are paired at random, which is conservative for related sets (Šidák).
    """
    count = max(len(test.null) for test in tests)
    null = np.array([np.resize(test.null, count) for test in tests])
    if len(schemes) > 1 or schemes[0].without_residuals or schemes[0].method == "rotation":
        np.random.default_rng(seed).permuted(null, axis=1, out=null)
    # The data are scaled as one more draw, so that they stay exchangeable with the others.
    statistics = np.column_stack([[test.observed for test in tests], null]).clip(-_HUGE, _HUGE)
    exact = all(test.exact for test in tests)
    median, high = np.quantile(statistics[:, exact:], [0.5, 0.95], axis=1, keepdims=True)
    statistics = ((statistics - median) / np.where(high > median, high - median, np.inf)).T
    family = StepDown(statistics[0])
    familywise = family.p_values(family.exceedances(statistics[1:]), exact=exact)
    return np.maximum(familywise, [test.p_value for test in tests])


def _percents(model: ASCAModel, term: str, sets: Sequence[Ints]) -> Floats:
    """Return the percent that the term has in the table of each set's own columns."""
    design, data = model.design, model.decomposition
    if data.missing_mask is None:
        total = column_squares(data.coordinates) + data.residual_column_squares
        by_variable = np.column_stack([data.variable_ss(ss_directions(design, term)), total])
        sums = np.array([by_variable[columns].sum(axis=0) for columns in sets])
    else:
        tables = (Squares.of(design, data.columns(columns)) for columns in sets)
        sums = np.array([[table.ss[term], table.total_ss] for table in tables])
    return 100 * ratio(*sums.T)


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
    fit, resampling = FitUnderTest.of(model), Resampling.of(n_permutations, rng, progress)
    name, members = fit.design.term(term).name, read_sets(sets, model.variables)
    schemes, sizes = fit.plan("auto", name), np.array([*map(len, members.values())])
    measured = [columns for columns in members.values() if len(columns)]
    outcomes = list(_tests(fit, schemes, measured, resampling))
    tests = [test for test in outcomes if test is not None]
    if not tests:
        raise ValueError("Too many values are missing in every set to leave an error for a test.")
    tested = np.flatnonzero(sizes)[[test is not None for test in outcomes]]
    percent, p, p_adjusted = np.full((3, len(sizes)), np.nan)
    percent[sizes > 0] = _percents(model.least_squares, name, measured)
    p[tested] = [test.p_value for test in tests]
    p_adjusted[tested] = (
        _familywise(tests, schemes, resampling.seed)
        if adjust == "max_t"
        else adjusted(p[tested], adjust)
    )
    columns = {"n_variables": sizes, "percent": percent, "p_value": p, "p_adjusted": p_adjusted}
    notes = [fit.design.reading, *model.responses.notes, *fit.notes]
    if floors := [test.p_value for test in tests if test.at_minimum]:
        notes.append(f"p = {max(floors):.3g} is the smallest that the draws allow.")
    if any(isinstance(test, Outcome) and WEIGHTED in test.corrections for test in tests):
        notes.append(VARIANCE_CAUTION)
    table = pd.DataFrame(columns, pd.Index([*members]))
    return SetTest(name, table, adjust, str(schemes[0]), resampling.seed, notes)
