"""Woodbury downdates, which turn least squares on all rows into that on the observed ones.

Let P project complete data on a model, let R be ``I - P``, and let a variable lack the rows m.
Everything follows from ``S = pinv(R[m, m])``. Whatever ``y[m]`` holds, the imputed values are
``y[m] - S @ (R @ y)[m]``, and the residuals of the observed rows are
``(R - R[:, m] @ S @ R[m, :]) @ y``.

A `Downdate` holds S for a batch of variables with the same number of missing values. Arrays on the
missing rows are variables x missing x any, and those on the design are cells x variables x any.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from ascakit._groups import spans
from ascakit._structured import Matrix, Structured, dense, structured
from ascakit._types import Bools, Floats, Ints
from ascakit.factorize.missing.submodel import Submodel
from ascakit.factorize.weighted_least_squares import invert

_BATCH_ENTRIES, _LEAST_BATCHES = 1 << 17, 64
_CACHE_ENTRIES, _CACHE_SHARE = 1 << 19, 0.3


def in_cells(basis: Matrix, coordinates: Floats) -> Floats:
    """Multiply a cells x k basis by variables x k x any; return cells x variables x any."""
    count, width, depth = coordinates.shape
    flat = coordinates.swapaxes(0, 1).reshape(width, count * depth)
    return np.asarray(basis @ flat).reshape(len(basis), count, depth)


class Downdate(ABC):
    """Variables with the same number of missing values, under one model.

    Attributes
    ----------
    columns : ndarray
        The variables.
    rows, cells : ndarray
        Variables x missing: the rows that each lacks, and their cells.
    null_space : ndarray
        Variables x missing x any: an orthonormal basis of the null space of ``R[m, m]``, padded
        with zeros. Along it the imputed values are not estimable, as in an empty cell.
    """

    null_space: Floats

    def __init__(self, model: Submodel, columns: Ints, rows: Ints) -> None:
        self.model, self.columns, self.rows, self.cells = model, columns, rows, model.cell[rows]

    @abstractmethod
    def solve(self, right: Floats) -> Floats:
        """Multiply each variable's missing x any matrix by its S."""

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
        """The residual degrees of freedom that each variable's missing values cost."""
        return np.asarray(self.rows.shape[1] - np.square(self.null_space).sum(axis=(1, 2)).round())

    @property
    def owner(self) -> Ints:
        """The variables' places in the batch, as a column."""
        return np.arange(len(self.columns))[:, None]

    def at_missing(self, basis: Matrix) -> Floats:
        """Return the rows of a thin cells x any matrix at each variable's missing rows."""
        return dense(basis).take(self.cells, axis=0)

    def own(self, by_cell: Floats) -> Floats:
        """Return each variable's own column of a cells x variables matrix, at its missing rows."""
        return by_cell[self.cells, self.owner, None]

    def along(self, basis: Matrix, values: Floats) -> Floats:
        """Return the inner products of a cells x any basis with values on the missing rows."""
        if not isinstance(basis, Structured):
            return self.at_missing(basis).swapaxes(1, 2) @ values
        sums = np.zeros((len(basis), len(values), values.shape[2]))
        np.add.at(sums, (self.cells, self.owner), values)
        return basis.T @ sums.swapaxes(0, 1)

    def fitted(self, values: Floats) -> Floats:
        """Apply P to columns that hold these values on the missing rows, and zeros elsewhere."""
        return in_cells(self.model.basis, self.along(self.model.basis, values))


class _Inverted(Downdate):
    """Holds S itself, for variables with few missing values."""

    def __init__(self, model: Submodel, columns: Ints, rows: Ints) -> None:
        super().__init__(model, columns, rows)
        basis = self.at_missing(model.basis)
        self._inverse, self.null_space = invert(
            np.eye(rows.shape[1]) - basis @ basis.swapaxes(1, 2).copy()
        )

    def solve(self, right: Floats) -> Floats:
        return self._inverse @ right

    def matrix(self) -> Floats:
        return self._inverse

    def trace(self) -> Floats:
        return np.asarray(np.einsum("ijj->i", self._inverse))

    def leverages(self) -> Floats:
        overlap = self.at_missing(self.model.basis) @ self.model.basis.T
        added = np.einsum("ijk,ijk->ki", overlap, self._inverse @ overlap)
        return np.asarray(self.model.leverages[:, None] + added)


