"""The robust test's sign flips from the pairs of rows, a tile of pairs at a time.

A quicker route to the T* of `studentised.py`, which is a quadratic form in the signs. A tile of its
coefficients is made from low-rank factors, used for all the draws of a pass, and dropped. Only
tiles above the diagonal are made.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from ascakit._structured import Matrix, Structured, dense, recompressed, tile_of
from ascakit._types import Floats, Ints
from ascakit.inference.resampling.passes import SignBits, SignFlipKernel
from ascakit.inference.resampling.robust.form import ZeroDiagonalForm
from ascakit.inference.resampling.robust.rows import Rows
from ascakit.inference.resampling.robust.unit_rows import UnitRows
from ascakit.inference.resampling.shuffling import Shared
from ascakit.inference.resampling.unit_data import UnitData

_TILE_ROWS, _CLUSTERED_TILE_ROWS, _WIDTH_PER_HEIGHT = 128, 256, 4
_MOST_THIN_DF = 64
_MOST_DRAWS, _EXPANDED_DRAWS, _CACHED_SIGNS = 10_000, 256, 1 << 17
_ABOVE_DIAGONAL = np.triu(np.ones((_CLUSTERED_TILE_ROWS, _CLUSTERED_TILE_ROWS)), 1)


@dataclass(frozen=True, eq=False)
class _Run:
    """Consecutive clusters. `edges` holds the first row of each, and the end of the last."""

    clusters: slice
    edges: Ints

    @cached_property
    def rows(self) -> slice:
        return slice(int(self.edges[0]), int(self.edges[-1]))

    @cached_property
    def adder(self) -> Any:
        from scipy.sparse import csr_array

        n_rows = self.rows.stop - self.rows.start
        parts = np.ones(n_rows), np.arange(n_rows), self.edges - self.edges[0]
        return csr_array(parts, shape=(len(self.edges) - 1, n_rows))


@dataclass(frozen=True, eq=False)
class _Tile:
    """The pairs of one run of clusters with another, which starts with the first or after it."""

    down: _Run
    across: _Run

    def product(self, left: Floats) -> Floats:
        """Return this tile of ``left @ left.T``."""
        return np.asarray(left[self.down.rows] @ left[self.across.rows].T)

    def of(self, matrix: Matrix) -> Floats:
        """Return this tile of a rows x rows matrix."""
        return tile_of(matrix, self.down.rows, self.across.rows)

    def symmetric_product(self, left: Floats, right: Floats) -> Floats:
        """Return this tile of ``left @ right.T + right @ left.T``."""
        down, across = self.down.rows, self.across.rows
        first = np.concatenate([left[down], right[down]], axis=1)
        return first @ np.concatenate([right[across], left[across]], axis=1).T

    def by_cluster(self, matrix: Floats) -> Floats:
        """Add up the pairs of rows for each pair of clusters."""
        starts = self.across.edges[:-1] - self.across.edges[0]
        return np.add.reduceat(self.down.adder @ matrix, starts, axis=1)

    def clear_repeats(self, matrix: Floats) -> None:
        """Set to zero the pairs of clusters on and below the diagonal."""
        if self.down.clusters.start == self.across.clusters.start:
            size = len(matrix)
            matrix[:, :size] *= _ABOVE_DIAGONAL[:size, :size]


def _tiles(rows: Rows) -> list[_Tile]:
    """Cut the pairs of clusters above the diagonal into tiles."""
    edges = np.append(rows.starts, len(rows.cluster))
    height = _CLUSTERED_TILE_ROWS if rows.clustered else _TILE_ROWS
    cuts = [*dict.fromkeys(rows.cluster[::height].tolist()), rows.n_clusters]

    def run(start: int, stop: int) -> _Run:
        return _Run(slice(start, stop), edges[start : stop + 1])

    strips, tiles = [run(*ends) for ends in pairwise(cuts)], []
    for first in range(0, len(strips), _WIDTH_PER_HEIGHT):
        last = min(first + _WIDTH_PER_HEIGHT, len(strips))
        whole = run(cuts[first], cuts[last])
        tiles += [_Tile(strip, whole) for strip in strips[: first + 1]]
        tiles += [_Tile(strips[k], run(cuts[k], cuts[last])) for k in range(first + 1, last)]
    return tiles


class _HeldProducts:
    """The inner products of rows, given those of the units."""

    def __init__(self, rows: Rows, gram: Matrix) -> None:
        self._gram = rows.take_both(gram)
        self.g_blocks: Floats = self._gram[rows.pairs[:2]]

    def of(self, tile: _Tile) -> Floats:
        return tile.of(self._gram)


class _RowProducts:
    """The inner products of rows, given the units' values, which are never copied whole."""

    def __init__(self, rows: Rows, values: Floats) -> None:
        self._selection, self._values = rows.selection, values
        self._in_order = isinstance(rows, UnitRows) and np.array_equal(
            rows.selection, np.arange(len(values))
        )
        self.g_blocks = rows.gram_blocks_of_units(values)

    def _take(self, run: _Run) -> Floats:
        if self._in_order:
            return self._values[run.rows]
        part = self._selection[run.rows]
        return np.asarray(self._values[part] if part.ndim == 1 else part @ self._values)

    def of(self, tile: _Tile) -> Floats:
        return self._take(tile.down) @ self._take(tile.across).T


_Products = _HeldProducts | _RowProducts


