"""Step-down max-T: family-wise p-values from draws that all tests share (Westfall & Young 1993).

With the statistics in falling order, the i-th is compared with the largest of the i-th and all
later ones in each draw. No p-value is then allowed below an earlier one.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ascakit._groups import spans
from ascakit._linalg import column_squares, without
from ascakit._tolerances import GRAM_RESOLUTION
from ascakit._types import Floats, Ints
from ascakit.inference.follow_up.adjustment import ADJUSTMENTS
from ascakit.inference.follow_up.moderation import Moderation
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.per_variable import (
    VariableTest,
    permutation_strata,
    plan_variables,
)
from ascakit.inference.resampling.terms import FitUnderTest

ADJUSTMENTS_WITH_DRAWS = ADJUSTMENTS | {"max_t": "Westfall and Young's step-down max-T"}
_DRAWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class StepDown:
    """The `observed` statistics of a family, of a size near 1."""

    observed: Floats

    @cached_property
    def _rising(self) -> Ints:
        return np.argsort(self.observed, kind="stable")

    def exceedances(self, null: Floats) -> NDArray[np.uint8]:
        """Mark, with a bit for each draw and test, where the successive maxima reach the data."""
        maxima = np.maximum.accumulate(null.take(self._rising, axis=1), axis=1)
        return np.packbits(maxima >= self.observed[self._rising] - GRAM_RESOLUTION, axis=1)

    def p_values(self, exceedances: np.ndarray, *, exact: bool) -> Floats:
        """Count the `exceedances` of all draws."""
        counts, added = np.zeros(len(self.observed)), 0 if exact else 1
        for draws in spans(len(exceedances), _DRAWS_AT_ONCE):
            counts += np.unpackbits(exceedances[draws], axis=1, count=len(counts)).sum(axis=0)
        p = np.empty(len(counts))
        p[self._rising[::-1]] = np.maximum.accumulate(counts[::-1] + added)
        return p / (len(exceedances) + added)


def variable_test(
    fit: FitUnderTest, term: str, alpha: float, moderation: Moderation | None = None
) -> VariableTest:
    """Set up each variable's test. If shuffles cannot reach `alpha`, rotations replace them."""
    planned = plan_variables(fit, term)
    strata, reaches_alpha = permutation_strata(planned, alpha)
    fit, scheme = fit.whitened(planned)
    test = VariableTest.of(fit, scheme.hypothesis, strata if reaches_alpha else None)
    if moderation is None:
        return test
    space = scheme.hypothesis.space
    df = np.full(len(test.factors), float(space.residual_df))
    variances = column_squares(without(space.row_basis, test.values)) / df
    scale = moderation.scale / np.where(test.factors > 0, test.factors, np.inf)
    prior = replace(moderation, scale=scale).prior(variances, df)
    prior_df = min(prior.df, prior.pooled_df)
    return replace(test, prior_ss=prior_df * prior.variances, prior_df=prior_df)


def max_t(test: VariableTest, resampling: Resampling) -> tuple[Floats, str]:
    """Return each variable's largest p-value over the kinds of draw, and their description."""
    family = StepDown(test.shares)
    nulls = test.run(family.exceedances, resampling)
    p_values = [family.p_values(drawn.null, exact=drawn.exact) for drawn in nulls.values()]
    return np.max(p_values, axis=0), test.described(nulls)
