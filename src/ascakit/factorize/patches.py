"""The small matrices that turn least squares on all rows into least squares on the observed ones.

Let P project complete data on a model, let R be ``I - P``, and let a variable lack the rows m.
Everything follows from ``S = pinv(R[m, m])``: the fill is ``y[m] - S @ (R @ y)[m]``, whatever stood
in the gaps, and the residuals of the observed rows are ``(R - R[:, m] @ S @ R[m, :]) @ y``.

A *patch* holds S for a batch of variables with the same number of gaps. Arrays that belong to the
gaps are variables x gaps x any, and those that belong to the design are cells x variables x any.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._groups import combine, group_sums
from ascakit._linalg import RANK_TOLERANCE, row_squares
from ascakit._structured import Structured, structured
from ascakit._types import Bools, Floats, Ints
from ascakit.design.space import Space

_BATCH_ENTRIES, _LEAST_BATCHES = 1 << 17, 64
_KEPT_ENTRIES, _KEPT_SHARE = 1 << 19, 0.2
_SINGULAR = 1e-9
# The nudge keeps a singular matrix from stopping the batch; its inverse is then huge.
_NUDGE = 1e-13
_SURELY_REGULAR = 1e4
# LAPACK takes one matrix at a time, which is slow for many small ones.
_MOST_SWEPT, _SWEPT_PER_ROW = 12, 8


def pseudo_inverse(matrices: Floats) -> tuple[Floats, Floats]:
    """Invert symmetric matrices with eigenvalues in [0, 1]; also give their null vectors.

    Each matrix gets as many null vectors as any has, some of which are then zero.
    """
    values, vectors = np.linalg.eigh(matrices)
    null = values < _SINGULAR
    inverse = (vectors / np.where(null, np.inf, values)[:, None]) @ vectors.swapaxes(1, 2)
    return inverse, (vectors * null[:, None])[..., : null.sum(axis=1).max(initial=0)]


def _swept(matrices: Floats) -> Floats:
    """Invert positive definite matrices by Gauss-Jordan steps on all of them at once."""
    work = np.moveaxis(matrices, 0, -1).copy()
    for i in range(len(work)):
        pivot = np.maximum(work[i, i], _SINGULAR)
        row = work[i] / pivot
        work -= work[i, :, None] * row
        work[i] = work[:, i] = row
        work[i, i] = -1 / pivot
    return np.negative(np.moveaxis(work, -1, 0), order="C")


def _invert(matrices: Floats) -> tuple[Floats, Floats]:
    """Do as `pseudo_inverse` does, but spare regular matrices the eigenvectors."""
    count, size, _ = matrices.shape
    if size <= _MOST_SWEPT and count >= _SWEPT_PER_ROW * size:
        inverse = _swept(matrices)
    else:
        inverse = np.asarray(np.linalg.inv(matrices + _NUDGE * np.eye(size)))
    doubtful = np.abs(np.einsum("ijj->i", inverse)) > _SURELY_REGULAR
    if not doubtful.any():
        return inverse, np.empty((count, size, 0))
    inverse[doubtful], found = pseudo_inverse(matrices[doubtful])
    null = np.zeros((count, *found.shape[1:]))
    null[doubtful] = found
    return inverse, null


def in_cells(basis: Floats, coordinates: Floats) -> Floats:
    """Multiply a cells x k basis by variables x k x any; return cells x variables x any."""
    count, width, depth = coordinates.shape
    flat = coordinates.swapaxes(0, 1).reshape(width, count * depth)
    return np.asarray(basis @ flat).reshape(len(basis), count, depth)


@dataclass(frozen=True, eq=False)
class Submodel:
    """A part of a model, which fits some columns and perhaps the means of many groups.

    Attributes
    ----------
    cell : ndarray
        The cell of each row.
    basis : ndarray
        Cells x any. With its rows repeated it is orthonormal, and sums to zero in every group.
    group : ndarray or None
        The group of each cell, such as its subject.
    """

    cell: Ints
    basis: Floats
    group: Ints | None = None

    @classmethod
    def of(cls, space: Space, subspace: Floats | None = None) -> Self:
        """Take a whole model, or an orthonormal subspace of it."""
        part = None if subspace is None else space.basis @ subspace
        return cls.within(space.basis, space.cell, part)

    @classmethod
    def within(cls, model: Floats, cell: Ints, part: Floats | None = None) -> Self:
        """Take a model's basis or a part of it, and split off any groups whose means it fits.

        The groups are the levels that the model absorbs: each has its own sparse column.
        """
        basis = model if part is None else part
        if not (isinstance(model, Structured) and isinstance(basis, Structured)):
            return cls(cell, np.asarray(basis))
        labels = model.sparse.astype(bool) @ np.arange(1, model.shape[1] + 1)
        counts, group = np.bincount(cell)[:, None], combine([labels], len(labels))
        means = group_sums(counts * basis.left, group) / group_sums(1.0 * counts, group)
        centred = (basis.left - means[group]) @ np.linalg.qr(basis.right.T)[1].T
        axes, singular, _ = np.linalg.svd(np.sqrt(counts) * centred, full_matrices=False)
        found = cls(cell, axes[:, singular > RANK_TOLERANCE] / np.sqrt(counts), group)
        return found if found.rank == basis.shape[1] else cls(cell, np.asarray(basis))

    @cached_property
    def group_sizes(self) -> Ints:
        """The number of rows in each group."""
        return np.empty(0, np.intp) if self.group is None else np.bincount(self.group[self.cell])

    @property
    def rank(self) -> int:
        """The degrees of freedom."""
        return int(self.basis.shape[1] + len(self.group_sizes))

    @property
    def residual_df(self) -> int:
        """The degrees of freedom that are left in complete data."""
        return len(self.cell) - self.rank

    @cached_property
    def leverages(self) -> Floats:
        """The leverage of a row in each cell, in complete data."""
        own = row_squares(self.basis)
        return own if self.group is None else own + 1 / self.group_sizes[self.group]

    def residuals(self, values: Floats) -> Floats:
        """Multiply a matrix by R."""
        basis = self.basis[self.cell]
        residuals: Floats = values - basis @ (basis.T @ values)
        if self.group is not None:
            group = self.group[self.cell]
            residuals -= (group_sums(values, group) / self.group_sizes[:, None])[group]
        return residuals


class Patch(ABC):
    """Variables with the same number of gaps, under one model.

    Attributes
    ----------
    columns : ndarray
        The variables.
    rows, cells : ndarray
        Variables x gaps: the rows that each lacks, and their cells.
    blind : ndarray
        Variables x gaps x any: orthonormal changes of the fill that the observed rows say nothing
        about, such as that of an empty cell's mean. It is padded with zeros.
    """

    blind: Floats

    def __init__(self, model: Submodel, columns: Ints, rows: Ints) -> None:
        self.model, self.columns, self.rows, self.cells = model, columns, rows, model.cell[rows]

    @abstractmethod
    def solve(self, right: Floats) -> Floats:
        """Multiply each variable's gaps x any matrix by its S."""

    @abstractmethod
    def matrix(self) -> Floats:
        """Return each variable's S."""

    @abstractmethod
    def trace(self) -> Floats:
        """Return the trace of each variable's S."""

    @abstractmethod
    def leverages(self) -> Floats:
        """Return cells x variables: the leverage of an observed row among the observed rows."""

    @property
    def lost_df(self) -> Floats:
        """The residual degrees of freedom that each variable's gaps cost."""
        return np.asarray(self.rows.shape[1] - np.square(self.blind).sum(axis=(1, 2)).round())

    @property
    def owner(self) -> Ints:
        """The variables' places in the batch, as a column."""
        return np.arange(len(self.columns))[:, None]

    def at_gaps(self, basis: Floats) -> Floats:
        """Return the rows of a thin cells x any matrix at each variable's gaps."""
        return np.asarray(basis).take(self.cells, axis=0)

    def own(self, by_cell: Floats) -> Floats:
        """Return each variable's own column of a cells x variables matrix, at its gaps."""
        return by_cell[self.cells, self.owner, None]

    def along(self, basis: Floats, values: Floats) -> Floats:
        """Return the inner products of a cells x any basis with values in the gaps."""
        if not isinstance(basis, Structured):
            return self.at_gaps(basis).swapaxes(1, 2) @ values
        sums = np.zeros((len(basis), len(values), values.shape[2]))
        np.add.at(sums, (self.cells, self.owner), values)
        return basis.T @ sums.swapaxes(0, 1)

    def fitted(self, values: Floats) -> Floats:
        """Apply P to columns that hold these values in the gaps, and zeros elsewhere."""
        return in_cells(self.model.basis, self.along(self.model.basis, values))

    def pooled(self, basis: Floats, weights: Floats) -> Floats:
        """Add up ``basis[m].T @ S @ basis[m]`` over the variables, with weights."""
        reach = self.at_gaps(basis)
        return np.tensordot(reach, self.solve(reach) * weights[:, None, None], ((0, 1), (0, 1)))


