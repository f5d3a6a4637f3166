"""The robust test's rows where units are independent, with its equations solved for each cell."""

from collections.abc import Callable

import numpy as np

from ascakit._linalg import row_squares
from ascakit._structured import (
    Matrix,
    Structured,
    dense,
    diagonal_matrix,
    low_rank_product,
    recompressed,
    squares_times,
    structure_pays,
)
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Bools, Floats, Ints
from ascakit.design.memo import once_per_design
from ascakit.design.space import Space
from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.robust.rows import Rows, conjugate_gradients, preconditioner

_MOST_OVERLAPS = 1 << 22


@once_per_design
def _in_order_of_cells(space: Space) -> tuple[Ints, Ints]:
    """Return the units sorted by cell, and the edges of the cells among them."""
    return np.argsort(space.cell, kind="stable"), np.r_[0, np.cumsum(space.counts)]


class UnitRows(Rows):
    """Independent units in the order of their cells, less those that the other terms fit exactly.

    For tall data with few variables, a basis is as large as the data are. So nothing is held
    for each row, and the equations are solved for each cell.

    Attributes
    ----------
    cells : ndarray or slice
        The cells that are left.
    edges, counts : ndarray
        Where their rows begin and end, and how many they have.
    cell_r_diagonal : ndarray
        The diagonal of R in each.
    """

    def __init__(self, hypothesis: Hypothesis) -> None:
        space, self.hypothesis = hypothesis.space, hypothesis
        self.nuisance_coordinates = hypothesis.nuisance()
        r_diagonal = 1 - row_squares(space.basis @ self.nuisance_coordinates)
        informative = r_diagonal > NEGLIGIBLE
        self.cells = slice(None) if informative.all() else np.flatnonzero(informative)
        self.cell_r_diagonal, self.counts = r_diagonal[self.cells], space.counts[self.cells]
        order, self.edges = _in_order_of_cells(space)
        if not informative.all():
            order = order[informative[space.cell[order]]]
            self.edges = np.r_[0, self.counts.cumsum()]
        vars(self).update(selection=order, subject=order)

    @property
    def n_clusters(self) -> int:
        """The number of rows."""
        return len(self.selection)

    @property
    def clustered(self) -> bool:
        """Never."""
        return False

    @property
    def cluster(self) -> Ints:
        """Each row is a cluster of its own."""
        return np.arange(self.n_clusters)

    def in_cells(self, coordinates: Floats) -> Floats:
        """Return a row for each cell of the columns that have these coordinates."""
        return dense(self.hypothesis.space.basis @ coordinates)[self.cells]

    def _in_rows(self, coordinates: Matrix) -> Matrix:
        space = self.hypothesis.space
        columns: Matrix = (space.basis @ coordinates)[space.cell[self.selection]]
        return columns

    @property
    def term(self) -> Matrix:
        """B, computed on each access."""
        return self._in_rows(self.hypothesis.basis)

    @property
    def nuisance(self) -> Matrix:
        """N, computed on each access."""
        return self._in_rows(self.nuisance_coordinates)

    @property
    def r_diagonal(self) -> Floats:
        """The diagonal of R: 1 - leverage in the model without the term."""
        return self.by_row(self.cell_r_diagonal)

    @property
    def _cell_m_diagonal(self) -> Floats:
        return 1 - self.hypothesis.space.leverages[self.cells]

    @property
    def term_blocks(self) -> Floats:
        """The diagonal of H, as that of R - M."""
        return self.by_row(self.cell_r_diagonal - self._cell_m_diagonal)

    @property
    def term_leverages(self) -> Floats:
        """The diagonal of H, to a relative accuracy that the difference in `term_blocks` lacks."""
        return self.by_row(
            row_squares(self.hypothesis.space.basis @ self.hypothesis.basis)[self.cells]
        )

    @property
    def m_diagonal(self) -> Floats:
        """The diagonal of M."""
        return self.by_row(self._cell_m_diagonal)

    def by_cell(self, entries: Floats) -> Floats:
        """Return the entry of each cell's first row."""
        return entries[self.edges[:-1]]

    def by_row(self, entries: Floats) -> Floats:
        """Repeat each cell's entry for its rows."""
        return entries.repeat(self.counts, axis=0)

    def cell_sums(self, entries: Floats) -> Floats:
        """Add up the entries of each cell."""
        return np.add.reduceat(entries, self.edges[:-1])

    def symmetric_product(self, left: Matrix, right: Floats) -> Floats:
        """Return the diagonal of ``left @ right.T + right @ left.T``."""
        return np.asarray(2 * np.einsum("ij,ij->i", dense(left), right))

    def _cell_means_less_term(self) -> Matrix | None:
        """Return ``N N'`` between cells, if the model is saturated and its cells are many."""
        space, df = self.hypothesis.space, self.hypothesis.df
        if not (
            space.rank == len(space.counts)
            and structure_pays(space.rank, df)
            and isinstance(space.basis, np.ndarray)
        ):
            return None
        term = self.in_cells(dense(self.hypothesis.basis))
        return diagonal_matrix(1 / self.counts) - low_rank_product(term, term.T)

    def wide_nuisance_projector(self) -> Matrix | None:
        """Do as `Rows` does, also for a saturated model whose cells are small."""
        n_cells, of_cells = len(self.counts), self._cell_means_less_term()
        if of_cells is None or self.counts @ self.counts > self.n_clusters * n_cells:
            return super().wide_nuisance_projector()
        cell = np.arange(n_cells).repeat(self.counts)
        projector: Matrix = of_cells[cell].T[cell]
        return projector

    def _from_all_rows(self) -> Callable[[Floats], Floats]:
        """Return the map from V's cell sums to each cell's ``(N N' V N N')_ii``."""
        if (of_cells := self._cell_means_less_term()) is not None:
            return squares_times(of_cells)
        nuisance = (self.hypothesis.space.basis @ self.nuisance_coordinates)[self.cells]
        n_cells, width = nuisance.shape
        if isinstance(nuisance, Structured) or n_cells**2 < min(width**4, _MOST_OVERLAPS):
            return squares_times(recompressed(nuisance @ nuisance.T))

        def through_columns(cell_sums: Floats) -> Floats:
            image = nuisance @ (nuisance.T @ (cell_sums[:, None] * nuisance))
            return np.asarray(np.einsum("ij,ij->i", image, nuisance))

        return through_columns

    def sandwich(self, entries: Floats) -> Floats:
        """Return the diagonal of ``R V R``: ``(2 R_ii - 1) V_ii + (N N' V N N')_ii``."""
        common = self._from_all_rows()(self.cell_sums(entries))
        return entries * self.by_row(2 * self.cell_r_diagonal - 1) + self.by_row(common)

    def solve(self, blocks: Floats, free: Bools | bool = True, ridge: float = 0.0) -> Floats:
        """Solve as `Rows.solve` does, separately for cell means and deviations from them."""
        common, direct = self._from_all_rows(), 2 * self.cell_r_diagonal - 1
        means, roots = self.cell_sums(blocks) / self.counts, np.sqrt(self.counts)
        free = free if isinstance(free, bool) else free[self.edges[:-1]]
        scale = preconditioner(np.square(self.cell_r_diagonal), ridge)

        def sandwich(weighted: Floats) -> Floats:
            return direct * weighted + roots * common(roots * weighted)

        cell_means = conjugate_gradients(sandwich, roots * means, free * scale, ridge) / roots
        # Two rows with a mean of their own have equal residuals, so they get equal variances.
        slopes = free / np.where(direct > NEGLIGIBLE, direct + ridge / scale**2, np.inf)
        entries = blocks - self.by_row(means)
        entries *= self.by_row(slopes)
        entries += self.by_row(cell_means)
        return entries
