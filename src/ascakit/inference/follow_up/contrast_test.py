"""The general linear hypothesis, for all variables together."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import AS_FIXED, InputError, check_choice, counted
from ascakit._linalg import extension, joined, orthonormal
from ascakit._progress import ProgressOption
from ascakit._result import Result, Section
from ascakit._structured import dense
from ascakit._types import Floats, Seed
from ascakit.design import Design, Term
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.factorize.model import ASCAModel
from ascakit.inference.follow_up.adjustment import ADJUSTMENTS, adjusted
from ascakit.inference.follow_up.censored_fits import without_contrast
from ascakit.inference.follow_up.comparisons import PlannedContrasts
from ascakit.inference.follow_up.pair_tests import DETAILS, outcome_row
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.corrections.scaling import VARIANCE_CAUTION, WEIGHTED
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.hypothesis import Strata
from ascakit.inference.resampling.linear_hypothesis import (
    across_strata,
    choose_each,
    contrast_hypotheses,
    leading_term,
)
from ascakit.inference.resampling.terms import FitUnderTest


@dataclass(frozen=True, eq=False, repr=False)
class ContrastTest(Result):
    """A linear hypothesis, tested in all variables together. :func:`contrast_test` makes one.

    Attributes
    ----------
    term : str
    table : DataFrame
        One row, or one for each level of ``by``: the hypothesis's ``df``, its ``ss`` and
        ``percent`` of the variation, ``p_value``, ``p_adjusted`` over the rows, and ``method``.
    details : DataFrame
        For each row: ``p_minimum``, ``n_permutations``, ``exact``, ``scheme`` and ``corrections``.
    weights : DataFrame or None
        Contrasts x levels. A test of whole terms has none.
    seed : int
        Passing it as ``rng`` repeats the test.
    """

    term: str
    table: pd.DataFrame
    details: pd.DataFrame
    weights: pd.DataFrame | None
    seed: int
    _notes: list[str]

    def _sections(self) -> Iterator[Section]:
        table, details, weights = self.table, self.details, self.weights
        what = "Joint test" if weights is None else f"Test of {counted(len(weights), 'contrast')}"
        yield f"{what} of {self.term}"
        yield from self._notes
        if weights is not None:
            yield weights
        yield table if len(table) > 1 else table.drop(columns="p_adjusted")
        if (at_floor := table["p_value"] <= details["p_minimum"]).any():
            floor = table["p_value"][at_floor].max()
            yield f"p = {floor:.3g} is the smallest that the draws allow."
        if details["corrections"].str.contains(WEIGHTED).any():
            yield VARIANCE_CAUTION
        if table["p_value"].isna().any():
            yield "A row without a p-value has too few independent replicates. Try pairwise."
        yield from (f"The test {scheme}." for scheme in details["scheme"].unique() if scheme)
        yield f"Repeat with rng={self.seed}."


def _joint(design: Design, terms: list[Term]) -> Floats:
    """Return the rows of the hypothesis that some terms add nothing to those that all follow."""
    space, names = design.space, [term.name for term in terms]
    before = (o for o in design.terms if all(o in space.adjusted_for[name] for name in names))
    return dense(extension(space.span(before), joined([space.spans[name] for name in names]))).T


def _planned(
    design: Design, term: str, contrast: Any, by: Any
) -> tuple[PlannedContrasts, list[Floats]]:
    """Return the contrasts, and for each level of `by` their orthonormal rows."""
    planned, hypotheses = PlannedContrasts.of(design, term, contrast, by), []
    for weights in planned.weights:
        functions = planned.means.combined(weights / np.abs(weights).max(axis=1, keepdims=True))
        if not functions.estimable.all():
            raise InputError(f"The contrast is not estimable: {functions.cause}")
        hypotheses.append(orthonormal(dense(functions.estimator).T).T)
    return planned, hypotheses


def _schemes(fit: FitUnderTest, term: Term | None, contrast: Floats) -> list[Scheme]:
    design = fit.design
    if term is None:
        raise InputError("The model makes this contrast zero. Add the interaction to the formula.")
    hypotheses, unblocked = contrast_hypotheses(design, term, contrast), Strata.none(len(design))
    schemes = choose_each(hypotheses, "auto", unblocked, fit.data.exchangeable)
    schemes = schemes or across_strata(design, term, contrast)
    fit.check_slopes(schemes)
    return schemes


def _under_null(
    model: EffectModel, fit: FitUnderTest, plan: list[Scheme], contrast: Floats | None
) -> FitUnderTest:
    """Fill any non-detects from the fit in which a contrast is zero. `fit` serves whole terms."""
    if not (isinstance(model, CensoredModel) and plan and contrast is not None):
        return fit
    null = without_contrast(model, [plan[0].hypothesis.term.name], contrast)
    return replace(fit, data=null.decomposition)


def _size(model: ASCAModel, contrast: Floats) -> dict[str, float]:
    ss = model._hypothesis_ss(contrast.T)
    return {"df": len(contrast), "ss": ss, "percent": 100 * ss / model.squares.total_ss}


def contrast_test(
    model: EffectModel,
    term: str,
    contrast: Any = None,
    by: Any = None,
    *,
    adjust: str | None = "holm",
    n_permutations: int = 9999,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> ContrastTest:
    """Test planned contrasts, a trend or several terms at once, in all variables together.

    Parameters
    ----------
    model : EffectModel
        A mixed model is tested by least squares. Non-detects are filled from the censored fit in
        which the hypothesis holds.
    term : str
        A fixed term. Without `contrast`, a sum such as ``"A + A:B"`` is one joint test.
    contrast : mapping, sequence, matrix, "linear" or "quadratic", optional
        Weights of the term's marginal means, which add up to zero: for some named levels, or for
        every level in order. A matrix, or a list of contrasts, is tested jointly. Trends are over
        the levels' own numbers, such as 0, 1 and 10.
    by : str or sequence of str, optional
        Fixed factors, within each of whose levels the hypothesis is tested.
    adjust : {"holm", "bonferroni", "fdr_bh", "fdr_by", None}
        How p-values are adjusted over the levels of `by`.
    n_permutations, rng, progress
        As in :func:`permutation_test`.

    Returns
    -------
    ContrastTest

    See Also
    --------
    pairwise : Every pair of levels.
    ascakit.inference.Anova.contrast : A contrast in each variable, with its estimate.

    Notes
    -----
    The hypothesis is ``C M = 0`` for the matrix M of marginal means, levels x variables. It is
    tested as :func:`permutation_test` tests a term by default, on the units that replicate it. One
    that lies both between and within subjects takes whole subjects as clusters.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    >>> ak.contrast_test(model, "nitrogen", "linear", rng=0).table["df"].tolist()
    [1]
    """
    check_model("contrast_test", model)
    check_choice("adjust", adjust, ADJUSTMENTS)
    fit = FitUnderTest.of(model, [term])
    resampling = Resampling.of(n_permutations, rng, progress)
    design = fit.design
    terms = [design.term(name) for name in design.resolve(term)]
    name, weights = " + ".join(t.name for t in terms), None
    index = pd.Index([name])
    for tested in terms:
        if tested.name in fit.untestable:
            raise InputError(fit.untestable[tested.name])
        if tested.random:
            raise InputError(
                f"{tested.name!r} is random. Test it with permutation_test, or make it fixed: "
                f"{AS_FIXED}."
            )
    if of_terms := contrast is None and by is None:
        hypotheses = [_joint(design, terms)]
        highest = max(terms, key=lambda term: len(term.variables))
        plans = [
            _schemes(fit, highest, hypotheses[0]) if len(terms) > 1 else fit.plan("auto", name)
        ]
    else:
        planned, hypotheses = _planned(design, term, contrast, by)
        factors = tuple(map(str, planned.levels.names))
        plans = [_schemes(fit, leading_term(design, factors, rows), rows) for rows in hypotheses]
        index = index if planned.within is None else planned.within
        weights = None if contrast is None else planned.written
    if not any(plans):
        raise InputError(
            "This hypothesis has too few independent replicates for a test of its own. Test its "
            "terms one by one with permutation_test, or pairs of levels with pairwise(by=...)."
        )
    runs = (
        _under_null(model, fit, plan, None if of_terms else rows).run(plan, resampling)
        for plan, rows in zip(plans, hypotheses, strict=True)
    )
    outcomes = (next(iter(run.values()), None) for run in runs)
    tests = pd.DataFrame(map(outcome_row, outcomes), index)
    table = pd.DataFrame([_size(model.least_squares, rows) for rows in hypotheses], index).assign(
        p_value=tests["p_value"],
        p_adjusted=adjusted(tests["p_value"].to_numpy(), adjust),
        method=tests["method"],
    )
    notes = [design.reading, *model.responses.notes, *fit.notes]
    return ContrastTest(name, table, tests[DETAILS], weights, resampling.seed, notes)