class _Inverted(Patch):
    """Holds S itself, for variables with few gaps."""

    def __init__(self, model: Submodel, columns: Ints, rows: Ints) -> None:
        super().__init__(model, columns, rows)
        basis = self.at_gaps(model.basis)
        self._inverse, self.blind = _invert(
            np.eye(rows.shape[1]) - basis @ basis.swapaxes(1, 2).copy()
        )

    def solve(self, right: Floats) -> Floats:
        return self._inverse @ right

    def matrix(self) -> Floats:
        return self._inverse

    def trace(self) -> Floats:
        return np.asarray(np.einsum("ijj->i", self._inverse))

    def leverages(self) -> Floats:
        overlap = self.at_gaps(self.model.basis) @ self.model.basis.T
        added = np.einsum("ijk,ijk->ki", overlap, self._inverse @ overlap)
        return np.asarray(self.model.leverages[:, None] + added)


class _Factored(Patch):
    """Holds S as ``B + left @ right.T``, where B is the S of the groups alone, or else I.

    Only a matrix of the size of the model's basis is inverted, however many gaps there are.
    """

    def __init__(self, model: Submodel, columns: Ints, rows: Ints) -> None:
        super().__init__(model, columns, rows)
        basis = self.at_gaps(model.basis)
        spread = self._solve_groups(basis)
        self._core, null = _invert(np.eye(basis.shape[2]) - basis.swapaxes(1, 2) @ spread)
        self._left, self._right, self.blind = spread @ self._core, spread, spread @ null
        if null.size:
            squares, axes = np.linalg.eigh(self.blind.swapaxes(1, 2) @ self.blind)
            blind = self.blind @ axes / np.sqrt(np.where(squares > 0.5, squares, np.inf))[:, None]
            # Take the blind directions out on both sides, which makes S the pseudo-inverse.
            image = self.solve(blind)
            image -= 0.5 * blind @ (blind.swapaxes(1, 2) @ image)
            self._left = np.concatenate([self._left, -blind, -image], axis=2)
            self._right, self.blind = np.concatenate([spread, image, blind], axis=2), blind

    def _solve_groups(self, right: Floats) -> Floats:
        return right

    def solve(self, right: Floats) -> Floats:
        return self._solve_groups(right) + self._left @ (self._right.swapaxes(1, 2) @ right)

    def matrix(self) -> Floats:
        return self._left @ self._right.swapaxes(1, 2) + np.eye(self.rows.shape[1])

    def trace(self) -> Floats:
        return np.asarray(self.rows.shape[1] + np.einsum("ijk,ijk->i", self._left, self._right))

    def leverages(self) -> Floats:
        basis = self.model.basis
        return np.asarray(np.einsum("ijk,ik->ij", in_cells(basis, self._core), basis))


