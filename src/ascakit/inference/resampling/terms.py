"""Testing terms on decomposed data: the path that every resampling test of a term takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ascakit._checks import as_names, check_choice, check_count, listing
from ascakit._progress import ProgressOption
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.streamed import ColumnBlocks, RowBlocks
from ascakit.inference.resampling.choice import METHODS, Scheme, choose, read_blocks
from ascakit.inference.resampling.draws import Permutations
from ascakit.inference.resampling.dropout import shared_noise_spread
from ascakit.inference.resampling.engine import Trial, null_distributions, p_value
from ascakit.inference.resampling.evidence import Evidence
from ascakit.inference.resampling.filling import fill_for_test
from ascakit.inference.resampling.hollow import LEAST_ERROR_DF
from ascakit.inference.resampling.hypothesis import hypothesis_on
from ascakit.inference.resampling.passes import PassTrial
from ascakit.inference.resampling.reduction import (
    discount_crossed_terms,
    rank_correction,
    unit_evidence,
    unit_means,
)
from ascakit.inference.resampling.robust import robust_trial, scaling_bias, scaling_matters
from ascakit.inference.resampling.rotation import rotation_trial
from ascakit.inference.resampling.shuffling import (
    Ratio,
    Shared,
    shuffle_basis,
    shuffle_data,
    shuffle_residuals,
)

_MANY_RANKED = 10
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

    @property
    def p_value(self) -> float:
        """The probability, with no effect, of a statistic at least as large."""
        return float(p_value(self.observed, self.null, exact=self.exact))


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
    gaps: bool = False,
    scaled: int = 0,
) -> list[Scheme]:
    """Choose the schemes: one for each term, or for each set of units of a quasi-F.

    Terms that leave no error are skipped, unless they were asked for by name. `gaps` says that
    responses are missing, and `scaled` how many variables were divided by their own spread.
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
                choose(hypothesis, method, strata, gaps=gaps, scaled=scaled)
                for hypothesis in stated
            ]
        else:
            untestable.append(term.name)
    if untestable and (asked or not schemes):
        raise _no_error_df(untestable)
    if method == "robust" and all(scheme.form is None for scheme in schemes):
        raise ValueError(
            f"The robust test needs {LEAST_ERROR_DF} error degrees of freedom from replicated "
            "units, and an effect that unequal noise cannot mimic. The design gives no tested "
            "term both. Use method='auto'."
        )
    return schemes


def spoiling_variables(data: Decomposition) -> int:
    """Count the variables that were scaled by their own spread, for the choice of a method."""
    n_rows, width = data.shape
    if data.rank_step is not None and np.count_nonzero(data.rank_step) >= _MANY_RANKED:
        return int(n_rows**2)  # the bias of ranks does not shrink as samples are added
    return int(np.count_nonzero(np.broadcast_to(data.scale_power, width)))


def plan_tests_of(
    design: Design, data: Decomposition, method: str, terms: Any = None, blocks: Any = None
) -> list[Scheme]:
    """Choose the schemes for data of this shape, whatever their values."""
    scaled = spoiling_variables(data)
    return plan_tests(design, method, terms, blocks, gaps=data.gaps is not None, scaled=scaled)


def _evidence(design: Design, data: Decomposition, schemes: Sequence[Scheme]) -> Iterator[Evidence]:
    """Prepare the data for each scheme in turn, since that may take a copy of them."""
    every_units = {scheme.hypothesis.units for scheme in schemes}
    reduced = {units: unit_evidence(design, data, units) for units in every_units}
    robust = {scheme.hypothesis.units for scheme in schemes if scheme.form is not None}
    of_ranks = {units: rank_correction(data, units) for units in robust}
    for scheme in schemes:
        hypothesis = scheme.hypothesis
        evidence = reduced[hypothesis.units].within(hypothesis.space)
        evidence = fill_for_test(evidence, hypothesis, scheme.form)
        evidence = discount_crossed_terms(design, data, hypothesis, evidence)
        if scheme.form is not None and (correction := of_ranks[hypothesis.units]) is not None:
            evidence = evidence.corrected(correction)
        yield evidence


