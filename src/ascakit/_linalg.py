"""Orthonormal bases of subspaces, with one rule for deciding ranks.

Only NumPy's LAPACK is used on hot paths: SciPy ships a second BLAS, and the two thread pools
slow each other down.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import overload

import numpy as np

from ascakit._groups import spans
from ascakit._interrupts import interruptibly
from ascakit._structured import Matrix, Structured, dense, structure_pays, thin_product
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats

_BLOCK_ENTRIES = _TILE = 1 << 17
_CLEARLY_INDEPENDENT = 1e-4


class _Complement(Structured):
    """A basis of everything orthogonal to a few columns: the rest of their Householder product."""

    def __init__(self, few: Floats) -> None:
        from scipy.sparse import eye_array

        size, count = few.shape
        reflectors, weights = np.linalg.qr(few, mode="raw")
        vectors = np.tril(reflectors.T, -1) + np.eye(size, count)
        overlaps, core = vectors.T @ vectors, np.diag(weights)
        for i in range(1, count):
            core[:i, i] = -weights[i] * (core[:i, :i] @ overlaps[:i, i])
        rest = eye_array(size, size - count, k=-count, format="csr")
        super().__init__(rest, -vectors @ core, vectors[count:].T)
        self.few = few


def _span(columns: Floats) -> Floats:
    """Span columns whose lengths were 1 before any projection."""
    rows, width = columns.shape
    if 0 < width <= rows:
        basis, triangle = np.linalg.qr(columns)
        if np.abs(triangle.diagonal()).min() > _CLEARLY_INDEPENDENT:
            return basis
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, singular > RANK_TOLERANCE]


def orthonormal(matrix: Matrix) -> Floats:
    """Return an orthonormal basis of the columns' span, whatever their units."""
    columns = dense(matrix)
    lengths = np.linalg.norm(columns, axis=0)
    return _span(columns / np.where(lengths > 0, lengths, 1))


def orthonormal_frames(frames: Floats) -> Floats:
    """Apply Gram-Schmidt to a random matrix, or to each of a stack: normal ones become uniform."""
    if frames.shape[-2] > 2 * frames.shape[-1]:  # well conditioned, so its inner products will do
        root = np.linalg.cholesky(flipped(frames) @ frames)
        return np.asarray(frames @ flipped(np.linalg.inv(root)))
    basis, triangle = interruptibly(lambda: np.linalg.qr(frames), frames.size * frames.shape[-1])
    return np.asarray(basis * np.sign(triangle.diagonal(axis1=-2, axis2=-1))[..., None, :])


@overload
def without(basis: Matrix, columns: Floats) -> Floats: ...
@overload
def without(basis: Matrix, columns: Structured) -> Matrix: ...
def without(basis: Matrix, columns: Matrix) -> Matrix:
    """Project the span of an orthonormal basis out of the columns."""
    if isinstance(columns, Structured):
        return columns - thin_product(basis, basis.T @ columns)
    return columns - basis @ (basis.T @ columns)


def _touched(few: Floats, bases: Sequence[Matrix]) -> tuple[Floats, Floats]:
    """Split the coordinates of a few columns: what some bases reach, and what they do not."""
    overlaps = np.vstack([np.empty((0, few.shape[1])), *(basis.T @ few for basis in bases)])
    _, singular, axes = np.linalg.svd(np.linalg.qr(overlaps, mode="r"))
    count = int((singular > RANK_TOLERANCE).sum())
    return axes[:count].T, axes[count:].T


def joined(bases: Sequence[Matrix]) -> Matrix:
    """Return an orthonormal basis of all that some orthonormal bases span."""
    for basis in bases:
        if isinstance(basis, _Complement):
            others = [other for other in bases if other is not basis]
            return complement(basis.few @ _touched(basis.few, others)[1])
    return orthonormal(np.hstack([*map(dense, bases)]))


@overload
def extension(basis: Matrix, other: Floats) -> Floats: ...
@overload
def extension(basis: Matrix, other: Structured) -> Matrix: ...
def extension(basis: Matrix, other: Matrix) -> Matrix:
    """Return an orthonormal basis of what one orthonormal basis adds to another."""
    if isinstance(basis, _Complement):
        return basis.few @ _touched(basis.few, [other])[0]
    if isinstance(other, _Complement):
        return complement(np.hstack([dense(basis), dense(complement(joined([basis, other])))]))
    # The second projection removes what rounding left of the first.
    return _span(dense(without(basis, without(basis, other))))


def complement(basis: Matrix) -> Matrix:
    """Return an orthonormal basis of everything orthogonal to an orthonormal basis."""
    if isinstance(basis, _Complement):
        return basis.few
    if structure_pays(*basis.shape):
        return _Complement(dense(basis))
    return np.linalg.qr(dense(basis), mode="complete")[0][:, basis.shape[1] :]


@overload
def flipped(matrices: Floats) -> Floats: ...
@overload
def flipped(matrices: Structured) -> Structured: ...
def flipped(matrices: Matrix) -> Matrix:
    """Transpose a matrix, or each matrix of a stack."""
    return matrices.T if isinstance(matrices, Structured) else matrices.swapaxes(-1, -2)


def row_products(matrix: Floats) -> Floats:
    """Return ``matrix @ matrix.T``, with Ctrl-C heard meanwhile."""
    return interruptibly(lambda: matrix @ matrix.T, len(matrix) * matrix.size)


def compressed(values: Floats) -> Floats:
    """Return rows with the same inner products, in no more columns than there are rows."""
    if values.shape[1] <= len(values):
        return values
    # One call of LAPACK on all columns would leave the cache, and be deaf to Ctrl-C.
    triangle = np.empty((0, len(values)))
    for block in spans(values.shape[1], max(_BLOCK_ENTRIES // len(values), 8 * len(values))):
        rows = np.vstack([triangle, values[:, block].T])
        factor = interruptibly(partial(np.linalg.qr, rows, mode="r"), len(values) * rows.size)
        triangle = np.asarray(factor)
    return np.ascontiguousarray(triangle.T)


def symmetric_eigen(matrix: Floats) -> tuple[Floats, Floats]:
    """Return a symmetric matrix's eigenvalues, rising, and its eigenvectors."""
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
    width = min(target.shape[1], _TILE // min(len(target), 128))
    height = max(_TILE // width, len(right))
    for row, column in product(range(0, len(target), height), range(0, target.shape[1], width)):
        rows, columns = slice(row, row + height), slice(column, column + width)
        target[rows, columns] -= dense(left[rows] @ right[:, columns])
