"""The correction for tied values, in the tests that `auto` rotates.

Rotations treat the data as continuous. In discrete data a small group's values are often all
equal by chance, which would make its variance zero and any difference certain.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ascakit._linalg import row_squares
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.partition import GramPartition, Partition
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.reduction import unit_means

_MOST_ROWS = 512


def tie_tolerance(values: Floats) -> Floats:
    """Return the difference, in each variable, that rounding alone can make."""
    return np.asarray(SAME_VALUE * (np.fmax.reduce(values) - np.fmin.reduce(values)))


def rounding_variances(values: Floats) -> Floats:
    """Return ``step^2 / 12`` for variables with ties, and zero for the others (Sheppard 1898).

    The step leads from a tied value to the nearest other one: anything between was recorded as
    one of the two, so no error is known more finely.
    """
    steps = np.diff(np.sort(values, axis=0), axis=0)
    ties = np.pad(steps <= tie_tolerance(values), [(1, 1), (0, 0)])
    next_to_tie = (ties[:-2] | ties[2:]) & ~ties[1:-1] & ~np.isnan(steps)
    step = np.where(next_to_tie, steps, np.inf).min(axis=0)
    return np.where(np.isfinite(step), step**2 / 12, 0)


def _tied_products(
    hypothesis: Hypothesis, rows: Ints, size: float, chunk: Decomposition
) -> list[Floats]:
    units = unit_means(chunk, hypothesis.units).within(hypothesis.space).data.table
    values = units.space.basis[units.space.cell[rows]] @ units.coordinates
    values += units.residuals_of(rows)
    if units.missing_mask is not None:
        values[units.missing_mask[rows]] = np.nan
    variances = units.residual_variances
    return [np.asarray(np.minimum(rounding_variances(values), variances) @ (variances / size))]


def correct_ties(problem: TermProblem, data: Partition) -> TermProblem:
    """Bound the variance of the product of two units' errors from below, given the ties.

    The bound is ``sum_j s_j^2 min(step_j^2 / 12, s_j^2)``, for the residual variances ``s_j^2``.
    """
    hypothesis, space = problem.hypothesis, problem.hypothesis.space
    # Distances have no variables, and means of imputed values tie only through the imputation.
    imputed_means = data.missing_mask is not None and hypothesis.units.means is not None
    if isinstance(data, GramPartition) or imputed_means:
        return problem
    leverages = row_squares(space.basis @ hypothesis.basis)[space.cell].round(12)
    rows = np.argsort(-leverages, kind="stable")[:_MOST_ROWS]
    (least,) = data.table.summed_over_variables(
        partial(_tied_products, hypothesis, rows, data.total_ss or 1)
    )
    sd = float(np.sqrt(least) * np.sqrt(data.total_ss))
    return (
        replace(problem, least_product_sd=sd, n_variables=data.shape[1]).after("ties")
        if sd
        else problem
    )


def least_draws(problem: TermProblem, statistic: str, count: int) -> Floats | None:
    """Return rising lower bounds for the rotated F or SS of tied data, and None without ties.

    Ties can put the observed value at the very end of what the eigenvalues allow. The bounds are
    the quantiles for independent variables of equal variance, the narrowest that normal data have.
    """
    if not problem.least_product_sd:
        return None
    from scipy.special import betaincinv

    n_variables = problem.n_variables
    df, error_df = problem.hypothesis.df, problem.hypothesis.space.residual_df
    shares = betaincinv(
        n_variables * df / 2, n_variables * error_df / 2, np.arange(1, count + 1) / (count + 1)
    )
    if statistic == "ss":
        return np.asarray(shares * (problem.ss + problem.units.residual_ss))
    return np.asarray(shares / (1 - shares) * error_df / df)
