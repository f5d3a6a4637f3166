"""Large matrices that are kept as a sparse one plus a low-rank product.

With many subjects, every large matrix of a model has this form: indicators of the subjects, changed
in the few directions that the other terms take. Products, sums, transposes, scalings and choices of
rows keep the form, at a cost that is linear in the subjects.

A `Matrix` is an array or such a `Structured` matrix. NumPy's functions refuse the latter, so only
`dense` expands one, and the type checker shows where that is needed.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, cast, overload

import numpy as np

from ascakit._groups import spans
from ascakit._tolerances import FEW_ULPS
from ascakit._types import Bools, Floats, Ints

_LEAST_SIZE, _SIZE_PER_RANK = 150, 3
# A product with a vector takes about this many times as long for each operation as one of matrices.
_SLOWER_PRODUCT, _MOST_EXPANDED_ENTRIES = 10, 1 << 23
_CHUNK_ENTRIES = 1 << 18
_MOSTLY_CANCELLED = 1e-2

_Index: TypeAlias = slice | Ints | Bools | list[int]


def structure_pays(size: int, rank: int) -> bool:
    """Tell whether a matrix whose shorter side has this size is better left unexpanded."""
    return size >= max(_LEAST_SIZE, _SIZE_PER_RANK * rank)


class Structured:
    """The matrix ``sparse + left @ right``. It is never changed in place."""

    ndim = 2
    __array_ufunc__ = None  # so that an array leaves ``array @ structured`` to this class

    def __init__(self, sparse: Any, left: Floats, right: Floats) -> None:
        self.sparse, self.left, self.right = sparse, left, right
        self.shape: tuple[int, int] = len(left), right.shape[1]
        self.size = self.shape[0] * self.shape[1]

    if not TYPE_CHECKING:  # a type checker would take this for an array

        def __array__(self, *_: object, **__: object) -> None:
            raise TypeError("A Structured matrix is no array. Expand it with dense().")

    def toarray(self) -> Floats:
        """Expand the matrix."""
        matrix: Floats = self.left @ self.right
        entries = self.sparse.tocoo()
        matrix[entries.row, entries.col] += entries.data
        return matrix

    def __len__(self) -> int:
        return self.shape[0]

    @overload
    def __getitem__(self, key: tuple[int, int]) -> float: ...
    @overload
    def __getitem__(self, key: int | tuple[Ints, Ints]) -> Floats: ...
    @overload
    def __getitem__(
        self, key: _Index | tuple[_Index, slice] | tuple[slice, _Index]
    ) -> "Matrix": ...
    def __getitem__(self, key: Any) -> "Matrix | float":
        """Take rows, columns or a rectangle; or, for two arrays of positions, single entries."""
        if isinstance(key, int | np.integer):
            return np.asarray(dense(self[[int(key)]])[0])
        if not isinstance(key, tuple):
            return structured(self.sparse.tocsr()[key], self.left[key], self.right)
        rows, columns = key
        if isinstance(rows, slice) or isinstance(columns, slice):
            chosen_rows: Any = self[rows]
            return cast("Matrix", chosen_rows.T[columns].T)
        if not np.ndim(rows):
            return float(self[int(rows)][columns])
        entries, right = np.empty(len(rows)), np.ascontiguousarray(self.right.T)
        for part in spans(len(rows), max(_CHUNK_ENTRIES // 8 // max(len(self.right), 1), 1)):
            entries[part] = np.einsum("ij,ij->i", self.left[rows[part]], right[columns[part]])
        return entries + np.ravel(self.sparse.tocsr()[rows, columns]) if len(entries) else entries

    @cached_property
    def T(self) -> "Structured":  # noqa: N802
        """The transpose."""
        return Structured(self.sparse.T, self.right.T, self.left.T)

    def diagonal(self) -> Floats:
        """Return the diagonal."""
        count = min(self.shape)
        low_rank = np.einsum("ij,ji->i", self.left[:count], self.right[:, :count])
        return np.asarray(self.sparse.diagonal() + low_rank)

    def trace(self) -> float:
        """Return the sum of the diagonal."""
        return float(self.diagonal().sum())

    def row_squares(self) -> Floats:
        """Return each row's sum of squares. Digits are lost where the two parts cancel."""
        cross = 2 * (self.sparse @ self.right.T) + self.left @ (self.right @ self.right.T)
        squares = self.sparse.multiply(self.sparse) @ np.ones(self.shape[1])
        return np.asarray(np.maximum(squares + np.einsum("ij,ij->i", self.left, cross), 0))

    @overload
    def __matmul__(self, other: Floats) -> Floats: ...
    @overload
    def __matmul__(self, other: "Structured") -> "Matrix": ...
    def __matmul__(self, other: "Matrix") -> "Matrix":
        if isinstance(other, Structured):
            left = np.hstack([self @ other.left, self.left])
            right = np.vstack([other.right, self.right @ other.sparse])
            return structured(self.sparse @ other.sparse, left, right)
        if other.ndim > 2:
            flat = np.moveaxis(other, -2, 0)
            product = self @ flat.reshape(len(flat), flat[:1].size)
            return np.moveaxis(product.reshape(len(self), *flat.shape[1:]), 0, -2)
        result: Floats = self.sparse @ other
        if len(self.right):
            result += self.left @ (self.right @ other)
        return result

    def __rmatmul__(self, other: Floats) -> Floats:
        if other.ndim == 1:
            return self.T @ other
        return (self.T @ other.swapaxes(-1, -2)).swapaxes(-1, -2)

    def _as_line(self, value: "Matrix | Ints | float") -> Floats | None:
        """Return a number, a row or a column as a matrix that broadcasts to this one, or None."""
        if isinstance(value, Structured):
            return None
        line = np.atleast_2d(np.asarray(value, dtype=float))
        return line if line.shape in ((1, 1), (self.shape[0], 1), (1, self.shape[1])) else None

    def __mul__(self, other: "Matrix | Ints | float") -> "Matrix":
        if (line := self._as_line(other)) is None:
            factor = other.toarray() if isinstance(other, Structured) else other
            return np.asarray(self.toarray() * factor)
        if line.size == 1:
            return Structured(self.sparse * line.item(), self.left * line, self.right)
        factors = (
            (self.left * line, self.right) if len(line) > 1 else (self.left, self.right * line)
        )
        return Structured(self.sparse.multiply(line).tocsr(), *factors)

    def __add__(self, other: "Matrix | float") -> "Matrix":
        sparse, (n_rows, width) = self.sparse, self.shape
        if isinstance(other, Structured):
            sparse, left, right = sparse + other.sparse, other.left, other.right
        elif (line := self._as_line(other)) is None:
            return self.toarray() + other
        elif not line.any():
            return self
        elif len(line) > 1:
            left, right = line, np.ones((1, width))
        else:
            left, right = np.ones((n_rows, 1)), np.broadcast_to(line, (1, width))
        return structured(sparse, np.hstack([self.left, left]), np.vstack([self.right, right]))

    def __rmul__(self, other: Floats | Ints | float) -> "Matrix":
        return self * other

    def __radd__(self, other: Floats | float) -> "Matrix":
        return self + other

    def __truediv__(self, other: Floats | float) -> "Matrix":
        return self * (1 / other)

    def __neg__(self) -> "Matrix":
        return self * -1

    def __sub__(self, other: "Matrix | float") -> "Matrix":
        return self + -1.0 * other

    def __rsub__(self, other: Floats | float) -> "Matrix":
        return -self + other


