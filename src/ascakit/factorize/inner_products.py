"""Samples that are known only by their inner products, split by a model space."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._types import Bools, Floats
from ascakit.design.space import Space
from ascakit.factorize.decomposition import Decomposition
from ascakit.preprocess.distances import Distances

# Inner products hold squares, so their sums are good to a few ulps and not to their squares.
_ROUNDING = 64 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class GramDecomposition(Decomposition):
    """A decomposition whose rows are weights on the samples, and meet as ``a @ gram @ b.T``.

    Nothing is factorised, so `gram` may be indefinite, and its negative part reaches every sum of
    squares, unit mean and variance component.
    """

    gram: Floats = field(kw_only=True)

    @classmethod
    def of_gram(cls, gram: Floats, space: Space) -> Self:
        """Split samples with these inner products."""
        basis = space.row_basis
        return cls(space, basis.T, np.eye(len(gram)) - basis @ basis.T, gram=gram)

    def like(self, values: Floats, space: Space, gaps: Bools | None = None) -> Self:
        """Split rows that were combined from these data."""
        return self.of_gram(self.products(values, values), space)

    def products(self, left: Floats, right: Floats) -> Floats:
        """Return the inner products of two sets of rows."""
        return left @ self.gram @ right.T

    def column_ss(self, rows: Floats) -> Floats:
        """Return parts, one for each column, that add up to the rows' sum of squares."""
        return np.asarray(((rows @ self.gram) * rows).sum(axis=0))

    @cached_property
    def residual_gram(self) -> Floats:
        """The inner products of the residuals' rows."""
        basis = self.space.row_basis
        image = basis.T @ self.gram
        image -= 0.5 * (image @ basis) @ basis.T
        products: Floats = self.gram - basis @ image
        products -= image.T @ basis.T
        return products

    @property
    def residual_squares(self) -> Floats:
        """Each row's squared residual."""
        return self.residual_gram.diagonal()

    @property
    def residual_variances(self) -> Floats:
        """Parts that add up to the residual mean square."""
        return self.residual_squares / max(self.space.residual_df, 1)

    @cached_property
    def _squares(self) -> tuple[float, float]:
        return float(self.column_ss(self.coordinates).sum()), float(self.residual_gram.trace())

    def above_rounding(self, ss: float) -> float:
        """Return a sum of squares, which may be negative, or zero if rounding could give it."""
        return ss if abs(ss) > _ROUNDING * abs(self.total_ss) else 0.0

    def ss(self, directions: Floats) -> float:
        """Return the sum of squares along directions that are given as columns of coordinates."""
        return self.above_rounding(float(self.column_ss(directions.T @ self.coordinates).sum()))


def split_distances(distances: Distances, space: Space) -> Decomposition:
    """Split samples by a model: their own table if the distances are its Euclidean ones."""
    if (points := distances.points) is not None:
        return Decomposition.of(points, space)
    return GramDecomposition.of_gram(distances.gram(), space)
