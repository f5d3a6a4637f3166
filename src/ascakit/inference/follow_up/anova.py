"""Classical ANOVA of each variable."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import check_choice, check_share, counted
from ascakit._result import Result, Section, noted
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.inference.follow_up.adjustment import ADJUSTMENTS, adjusted
from ascakit.inference.follow_up.contrasts import (
    VariableFits,
    compared_factors,
    label_position,
    read_weights,
)
from ascakit.inference.follow_up.least_squares_fits import LeastSquaresFits
from ascakit.inference.follow_up.mixed_fits import MixedFits

_SUMMARY_ALPHA = 0.05


def variable_fits(model: EffectModel, columns: Ints | None = None) -> VariableFits:
    """Fit each variable, or some, on its observed rows: by least squares or as a mixed model."""
    if isinstance(model, MixedModel):
        return MixedFits(model, columns)
    return LeastSquaresFits(model.least_squares, columns)


@dataclass(frozen=True, eq=False, repr=False)
class Anova(Result):
    """An F-test of each term for each variable. :func:`anova` makes one.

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
    _fits: VariableFits
    _tests: dict[str, dict[str, Floats]]
    _data: str
    _untestable: dict[str, str]

    def _by_term(self, column: str) -> pd.DataFrame:
        tests = self._tests.items()
        return pd.DataFrame(
            {n: test[column] for n, test in tests if column in test}, self.variables
        )

    @property
    def f(self) -> pd.DataFrame:
        """The F statistics, variables x terms."""
        return self._by_term("f")

    @property
    def p_value(self) -> pd.DataFrame:
        """The p-values, variables x terms. NaN where a variable leaves nothing to test with."""
        return self._by_term("p_value")

    @property
    def p_adjusted(self) -> pd.DataFrame:
        """The p-values of each term, adjusted for the number of variables."""
        return self._by_term("p_adjusted")

    @property
    def ss(self) -> pd.DataFrame:
        """The sums of squares, variables x terms and residuals."""
        return self._by_term("ss")

    @property
    def df(self) -> pd.DataFrame:
        """The degrees of freedom, variables x terms and residuals."""
        return self._by_term("df")

    @property
    def error_df(self) -> pd.DataFrame:
        """The degrees of freedom of each F's denominator; Satterthwaite's for a combination."""
        return self._by_term("error_df")

    @cached_property
    def variance_components(self) -> pd.DataFrame:
        """Random terms and ``Residuals`` x variables: moment estimates, or a mixed model's."""
        return pd.DataFrame(self._fits.variance_components(), self.variables).T

    def table(self, variable: Any = None) -> pd.DataFrame:
        """Return the ANOVA table of one variable, which need not be named if it is the only one."""
        column = variable_position(self.variables, variable)
        rows = {n: {key: row[column] for key, row in t.items()} for n, t in self._tests.items()}
        table = pd.DataFrame.from_dict(rows, orient="index").astype({"df": int})
        table.insert(
            4,
            "error_term",
            ["" if n == RESIDUALS else self._fits.error_term(n, column) for n in rows],
        )
        return table

    def contrast(self, term: str, weights: Any, *, confidence: float = 0.95) -> pd.DataFrame:
        """Estimate and test a planned contrast of a term's marginal means, for every variable.

        Its error is the mean square, or the combination of several, that has the contrast's own
        variance. In a split plot, that depends on whether it stays within whole plots.

        Parameters
        ----------
        term : str
            A fixed factor, or an interaction, whose levels are tuples.
        weights : mapping or sequence
            A number for some named levels, or for every level in order. They add up to zero.
        confidence : float
            Of each interval on its own.

        Returns
        -------
        DataFrame
            For each variable: ``estimate``, ``standard_error``, ``df``, ``t``, ``low``, ``high``,
            ``p_value`` and ``p_adjusted``, in the units of the preprocessed data.

        Examples
        --------
        >>> import ascakit as ak
        >>> oats = ak.datasets.load_oats()
        >>> model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
        >>> ak.anova(model).contrast("variety", {"Marvellous": 1, "Victory": -1})["df"].tolist()
        [10.0]
        """
        confidence = check_share("confidence", confidence)
        if (name := self.design.term(term).name) in self._untestable:
            raise ValueError(self._untestable[name])
        means, levels = self.design.mean_map(compared_factors(self.design, term))
        row = read_weights(weights, levels)[None]
        estimates = self._fits.estimate(levels, row)[0]
        p = estimates.p_value
        tests = {"p_value": p, "p_adjusted": adjusted(p, self.adjust)}
        columns = estimates.columns("estimate", estimates.critical(confidence)) | tests
        note = means.note(~means.combined(row).estimable, np.isnan(estimates.value))
        return noted(pd.DataFrame(columns, self.variables), note)

    def _sections(self) -> Iterator[Section]:
        design, p = self.design, self.p_adjusted
        yield f"ANOVA of each variable: {design.formula}"
        yield self.design.reading
        yield f"{len(design):,} samples x {self._data}."
        yield from self._fits.description
        yield from dict.fromkeys(self._untestable.values())
        if len(p) == 1:
            yield self.table().drop(columns="p_adjusted")
            return
        yield pd.DataFrame(
            {
                "error_term": {name: self._fits.error_term(str(name)) for name in p},
                "tested": p.count(),
                f"p_value <= {_SUMMARY_ALPHA}": (self.p_value <= _SUMMARY_ALPHA).sum(),
                f"p_adjusted <= {_SUMMARY_ALPHA}": (p <= _SUMMARY_ALPHA).sum(),
            }
        )
        yield f"Counts of variables. Each term is adjusted by {ADJUSTMENTS[self.adjust]}."


