"""Setting each term against its own error, in all variables at once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ascakit._checks import AS_FIXED
from ascakit._linalg import column_squares
from ascakit._progress import ProgressOption
from ascakit.design import Design
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.relatives.canonical import Variates, canonical_variates
from ascakit.inference.relatives.canonical_tests import canonical_trial, noise_follows_leverage
from ascakit.inference.resampling.choice import Scheme, choose
from ascakit.inference.resampling.corrections.crossed import crossed_leaks
from ascakit.inference.resampling.engine import null_distributions
from ascakit.inference.resampling.hypothesis import Strata
from ascakit.inference.resampling.reduction import unit_data
from ascakit.inference.resampling.terms import Outcome, run_tests
from ascakit.inference.resampling.unit_data import UnitData

_NO_SINGLE_ERROR = (
    "its error combines crossed random terms, which no one covariance matrix stands for. Use "
    f"permutation_test, or make a random factor fixed: {AS_FIXED}"
)


@dataclass(frozen=True, eq=False)
class TermFit:
    """A term's canonical variates, on the units that replicate it."""

    scheme: Scheme
    units: UnitData
    variates: Variates


def fit_terms(
    design: Design,
    data: Decomposition,
    schemes: Sequence[Scheme],
    shrinkage: float | None,
    target: str,
) -> tuple[dict[str, TermFit], dict[str, str]]:
    """Fit the terms that have an error matrix, and say why each of the others has none."""
    counts = Counter(scheme.hypothesis.term.name for scheme in schemes)
    reduced = {u: unit_data(design, data, u) for u in {s.hypothesis.units for s in schemes}}
    fits, refused = {}, {}
    for scheme in schemes:
        hypothesis, name = scheme.hypothesis, scheme.hypothesis.term.name
        if counts[name] > 1 or crossed_leaks(design, hypothesis):
            refused[name] = _NO_SINGLE_ERROR
            continue
        units = reduced[hypothesis.units].within(hypothesis.space)
        if variates := canonical_variates(units.data, hypothesis.basis, shrinkage, target):
            fits[name] = TermFit(scheme, units, variates)
            continue
        if not units.data.residual_ss:
            refused[name] = "its error is zero in every variable. Use permutation_test"
            continue
        refused[name] = (
            f"its error matrix is singular, with {hypothesis.space.residual_df} df for "
            f"{data.residuals.shape[1]:,} variables. Use fewer variables, none of them constant "
            "within groups, or shrinkage='auto'"
        )
    return fits, refused


def resample_terms(
    fits: dict[str, TermFit],
    statistic: str,
    shrinkage: float | None,
    target: str,
    draws: tuple[int, int],
    progress: ProgressOption,
) -> dict[str, Outcome]:
    """Test each term by its scheme; `draws` holds their number and the seed."""
    trials = [
        canonical_trial(fit.scheme, fit.units.data, statistic, shrinkage, target, draws)
        for fit in fits.values()
    ]
    nulls = null_distributions(trials, progress=progress)
    return {
        name: Outcome(f.scheme.method, statistic, t.observed, null, t.draws.exact, str(f.scheme))
        for (name, f), t, null in zip(fits.items(), trials, nulls, strict=True)
    }


def _in_doubt(fit: TermFit, target: str) -> bool:
    hypothesis = fit.scheme.hypothesis
    return (
        fit.units.correction is not None
        or noise_follows_leverage(hypothesis, fit.units.data, target)
        or hypothesis.has_series
    )


def _autoscaled(data: Decomposition) -> Decomposition:
    squares = column_squares(data.coordinates) + column_squares(data.residuals)
    sd = np.sqrt(np.where(squares > 0, squares, np.inf) / (len(data.residuals) - 1))
    return Decomposition(
        data.space,
        data.coordinates / sd,
        data.residuals / sd,
        scale_power=1.0,
        rank_step=None if data.rank_step is None else data.rank_step / sd,
    )


def robust_floors(
    design: Design,
    data: Decomposition,
    fits: dict[str, TermFit],
    blocks: Strata,
    target: str,
    draws: tuple[int, int],
) -> dict[str, Outcome]:
    """Run the robust test for the terms whose units may not be exchangeable.

    Unequal or correlated noise biases any ratio of effect to error, and with many variables a
    slight bias is always significant.
    """
    doubted = (fit.scheme.hypothesis for fit in fits.values() if _in_doubt(fit, target))
    schemes = [s for s in (choose(h, "robust", blocks) for h in doubted) if s.form is not None]
    if not schemes:
        return {}
    if target == "diagonal":
        data = _autoscaled(data)
    return run_tests(design, data, schemes, n_permutations=draws[0], seed=draws[1])
