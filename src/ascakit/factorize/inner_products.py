"""Samples that are known only by their inner products, split by a model space."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._linalg import without
from ascakit._structured import diagonal_matrix
from ascakit._types import Bools, Floats
from ascakit.design.space import Space
from ascakit.factorize.decomposition import Decomposition, subtract_product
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
        # The residuals' weights, I - B B', stay unexpanded. With the coordinates an array, what
        # is built from both is one too.
        residuals = without(basis, diagonal_matrix(np.ones(len(gram))))
        return cls(space, np.asarray(basis.T), residuals, gram=gram)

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
    def _image(self) -> Floats:
        """The H for which the residuals' inner products are ``gram - B H - H' B'``, B the basis."""
        basis = self.space.row_basis
        image: Floats = basis.T @ self.gram
        image -= 0.5 * (image @ basis) @ basis.T
        return image

    @property
    def residual_gram(self) -> Floats:
        """The inner products of the residuals' rows. They are as large as `gram`, so not kept."""
        products, basis = self.gram.copy(), self.space.row_basis
        subtract_product(products, basis, self._image)
        subtract_product(products.T, basis, self._image)
        return products

    @cached_property
    def residual_squares(self) -> Floats:
        """Each row's squared residual."""
        fitted = np.einsum("ij,ji->i", self.space.row_basis, self._image)
        return np.asarray(self.gram.diagonal() - 2 * fitted)

    @property
    def residual_variances(self) -> Floats:
        """Parts that add up to the residual mean square."""
        return self.residual_squares / max(self.space.residual_df, 1)

    @cached_property
    def _squares(self) -> tuple[float, float]:
        return float(self.column_ss(self.coordinates).sum()), float(self.residual_squares.sum())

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
