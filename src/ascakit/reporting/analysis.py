"""The analyses that suit a model, run once for the report and for the tables."""

from dataclasses import dataclass, field
from functools import cached_property
from math import comb, prod
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_choice
from ascakit._progress import Progress, ProgressOption
from ascakit._types import Seed
from ascakit.design import Term
from ascakit.design.stored import MOST_LOADED_ENTRIES
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.effect_model import EffectModel
from ascakit.factorize.glm.model import GLMModel
from ascakit.factorize.sca import SCA
from ascakit.factorize.weighted import WeightedModel
from ascakit.inference.diagnostics.diagnose import Diagnosis, diagnose
from ascakit.inference.follow_up.anova import Anova, anova
from ascakit.inference.follow_up.pairwise import Pairwise, pairwise
from ascakit.inference.follow_up.regions import Regions, regions
from ascakit.inference.glm.anova import GLMAnova
from ascakit.inference.glm.score_test import ScoreDesign
from ascakit.inference.permutation import PermutationTest, check_test_of, permutation_test
from ascakit.inference.resampling.hypothesis import Strata
from ascakit.inference.resampling.terms import FitUnderTest
from ascakit.inference.summaries import SUMMARY_ALPHA
from ascakit.inference.uncertainty.cross_validated_scores import (
    CrossValidatedScores,
    cross_validated_scores,
)
from ascakit.inference.uncertainty.effect_sizes import EffectSizes, effect_sizes
from ascakit.inference.uncertainty.sampling_units import SamplingUnits
from ascakit.preprocess.counts import LogCPM
from ascakit.preprocess.normalisation import Baseline, SavitzkyGolay
from ascakit.preprocess.spectra import EMSC, Ranges

Moderate: TypeAlias = bool | Literal["auto", "trend"]
Curves: TypeAlias = bool | Literal["auto"]

FOLLOW_UP_DRAWS = 1999
# Ten levels. With those draws, Holm's method can still give them p = 0.0225.
_MOST_PAIRS = 45
_MANY_UNITS, _FEW_FOLDS = 1000, 5
_FEWEST_POINTS, _LAST_FIRST_COLUMN = 20, 100
_NO_ERROR = "No degrees of freedom remain for its error."
_BLOCKED = (
    "Its variables and levels are not tested, as those tests would ignore the blocks. To have "
    "them, put the blocks in the formula."
)
_TOO_LARGE = "The table is too large to load, so it has only its tests and their components."


def is_voom(model: EffectModel) -> bool:
    """Tell whether a model estimated its own weights from counts."""
    return isinstance(model, WeightedModel) and model._given is None


def _moderation(model: EffectModel) -> bool | Literal["trend"]:
    """Moderate as limma's users do for log counts, and where non-detects leave few values."""
    if any(isinstance(step, LogCPM) for step in model.pipeline.steps) and not is_voom(model):
        return "trend"
    return is_voom(model) or (isinstance(model, CensoredModel) and len(model.variables) > 1)


def _are_curves(model: EffectModel) -> bool:
    """Tell a spectrum by its preprocessing, or by labels that step evenly along an axis."""
    from ascakit.viz.variable_axis import is_peak_list, numeric_axis  # loads matplotlib

    of_spectra = Baseline, SavitzkyGolay, EMSC, Ranges
    if any(isinstance(s, of_spectra) and s.variables is None for s in model.pipeline.steps):
        return True
    places = numeric_axis(model.variables)
    if places is None or len(places) < _FEWEST_POINTS or is_peak_list(places):
        return False
    column_numbers = 0 <= places[0] < _LAST_FIRST_COLUMN and np.diff(places).min() == 1
    return not column_numbers


def _why_untestable(model: EffectModel, term: Term) -> str:
    """Say why the design gives a term no test of all variables. Empty if it has one."""
    design = model.design
    if term.name in model._untestable:
        return model._untestable[term.name]
    if isinstance(model, GLMModel):
        plan = ScoreDesign.of(design, term, Strata.none(len(design)))
        return f"{plan[0].upper()}{plan[1:]}." if isinstance(plan, str) else ""
    if not model.least_squares.design.error_terms[term.name]:
        return _NO_ERROR
    if model._hidden_slopes:
        fit = FitUnderTest.of(model)
        try:  # planning computes on no data, and refuses what would ignore the slopes
            fit.plan("auto", term.name)
        except ValueError as refusal:
            return str(refusal)
    return ""


