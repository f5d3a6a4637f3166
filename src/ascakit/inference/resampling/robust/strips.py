"""A quicker route to the Z of `studentised.py`: its sums are taken a strip of rows at a time."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ascakit._groups import spans
from ascakit._linalg import row_squares, subtract_product, without
from ascakit._structured import (
    Matrix,
    dense,
    low_rank_product,
    recompressed,
    squares_times,
    structured,
    tile_of,
)
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.rows import conjugate_gradients, preconditioner
from ascakit.inference.resampling.robust.studentised import Clusters, PairWeights, squared_root

_STRIP_ENTRIES, _CACHED_ENTRIES, _MOST_ENTRIES = 1 << 18, 1 << 22, 1 << 25


class _CrossProducts(NamedTuple):
    """The matrix G M: its diagonal blocks, and what gives a strip of its rows."""

    blocks: Floats
    strip: Callable[[slice], Floats]


class _Strip(NamedTuple):
    """Some rows, the weights of their pairs, and how many such strips they stand for."""

    rows: slice
    weights: PairWeights
    multiple: float


def _row_products(term: Matrix, effect: Floats, residuals: Floats) -> Floats:
    """Return some diagonal entries of G and of G M, as two columns."""
    values = term @ effect + residuals
    return np.column_stack([row_squares(values), np.einsum("ij,ij->i", values, residuals)])


def _systematic_sample(sizes: Floats, count: float) -> Floats:
    """Take about `count` items, half in proportion to size, half evenly (Madow 1949).

    Return the inverse inclusion probability of each sampled item, and zero for the others.
    """
    probabilities = np.minimum(count * (sizes / sizes.sum() + 1 / len(sizes)) / 2, 1)
    sampled = np.diff(np.floor(probabilities.cumsum() + 0.5), prepend=0) > 0
    return np.asarray((sampled | (probabilities == 1)) / probabilities)


class StripStatistic:
    """Z, from matrices that may be structured and are then never expanded.

    Beyond about 5,800 rows, the sums of the root are estimated from a sample of the strips, which
    holds all that have much of A (Horvitz & Thompson 1952). `shares` holds each cluster's
    ``sum_j A_ij^2``, its share of Var T under equal variances.
    """

    def __init__(self, form: ZeroDiagonalForm) -> None:
        rows = self.rows = form.rows
        self.clusters, self.term, self.nuisance = Clusters.of(form), rows.term, rows.nuisance
        identity = self._blocks((rows.pairs[0] == rows.pairs[1]).astype(float))
        self.H = recompressed(low_rank_product(self.term, self.term.T))
        self.R = recompressed(without(self.nuisance, identity))
        self.M = recompressed(self.R - self.H)
        self.A = recompressed(self.H - self.R @ self._blocks(form.entries) @ self.R)
        self.shares = np.add.reduceat(row_squares(self.A), rows.starts)
        n_rows, edges = len(self.term), np.append(rows.starts, len(self.term))
        runs = spans(rows.n_clusters, max(_STRIP_ENTRIES // (n_rows * rows.sizes.max()), 1))
        multiples = np.ones(len(runs))
        if n_rows**2 > _MOST_ENTRIES:
            sizes = np.add.reduceat(self.shares, [run.start for run in runs])
            multiples = _systematic_sample(sizes, len(runs) * _MOST_ENTRIES / n_rows**2)
        self._runs = [
            (run, slice(edges[run.start], edges[run.stop]), multiple)
            for run, multiple in zip(runs, multiples, strict=True)
            if multiple
        ]
        self._cached_strips = list(self._strips()) if n_rows**2 <= _CACHED_ENTRIES else None

    def _blocks(self, entries: Floats) -> Matrix:
        return structured(self.rows.block_matrix(entries))

    def _strips(self) -> Iterator[_Strip]:
        for run, rows, multiple in self._runs:
            A, M = (tile_of(matrix, rows, slice(None)) for matrix in (self.A, self.M))
            yield _Strip(
                rows, PairWeights.of(A, M, self.clusters, self.rows.cluster, run), multiple
            )

    def strips(self) -> Iterator[_Strip]:
        """Yield the strips, from the cache if they fit in it."""
        return self._strips() if self._cached_strips is None else iter(self._cached_strips)

    @cached_property
    def _sandwich(self) -> Callable[[Floats], Floats]:
        """The map from the entries of V to the diagonal blocks of ``R V M``."""
        rows, nuisance = self.rows, self.nuisance
        if not rows.clustered:  # R * M, from the squares of R, M and their difference
            of_r, of_m, of_h = map(squares_times, (self.R, self.M, self.H))
            return lambda entries: (of_r(entries) + of_m(entries) - of_h(entries)) / 2
        model = np.hstack([dense(self.term), dense(nuisance)])

        def sandwich(entries: Floats) -> Floats:
            V = rows.block_matrix(entries)
            left = rows.on_blocks(dense(nuisance), V.T @ nuisance)
            return entries - left - rows.on_blocks(without(nuisance, V @ model), model)

        return sandwich

    def _expectation(self, blocks: Floats) -> tuple[Matrix, Floats]:
        """Return the ``R V M`` that has these diagonal blocks, and v."""
        rows, (first, second, _) = self.rows, self.rows.pairs
        diagonal = rows.r_diagonal[first] * rows.m_diagonal[second]
        scaling = preconditioner(np.where(diagonal > NEGLIGIBLE, diagonal, np.inf), 0)
        entries = conjugate_gradients(self._sandwich, blocks, scaling, 0)
        return self.R @ self._blocks(entries) @ self.M, rows.cluster_means(entries[first == second])

    def products(self, G: Floats) -> Floats:
        """Return X."""
        GM = without(self.term, G).T
        return dense(GM - self._expectation(GM[self.rows.pairs[:2]])[0])

    def cross_products(self, Q: Floats, eigenvalues: Floats) -> _CrossProducts:
        """Return G M for ``G = Q diag(eigenvalues) Q'``. Q is overwritten with M Q."""
        term, effect = self.term, self.term.T @ Q
        subtract_product(Q, term, effect)
        blocks = np.zeros(len(self.rows.pairs[0]))
        for part in self.rows.column_chunks(len(eigenvalues)):
            values = (term @ effect[:, part] + Q[:, part]) * eigenvalues[part]
            blocks += self.rows.on_blocks(values, Q[:, part])
        return _CrossProducts(
            blocks, lambda rows: (term[rows] @ effect + Q[rows]) * eigenvalues @ Q.T
        )

    def roots(self, matrices: list[_CrossProducts]) -> tuple[Floats, Floats]:
        """Return the square of the root and the borrowed variance, for several matrices G M."""
        clusters, sums = self.clusters, np.zeros((len(matrices), 3))
        expected, v = zip(*(self._expectation(GM.blocks) for GM in matrices), strict=True)
        borrowed, of_unreplicated = clusters.borrowed_variance(np.array(v))
        variances = np.where(clusters.unreplicated, borrowed[:, None], v)
        for rows, weights, multiple in self.strips():
            for i, (GM, RVM) in enumerate(zip(matrices, expected, strict=True)):
                X = GM.strip(rows) - tile_of(RVM, rows, slice(None))
                sums[i] += multiple * weights.sums(X, variances[i])
        return squared_root(sums.T) + of_unreplicated, borrowed

    def _t_and_square(self, trace_ag: float, GM: _CrossProducts) -> tuple[Floats, Floats]:
        (square,), (borrowed,) = self.roots([GM])
        return trace_ag - self.clusters.a_diagonal.sum() * borrowed, square

    def t_and_square(self, G: Matrix) -> tuple[Floats, Floats]:
        """Return T, and the square of its root."""
        trace_ag = np.vdot(dense(self.A), G) if isinstance(G, np.ndarray) else (self.A @ G).trace()
        GM = without(self.term, G).T
        products = _CrossProducts(
            GM[self.rows.pairs[:2]], lambda rows: tile_of(GM, rows, slice(None))
        )
        return self._t_and_square(float(trace_ag), products)

    def t_and_square_of_rows(
        self, data: Decomposition, basis: Matrix, form: ZeroDiagonalForm, size: float
    ) -> tuple[Floats, Floats]:
        """Do as `t_and_square` does for G / size, in a few passes over tall, independent rows."""
        rows, effect = self.rows, basis.T @ data.coordinates
        of_cells, cell = data.space.basis @ basis, data.space.cell
        by_row = data.by_row(lambda chunk: partial(_row_products, of_cells[cell[chunk]], effect))
        squares, blocks = rows.take(by_row).T

        def strip(chosen: slice | Ints) -> Floats:
            values = data.residuals_of(rows.selection[chosen]) + self.term[chosen] @ effect
            return rows.take(data.residuals_times(values.T / size)).T

        GM = _CrossProducts(blocks / size, strip)
        if data.rows_are_stored:  # one pass serves all the strips
            sampled = np.concatenate([np.arange(run.start, run.stop) for _, run, _ in self._runs])
            held = strip(sampled)
            GM = GM._replace(
                strip=lambda run: held[slice(*sampled.searchsorted([run.start, run.stop]))]
            )
        return self._t_and_square((data.ss(basis) - form.entries @ squares) / size, GM)
