"""The robust test's sign flips for tall data with few cells.

A quicker route to the T* of `studentised.py`. A_ij is the same for all pairs of rows from two
cells, so a draw needs only each cell's sum of signed rows. Those sums serve all terms.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ascakit._structured import dense
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.resampling.passes import SignBits, SignFlipKernel
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.signed_sums import GroupedRows, cached_rows, draws_per_pass
from ascakit.inference.resampling.robust.unit_rows import UnitRows
from ascakit.inference.resampling.shuffling import Shared


def _by_cell(rows: GroupedRows, residuals: Floats) -> list[Floats]:
    width, n_draws = residuals.shape[1], rows.signs.n_draws
    sums = np.zeros((len(rows.edges) - 1, n_draws, width + 1 + len(rows.columns)))
    for cell, runs in rows.groups(cached_rows(max(width, n_draws))):
        for run in runs:
            values = residuals[rows.selection[run]]
            extra_columns = np.ones(len(values)), *(column[run] for column in rows.columns)
            sums[cell] += rows.signs.expanded(run).T @ np.column_stack([values, *extra_columns])
    return [sums[..., :width], sums[..., width:]]


@dataclass(frozen=True, eq=False)
class _Sums:
    """Signed sums as cells x draws x columns: of the residuals, and of ones and each term's V."""

    residuals: Floats
    others: Floats

    @cached_property
    def _products(self) -> Floats:
        by_draw = self.residuals.transpose(1, 0, 2)
        return np.asarray(by_draw @ by_draw.transpose(0, 2, 1)).reshape(len(by_draw), -1)

    def weighted_products(self, weights: Floats) -> Floats:
        """Add up each draw's inner products of the cells' residuals, given their weights."""
        residuals = self.residuals
        if len(weights) <= residuals.shape[2]:  # the products are then small, and terms share them
            return self._products @ weights.ravel()
        return np.asarray(np.einsum("ijk,ijk->j", residuals, np.tensordot(weights, residuals, 1)))


@dataclass(frozen=True, eq=False)
class _Pass:
    """Adds up each cell once for all the terms that have these rows. Each adds its V."""

    data: Decomposition
    selection: Ints
    edges: Ints
    variances: list[Floats] = field(default_factory=list)

    def __call__(self, signs: SignBits) -> _Sums:
        rows = GroupedRows(self.selection, self.edges, signs, self.variances)
        return _Sums(*rows.summed(self.data, _by_cell))


def cell_kernel(
    form: ZeroDiagonalForm,
    rows: UnitRows,
    data: Decomposition,
    damping: float,
    g_diagonal: Floats,
    shared: Shared,
) -> SignFlipKernel:
    """Prepare the flips, given the diagonal of G. A draw costs a step for each value."""
    basis, variances = rows.hypothesis.basis, rows.solve(g_diagonal)
    term, nuisance = (rows.in_cells(dense(part)) for part in (basis, rows.nuisance_coordinates))
    nuisance_projector = nuisance @ nuisance.T

    def projected(cell_sums: Floats) -> Floats:
        """Return ``N N' V N N'`` for a diagonal V with these sums."""
        return np.asarray(nuisance @ (nuisance.T @ (cell_sums[:, None] * nuisance)) @ nuisance.T)

    entries, r_diagonal = form.cell_entries, rows.cell_r_diagonal
    weights = term @ term.T + np.add.outer(entries, entries) * nuisance_projector
    weights -= projected(rows.counts * entries)
    weights /= np.sqrt(np.outer(r_diagonal, r_diagonal))
    # Off its diagonal, W is the residuals' inner products, plus the fit's, less R V R.
    effect = damping * basis.T @ data.coordinates
    fit = term @ (effect @ effect.T) @ term.T
    of_signs, of_variances = (
        weights * (fit - projected(rows.cell_sums(variances))),
        2 * weights * nuisance_projector,
    )
    diagonal_sum = weights.diagonal() @ rows.cell_sums(variances)

    key = "cell sums", data, rows.by_cell(rows.selection).tobytes()
    step = shared.setdefault(key, _Pass(data, rows.selection, rows.edges))
    step.variances.append(variances)
    position = len(step.variances)

    def finish(sums: _Sums) -> Floats:
        signs = sums.others[..., 0]
        partners = of_signs @ signs + of_variances @ sums.others[..., position]
        along_effect = np.tensordot(weights, sums.residuals @ effect.T, 1)
        partners += 2 * np.einsum("ijk,ik->ij", along_effect, term)
        products = sums.weighted_products(weights) + (signs * partners).sum(axis=0)
        return np.asarray(products - diagonal_sum)

    return SignFlipKernel(g_diagonal, step, finish, draws_per_pass(data, len(term) * data.shape[1]))
