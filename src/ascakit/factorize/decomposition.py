"""Data split into what a model space explains and what it leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import product
from operator import iadd
from typing import Any, Self, TypeVar

import numpy as np

from ascakit._checks import counted
from ascakit._groups import spans
from ascakit._linalg import column_squares, row_products, row_squares, squared_norm
from ascakit._types import Bools, Floats, Ints
from ascakit.design.space import Space
from ascakit.design.stored import MOST_BLOCK_ROWS, Task
from ascakit.factorize.missing.gaps import fill

T = TypeVar("T")

_BLOCK_ENTRIES, _MOST_BLOCKS, _LEAST_COLUMNS = 1 << 16, 32, 256
# Up to this size, a copy of the data for each term is quicker than blocks, and harmless.
_ONE_BLOCK_ENTRIES = 1 << 19
_TILE = 1 << 17
_FEW_COORDINATES = 48
# Least squares leaves errors of a few ulps of the data; their squares are not a sum of squares.
_ROUNDING = (64 * np.finfo(float).eps) ** 2


def subtract_product(target: Floats, left: Floats, right: Floats) -> None:
    """Do ``target -= left @ right`` in tiles that stay in the cache, with no large temporary."""
    if target.strides[0] < target.strides[1]:
        target, left, right = target.T, right.T, left.T
    width = min(target.shape[1], _TILE // min(len(target), 128))
    height = max(_TILE // width, len(right))
    for row, column in product(range(0, len(target), height), range(0, target.shape[1], width)):
        rows, columns = slice(row, row + height), slice(column, column + width)
        target[rows, columns] -= left[rows] @ right[:, columns]


def in_list(work: Callable[[Any], Floats], block: Any) -> list[Floats]:
    """Wrap a block's result, so that adding results puts them in order."""
    return [work(block)]


def add_each(left: list[Floats], right: list[Floats]) -> list[Floats]:
    """Add two lists of sums, entry by entry."""
    return [a + b for a, b in zip(left, right, strict=True)]


