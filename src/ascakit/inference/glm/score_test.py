"""The permutation score test of one term.

The model without the term, and without those that contain it, is fitted once. Its Pearson
residuals are averaged within the exchangeable units, and multiplied by the root of their stratum's
mean working weight, which makes them score contributions. Strata are the levels of the other
factors and of any blocks. Strata and covariates are projected out, to leave r with d degrees of
freedom. For the term's coding X, less the same, a variable's statistic is ``d ‖P_X r‖² / ‖r‖²``.

Shuffling X within strata leaves the fit, and so r, as it is. No draw needs a refit, and the test
is exact if the units are exchangeable within strata, whether or not the family is the right one.

An offset or a covariate that goes with the term breaks exchangeability. Pearson residuals still
have equal variances, but a rare variable's ``‖r‖²`` then tells which sample held its count, which
biases a sum over many. So in the sum each unit's square is weighted by its share of the stratum's
working weight. Without offsets and covariates that changes nothing. With covariates, the
residuals are also divided by ``sqrt(1 - leverage)``, which evens out their variances.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ascakit._checks import InputError
from ascakit._groups import combine, group_means, indicator
from ascakit._linalg import column_squares, squared_norm, without
from ascakit._structured import dense
from ascakit._tolerances import GRAM_RESOLUTION
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design, Term
from ascakit.factorize.glm.model import GLMModel
from ascakit.factorize.weighted_least_squares import WeightedLeastSquares, invert
from ascakit.inference.resampling.choice import Scheme, choose, read_blocks
from ascakit.inference.resampling.draws import Permutations
from ascakit.inference.resampling.engine import ResampledStatistic, Resampling
from ascakit.inference.resampling.hypothesis import Strata, hypothesis_on
from ascakit.inference.resampling.terms import Outcome, read_terms

# Pearson residuals this small on average are what the fit's convergence leaves of none.
_NO_RESIDUAL = 1e-3
# Of the term on the covariates. No theory gives this bound, and it was chosen by simulation: at 0.5
# there were 9.5% false positives at a nominal 5%.
_MOST_ADJUSTED_R2 = 0.3
_LEAST_VARIANCE_LEFT = 1e-3
_NO_SHUFFLE = (
    "no shuffle moves it and leaves the other terms as they are, and approximate tests give too "
    "many false positives in counts. Test one factor within each level of the other, by "
    'glm_asca on those samples, or fit asca with preprocess="sqrt"'
)


def _within(basis: Floats, strata: Ints) -> Floats:
    """Return orthonormal columns for what varies within strata, given orthonormal ones."""
    left, singular, _ = np.linalg.svd(
        basis - group_means(basis, strata)[strata], full_matrices=False
    )
    return np.asarray(left[:, singular**2 > GRAM_RESOLUTION])


@dataclass(frozen=True, eq=False)
class ScoreDesign:
    """A term's test as far as the design decides it: its `coding` and `covariates` by unit."""

    scheme: Scheme
    coding: Floats
    covariates: Floats

    @classmethod
    def of(cls, design: Design, term: Term, blocks: Strata) -> Self | str:
        """Plan the test, or say why there is none."""
        errors = design.error_terms[term.name].units
        if not errors:
            return "no error degrees of freedom remain"
        if term.covariates and (term.random or len(term.variables) > 1):
            return _NO_SHUFFLE
        if len(errors) > 1 or any(design.terms[e].covariates for e in errors if e in design.terms):
            return "its error is of crossed random terms or random slopes, which no shuffle keeps"
        hypothesis = hypothesis_on(design, term, errors[0])
        factors = [name for name, other in hypothesis.others.items() if not other.covariates]
        strata = hypothesis._strata(factors)
        if not hypothesis.varies_within(strata):
            return _NO_SHUFFLE
        strata &= choose(hypothesis, "unconstrained", blocks).strata
        space, codes = hypothesis.space, combine([strata.codes], len(strata.codes))
        coding = _within(dense(space.row_basis @ space.spans[term.name]), codes)
        covariates = _within(dense(space.row_basis @ space.span(hypothesis.others)), codes)
        if column_squares(without(covariates, coding)).sum() < GRAM_RESOLUTION:
            return "the other terms and the blocks leave it nothing to test"
        scheme = Scheme(hypothesis, "constrained", Strata(codes, strata.names))
        plan = cls(scheme, coding, covariates)
        left = 1 - squared_norm(covariates.T @ coding) / coding.shape[1]
        if 1 - left * (plan.df + covariates.shape[1]) / plan.df > _MOST_ADJUSTED_R2:
            return (
                "it goes so closely with the covariates that shuffles give too many false "
                "positives. Cut a covariate into a few classes, and fit it as a factor"
            )
        return plan

    @property
    def df(self) -> int:
        """The degrees of freedom within strata, less those of the covariates."""
        codes = self.scheme.strata.codes
        return len(codes) - int(codes.max() + 1) - int(self.covariates.shape[1])

    def _leverages(self, weights: Floats) -> Floats:
        """Return those of the strata and the covariates, for weights of units x variables."""
        strata = self.scheme.strata.codes
        basis = np.hstack([indicator(strata) / np.sqrt(np.bincount(strata)), self.covariates])
        weights = weights / weights.max(axis=0)
        inverse = WeightedLeastSquares(basis, weights.T).inverse
        return np.asarray(weights * (basis @ inverse * basis).sum(axis=2).T)

    def contributions(self, model: GLMModel, *, summed: bool = False) -> Floats:
        """Return ``r sqrt(d) / ‖r‖`` as units x variables; if `summed`, with the weighted norm."""
        hypothesis, strata = self.scheme.hypothesis, self.scheme.strata.codes
        unit, absent = hypothesis.units.of_sample, {hypothesis.term.name, hypothesis.units.name}
        terms = model.design.terms.items()
        glm, fit = model._submodel(n for n, term in terms if not absent & {n, *term.contains})
        result = np.empty((len(strata), len(model.variables)))
        for columns, residuals, weights in glm.pearson(model.responses.values, fit):
            r, of_unit = group_means(residuals, unit), group_means(weights, unit)
            if self.covariates.size:
                r /= np.sqrt(np.maximum(1 - self._leverages(of_unit), _LEAST_VARIANCE_LEFT))
            r -= group_means(r, strata)[strata]
            varies = np.abs(r).max(axis=0) > _NO_RESIDUAL
            of_stratum = group_means(of_unit, strata)[strata]
            r = without(self.covariates, r * np.sqrt(of_stratum))
            squares = column_squares(r * np.sqrt(of_unit / of_stratum) if summed else r)
            varies &= squares > 0
            result[:, columns] = r * np.sqrt(self.df / np.where(varies, squares, np.inf))
        result *= model._precisions > 0
        return result


