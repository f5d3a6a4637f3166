"""Fitted values in a form that does not depend on which basis a release, or a machine, chooses."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ascakit._structured import dense
from ascakit._types import Bools, Floats, Ints
from ascakit.design.space import Space
from ascakit.factorize.decomposition import Decomposition, InMemory
from ascakit.storage.kind import Kind

_SMALL_BASIS = 1 << 17


@dataclass(frozen=True, eq=False)
class FittedValues:
    """Samples x variables, as ``(basis @ coefficients)[cell]``.

    Without a basis, which can be far larger than the data, the coefficients are the cells' values.
    """

    cell: Ints
    basis: Floats | None
    coefficients: Floats

    @classmethod
    def of(cls, space: Space, coordinates: Floats) -> Self:
        """Describe a fit with these coordinates, rank x variables."""
        n_cells, rank = space.basis.shape
        if n_cells * rank <= _SMALL_BASIS or rank <= coordinates.shape[1]:
            return cls(space.cell, dense(space.basis), coordinates)
        return cls(space.cell, None, np.asarray(space.basis @ coordinates))

    def coordinates(self, space: Space) -> Floats:
        """Return the coordinates in today's basis: the stored ones, if that is the stored basis."""
        basis, values = self.basis, self.coefficients
        if basis is None:
            return np.asarray(space.row_basis.T @ values[self.cell])
        if np.array_equal(self.cell, space.cell) and np.array_equal(basis, dense(space.basis)):
            return values
        return np.asarray(space.row_basis.T @ basis[self.cell] @ values)


@dataclass(frozen=True, eq=False)
class SplitTable:
    """The preprocessed and centred table, as fitted values plus residuals."""

    fitted: FittedValues
    residuals: Floats
    imputed: Bools | None
    observed_df: Floats | None
    scale_power: float | Floats
    rank_step: Floats | None

    @classmethod
    def of(cls, data: Decomposition) -> Self:
        """Describe a decomposition."""
        fitted = FittedValues.of(data.space, data.coordinates)
        options = data.missing_mask, data.observed_df, data.scale_power, data.rank_step
        return cls(fitted, data.residuals, *options)

    def decomposition(self, space: Space) -> InMemory:
        """Return it in today's basis."""
        return InMemory(
            space,
            self.fitted.coordinates(space),
            self.residuals,
            missing_mask=self.imputed,
            observed_df=self.observed_df,
            scale_power=self.scale_power,
            rank_step=self.rank_step,
        )


FITS = [
    Kind("fitted values", FittedValues, "cell basis coefficients"),
    Kind("split table", SplitTable, "fitted residuals imputed observed_df scale_power rank_step"),
]
