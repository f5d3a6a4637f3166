"""RM-ASCA+: ASCA on the effects of one linear mixed model for each variable."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, as_names, check_choice, listing
from ascakit._groups import group_sums
from ascakit._result import Section
from ascakit._types import Floats
from ascakit.design.contrasts import Contrast, read_contrasts
from ascakit.design.design import Coding, Names, SSType
from ascakit.design.formula import parse, quoted, spelling
from ascakit.design.mixed import MixedLayout
from ascakit.design.slopes import split_slopes
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.censored.evidence import low_values_are_missing
from ascakit.factorize.mixed.effects import MixedEffects
from ascakit.factorize.mixed.fitted import MixedModel, read_mixed_tables
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import Pipeline
from ascakit.preprocess.scaling import ReferenceSD

_FOR_NON_DETECTS = (
    'For values that were too low to detect, use asca(..., missing="censored"), which takes '
    "(1|subject) too."
)
_FOR_LOST_VALUES = 'For values lost for reasons unrelated to their size, pass missing="impute".'


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RMASCA(MixedModel):
    """A table of repeated measures, split by mixed models. :func:`rm_asca` makes one.

    It has the attributes of :class:`~ascakit.factorize.MixedModel`.

    Attributes
    ----------
    variance_components, coefficients, effective_dimensions : DataFrame
        As there, with a column for each variable.
    """

    method = "RM-ASCA+"

    @classmethod
    def fit(
        cls,
        responses: Responses,
        layout: MixedLayout,
        pipeline: Pipeline,
        *,
        reml: bool,
        centred: bool,
    ) -> Self:
        """Fit responses that are already matched to the design."""
        preprocessing, values = pipeline.fit(responses, layout.design)
        if (missing_mask := responses.missing_mask) is not None:
            values[missing_mask] = np.nan
        parts = MixedEffects.of(layout, values, reml=reml, centred=centred)
        return cls(layout.design, responses, pipeline, preprocessing, parts=parts)

    def _fitted_to(self, responses: Responses, layout: MixedLayout) -> Self:
        parts = self.parts
        return self.fit(responses, layout, self.pipeline, reml=parts.reml, centred=parts.centred)

    def _error_matrix(self, terms: tuple[str, ...], errors: tuple[str, ...]) -> Floats:
        parts = self.parts
        error = parts.matrix(errors)
        if RESIDUALS in (*errors, *terms):
            return error
        # BLUPs are shrunk towards zero. The unit's mean residual restores what shrinkage removed.
        factors = [factor for name in errors for factor in self.design.terms[name].factors]
        unit = self.design.levels(factors)
        counts = np.maximum(group_sums(1.0 * ~np.isnan(parts.values), unit), 1)
        return np.asarray(error + (group_sums(parts.matrix((RESIDUALS,)), unit) / counts)[unit])

    def _sections(self) -> Iterator[Section]:
        yield from super()._sections()
        if absent := self.layout.absent:
            yield f"The groups share their baseline: {listing(absent)} is held at zero."
        variances = self.variance_components
        columns = {
            "median variance": variances.median(axis=1),
            "at zero": variances.eq(0).sum(axis=1),
        }
        yield pd.DataFrame(columns)


def _baseline(baseline: Any) -> dict[str, Any]:
    if baseline is None:
        return {}
    if not isinstance(baseline, Mapping) or len(baseline) != 1:
        raise TypeError("baseline= names the time factor and its first visit: {'week': 0}.")
    return {str(name): level for name, level in baseline.items()}


def _with_main_effects(formula: str, groups: tuple[str, ...]) -> str:
    """Complete ``time + time:group``: least squares needs the term that the fit holds at zero."""
    terms = [[*map(spelling, term)] for term in parse(split_slopes(formula)[0]).terms]
    lacking = [g for g in groups if [g] not in terms and any(g in term for term in terms)]
    return " + ".join([formula.strip(), *map(quoted, lacking)])


def _explain_missing_main_effect(formula: str, cause: ValueError) -> None:
    """Explain ``time + time:group``, which papers write for equal baselines and lme4 does not."""
    parsed = parse(split_slopes(formula)[0])
    for pair in (term for term in parsed.terms if len(term) == 2 and not parsed.slashed):
        lacking = [spelling(code) for code in pair if (code,) not in parsed.terms]
        if len(lacking) == 1 and frozenset(pair) not in parsed.barred:
            cause.add_note(
                f"The formula has no main effect of {lacking[0]!r}. Add it, or for a randomised "
                f"trial pass baseline= and equal_baseline={lacking[0]!r}."
            )


def _from_baseline(
    layout: MixedLayout, baseline: dict[str, Any], groups: tuple[str, ...]
) -> MixedLayout:
    """Code time by its baseline, and hold at zero what would part randomised groups there."""
    design = layout.design
    ((written, level),) = baseline.items()
    time = design.factor(written).name
    if time not in layout.contrasts:
        raise InputError(
            f"baseline= needs {written!r} as a factor of the formula. Give it a term, and name it "
            "in fixed= and not in covariates=."
        )
    variables = design.variables
    at_baseline = read_contrasts("reference", {time: level}, {time: variables[time]})
    contrasts: dict[str, Contrast] = layout.contrasts | at_baseline
    fixed = [term for term in design.terms.values() if not term.random]
    names = {design.factor(group).name for group in groups}
    for name in names:
        if name == time or not any(term.variables == {name, time} for term in fixed):
            raise InputError(
                f"equal_baseline={name!r} needs the fixed term {quoted(name)}:{quoted(time)} in "
                "the formula."
            )
    absent = tuple(t.name for t in fixed if t.variables & names and time not in t.variables)
    options: dict[str, Any] = dict(layout.options) | {
        "coding": {name: contrast.kind for name, contrast in contrasts.items()},
        "reference": {n: c.reference for n, c in contrasts.items() if c.kind == "reference"},
    }
    recoded = type(design)(design.formula, design.table, **options)
    return replace(layout, design=recoded, options=options, contrasts=contrasts, absent=absent)


def rm_asca(
    responses: Any,
    formula: str,
    design: Any = None,
    *,
    random: Names = (),
    fixed: Names = (),
    covariates: Names = (),
    ss_type: SSType = 3,
    coding: Coding = "sum",
    reference: Any = None,
    baseline: Mapping[str, Any] | None = None,
    equal_baseline: Names = (),
    center_effects: bool = False,
    reml: bool = True,
    preprocess: Any = (),
    scale: Any = None,
    missing: str = "auto",
) -> RMASCA:
    """Split repeated measures into effects, with a linear mixed model for each variable.

    Parameters
    ----------
    responses, design, random, fixed, covariates, coding, reference, preprocess
        As in :func:`asca`. With groups in sum coding, the effect of time is the average course.
        In reference coding it is the course of the reference group.
    formula : str
        With a random term, such as ``"group * time + (1|subject)"``. ``(time|subject)`` adds a
        random slope that is correlated with the intercept, ``(time||subject)`` one that is not,
        and ``(0 + time|subject)`` has no intercept, as in lme4. A slope's column is read as a
        number if it is one, even where the fixed terms read it as a factor.
    ss_type : {1, 2, 3, "simultaneous"}
        For :func:`permutation_test`. Effects always come from the full model.
    baseline : mapping, optional
        The time factor and its first visit, such as ``{"week": 0}``. Time then has reference
        coding, so effects are changes from that visit.
    equal_baseline : str or sequence of str
        Factors that were assigned at random after the baseline. Their levels share one baseline
        mean, which adjusts for chance differences there. Never use it for observed groups.
    center_effects : bool, default False
        Centre an effect before its components are taken, as Madssen et al. do. By default it is
        not, as in :func:`asca`, so that the baseline has a score of zero.
    reml : bool, default True
        Maximise the restricted likelihood, or else the likelihood.
    scale : optional
        As in :func:`asca`, or ``"baseline"`` for each variable's standard deviation at baseline.
    missing : {"auto", "impute", "raise"}
        ``"impute"`` fits each variable to the samples in which it was observed, and effects cover
        all samples. ``"auto"`` does so unless the table shows that the low values are the missing
        ones. For those, use :func:`asca` with ``missing="censored"``.

    Returns
    -------
    RMASCA

    Warns
    -----
    UserWarning
        Names the variables that could not be fitted.

    See Also
    --------
    permutation_test, bootstrap, jackknife, mean_intervals : Tests and intervals.
    limm_pca : Mixed models of the principal component scores.

    References
    ----------
    Madssen, Giskeødegård, Smilde and Westerhuis (2021). Repeated measures ASCA+ for analysis of
    longitudinal intervention studies with multivariate outcome data. PLOS Computational Biology
    17, e1009585.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> model = ak.rm_asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    >>> model.variance_components.iloc[:, 0].round(1).to_dict()
    {'block': 214.5, 'block:variety': 106.1, 'Residuals': 177.1}
    """
    if isinstance(missing, str) and missing == "censored":
        raise InputError(f"rm_asca has no censored fit. {_FOR_NON_DETECTS}")
    check_choice("missing", missing, ("auto", "raise", "impute"))
    check_choice("reml", reml, (True, False))
    check_choice("center_effects", center_effects, (True, False))
    if isinstance(equal_baseline, bool):
        raise TypeError("equal_baseline= names the randomised factor, such as 'group'.")
    first_visit, groups = _baseline(baseline), as_names(equal_baseline)
    by_baseline = isinstance(scale, str) and scale == "baseline"
    if (groups or by_baseline) and not first_visit:
        raise InputError(
            "equal_baseline= and scale='baseline' need the first visit: baseline={'week': 0}."
        )
    pipeline = Pipeline(preprocess, ReferenceSD(first_visit) if by_baseline else scale)
    options: dict[str, Any] = {"random": random, "fixed": fixed, "covariates": covariates}
    options |= {"ss_type": ss_type, "coding": coding, "reference": reference}
    complete = _with_main_effects(formula, groups)
    try:
        data, layout = read_mixed_tables(responses, complete, design, pipeline, **options)
    except ValueError as error:
        _explain_missing_main_effect(complete, error)
        raise
    if not layout.random:
        raise InputError(
            f"The formula {formula!r} has no random term. Add one for what was measured "
            "repeatedly, such as (1|subject), or use asca."
        )
    if missing == "raise":
        data.refuse_missing(f"{_FOR_NON_DETECTS} {_FOR_LOST_VALUES}")
    if missing == "auto" and data.incomplete:
        _, evidence = low_values_are_missing(data.values, layout.design)
        if evidence:
            data.refuse_missing(
                f"They look like non-detects: {evidence}. {_FOR_NON_DETECTS} {_FOR_LOST_VALUES}"
            )
    if first_visit:
        layout = _from_baseline(layout, first_visit, groups)
    return RMASCA.fit(data, layout, pipeline, reml=reml, centred=center_effects).announced()
