"""A part of a model, in a form from which rows are cheap to leave out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._groups import combine, first_rows, group_means, group_sums
from ascakit._linalg import row_squares
from ascakit._structured import Matrix, Structured, dense
from ascakit._tolerances import RANK_TOLERANCE, ROUNDING
from ascakit._types import Floats, Ints
from ascakit.design.space import Space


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
    def of(cls, space: Space, subspace: Matrix | None = None) -> Self:
        """Take a whole model, or an orthonormal subspace of it."""
        part = None if subspace is None else space.basis @ subspace
        return cls.within(space.basis, space.cell, part)

    @classmethod
    def within(cls, model: Matrix, cell: Ints, part: Matrix | None = None) -> Self:
        """Take a model's basis or a part of it, and split off any groups whose means it fits.

        The groups are the levels that the model absorbs: each has its own sparse column.
        """
        basis = model if part is None else part
        if not (isinstance(model, Structured) and isinstance(basis, Structured)):
            return cls(cell, dense(basis))
        labels = model.sparse.astype(bool) @ np.arange(1, model.shape[1] + 1)
        counts, group = np.bincount(cell)[:, None], combine([labels], len(labels))
        sparse = basis.sparse.tocsr()
        if abs(sparse - sparse[first_rows(group)[group]]).max() > ROUNDING:  # slopes, or nesting
            return cls(cell, dense(basis))
        means = group_sums(counts * basis.left, group) / group_sums(counts.astype(float), group)
        centred = (basis.left - means[group]) @ np.linalg.qr(basis.right.T)[1].T
        axes, singular, _ = np.linalg.svd(np.sqrt(counts) * centred, full_matrices=False)
        grouped = cls(cell, axes[:, singular > RANK_TOLERANCE] / np.sqrt(counts), group)
        return grouped if grouped.rank == basis.shape[1] else cls(cell, dense(basis))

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
        of_columns = row_squares(self.basis)
        return of_columns if self.group is None else of_columns + 1 / self.group_sizes[self.group]

    def residuals(self, values: Floats) -> Floats:
        """Multiply a matrix by the residual projector ``R = I - P``."""
        basis = self.basis[self.cell]
        residuals: Floats = values - basis @ (basis.T @ values)
        if self.group is not None:
            group = self.group[self.cell]
            residuals -= group_means(values, group)[group]
        return residuals
