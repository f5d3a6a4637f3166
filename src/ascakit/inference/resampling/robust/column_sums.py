"""The robust test's sign flips for tall data with many cells, as with a covariate.

A quicker route to the T* of `studentised.py`. With the B, N and L of `rows.py`, A is
``B B' + N L' + L N'`` off its diagonal, so a draw needs only the sums of signed rows, weighted by
each column of these. Within a group of rows that share their factor levels, all those columns are
linear combinations of a few. Several terms share a pass over the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from ascakit._groups import combine
from ascakit._linalg import orthonormal, subtract_product
from ascakit._structured import dense
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.resampling.passes import SignBits, SignFlipKernel
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.signed_sums import (
    GroupedRows,
    row_outer,
    signed_products,
    terms_and_draws_per_pass,
)
from ascakit.inference.resampling.robust.unit_rows import UnitRows
from ascakit.inference.resampling.shuffling import Shared

_LEAST_ROWS_PER_GROUP, _LONGEST_RUN = 64, 2048


@dataclass(frozen=True, eq=False)
class LocalBases:
    """The model's basis in groups of rows, within each of which it has a low rank.

    Attributes
    ----------
    order, selection : ndarray
        The rows sorted by group, and their units.
    edges : ndarray
        Where the groups begin and end in that order.
    axes : ndarray
        Groups x local rank x model rank.
    local : ndarray
        Rows x local rank. Times its group's axes, a row gives that of the model's basis.
    """

    order: Ints
    selection: Ints
    edges: Ints
    axes: Floats
    local: Floats

    @classmethod
    def of(cls, rows: UnitRows) -> "LocalBases":
        """Group the rows by as many terms as leave the groups large."""
        space, n_rows = rows.hypothesis.space, rows.n_clusters
        group = np.zeros(n_rows, dtype=np.intp)
        for levels in rows.hypothesis.levels.values():
            finer = combine([group, levels[rows.selection]], n_rows)
            group = finer if (finer.max() + 1) * _LEAST_ROWS_PER_GROUP <= n_rows else group
        order, edges = np.argsort(group, kind="stable"), np.r_[0, np.bincount(group).cumsum()]
        selection, groups = rows.selection[order], [slice(*ends) for ends in pairwise(edges)]
        cells = [space.cell[selection[members]] for members in groups]
        group_axes = [
            orthonormal(dense(space.basis[np.unique(group_cells)]).T).T for group_cells in cells
        ]
        axes = np.zeros((len(group_axes), max(map(len, group_axes)), space.rank))
        local = np.empty((n_rows, axes.shape[1]))
        for padded, unpadded, group_cells, members in zip(
            axes, group_axes, cells, groups, strict=True
        ):
            padded[: len(unpadded)] = unpadded
            local[members] = space.basis[group_cells] @ padded.T
        return cls(order, selection, edges, axes, local)

    @property
    def n_weights(self) -> int:
        """The number of weighted sums that a draw takes of each row."""
        return 2 * int(self.axes.shape[1])


@dataclass(frozen=True, eq=False)
class _Factors:
    """A term's B, N and L in local terms. They travel to workers.

    Attributes
    ----------
    term, nuisance : ndarray
        Groups x local rank x columns: B and N.
    halves : ndarray
        ``C = N' D N / 2``, for which ``L = D N - N C``; and below it the same for V.
    effect : ndarray
        The fit's coordinates along B.
    """

    term: Floats
    nuisance: Floats
    halves: Floats
    effect: Floats

    @property
    def width(self) -> int:
        return len(self.effect) + 2 * len(self.halves[0])

    def mixtures(self, group: int) -> Floats:
        """Return what turns the local columns, and those times D or V, into B, N and L."""
        term, nuisance = self.term[group], self.nuisance[group]
        (rank, df), width = term.shape, nuisance.shape[1]
        mixtures = np.zeros((2, 2 * rank, df + 2 * width))
        mixtures[:, :rank, :df], mixtures[:, :rank, df : df + width] = term, nuisance
        mixtures[:, :rank, df + width :] = -nuisance @ self.halves
        mixtures[:, rank:, df + width :] = nuisance
        return mixtures

    def products(self, values: Floats, factors: Floats) -> Floats:
        """Return each draw's sum over all pairs, given this term's `_weighted_sums`."""
        df, width = len(self.effect), len(self.halves[0])
        B, N, L = slice(df), slice(df, df + width), slice(df + width, None)
        values += factors[..., B] @ self.effect
        # A pairs B with B, and N with the L of D. W pairs the values, and N with the L of V.
        of_w = (
            [values, values],
            [factors[..., N], factors[..., L]],
            [factors[..., L], factors[..., N]],
        )
        return np.asarray(
            sum(
                count * np.einsum("ijk,ijk->j", left[down], right[across])
                for count, down, across in [(1, B, B), (2, N, L)]
                for left, right in of_w
            )
        )


def _weighted_sums(terms: Sequence[_Factors], rows: GroupedRows, residuals: Floats) -> list[Floats]:
    """Add up signed rows, weighted by each term's B, N and L, as weights x draws x features.

    A term has two such sums: of the residuals, and of its B, N and L of V. Their products give W.
    """
    n_draws, n_variables = rows.signs.n_draws, residuals.shape[1]
    values = [np.zeros((term.width, n_draws, n_variables)) for term in terms]
    factors = [np.zeros((term.width, n_draws, term.width)) for term in terms]

    def add(group: int, run: slice) -> None:
        local, scales, *variances = (column[run] for column in rows.columns)
        signs, weights, twice = (
            rows.signs.expanded(run),
            row_outer(scales, local),
            2 * local.shape[1],
        )
        of_residuals = signed_products(signs, weights, residuals, rows.selection[run])
        for k, term in enumerate(terms):
            (of_d, of_v), own = term.mixtures(group), slice(k * twice, (k + 1) * twice)
            times_v = np.vstack([local.T, variances[k] * local.T]).T
            of_factors = signed_products(signs, weights[:, own], times_v) @ of_v
            for total, part in (values[k], of_residuals[own]), (factors[k], of_factors):
                subtract_product(total.reshape(term.width, -1), -of_d.T, part.reshape(twice, -1))

    for group, runs in rows.groups(_LONGEST_RUN):
        for run in runs:
            add(group, run)
    return values + factors


@dataclass(frozen=True, eq=False)
class _Pass:
    """Goes over the rows once for several terms. Each adds its factors, with its form and V."""

    data: Decomposition
    bases: LocalBases
    terms: dict[_Factors, tuple[ZeroDiagonalForm, Floats]] = field(default_factory=dict)

    def _columns(self) -> list[Floats]:
        """Return the local columns; each term's ``1 / sqrt(R_ii)`` and that times D; and each V."""
        order, scales = self.bases.order, np.empty((2 * len(self.terms), len(self.bases.order)))
        for k, (form, _) in enumerate(self.terms.values()):
            scales[2 * k : 2 * k + 2] = 1 / np.sqrt(form.rows.r_diagonal[order])
            scales[2 * k + 1] *= form.entries[order]
        return [self.bases.local, scales.T, *(variances for _, variances in self.terms.values())]

    def __call__(self, signs: SignBits) -> dict[_Factors, Floats]:
        bases, terms = self.bases, list(self.terms)
        rows = GroupedRows(bases.selection, bases.edges, signs.take(bases.order), self._columns())
        sums = rows.summed(self.data, partial(_weighted_sums, terms))
        return {term: term.products(*sums[k :: len(terms)]) for k, term in enumerate(terms)}


