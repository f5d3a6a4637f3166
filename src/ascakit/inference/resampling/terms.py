"""From a model to its p-values: the path that every resampling test of a term takes.

A model reduces itself to a `FitUnderTest`. That plans a `Scheme` for each term from the design, and
turns each scheme into a `TermProblem`, where storage, missing values, scaling and dropout end. A
test is then a statistic and a way to draw: a `ResampledStatistic`, which `Resampling` runs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np

from ascakit._checks import InputError, as_names, check_choice, listing
from ascakit._groups import combine, constant_within
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats, Ints
from ascakit.design import Design, Term
from ascakit.design.whitened import WhitenedDesign
from ascakit.factorize.censored.model import CensoredModel
from ascakit.factorize.effect_model import EffectModel
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.partition import Partition
from ascakit.factorize.whitening import to_weighted_sds, whitened_data
from ascakit.inference.resampling.choice import METHODS, Scheme, choose, read_blocks
from ascakit.inference.resampling.corrections.crossed import correct_crossed_terms
from ascakit.inference.resampling.corrections.dropout import correct_dropout
from ascakit.inference.resampling.corrections.imputation import correct_imputation
from ascakit.inference.resampling.corrections.ranks import correct_ranks, rank_distances
from ascakit.inference.resampling.corrections.scaling import correct_scaling
from ascakit.inference.resampling.corrections.ties import correct_ties, least_draws
from ascakit.inference.resampling.draws import Permutations
from ascakit.inference.resampling.engine import NullDistribution, ResampledStatistic, Resampling
from ascakit.inference.resampling.hypothesis import Hypothesis, Strata, hypothesis_on
from ascakit.inference.resampling.passes import PassStatistic
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.reduction import unit_data
from ascakit.inference.resampling.robust.form import LEAST_ERROR_DF
from ascakit.inference.resampling.robust.resampler import robust_statistic
from ascakit.inference.resampling.rotation import rotated_f
from ascakit.inference.resampling.shuffling import (
    FRatio,
    Shared,
    shuffle_basis,
    shuffle_data,
    shuffle_residuals,
)
from ascakit.inference.resampling.unit_data import UnitData
from ascakit.inference.resampling.whitening import has_pair_of_units, whitened_scheme

# The most that one pass over stored rows takes: places in permutations, and columns of bases.
_PLACES_PER_PASS, _COLUMNS_PER_PASS = 1 << 24, 512
_UNWEIGHTED = "without the weights, as a cell has only two subjects"


@dataclass(frozen=True, eq=False)
class Outcome(NullDistribution):
    """The test of one term."""

    method: str
    statistic: str
    scheme: str
    corrections: tuple[str, ...] = ()


def _no_error_df(names: Sequence[str]) -> ValueError:
    return InputError(
        f"No error degrees of freedom remain to test {listing(names)}: the model uses them all, "
        "as when there are no replicates. Leave the highest interaction out of the formula, so "
        "that it serves as the error, or add replicates."
    )


def _hypotheses(design: Design, term: Term) -> list[Hypothesis]:
    """State a term's hypothesis on each set of its units; on none if any leaves no error."""
    hypotheses = [
        hypothesis_on(design, term, units) for units in design.error_terms[term.name].units
    ]
    return hypotheses if all(h.space.residual_df and h.df for h in hypotheses) else []


def read_terms(design: Design, terms: Any) -> list[str]:
    """Read the option ``terms``. None, which stands for all, gives no names."""
    asked = [name for text in as_names(terms) for name in design.resolve(text)]
    if terms is not None and not asked:
        raise InputError("terms= is empty. Name some terms, or leave it out to test them all.")
    return asked


