"""How much of each variance component a sum of squares of imputed data holds."""

from collections.abc import Iterator, Sequence

import numpy as np

from ascakit._groups import spans
from ascakit._linalg import squared_norm, transposed
from ascakit._structured import Matrix, dense
from ascakit._types import Bools, Floats
from ascakit.design.space import Space
from ascakit.factorize.decomposition import Decomposition, InMemory
from ascakit.factorize.missing.downdates import Downdates
from ascakit.factorize.missing.submodel import Submodel
from ascakit.factorize.variances import imputation_terms
from ascakit.factorize.weighted_least_squares import pseudo_inverse

_CHUNK_ENTRIES = 1 << 20


def _recovered(space: Space, patterns: Bools) -> Iterator[tuple[slice, Floats, Floats]]:
    """Yield chunks of patterns, with two stacks of matrices T and V.

    Data with the coordinates c are imputed to ``T c``. Unit errors give those the covariance V.
    """
    basis, rank = dense(space.row_basis), space.rank
    for chunk in spans(len(patterns), max(_CHUNK_ENTRIES // basis.size, 1)):
        missing = patterns[chunk]
        probes = InMemory.of(np.tile(basis, len(missing)), space, missing.T.repeat(rank, axis=1))
        T = probes.coordinates.reshape(rank, -1, rank).swapaxes(0, 1)
        inverse = pseudo_inverse(basis.T @ (basis * ~missing[..., None]))[0]
        yield chunk, T, T @ inverse @ transposed(T)


def imputed_traces(
    data: Decomposition, terms: Sequence[Matrix], designs: Sequence[Matrix]
) -> Floats:
    """Return the coefficients of the variances, as terms x variance components x variables.

    `terms` holds the directions of each sum of squares, and `designs` the coordinates of each
    random term's design matrix. The residual variance comes last.
    """
    assert data.missing_mask is not None
    assert data.observed_df is not None
    space, mask = data.space, data.missing_mask
    traces = np.empty((len(terms), len(designs) + 1, data.shape[1]))
    for trace, directions in zip(traces, terms, strict=True):
        trace.T[:] = [*(squared_norm(directions.T @ Z) for Z in designs), squared_norm(directions)]
        basis = dense(space.basis @ directions)
        for downdate in Downdates(mask, Submodel.of(space), basis.shape[1]):
            trace[-1, downdate.columns] += imputation_terms(downdate, basis)[0]
    # A cell or subject without any value borrows from the others, and repeats their noise too.
    if (deficient := (~mask).sum(axis=0) - data.observed_df < space.rank).any():
        patterns, pattern = np.unique(mask.T[deficient], axis=0, return_inverse=True)
        exact = np.empty((*traces.shape[:2], len(patterns)))
        for chunk, T, V in _recovered(space, patterns):
            for trace, D in zip(exact, map(dense, terms), strict=True):
                for row, Z in zip(trace, designs, strict=False):
                    row[chunk] = np.square(D.T @ T @ dense(Z)).sum(axis=(1, 2))
                trace[-1, chunk] = (V @ D * D).sum(axis=(1, 2))
        traces[..., deficient] = exact[..., pattern.ravel()]
    return traces
