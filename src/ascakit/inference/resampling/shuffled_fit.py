"""What the shuffled basis of a term with many df explains, beside the nuisance terms.

For orthonormal bases B of the term and N of the nuisance, and data Y with ``N'Y = 0``::

    SS = trace(U' (I - C C')⁺ U)  =  ‖U‖² + trace(U'C (I - C'C)⁺ C'U),    U = B'Y,  C = B'N

The smaller of the two systems is solved, and B and N keep their structure. So a draw is linear in
the subjects if N is narrow, but factorises a dense matrix if both have a column for each.
"""

from collections.abc import Callable

import numpy as np

from ascakit._linalg import column_squares, symmetric_eigen
from ascakit._structured import Matrix, dense, recompressed
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats, Ints
from ascakit.inference.resampling.unit_data import UnitData


def _signed_columns(units: UnitData, subspace: Matrix) -> tuple[Floats, Floats]:
    """Return Y and w whose ``Y diag(w) Y'`` is the Gram matrix, which may be indefinite."""
    if units.uses_gram:
        eigenvalues, vectors = symmetric_eigen(dense(units.gram(subspace)))
        return vectors, eigenvalues
    return units.data.table.reduced(subspace), np.ones(units.data.shape[1])


def _inverse_form(overlap: Matrix, columns: Floats) -> tuple[Floats, int]:
    """Return ``u' (I - C C')⁺ u`` for each column u in that matrix's range, and its nullity."""
    system = dense(-overlap @ overlap.T)
    diagonal, places = 1 + system.diagonal(), np.diag_indices_from(system)
    system[places] = diagonal - NEGLIGIBLE
    try:
        np.linalg.cholesky(system)  # the quickest proof that no eigenvalue is negligible
    except np.linalg.LinAlgError:
        eigenvalues, axes = np.linalg.eigh(system)
        kept = eigenvalues > 0
        squares = np.square(columns.T @ axes[:, kept]) @ (1 / (eigenvalues[kept] + NEGLIGIBLE))
        return squares, int((~kept).sum())
    system[places] = diagonal
    return np.einsum("ij,ij->j", columns, np.linalg.solve(system, columns)), 0


def shuffled_fit(
    term: Matrix, nuisance: Matrix, units: UnitData, subspace: Matrix
) -> tuple[float, Callable[[Ints], tuple[Floats, Ints]]]:
    """Return the SS of Y, and the function from permutations to each one's SS and df.

    `term` and `nuisance` are B and N. Y is the residuals plus the fit in `subspace`.
    """
    term, nuisance = recompressed(term), recompressed(nuisance)
    (values, weights), df = _signed_columns(units, subspace), term.shape[1]

    def fit(permutation: Ints) -> tuple[float, int]:
        moved = term[np.argsort(permutation)].T
        U, C = moved @ values, moved @ nuisance
        if nuisance.shape[1] < df:
            squares, lost = _inverse_form(C.T, C.T @ U)
            squares += column_squares(U)
        else:
            squares, lost = _inverse_form(C, U)
        return float(squares @ weights), df - lost

    def fits(permutations: Ints) -> tuple[Floats, Ints]:
        ss, ranks = zip(*map(fit, permutations), strict=True)
        return np.array(ss), np.array(ranks)

    return float(column_squares(values) @ weights), fits
