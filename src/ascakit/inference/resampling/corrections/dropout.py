"""Allowing for the errors that the adjusted means of units share under dropout."""

from collections.abc import Callable

import numpy as np

from ascakit._groups import constant_within
from ascakit._linalg import complement, row_squares, trace_of_square, without
from ascakit._structured import (
    Matrix,
    dense,
    diagonal_matrix,
    exceeds,
    low_rank_product,
    one_in_each_row,
    recompressed,
    structured,
)
from ascakit._tolerances import GRAM_RESOLUTION
from ascakit._types import Floats
from ascakit.design import Design, Units
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.partition import Partition
from ascakit.inference.resampling.corrections.imputation import completed_gram
from ascakit.inference.resampling.corrections.imputation_bias import covariance_from_imputation
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.problem import TermProblem
from ascakit.inference.resampling.robust.rows import MOST_PAIRS, Rows

_MOST_DENSE_ROWS = 4000
# Part of the definition of the permutation methods. The robust test needs none.
_RIDGE = 1e-3


def _gram_blocks(rows: Rows, data: Decomposition, subspace: Matrix) -> Floats:
    """Return the diagonal blocks of `reduced_gram` for tall data, a few variables at a time."""
    basis, blocks = (data.space.row_basis @ subspace)[rows.selection], np.zeros(len(rows.pairs[0]))
    for part in rows.column_chunks(data.shape[1]):
        fit = basis @ (subspace.T @ data.coordinates[:, part])
        blocks += rows.gram_blocks(fit + data.residuals[rows.selection, part])
    return blocks


def excess_covariance(
    design: Design,
    data: Partition,
    units: Units,
    variances: dict[str, float],
    relative: Callable[[], Floats] | None,
) -> Matrix | None:
    """Estimate the covariance of the units' means beyond what the given variances account for.

    Under dropout, a unit's adjusted mean borrows from the other units' samples. How much that
    correlates the means depends on each unit's own covariance, which may differ between groups
    and times. So it is estimated for each unit, without bias, as the robust test does.

    For that test, `relative` gives the residual variance of each unit's group over that of all. It
    stands in for what the residuals do not show, such as a visit that one subject alone has.
    """
    assert units.means is not None
    space, terms = design.space, design.terms
    order = np.argsort(units.of_sample, kind="stable")
    cluster, basis = units.of_sample[order], space.row_basis[order]
    weights = units.means @ basis.T
    own_weights = weights[cluster, np.arange(len(cluster))]
    borrowed = weights - one_in_each_row(own_weights, cluster, len(units)).T
    if not exceeds(borrowed, GRAM_RESOLUTION * np.abs(own_weights).max()):
        return None
    inside = [
        name
        for name in design.random_loadings
        if constant_within(units.of_sample, design.levels(terms[name].factors))
    ]
    fixed = space.span(name for name in terms if name not in inside)
    too_large = data.missing_mask is not None and len(cluster) > max(
        _MOST_DENSE_ROWS, data.shape[1]
    )
    if too_large or np.square(np.bincount(cluster)).sum() > MOST_PAIRS:
        return None
    nuisance = basis @ fixed
    rows = Rows(order, cluster, nuisance[:, :0], nuisance, order)
    first, second, _ = rows.pairs
    if data.missing_mask is not None:
        blocks = completed_gram(data.table, fixed, rows)[order[first], order[second]]
    elif data.wide:
        blocks = data.reduced_gram(complement(fixed))[order[first], order[second]]
    else:
        blocks = _gram_blocks(rows, data.table, complement(fixed))
    expected = variances[RESIDUALS] * rows.sandwich((first == second).astype(float))
    for name in inside:
        Z = without(nuisance, design.random_loadings[name][space.cell[order]])
        expected += variances[name] * rows.gram_blocks(Z)
    blocks -= expected
    if relative is None:
        entries = rows.solve(blocks, ridge=_RIDGE)
    else:
        of_groups = (first == second) * variances[RESIDUALS] * (relative()[cluster[first]] - 1)
        entries = of_groups + rows.solve(blocks - rows.sandwich(of_groups))
    covariances = structured(rows.block_matrix(entries))
    products = recompressed(weights @ covariances @ weights.T)
    if data.missing_mask is None:
        return products
    shares = data.residual_variances / (data.residual_variances.sum() or 1)
    sorted_data = data.missing_mask[order], dense(basis), dense(weights), dense(covariances)
    return dense(products + covariance_from_imputation(*sorted_data, shares))


def dropout_se_factor(hypothesis: Hypothesis, covariance: Matrix) -> float:
    """Return the statistic's normal-theory SD over that for independent units, at least 1.

    All units of a group share the error of its estimated time course. Removing the mean of that
    leaves its variance, which the units' own residuals do not show.
    """
    model = hypothesis.space.row_basis
    term, m_diagonal = model @ hypothesis.basis, 1 - row_squares(model)
    df_ratio = hypothesis.df / hypothesis.space.residual_df
    # The variances are squared, so take their unit out. A power of two changes no digit.
    covariance = covariance * 2.0 ** -int(np.frexp(np.abs(covariance.diagonal()).max())[1])

    def variance(of_units: Matrix) -> float:
        in_term = low_rank_product(term, term.T @ of_units)
        return trace_of_square(in_term - df_ratio * without(model, of_units))

    residual_variances = without(model, without(model, covariance).T).diagonal()
    variances = np.divide(
        residual_variances,
        m_diagonal,
        out=covariance.diagonal().copy(),
        where=m_diagonal > GRAM_RESOLUTION,
    )
    assumed = variance(diagonal_matrix(variances))
    return float(np.sqrt(max(variance(covariance) / assumed, 1))) if assumed > 0 else 1.0


def correct_dropout(problem: TermProblem) -> TermProblem:
    """Record the correction of the units' means, and widen the standard error for dropout."""
    units = problem.units
    if units.correction is not None:
        problem = problem.after("unequal subjects")
    if units.covariance is None:
        return problem
    return problem.after("dropout").widened(dropout_se_factor(problem.hypothesis, units.covariance))
