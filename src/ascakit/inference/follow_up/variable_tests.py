"""What the tests of each variable have in common, whatever their statistic."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_count
from ascakit._result import Result, Section
from ascakit._types import Floats
from ascakit.design import Design, Term
from ascakit.inference.follow_up.max_t import ADJUSTMENTS_WITH_DRAWS
from ascakit.inference.summaries import SUMMARY_ALPHA


@dataclass(frozen=True, eq=False, repr=False)
class VariableTests(Result):
    """A test of each term for each variable.

    Attributes
    ----------
    design : Design
    variables : Index
    adjust : str or None
        How p-values are adjusted: over the variables, for each term apart.
    """

    design: Design
    variables: pd.Index
    adjust: str | None
    _tests: dict[str, dict[str, Floats]]
    _untestable: dict[str, str]
    _notes: list[str]

    def _by_term(self, column: str) -> pd.DataFrame:
        tests = self._tests.items()
        return pd.DataFrame(
            {n: test[column] for n, test in tests if column in test}, self.variables
        )

    @property
    def p_value(self) -> pd.DataFrame:
        """The p-values, variables x terms. NaN where a variable leaves nothing to test with."""
        return self._by_term("p_value")

    @property
    def p_adjusted(self) -> pd.DataFrame:
        """The p-values of each term, adjusted for the number of variables."""
        return self._by_term("p_adjusted")

    def _tested_term(self, term: str) -> Term:
        if (wanted := self.design.term(term)).name in self._untestable:
            raise InputError(self._untestable[wanted.name])
        return wanted

    def _ranked(
        self, sizes: pd.DataFrame, term: Term, statistic: str, n: int | None
    ) -> pd.DataFrame:
        """Add a term's tests to the sizes of its effect, and keep the `n` strongest."""
        test = {key: self._tests[term.name][key] for key in (statistic, "p_value", "p_adjusted")}
        order = np.lexsort([-test[statistic], test["p_value"], test["p_adjusted"]])
        return sizes.assign(**test).iloc[order[: None if n is None else check_count("n", n)]]

    def _counts(self, **first: dict[str, str]) -> Iterator[Section]:
        """Yield the numbers of significant variables, after any `first` columns."""
        p, adjusted = self.p_value, self.p_adjusted
        counts = {
            "tested": p.count(),
            f"p_value <= {SUMMARY_ALPHA}": (p <= SUMMARY_ALPHA).sum(),
            f"p_adjusted <= {SUMMARY_ALPHA}": (adjusted <= SUMMARY_ALPHA).sum(),
        }
        yield "Numbers of variables:"
        yield pd.DataFrame({**first, **counts}).loc[[name for name in p if name in self._tests]]
        adjustment = ADJUSTMENTS_WITH_DRAWS[self.adjust]
        yield f"Each term is adjusted by {adjustment}."
