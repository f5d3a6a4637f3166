"""The rows that the robust test works on: independent units, or contrasts within subjects.

With orthonormal bases B of the term and N of the nuisance terms, ``H = B B'`` and ``R = I - N N'``.
Errors with the block-diagonal covariance V leave residuals with the covariance ``R V R``. Solving
for V from the diagonal blocks of that (`Rows.solve`) is what makes the diagonals of A and W zero.
A block-diagonal matrix is held as a flat array of its blocks' *entries*.
"""

from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Self, overload

import numpy as np

from ascakit._groups import combine, first_rows, members_by_size, spans
from ascakit._linalg import extension, row_squares
from ascakit._structured import Matrix, Structured, dense, recompressed, structured
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Bools, Floats, Ints
from ascakit.inference.resampling.hypothesis import Hypothesis, Strata

MOST_PAIRS = 8_000_000
_STALLED, _TOLERANCE, _TOLERABLE = 1e-14, 1e-11, 1e-5
_MOST_STEPS = 2000
_CHUNK_ENTRIES, _LEAST_COLUMNS = 1 << 17, 16


def _ranges(counts: Ints) -> tuple[Ints, Ints]:
    """Concatenate each ``arange(count)``. Return the index of the count, and the range."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _contrasts_within(cluster: Ints) -> tuple[Any, Ints]:
    """Return Helmert contrasts within clusters as a sparse matrix, and each one's cluster."""
    from scipy.sparse import csr_array

    sizes = np.bincount(cluster)
    owner, earlier = _ranges(sizes - 1)
    # Each contrast sets one member of a cluster against all before it.
    contrast, member = _ranges(earlier + 2)
    last = earlier[contrast] + 1
    weights = np.where(member < last, 1, -last) / np.sqrt(last * (last + 1))
    units = np.argsort(cluster, kind="stable")[(np.cumsum(sizes) - sizes)[owner[contrast]] + member]
    starts = np.r_[0, np.cumsum(earlier + 2)]
    contrasts = csr_array((weights, units, starts), shape=(len(owner), len(cluster)))
    return contrasts, owner


def _times(sparse: Any, matrix: Matrix) -> Matrix:
    return structured(sparse) @ matrix if isinstance(matrix, Structured) else sparse @ matrix


def preconditioner(diagonal: Floats, ridge: float) -> Floats:
    """Return the Jacobi scaling, without which rows of leverage near 1 converge slowly."""
    return np.asarray(1 / np.sqrt(np.maximum(diagonal, max(ridge, NEGLIGIBLE))))