class _Grouped(_Factored):
    """The same with groups. B adds to each gap a multiple of the sum of its group's gaps.

    A variable's gaps are sorted by group, so each group's form a *run*.
    """

    def __init__(self, model: Submodel, columns: Ints, rows: Ints) -> None:
        assert model.group is not None
        self._group, n_groups = model.group, len(model.group_sizes)
        keys = (model.group[model.cell[rows]] + n_groups * np.arange(len(rows))[:, None]).ravel()
        first = np.diff(keys, prepend=-1) > 0
        self._starts, self._run = np.flatnonzero(first), np.cumsum(first).reshape(rows.shape) - 1
        self._run_variable, self._run_group = np.divmod(keys[self._starts], n_groups)
        self._lengths = np.diff(self._starts, append=len(keys))
        self._observed = model.group_sizes[self._run_group] - self._lengths
        self._multiples = 1 / np.where(self._observed > 0, self._observed, -self._lengths)
        super().__init__(model, columns, rows)
        self.blind = np.concatenate([self.blind, self._empty_groups()], axis=2)

    def _empty_groups(self) -> Floats:
        """Return a unit vector for each group in which a variable was never observed."""
        empty = np.flatnonzero(self._observed == 0)
        owners = self._run_variable[empty]
        place = np.full(len(self._starts), -1)
        place[empty] = np.arange(len(empty)) - np.searchsorted(owners, owners)
        members = place[self._run, None] == np.arange(place.max(initial=-1) + 1)
        return np.asarray(members / np.sqrt(self._lengths)[self._run, None])

    def _run_sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values.reshape(self.rows.size, values.shape[2]), self._starts)

    def _by_cell(self, of_runs: Floats) -> Floats:
        """Hand each run's row to the cells of its group."""
        table = np.zeros((len(self.model.group_sizes), len(self.columns), of_runs.shape[1]))
        table[self._run_group, self._run_variable] = of_runs
        return table.take(self._group, axis=0)

    def _solve_groups(self, right: Floats) -> Floats:
        return right + (self._run_sums(right) * self._multiples[:, None]).take(self._run, axis=0)

    def matrix(self) -> Floats:
        together = self._run[:, :, None] == self._run[:, None, :]
        return np.asarray(super().matrix() + together * self._multiples[self._run, None])

    def trace(self) -> Floats:
        return np.asarray(super().trace() + self._multiples[self._run].sum(axis=1))

    def leverages(self) -> Floats:
        basis, sizes = self.model.basis, self.model.group_sizes[self._group, None]
        observed = np.maximum(sizes - self._by_cell(self._lengths[:, None])[..., 0], 1)
        # The basis sums to zero in a group, so the gaps' sum gives the mean of the observed rows.
        shifts = self._run_sums(self.at_gaps(basis)) * self._multiples[:, None]
        centred = (basis[:, None] + self._by_cell(shifts)).swapaxes(0, 1)
        return np.asarray(1 / observed + np.einsum("ijk,ijk->ji", centred @ self._core, centred))

    def fitted(self, values: Floats) -> Floats:
        means = self._run_sums(values) / self.model.group_sizes[self._run_group, None]
        return super().fitted(values) + self._by_cell(means)

    def pooled(self, basis: Floats, weights: Floats) -> Floats:
        if not isinstance(basis, Structured):
            return super().pooled(basis, weights)
        from scipy.sparse import csr_array, diags_array

        cells, shape = self.cells.ravel(), (len(basis), len(self._starts))
        runs = csr_array((np.ones(len(cells)), (cells, self._run.ravel())), shape=shape)
        alone = np.bincount(cells, weights.repeat(self.rows.shape[1]), len(basis))
        shared = diags_array(self._multiples * weights[self._run_variable])
        of_groups = structured((diags_array(alone) + runs @ shared @ runs.T).tocsr())
        left = self.along(basis, self._left * weights[:, None, None])
        thin = np.tensordot(left, self.along(basis, self._right), ((0, 2), (0, 2)))
        return np.asarray(basis.T @ of_groups @ basis + thin)


