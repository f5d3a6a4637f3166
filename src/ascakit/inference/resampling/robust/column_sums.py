"""The robust test's sign flips for tall data with many cells, as with a covariate.

A quicker route to the T* of `studentised.py`. With the B, N and L of `rows.py`, A is
``B B' + N L' + L N'`` off its diagonal, so a draw needs only the sums of signed rows, weighted by
each column of these. Within a group of rows that share their factor levels, all those columns are
linear combinations of a few.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ascakit._groups import combine
from ascakit._linalg import orthonormal, subtract_product
from ascakit._structured import dense
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.resampling.passes import SignBits, SignFlipKernel
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.signed_sums import GroupedRows, draws_per_pass
from ascakit.inference.resampling.robust.unit_rows import UnitRows

_LEAST_ROWS_PER_GROUP = 64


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
class _WeightedSums:
    """Gives columns x draws x features: the weighted sums of some rows. It travels to workers.

    The features are a row's residual plus fit, its N, and the L of V. Their products give W.

    Attributes
    ----------
    term, nuisance : ndarray
        Groups x local rank x columns: B and N in local terms.
    effect : ndarray
        The fit's coordinates along B.
    of_d, of_v : ndarray
        ``C = N' D N / 2``, for which ``L = D N - N C``; and the same for V.
    """

    term: Floats
    nuisance: Floats
    effect: Floats
    of_d: Floats
    of_v: Floats

    def _features(self, group: int, residuals: Floats, local: Floats, variances: Floats) -> Floats:
        residuals += (local @ self.term[group]) @ self.effect
        nuisance = local @ self.nuisance[group]
        return np.hstack(
            [residuals, nuisance, variances[:, None] * nuisance - nuisance @ self.of_v]
        )

    def _mixtures(self, group: int) -> Floats:
        """Return what turns the local columns, and those times D, into B, N and L."""
        term, nuisance = self.term[group], self.nuisance[group]
        plain = np.hstack([term, nuisance, -nuisance @ self.of_d])
        return np.vstack([plain, np.hstack([0 * term, 0 * nuisance, nuisance])])

    def __call__(self, rows: GroupedRows, residuals: Floats) -> Floats:
        local, scale, entries, variances = rows.columns
        n_draws, twice = rows.signs.n_draws, 2 * len(self.of_d)
        n_weights, width = 2 * local.shape[1], residuals.shape[1] + twice
        sums = np.zeros((len(self.effect) + twice, n_draws, width))
        for group, runs in rows.groups(max(width, n_weights * n_draws)):
            part = np.zeros((n_weights * n_draws, width))
            for run in runs:
                weights = scale[run, None] * np.hstack(
                    [local[run], entries[run, None] * local[run]]
                )
                signed = np.einsum("ij,ik->ijk", weights, rows.signs.expanded(run))
                values = residuals[rows.selection[run]]
                features = self._features(group, values, local[run], variances[run])
                part += signed.reshape(len(signed), -1).T @ features
            flat = sums.reshape(len(sums), -1)
            subtract_product(flat, -self._mixtures(group).T, part.reshape(n_weights, -1))
        return sums


def _products(left: Floats, right: Floats, width: int) -> Floats:
    """Add up each draw's products of two sets of sums, pairing N with the L of V."""
    plain = left.shape[-1] - 2 * width
    values, nuisance, low_rank = (
        slice(plain),
        slice(plain, plain + width),
        slice(plain + width, None),
    )
    pairs = (values, values), (nuisance, low_rank), (low_rank, nuisance)
    return np.asarray(sum(np.einsum("ijk,ijk->j", left[..., a], right[..., b]) for a, b in pairs))


def column_kernel(
    form: ZeroDiagonalForm,
    rows: UnitRows,
    data: Decomposition,
    damping: float,
    g_diagonal: Floats,
    bases: LocalBases,
) -> SignFlipKernel:
    """Prepare the flips, given the diagonal of G. A draw costs a few steps for each value."""
    basis, entries, variances = rows.hypothesis.basis, form.entries, rows.solve(g_diagonal)
    nuisance = rows.in_cells(dense(rows.nuisance_coordinates))
    df, width = basis.shape[1], nuisance.shape[1]
    halves = (
        0.5 * nuisance.T @ (rows.cell_sums(v)[:, None] * nuisance) for v in (entries, variances)
    )
    local = bases.axes @ basis, bases.axes @ rows.nuisance_coordinates
    work = _WeightedSums(*local, damping * basis.T @ data.coordinates, *halves)
    # The low-rank parts of A and W have the diagonals D and V, which must be taken off.
    diagonal_sum = entries @ (variances / rows.r_diagonal)

    def step(signs: SignBits) -> Floats:
        by_row = (part[bases.order] for part in (rows.r_diagonal**-0.5, form.entries, variances))
        columns = [bases.local, *by_row]
        grouped = GroupedRows(bases.selection, bases.edges, signs.take(bases.order), columns)
        term, nuisance, low_rank = np.split(grouped.summed(data, work), [df, df + width])
        return _products(term, term, width) + 2 * _products(nuisance, low_rank, width)

    per_pass = draws_per_pass(data, (df + 2 * width) * (data.shape[1] + 2 * width))
    return SignFlipKernel(g_diagonal, step, lambda products: products - diagonal_sum, per_pass)