class _Factored(Downdate):
    """Holds S as ``B + left @ right.T``, where B is the S of the groups alone, or else I.

    Only a matrix of the size of the model's basis is inverted, however many values are missing.
    """

    def __init__(self, model: Submodel, columns: Ints, rows: Ints) -> None:
        super().__init__(model, columns, rows)
        basis = self.at_missing(model.basis)
        weighted = self._solve_groups(basis)
        self._core, null = invert(np.eye(basis.shape[2]) - basis.swapaxes(1, 2) @ weighted)
        self._left, self._right, self.null_space = weighted @ self._core, weighted, weighted @ null
        if null.size:
            squares, axes = np.linalg.eigh(self.null_space.swapaxes(1, 2) @ self.null_space)
            null_space = (
                self.null_space @ axes / np.sqrt(np.where(squares > 0.5, squares, np.inf))[:, None]
            )
            # Project the null space out on both sides, which makes S the pseudo-inverse.
            image = self.solve(null_space)
            image -= 0.5 * null_space @ (null_space.swapaxes(1, 2) @ image)
            self._left = np.concatenate([self._left, -null_space, -image], axis=2)
            self._right = np.concatenate([weighted, image, null_space], axis=2)
            self.null_space = null_space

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
    """The same with groups. B is block diagonal: ``I + 1 1' / n`` if a group has n observed rows.

    A variable's missing rows are sorted by group, so each group's form a *run*.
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
        self.null_space = np.concatenate([self.null_space, self._empty_groups()], axis=2)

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
        # The basis sums to zero in a group, so the missing rows' sum gives the observed rows' mean.
        shifts = self._run_sums(self.at_missing(basis)) * self._multiples[:, None]
        centred = (basis[:, None] + self._by_cell(shifts)).swapaxes(0, 1)
        return np.asarray(1 / observed + np.einsum("ijk,ijk->ji", centred @ self._core, centred))

    def fitted(self, values: Floats) -> Floats:
        means = self._run_sums(values) / self.model.group_sizes[self._run_group, None]
        return super().fitted(values) + self._by_cell(means)

    def pooled_parts(self, basis: Matrix, weights: Floats) -> tuple[Any, Floats]:
        """Return the weighted sum of B, as sparse cells x cells, and the rest of `pooled`."""
        from scipy.sparse import csr_array, diags_array

        cells, shape = self.cells.ravel(), (len(basis), len(self._starts))
        runs = csr_array((np.ones(len(cells)), (cells, self._run.ravel())), shape=shape)
        alone = np.bincount(cells, weights.repeat(self.rows.shape[1]), len(basis))
        shared = diags_array(self._multiples * weights[self._run_variable])
        left = self.along(basis, self._left * weights[:, None, None])
        thin = np.tensordot(left, self.along(basis, self._right), ((0, 2), (0, 2)))
        return diags_array(alone) + runs @ shared @ runs.T, thin


def _missing_rows(missing_mask: Bools, order: Ints | None) -> Ints:
    """List each variable's missing rows, in the given order of the rows, as small integers."""
    n_rows, rows = len(missing_mask), []
    for chunk in spans(missing_mask.shape[1], max(8 * _BATCH_ENTRIES // n_rows, 1)):
        marks = missing_mask[:, chunk] if order is None else missing_mask[order, chunk]
        places = np.flatnonzero(marks.T) % n_rows
        rows.append((places if order is None else order[places]).astype(np.min_scalar_type(n_rows)))
    return np.concatenate(rows)


class Downdates:
    """The downdates of all variables, built as they are needed.

    Each batch leaves room for `depth` numbers for every cell and variable. With `square`, it
    leaves room for the matrices S.
    """

    def __init__(
        self, missing_mask: Bools, model: Submodel, depth: int = 1, *, square: bool = False
    ) -> None:
        self.missing_mask, self.model = missing_mask, model
        self._depth, self._square = depth, square
        order = None if model.group is None else np.argsort(model.group[model.cell], kind="stable")
        self._counts, self._rows = missing_mask.sum(axis=0), _missing_rows(missing_mask, order)
        self._cache: list[Downdate] | None = None

    def __iter__(self) -> Iterator[Downdate]:
        return self._built() if self._cache is None else iter(self._cache)

    def keep(self) -> None:
        """Cache the downdates for several passes, if they are much smaller than the data."""
        counts, width = self._counts, self.model.basis.shape[1]
        inverted = (counts <= width) & (self.model.group is None)
        entries = counts @ (2 + np.where(inverted, counts, 2 * width))
        if entries <= max(_CACHE_ENTRIES, _CACHE_SHARE * self.missing_mask.size):
            self._cache = list(self)

    def _batch_size(self, count: int) -> int:
        (n_cells, width), room = self.model.basis.shape, self.missing_mask.size // _LEAST_BATCHES
        by_cell = n_cells * max(self._depth, min(count, width))
        each = max(
            len(self.missing_mask), by_cell, count * max(width, self._depth, count * self._square)
        )
        return max(max(_BATCH_ENTRIES, room) // each, 1)

    def _kind(self, count: int) -> type[Downdate]:
        if count and self.model.group is not None:
            return _Grouped
        return _Inverted if count <= self.model.basis.shape[1] else _Factored

    def _built(self) -> Iterator[Downdate]:
        starts = np.cumsum(self._counts) - self._counts
        for count in np.flatnonzero(np.bincount(self._counts)).tolist():
            alike = np.flatnonzero(self._counts == count)
            for batch in spans(len(alike), self._batch_size(count)):
                rows = self._rows.take(starts[alike[batch], None] + np.arange(count))
                yield self._kind(count)(self.model, alike[batch], rows.astype(np.intp))

    def pooled(self, basis: Matrix, weights: Floats) -> Floats:
        """Add up ``basis[m].T @ S @ basis[m]`` over the variables, with weights."""
        total = np.zeros((basis.shape[1], basis.shape[1]))
        of_groups: Any = 0
        for downdate in self:
            batch_weights = weights[downdate.columns]
            if isinstance(downdate, _Grouped) and isinstance(basis, Structured):
                sparse, thin = downdate.pooled_parts(basis, batch_weights)
                of_groups = sparse + of_groups
                total += thin
            elif downdate.rows.size:
                at_missing = downdate.at_missing(basis)
                weighted = downdate.solve(at_missing) * batch_weights[:, None, None]
                total += np.tensordot(at_missing, weighted, ((0, 1), (0, 1)))
        if not np.isscalar(of_groups):
            total += dense(basis.T @ structured(of_groups.tocsr()) @ basis)
        return total
