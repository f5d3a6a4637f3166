"""ANOVA of each variable."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_choice, check_share, counted, listing
from ascakit._progress import ProgressOption
from ascakit._result import Section, noted
from ascakit._types import Floats, Ints, Seed
from ascakit.design import Term
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.factorize.glm.model import GLMModel
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.inference.follow_up.adjustment import adjusted
from ascakit.inference.follow_up.censored_fits import CensoredFits
from ascakit.inference.follow_up.comparisons import PlannedContrasts, treatment_contrasts
from ascakit.inference.follow_up.contrasts import (
    VariableFits,
    label_position,
)
from ascakit.inference.follow_up.least_squares_fits import LeastSquaresFits
from ascakit.inference.follow_up.max_t import ADJUSTMENTS_WITH_DRAWS, max_t, variable_test
from ascakit.inference.follow_up.mixed_fits import MixedFits
from ascakit.inference.follow_up.moderation import Moderation
from ascakit.inference.follow_up.variable_tests import VariableTests
from ascakit.inference.glm.anova import GLMAnova
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.terms import FitUnderTest, model_under_test
from ascakit.inference.summaries import SUMMARY_ALPHA
from ascakit.preprocess.data_units import DataUnits, UnitsOption, wants_data_units

_SIZES = "estimate", "low", "high"


def variable_fits(
    model: EffectModel, columns: Ints | None = None, moderation: Moderation | None = None
) -> VariableFits:
    """Fit each variable, or some, on its observed rows: by least squares or as a mixed model."""
    if isinstance(model, MixedModel):
        return MixedFits(model, columns, moderation)
    if isinstance(model, CensoredModel):
        return CensoredFits(model, columns, moderation)
    return LeastSquaresFits(model.least_squares, columns, moderation)


@dataclass(frozen=True, eq=False, repr=False)
class Anova(VariableTests):
    """An F-test of each term for each variable. :func:`anova` makes one.

    Attributes
    ----------
    design : Design
    variables : Index
    adjust : str or None
        How p-values are adjusted: over the variables, for each term apart.
    moderate : bool or str
        Whether the errors are moderated, and ``"trend"`` if with a trend.
    schemes : dict
        For each term that was adjusted by max-T, how the null draws were made.
    """

    moderate: bool | str
    schemes: dict[str, str]
    _fits: VariableFits
    _data: str
    _units: DataUnits

    @property
    def f(self) -> pd.DataFrame:
        """The F statistics, variables x terms."""
        return self._by_term("f")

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

    @cached_property
    def variance_shares(self) -> pd.DataFrame:
        """Variables x terms and ``Residuals``: each one's fraction of the variable's variance.

        As in variancePartition (Hoffman & Schadt 2016), a fixed term has the variance of its fitted
        effect, and a random term its variance component. A variable that is constant, or whose
        missing values hide a term, has NaN.
        """
        variances = pd.DataFrame(self._fits.term_variances(), self.variables)
        variances = variances[[*self.design.terms, RESIDUALS]]
        return variances.div(variances.sum(axis=1, skipna=False), axis=0)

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

    def top(self, term: str, n: int | None = None, *, confidence: float = 0.95) -> pd.DataFrame:
        """List the variables by their evidence for a term, with the size of each one's effect.

        Parameters
        ----------
        term : str
            A fixed term.
        n : int, optional
            How many variables to list. The default is all.
        confidence : float
            Of each variable's interval.

        Returns
        -------
        DataFrame
            For each variable: a ``comparison``, its ``estimate`` with ``low`` and ``high``, their
            ``measure``, and the term's ``f``, ``p_value`` and ``p_adjusted``. Estimates are in the
            data's own units, and log2 fold changes after a logarithm.

        Notes
        -----
        Levels are compared with the reference level, or else the first. An interaction has
        differences of differences, and a covariate its slope; a spline has no single estimate. Of
        several comparisons a variable shows the largest, with an interval that allows for the
        choice (Bonferroni). :meth:`contrast` gives any other. Under Type I or II, an estimate is
        adjusted for the same terms as its test.

        Examples
        --------
        >>> import ascakit as ak
        >>> mice = ak.datasets.load_nutrimouse()
        >>> model = ak.asca(mice.responses, "genotype * diet", mice.design, scale="auto")
        >>> ak.anova(model).top("genotype", 3).shape
        (3, 8)
        """
        confidence, wanted = check_share("confidence", confidence), self._tested_term(term)
        if wanted.random:
            raise InputError(
                f"{wanted.name!r} is random, so its size is a variance. See variance_components "
                "and variance_shares."
            )
        return self._ranked(self._largest_comparison(wanted, confidence), wanted, "f", n)

    def _largest_comparison(self, term: Term, confidence: float) -> pd.DataFrame:
        """Estimate what the F-test tests. A variable that lacks the base level takes the next."""
        design, count = self.design, len(self.variables)
        effect_of = term.name if term.covariates or design.ss_type in (1, 2) else None
        levels = design._estimation.by_level(term.factors, effect_of)[1]
        factors, measures = self._units.differences()
        sizes, comparisons = np.full((len(_SIZES), count), np.nan), np.full(count, "", dtype=object)
        single = all(design.variables[c].centred.shape[1] == 1 for c in term.covariates)
        lacking = ~np.isnan(self._tests[term.name]["p_value"]) & single
        for weights, names in treatment_contrasts(design, term, levels):
            if not lacking.any():
                break
            every = self._fits.estimate(levels, weights, effect_of=effect_of)
            largest = np.nan_to_num(np.abs(every.value), nan=-1).argmax(axis=0)
            estimates = every[largest, np.arange(count)].times(factors)
            columns = estimates.columns(
                "estimate", estimates.critical(1 - (1 - confidence) / len(names))
            )
            found = lacking & ~np.isnan(estimates.value)
            sizes[:, found] = [columns[key][found] for key in _SIZES]
            comparisons[found], lacking = (
                np.array(names, dtype=object)[largest[found]],
                lacking & ~found,
            )
        named = {
            "comparison": comparisons,
            **dict(zip(_SIZES, sizes, strict=True)),
            "measure": measures,
        }
        return pd.DataFrame(named, self.variables)

    def contrast(
        self,
        term: str,
        weights: Any,
        *,
        by: Any = None,
        confidence: float = 0.95,
        units: UnitsOption = "preprocessed",
    ) -> pd.DataFrame:
        """Estimate and test a planned contrast of a term's marginal means, for every variable.

        Its error is the mean square, or the combination of several, that has the contrast's own
        variance. In a split plot, that depends on whether it stays within whole plots.

        Parameters
        ----------
        term : str
            A fixed factor, or an interaction, whose levels are tuples.
        weights : mapping, sequence or str
            A number for some named levels, or for every level in order. They add up to zero.
            ``"linear"`` and ``"quadratic"`` are trends over the levels' own numbers.
        by : str or sequence of str, optional
            Fixed factors, within each of whose levels the contrast is taken.
        confidence : float
            Of each interval on its own.
        units : {"preprocessed", "data"}
            ``"data"`` gives the units of :meth:`top`, and names them in ``measure``.

        Returns
        -------
        DataFrame
            For each variable, within each level of `by`: ``estimate``, ``standard_error``, ``df``,
            ``t``, ``low``, ``high``, ``p_value`` and ``p_adjusted``. That is adjusted over the
            variables, by Holm's method if the terms were by max-T.

        See Also
        --------
        ascakit.contrast_test : The same hypothesis in all variables together.

        Examples
        --------
        >>> import ascakit as ak
        >>> oats = ak.datasets.load_oats()
        >>> model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
        >>> ak.anova(model).contrast("variety", {"Marvellous": 1, "Victory": -1})["df"].tolist()
        [10.0]
        """
        confidence, in_data_units = check_share("confidence", confidence), wants_data_units(units)
        planned = PlannedContrasts.of(self.design, self._tested_term(term).name, weights, by)
        if planned.weights.shape[1] > 1:
            raise InputError("Give one contrast at a time. contrast_test tests several jointly.")
        rows, tables = planned.weights[:, 0], []
        every, (factors, measures) = (
            self._fits.estimate(planned.levels, rows),
            self._units.differences(),
        )
        for row in range(len(rows)):
            estimates, p = every[row].times(factors if in_data_units else 1), every[row].p_value
            columns: dict[str, Any] = estimates.columns("estimate", estimates.critical(confidence))
            columns |= {"p_value": p, "p_adjusted": adjusted(p, _without_draws(self.adjust))}
            tables.append(
                pd.DataFrame(
                    columns | ({"measure": measures} if in_data_units else {}), self.variables
                )
            )
        by_design = ~planned.means.combined(rows).estimable[:, None]
        note = planned.means.note(by_design, np.isnan(every.value))
        if not in_data_units and (factors != 1).any():
            note += ' Estimates are of the preprocessed values. units="data" gives those of top().'
        within = planned.within
        table = tables[0] if within is None else pd.concat(tables, keys=within, names=within.names)
        return noted(table, note.strip())

    def _sections(self) -> Iterator[Section]:
        design, p = self.design, self.p_adjusted
        yield f"ANOVA of each variable: {design.formula}"
        yield self.design.reading
        yield f"{len(design):,} samples x {self._data}."
        yield from self._fits.description
        yield from self._notes
        yield from dict.fromkeys(self._untestable.values())
        if len(p) == 1:
            yield self.table().drop(columns="p_adjusted")
            return
        errors = {str(name): self._fits.error_term(str(name)) for name in p}
        yield from (
            self._counts(error_term=errors) if len({*errors.values()}) > 1 else self._counts()
        )


def _without_draws(adjust: str | None) -> str | None:
    """Name the adjustment of tests that have no draws. Holm's has the same aim as max-T."""
    return "holm" if adjust == "max_t" else adjust


