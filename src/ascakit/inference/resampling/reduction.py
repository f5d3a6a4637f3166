"""Reducing the data to a term's exchangeable units, and correcting for what that does."""

from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from ascakit._groups import constant_within
from ascakit._structured import Matrix, diagonal_matrix, exceeds, recompressed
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
    """Map the other random terms' Z onto the unit means: those within units, then those across."""
    assert units.means is not None
    inside: dict[str, Matrix] = {RESIDUALS: units.means}
    across: dict[str, Matrix] = {}
    terms = design.terms
    for name, Z in design.random_loadings.items():
        if name != units.name:
            within = constant_within(units.of_sample, design.levels(terms[name].factors))
            on_means = units.means @ design.space.coordinates(Z)
            (inside if within else across)[name] = on_means
    return inside, across


def _variance_correction(expected: Matrix, shares: Floats) -> Matrix | None:
    """Return ``m diag(shares) - expected``, where m makes the trace zero; None if all is zero.

    `expected` is what errors within units add to the inner products of their means. A unit with
    few samples has a larger variance, and under dropout the adjusted means are correlated. Both
    grow into a bias with the number of variables. `shares` is the part of the total residual
    variance in the variables for which each unit's mean is estimable.
    """
    m = expected.trace() / (shares.sum() or 1)
    correction: Matrix = diagonal_matrix(m * shares) - expected
    return correction if exceeds(correction, GRAM_RESOLUTION * m) else None


def _relative_variances(data: Partition, units: Units, not_estimable: Bools | None) -> Floats:
    """Return the residual variance of each unit's group, as a multiple of the overall one."""
    variances, group = data.residual_variances, units.space.cell
    of_sample, overall = group[units.of_sample], variances.sum() or 1
    df = np.bincount(of_sample, 1 - data.space.leverages[data.space.cell])
    if data.missing_mask is not None and not_estimable is not None:
        lost_df = np.bincount(of_sample, data.missing_mask @ variances)
        lost_df = lost_df - np.bincount(group, not_estimable @ variances)
        df = np.maximum(df - lost_df / overall, 0)
    squares = np.bincount(of_sample, data.residual_squares) / overall
    return np.asarray((squares + _PRIOR_DF) / (df + _PRIOR_DF))[group]


def unit_means(data: Partition, units: Units, missing_mask: Bools | None = None) -> UnitData:
    """Reduce the data to the adjusted means of the units, variable by variable."""
    if units.means is None:
        return UnitData(data)
    return UnitData(data.of_means(units.means, units.space, missing_mask))


def unit_data(design: Design, data: Partition, units: Units, *, robust: bool = False) -> UnitData:
    """Take the units' means and equalise their variances; one that is not estimable is missing.

    With missing values, only the `robust` test allows each unit a covariance of its own.
    """
    if units.means is None:
        return unit_means(data, units)
    inside, variances = random_effects_on_units(design, units)[0], variance_components(design, data)
    covariances = {name: variances[name] * (part @ part.T) for name, part in inside.items()}
    not_estimable, shares, excess = None, np.ones(len(units)), None
    if data.missing_mask is not None:
        residual_variances = data.residual_variances
        not_estimable, from_imputation = missing_unit_means(
            data.missing_mask,
            data.space.row_basis,
            units.means,
            residual_variances,
            intercept=units.space.intercept,
        )
    relative = partial(_relative_variances, data, units, not_estimable)
    if robust or not_estimable is None:
        excess = excess_covariance(design, data, units, variances, relative if robust else None)
    if not_estimable is not None:
        estimable, total = ~not_estimable, residual_variances.sum() or 1
        both_observed = (estimable * residual_variances) @ estimable.T / total
        covariances = {name: part * both_observed for name, part in covariances.items()}
        shares = both_observed.diagonal()
        covariances[RESIDUALS] += from_imputation
        if excess is None:  # the variance of a unit's group stands in for its own covariance
            sd = np.sqrt(relative())
            covariances[RESIDUALS] *= np.where(np.eye(len(sd), dtype=bool), 1, np.outer(sd, sd))
        else:
            excess = excess * both_observed
    missing_mask = not_estimable if not_estimable is not None and not_estimable.any() else None
    within_units = recompressed(reduce(add, covariances.values()))
    reduced = replace(
        unit_means(data, units, missing_mask), correction=_variance_correction(within_units, shares)
    )
    diagonal = within_units.diagonal()
    if exceeds(within_units - diagonal_matrix(diagonal), GRAM_RESOLUTION * np.abs(diagonal).max()):
        covariance = within_units + diagonal_matrix(variances[units.name] * shares)
        if robust and excess is not None:
            covariance = covariance + excess
        reduced = replace(reduced, covariance=covariance)
    if excess is None:
        return reduced
    return reduced.corrected(diagonal_matrix(excess.diagonal()) - excess)
