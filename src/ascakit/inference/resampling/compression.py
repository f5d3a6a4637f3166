"""Data in the smallest form that keeps every sum of squares, and their sums under permutation.

A sum of squares depends on the data Y only through Y Y'. Wide data are therefore replaced by
that matrix, after which a draw costs nothing in the number of variables.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from ascakit._linalg import squared_norm
from ascakit._structured import Matrix, dense
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.resampling.level_sums import level_adder

# A multiply-add in a sparse product costs about as much as this many in a dense one.
_SPARSE_COST = 6
# And one in a product over few rows, as many as this.
_SKINNY_COST = 3
_ROWS_PER_CELL_FOR_SUMS = 16


def sums_cells(n_rows: int, n_cells: int) -> bool:
    """Tell whether cells are so few that adding up their rows is the quickest way to a basis."""
    return n_rows >= _ROWS_PER_CELL_FOR_SUMS * n_cells


class CellBasis:
    """Columns whose rows are the same within each cell of a design."""

    def __init__(self, columns: Matrix, cell: Ints) -> None:
        # Every batch gathers from the columns, so a structured matrix is expanded once.
        self.columns, self.cell = dense(columns), cell

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.columns.shape[1])

    def moved_cells(self, permutations: Ints, dtype: Any = np.intp) -> Ints:
        """Return rows x draws: the cell that each row is moved to."""
        cells = np.empty(permutations.shape[::-1], dtype=dtype)
        cells[permutations, np.arange(len(permutations))[:, None]] = self.cell.astype(dtype)
        return cells

    def moved(self, permutations: Ints) -> Floats:
        """Return rows x draws x columns: moving the basis back equals moving the data on."""
        return self.columns.take(self.moved_cells(permutations), axis=0)

    @cached_property
    def _by_cell(self) -> tuple[Ints, Ints]:
        return np.argsort(self.cell, kind="stable"), np.bincount(self.cell)

    @property
    def adds_cells(self) -> bool:
        """Whether a product starts from the cells' sums, and so moves no basis."""
        return self.width > _SPARSE_COST and sums_cells(len(self.cell), len(self.columns))

    def multiplier(self, permutations: Ints) -> Callable[[Floats], Floats]:
        """Return `times` as a function of the matrix alone."""
        n_draws = len(permutations)
        if self.adds_cells:
            adder = level_adder(*self._by_cell, permutations)
            shape = n_draws, len(self.columns), -1
            return lambda matrix: self.columns.T @ np.asarray(adder @ matrix).reshape(shape)
        return partial(_moved_times, self.moved(permutations))

    def flipper(self, signs: Floats) -> Callable[[Floats], Floats]:
        """Return the map to ``basis' diag(s) matrix``, for each row s of `signs`."""
        (order, sizes), (n_draws, n_rows) = self._by_cell, signs.shape
        if n_rows * self.width < _SKINNY_COST * (n_rows + self.columns.size):
            signed = (signs[:, None, :] * self.columns[self.cell].T).reshape(-1, n_rows)
            return lambda matrix: (signed @ matrix).reshape(n_draws, self.width, -1)
        cells = [(signs[:, rows], rows) for rows in np.split(order, sizes.cumsum()[:-1])]

        def through_cells(matrix: Floats) -> Floats:
            sums = np.empty((len(cells), n_draws, matrix.shape[1]))
            for total, (of_cell, rows) in zip(sums, cells, strict=True):
                np.matmul(of_cell, matrix[rows], out=total)
            return np.asarray(np.tensordot(self.columns.T, sums, 1)).swapaxes(0, 1)

        return through_cells

    def times(self, permutations: Ints, matrix: Floats) -> Floats:
        """Return ``basis' matrix[permutation]`` as draws x columns x the matrix's columns."""
        return self.multiplier(permutations)(matrix)


def _moved_times(moved: Floats, matrix: Floats) -> Floats:
    products = moved.reshape(len(moved), -1).T @ matrix
    return products.reshape(*moved.shape[1:], matrix.shape[1])


def _chunk_times(columns: Floats, cells: Ints, chunk: Floats) -> Floats:
    return _moved_times(columns.take(cells, axis=0), chunk)


@dataclass(frozen=True, eq=False)
class Tall:
    """Data with more rows than variables, kept as they are."""

    values: Floats

    @cached_property
    def ss(self) -> float:
        """The total sum of squares."""
        return squared_norm(self.values)

    def eigenvalues(self) -> Floats:
        """Return the eigenvalues of Y Y' that need not be zero."""
        return np.asarray(np.linalg.eigvalsh(self.values.T @ self.values))

    def scatter(self, basis: CellBasis, permutations: Ints) -> Floats:
        """Return ``V' Y* Y*' V`` for the basis V and each shuffled Y*."""
        products = basis.times(permutations, self.values)
        return products @ products.transpose(0, 2, 1)


@dataclass(frozen=True, eq=False)
class TallInParts:
    """Large tall data, as residuals and a part of the fit that are never added up in full."""

    data: Decomposition
    subspace: Matrix

    @cached_property
    def _fit(self) -> Floats:
        return self.subspace.T @ self.data.coordinates

    @cached_property
    def _rows(self) -> Matrix:
        return self.data.rows(self.subspace)

    @cached_property
    def ss(self) -> float:
        """The total sum of squares."""
        return self.data.residual_ss + squared_norm(self._fit)

    def eigenvalues(self) -> Floats:
        """Return the eigenvalues of Y Y' that need not be zero."""
        factor = self.data.residual_factor
        return np.asarray(np.linalg.eigvalsh(factor.T @ factor + self._fit.T @ self._fit))

    def scatter(self, basis: CellBasis, permutations: Ints) -> Floats:
        """Return ``V' Y* Y*' V`` for the basis V and each shuffled Y*."""
        data = self.data
        if data.rows_are_stored or not basis.adds_cells:
            cells = basis.moved_cells(permutations, np.min_scalar_type(len(basis.columns)))
            task = data.reduced_rows(
                self.subspace, lambda rows: partial(_chunk_times, basis.columns, cells[rows])
            )
            products: Floats = data.over_rows(task, np.add)
        else:
            times = basis.multiplier(permutations)
            products = times(data.residuals) + times(dense(self._rows)) @ self._fit
        return products @ products.transpose(0, 2, 1)


@dataclass(frozen=True, eq=False)
class Gram:
    """Data as the inner products of their rows."""

    products: Matrix

    @cached_property
    def ss(self) -> float:
        """The total sum of squares."""
        return float(self.products.trace())

    def eigenvalues(self) -> Floats:
        """Return the eigenvalues of Y Y'."""
        return np.asarray(np.linalg.eigvalsh(dense(self.products)))

    def scatter(self, basis: CellBasis, permutations: Ints) -> Floats:
        """Return ``V' Y* Y*' V`` for the basis V and each shuffled Y*."""
        moved = basis.moved(permutations)
        image = (self.products @ moved.reshape(len(moved), -1)).reshape(moved.shape)
        return moved.transpose(1, 2, 0) @ image.transpose(1, 0, 2)


Compressed: TypeAlias = Tall | TallInParts | Gram
