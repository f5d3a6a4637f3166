"""The samples' variation, partitioned into what a model explains and what it leaves.

With the model's orthonormal basis B, the data are ``Y = B Z + E``: coordinates Z and residuals E.
Every sum of squares depends on Y only through the inner products of its rows. So a `Partition`
promises no more than those, and serves a matrix of distances as well as a table.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ascakit._linalg import subtract_product
from ascakit._structured import Matrix, dense
from ascakit._tolerances import ROUNDING
from ascakit._types import Bools, Floats, Ints
from ascakit.design.space import Space

if TYPE_CHECKING:
    from ascakit.factorize.decomposition import Decomposition


@dataclass(frozen=True, eq=False)
class Partition(ABC):
    """Samples that are known at least by their inner products, split by a model.

    A subspace is given by orthonormal columns S of coordinates. The fit within it is ``S' Z``.

    Attributes
    ----------
    space : Space
    missing_mask : ndarray or None
        Samples x variables: marks the values that were missing, and now hold the model's fit to
        the others, so that their residuals are zero. None for complete data.
    observed_df : ndarray or None
        With missing values, the residual degrees of freedom of each variable.
    scale_power : float or ndarray
        The power of their own standard deviation by which all variables, or each, were divided.
    rank_step : ndarray or None
        If any variables hold ranks, the size of one rank in each; zero in the others.
    outside : ndarray or None
        If these are some of the samples on which the variables were scaled, the other samples.
    """

    rows_are_stored: ClassVar[bool] = False
    """Whether each pass over the rows reads them from a disk or a cluster."""

    space: Space
    _: KW_ONLY
    missing_mask: Bools | None = None
    observed_df: Floats | None = None
    scale_power: float | Floats = 0.0
    rank_step: Floats | None = None
    outside: Floats | None = None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and variables."""

    @property
    @abstractmethod
    def table(self) -> "Decomposition":
        """The same with its variables, which distances lack."""

    @property
    def compact(self) -> "Partition":
        """Data with the same inner products of rows: these, unless they are wide and stored."""
        return self

    @property
    def wide(self) -> bool:
        """Whether the rows' inner products are a smaller table than the data."""
        return self.shape[1] >= self.shape[0]

    @property
    def is_scaled(self) -> bool:
        """Whether several variables were divided by their own standard deviations."""
        return self.shape[1] > 1 and bool(np.any(self.scale_power))

    @property
    def exchangeable(self) -> bool:
        """Whether no imputation, scaling or ranking has made the rows depend on each other."""
        ranked = self.rank_step is not None and self.shape[1] > 1
        return self.missing_mask is None and not ranked and not self.is_scaled

    @property
    @abstractmethod
    def _squares(self) -> tuple[float, float]:
        """The sums of squares of the fit and of the residuals."""

    @property
    def total_ss(self) -> float:
        """The sum of squares of the data."""
        return sum(self._squares)

    @property
    def residual_ss(self) -> float:
        """The sum of squares of the residuals."""
        return self.above_rounding(self._squares[1]) if self.space.residual_df else 0.0

    @abstractmethod
    def above_rounding(self, ss: float) -> float:
        """Return a sum of squares, or zero if rounding alone could give it."""

    @abstractmethod
    def variable_ss(self, directions: Matrix) -> Floats:
        """Return each variable's sum of squares along columns of coordinates."""

    def ss(self, directions: Matrix) -> float:
        """Return the sum of squares along columns of coordinates."""
        return self.above_rounding(float(self.variable_ss(directions).sum()))

    @property
    @abstractmethod
    def residual_variances(self) -> Floats:
        """Each variable's residual mean square; zero if it has no degrees of freedom."""

    @property
    @abstractmethod
    def residual_squares(self) -> Floats:
        """The diagonal of ``E E'``."""

    @property
    @abstractmethod
    def residual_gram(self) -> Floats:
        """The Gram matrix ``E E'``."""

    @abstractmethod
    def fit_gram(self, subspace: Matrix) -> Floats:
        """Return ``S' Z Z' S``."""

    @abstractmethod
    def fit_by_residuals(self, subspace: Matrix) -> Floats:
        """Return ``S' Z E'``."""

    def reduced_gram(self, subspace: Matrix) -> Floats:
        """Return the Gram matrix of ``B S S' Z + E``: the residuals, and the fit in a subspace.

        The rest of the fit is left out before anything is squared, so it may be of any size.
        """
        rows = self.space.row_basis @ subspace
        half = rows @ (self.fit_by_residuals(subspace) + 0.5 * self.fit_gram(subspace) @ rows.T)
        gram: Floats = self.residual_gram + half + half.T
        return gram

    @abstractmethod
    def within(self, space: Space) -> "Partition":
        """Split the same data by another model."""

    @abstractmethod
    def of_rows(self, rows: Ints, space: Space) -> "Partition":
        """Split some samples by a model of their own, which has an intercept."""

    @abstractmethod
    def of_means(
        self, means: Matrix, space: Space, missing_mask: Bools | None = None
    ) -> "Partition":
        """Split the rows of ``means @ Z`` by a model of their own."""

    @abstractmethod
    def of_residuals(self, linear_map: Callable[[Floats], Floats], space: Space) -> "Partition":
        """Split ``linear_map(E)``, which combines rows, by a model of their own."""

    @abstractmethod
    def shrunk(self, subspace: Matrix, share: float) -> "Partition":
        """Multiply the fit in a subspace by ``sqrt(share)``."""


