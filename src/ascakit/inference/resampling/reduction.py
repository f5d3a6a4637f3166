"""Reducing the data to a term's exchangeable units, and correcting for what that does."""

from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from ascakit._groups import constant_within
from ascakit._structured import Matrix, diagonal_matrix, exceeds, thinned
from ascakit._tolerances import GRAM_RESOLUTION
from ascakit._types import Bools, Floats
from ascakit.design import Design, Units
from ascakit.design.memo import once_per_design
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.partition import Partition
from ascakit.factorize.variances import variance_components
from ascakit.inference.resampling.corrections.dropout import excess_covariance
from ascakit.inference.resampling.corrections.imputation_bias import missing_unit_means
from ascakit.inference.resampling.unit_data import UnitData

# A group without residual df gets the overall variance. Any small weight would do that.
_PRIOR_DF = 0.1


@once_per_design
def random_effects_on_units(
    design: Design, units: Units
) -> tuple[dict[str, Matrix], dict[str, Matrix]]:
    """Map other random effects onto the unit means: those within units, then those across."""
    assert units.means is not None
    inside: dict[str, Matrix] = {RESIDUALS: units.means}
    across: dict[str, Matrix] = {}
    terms = design.terms
    for name, loadings in design.random_loadings.items():
        if name != units.name:
            within = constant_within(units.of_sample, design.levels(terms[name].factors))
            spread = units.means @ design.space.coordinates(loadings)
            (inside if within else across)[name] = spread
    return inside, across


def _noise_correction(expected: Matrix, shares: Floats) -> Matrix | None:
    """Even out what the noise within units is expected to add to their inner products.

    A unit with few samples has a noisier mean, and under dropout the adjusted means are
    correlated. Both would grow into a bias with the number of variables. `shares` says how much
    of the variables' noise each unit has a mean for.
    """
    level = expected.trace() / (shares.sum() or 1)
    correction: Matrix = diagonal_matrix(level * shares) - expected
    return correction if exceeds(correction, GRAM_RESOLUTION * level) else None


def _relative_variances(data: Partition, units: Units, unknown: Bools | None) -> Floats:
    """Return the residual variance of each unit's group, as a multiple of the overall one."""
    noise, group = data.residual_variances, units.space.cell
    of_sample, overall = group[units.of_sample], noise.sum() or 1
    df = np.bincount(of_sample, 1 - data.space.leverages[data.space.cell])
    if data.missing_mask is not None and unknown is not None:
        lost = np.bincount(of_sample, data.missing_mask @ noise) - np.bincount(
            group, unknown @ noise
        )
        df = np.maximum(df - lost / overall, 0)
    squares = np.bincount(of_sample, data.residual_squares) / overall
    return np.asarray((squares + _PRIOR_DF) / (df + _PRIOR_DF))[group]


def unit_means(data: Partition, units: Units, missing_mask: Bools | None = None) -> UnitData:
    """Reduce the data to the adjusted means of the units, variable by variable."""
    if units.means is None:
        return UnitData(data)
    return UnitData(data.of_means(units.means, units.space, missing_mask))


def unit_data(design: Design, data: Partition, units: Units, *, robust: bool = False) -> UnitData:
    """Take the units' means, and even out their variances; a mean that is unknown is missing.

    With missing values, only the `robust` test allows each unit a covariance of its own.
    """
    if units.means is None:
        return unit_means(data, units)
    inside, variances = random_effects_on_units(design, units)[0], variance_components(design, data)
    parts = {name: variances[name] * (part @ part.T) for name, part in inside.items()}
    unknown, shares, uneven = None, np.ones(len(units)), None
    if data.missing_mask is not None:
        noise = data.residual_variances
        unknown, added = missing_unit_means(
            data.missing_mask,
            data.space.row_basis,
            units.means,
            noise,
            intercept=units.space.intercept,
        )
    relative = partial(_relative_variances, data, units, unknown)
    if robust or unknown is None:
        uneven = excess_covariance(design, data, units, variances, relative if robust else None)
    if unknown is not None:
        together = (~unknown * noise) @ ~unknown.T / (noise.sum() or 1)
        parts, shares = {name: part * together for name, part in parts.items()}, together.diagonal()
        parts[RESIDUALS] += added
        if uneven is None:  # the variance of a unit's group stands in for its own covariance
            sd = np.sqrt(relative())
            parts[RESIDUALS] *= np.where(np.eye(len(sd), dtype=bool), 1, np.outer(sd, sd))
        else:
            uneven = uneven * together
    missing_mask = unknown if unknown is not None and unknown.any() else None
    inner = thinned(reduce(add, parts.values()))
    reduced = replace(
        unit_means(data, units, missing_mask), correction=_noise_correction(inner, shares)
    )
    own = inner.diagonal()
    if exceeds(inner - diagonal_matrix(own), GRAM_RESOLUTION * np.abs(own).max()):
        covariance = inner + diagonal_matrix(variances[units.name] * shares)
        if robust and uneven is not None:
            covariance = covariance + uneven
        reduced = replace(reduced, covariance=covariance)
    return (
        reduced
        if uneven is None
        else reduced.corrected(diagonal_matrix(uneven.diagonal()) - uneven)
    )