class Patches:
    """The patches of all variables, kept for another pass if they are small beside the data.

    Each batch leaves room for `depth` numbers for every cell and variable. With `square`, it
    leaves room for the matrices S.
    """

    def __init__(
        self, gaps: Bools, model: Submodel, depth: int = 1, *, square: bool = False
    ) -> None:
        self.gaps, self.model, self._depth, self._square = gaps, model, depth, square
        self._counts = counts = gaps.sum(axis=0)
        width = model.basis.shape[1]
        inverted = (counts <= width) & (model.group is None)
        entries = counts @ (2 + np.where(inverted, counts, 2 * width))
        small = entries <= max(_KEPT_ENTRIES, _KEPT_SHARE * gaps.size)
        self._kept = list(self._built()) if small else None

    def __iter__(self) -> Iterator[Patch]:
        return self._built() if self._kept is None else iter(self._kept)

    def _batch_size(self, count: int) -> int:
        (n_cells, width), room = self.model.basis.shape, self.gaps.size // _LEAST_BATCHES
        by_cell = n_cells * max(self._depth, min(count, width))
        each = max(len(self.gaps), by_cell, count * max(width, self._depth, count * self._square))
        return max(max(_BATCH_ENTRIES, room) // each, 1)

    def _built(self) -> Iterator[Patch]:
        model = self.model
        order = None if model.group is None else np.argsort(model.group[model.cell], kind="stable")
        for count in np.flatnonzero(np.bincount(self._counts)).tolist():
            kind = _Inverted if count <= model.basis.shape[1] else _Factored
            alike, size = np.flatnonzero(self._counts == count), self._batch_size(count)
            for start in range(0, len(alike), size):
                columns = alike[start : start + size]
                lacking = self.gaps.T[columns]
                if order is None or not count:
                    yield kind(model, columns, _positions(lacking))
                else:
                    yield _Grouped(model, columns, order[_positions(lacking[:, order])])


def _positions(marks: Bools) -> Ints:
    """Return where each row is marked, if all have as many marks."""
    flat = np.flatnonzero(marks).reshape(len(marks), -1)
    return np.asarray(flat - np.arange(0, marks.size, marks.shape[1])[:, None])