def _bias(scheme: Scheme, evidence: Evidence) -> float:
    assert scheme.form is not None
    return scaling_bias(scheme.hypothesis, scheme.form, evidence)


def _block_biases(shares: dict[Scheme, float], block: Decomposition) -> Floats:
    means = {units: unit_means(block, units) for units in {s.hypothesis.units for s in shares}}
    biases = []
    for scheme, share in shares.items():
        hypothesis = scheme.hypothesis
        evidence = means[hypothesis.units].within(hypothesis.space)
        biases.append(_bias(scheme, evidence.shrunk(hypothesis.basis, share)))
    return np.array(biases)


def _with_biases(
    design: Design, data: Decomposition, schemes: Sequence[Scheme]
) -> Iterator[tuple[Scheme, Evidence, float]]:
    """Yield each scheme with its evidence and its scaling bias, which is a sum over variables."""
    scaled = data.shape[1] if np.any(data.scale_power) else 0
    biased = [s for s in schemes if s.form and scaling_matters(len(s.hypothesis.units), scaled)]
    prepared = zip(schemes, _evidence(design, data.compact, schemes), strict=True)
    if not (biased and isinstance(data, ColumnBlocks)):
        return ((s, own, _bias(s, own) if s in biased else 0.0) for s, own in prepared)
    evidence = dict(prepared)
    work = partial(_block_biases, {scheme: evidence[scheme].share for scheme in biased})
    totals: Floats = data.over_columns(work, np.add)
    biases = dict(zip(biased, totals.tolist(), strict=True))
    return ((scheme, evidence[scheme], biases.get(scheme, 0.0)) for scheme in schemes)


def _in_passes(trial: Trial, scheme: Scheme) -> Trial:
    """Shuffle stored rows in large batches, since each batch reads them all."""
    if not isinstance(trial.draws, Permutations):
        return trial
    n_rows, width = trial.shape
    places = n_rows * (width if scheme.method == "marginalized" else 1)
    return PassTrial.of(trial, min(_PLACES_PER_PASS // places, _COLUMNS_PER_PASS // width))


def _f_trial(
    scheme: Scheme, evidence: Evidence, statistic: str, wanted: int, seed: int, shared: Shared
) -> Trial:
    hypothesis, strata = scheme.hypothesis, scheme.strata
    ratio = Ratio.observe(statistic, hypothesis, evidence)
    if scheme.method == "rotation":
        return rotation_trial(hypothesis, evidence, ratio, wanted, seed)
    draws = Permutations(scheme.arrangements, wanted, seed)
    if scheme.method == "residual":
        return shuffle_residuals(hypothesis, evidence, strata, draws, ratio)
    if scheme.method == "marginalized":
        return shuffle_basis(hypothesis, evidence, strata, draws, ratio)
    return shuffle_data(hypothesis, evidence, strata, draws, ratio, shared)


def _widened(null: Floats, factor: float) -> Floats:
    if factor == 1 or not np.isfinite(null).any():
        return null
    return np.asarray(null + (factor - 1) * (null - null[np.isfinite(null)].mean()))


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
    trials, spreads, shared = [], [], Shared()
    for scheme, evidence, bias in _with_biases(design, data, schemes):
        if scheme.form is not None:
            trial = robust_trial(
                scheme.hypothesis, scheme.form, evidence, bias, wanted, seed, shared
            )
        else:
            trial = _f_trial(scheme, evidence, statistic, wanted, seed, shared)
        trials.append(_in_passes(trial, scheme) if isinstance(evidence.data, RowBlocks) else trial)
        covariance = evidence.covariance
        spreads.append(
            1.0 if covariance is None else shared_noise_spread(scheme.hypothesis, covariance)
        )
    nulls = map(_widened, null_distributions(trials, batch=size, progress=progress), spreads)
    outcomes: dict[str, Outcome] = {}
    for scheme, trial, null in zip(schemes, trials, nulls, strict=True):
        name = scheme.hypothesis.term.name
        kind = statistic if scheme.form is None else "cross-products"
        found = Outcome(scheme.method, kind, trial.observed, null, trial.draws.exact, str(scheme))
        if name not in outcomes or found.p_value > outcomes[name].p_value:
            outcomes[name] = found
    return outcomes