def conjugate_gradients(
    apply: Callable[[Floats], Floats], target: Floats, scaling: Floats, ridge: float
) -> Floats:
    """Solve ``apply(x) = target`` by conjugate gradients, preconditioned by `scaling`.

    x is zero where `scaling` is. SciPy's solver takes longer to set up than a small test takes.
    """
    size, solution = np.abs(target).max() or 1, np.zeros(len(target))
    # The map may be singular. A ridge the size of its rounding keeps it from being indefinite.
    diagonal = ridge + _STALLED * scaling * scaling
    direction = residual = scaling * target / size
    error = residual @ residual
    initial, best = error, (error, solution)
    for _ in range(_MOST_STEPS):
        if error <= _TOLERANCE**2 * initial:
            break
        image = scaling * apply(scaling * direction) + diagonal * direction
        step = error / (direction @ image)
        solution = solution + step * direction
        residual = residual - step * image
        error, earlier = residual @ residual, error
        direction = residual + error / earlier * direction
        best = min(best, (error, solution), key=itemgetter(0))
    # Where some parts are hardly determined, as by a slope for each subject, the steps stall.
    if best[0] > _TOLERABLE**2 * initial:
        raise FloatingPointError("The robust test's equations have no accurate solution.")
    return np.asarray(scaling * best[1] * size)


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows that are sorted into independent clusters.

    Attributes
    ----------
    selection : ndarray or sparse matrix
        The units in the order of the rows; or contrasts within clusters of units.
    cluster : ndarray
        Each row's cluster, rising.
    term, nuisance : ndarray
        The bases B and N.
    subject : ndarray
        For each row, the first unit of its subject; an independent unit is its own.
    """

    selection: Any
    cluster: Ints
    term: Matrix
    nuisance: Matrix
    subject: Ints

    @classmethod
    def in_clusters(cls, cluster: Ints, term: Floats, nuisance: Floats) -> Self:
        """Take the units themselves, given each one's cluster and its row of the two bases."""
        order = np.argsort(cluster, kind="stable")
        return cls(
            order, cluster[order], term[order], nuisance[order], first_rows(cluster)[cluster[order]]
        )

    @classmethod
    def within_clusters(cls, hypothesis: Hypothesis, clusters: Strata) -> Self | None:
        """Take the contrasts within each cluster, or give None if they have too many pairs."""
        space, nuisance = hypothesis.space, hypothesis.nuisance(clusters)
        if np.square(np.bincount(clusters.codes) - 1).sum() > MOST_PAIRS:
            return None
        contrasts, owner = _contrasts_within(clusters.codes)
        term, nuisance = (
            _times(contrasts, (space.basis @ part)[space.cell])
            for part in (hypothesis.basis, nuisance)
        )
        cluster, subject = combine([owner], len(owner)), first_rows(clusters.codes)[owner]
        rows = cls(contrasts, cluster, term, nuisance, subject).with_exact_fits_apart()
        if isinstance(rows.nuisance, Structured):
            # Each subject's own slopes were exact fits, and few directions remain without them.
            remaining = extension(np.empty((len(rows.cluster), 0)), rows.nuisance)
            return replace(rows, nuisance=dense(remaining))
        return rows

    def with_exact_fits_apart(self) -> Self:
        """Isolate what the model fits exactly in a cluster, such as a last visit that it alone has.

        Such a contrast is dropped if the nuisance fits it, and is otherwise a cluster of its own.
        """
        of_nuisance = self.gram_blocks(self.nuisance)
        fitted = of_nuisance + self.term_blocks
        if self.largest_eigenvalues(fitted).max() < 1 - NEGLIGIBLE:
            return self
        axes, eigenvalues = np.empty(len(fitted)), np.empty(len(self.cluster))
        for rows, places in self._by_size:
            shape, identity = (*rows.shape, -1), np.eye(rows.shape[1])
            leverages, vectors = np.linalg.eigh(fitted[places].reshape(shape))
            exact = (vectors * (leverages >= 1 - NEGLIGIBLE)[:, None]) @ vectors.swapaxes(1, 2)
            # R's eigenvalues within the exact fits, and 2 or more for all other contrasts. These
            # differ, and they fix the signs, so that rounding cannot choose the basis.
            within = exact @ (identity - of_nuisance[places].reshape(shape)) @ exact
            others, labels = identity - exact, 2 + np.sqrt(np.arange(len(identity)))
            eigenvalues[rows], vectors = np.linalg.eigh(within + others * labels @ others)
            vectors *= np.copysign(1, labels @ vectors)[:, None]
            axes[places] = vectors.swapaxes(1, 2).reshape(places.shape)
        cluster = np.where(
            eigenvalues > 1.5, self.cluster, self.n_clusters + np.arange(len(eigenvalues))
        )
        order = np.argsort(cluster, kind="stable")
        order = order[eigenvalues[order] > NEGLIGIBLE]
        change = self.block_matrix(axes)[order]
        return replace(
            self,
            selection=change @ self._as_matrix(len(self.cluster)),
            cluster=combine([cluster[order]], len(order)),
            term=_times(change, self.term),
            nuisance=_times(change, self.nuisance),
            subject=self.subject[order],
        )

    @property
    def n_clusters(self) -> int:
        """The number of clusters."""
        return len(self.starts)

    @property
    def clustered(self) -> bool:
        """Whether any cluster has several rows."""
        return bool(self.n_clusters < self.selection.shape[0])

    @property
    def key(self) -> Hashable:
        """Equal for the rows of different terms if they take the same from the units."""
        picked = isinstance(self.selection, np.ndarray)
        parts = [self.selection] if picked else [self.selection.indices, self.selection.data]
        return tuple(part.tobytes() for part in (*parts, self.cluster))

    @overload
    def take(self, matrix: Floats) -> Floats: ...
    @overload
    def take(self, matrix: Structured) -> Matrix: ...
    def take(self, matrix: Matrix) -> Matrix:
        """Turn a matrix with a row for each unit into one with these rows."""
        if isinstance(self.selection, np.ndarray):
            return matrix[self.selection]
        return np.asarray(self.selection @ dense(matrix))

    @overload
    def take_both(self, matrix: Floats) -> Floats: ...
    @overload
    def take_both(self, matrix: Structured) -> Matrix: ...
    def take_both(self, matrix: Matrix) -> Matrix:
        """Turn a symmetric units x units matrix into one with these rows and columns."""
        if isinstance(matrix, Structured) and not isinstance(self.selection, np.ndarray):
            return structured(self.selection) @ matrix @ structured(self.selection).T
        return self.take(self.take(matrix).T)

    def units_in(self, rows: Ints) -> Ints:
        """Return the units that some rows are made of."""
        picked = self.selection[rows]
        return np.asarray(picked if isinstance(picked, np.ndarray) else picked.indices)

    def cluster_means(self, by_row: Floats) -> Floats:
        """Average the last axis over the rows of each cluster."""
        return np.add.reduceat(by_row, self.starts, -1) / self.sizes if self.clustered else by_row

    def on_entries(self, by_row: Bools) -> Bools:
        """Expand a mask of rows to the entries of the diagonal blocks."""
        return by_row[self.pairs[0]] if self.clustered else by_row

    @cached_property
    def starts(self) -> Ints:
        """The first row of each cluster."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def sizes(self) -> Ints:
        """The number of rows in each cluster."""
        return np.bincount(self.cluster)

    @cached_property
    def pairs(self) -> tuple[Ints, Ints, Ints]:
        """The rows and columns of the diagonal blocks' entries, and where each row's begin."""
        partners = self.sizes[self.cluster]
        rows, partner = _ranges(partners)
        return rows, self.starts[self.cluster[rows]] + partner, np.cumsum(partners) - partners

    @cached_property
    def _transposed(self) -> Ints:
        return np.lexsort(self.pairs[:2])

    def _with_transpose(self, entries: Floats) -> Floats:
        return entries + entries[self._transposed]

    def symmetric_product(self, left: Matrix, right: Floats) -> Floats:
        """Return the diagonal blocks of ``left @ right.T + right @ left.T``."""
        return self._with_transpose(self.on_blocks(dense(left), right))

    @cached_property
    def _by_size(self) -> list[tuple[Ints, Ints]]:
        """For the clusters of each size: their rows as clusters x size, and their entries."""
        members, begin = members_by_size(self.cluster), self.pairs[2]
        return [(rows, begin[rows[:, :1]] + np.arange(rows.shape[1] ** 2)) for rows in members]

    def on_blocks(self, left: Floats, right: Floats) -> Floats:
        """Return the diagonal blocks of ``left @ right.T``."""
        entries = np.empty(len(self.pairs[0]))
        for rows, places in self._by_size:
            stack = left.take(rows, axis=0)
            other = stack if right is left else right.take(rows, axis=0)
            entries[places] = (stack @ other.transpose(0, 2, 1)).reshape(places.shape)
        return entries

    def gram_blocks(self, matrix: Matrix) -> Floats:
        """Return the diagonal blocks of ``matrix @ matrix.T``, for a matrix of any width."""
        if not self.clustered:
            return row_squares(matrix)
        if isinstance(matrix, Structured):
            return (matrix @ matrix.T)[self.pairs[:2]]
        return self.on_blocks(matrix, matrix)

    def column_chunks(self, width: int) -> list[slice]:
        """Cut columns into chunks that are small enough to copy for these rows."""
        return spans(width, max(_CHUNK_ENTRIES // self.selection.shape[0], _LEAST_COLUMNS))

    def gram_blocks_of_units(self, values: Floats) -> Floats:
        """Return ``gram_blocks(take(values))``, without a copy of all the values."""
        if isinstance(self.selection, np.ndarray) and not self.clustered:
            return row_squares(values)[self.selection]
        chunks = self.column_chunks(values.shape[1])
        return np.asarray(sum(self.gram_blocks(self.take(values[:, part])) for part in chunks))

    @cached_property
    def _block_pattern(self) -> Any:
        from scipy.sparse import csr_array

        _, columns, begin = self.pairs
        return csr_array((np.ones(len(columns)), columns, np.r_[begin, len(columns)]))

    def block_matrix(self, entries: Floats) -> Any:
        """Return the sparse, block-diagonal matrix of these entries."""
        blocks = copy(self._block_pattern)  # far quicker than a new one, whose indices are checked
        blocks.data = entries
        return blocks

    def among_units(self, entries: Floats, n_units: int) -> Floats:
        """Return the units x units matrix that `take_both` turns into these diagonal blocks."""
        selection = self._as_matrix(n_units)
        return np.asarray((selection.T @ self.block_matrix(entries) @ selection).toarray())

    def _as_matrix(self, n_units: int) -> Any:
        from scipy.sparse import eye_array

        picked = isinstance(self.selection, np.ndarray)
        return eye_array(n_units, format="csr")[self.selection] if picked else self.selection

    def times(self, entries: Floats, matrix: Floats) -> Floats:
        """Multiply the block-diagonal matrix of these entries by a matrix."""
        if not self.clustered:
            return entries[:, None] * matrix
        return np.asarray(self.block_matrix(entries) @ matrix)

    def wide_nuisance_projector(self) -> Matrix | None:
        """Return ``N N'`` if it has a structure that N, as a thin factor, would not use."""
        nuisance = self.nuisance
        return recompressed(nuisance @ nuisance.T) if isinstance(nuisance, Structured) else None

    def low_rank_factor(self, entries: Floats) -> Floats:
        """Return L with ``R V R = V - L N' - N L'``, for the V of these entries."""
        nuisance = self.nuisance
        image = self.times(entries, dense(nuisance))
        return np.asarray(image - nuisance @ (0.5 * (nuisance.T @ image)))

    def sandwich(self, entries: Floats) -> Floats:
        """Return the diagonal blocks of ``R V R``."""
        # Rounding would otherwise grow an asymmetric part, and stall `solve`.
        entries = 0.5 * self._with_transpose(entries)
        return entries - self.symmetric_product(self.low_rank_factor(entries), dense(self.nuisance))

    def solve(self, blocks: Floats, free: Bools | bool = True, ridge: float = 0.0) -> Floats:
        """Find the V for which ``R V R`` has these diagonal blocks, in the free entries.

        A `ridge` shrinks to zero the parts of V that the blocks hardly determine.
        """
        first, second, _ = self.pairs
        # A row that R removes wholly holds only rounding, which no solution could match.
        diagonal = self.r_diagonal
        diagonal = np.where(diagonal > NEGLIGIBLE, diagonal, np.inf)
        scaling = free * preconditioner(diagonal[first] * diagonal[second], ridge)
        # An asymmetric part, from rounding, lies in the null space, where it would be magnified.
        symmetric = 0.5 * self._with_transpose(blocks)
        return conjugate_gradients(self.sandwich, symmetric, scaling, ridge)

    @property
    def r_diagonal(self) -> Floats:
        """The diagonal of R: 1 - leverage in the model without the term."""
        return 1 - row_squares(self.nuisance)

    @property
    def term_blocks(self) -> Floats:
        """The diagonal blocks of H."""
        return self.gram_blocks(self.term)

    @property
    def term_leverages(self) -> Floats:
        """The diagonal of H."""
        return row_squares(self.term)

    @property
    def m_diagonal(self) -> Floats:
        """The diagonal of M: 1 - leverage in the full model."""
        return self.r_diagonal - self.term_leverages

    def largest_eigenvalues(self, entries: Floats) -> Floats:
        """Return the largest eigenvalue of each block of a symmetric block-diagonal matrix."""
        if not self.clustered:
            return entries
        largest = np.empty(self.n_clusters)
        for rows, places in self._by_size:
            blocks = entries[places].reshape(*rows.shape, -1)
            largest[self.cluster[rows[:, 0]]] = np.linalg.eigvalsh(blocks)[:, -1]
        return largest

    def by_cell(self, entries: Floats) -> Floats:
        """Drop the repeats from entries that depend on the design alone. Here there are none."""
        return entries

    def by_row(self, entries: Floats) -> Floats:
        """Undo `by_cell`."""
        return entries