def _projector_tiles(basis: Matrix) -> Callable[[_Tile], Floats]:
    """Return what makes the tiles of the projector on a basis of any width."""
    if not isinstance(basis, Structured):
        return lambda tile: tile.product(basis)
    projector = recompressed(basis @ basis.T)
    return lambda tile: tile.of(projector)


def _sandwich_change(projector: Matrix, entries: Floats) -> Matrix:
    """Return ``V - R V R`` for a diagonal V and the `projector` ``I - R``."""
    weighted = projector * entries
    return recompressed(weighted + weighted.T - weighted @ projector)


class _Term:
    """One term's coefficients of the pairs: ``A_ij W_ij / sqrt(R_ii R_jj)``.

    With `partners` U, G is the `shared` inner products plus ``B U' + U B'``, for the term's basis
    B. Without, G is the `shared` ones as they stand, and B may be of any width.
    """

    def __init__(self, form: ZeroDiagonalForm, shared: _Products, partners: Floats | None) -> None:
        rows, self.shared, self._clustered = form.rows, shared, form.rows.clustered
        r_diagonal = rows.r_diagonal
        self._projector = _projector_tiles(rows.term) if partners is None else None
        if partners is None:
            term = partners = np.empty((len(r_diagonal), 0))
        else:
            term = dense(rows.term)
        self.g_blocks = shared.g_blocks + rows.symmetric_product(term, partners)
        entries = form.entries, rows.solve(self.g_blocks)
        # A and W each add ``P U' + U P'``, with the same P. A wide N is handled apart.
        self._bases, self._of_a, self._of_w = term, 0.5 * term, partners
        self._sandwich_changes: list[Matrix] = []
        if (projector := rows.wide_nuisance_projector()) is not None:
            self._sandwich_changes = [_sandwich_change(projector, part) for part in entries]
        else:
            self._bases = np.hstack([term, dense(rows.nuisance)])
            self._of_a = np.hstack([self._of_a, rows.low_rank_factor(entries[0])])
            self._of_w = np.hstack([partners, rows.low_rank_factor(entries[1])])
        self._weights = rows.cluster_means(r_diagonal) ** -0.5

    def coefficients(self, tile: _Tile, shared: Floats) -> Floats:
        """Return the tile's coefficient for each pair of clusters, given its shared products."""
        A = tile.symmetric_product(self._bases, self._of_a)
        if self._projector is not None:
            A += self._projector(tile)
        coefficients = tile.symmetric_product(self._bases, self._of_w)
        coefficients += shared
        if self._sandwich_changes:
            A += tile.of(self._sandwich_changes[0])
            coefficients += tile.of(self._sandwich_changes[1])
        coefficients *= A
        if self._clustered:
            coefficients = tile.by_cluster(coefficients)
        coefficients *= self._weights[tile.down.clusters, None]
        coefficients *= self._weights[tile.across.clusters]
        tile.clear_repeats(coefficients)
        return coefficients


class _Pass:
    """Goes over the tiles once for all the terms that have the same rows."""

    def __init__(self, rows: Rows) -> None:
        self._tiles = _tiles(rows)
        self.terms: list[_Term] = []

    def __call__(self, signs: SignBits) -> dict[_Term, Floats]:
        totals = {term: np.zeros(signs.n_draws) for term in self.terms}
        sources = {term.shared for term in self.terms}
        for tile in self._tiles:
            products = {source: source.of(tile) for source in sources}
            coefficients = {t: t.coefficients(tile, products[t.shared]) for t in self.terms}
            for draws, some in signs.in_parts(_EXPANDED_DRAWS):
                down, across = (
                    some.expanded(tile.down.clusters),
                    some.expanded(tile.across.clusters),
                )
                for term, matrix in coefficients.items():
                    totals[term][draws] += 2 * np.einsum("ij,ij->j", matrix @ across, down)
        return totals


def _term(
    form: ZeroDiagonalForm, units: UnitData, basis: Matrix, damping: float, shared: Shared
) -> _Term:
    """Share the residuals' products with other terms, if this one's fit has a low rank."""
    rows, data = form.rows, units.data
    if units.correction is not None or basis.shape[1] > _MOST_THIN_DF:
        damped_basis = np.sqrt(damping) * basis
        if units.uses_gram:
            return _Term(form, _HeldProducts(rows, units.gram(damped_basis)), None)
        return _Term(form, _RowProducts(rows, data.table.reduced(damped_basis)), None)
    if (key := ("residual products", data, rows.key)) not in shared:
        shared[key] = (
            _HeldProducts(rows, data.residual_gram)
            if data.wide
            else _RowProducts(rows, data.table.residuals)
        )
    partners = damping * rows.take(data.fit_by_residuals(basis).T)
    partners += rows.term @ (0.5 * damping**2 * data.fit_gram(basis))
    return _Term(form, shared[key], partners)


def tile_kernel(
    form: ZeroDiagonalForm, units: UnitData, basis: Matrix, damping: float, shared: Shared
) -> SignFlipKernel:
    """Prepare the flips of the term with this basis. A draw costs a step for each pair."""
    term = _term(form, units, basis, damping, shared)
    if (key := ("tiles", form.rows.key)) not in shared:
        shared[key] = _Pass(form.rows)
    shared[key].terms.append(term)
    # A single tile is quickly made again, so its signs had better stay in the cache.
    n_rows = form.rows.selection.shape[0]
    per_pass = _CACHED_SIGNS // n_rows if n_rows <= _TILE_ROWS else _MOST_DRAWS
    return SignFlipKernel(term.g_blocks, shared[key], itemgetter(term), per_pass)