@dataclass(frozen=True, eq=False)
class GramPartition(Partition):
    """Samples that are known only by ``gram = Y Y'``. All of them count as one variable.

    Nothing is factorised, so `gram` may be indefinite, as that of non-Euclidean distances is. Its
    negative part then reaches every sum of squares, unit mean and variance component.
    """

    gram: Floats = field(repr=False)

    @property
    def shape(self) -> tuple[int, int]:
        """That of the Gram matrix."""
        return len(self.gram), len(self.gram)

    @property
    def table(self) -> "Decomposition":
        """Never available."""
        raise TypeError("Inner products have no variables.")

    @cached_property
    def _products(self) -> tuple[Floats, Floats]:
        """``Z Z'``, and the H for which ``E E' = gram - B H - H' B'``."""
        basis = self.space.row_basis
        image: Floats = basis.T @ self.gram
        fit: Floats = image @ basis
        image -= 0.5 * fit @ basis.T
        return fit, image

    @cached_property
    def _squares(self) -> tuple[float, float]:
        return float(self._products[0].trace()), float(self.residual_squares.sum())

    def above_rounding(self, ss: float) -> float:
        """Return a sum of squares, which may be negative, or zero if rounding could give it."""
        return ss if abs(ss) > ROUNDING * abs(self.total_ss) else 0.0

    def variable_ss(self, directions: Matrix) -> Floats:
        """Return the sum of squares along columns of coordinates, as the only entry."""
        return np.array([self.fit_gram(directions).trace()])

    @property
    def residual_variances(self) -> Floats:
        """The residual mean square, as the only entry."""
        return np.array([self._squares[1] / max(self.space.residual_df, 1)])

    @cached_property
    def residual_squares(self) -> Floats:
        """The diagonal of ``E E'``."""
        fitted = np.einsum("ij,ji->i", dense(self.space.row_basis), self._products[1])
        return np.asarray(self.gram.diagonal() - 2 * fitted)

    @property
    def residual_gram(self) -> Floats:
        """The Gram matrix ``E E'``. It is as large as `gram`, so it is not cached."""
        products, basis = self.gram.copy(), self.space.row_basis
        subtract_product(products, basis, self._products[1])
        subtract_product(products.T, basis, self._products[1])
        return products

    def fit_gram(self, subspace: Matrix) -> Floats:
        """Return ``S' Z Z' S``."""
        return subspace.T @ self._products[0] @ subspace

    def fit_by_residuals(self, subspace: Matrix) -> Floats:
        """Return ``S' Z E'``."""
        fit, image = self._products
        return subspace.T @ image - 0.5 * (subspace.T @ fit) @ self.space.row_basis.T

    def within(self, space: Space) -> Partition:
        """Split the same data by another model."""
        return replace(self, space=space)

    def of_rows(self, rows: Ints, space: Space) -> Partition:
        """Split some samples, measured from the first, so that equal ones give exact zeros."""
        gram = self.gram[np.ix_(rows, rows)]
        gram -= gram[0].copy()
        return GramPartition(space, gram - gram[:, :1])

    def of_means(self, means: Matrix, space: Space, missing_mask: Bools | None = None) -> Partition:
        """Split the rows of ``means @ Z`` by a model of their own."""
        return GramPartition(space, self.fit_gram(means.T))

    def of_residuals(self, linear_map: Callable[[Floats], Floats], space: Space) -> Partition:
        """Split ``linear_map(E)``, which combines rows, by a model of their own."""
        return GramPartition(space, linear_map(linear_map(self.residual_gram).T))

    def shrunk(self, subspace: Matrix, share: float) -> Partition:
        """Multiply the fit in a subspace by ``sqrt(share)``."""
        rows, removed = self.space.row_basis @ subspace, 1 - np.sqrt(share)
        once = self.gram - removed * rows @ (rows.T @ self.gram)
        return replace(self, gram=once - removed * (once @ rows) @ rows.T)