@dataclass(frozen=True, eq=False)
class ScoreTest:
    """Each variable's statistic, in the data and in any shuffle."""

    design: ScoreDesign
    contributions: Floats

    def statistics(self, permutations: Ints) -> Floats:
        """Return draws x variables. The coding moves, in the direction opposite to the data's."""
        moved = self.design.coding[np.argsort(permutations, axis=1)].swapaxes(1, 2)
        count, df, n_units = moved.shape
        sums = (moved.reshape(-1, n_units) @ self.contributions).reshape(count, df, -1)
        solved = sums
        if self.design.covariates.size:
            overlap = moved @ self.design.covariates
            solved = invert(np.eye(df) - overlap @ overlap.swapaxes(1, 2))[0] @ sums
        return np.asarray(np.einsum("ijk,ijk->ik", sums, solved))

    @cached_property
    def observed(self) -> Floats:
        """Each variable's statistic."""
        return np.asarray(self.statistics(np.arange(len(self.contributions))[None])[0])

    @property
    def tested(self) -> Bools:
        """Marks the variables that vary within strata."""
        return np.asarray(self.contributions.any(axis=0))

    def run(self, summary: Callable[[Floats], Any], resampling: Resampling) -> Outcome:
        """Draw, and keep a `summary` of each draw's statistics. What is observed is their sum."""
        scheme = self.design.scheme
        draws = Permutations(scheme.arrangements, resampling.n_permutations, resampling.seed)
        shape = max(self.contributions.shape), 4 * self.design.coding.shape[1]
        total = float(self.observed.sum())
        drawn = resampling.test(ResampledStatistic(total, draws, self.statistics, summary, shape))
        return Outcome(total, drawn.null, drawn.exact, scheme.method, "score", str(scheme))


def plan_scores(
    design: Design, terms: Any = None, blocks: Any = None
) -> tuple[dict[str, ScoreDesign], dict[str, str]]:
    """Plan the tests of some terms or all. Also return a sentence for each that has none."""
    asked = read_terms(design, terms)
    strata, planned, reasons = read_blocks(design, blocks), {}, {}
    for term in map(design.term, asked or design.terms):
        if isinstance(plan := ScoreDesign.of(design, term, strata), str):
            reasons[term.name] = f"{term.name} has no p-value: {plan}."
        else:
            planned[term.name] = plan
    if reasons and (asked or not planned):
        raise InputError(" ".join(reasons.values()))
    return planned, reasons


def margin_notes(planned: dict[str, ScoreDesign]) -> list[str]:
    """Say what the test of a term means if the model also has its interactions."""
    return [
        "A term is tested without the interactions that contain it, so they can make it "
        "significant too."
    ] * any(plan.scheme.hypothesis.is_margin for plan in planned.values())


def score_outcomes(
    model: GLMModel, planned: dict[str, ScoreDesign], resampling: Resampling
) -> dict[str, Outcome]:
    """Test each term by the sum of the variables' statistics."""
    outcomes = {}
    for name, plan in planned.items():
        test = ScoreTest(plan, plan.contributions(model, summed=True))
        outcomes[name] = test.run(lambda statistics: statistics.sum(axis=1), resampling)
    return outcomes