def variable_position(variables: pd.Index, variable: Any) -> int:
    """Find a variable, which need not be named if it is the only one."""
    if variable is not None:
        return label_position(variables, variable, "variable")
    if len(variables) > 1:
        raise ValueError(
            f"Name one of the {len(variables):,} variables: variable={variables.tolist()[0]!r}."
        )
    return 0


def anova(model: EffectModel, adjust: str | None = "fdr_bh") -> Anova:
    """Test each term for each variable with the classical F-test.

    The denominator is the term's error by expected mean squares, so blocks, split plots and
    repeated measures get their own. The tests assume normal errors of equal variance, and equal
    correlation within subjects.

    For :func:`rm_asca` and :func:`limm_pca`, each variable has its own mixed model. Its fixed terms
    get Type III F-tests with Satterthwaite's df, as in lmerTest.

    Parameters
    ----------
    model : EffectModel
        With missing values, each variable uses its observed rows.
    adjust : {"fdr_bh", "fdr_by", "holm", "bonferroni", None}
        How each term's p-values are adjusted for the number of variables.

    Returns
    -------
    Anova

    See Also
    --------
    permutation_test : One test of all variables, which allows for unequal variances.
    vasca : The variables that respond to a term, by resampling.
    pairwise : Which levels of a term differ.

    Notes
    -----
    ``ss_type="simultaneous"`` gives no F distribution under imbalance, so such a model is tested
    with Type III sums of squares. A constant variable has F = 0 and p = 1.

    References
    ----------
    Satterthwaite (1946), Biometrics Bull. 2:110. Holm (1979), Scand. J. Stat. 6:65.
    Benjamini & Hochberg (1995), J. R. Stat. Soc. B 57:289. Kuznetsova, Brockhoff & Christensen
    (2017), J. Stat. Softw. 82(13).

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    >>> ak.anova(model).p_value["variety"].round(3).tolist()
    [0.272]
    """
    from scipy.special import fdtrc

    check_model("anova", model)
    check_choice("adjust", adjust, ADJUSTMENTS)
    design = model.design
    if not any(design.error_terms.values()):
        raise ValueError(
            "No error degrees of freedom remain for an F-test. Add replicates, or leave the "
            "highest interaction out of the formula."
        )
    fits, untestable = variable_fits(model), model._untestable
    tests = fits.f_tests()
    for name, test in tests.items():
        if "f" in test:
            test["f"] = test["f"] + (np.nan if name in untestable else 0)
            p = np.asarray(fdtrc(test["df"], test["error_df"], test["f"]), dtype=float)
            test |= {"p_value": p, "p_adjusted": adjusted(p, adjust)}
    data = f"{counted(len(model.variables), 'variable')}, {model.pipeline}"
    return Anova(design, model.variables, adjust, fits, tests, data, untestable)
