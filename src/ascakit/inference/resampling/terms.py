"""Testing terms on decomposed data: the path that every resampling test of a term takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ascakit._checks import as_names, check_choice, check_count, listing
from ascakit._progress import ProgressOption
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.streamed import RowBlocks
from ascakit.inference.resampling.choice import METHODS, Scheme, choose, read_blocks
from ascakit.inference.resampling.corrections.crossed import correct_crossed_terms
from ascakit.inference.resampling.corrections.dropout import shared_noise_spread
from ascakit.inference.resampling.corrections.imputation import correct_imputation
from ascakit.inference.resampling.corrections.ranks import rank_correction
from ascakit.inference.resampling.corrections.scaling import correct_scaling, is_scaled
from ascakit.inference.resampling.corrections.ties import correct_ties, least_draws
from ascakit.inference.resampling.draws import Permutations
from ascakit.inference.resampling.engine import (
    Trial,
    floor_remark,
    null_distributions,
    p_value,
    smallest_p_value,
)
from ascakit.inference.resampling.hypothesis import hypothesis_on
from ascakit.inference.resampling.passes import PassTrial
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.reduction import unit_data
from ascakit.inference.resampling.robust.form import LEAST_ERROR_DF
from ascakit.inference.resampling.robust.trial import robust_trial
from ascakit.inference.resampling.rotation import rotation_trial
from ascakit.inference.resampling.shuffling import (
    Ratio,
    Shared,
    shuffle_basis,
    shuffle_data,
    shuffle_residuals,
)
from ascakit.inference.resampling.unit_data import UnitData

# The most that one pass over stored rows takes: places in permutations, and columns of bases.
_PLACES_PER_PASS, _COLUMNS_PER_PASS = 1 << 24, 512


@dataclass(frozen=True, eq=False)
class Outcome:
    """The test of one term."""

    method: str
    statistic: str
    observed: float
    null: Floats
    exact: bool
    scheme: str
    corrections: tuple[str, ...] = ()

    @property
    def p_value(self) -> float:
        """The probability, with no effect, of a statistic at least as large."""
        return float(p_value(self.observed, self.null, exact=self.exact))

    @property
    def p_minimum(self) -> float:
        """The smallest p-value that these draws allow."""
        return smallest_p_value(self.null, exact=self.exact)

    @property
    def at_minimum(self) -> bool:
        """Whether the p-value is that."""
        return self.p_value <= self.p_minimum

    @property
    def p_text(self) -> str:
        """The p-value in words, which say if it is at its floor."""
        return f"p = {self.p_value:.3g}{floor_remark(self.p_value, self.null, exact=self.exact)}"


def _no_error_df(names: Sequence[str]) -> ValueError:
    return ValueError(
        f"No error degrees of freedom remain to test {listing(names)}: the model uses them all, "
        "as when there are no replicates. Leave the highest interaction out of the formula, so "
        "that it serves as the error, or add replicates."
    )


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
    asked = [name for text in as_names(terms) for name in design.resolve(text)]
    if terms is not None and not asked:
        raise ValueError("terms= is empty. Name some terms, or leave it out to test them all.")
    strata, schemes, untestable = read_blocks(design, blocks), [], []
    for term in map(design.term, dict.fromkeys(asked or design.terms)):
        stated = [
            hypothesis_on(design, term, units) for units in design.error_terms[term.name].units
        ]
        if all(hypothesis.space.residual_df and hypothesis.df for hypothesis in stated):
            schemes += [
                choose(hypothesis, method, strata, exchangeable=exchangeable)
                for hypothesis in stated
            ]
        else:
            untestable.append(term.name)
    if untestable and (asked or not schemes):
        raise _no_error_df(untestable)
    if method == "robust" and all(scheme.form is None for scheme in schemes):
        raise ValueError(
            f"The robust test needs {LEAST_ERROR_DF} error degrees of freedom from replicated "
            "units, and an effect that unequal variances cannot mimic. The design gives no tested "
            "term both. Use method='auto'."
        )
    return schemes


def is_exchangeable(data: Decomposition) -> bool:
    """Tell whether rows are as they were measured, so that shuffling them can be exact."""
    ranked = data.rank_step is not None and data.shape[1] > 1
    return data.gaps is None and not ranked and not is_scaled(data)


def plan_tests_of(
    design: Design, data: Decomposition, method: str, terms: Any = None, blocks: Any = None
) -> list[Scheme]:
    """Choose the schemes for data of this kind, whatever their values."""
    return plan_tests(design, method, terms, blocks, exchangeable=is_exchangeable(data))


def term_problems(
    design: Design, whole: Decomposition, schemes: Sequence[Scheme]
) -> Iterator[TermProblem]:
    """Prepare the data for each scheme in turn, since that may take a copy of them."""
    data, kinds = whole.compact, {(s.hypothesis.units, s.form is not None) for s in schemes}
    reduced = {kind: unit_data(design, data, kind[0], robust=kind[1]) for kind in kinds}
    of_ranks = {units: rank_correction(data, units) for units, robust in kinds if robust}
    for scheme in schemes:
        hypothesis, form = scheme.hypothesis, scheme.form
        problem = TermProblem(
            hypothesis,
            units := reduced[hypothesis.units, form is not None].within(hypothesis.space),
        )
        if units.correction is not None:
            problem = problem.after("unequal subjects")
        if units.covariance is not None:
            problem = problem.after("dropout").widened(
                shared_noise_spread(hypothesis, units.covariance)
            )
        problem = correct_crossed_terms(correct_imputation(problem, form), design, data)
        if form is not None:
            if (correction := of_ranks[hypothesis.units]) is not None:
                problem = replace(problem, units=problem.units.corrected(correction)).after("ranks")
            problem = correct_scaling(problem, form, whole)
        yield correct_ties(problem, whole) if scheme.without_noise else problem


def _in_passes(trial: Trial, scheme: Scheme) -> Trial:
    """Shuffle stored rows in large batches, since each batch reads them all."""
    n_rows, width = trial.shape
    places = n_rows * (width if scheme.method == "marginalized" else 1)
    return PassTrial.of(trial, min(_PLACES_PER_PASS // places, _COLUMNS_PER_PASS // width))


def _f_trial(
    scheme: Scheme, units: UnitData, statistic: str, wanted: int, seed: int, shared: Shared
) -> Trial:
    hypothesis, strata = scheme.hypothesis, scheme.strata
    ratio = Ratio.observe(statistic, hypothesis, units)
    if scheme.method == "rotation":
        return rotation_trial(hypothesis, units, ratio, wanted, seed)
    draws = Permutations(scheme.arrangements, wanted, seed)
    if scheme.method == "residual":
        trial = shuffle_residuals(hypothesis, units, strata, draws, ratio)
    elif scheme.method == "marginalized":
        trial = shuffle_basis(hypothesis, units, strata, draws, ratio)
    else:
        trial = shuffle_data(hypothesis, units, strata, draws, ratio, shared)
    return _in_passes(trial, scheme) if isinstance(units.data, RowBlocks) else trial


class _Test(NamedTuple):
    """A test that awaits its draws.

    `widening` is any standard-error factor that they lack, and `least` bounds them, once sorted.
    """

    scheme: Scheme
    trial: Trial
    statistic: str
    widening: float
    corrections: tuple[str, ...]
    least: Floats | None = None

    def outcome(self, null: Floats) -> Outcome:
        """Complete the test."""
        if self.widening != 1 and (finite := np.isfinite(null)).any():
            null = null + (self.widening - 1) * (null - null[finite].mean())
        if self.least is not None:
            null = np.maximum(np.sort(null), self.least)
        scheme, trial = self.scheme, self.trial
        return Outcome(
            scheme.method,
            self.statistic,
            trial.observed,
            null,
            trial.draws.exact,
            str(scheme),
            self.corrections,
        )


def run_tests(
    design: Design,
    data: Decomposition,
    schemes: Sequence[Scheme],
    *,
    n_permutations: int,
    seed: int,
    statistic: str = "f",
    batch: int | None = None,
    progress: ProgressOption = False,
) -> dict[str, Outcome]:
    """Test data by the planned schemes. A term with several keeps its largest p-value."""
    check_choice("statistic", statistic, ("f", "ss"))
    wanted = check_count("n_permutations", n_permutations)
    size = None if batch is None else check_count("batch", batch)
    tests, shared = [], Shared()
    for planned, prepared in zip(schemes, term_problems(design, data, schemes), strict=True):
        scheme, problem = planned, prepared
        if planned.without_noise and not prepared.units.data.residual_ss:
            scheme = planned.without_noise
            (problem,) = term_problems(design, data, [scheme])
        if scheme.form is None or scheme.resampler is None:
            trial = _f_trial(scheme, problem.units, statistic, wanted, seed, shared)
            least = least_draws(problem, statistic, data.shape[1], wanted)
            tests.append(
                _Test(scheme, trial, statistic, problem.se_factor, problem.corrections, least)
            )
        else:
            trial = robust_trial(problem, scheme.form, scheme.resampler, wanted, seed, shared)
            kind = "cross-products" if scheme.resampler == "sign flips" else "studentised"
            tests.append(_Test(scheme, trial, kind, 1.0, problem.corrections))
    nulls = null_distributions([test.trial for test in tests], batch=size, progress=progress)
    outcomes: dict[str, Outcome] = {}
    for test, null in zip(tests, nulls, strict=True):
        name, found = test.scheme.hypothesis.term.name, test.outcome(null)
        if name not in outcomes or found.p_value > outcomes[name].p_value:
            outcomes[name] = found
    return outcomes
