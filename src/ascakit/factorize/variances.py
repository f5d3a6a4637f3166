"""Variance components by the method of moments."""

import numpy as np

from ascakit._linalg import complement, extension, squared_norm
from ascakit._structured import Matrix, dense
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.memo import once_per_design
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.missing.downdates import Downdate, Downdates
from ascakit.factorize.missing.submodel import Submodel
from ascakit.factorize.partition import Partition


def imputation_terms(downdate: Downdate, basis: Floats) -> Floats:
    """Return the imputation bias along a basis A, in error variances, and the df that are lost.

    They are ``trace(A[m]' S A[m])`` and ``|A[m]' N|^2``, for the null space N. See `downdates`.
    """
    at_missing = downdate.at_missing(basis)
    products = (
        at_missing * downdate.solve(at_missing),
        np.square(at_missing.swapaxes(1, 2) @ downdate.null_space),
    )
    return np.array([product.sum(axis=(1, 2)) for product in products])


def as_if_complete(data: Partition, subspace: Matrix) -> Floats:
    """Return each variable's sum of squares in a subspace, corrected for imputation bias."""
    squares = data.variable_ss(subspace)
    if data.missing_mask is None:
        return squares
    space, error_variances, df = data.space, data.residual_variances, subspace.shape[1]
    # The subjects take most of a model, so it is quicker to subtract the rest from the whole.
    by_complement = 2 * df > space.rank
    basis = dense(space.basis @ (complement(subspace) if by_complement else subspace))
    for downdate in Downdates(data.missing_mask, Submodel.of(space), basis.shape[1]):
        (bias, inestimable), columns = imputation_terms(downdate, basis), downdate.columns
        if by_complement:
            lost = downdate.lost_df
            bias, inestimable = (
                downdate.trace() - lost - bias,
                downdate.rows.shape[1] - lost - inestimable,
            )
        squares[columns] -= error_variances[columns] * bias
        # A level that was never observed has no effect, and so stands for none of the variance.
        squares[columns] *= df / np.maximum(df - inestimable, 1)
    return squares


@once_per_design
def moment_equations(design: Design) -> tuple[dict[str, Matrix], Floats]:
    """Return each random term's subspace, and the map from sums of squares to variances."""
    space, terms = design.space, design.terms
    # E[SS] = sum_j |basis' Z_j|^2 var_j + df var_error, with Z_j a random-effects design matrix.
    designs = {name: space.coordinates(Z) for name, Z in design.random_loadings.items()}
    bases, expected = dict[str, Matrix](), []
    for name in designs:
        others = (other for other in terms if other != name and name not in terms[other].contains)
        basis = bases[name] = extension(space.span(others), space.spans[name])
        expected.append([*(squared_norm(basis.T @ Z) for Z in designs.values()), basis.shape[1]])
    # With no residual df, the finest random term stands in for the residuals.
    expected.append([0.0] * len(designs) + [1.0])
    return bases, np.asarray(np.linalg.pinv(np.array(expected, dtype=float), rcond=1e-14))


def moment_estimates(design: Design, data: Partition) -> dict[str, Floats]:
    """Estimate each random term's variance and the residual one, for every variable.

    Each random term is taken after all terms that do not contain it, so that no fixed effect
    reaches its mean square (Henderson's third method). Estimates may be negative.
    """
    bases, solver = moment_equations(design)
    observed = [
        *(as_if_complete(data, basis) for basis in bases.values()),
        data.residual_variances,
    ]
    return dict(zip([*bases, RESIDUALS], solver @ np.array(observed), strict=True))


def variance_components(design: Design, data: Partition) -> dict[str, float]:
    """Return the variances summed over the variables, none below zero."""
    return {
        name: max(float(part.sum()), 0) for name, part in moment_estimates(design, data).items()
    }
