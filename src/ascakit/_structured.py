"""Large matrices that are a sparse one plus a thin product, and stand in for arrays.

With many subjects, every large matrix of a model has this form: indicators of the subjects, changed
in the few directions that the other terms take. Products, sums, transposes, scalings and choices of
rows keep the form, at a cost that is linear in the subjects. Any other use expands the matrix, so
code that was written for arrays is never wrong with one, only slower.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ascakit._groups import spans
from ascakit._types import Floats, Ints

_LEAST_SIZE, _SIZE_PER_RANK = 150, 3
_BLOCK_ENTRIES = 1 << 18
_ROUNDING = 4 * np.finfo(float).eps


def structure_pays(size: int, rank: int) -> bool:
    """Tell whether a matrix whose shorter side has this size is better left unexpanded."""
    return size >= max(_LEAST_SIZE, _SIZE_PER_RANK * rank)


class Structured(NDArrayOperatorsMixin):
    """The matrix ``sparse + left @ right``. It is never changed in place."""

    ndim, dtype = 2, np.dtype(float)

    def __init__(self, sparse: Any, left: Floats, right: Floats) -> None:
        self.sparse, self.left, self.right = sparse, left, right
        self.shape: tuple[int, int] = len(left), right.shape[1]
        self.size = self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return _expanded(self.sparse, self.left, self.right).astype(dtype or float, copy=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, key: Any) -> Any:
        keys: list[Any] = list(key) if isinstance(key, tuple) else [key]
        if [(np.ndim(k), np.asarray(k).dtype.kind) for k in keys] == [(1, "i")] * 2:
            thin = np.einsum("ij,ij->i", self.left[keys[0]], self.right.T[keys[1]])
            return thin + np.ravel(self.sparse.tocsr()[keys[0], keys[1]]) if len(thin) else thin
        if len(keys) > 2 or sum(map(np.ndim, keys)) > 1 or any(k is None or k is ... for k in keys):
            return np.asarray(self)[key]
        if isinstance(keys[0], int | np.integer):
            return np.asarray(self[[keys[0]]])[0, *keys[1:]]
        rows, sparse = keys[0], self.sparse.tocsr()[keys[0]]
        part = structured(sparse, self.left[rows], self.right)
        return part.T[keys[1]].T if len(keys) == 2 else part

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, Structured) for target in options.get("out", ())):
            del options["out"]
        if method == "__call__" and not options and ufunc in _KEEPING_THE_FORM:
            result = _KEEPING_THE_FORM[ufunc](*inputs)
            if result is not None:
                return result
        arrays = (np.asarray(x) if isinstance(x, Structured) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    @cached_property
    def T(self) -> "Structured":  # noqa: N802
        """The transpose."""
        return Structured(self.sparse.T, self.right.T, self.left.T)

    def diagonal(self) -> Floats:
        """Return the diagonal."""
        count = min(self.shape)
        thin = np.einsum("ij,ji->i", self.left[:count], self.right[:, :count])
        return np.asarray(self.sparse.diagonal() + thin)

    def trace(self) -> float:
        """Return the sum of the diagonal."""
        return float(self.diagonal().sum())

    def row_squares(self) -> Floats:
        """Return each row's sum of squares, to the rounding of its parts' squares."""
        partners = 2 * (self.sparse @ self.right.T) + self.left @ (self.right @ self.right.T)
        own = self.sparse.multiply(self.sparse) @ np.ones(self.shape[1])
        return np.asarray(np.maximum(own + np.einsum("ij,ij->i", self.left, partners), 0))

    def times(self, other: Floats) -> Floats:
        """Multiply by an array, as ``@`` does."""
        if other.ndim > 2:
            flat = np.moveaxis(other, -2, 0)
            product = self.times(flat.reshape(len(flat), flat[:1].size))
            return np.moveaxis(product.reshape(len(self), *flat.shape[1:]), 0, -2)
        result: Floats = self.sparse @ other
        if len(self.right):
            result += self.left @ (self.right @ other)
        return result


def _expanded(sparse: Any, left: Floats, right: Floats) -> Floats:
    matrix: Floats = left @ right
    entries = sparse.tocoo()
    matrix[entries.row, entries.col] += entries.data
    return matrix


def structured(sparse: Any, left: Floats | None = None, right: Floats | None = None) -> Floats:
    """Return ``sparse + left @ right``, expanded only if that is the better form."""
    if left is None or right is None:
        left, right = np.empty((sparse.shape[0], 0)), np.empty((0, sparse.shape[1]))
    if structure_pays(min(sparse.shape), len(right)):
        return cast("Floats", Structured(sparse, left, right))
    return _expanded(sparse, left, right)


def one_in_each_row(values: Floats, columns: Ints, width: int) -> Floats:
    """Return the matrix whose rows each hold one value, in the given columns."""
    if not structure_pays(min(len(values), width), 0):
        matrix = np.zeros((len(values), width))
        matrix[np.arange(len(values)), columns] = values
        return matrix
    from scipy.sparse import csr_array  # slow to import, and often not needed

    starts = np.arange(len(values) + 1)
    return structured(csr_array((values, columns, starts), shape=(len(values), width)))


def diagonal_matrix(values: Floats) -> Floats:
    """Return the matrix with this diagonal."""
    return one_in_each_row(values, np.arange(len(values)), len(values))


def thin_product(left: Floats, right: Floats) -> Floats:
    """Return ``left @ right``, left unexpanded if it is large beside its factors."""
    shape = len(left), right.shape[1]
    large = isinstance(left, Structured) or isinstance(right, Structured)
    if large or not structure_pays(min(shape), len(right)):
        return left @ right
    from scipy.sparse import csr_array

    return structured(csr_array(shape), left, right)


def side_by_side(*blocks: Floats) -> Floats:
    """Do as ``hstack`` does. Arrays beside a structured block join its thin part."""
    if not any(isinstance(block, Structured) for block in blocks):
        return np.hstack(blocks)
    from scipy.linalg import block_diag
    from scipy.sparse import csr_array, hstack

    parts = [
        block
        if isinstance(block, Structured)
        else Structured(csr_array(block.shape), block, np.eye(block.shape[1]))
        for block in blocks
    ]
    left, right = np.hstack([p.left for p in parts]), block_diag(*(p.right for p in parts))
    return structured(hstack([part.sparse for part in parts], format="csr"), left, right)


def thinned(matrix: Floats) -> Floats:
    """Return the same matrix, with no more factors than its thin part's rank."""
    if not isinstance(matrix, Structured) or not len(matrix.right):
        return matrix
    (left, one), (right, other) = np.linalg.qr(matrix.left), np.linalg.qr(matrix.right.T)
    first, singular, second = np.linalg.svd(one @ other.T, full_matrices=False)
    kept = singular > _ROUNDING * max(singular[0], np.abs(matrix.sparse.data).max(initial=0))
    return structured(
        matrix.sparse.tocsr(), left @ (first * singular)[:, kept], second[kept] @ right.T
    )


