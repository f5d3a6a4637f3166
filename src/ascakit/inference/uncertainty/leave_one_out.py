"""Leave-one-out in a tall table with few cells, at a cost for each fold that ignores its length.

A least-squares fit needs only the cells' means and counts, and the scatter within cells. Leaving
out a row changes one mean, and the scatter by a rank-one downdate.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ascakit._groups import group_means, members_by_size, spans
from ascakit._linalg import column_squares, row_squares
from ascakit._types import Bools, Floats, Ints
from ascakit.factorize import ASCAModel
from ascakit.preprocess.scaling import Auto, Pareto

# A smaller share of a sum of squares keeps too few digits as a difference, or in inner products.
SAFE_SHARE = 1e-5
BATCH_ENTRIES = 1 << 19


def only_rescales(model: ASCAModel) -> bool:
    """Tell whether a fold's preprocessing differs from the model's only by standard deviations."""
    learns = any(learned is not None for _, learned in model.preprocessing.steps)
    by_sd = all(type(scaling) in (Auto, Pareto) for scaling in model.pipeline.scalings)
    return by_sd and not (learns or model.responses.incomplete)


def downdating_pays(shape: tuple[int, ...], cell: Ints, n_folds: int) -> bool:
    """Tell whether each row is a fold, and the means and the scatter are well under the table."""
    n_rows, width = shape[-2:]
    return n_folds == n_rows > 2 * (int(cell.max()) + 1 + width)


@dataclass(frozen=True, eq=False)
class Downdates:
    """A table as its cell means plus ``basis @ root``, with an orthonormal basis.

    Each fold divides a variable by its own standard deviation to the given `power`.
    """

    values: Floats
    cell: Ints
    power: float | Floats
    counts: Ints
    means: Floats
    basis: Floats
    root: Floats

    @classmethod
    def of(cls, values: Floats, cell: Ints, power: float | Floats) -> Self:
        """Summarise a table that is already scaled as a whole."""
        means = group_means(values, cell)
        return cls(
            values, cell, power, np.bincount(cell), means, *np.linalg.qr(values - means[cell])
        )

    def _share_left(self, rows: Ints) -> Floats:
        """Return the share of the scatter that remains in each row's own direction."""
        counts = self.counts[self.cell[rows]]
        return np.asarray(1 - row_squares(self.basis[rows]) * counts / np.maximum(counts - 1, 1))

    @property
    def safe(self) -> Bools:
        """Marks the rows that can be downdated. An outlier, or a cell's only row, needs a refit."""
        share = self._share_left(np.arange(len(self.cell)))
        return np.asarray((share > SAFE_SHARE) & (self.counts[self.cell] > 1))

    def batches(self) -> list[Ints]:
        """Split the safe rows into batches that each lie in one cell."""
        safe, width = self.safe, self.values.shape[1]
        step = max(BATCH_ENTRIES // ((len(self.means) + width) * width), 1)
        cells = (rows[safe[rows]] for stack in members_by_size(self.cell) for rows in stack)
        return [rows[chunk] for rows in cells for chunk in spans(len(rows), step)]

    def scales(self, rows: Ints) -> Floats:
        """Return what the fold without each row multiplies the variables by, as rows x 1 x p."""
        n_rows = len(self.cell)
        centre = self.counts @ self.means / n_rows
        total = column_squares(self.root) + self.counts @ np.square(self.means - centre)
        remaining = total - np.square(self.values[rows] - centre) * n_rows / (n_rows - 1)
        ratio = np.divide(total, remaining, out=np.ones_like(remaining), where=remaining > 0)
        return np.asarray((ratio * (n_rows - 2) / (n_rows - 1)) ** (self.power / 2))[:, None]

    def means_without(self, rows: Ints) -> Floats:
        """Return the cell means without each row of a batch, as rows x cells x p."""
        cell, means = self.cell[rows[0]], np.tile(self.means, (len(rows), 1, 1))
        means[:, cell] -= (self.values[rows] - self.means[cell]) / (self.counts[cell] - 1)
        return means

    def roots_without(self, rows: Ints) -> Floats:
        """Return R - g q e' for each row of a batch, whose square is R'R - e e' n / (n - 1)."""
        count, q = self.counts[self.cell[rows[0]]], self.basis[rows]
        g = count / (count - 1) / (1 + np.sqrt(self._share_left(rows)))
        return np.asarray(self.root - (g[:, None] * q)[:, :, None] * (q @ self.root)[:, None])
