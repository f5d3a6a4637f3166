"""The correction for random terms that cross a term's units (Satterthwaite 1946).

They add to the term's expected mean square, but not to that of the units' error.
"""

from ascakit._linalg import squared_norm
from ascakit._tolerances import GRAM_RESOLUTION
from ascakit.design import Design
from ascakit.factorize.partition import Partition
from ascakit.factorize.variances import variance_components
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.reduction import random_effects_on_units


def crossed_ems_excess(design: Design, hypothesis: Hypothesis) -> dict[str, float]:
    """Return how much more each random term that crosses the units adds to a term than its error.

    The amounts are multiples of that random term's variance.
    """
    units, term, basis = hypothesis.units, hypothesis.term.name, hypothesis.basis
    if units.means is None:
        return {}
    space, leaks = hypothesis.space, {}
    for name, Z in random_effects_on_units(design, units)[1].items():
        coordinates = space.row_basis.T @ Z
        in_term = squared_norm(basis.T @ coordinates) / basis.shape[1]
        in_error = (squared_norm(Z) - squared_norm(coordinates)) / space.residual_df
        if name != term and in_term - in_error > GRAM_RESOLUTION * squared_norm(Z):
            leaks[name] = in_term - in_error
    return leaks


def correct_crossed_terms(problem: TermProblem, design: Design, data: Partition) -> TermProblem:
    """Shrink a term's effect by what random terms that cross its units are expected to add.

    Its SS is multiplied by ``MSE / (MSE + excess)``, which turns the units' F into the quasi-F.
    """
    hypothesis, units = problem.hypothesis, problem.units
    leaks = crossed_ems_excess(design, hypothesis)
    variances = variance_components(design, data) if leaks else {}
    excess = sum(leak * variances[name] for name, leak in leaks.items())
    if excess == 0:
        return problem
    error = max(units.residual_ss, 0) / hypothesis.space.residual_df
    return problem.after("crossed random terms").shrunk(error / (error + excess))
