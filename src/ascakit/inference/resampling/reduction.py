"""Reducing the data to a term's exchangeable units, and correcting for what that does."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from ascakit._groups import constant_within
from ascakit._linalg import column_squares, row_squares, squared_norm
from ascakit._structured import diagonal_matrix, exceeds, thinned
from ascakit._types import Bools, Floats
from ascakit.design import Design, Units
from ascakit.design.memo import once_per_design
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.variances import variance_components
from ascakit.inference.resampling import missing
from ascakit.inference.resampling.dropout import uneven_noise_correction
from ascakit.inference.resampling.evidence import Evidence, can_hold_products
from ascakit.inference.resampling.hypothesis import Hypothesis

_NEGLIGIBLE = 1e-10
_PRIOR_DF = 0.1


@once_per_design
def _spreads(design: Design, units: Units) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Map other random effects onto the unit means: those within units, then those across."""
    assert units.means is not None
    inside: dict[str, Floats] = {RESIDUALS: units.means}
    across: dict[str, Floats] = {}
    terms = design.terms
    for name, loadings in design.random_loadings.items():
        if name != units.name:
            within = constant_within(units.of_sample, design.levels(terms[name].factors))
            spread = units.means @ design.space.coordinates(loadings)
            (inside if within else across)[name] = spread
    return inside, across


def _noise_correction(expected: Floats, shares: Floats) -> Floats | None:
    """Even out what the noise within units is expected to add to their inner products.

    A unit with few samples has a noisier mean, and under dropout the adjusted means are
    correlated. Both would grow into a bias with the number of variables. `shares` says how much
    of the variables' noise each unit has a mean for.
    """
    level = expected.trace() / (shares.sum() or 1)
    correction: Floats = diagonal_matrix(level * shares) - expected
    return correction if exceeds(correction, _NEGLIGIBLE * level) else None


def _relative_noise(data: Decomposition, gaps: Bools, units: Units, unknown: Bools) -> Floats:
    """Return the residual variance of each unit's group, as a multiple of the overall one."""
    noise, group = data.residual_variances, units.space.cell
    of_sample, overall = group[units.of_sample], noise.sum() or 1
    df = np.bincount(of_sample, 1 - data.space.leverages[data.space.cell])
    lost = np.bincount(of_sample, gaps @ noise) - np.bincount(group, unknown @ noise)
    df = np.maximum(df - lost / overall, 0)
    squares = np.bincount(of_sample, row_squares(data.residuals)) / overall
    return np.asarray((squares + _PRIOR_DF) / (df + _PRIOR_DF))[group]


def _sensitivity(data: Decomposition) -> Floats | None:
    if not np.any(data.scale_power):
        return None
    ss = column_squares(data.coordinates) + data.residual_column_squares
    return np.asarray(2 * data.scale_power / (data.shape[0] * np.where(ss > 0, ss, np.inf)))


def unit_means(data: Decomposition, units: Units, gaps: Bools | None = None) -> Evidence:
    """Reduce the data to the adjusted means of the units, variable by variable."""
    if units.means is None:
        return Evidence(data, sensitivity=_sensitivity(data))
    means = data.like(units.means @ data.coordinates, units.space, gaps)
    return Evidence(means, sensitivity=_sensitivity(data))


def unit_evidence(design: Design, data: Decomposition, units: Units) -> Evidence:
    """Take the units' means, and even out their noise; a mean that is unknown is a gap."""
    if units.means is None:
        return unit_means(data, units)
    inside, variances = _spreads(design, units)[0], variance_components(design, data)
    parts = {name: variances[name] * (part @ part.T) for name, part in inside.items()}
    gaps, shares = None, np.ones(len(units))
    if data.gaps is not None:
        noise = data.residual_variances
        unknown, added = missing.unit_gaps(
            data.gaps, data.space.row_basis, units.means, noise, intercept=units.space.intercept
        )
        together = (~unknown * noise) @ ~unknown.T / (noise.sum() or 1)
        parts, shares = {name: part * together for name, part in parts.items()}, together.diagonal()
        parts[RESIDUALS] += added
        # With gaps no unit's own covariance can be estimated, so its group's noise stands in.
        sd = np.sqrt(_relative_noise(data, data.gaps, units, unknown))
        parts[RESIDUALS] *= np.where(np.eye(len(sd), dtype=bool), 1, np.outer(sd, sd))
        gaps = unknown if unknown.any() else None
    inner = thinned(reduce(add, parts.values()))
    evidence = replace(unit_means(data, units, gaps), correction=_noise_correction(inner, shares))
    own = inner.diagonal()
    if exceeds(inner - diagonal_matrix(own), _NEGLIGIBLE * np.abs(own).max()):
        covariance = inner + diagonal_matrix(variances[units.name] * shares)
        evidence = replace(evidence, covariance=covariance)
    uneven = uneven_noise_correction(design, data, units, variances) if data.gaps is None else None
    return evidence if uneven is None else evidence.corrected(uneven)


def rank_correction(data: Decomposition, units: Units) -> Floats | None:
    """Take from the products of ranks what they owe to comparisons with the same samples.

    A centred rank is half a sum of signs of differences. In the product of two, the terms that
    share a sample add up to a constant less the distance between the ranks. Under unequal noise
    they would bias the robust test, however many samples there are.
    """
    if data.rank_step is None or not can_hold_products(*data.shape):
        return None
    from scipy.spatial.distance import pdist, squareform

    distances = pdist(data.values() * data.rank_step, "cityblock")
    correction: Floats = squareform(distances - distances.mean())
    if units.means is None:
        return correction
    means = units.means @ data.space.row_basis.T
    return means @ correction @ means.T


def crossed_leaks(design: Design, hypothesis: Hypothesis) -> dict[str, float]:
    """Return how much more each random term that crosses the units adds to a term than its error.

    The amounts are multiples of that random term's variance.
    """
    units, term, basis = hypothesis.units, hypothesis.term.name, hypothesis.basis
    if units.means is None:
        return {}
    space, leaks = hypothesis.space, {}
    for name, spread in _spreads(design, units)[1].items():
        coordinates = space.row_basis.T @ spread
        in_term = squared_norm(basis.T @ coordinates) / basis.shape[1]
        in_error = (squared_norm(spread) - squared_norm(coordinates)) / space.residual_df
        if name != term and in_term - in_error > _NEGLIGIBLE * squared_norm(spread):
            leaks[name] = in_term - in_error
    return leaks


def discount_crossed_terms(
    design: Design, data: Decomposition, hypothesis: Hypothesis, evidence: Evidence
) -> Evidence:
    """Shrink a term's effect by what random terms that cross its units are expected to add.

    This turns the F of the units into the quasi-F of the table.
    """
    leaks = crossed_leaks(design, hypothesis)
    variances = variance_components(design, data) if leaks else {}
    excess = sum(leak * variances[name] for name, leak in leaks.items())
    if excess == 0:
        return evidence
    error = max(evidence.residual_ss, 0) / hypothesis.space.residual_df
    return evidence.shrunk(hypothesis.basis, error / (error + excess))
