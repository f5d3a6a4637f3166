"""Permutation score tests of each variable of a GLM."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from ascakit._checks import counted
from ascakit._result import Section, by_term
from ascakit._tolerances import GRAM_RESOLUTION
from ascakit._types import Floats
from ascakit.design import Term
from ascakit.factorize.estimates import estimates
from ascakit.factorize.glm.model import GLMModel
from ascakit.inference.follow_up.adjustment import adjusted
from ascakit.inference.follow_up.comparisons import treatment_contrasts
from ascakit.inference.follow_up.max_t import StepDown
from ascakit.inference.follow_up.variable_tests import VariableTests
from ascakit.inference.glm.score_test import ScoreDesign, ScoreTest, margin_notes, plan_scores
from ascakit.inference.resampling.engine import Resampling

_COLUMNS = "score", "p_value", "p_adjusted"
_NO_ESTIMATE = {"comparison": "", "estimate": np.nan, "measure": ""}


def _each_variable(
    model: GLMModel, plan: ScoreDesign, adjust: str | None, resampling: Resampling
) -> tuple[dict[str, Floats], str]:
    """Return the columns of one term, and a description of its draws.

    The residuals of a rare variable's zeros follow the offset and the covariates. If those go with
    the term, that tips an ordinary statistic above all of its draws. So with either, no p-value is
    below that of the F-test of the same residuals, in which ``statistic / d`` is Beta.
    """
    from scipy.special import betainc

    test, term = ScoreTest(plan, plan.contributions(model)), plan.scheme.hypothesis.term
    observed, family = test.observed, StepDown(test.observed)
    reached = np.zeros(len(observed))

    def summary(null: Floats) -> Any:
        reached[:] += (null >= observed - GRAM_RESOLUTION).sum(axis=0)
        return family.exceedances(null) if adjust == "max_t" else null[:, :0].copy()

    drawn = test.run(summary, resampling)
    count, added = len(drawn.null), 0 if drawn.exact else 1
    p = np.where(test.tested, (reached + added) / (count + added), np.nan)
    if model.offset.any() or any(t.covariates for t in model.design.terms.values() if t != term):
        df, unexplained = plan.coding.shape[1], np.clip(1 - observed / plan.df, 0, 1)
        p = np.maximum(p, betainc(max(plan.df - df, 1) / 2, df / 2, unexplained))
    if adjust == "max_t":
        p_adjusted = np.maximum(family.p_values(drawn.null, exact=drawn.exact), p)
    else:
        p_adjusted = adjusted(p, adjust)
    draws = f"all {count:,} arrangements" if drawn.exact else f"{count:,} draws"
    floor = f"no p-value can be below {1 / (count + added):.2g}"
    columns = dict(zip(_COLUMNS, (observed, p, p_adjusted), strict=True))
    return columns, f"{drawn.scheme}; {draws}, so {floor}"


@dataclass(frozen=True, eq=False, repr=False)
class GLMAnova(VariableTests):
    """A permutation score test of each term for each variable. :func:`anova` makes one of a GLM.

    Attributes
    ----------
    design : Design
    variables : Index
    adjust : str or None
        How p-values are adjusted: over the variables, for each term apart.
    """

    _model: GLMModel

    @classmethod
    def of(cls, model: GLMModel, adjust: str | None, resampling: Resampling) -> Self:
        """Test every term that has a test."""
        planned, reasons = plan_scores(model.design)
        tests, draws = {}, {}
        for name, plan in planned.items():
            tests[name], draws[name] = _each_variable(model, plan, adjust, resampling)
        notes = [*margin_notes(planned), *by_term(draws), f"Repeat with rng={resampling.seed}."]
        return cls(model.design, model.variables, adjust, tests, reasons, notes, model)

    def _by_term(self, column: str) -> pd.DataFrame:
        return super()._by_term(column).reindex(columns=list(self.design.terms))

    @property
    def score(self) -> pd.DataFrame:
        """The score statistics, variables x terms. With no effect they are about the term's df."""
        return self._by_term("score")

    def top(self, term: str, n: int | None = None) -> pd.DataFrame:
        """List the variables by their evidence for a term, with the size of each one's effect.

        Parameters
        ----------
        term : str
        n : int, optional
            How many variables to list. The default is all.

        Returns
        -------
        DataFrame
            For each variable: its largest ``comparison`` of marginal means with the first level,
            the ``estimate`` and its ``measure``, and the term's ``score``, ``p_value`` and
            ``p_adjusted``. Where a level has only zeros, the penalty sets the estimate's size.
        """
        wanted = self._tested_term(term)
        sizes = pd.DataFrame(self._largest_comparison(wanted), self.variables)
        return self._ranked(sizes, wanted, "score", n)

    def _largest_comparison(self, term: Term) -> dict[str, Any]:
        design, model = self.design, self._model
        if term.random or any(design.variables[c].centred.shape[1] > 1 for c in term.covariates):
            return _NO_ESTIMATE
        effect_of = term.name if term.covariates else None
        functions, levels = design._estimation.by_level(term.factors, effect_of)
        weights, names = next(treatment_contrasts(design, term, levels), (np.empty(0), []))
        if not names:
            return _NO_ESTIMATE
        every = estimates(design, model._decomposition, functions.combined(weights))[0] / np.log(2)
        largest = np.nan_to_num(np.abs(every), nan=-1).argmax(axis=0)
        return {
            "comparison": np.array(names, dtype=object)[largest],
            "estimate": every[largest, np.arange(len(largest))],
            "measure": model._family.measure,
        }

    def contrast(self, *args: Any, **options: Any) -> NoReturn:
        """Refuse: the tests are of whole terms."""
        raise TypeError(
            "A glm_asca model has no tests of contrasts. Fit it to the samples of the levels to "
            'compare, or fit asca with preprocess="sqrt".'
        )

    @property
    def variance_shares(self) -> NoReturn:
        """Refused: counts have no one variance to share out."""
        raise TypeError('See model.deviances instead, or fit asca with preprocess="sqrt".')

    def _sections(self) -> Iterator[Section]:
        design, p = self.design, self.p_adjusted
        size = f"{len(design):,} samples x {counted(len(p), 'variable')}"
        yield f"Score tests of each variable: {design.formula}"
        yield design.reading
        yield f"{size}, {self._model._preparation}."
        yield from self._counts()
        yield from self._untestable.values()
        yield from self._notes