def variable_position(variables: pd.Index, variable: Any) -> int:
    """Find a variable, which need not be named if it is the only one."""
    if variable is not None:
        return label_position(variables, variable, "variable")
    if len(variables) > 1:
        raise InputError(
            f"Name one of the {len(variables):,} variables: variable={variables.tolist()[0]!r}."
        )
    return 0


def _by_max_t(
    model: EffectModel,
    tests: dict[str, dict[str, Floats]],
    moderation: Moderation | None,
    resampling: Resampling,
) -> tuple[dict[str, str], list[str]]:
    """Adjust the fixed terms that have exchangeable units by max-T. Return schemes and notes."""
    schemes, by_holm = {}, []
    for name, term in model.design.terms.items():
        if name not in tests or np.isnan(p := tests[name]["p_value"]).all():
            continue
        if term.random or len(model.least_squares.design.error_terms[name].units) != 1:
            by_holm.append(name)
            continue
        fit = FitUnderTest.of(model, [name])
        if moderation is not None:  # tests may scale otherwise than the fit
            tested = model_under_test(model, [name])
            scale = DataUnits(tested.preprocessing, model.variables).scale
            moderation = replace(moderation, scale=scale)
        familywise, draws = max_t(variable_test(fit, name, SUMMARY_ALPHA, moderation), resampling)
        tests[name]["p_adjusted"] = np.maximum(familywise, p)
        schemes[name] = draws
    holm = f"Holm's method serves what is random or has crossed errors: {listing(by_holm)}."
    return schemes, [holm] * bool(by_holm) + [f"Repeat with rng={resampling.seed}."]