Matrix: TypeAlias = Floats | Structured


def dense(matrix: Matrix) -> Floats:
    """Return any matrix as an array."""
    return matrix.toarray() if isinstance(matrix, Structured) else matrix


def structured(sparse: Any, left: Floats | None = None, right: Floats | None = None) -> Matrix:
    """Return ``sparse + left @ right``, expanded only if that is the better form."""
    if left is None or right is None:
        left, right = np.empty((sparse.shape[0], 0)), np.empty((0, sparse.shape[1]))
    matrix = Structured(sparse, left, right)
    return matrix if structure_pays(min(sparse.shape), len(right)) else matrix.toarray()


def one_in_each_row(values: Floats, columns: Ints, width: int) -> Matrix:
    """Return the matrix whose rows each hold one value, in the given columns."""
    if not structure_pays(min(len(values), width), 0):
        matrix = np.zeros((len(values), width))
        matrix[np.arange(len(values)), columns] = values
        return matrix
    from scipy.sparse import csr_array  # slow to import, and often not needed

    starts = np.arange(len(values) + 1)
    return structured(csr_array((values, columns, starts), shape=(len(values), width)))


def diagonal_matrix(values: Floats) -> Matrix:
    """Return the matrix with this diagonal."""
    return one_in_each_row(values, np.arange(len(values)), len(values))


