"""Advice that suits one model: transforms that were tried on it, and the tests that it gets."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ascakit._checks import listing
from ascakit.factorize import ASCAModel
from ascakit.inference.diagnostics.strata import Stratum, strata
from ascakit.inference.resampling.choice import choose
from ascakit.inference.resampling.hypothesis import Strata
from ascakit.inference.resampling.terms import FitUnderTest
from ascakit.preprocess import CLR, BoxCox, Log, Pipeline, Rank, Sqrt, YeoJohnson

_STEPS = {
    '"log"': Log(),
    "ascakit.preprocess.Log(offset=1)": Log(offset=1),
    '"sqrt"': Sqrt(),
    '"rank"': Rank(),
}
_POWER_STEPS = (Log, CLR, BoxCox, YeoJohnson)


@dataclass(frozen=True, eq=False)
class Cures:
    """Finds the advice for a model. Nothing is computed until a check has a finding."""

    model: ASCAModel
    _refits: dict[str, dict[str, Stratum]] = field(default_factory=dict)
    _advised: set[str] = field(default_factory=set)

    def _worth_trying(self, powers: bool, ranks: bool) -> Iterator[str]:
        """Yield the steps that repeat none in use. All findings name the same step, or none."""
        used = self.model.pipeline.steps
        powers = powers and not any(isinstance(step, _POWER_STEPS) for step in used)
        for name, step in _STEPS.items():
            wanted = ranks if isinstance(step, Rank) else powers
            if wanted and step not in used and self._advised <= {name}:
                yield name

    def _strata_after(self, step: str) -> dict[str, Stratum]:
        """Fit again with one more step. There are no strata if the data or the steps refuse it."""
        model, pipeline = self.model, self.model.pipeline
        if step not in self._refits:
            self._refits[step] = {}
            first = [used for used in pipeline.steps if used not in pipeline.centrings]
            with suppress(ValueError):
                longer = Pipeline([*first, _STEPS[step], *pipeline.centrings], pipeline.scale)
                refit = ASCAModel.fit(model.responses, model.design, longer)
                refit = refit.whitened(model.sample_weights)
                self._refits[step] = {stratum.name: stratum for stratum in strata(refit)}
        return self._refits[step]

    def transform(
        self,
        stratum: Stratum,
        fault: Callable[[Stratum], float],
        *,
        powers: bool = True,
        ranks: bool = True,
    ) -> str:
        """Advise the first step that at least halves the size of a fault; empty if none does."""
        pipeline = self.model.pipeline
        for step in self._worth_trying(powers, ranks):
            if not (after := self._strata_after(step).get(stratum.name)):
                continue
            for unit in np.setdiff1d(after.units, stratum.units):
                after = after.dropping(int(after.units.searchsorted(unit)))
            if after.checkable and fault(after) <= fault(stratum) / 2:
                self._advised.add(step)
                if not pipeline.steps:
                    return f"Fit again with preprocess={step}."
                place = "just before WithinLevels" if pipeline.centrings else "as the last step"
                return f"Add {step} to preprocess, {place}."
        return ""

    def _terms_by_test(self, stratum: Stratum) -> dict[str, list[str]]:
        """Sort the terms that are tested on these units by the sentence that fits their test."""
        model, terms = self.model, defaultdict(list)
        try:
            schemes = FitUnderTest.of(model, model.design.terms).plan("auto")
        except ValueError:  # no term can be tested
            return {}
        for scheme in (s for s in schemes if s.hypothesis.units.name == stratum.name):
            if scheme.method == "robust":
                sentence = "The default permutation_test allows for it in {}."
            elif choose(scheme.hypothesis, "robust", Strata.none(len(model.design))).form:
                sentence = 'Test {} with method="robust": the default shuffles there.'
            else:
                sentence = "No test of {} can allow for it without more replicates."
            terms[sentence].append(scheme.hypothesis.term.name)
        return terms

    def by_testing(self, stratum: Stratum) -> str:
        """Say which tests allow for unequal variances among these units."""
        terms = self._terms_by_test(stratum).items()
        sentences = [sentence.format(listing(names, 10)) for sentence, names in terms]
        return " ".join([*sentences, "The tests of anova, LSD and HSD do not allow for it."])
