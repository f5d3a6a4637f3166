"""The correction for the dependence between ranks.

A centred rank is ``sum_k sign(y_i - y_k) / 2``. In the product of the ranks of samples i and j,
the pairs of comparisons that share a sample add up to a constant less ``|rank_i - rank_j|``: half
from those that share a third sample, and half from those that compare i with j. Under unequal
variances they bias the robust test, however many samples there are. Adding the distance back
leaves only products of independent comparisons.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ascakit._structured import dense
from ascakit._types import Floats
from ascakit.design import Units
from ascakit.factorize.partition import Partition
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.unit_rows import UnitRows
from ascakit.inference.resampling.unit_data import can_hold_products

# Their distances take 200 MB.
_MOST_PAIRED_SAMPLES = 5000


def rank_distances(data: Partition, units: Units) -> Floats:
    """Return the city-block distances between the ranks, as a correction of the units' products."""
    from scipy.spatial.distance import pdist, squareform

    distances = pdist(data.table.values() * _steps(data), "cityblock")
    correction: Floats = squareform(distances - distances.mean())
    if units.means is None:
        return correction
    means = units.means @ data.space.row_basis.T
    return means @ correction @ means.T


def _steps(data: Partition) -> Floats:
    assert data.rank_step is not None
    return data.rank_step


def _distances_times(ranks: Floats, columns: Floats) -> Floats:
    """Multiply columns by the rows' city-block distances, in one sort of each variable."""
    product = np.zeros_like(columns)
    for variable in ranks.T:
        order = np.argsort(variable)
        values = variable[order, None]
        below, weighted = columns[order].cumsum(axis=0), (values * columns[order]).cumsum(axis=0)
        product[order] += values * (2 * below - below[-1]) - (2 * weighted - weighted[-1])
    return product


def _added_to_t(data: Partition, form: ZeroDiagonalForm) -> float:
    """Return ``trace(H C) - trace(D R C R)`` for the distances C of independent samples."""
    rows = form.rows
    term, nuisance = dense(rows.term), dense(rows.nuisance)
    products = _distances_times(
        rows.take(data.table.values() * _steps(data)), np.hstack([term, nuisance])
    )
    of_term, of_nuisance = np.hsplit(products, [term.shape[1]])
    diagonal = ((nuisance @ (nuisance.T @ of_nuisance) - 2 * of_nuisance) * nuisance).sum(axis=1)
    return float(np.vdot(term, of_term) - form.entries @ diagonal)


def correct_ranks(
    problem: TermProblem,
    form: ZeroDiagonalForm,
    data: Partition,
    distances: Callable[[Units], Floats],
) -> TermProblem:
    """Add the `distances` to the units' inner products or, in tall data, their share to T."""
    if data.rank_step is None:
        return problem
    units = problem.hypothesis.units
    if not can_hold_products(*data.shape):
        if units.means is None and isinstance(form.rows, UnitRows):
            return replace(problem, bias=problem.bias - _added_to_t(data, form)).after("ranks")
        if data.shape[0] > _MOST_PAIRED_SAMPLES:
            return problem.after("none for ranks, which unequal variances bias")
    return replace(problem, units=problem.units.corrected(distances(units))).after("ranks")