def _not_worth_testing(model: EffectModel, untestable: dict[str, str]) -> dict[str, str]:
    """Find the random terms whose test would take longer than all else, and tell nothing new."""
    design = model.design
    if all(term.random or name in untestable for name, term in design.terms.items()):
        return {}
    why = (
        f"Over {_MANY_UNITS:,} levels of a random term are slow to test, and all but sure to "
        "differ. For its p-value, give test=permutation_test(model)."
    )
    random = (term for term in design.terms.values() if term.random)
    return {t.name: why for t in random if design.levels(t.factors).max() >= _MANY_UNITS}


def _cross_validated(model: EffectModel, name: str) -> CrossValidatedScores | str:
    """Return the scores, or the reason why no unit of this design can be left out."""
    try:
        units = SamplingUnits.of(model.design, (name,))
    except ValueError as crossed:
        return str(crossed)
    # Four fifths of so many units give much the same loadings as all of them.
    folds: int | str = _FEW_FOLDS if len(units) > _MANY_UNITS else "auto"
    try:
        return cross_validated_scores(model, name, folds=folds, progress=False)
    except InputError as refusal:
        return str(refusal)


@dataclass(eq=False)
class TermResults:
    """What was found for one term. `remarks` say why a part that might be expected is None."""

    term: Term
    p_value: float | None
    untested: str
    variables: pd.DataFrame | None = None
    pairs: Pairwise | None = None
    regions: Regions | None = None
    fitted: SCA | None = None
    validated: CrossValidatedScores | None = None
    not_validated: str = ""
    remarks: list[str] = field(default_factory=list)

    @property
    def has_effect(self) -> bool:
        """Whether the test of all variables together rejects."""
        return self.p_value is not None and self.p_value <= SUMMARY_ALPHA

    @property
    def pair_tests(self) -> pd.DataFrame:
        """The pairs' columns without their labels, since a factor may be named ``method``."""
        return self.pairs.table.iloc[:, len(self.pairs.by) + 2 :] if self.pairs else pd.DataFrame()

    @property
    def responding(self) -> pd.DataFrame:
        """The variables that are significant at that false discovery rate, strongest first."""
        table = self.variables
        return pd.DataFrame() if table is None else table[table["p_adjusted"] <= SUMMARY_ALPHA]