def _with_fit(work: Callable[[Floats], T], basis: Floats, kept: Floats, residuals: Floats) -> T:
    values = basis @ kept
    values += residuals
    return work(values)


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The data as ``space.row_basis @ coordinates + residuals``.

    The two parts are kept apart, so that no sum of squares is ever the small difference of two
    large ones.

    Attributes
    ----------
    gaps : ndarray or None
        Samples x variables: marks the values that were missing, and now hold the model's fit to
        the others, so that their residuals are zero. None for complete data.
    observed_df : ndarray or None
        With gaps, the residual degrees of freedom of each variable.
    scale_power : float or ndarray
        The power of their own standard deviation by which all variables, or each, were divided.
    rank_step : ndarray or None
        If any variables hold ranks, the size of one rank in each; zero in the others.
    outside : ndarray or None
        If these are some of the samples on which the variables were scaled, the other samples.
    """

    space: Space
    coordinates: Floats
    residuals: Floats
    gaps: Bools | None = None
    observed_df: Floats | None = None
    scale_power: float | Floats = 0.0
    rank_step: Floats | None = None
    outside: Floats | None = None

    @classmethod
    def of(cls, values: Floats, space: Space, gaps: Bools | None = None) -> Self:
        """Split values, which are overwritten with the residuals. Any `gaps` are filled first."""
        df = None if gaps is None else fill(values, gaps, space)
        blocks = spans(len(values), MOST_BLOCK_ROWS)
        coordinates = reduce(iadd, (space.rows(rows).T @ values[rows] for rows in blocks))
        for rows in blocks:
            subtract_product(values[rows], space.rows(rows), coordinates)
        return cls(space, coordinates, values, gaps, df)

    def like(self, values: Floats, space: Space, gaps: Bools | None = None) -> Self:
        """Split rows that were combined from these data, as `of` does."""
        return self.of(values, space, gaps)

    def columns(self, chosen: slice | Ints) -> "Decomposition":
        """Return some of the variables."""

        def of_chosen(values: Any) -> Any:
            return values[..., chosen] if np.ndim(values) else values

        parts = self.coordinates, self.residuals, self.gaps, self.observed_df, self.scale_power
        return Decomposition(self.space, *map(of_chosen, (*parts, self.rank_step, self.outside)))

    def summed_over_variables(
        self, work: "Callable[[Decomposition], list[Floats]]"
    ) -> list[Floats]:
        """Add up what `work` makes of each block of variables."""
        n_rows, width = self.shape
        blocks = spans(width, max(_BLOCK_ENTRIES // 2 // n_rows, _LEAST_COLUMNS))
        return reduce(add_each, (work(self.columns(block)) for block in blocks))

    def products(self, left: Floats, right: Floats) -> Floats:
        """Return the inner products of two sets of rows that were combined from these data."""
        return left @ right.T

    def column_ss(self, rows: Floats) -> Floats:
        """Return each variable's sum of squares in rows that were combined from these data."""
        return column_squares(rows)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and variables."""
        return len(self.residuals), self.residuals.shape[1]

    @property
    def compact(self) -> "Decomposition":
        """Data with the same inner products of rows: these, unless they are wide and stored."""
        return self

    @property
    def in_one_block(self) -> bool:
        """Whether the data are small enough to copy freely."""
        return self.residuals.size <= _ONE_BLOCK_ENTRIES

    def over_rows(self, task: Task[T], merge: Callable[[T, T], T]) -> T:
        """Merge, in order, what `task` makes of each block of rows of the residuals."""
        n_rows, width = self.shape
        height = min(max(_BLOCK_ENTRIES // width, n_rows // _MOST_BLOCKS, 1), MOST_BLOCK_ROWS)
        return reduce(merge, (task(rows)(self.residuals[rows]) for rows in spans(n_rows, height)))

    def by_row(self, task: Task[Floats]) -> Floats:
        """Stack what `task` makes of each block of rows of the residuals."""
        blocks = self.over_rows(lambda rows: partial(in_list, task(rows)), list.__add__)
        return np.concatenate(blocks)

    def residuals_of(self, rows: Ints) -> Floats:
        """Return the residuals of some rows."""
        return self.residuals[rows]

    def residuals_times(self, columns: Floats) -> Floats:
        """Multiply the residuals by a variables x k matrix."""
        return self.residuals @ columns

    @property
    def residual_factor(self) -> Floats:
        """A matrix with the inner products of the residuals' columns."""
        return self.residuals

    @property
    def residual_column_squares(self) -> Floats:
        """Each variable's residual sum of squares."""
        return column_squares(self.residuals)

    @property
    def residual_squares(self) -> Floats:
        """Each row's squared residual."""
        return row_squares(self.residuals)

    @cached_property
    def _squares(self) -> tuple[float, float]:
        return squared_norm(self.coordinates), squared_norm(self.residuals)

    @property
    def total_ss(self) -> float:
        """The sum of squares of the data."""
        return sum(self._squares)

    @property
    def residual_ss(self) -> float:
        """The sum of squares of the residuals."""
        return self.above_rounding(self._squares[1]) if self.space.residual_df else 0.0

    @property
    def residual_variances(self) -> Floats:
        """Each variable's residual mean square; zero if it has no degrees of freedom."""
        df = self.space.residual_df if self.observed_df is None else self.observed_df
        return self.residual_column_squares / np.maximum(df, 1)

    @property
    def notes(self) -> list[str]:
        """Sentences that say what was filled, if anything was."""
        if self.gaps is None or self.observed_df is None:
            return []
        notes = [
            f"Filled {counted(int(self.gaps.sum()), 'missing value')} "
            f"({100 * self.gaps.mean():.3g}%) by least squares. The table counts observed values "
            "only; its df are means over the variables."
        ]
        if empty := int(self.gaps.all(axis=1).sum()):
            notes.append(f"Nothing was observed in {counted(empty, 'sample')}.")
        ranks = (~self.gaps).sum(axis=0) - self.observed_df
        if unknown := int((ranks < self.space.rank).sum()):
            notes.append(
                f"For {counted(unknown, 'variable')}, a cell or subject has too few values for an "
                "effect of its own: it follows the lower terms, and adds nothing to a test."
            )
        return notes

    def above_rounding(self, ss: float) -> float:
        """Return a sum of squares, or zero if rounding alone could give it."""
        return ss if ss > _ROUNDING * self.total_ss else 0.0

    def ss(self, directions: Floats) -> float:
        """Return the sum of squares along directions that are given as columns of coordinates."""
        return self.above_rounding(squared_norm(directions.T @ self.coordinates))

    @property
    def wide(self) -> bool:
        """Whether the rows' inner products are a smaller table than the data."""
        return self.shape[1] >= self.shape[0]

    @cached_property
    def residual_gram(self) -> Floats:
        """The inner products of the residuals' rows."""
        return row_products(self.residuals)

    @cached_property
    def _fit_by_residuals(self) -> Floats:
        return self.products(self.coordinates, self.residuals)

    def with_residuals(self, subspace: Floats) -> Floats:
        """Return the inner products of the fit's coordinates in a subspace with the residuals."""
        if self.space.rank <= _FEW_COORDINATES:  # one pass over the data then serves every term
            return subspace.T @ self._fit_by_residuals
        return self.products(subspace.T @ self.coordinates, self.residuals)

    @cached_property
    def effective_variables(self) -> float:
        """How many independent variables the residuals amount to; never more than their df."""
        factor = None if self.wide else self.residual_factor
        products = self.residual_gram if factor is None else factor.T @ factor
        size = products.trace()
        return max(1 / squared_norm(products / size), 1) if size > 0 else 1

    def rows(self, coordinates: Floats) -> Floats:
        """Return the rows of a part of the fit, given its coordinates."""
        expanded: Floats = (self.space.basis @ coordinates)[self.space.cell]
        return expanded

    def values(self) -> Floats:
        """Put the data back together."""
        values = self.rows(self.coordinates)
        values += self.residuals
        return values

    def kept_rows(self, subspace: Floats, task: Task[T]) -> Task[T]:
        """Make a task on the rows of `keeping` one on the rows of the residuals."""
        space, kept = self.space, subspace.T @ self.coordinates
        basis = space.basis @ subspace
        return lambda rows: partial(_with_fit, task(rows), basis[space.cell[rows]], kept)

    def keeping(self, subspace: Floats) -> Floats:
        """Return the residuals plus the part of the fit that lies in an orthonormal subspace."""
        values = self.rows(subspace) @ (subspace.T @ self.coordinates)
        values += self.residuals
        return values
