"""Orthonormal bases of subspaces, with one rule for deciding ranks.

Only NumPy's LAPACK is used on hot paths: SciPy ships a second BLAS, and the two thread pools
slow each other down.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import overload

import numpy as np

from ascakit._block_svd import BlockSVD, has_small_blocks
from ascakit._groups import spans
from ascakit._interrupts import interruptibly
from ascakit._structured import (
    Matrix,
    Structured,
    dense,
    diagonal_matrix,
    low_rank_product,
    recompressed,
    side_by_side,
    structure_pays,
)
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats

_CHUNK_ENTRIES = _TILE_ENTRIES = 1 << 17
_CLEARLY_INDEPENDENT = 1e-4


class _Complement(Structured):
    """An orthonormal basis of the orthogonal complement of a few orthonormal columns.

    It is the trailing columns of their Householder QR factor, in compact WY form: Q = I - V T V'.
    """

    def __init__(self, excluded: Floats) -> None:
        from scipy.sparse import eye_array

        size, count = excluded.shape
        # A coordinate that is excluded whole comes first, and then needs no low-rank part.
        order = np.argsort(row_squares(excluded) < 1 - RANK_TOLERANCE, kind="stable")
        reflectors, tau = np.linalg.qr(excluded[order], mode="raw")
        V = np.tril(reflectors.T, -1) + np.eye(size, count)
        gram, T = V.T @ V, np.diag(tau)
        for i in range(1, count):
            T[:i, i] = -tau[i] * (T[:i, :i] @ gram[:i, i])
        identity_columns = eye_array(size, size - count, k=-count, format="csr")
        back, used = np.argsort(order), V[count:].any(axis=0)
        super().__init__(identity_columns[back], -V[back] @ T[:, used], V[count:, used].T)
        self.excluded = excluded


def _span(columns: Floats) -> Floats:
    """Return an orthonormal basis of columns that had length 1 before any projection."""
    rows, width = columns.shape
    if 0 < width <= rows:
        basis, triangle = np.linalg.qr(columns)
        if np.abs(triangle.diagonal()).min() > _CLEARLY_INDEPENDENT:
            return basis
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, singular > RANK_TOLERANCE]


def _structured_span(columns: Matrix) -> Matrix:
    """Do as `_span` does, and keep the structure of a matrix whose blocks are small."""
    columns = recompressed(columns)
    if not (isinstance(columns, Structured) and has_small_blocks(columns)):
        return _span(dense(columns))
    span = BlockSVD(columns).columns
    if not span.excess.size:
        return span.enclosing
    return recompressed(span.enclosing @ complement(span.excess))


def orthonormal(matrix: Matrix) -> Floats:
    """Return an orthonormal basis of the columns' span, whatever their units."""
    columns = dense(matrix)
    lengths = np.linalg.norm(columns, axis=0)
    return _span(columns / np.where(lengths > 0, lengths, 1))


def orthonormal_frames(frames: Floats) -> Floats:
    """Apply Gram-Schmidt to a random matrix, or to each of a stack.

    A standard normal matrix becomes a uniformly (Haar) distributed orthonormal frame.
    """
    if frames.shape[-2] > 2 * frames.shape[-1]:  # well conditioned, so Cholesky QR is accurate
        root = np.linalg.cholesky(transposed(frames) @ frames)
        return np.asarray(frames @ transposed(np.linalg.inv(root)))
    basis, triangle = interruptibly(lambda: np.linalg.qr(frames), frames.size * frames.shape[-1])
    return np.asarray(basis * np.sign(triangle.diagonal(axis1=-2, axis2=-1))[..., None, :])


@overload
def without(basis: Matrix, columns: Floats) -> Floats: ...
@overload
def without(basis: Matrix, columns: Structured) -> Matrix: ...
def without(basis: Matrix, columns: Matrix) -> Matrix:
    """Return the residuals ``(I - Q Q') columns``, for an orthonormal basis Q."""
    if isinstance(columns, Structured):
        return columns - low_rank_product(basis, basis.T @ columns)
    return columns - basis @ (basis.T @ columns)


def _split_by_overlap(columns: Floats, bases: Sequence[Matrix]) -> tuple[Floats, Floats]:
    """Split the columns' coordinates: what overlaps some bases, and what is orthogonal to all."""
    overlaps = np.vstack([np.empty((0, columns.shape[1])), *(basis.T @ columns for basis in bases)])
    _, singular, axes = np.linalg.svd(np.linalg.qr(overlaps, mode="r"))
    rank = int((singular > RANK_TOLERANCE).sum())
    return axes[:rank].T, axes[rank:].T