def column_kernel(
    form: ZeroDiagonalForm,
    rows: UnitRows,
    data: Decomposition,
    damping: float,
    g_diagonal: Floats,
    bases: LocalBases,
    shared: Shared,
) -> SignFlipKernel:
    """Prepare the flips, given the diagonal of G. A draw costs a few steps for each value."""
    basis, entries, variances = rows.hypothesis.basis, form.entries, rows.solve(g_diagonal)
    nuisance = rows.in_cells(dense(rows.nuisance_coordinates))
    halves = [
        0.5 * nuisance.T @ (rows.cell_sums(v)[:, None] * nuisance) for v in (entries, variances)
    ]
    local = bases.axes @ basis, bases.axes @ rows.nuisance_coordinates
    term = _Factors(*local, np.array(halves), damping * basis.T @ data.coordinates)
    # The low-rank parts of A and W have the diagonals D and V, which must be taken off.
    diagonal_sum = entries @ (variances / rows.r_diagonal)

    widest = 2 * data.space.rank
    n_terms, n_draws = terms_and_draws_per_pass(data, widest * (data.shape[1] + widest))
    if (key := ("column sums", data, bases)) not in shared or len(shared[key].terms) == n_terms:
        shared[key] = _Pass(data, bases)
    shared[key].terms[term] = form, variances[bases.order]
    return SignFlipKernel(g_diagonal, shared[key], lambda sums: sums[term] - diagonal_sum, n_draws)
