"""The data as a test sees them: one row for each exchangeable unit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._linalg import without
from ascakit._structured import Matrix, Structured, dense, low_rank_product, structure_pays
from ascakit._types import Floats
from ascakit.design.space import Space
from ascakit.factorize.partition import Partition
from ascakit.inference.resampling.compression import Compressed, Gram, Tall, TallInParts

_DENSE_ROWS = 1000
_DENSE_ROWS_PER_VARIABLE = 10


def can_hold_products(n_rows: int, width: int) -> bool:
    """Tell whether a rows x rows correction is small, or small relative to the data."""
    return n_rows <= max(_DENSE_ROWS, _DENSE_ROWS_PER_VARIABLE * width)


@dataclass(frozen=True, eq=False)
class UnitData:
    """The units' values, split by a model space.

    Attributes
    ----------
    data : Partition
    correction : ndarray or None
        Units x units: what is added to the inner products of the rows.
    covariance : ndarray or None
        The covariance of the units' means, where dropout or missing values correlate them.
    """

    data: Partition
    correction: Matrix | None = None
    covariance: Matrix | None = None

    def ss(self, directions: Matrix) -> float:
        """Return the sum of squares along directions that are given as columns of coordinates."""
        if self.correction is None:
            return self.data.ss(directions)
        rows = self.data.space.row_basis @ directions
        return self.data.ss(directions) + float((rows.T @ (self.correction @ rows)).trace())

    @cached_property
    def residual_ss(self) -> float:
        """The sum of squares that the model leaves."""
        if self.correction is None:
            return self.data.residual_ss
        basis = self.data.space.row_basis
        outside = self.correction.trace() - (basis.T @ (self.correction @ basis)).trace()
        return self.data.residual_ss + float(outside)

    @property
    def uses_gram(self) -> bool:
        """Whether tests work on the rows' inner products, and not on the rows."""
        return self.data.wide or self.correction is not None

    def residual_squares(self) -> Floats:
        """Return each row's squared residual."""
        if self.correction is None:
            return self.data.residual_squares
        return self.gram(np.empty((self.data.space.rank, 0))).diagonal()

    def gram(self, subspace: Matrix) -> Matrix:
        """Return the inner products of the residuals plus the fit within a subspace."""
        data = self.data
        if not (data.wide or isinstance(self.correction, np.ndarray)) and structure_pays(
            *data.shape
        ):
            values = data.table.reduced(subspace)
            gram = low_rank_product(values, values.T)
        else:
            gram = data.reduced_gram(subspace)
        if self.correction is not None:
            # Take the fit outside the subspace from both sides of the correction.
            basis = self.data.space.row_basis
            fitted = without(subspace, basis.T @ self.correction)
            fitted = fitted - 0.5 * without(subspace, (fitted @ basis).T).T @ basis.T
            if isinstance(gram, Structured):
                half = low_rank_product(basis, fitted)
                return gram + (self.correction - half - half.T)
            half = dense(basis @ fitted)
            gram += dense(self.correction)
            gram -= half
            gram -= half.T
        return gram

    def reduced(self, subspace: Matrix) -> Compressed:
        """Compress the residuals plus the fit within an orthonormal subspace."""
        if self.uses_gram:
            return Gram(self.gram(subspace))
        data = self.data.table
        return Tall(data.reduced(subspace)) if data.in_one_chunk else TallInParts(data, subspace)

    def within(self, space: Space) -> Self:
        """Split the same data by another space."""
        if space is self.data.space:
            return self
        return replace(self, data=self.data.within(space))

    def corrected(self, correction: Matrix) -> Self:
        """Add to the correction."""
        earlier = 0 if self.correction is None else self.correction
        return replace(self, correction=earlier + correction)

    def shrunk(self, hypothesis: Matrix, share: float) -> Self:
        """Keep only a share of the sum of squares within an orthonormal subspace."""
        return replace(self, data=self.data.shrunk(hypothesis, share))