@dataclass(frozen=True, eq=False)
class Analysis:
    """A model with its test, and every follow-up that suits them. Each is run when first read.

    Attributes
    ----------
    untestable : dict
        The terms that have no test, or that the default test leaves out, each with the reason.
    """

    model: EffectModel
    test: PermutationTest | None
    untestable: dict[str, str]
    order: str | None
    moderate: bool | Literal["trend"]
    curves: bool
    progress: ProgressOption

    @classmethod
    def of(
        cls,
        model: EffectModel,
        test: PermutationTest | None,
        rng: Seed,
        *,
        order: str | None,
        moderate: Moderate,
        curves: Curves,
        progress: ProgressOption,
    ) -> Self:
        """Check the arguments of a public call, and run the default test if none is given."""
        if not isinstance(model, EffectModel):
            raise TypeError(
                "Give a model from asca, rebalanced_asca, glm_asca, rm_asca or limm_pca, not a "
                f"{type(model).__name__}."
            )
        check_choice("moderate", moderate, ("auto", False, True, "trend"))
        check_choice("curves", curves, ("auto", False, True))
        if isinstance(model, GLMModel) and (order is not None or curves is True):
            raise InputError(
                "A glm_asca model has no check of drift and no regions. Leave out order= and "
                "curves=."
            )
        if test is not None:
            check_test_of(model, test)
        terms = model.design.terms
        others = (term for name, term in terms.items() if not test or name not in test.p_values)
        untestable = {t.name: why for t in others if (why := _why_untestable(model, t))}
        if test is None and len(untestable) < len(terms):
            untestable |= _not_worth_testing(model, untestable)
            asked = [name for name in terms if name not in untestable] if untestable else None
            test = permutation_test(model, terms=asked, rng=rng, progress=progress)
        if curves == "auto":
            curves = not isinstance(model, GLMModel) and _are_curves(model)
        moderate = _moderation(model) if moderate == "auto" else moderate
        return cls(model, test, untestable, order, moderate, curves, progress)

    @property
    def p_values(self) -> dict[str, float]:
        """The p-value of each tested term."""
        return self.test.p_values if self.test else {}

    @property
    def blocked(self) -> bool:
        """Whether the test was within blocks, which the follow-up tests would ignore."""
        return bool(self.test and self.test.blocks.names)

    @cached_property
    def loadable(self) -> bool:
        """Whether the whole table may be held in memory, as every follow-up needs."""
        stored = self.model.responses.stored
        return not stored or prod(stored.shape) <= MOST_LOADED_ENTRIES

    @cached_property
    def diagnosis(self) -> Diagnosis | str:
        """The checks of the assumptions, or why there are none."""
        if isinstance(self.model, GLMModel):
            return (
                "The residuals were not checked: those checks are for linear models, and the "
                "permutation tests of a GLM do not rely on its distribution."
            )
        return diagnose(self.model, order=self.order) if self.loadable else _TOO_LARGE

    @cached_property
    def sizes(self) -> EffectSizes | str:
        """The effect sizes, or why there are none. That is empty if nothing could be tested."""
        if not (self.test and self.loadable):
            return ""
        if isinstance(self.model, GLMModel | CensoredModel):
            data = "a GLM" if isinstance(self.model, GLMModel) else "a table with non-detects"
            return f"For {data}, the percents cannot be corrected for what noise adds to them."
        return effect_sizes(self.model)

    def _is_followed(self, term: Term) -> bool:
        """Tell whether to test a term in each variable: not if the user's test left it out."""
        if term.random or self.blocked or not self.loadable or term.name in self.model._untestable:
            return False
        # Each variable's mixed model allows for slopes, even where resampling cannot.
        by_mixed_model = bool(self.model._hidden_slopes) and term.name in self.untestable
        return term.name in self.p_values or by_mixed_model

    @cached_property
    def variables(self) -> Anova | GLMAnova | None:
        """The tests of each variable."""
        if not any(map(self._is_followed, self.model.design.terms.values())):
            return None
        return anova(
            self.model,
            moderate=self.moderate,
            n_permutations=FOLLOW_UP_DRAWS,
            rng=self.test.seed if self.test else None,
            progress=self.progress,
        )

    @cached_property
    def terms(self) -> list[TermResults]:
        """The results of each term, in the order of the table."""
        terms, found = self.model.design.terms, []
        with Progress(len(terms), "Terms", self.progress) as bar:
            for term in terms.values():
                found.append(self._follow(term))
                bar.advance()
        return found

    def _follow(self, term: Term) -> TermResults:
        model, name, p_value = self.model, term.name, self.p_values.get(term.name)
        untested = self.untestable.get(name, "The test left it out.") if p_value is None else ""
        found = TermResults(term, p_value, untested)
        if self._is_followed(term) and self.variables:
            found.variables = self.variables.top(name)
        if self.test is None or untested or term.random:
            return found
        found.remarks += [_BLOCKED] * self.blocked
        try:
            found.fitted = model.sca(name)
        except InputError as refusal:  # the effect is zero
            found.not_validated = str(refusal)
            return found
        if not self.loadable:
            found.not_validated = _TOO_LARGE
        elif isinstance(model, GLMModel):
            if found.has_effect and self._compared(term):
                found.remarks.append("A GLM has no tests of pairs of levels.")
        else:
            validated = _cross_validated(model, name)
            if isinstance(validated, str):
                found.not_validated = validated
            else:
                found.validated = validated
            if not self.blocked:
                self._compare_levels(found, self.test.seed)
                self._find_regions(found, self.test.seed)
        return found

    def _compared(self, term: Term) -> tuple[str, list[str], int] | None:
        """Choose the factor of fewest levels, to compare within the term's others.

        Return its main effect, those others and the number of pairs. None if there is no need.
        """
        design = self.model.design
        if term.covariates or term.has_units:
            return None
        levels = {name: len(design.variables[name].levels) for name in term.factors}
        factor = min(levels, key=lambda name: levels[name])
        count = comb(levels.pop(factor), 2) * prod(levels.values())
        main = [name for name, other in design.terms.items() if other.variables == {factor}]
        return (main[0], [*levels], count) if main and count > 1 else None

    def _compare_levels(self, found: TermResults, seed: int) -> None:
        if not (found.has_effect and (compared := self._compared(found.term))):
            return
        name, by, count = compared
        if count > _MOST_PAIRS:
            found.remarks.append(
                f"Its {count:,} pairs of levels are too many to list. See ascakit.pairwise."
            )
        elif by and self.model.pipeline.centrings and name in self.model._untestable:
            found.remarks.append(f"The levels of {name} were centred, and are not compared.")
        else:
            found.pairs = pairwise(
                self.model, name, by, n_permutations=FOLLOW_UP_DRAWS, rng=seed, progress=False
            )

    def _find_regions(self, found: TermResults, seed: int) -> None:
        model, name = self.model, found.term.name
        if not self.curves:
            return
        if len(model.least_squares.design.error_terms[name].units) > 1:
            found.remarks.append("Regions cannot be tested over crossed random terms.")
        else:
            found.regions = regions(
                model, name, n_permutations=FOLLOW_UP_DRAWS, rng=seed, progress=False
            )