def low_rank_product(left: Matrix, right: Matrix) -> Matrix:
    """Return ``left @ right``, left unexpanded if it is much larger than its factors."""
    shape = len(left), right.shape[1]
    if (
        isinstance(left, Structured)
        or isinstance(right, Structured)
        or not structure_pays(min(shape), len(right))
    ):
        return left @ right
    from scipy.sparse import csr_array

    return structured(csr_array(shape), left, right)


def side_by_side(*matrices: Matrix) -> Matrix:
    """Do as ``hstack`` does. If any matrix is structured, the arrays join its low-rank part."""
    if not any(isinstance(matrix, Structured) for matrix in matrices):
        return np.hstack([*map(dense, matrices)])
    from scipy.linalg import block_diag
    from scipy.sparse import csr_array, hstack

    operands = [
        matrix
        if isinstance(matrix, Structured)
        else Structured(csr_array(matrix.shape), matrix, np.eye(matrix.shape[1]))
        for matrix in matrices
    ]
    left, right = np.hstack([p.left for p in operands]), block_diag(*(p.right for p in operands))
    return structured(hstack([operand.sparse for operand in operands], format="csr"), left, right)


def recompressed(matrix: Matrix) -> Matrix:
    """Return the same matrix, with its low-rank part recompressed to its numerical rank."""
    if not isinstance(matrix, Structured) or not len(matrix.right):
        return matrix
    (left, R_left), (right, R_right) = np.linalg.qr(matrix.left), np.linalg.qr(matrix.right.T)
    U, singular, Vt = np.linalg.svd(R_left @ R_right.T, full_matrices=False)
    nonzero = singular > FEW_ULPS * max(singular[0], np.abs(matrix.sparse.data).max(initial=0))
    return structured(
        matrix.sparse.tocsr(), left @ (U * singular)[:, nonzero], Vt[nonzero] @ right.T
    )


def tile_of(matrix: Matrix, rows: slice, columns: slice) -> Floats:
    """Return a rectangle of any matrix as an array."""
    if not isinstance(matrix, Structured):
        return matrix[rows, columns]
    sparse = matrix.sparse.tocsr()[rows, columns]
    return Structured(sparse, matrix.left[rows], matrix.right[:, columns]).toarray()


def squares_times(matrix: Matrix) -> Callable[[Floats], Floats]:
    """Return the function ``v -> (matrix ** 2) @ v``, where the square is entrywise."""
    if not isinstance(matrix, Structured):
        return np.square(matrix).dot
    size = matrix.shape[1]
    if len(matrix.right) ** 2 > _SLOWER_PRODUCT * size and size**2 <= _MOST_EXPANDED_ENTRIES:
        return np.square(matrix.toarray()).dot
    left, right, correction = matrix.left, matrix.right, matrix.sparse.tocoo(copy=True)
    correction.data *= 2 * matrix[correction.row, correction.col] - correction.data

    def times(vector: Floats) -> Floats:
        low_rank = np.einsum("ij,ij->i", left @ ((right * vector) @ right.T), left)
        return np.asarray(low_rank + correction @ vector)

    return times


def _expanded_rows(matrix: Matrix, rows: Ints) -> Iterator[Floats]:
    step = max(_CHUNK_ENTRIES // max(matrix.shape[1], 1), 1)
    return (dense(matrix[rows[chunk]]) for chunk in spans(len(rows), step))


def exact_row_squares(matrix: Matrix) -> Floats:
    """Return each row's sum of squares, with all its digits even where the two parts cancel."""
    if not isinstance(matrix, Structured):
        return np.asarray(np.einsum("ij,ij->i", matrix, matrix))
    axes, triangle = np.linalg.qr(matrix.right.T)
    left = matrix.left @ triangle.T
    squares = Structured(matrix.sparse, left, axes.T).row_squares()
    # A low-rank part can cancel the sparse one in a few rows only.
    rows = np.flatnonzero(squares < _MOSTLY_CANCELLED * exact_row_squares(left))
    squares[rows] = np.concatenate([[], *map(exact_row_squares, _expanded_rows(matrix, rows))])
    return squares


def exceeds(matrix: Matrix, bound: float) -> bool:
    """Tell whether any entry exceeds a bound in absolute value, expanding a chunk at a time."""

    def in_rows(rows: Ints) -> bool:
        return any(np.abs(chunk).max(initial=0) > bound for chunk in _expanded_rows(matrix, rows))

    rows = np.arange(len(matrix))
    if isinstance(matrix, Structured) and bound > 0:
        if in_rows(rows[:1]):  # often enough, and far quicker than the rows' lengths
            return True
        rows = np.flatnonzero(~(exact_row_squares(matrix / bound) <= 1))  # no entry is longer
    return in_rows(rows)
