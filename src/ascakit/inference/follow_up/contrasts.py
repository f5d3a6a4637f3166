"""Contrasts of marginal means: their t tests and intervals."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from ascakit._checks import AS_FIXED, InputError, suggestion
from ascakit._linalg import row_squares
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.estimability import comparable_sets, is_estimable
from ascakit.inference.follow_up.differences import Differences


@dataclass(frozen=True, eq=False)
class Estimates:
    """Estimates of contrasts, with their standard errors and degrees of freedom."""

    value: Floats
    standard_error: Floats
    df: Floats

    def __getitem__(self, index: Any) -> "Estimates":
        return Estimates(self.value[index], self.standard_error[index], self.df[index])

    def times(self, factors: Floats | float) -> "Estimates":
        """Change the units."""
        return Estimates(self.value * factors, self.standard_error * factors, self.df)

    @property
    def t(self) -> Floats:
        """Student's statistic."""
        return ratio(self.value, self.standard_error)

    @property
    def p_value(self) -> Floats:
        """The two-sided p-value."""
        from scipy.special import stdtr

        return np.asarray(2 * stdtr(self.df, -np.abs(self.t)))

    def critical(self, confidence: float) -> Floats:
        """Return the critical value of Student's t for a two-sided interval."""
        from scipy.special import stdtrit

        distinct, inverse = np.unique(self.df, return_inverse=True)
        return np.asarray(stdtrit(distinct, (1 + confidence) / 2)[inverse])

    def columns(self, name: str, critical: Floats) -> dict[str, Floats]:
        """Return the columns of a table, the first under the given name."""
        margin = critical * self.standard_error
        return {
            name: self.value,
            "standard_error": self.standard_error,
            "df": self.df,
            "t": self.t,
            "low": self.value - margin,
            "high": self.value + margin,
        }


def compared_factors(design: Design, terms: str) -> tuple[str, ...]:
    """Return the factors of a term, or of a sum of terms, whose levels can be compared."""
    resolved = [design.term(name) for name in design.resolve(terms)]
    for term in resolved:
        if term.covariates:
            raise InputError(
                f"{term.name!r} has a covariate, so it has slopes and no levels to compare. "
                "Name a factor, or an interaction of factors."
            )
        if term.random:
            raise InputError(
                f"{term.name!r} is random: its levels stand for a population, and are not compared "
                f"one by one. To compare them, make that factor fixed: {AS_FIXED}."
            )
    return tuple(dict.fromkeys(factor for term in resolved for factor in term.factors))


def _spelled(label: Any) -> tuple[str, ...]:
    return tuple(str(part).strip() for part in (label if isinstance(label, tuple) else [label]))


def label_position(labels: pd.Index, wanted: Any, what: str) -> int:
    """Find a level or a variable by its label, which may be given as text."""
    names = labels.tolist()
    matches = [i for i, label in enumerate(names) if label == wanted] or [
        i for i, label in enumerate(names) if _spelled(label) == _spelled(wanted)
    ]
    if not matches:
        raise InputError(f"There is no {what} {wanted!r}. {suggestion(wanted, names)}")
    if len(matches) > 1:
        raise InputError(f"More than one {what} is called {wanted!r}. Give them different names.")
    return matches[0]


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Divide an effect by its error, taking 0 / 0 as 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((numerator == 0) & (denominator == 0), 0.0, numerator / denominator)


class VariableFits(Protocol):
    """Each variable's own univariate fit, from which its classical tests follow."""

    @property
    def description(self) -> list[str]:
        """Sentences that say how the tests are made."""

    def f_tests(self) -> dict[str, dict[str, Floats]]:
        """Return each term's ``ss``, ``df``, ``ms``, and if it has one ``f`` and ``error_df``."""

    def error_term(self, name: str, column: int | None = None) -> str:
        """Name the denominator of a term's F, in one variable or in complete data."""

    def variance_components(self) -> dict[str, Floats]:
        """Return the variances of the random terms and of the residuals."""

    def term_variances(self) -> dict[str, Floats]:
        """Return the variance of each fixed effect, and what each variance component adds."""

    def estimate(
        self,
        levels: pd.Index,
        weights: Floats,
        differences: Differences | None = None,
        effect_of: str | None = None,
    ) -> Estimates:
        """Estimate each row of contrasts x levels, or their `differences`, for every variable.

        They weigh the levels' marginal means, or the tested effect of the term `effect_of`.
        """


def factors_of(levels: pd.Index) -> list[str]:
    """Name the factors whose levels these are."""
    return [str(name) for name in levels.names if name is not None]


def nan_unless_estimable(null_part: Floats, differences: Differences | None) -> Floats:
    """Return NaN for each function, or each of their differences, that is not estimable; else 0."""
    if differences is None:
        return np.where(is_estimable(row_squares(null_part)), 0, np.nan)
    return np.where(differences.of(comparable_sets(null_part)) == 0, 0, np.nan)
