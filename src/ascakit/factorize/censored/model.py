"""ASCA of a table with non-detects."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted, listing
from ascakit._groups import group_sums
from ascakit._linalg import column_squares, orthonormal
from ascakit._structured import dense
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.censored.detection_limits import DetectionLimits
from ascakit.factorize.censored.tobit import FLAT_PRIOR, Censored, TobitFit, tobit
from ascakit.factorize.components import Origin
from ascakit.factorize.effect_model import row_positions
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.sca import SCA
from ascakit.factorize.table import Squares
from ascakit.preprocess.batches import WithinLevels
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import FittedPipeline, Pipeline
from ascakit.preprocess.ranks import Rank

# A test's fill keeps a variable's interactions with the tested term if they are this significant.
# The level is a choice: 1 in 1,000 variables is filled with an interaction that it does not have.
_CLEAR_INTERACTION = 0.001
# Of the fixed effects' SS, in variables whose effects are only bounds. It was chosen by simulation:
# 95% intervals of loadings covered 93% below it, 88% up to a half and 79% beyond.
_MOST_UNBOUNDED = 0.3


@dataclass(frozen=True, eq=False, kw_only=True)
class FillingPipeline(FittedPipeline):
    """Preprocessing that gives a non-detect its expectation among all the training samples."""

    limits: DetectionLimits
    sd: Floats

    def apply(self, responses: Responses, design: pd.DataFrame | None = None) -> Floats:
        """Preprocess, fill and centre samples. No design label enters the fill."""
        stepped = responses
        for step, learned in self.steps:
            stepped = step.run(stepped, learned, design)
        if stepped.incomplete:
            if self.limits.of_variables is None and np.isnan(stepped.values).all():
                raise InputError("Nothing was detected in these samples, so they show no limit.")
            data = self.limits.censored(responses, stepped.values, self.steps, design)
            constant = np.ones((len(data.values), 1))
            values = data.completed(constant, self.center[None], self.sd)[0]
            stepped = replace(stepped, source=values)
        return FittedPipeline(self.center, self.divisor).apply(stepped)


def _completed(
    data: Censored, basis: Floats, coordinates: Floats, sd: Floats
) -> tuple[Floats, Floats]:
    """Fill a table. A variable that was never detected is constant, whatever the limits."""
    values, variances = data.completed(basis, coordinates, sd)
    never = np.flatnonzero(np.isnan(np.fmax.reduce(data.values, axis=0)))
    values[:, never], variances[never] = values[:1, never], 0
    return values, variances


def _of_completed(values: Floats, variables: pd.Index, design: Design, scale: Any) -> ASCAModel:
    completed = Responses(values, design.table.index, variables, incomplete=False)
    return ASCAModel.fit(completed, design, Pipeline((), scale))


def _null_span(design: Design, terms: Iterable[str], contrast: Floats | None) -> Floats:
    """Return the coordinates that some terms span, but for those that a contrast sees."""
    span = dense(design.space.span(terms))
    if contrast is None:
        return span
    _, singular, axes = np.linalg.svd(orthonormal(contrast.T).T @ span)
    return np.asarray(span @ axes[(singular > RANK_TOLERANCE).sum() :].T)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CensoredModel(ASCAModel):
    """A table with non-detects, split into effects. ``asca(..., missing="censored")`` makes one.

    Each variable has a censored-normal fit, and each non-detect holds its expectation under that.
    Least squares on the completed table gives the same fit, so the effects are the censored ones.

    Attributes
    ----------
    limits : DetectionLimits
        Prints how the limits were found.
    """

    limits: DetectionLimits
    censored: Censored = field(repr=False)
    estimates: TobitFit = field(repr=False)
    _limit: Floats | str | None
    _hidden_ss: float

    @classmethod
    def of(
        cls, responses: Responses, design: Design, pipeline: Pipeline, limit: Floats | str | None
    ) -> Self:
        """Fit responses that are already matched to the design."""
        if any(isinstance(step, Rank | WithinLevels) for step in pipeline.steps):
            raise InputError(
                "Ranks, and values centred within levels, have no detection limit. Leave that "
                "step out; a batch can be a term of the formula."
            )
        if np.isnan(responses.values).all():
            raise InputError("Every value is missing, so there is nothing to fit.")
        stepped, steps = pipeline.run_steps(responses, design)
        limits = DetectionLimits.of(limit, stepped.values)
        data = limits.censored(responses, stepped.values, steps, design.table)
        basis = dense(design.space.row_basis)
        fit = tobit(data, basis)
        values, hidden = _completed(data, basis, fit.coordinates, fit.sd)
        plain = _of_completed(values, stepped.variables, design, pipeline.scale)
        center, divisor = plain.preprocessing.center, plain.preprocessing.divisor
        values -= center
        sd = np.sqrt((column_squares(values) + hidden) / len(values))
        preprocessing = FillingPipeline(
            center,
            divisor,
            steps,
            limits=limits.for_new_samples(data),
            sd=np.where(sd > 0, sd, fit.sd),
        )
        return cls(
            design,
            responses,
            pipeline,
            preprocessing,
            plain.decomposition,
            limits=limits,
            censored=data,
            estimates=fit,
            _limit=limit,
            _hidden_ss=float((hidden if divisor is None else hidden / divisor**2).sum()),
        )

    def refit(self, rows: Any, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Fit the same model, preprocessing and limits included, to some of the samples."""
        positions, limit = row_positions(rows, self.samples), self._limit
        if limit is None:
            limit = "sample" if self.limits.of_variables is None else "variable"
        elif not isinstance(limit, str) and len(limit) > 1:
            limit = limit[positions]
        design = self.design.take(positions, relabel)
        return self.of(self.responses.take(positions), design, self.pipeline, limit)

    @property
    def tested(self) -> Self:
        """Refuse: the completed table holds the very effects that would be tested."""
        raise InputError(
            "This call would take the values that stand in for non-detects as measured, although "
            "they hold the fitted effects. Use permutation_test(model), anova(model) and its "
            "contrast, or pairwise; or fit the variables that have no non-detects."
        )

    def _check_caller(self, caller: str) -> None:
        """Refuse intervals from refits, which all repeat the prior's guess at an empty cell."""
        if caller not in ("bootstrap", "jackknife"):
            return
        design, filling = self.design, self.preprocessing
        assert isinstance(filling, FillingPipeline)
        if filling.limits.given is None and filling.limits.of_variables is None:
            raise InputError(
                "With a limit for each sample, some variables are hardly ever detected, and the "
                f"intervals of {caller} would be too narrow. Test the variables with "
                "anova(model), and fit those without non-detects for the intervals."
            )
        fixed = [term for term in design.terms.values() if not term.random]
        cell = design.levels(design.fixed_factors)
        empty = ~group_sums(~np.isnan(self.censored.values), cell).all(axis=0)
        ss = np.zeros(len(self.variables))
        for term in fixed:
            ss += self.decomposition.variable_ss(design.space.hypotheses[term.name])
        unbounded = np.flatnonzero(empty & self.estimates.undetermined & (ss > 0))
        if ss[unbounded].sum() > _MOST_UNBOUNDED * ss.sum():
            raise InputError(
                f"{ss[unbounded].sum() / ss.sum():.0%} of the effects lie in variables that some "
                f"group lacks altogether: {listing(self.variables[unbounded])}. Their size is "
                f"unknown, so the intervals of {caller} would be too narrow. Test them with "
                "anova(model), and fit the other variables for the intervals."
            )

    def without_effect(
        self, terms: Iterable[str], *, margins: bool = True, contrast: Floats | None = None
    ) -> ASCAModel:
        """Return least squares on a table whose non-detects hold nothing of some terms.

        They are filled from the censored fit without these terms and those that contain them. For
        a test of `margins`, a variable keeps fixed interactions that it clearly has, since a fill
        that ignored those would bend them into a main effect.

        With the rows of a `contrast`, the fixed ones among the terms stay, and the fit is
        constrained to make the contrast zero.
        """
        from scipy.special import fdtrc

        design, data, basis = self.design, self.censored, dense(self.design.space.row_basis)
        tested = {name for text in terms for name in design.resolve(text)}
        others = {
            name: term
            for name, term in design.terms.items()
            if name not in tested or (contrast is not None and not term.random)
        }
        apart = [name for name, term in others.items() if not term.contains & tested]
        span = _null_span(design, apart, contrast)
        fit = tobit(data, basis @ span, FLAT_PRIOR)
        coordinates, sd = span @ fit.coordinates, fit.sd
        wider = [name for name, term in others.items() if name in apart or not term.random]
        larger = _null_span(design, wider, contrast)
        if margins and (extra := larger.shape[1] - span.shape[1]):
            rival = tobit(data, basis @ larger, FLAT_PRIOR)
            gain = (rival.log_likelihood - fit.log_likelihood).clip(0)
            # For complete data this is the F-test.
            f = np.expm1(2 * gain / np.maximum((~np.isnan(data.values)).sum(axis=0), 1))
            clear = fdtrc(extra, rival.df, f * rival.df / extra) < _CLEAR_INTERACTION
            coordinates[:, clear] = larger @ rival.coordinates[:, clear]
            sd = np.where(clear, rival.sd, sd)
        values = _completed(data, basis, coordinates, sd)[0]
        return _of_completed(values, self.variables, design, self.pipeline.for_tests.scale)

    @property
    def n_censored(self) -> int:
        """The number of non-detects."""
        return int(np.isnan(self.censored.values).sum())

    @cached_property
    def squares(self) -> Squares:
        """Those of the completed table. The residuals also get the variance of the non-detects."""
        plain, hidden = Squares.of(self.design, self.decomposition), self._hidden_ss
        ss = plain.ss | {RESIDUALS: plain.ss[RESIDUALS] + hidden}
        return replace(plain, ss=ss, total_ss=plain.total_ss + hidden)

    def sca(self, term: str, n_components: int | None = None) -> SCA:
        """Return the principal components of an effect; see :meth:`EffectModel.sca`."""
        return replace(super().sca(term, n_components), origin=Origin(self.design, self.ss))

    @property
    def censoring_notes(self) -> list[str]:
        """Sentences that say what was censored, and at which limits."""
        share = 100 * self.n_censored / self.censored.values.size
        notes = [
            f"{counted(self.n_censored, 'non-detect')} ({share:.3g}%) entered a censored-normal "
            f"fit as values below {self.limits}."
        ]
        if count := int(self.estimates.undetermined.sum()):
            notes.append(
                f"In {counted(count, 'variable')}, a cell or subject has no detected value. It is "
                "put about 2 SDs below the limit, so its true effect may be larger."
            )
        if count := int(np.isnan(self.censored.values).all(axis=0).sum()):
            notes.append(f"Never detected, and so without effects: {counted(count, 'variable')}.")
        return notes

    @property
    def test_notes(self) -> list[str]:
        """Sentences that say how the data of a resampling test differ from the fitted ones."""
        return [*super().test_notes, "Each test fills non-detects from a fit without its effect."]

    @property
    def _how_fitted(self) -> tuple[str, list[str]]:
        return super()._how_fitted[0], self.censoring_notes