@overload
def anova(  # type: ignore[overload-overlap]
    model: GLMModel,
    adjust: str | None = ...,
    moderate: bool | Literal["trend"] = ...,
    *,
    n_permutations: int = ...,
    rng: Seed = ...,
    progress: ProgressOption = ...,
) -> GLMAnova: ...
@overload
def anova(
    model: EffectModel,
    adjust: str | None = ...,
    moderate: bool | Literal["trend"] = ...,
    *,
    n_permutations: int = ...,
    rng: Seed = ...,
    progress: ProgressOption = ...,
) -> Anova: ...
def anova(
    model: EffectModel,
    adjust: str | None = "fdr_bh",
    moderate: bool | Literal["trend"] = False,
    *,
    n_permutations: int = 1999,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> Anova | GLMAnova:
    """Test each term for each variable with the F-test, classical or moderated.

    The denominator is the term's error by expected mean squares, so blocks, split plots and
    repeated measures get their own. The tests assume normal errors of equal variance, and equal
    correlation within subjects.

    For :func:`rm_asca` and :func:`limm_pca`, each variable has its own mixed model. Its fixed terms
    get Type III F-tests with Satterthwaite's df, as in lmerTest. For :func:`glm_asca`, each has a
    permutation score test.

    Parameters
    ----------
    model : EffectModel
        With missing values, each variable uses its observed rows.
    adjust : {"fdr_bh", "fdr_by", "holm", "bonferroni", "max_t", None}
        How each term's p-values are adjusted for the number of variables. ``"max_t"`` resamples,
        as :func:`regions` does, and needs neither normal errors nor equal variances.
    moderate : {False, True, "trend"}
        Let the variables share what they know about their variances, as limma does. That gains
        much power with few replicates. ``"trend"`` lets the prior variance follow the variable's
        mean, as it does in log counts. Each error stratum is moderated on its own.
    n_permutations, rng, progress
        For ``"max_t"`` and for :func:`glm_asca`, as in :func:`permutation_test`.

    Returns
    -------
    Anova or GLMAnova

    See Also
    --------
    permutation_test : One test of all variables, which allows for unequal variances.
    vasca : The variables that respond to a term, by resampling.
    pairwise : Which levels of a term differ.
    regions : Where along a curve a term acts.

    Notes
    -----
    ``ss_type="simultaneous"`` gives no F distribution under imbalance, so such a model is tested
    with Type III sums of squares. A constant variable has F = 0 and p = 1.

    References
    ----------
    Satterthwaite (1946), Biometrics Bull. 2:110. Holm (1979), Scand. J. Stat. 6:65.
    Benjamini & Hochberg (1995), J. R. Stat. Soc. B 57:289. Kuznetsova, Brockhoff & Christensen
    (2017), J. Stat. Softw. 82(13). Smyth (2004), Stat. Appl. Genet. Mol. Biol. 3:3. Westfall &
    Young (1993), Resampling-Based Multiple Testing.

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
    check_choice("adjust", adjust, ADJUSTMENTS_WITH_DRAWS)
    if isinstance(model, GLMModel):
        if moderate:
            raise InputError(
                "The tests of a glm_asca model shuffle, and have no variance to moderate. For "
                'RNA-seq, fit asca with preprocess=["tmm", "logcpm"], weights="voom".'
            )
        return GLMAnova.of(model, adjust, Resampling.of(n_permutations, rng, progress))
    design = model.design
    if not any(design.error_terms.values()):
        raise InputError(
            "No error degrees of freedom remain for an F-test. Add replicates, or leave the "
            "highest interaction out of the formula."
        )
    moderation, untestable = Moderation.of(model, moderate), model._untestable
    fits, notes = variable_fits(model, None, moderation), [str(moderation)] * bool(moderation)
    tests = fits.f_tests()
    for name, test in tests.items():
        if "f" in test:
            test["f"] = test["f"] + (np.nan if name in untestable else 0)
            p = np.asarray(fdtrc(test["df"], test["error_df"], test["f"]), dtype=float)
            test |= {"p_value": p, "p_adjusted": adjusted(p, _without_draws(adjust))}
    schemes: dict[str, str] = {}
    if adjust == "max_t":
        resampling = Resampling.of(n_permutations, rng, progress)
        schemes, remarks = _by_max_t(model, tests, moderation, resampling)
        notes += remarks
    data = f"{counted(len(model.variables), 'variable')}, {model._preparation}"
    units = DataUnits(model.preprocessing, model.variables)
    return Anova(
        design,
        model.variables,
        adjust,
        tests,
        untestable,
        notes,
        moderate,
        schemes,
        fits,
        data,
        units,
    )
