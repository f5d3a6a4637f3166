"""The correction for the dependence between ranks.

A centred rank is ``sum_k sign(y_i - y_k) / 2``. In the product of the ranks of samples i and j,
the pairs of comparisons that share a sample add up to a constant less ``|rank_i - rank_j|``: half
from those that share a third sample, and half from those that compare i with j. Under unequal
variances they bias the robust test, however many samples there are. Adding the distance back
leaves only products of independent comparisons.
"""

from dataclasses import replace

from ascakit._types import Floats
from ascakit.design import Units
from ascakit.factorize.partition import Partition
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.unit_data import can_hold_products


def rank_correction(data: Partition, units: Units) -> Floats | None:
    """Return what to add to the units' inner products, if any variables hold ranks."""
    if data.rank_step is None or not can_hold_products(*data.shape):
        return None
    from scipy.spatial.distance import pdist, squareform

    distances = pdist(data.table.values() * data.rank_step, "cityblock")
    correction: Floats = squareform(distances - distances.mean())
    if units.means is None:
        return correction
    means = units.means @ data.space.row_basis.T
    return means @ correction @ means.T


def correct_ranks(problem: TermProblem, correction: Floats | None) -> TermProblem:
    """Add what `rank_correction` gave, if anything."""
    if correction is None:
        return problem
    return replace(problem, units=problem.units.corrected(correction)).after("ranks")