def tile_of(matrix: Floats, rows: slice, columns: slice) -> Floats:
    """Return a rectangle of any matrix as an array."""
    if not isinstance(matrix, Structured):
        return matrix[rows, columns]
    sparse = matrix.sparse.tocsr()[rows, columns]
    return _expanded(sparse, matrix.left[rows], matrix.right[:, columns])


def squares_times(matrix: Floats) -> Callable[[Floats], Floats]:
    """Return what multiplies a vector by the squares of a matrix's entries."""
    if not isinstance(matrix, Structured):
        return np.square(matrix).dot
    left, right, stored = matrix.left, matrix.right, matrix.sparse.tocoo(copy=True)
    stored.data *= 2 * matrix[stored.row, stored.col] - stored.data

    def times(vector: Floats) -> Floats:
        thin = np.einsum("ij,ij->i", left @ ((right * vector) @ right.T), left)
        return np.asarray(thin + stored @ vector)

    return times


def exceeds(matrix: Floats, bound: float) -> bool:
    """Tell whether any entry is larger in size than a bound, without expanding all at once."""
    step = max(_BLOCK_ENTRIES // max(matrix.shape[1], 1), 1)
    return any(np.abs(matrix[rows]).max(initial=0) > bound for rows in spans(len(matrix), step))


def _product(a: Any, b: Any) -> Any:
    if not isinstance(b, Structured):
        return a.times(np.asarray(b))
    if not isinstance(a, Structured):
        a = np.asarray(a)
        return b.T.times(a) if a.ndim == 1 else b.T.times(a.swapaxes(-1, -2)).swapaxes(-1, -2)
    left, right = np.hstack([a.times(b.left), a.left]), np.vstack([b.right, a.right @ b.sparse])
    return structured(a.sparse @ b.sparse, left, right)


def _as_line(value: Any, shape: tuple[int, int]) -> Floats | None:
    """Return a number, a row or a column as a matrix that broadcasts to the shape, or None."""
    if isinstance(value, Structured) or np.ndim(value) > 2:
        return None
    line = np.atleast_2d(np.asarray(value, dtype=float))
    return line if line.shape in ((1, 1), (shape[0], 1), (1, shape[1])) else None


def _scaled(a: Any, b: Any) -> Any:
    matrix, other = (a, b) if isinstance(a, Structured) else (b, a)
    if (line := _as_line(other, matrix.shape)) is None:
        return None
    left, right = matrix.left, matrix.right
    if line.size == 1:
        return Structured(matrix.sparse * line.item(), left * line, right)
    factors = (left * line, right) if len(line) > 1 else (left, right * line)
    return Structured(matrix.sparse.multiply(line).tocsr(), *factors)


def _divided(a: Any, b: Any) -> Any:
    return None if isinstance(b, Structured) or np.ndim(b) > 2 else _scaled(a, 1 / np.asarray(b))


def _added(a: Any, b: Any) -> Any:
    matrix, other = (a, b) if isinstance(a, Structured) else (b, a)
    sparse, (n_rows, width) = matrix.sparse, matrix.shape
    if isinstance(other, Structured):
        sparse, left, right = sparse + other.sparse, other.left, other.right
    elif (line := _as_line(other, matrix.shape)) is None:
        return None
    elif not line.any():
        return matrix
    elif len(line) > 1:
        left, right = line, np.ones((1, width))
    else:
        left, right = np.ones((n_rows, 1)), np.broadcast_to(line, (1, width))
    return structured(sparse, np.hstack([matrix.left, left]), np.vstack([matrix.right, right]))


_KEEPING_THE_FORM: dict[Any, Any] = {
    np.matmul: _product,
    np.multiply: _scaled,
    np.true_divide: _divided,
    np.negative: lambda a: _scaled(a, -1),
    np.add: _added,
    np.subtract: lambda a, b: _added(a, -1.0 * b),
}