def joined(bases: Sequence[Matrix]) -> Matrix:
    """Return an orthonormal basis of the sum of the subspaces that orthonormal bases span."""
    for basis in bases:
        if isinstance(basis, _Complement):
            others = [other for other in bases if other is not basis]
            return complement(basis.excluded @ _split_by_overlap(basis.excluded, others)[1])
    if has_small_blocks(*bases):
        return _structured_span(side_by_side(*bases))
    return orthonormal(np.hstack([*map(dense, bases)]))


@overload
def extension(basis: Matrix, other: Floats) -> Floats: ...
@overload
def extension(basis: Matrix, other: Structured) -> Matrix: ...
def extension(basis: Matrix, other: Matrix) -> Matrix:
    """Return an orthonormal basis of ``(I - Q Q') other``: what `other` adds to the basis Q."""
    if isinstance(basis, _Complement):
        return basis.excluded @ _split_by_overlap(basis.excluded, [other])[0]
    if isinstance(other, _Complement):
        return complement(np.hstack([dense(basis), dense(complement(joined([basis, other])))]))
    if has_small_blocks(other):
        return _structured_span(without(basis, recompressed(without(basis, other))))
    # The second projection removes what rounding left of the first.
    return _span(dense(without(basis, without(basis, other))))


def complement(basis: Matrix) -> Matrix:
    """Return an orthonormal basis of the orthogonal complement of an orthonormal basis."""
    if isinstance(basis, _Complement):
        return basis.excluded
    if has_small_blocks(basis):
        return _structured_span(without(basis, diagonal_matrix(np.ones(len(basis)))))
    if structure_pays(*basis.shape):
        return _Complement(dense(basis))
    return np.linalg.qr(dense(basis), mode="complete")[0][:, basis.shape[1] :]


@overload
def transposed(matrices: Floats) -> Floats: ...
@overload
def transposed(matrices: Structured) -> Structured: ...
def transposed(matrices: Matrix) -> Matrix:
    """Transpose a matrix, or each matrix of a stack."""
    return matrices.T if isinstance(matrices, Structured) else matrices.swapaxes(-1, -2)


def row_products(matrix: Floats) -> Floats:
    """Return the Gram matrix ``matrix @ matrix.T``. Ctrl-C can interrupt it."""
    return interruptibly(lambda: matrix @ matrix.T, len(matrix) * matrix.size)


def compressed(values: Floats) -> Floats:
    """Return L with ``L L' = values values'`` and no more columns than rows (LQ factorisation)."""
    if values.shape[1] <= len(values):
        return values
    # One call of LAPACK on all columns would leave the cache, and could not be interrupted.
    triangle = np.empty((0, len(values)))
    for chunk in spans(values.shape[1], max(_CHUNK_ENTRIES // len(values), 8 * len(values))):
        rows = np.vstack([triangle, values[:, chunk].T])
        factor = interruptibly(partial(np.linalg.qr, rows, mode="r"), len(values) * rows.size)
        triangle = np.asarray(factor)
    return np.ascontiguousarray(triangle.T)


def symmetric_eigen(matrix: Floats) -> tuple[Floats, Floats]:
    """Return a symmetric matrix's eigenvalues, in ascending order, and its eigenvectors."""
    values, vectors = interruptibly(lambda: np.linalg.eigh(matrix), len(matrix) ** 3)
    return np.asarray(values), np.asarray(vectors)


def squared_norm(matrix: Matrix) -> float:
    """Return the sum of the squared entries."""
    if isinstance(matrix, Structured):
        return float(matrix.row_squares().sum())
    flat = matrix.ravel(order="K")
    return float(flat @ flat)


def trace_of_square(matrix: Matrix) -> float:
    """Return ``trace(matrix @ matrix)``."""
    if isinstance(matrix, Structured):
        return float((matrix @ matrix).trace())
    return float(np.vdot(matrix, matrix.T))


def row_squares(matrix: Matrix) -> Floats:
    """Return each row's sum of squares."""
    if isinstance(matrix, Structured):
        return matrix.row_squares()
    squares: Floats = np.einsum("ij,ij->i", matrix, matrix)
    return squares


def column_squares(matrix: Matrix) -> Floats:
    """Return each column's sum of squares."""
    return row_squares(matrix.T)


def subtract_product(target: Floats, left: Matrix, right: Floats) -> None:
    """Do ``target -= left @ right`` in tiles that stay in the cache, with no large temporary."""
    if target.strides[0] < target.strides[1]:
        return _subtract_tiles(target.T, right.T, left.T)
    return _subtract_tiles(target, left, right)


def _subtract_tiles(target: Floats, left: Matrix, right: Matrix) -> None:
    width = min(target.shape[1], _TILE_ENTRIES // min(len(target), 128))
    height = max(_TILE_ENTRIES // width, len(right))
    for row, column in product(range(0, len(target), height), range(0, target.shape[1], width)):
        rows, columns = slice(row, row + height), slice(column, column + width)
        target[rows, columns] -= dense(left[rows] @ right[:, columns])
