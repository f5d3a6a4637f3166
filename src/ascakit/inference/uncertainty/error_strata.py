"""The error strata of a fit: each one's mean squares, and how its variables vary together."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._linalg import (
    column_squares,
    compressed,
    row_products,
    row_squares,
    squared_norm,
    trace_of_square,
)
from ascakit._structured import Matrix
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.space import Space
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.variances import as_if_complete, moment_equations


@dataclass(frozen=True, eq=False)
class Stratum:
    """Rows R for which ``R'R / df`` estimates the covariance Σ of one source of error.

    `mean_squares` is each variable's, as if no value were missing. Weighted rows take their
    effective number of variables from the `pooled` ones, which tell it more precisely.
    """

    rows: Floats
    df: float
    mean_squares: Floats
    pooled: "Stratum | None" = None

    def weighted(self, rows: Floats, df: float) -> "Stratum":
        """Take weighted rows, whose squares add up to the mean squares."""
        return Stratum(rows * np.sqrt(df), df, column_squares(rows), self)

    def along(self, effect: Floats) -> float:
        """Estimate ``trace(effect Σ effect')``."""
        return squared_norm(self.rows @ compressed(effect.T)) / self.df

    def beyond(self, effect: Floats) -> float:
        """Estimate ``trace(effect Σ² effect') / trace(effect Σ effect')``.

        It is the error variance in the direction in which noise most easily hides more effect.
        """
        products = self.rows @ compressed(effect.T)
        if self.df < 2 or not (size := squared_norm(products)):
            return 0.0
        leading = squared_norm(self.rows.T @ (products / np.sqrt(size)))
        return (leading - squared_norm(self.rows) / self.df) / (self.df - 1)

    def spread(self, weights: Floats | None = None) -> float:
        """Estimate ``sqrt(trace(Σ²))``, with a weight for each variable's variance.

        It is ``trace(Σ) / sqrt(d)``. The effective number of variables d is the ratio of unbiased
        estimates of ``trace(Σ)²`` and ``trace(Σ²)`` (Huynh & Feldt 1976).
        """
        rows, df = self.rows if weights is None else self.rows * np.sqrt(weights), self.df
        if not (trace := squared_norm(rows)):
            return 0.0
        square = squared_norm(row_products(rows if len(rows) < rows.shape[1] else rows.T) / trace)
        inverse = (df * square - 1) / (df + 1 - 2 * square) if df >= 2 else 1
        return float(trace / df * np.sqrt(np.clip(inverse, 1 / rows.shape[1], 1)))

    @cached_property
    def plain_spread(self) -> float:
        """The `spread` without weights."""
        if (pooled := self.pooled) is None:
            return self.spread()
        return float(
            self.mean_squares.sum() / (pooled.mean_squares.sum() or 1) * pooled.plain_spread
        )


def _row_weights(space: Space, influence: Floats, left: Floats) -> Floats | None:
    """Weigh each cell's rows by their influence over what a stratum has left of their variance.

    The weighted squares add up to one mean square. None if all rows count alike.
    """
    usable = left > NEGLIGIBLE
    if not (total := space.counts[usable] @ influence[usable]):
        return None
    weights = np.divide(influence / total, left, out=np.zeros_like(left), where=usable)
    return weights if np.ptp(weights[usable]) > NEGLIGIBLE * weights.max() else None


@dataclass(frozen=True, eq=False)
class ErrorStrata:
    """The strata of the random terms and, last, of the residuals (Henderson's third method).

    Attributes
    ----------
    data : Decomposition
    strata : dict of Stratum
    bases, designs : dict
        For each random term, the coordinates of its stratum and of its design matrix Z.
    ems : ndarray
        Strata x variance components: the expected mean squares.
    """

    data: Decomposition
    strata: dict[str, Stratum]
    bases: dict[str, Matrix]
    designs: dict[str, Matrix]
    ems: Floats

    @classmethod
    def of(cls, design: Design, data: Decomposition) -> Self:
        """Split the error of a fit."""
        space, bases, strata = design.space, moment_equations(design)[0], {}
        designs = {name: space.coordinates(Z) for name, Z in design.random_loadings.items()}
        ems = np.zeros((len(bases) + 1,) * 2)
        ems[:, -1] = 1
        for row, (name, basis) in zip(ems, bases.items(), strict=False):
            df = max(basis.shape[1], 1)
            mean_squares = as_if_complete(data, basis) / df
            strata[name] = Stratum(basis.T @ data.coordinates, df, mean_squares)
            row[:-1] = [squared_norm(basis.T @ Z) / df for Z in designs.values()]
        left = space.residual_df if data.observed_df is None else data.observed_df.mean()
        strata[RESIDUALS] = Stratum(data.residuals, max(float(left), 1), data.residual_variances)
        return cls(data, strata, bases, designs, ems)

    def seen_from(self, directions: Matrix) -> Self:
        """Weigh each row as it counts in a sum of squares, so that groups need not vary alike.

        This is Welch's estimate of the noise (HC2), with Satterthwaite's degrees of freedom. It
        changes nothing under balance. Missing values change each variable's leverages, so with
        them the strata stay pooled.
        """
        data, space = self.data, self.data.space
        if data.missing_mask is not None:
            return self
        strata, ems = dict(self.strata), self.ems.copy()
        influence = row_squares(space.basis @ directions)
        for row, (name, basis) in zip(ems, self.bases.items(), strict=False):
            cells = space.basis @ basis
            if (weights := _row_weights(space, influence, row_squares(cells))) is not None:
                cells = cells * np.sqrt(space.counts * weights)[:, None]
                df = 1 / trace_of_square(cells.T @ cells)
                strata[name] = strata[name].weighted(cells @ strata[name].rows, df)
                row[:-1] = [squared_norm(cells @ (basis.T @ Z)) for Z in self.designs.values()]
        if (weights := _row_weights(space, influence, 1 - space.leverages)) is not None:
            cells = space.basis * np.sqrt(space.counts * weights)[:, None]
            diagonal = space.counts @ (weights**2 * (1 - 2 * space.leverages))
            rows = data.residuals * np.sqrt(weights)[space.cell, None]
            df = 1 / (float(diagonal) + trace_of_square(cells.T @ cells))
            strata[RESIDUALS] = strata[RESIDUALS].weighted(rows, df)
        return replace(self, strata=strata, ems=ems)

    @cached_property
    def to_variances(self) -> Floats:
        """Takes the strata's mean squares to the variance components."""
        return np.asarray(np.linalg.pinv(self.ems, rcond=1e-14))

    @cached_property
    def mean_squares(self) -> Floats:
        """Strata x variables."""
        return np.array([stratum.mean_squares for stratum in self.strata.values()])

    @cached_property
    def df(self) -> Floats:
        """Each stratum's degrees of freedom."""
        return np.array([stratum.df for stratum in self.strata.values()], dtype=float)

    def noise_weights(self, directions: Matrix) -> Floats:
        """Weight the mean squares to the error in a sum of squares: ``Σ |D'Z|² σ² + |D|² σ²``."""
        traces = [squared_norm(directions.T @ Z) for Z in self.designs.values()]
        return np.asarray([*traces, squared_norm(directions)] @ self.to_variances)

    def spreads(self, weights: Floats | None = None) -> Floats:
        """Return each stratum's `spread`."""
        strata = self.strata.values()
        return np.array([s.plain_spread if weights is None else s.spread(weights) for s in strata])

    def along(self, effect: Floats) -> Floats:
        """Return each stratum's `along`."""
        return np.array([stratum.along(effect) for stratum in self.strata.values()])