def plan_tests(
    design: Design,
    method: str,
    terms: Any = None,
    blocks: Any = None,
    *,
    exchangeable: bool = True,
) -> list[Scheme]:
    """Choose the schemes: one for each term, or for each set of units of a quasi-F.

    Terms that leave no error are skipped, unless they were asked for by name. Data are not
    `exchangeable` if imputing, scaling or ranking has tied their rows together.
    """
    check_choice("method", method, METHODS)
    asked = read_terms(design, terms)
    strata, schemes, untestable = read_blocks(design, blocks), [], []
    for term in map(design.term, dict.fromkeys(asked or design.terms)):
        if not (hypotheses := _hypotheses(design, term)):
            untestable.append(term.name)
        schemes += [choose(h, method, strata, exchangeable=exchangeable) for h in hypotheses]
    if untestable and (asked or not schemes):
        raise _no_error_df(untestable)
    if method == "robust" and all(scheme.form is None for scheme in schemes):
        raise InputError(
            f"The robust test needs {LEAST_ERROR_DF} error degrees of freedom from replicated "
            "units, and an effect that unequal variances cannot mimic. The design gives no tested "
            "term both. Use method='auto'."
        )
    return schemes


def _in_passes(test: ResampledStatistic, scheme: Scheme) -> ResampledStatistic:
    """Shuffle stored rows in large batches, since each batch reads them all."""
    n_rows, width = test.shape
    places = n_rows * (width if scheme.method == "marginalized" else 1)
    return PassStatistic.of(test, min(_PLACES_PER_PASS // places, _COLUMNS_PER_PASS // width))


def _f_test(
    scheme: Scheme, units: UnitData, statistic: str, wanted: int, seed: int, shared: Shared
) -> ResampledStatistic:
    hypothesis, strata = scheme.hypothesis, scheme.strata
    ratio = FRatio.observe(statistic, hypothesis, units)
    if scheme.method == "rotation":
        return rotated_f(hypothesis, units, ratio, wanted, seed)
    draws = Permutations(scheme.arrangements, wanted, seed)
    if scheme.method == "residual":
        test = shuffle_residuals(hypothesis, units, strata, draws, ratio)
    elif scheme.method == "marginalized":
        test = shuffle_basis(hypothesis, units, strata, draws, ratio)
    else:
        test = shuffle_data(hypothesis, units, strata, draws, ratio, shared)
    return _in_passes(test, scheme) if units.data.rows_are_stored else test


def _term_test(
    scheme: Scheme, problem: TermProblem, statistic: str, resampling: Resampling, shared: Shared
) -> tuple[ResampledStatistic, Callable[[Floats], Outcome]]:
    """Set up a term's test. Also return the function that turns its draws into an `Outcome`."""
    wanted, seed, se_factor, lower_bounds = resampling.n_permutations, resampling.seed, 1.0, None
    if scheme.form is None or scheme.resampler is None:
        test = _f_test(scheme, problem.units, statistic, wanted, seed, shared)
        se_factor, lower_bounds = problem.se_factor, least_draws(problem, statistic, wanted)
    else:
        test = robust_statistic(problem, scheme.form, scheme.resampler, wanted, seed, shared)
        statistic = "cross-products" if scheme.resampler == "sign flips" else "studentised"
    description = scheme.method, statistic, str(scheme), problem.corrections

    def outcome(null: Floats) -> Outcome:
        if se_factor != 1 and (finite := np.isfinite(null)).any():
            null = null + (se_factor - 1) * (null - null[finite].mean())
        if lower_bounds is not None:
            null = np.maximum(np.sort(null), lower_bounds)
        return Outcome(test.observed, null, test.draws.exact, *description)

    return test, outcome


def model_under_test(
    model: EffectModel, terms: Iterable[str] | None, *, margins: bool = True
) -> ASCAModel:
    """Return the least-squares fit on which some terms are tested."""
    if isinstance(model, CensoredModel) and terms is not None:
        return model.without_effect(terms, margins=margins)
    return model.least_squares.tested


@dataclass(frozen=True, eq=False)
class FitUnderTest:
    """All that resampling tests need of a model, whatever its kind.

    Attributes
    ----------
    design : Design
    data : Partition
    untestable : mapping
        The terms that the model has no effect for, each with the reason.
    slopes : tuple of ndarray
        Each sample's level of the random terms with a slope that `design` lacks.
    notes : tuple of str
        What a reader of the p-values should know.
    weights : ndarray or None
        The samples' weights, by which a test whitens `data`.
    """

    design: Design
    data: Partition
    untestable: Mapping[str, str] = field(default_factory=dict)
    slopes: tuple[Ints, ...] = ()
    notes: tuple[str, ...] = ()
    weights: Floats | None = None

    @classmethod
    def of(
        cls, model: EffectModel, terms: Iterable[str] | None = None, *, margins: bool = True
    ) -> Self:
        """Take a model's least-squares fit, with a scaling that cannot bias a test.

        A model with non-detects needs the `terms` that will be tested, to fill them without those.
        """
        least_squares = model.least_squares
        notes = *model.test_notes, *least_squares.decomposition.notes
        data = model_under_test(model, terms, margins=margins).decomposition
        return cls(
            least_squares.design,
            data,
            model._untestable,
            model._hidden_slopes,
            notes,
            model.sample_weights,
        )

    def of_rows(self, rows: Ints, design: Design) -> "FitUnderTest":
        """Take some samples, with a design of their own."""
        slopes = tuple(combine([codes[rows]], len(rows)) for codes in self.slopes)
        weights = None if self.weights is None else self.weights[rows] / self.weights[rows].mean()
        data = self.data.of_rows(rows, design.space)
        return FitUnderTest(design, data, slopes=slopes, weights=weights)

    @cached_property
    def _whitened(self) -> "FitUnderTest":
        if (weights := self.weights) is None or np.ptp(weights) < NEGLIGIBLE:
            return replace(self, weights=None)
        design, data = WhitenedDesign(self.design, weights), self.data.table
        data = whitened_data(data, design, to_weighted_sds(data, weights))
        return replace(self, design=design, data=data, weights=None)

    def whitened(self, scheme: Scheme) -> "tuple[FitUnderTest, Scheme]":
        """Take the weights into the data, the design and the scheme, which then need none."""
        fit = self._whitened
        if not isinstance(fit.design, WhitenedDesign):
            return fit, scheme
        if has_pair_of_units(self.design, scheme.hypothesis.units):
            remark = "; ".join(filter(None, [scheme.remark, _UNWEIGHTED]))
            return replace(self, weights=None), replace(scheme, remark=remark)
        return fit, whitened_scheme(scheme, fit.design)

    def plan(self, method: str, terms: Any = None, blocks: Any = None) -> list[Scheme]:
        """Choose the schemes of some terms or all, whatever the values of the data."""
        self.check_method(method)
        planned = plan_tests(
            self.design, method, terms, blocks, exchangeable=self.data.exchangeable
        )
        schemes = [
            scheme for scheme in planned if scheme.hypothesis.term.name not in self.untestable
        ]
        if not schemes or (terms is not None and len(schemes) < len(planned)):
            raise InputError(
                next(self.untestable[s.hypothesis.term.name] for s in planned if s not in schemes)
            )
        self.check_slopes(schemes)
        return schemes

    def check_method(self, method: str) -> None:
        """Refuse to shuffle samples whose weights differ, as these are not exchangeable."""
        if self.weights is not None and method not in ("auto", "robust", "rotation"):
            check_choice("method", method, METHODS)
            raise InputError(
                f"method={method!r} shuffles the samples, and would ignore their weights. Use "
                "'auto', 'robust' or 'rotation'."
            )

    def _ignores_slopes(self, scheme: Scheme) -> bool:
        """Tell whether a scheme moves samples that a random slope may have made dependent."""
        if scheme.hypothesis.term.random or (scheme.form and scheme.form.rows.clustered):
            return False
        unit = scheme.hypothesis.units.of_sample
        # A subject's two samples have one difference, which no slope ties to another.
        sloped = (codes for codes in self.slopes if np.bincount(codes).max() > 2)
        return not all(constant_within(unit, codes) for codes in sloped)

    def check_slopes(self, schemes: Sequence[Scheme]) -> None:
        """Refuse schemes that would ignore random slopes, and name a test that does not."""
        if not (invalid := [s.hypothesis.term.name for s in schemes if self._ignores_slopes(s)]):
            return
        cure = "Use method='robust' of permutation_test or pairwise, which allows for them."
        unblocked = Strata.none(len(self.design))
        if any(self._ignores_slopes(choose(s.hypothesis, "robust", unblocked)) for s in schemes):
            cure = (
                "The subjects are too few for the robust test, which allows for them. Use anova, "
                "or gllr_test on a limm_pca model or, if the slope is of one numeric column, name "
                "that in covariates=."
            )
        names = listing(dict.fromkeys(invalid))
        raise InputError(f"The test of {names} would ignore the random slopes. {cure}")

    def problems(self, schemes: Sequence[Scheme]) -> Iterator[TermProblem]:
        """Reduce the data to each scheme's units, and correct them; in turn, to spare memory."""
        design, data = self.design, self.data.compact
        kinds = {(scheme.hypothesis.units, scheme.form is not None) for scheme in schemes}
        reduced = {kind: unit_data(design, data, kind[0], robust=kind[1]) for kind in kinds}
        of_ranks = cache(partial(rank_distances, data))
        for scheme in schemes:
            hypothesis, form = scheme.hypothesis, scheme.form
            units = reduced[hypothesis.units, form is not None].within(hypothesis.space)
            problem = correct_dropout(TermProblem(hypothesis, units))
            problem = correct_imputation(problem, form)
            problem = correct_crossed_terms(problem, design, data)
            if form is not None:
                problem = correct_ranks(problem, form, data, of_ranks)
                problem = correct_scaling(problem, form, self.data)
            yield correct_ties(problem, self.data) if scheme.without_residuals else problem

    def _prepared(self, schemes: Sequence[Scheme]) -> Iterator[tuple[Scheme, TermProblem]]:
        """Yield each problem with the scheme that suits it: weighted, or without residuals."""
        if self.weights is not None:
            for fit, scheme in map(self.whitened, schemes):
                yield from fit._prepared([scheme])
            return
        for scheme, problem in zip(schemes, self.problems(schemes), strict=True):
            if (shuffles := scheme.without_residuals) and not problem.units.data.residual_ss:
                yield shuffles, next(self.problems([shuffles]))
            else:
                yield scheme, problem

    def run(
        self, schemes: Sequence[Scheme], resampling: Resampling, statistic: str = "f"
    ) -> dict[str, Outcome]:
        """Test by the planned schemes. A term with several keeps its largest p-value."""
        return run_together([(self, schemes)], resampling, statistic)[0]

    def run_robust(
        self, terms: Iterable[str], resampling: Resampling, blocks: Any = None
    ) -> dict[str, Outcome]:
        """Run the robust test for those terms that have one.

        A published test that assumes equal variances reports no p-value below this one.
        """
        strata, design = read_blocks(self.design, blocks), self.design
        hypotheses = (h for name in terms for h in _hypotheses(design, design.terms[name]))
        schemes = (choose(hypothesis, "robust", strata) for hypothesis in hypotheses)
        return self.run([scheme for scheme in schemes if scheme.form is not None], resampling)


def run_together(
    plans: Sequence[tuple[FitUnderTest, Sequence[Scheme]]],
    resampling: Resampling,
    statistic: str = "f",
) -> list[dict[str, Outcome]]:
    """Do `FitUnderTest.run` for several fits. Tests with the same draws make them once."""
    check_choice("statistic", statistic, ("f", "ss"))
    by_plan, tests, finishes = [dict[str, Outcome]() for _ in plans], [], []
    for outcomes, (fit, schemes) in zip(by_plan, plans, strict=True):
        shared = Shared()
        for scheme, problem in fit._prepared(schemes):
            test, complete = _term_test(scheme, problem, statistic, resampling, shared)
            tests.append(test)
            finishes.append((outcomes, scheme.hypothesis.term.name, complete))
    for (outcomes, name, complete), null in zip(finishes, resampling.run(tests), strict=True):
        outcome = complete(null)
        if name not in outcomes or outcome.p_value > outcomes[name].p_value:
            outcomes[name] = outcome
    return by_plan
