"""A model's columns at values of a covariate that no sample has."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ascakit._structured import Matrix, dense
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats, Ints
from ascakit.design.coding import Coder, interaction_columns


class CovariateGrid(str):
    """A covariate's name, with the values at which a model is evaluated.

    It can stand last among the factors of marginal means, and its points are then its levels.

    Attributes
    ----------
    points : ndarray
        The values, rising.
    columns : mapping
        For each variable that is a function of the covariate, its points x columns, not centred.
    """

    points: Floats
    columns: Mapping[str, Floats]

    def __new__(cls, name: str, points: Floats, columns: Mapping[str, Floats]) -> Self:
        """Attach the points to the name."""
        grid = super().__new__(cls, name)
        grid.points, grid.columns = points, columns
        return grid

    def __str__(self) -> str:
        return self


@dataclass(frozen=True, eq=False)
class Interpolation:
    """Evaluates, at new design rows X0, what lies in the span of some columns X: ``X0 X⁺ v``.

    X0 has a row for each group and point of a grid, with the points changing fastest.
    """

    _basis: Floats
    _rows: Floats
    null_part: Floats
    """The part of each row of X0 that lies outside the row space of X."""

    @classmethod
    def of(
        cls,
        coder: Coder,
        terms: Iterable[str],
        grid: CovariateGrid,
        cells: Ints,
        held: Collection[str],
    ) -> "Interpolation":
        """Span the intercept, some terms, and all that they contain.

        A group has the levels of one of `cells` in the `held` factors, and averages over the levels
        of others as their coding does. Covariates that are not on the grid are at their centres.
        """
        count, n_cells = len(grid.points), len(coder.rows)

        def columns_of(name: str) -> tuple[Floats, Floats]:
            variable = coder.variables[name]
            if variable.values is not None:
                centred = variable.centred
                centre = variable.values[0] - centred[0]
                on_grid = grid.columns.get(name, np.tile(centre, (count, 1))) - centre
                return centred[coder.rows], np.tile(on_grid, (len(cells), 1))
            indicators = np.eye(len(variable.levels))[variable.codes[coder.rows]]
            if name in held:
                return indicators, indicators[cells].repeat(count, axis=0)
            weights = coder.contrasts[name].weights(variable)
            return indicators, np.tile(weights / weights.sum(), (len(cells) * count, 1))

        names = dict.fromkeys(n for t in terms for n in (*sorted(coder.terms[t].contains), t))
        by_term = [[columns_of(v) for v in sorted(coder.terms[n].variables)] for n in names]
        X, X0 = (
            np.hstack([interaction_columns([p[i] for p in parts], n) for parts in [[], *by_term]])
            for i, n in enumerate([n_cells, len(cells) * count])
        )
        lengths = np.linalg.norm(X, axis=0)
        lengths[lengths == 0] = 1
        left, singular, right = np.linalg.svd(X / lengths, full_matrices=False)
        kept, X0 = singular > RANK_TOLERANCE * singular[0], X0 / lengths
        coordinates = X0 @ right[kept].T
        outside = (X0 - coordinates @ right[kept]) / np.linalg.norm(X0, axis=1, keepdims=True)
        return cls(left[:, kept], coordinates / singular[kept], outside)

    def __call__(self, by_cell: Matrix) -> Floats:
        """Evaluate columns that have a row for each cell."""
        return np.asarray(self._rows @ dense(self._basis.T @ by_cell))

    def residuals(self, by_cell: Floats) -> Floats:
        """Return what the span leaves of such columns."""
        return np.asarray(by_cell - self._basis @ (self._basis.T @ by_cell))
