"""Spans and pseudo-inverses of structured matrices, at a cost that is linear in the subjects.

A subject's intercept, slopes and nested levels involve its own rows alone. So the sparse part S of
``A = S + L R`` is block-diagonal, up to the order of its rows and columns, and its SVD is that of
each block. The low-rank part changes the result in a few directions.
"""

from functools import cached_property
from typing import Any

import numpy as np

from ascakit._groups import combine
from ascakit._structured import (
    Matrix,
    Structured,
    low_rank_product,
    recompressed,
    side_by_side,
    structure_pays,
    structured,
)
from ascakit._tolerances import RANK_TOLERANCE, SAME_VALUE
from ascakit._types import Floats, Ints


def _blocks(sparse: Any) -> tuple[Ints, Ints]:
    """Give each row and each column the number of its diagonal block."""
    from scipy.sparse import coo_array  # slow to import, and often not needed
    from scipy.sparse.csgraph import connected_components

    entries, (n_rows, width) = sparse.tocoo(), sparse.shape
    edges = np.ones(entries.nnz, bool), (entries.row, n_rows + entries.col)
    block = connected_components(coo_array(edges, shape=(n_rows + width,) * 2), directed=False)[1]
    return block[:n_rows].astype(np.intp), block[n_rows:].astype(np.intp)


def has_small_blocks(*matrices: Matrix) -> bool:
    """Tell whether some matrices, side by side, are structured and worth a `BlockSVD`."""
    if not any(isinstance(matrix, Structured) for matrix in matrices):
        return False
    from scipy.sparse import hstack

    sparse = hstack([matrix.sparse for matrix in matrices if isinstance(matrix, Structured)])
    return structure_pays(sparse.shape[1], 4 * int(np.bincount(_blocks(sparse)[1]).max()))


def _sparse_svd(sparse: Any) -> tuple[Any, Floats, Any]:
    """Return the sparse U and V, and the nonzero s, of ``U diag(s) V'``."""
    from scipy.sparse import csr_array, vstack

    sparse = sparse.tocsr()
    blocks = _blocks(sparse)
    sizes = [np.bincount(block, minlength=max(map(np.max, blocks)) + 1) for block in blocks]
    orders = [np.argsort(block, kind="stable") for block in blocks]
    shape = combine(sizes, len(sizes[0]))
    values, sides = [np.empty(0)], [[csr_array((0, length))] for length in sparse.shape]
    for number in np.unique(shape[sizes[0] * sizes[1] > 0]):  # those of one shape are a stack
        alike = np.flatnonzero(shape == number)
        members = [
            order[(size.cumsum() - size)[alike, None] + np.arange(size[alike[0]])]
            for order, size in zip(orders, sizes, strict=True)
        ]
        rows, columns = np.broadcast_arrays(members[0][:, :, None], members[1][:, None])
        stack = np.asarray(sparse[rows.ravel(), columns.ravel()]).reshape(rows.shape)
        U, singular, Vt = np.linalg.svd(stack, full_matrices=False)
        owner, place = np.nonzero(singular > RANK_TOLERANCE)
        values.append(singular[owner, place])
        for side, vectors, indices in zip(sides, (U.swapaxes(1, 2), Vt), members, strict=True):
            starts = indices.shape[1] * np.arange(len(owner) + 1)
            parts = vectors[owner, place].ravel(), indices[owner].ravel(), starts
            side.append(csr_array(parts, shape=(len(owner), side[0].shape[1])))
    left, right = (vstack(side).T.tocsr() for side in sides)
    return left, np.concatenate(values), right


class _Side:
    """The columns' span of ``A = U diag(s) V' + L R``, or for its transpose the rows'.

    It lies in the span of U and E, where E is a basis of what L adds to U. A vector y there that is
    orthogonal to A has ``diag(s) U'y = -V'R' L'y``. So it lies in the span of E and of
    ``U diag(1 / s) V'R'``, and a small SVD finds all of them.

    Attributes
    ----------
    added : ndarray
        E.
    enclosing : ndarray
        U and E side by side.
    excess : ndarray
        The orthonormal coordinates, in that basis, of the vectors y.
    """

    def __init__(self, matrix: Structured, U: Any, singular: Floats, V: Any) -> None:
        def outside(columns: Floats) -> Floats:
            return np.asarray(columns - U @ (U.T @ columns))

        scaled = matrix.left @ np.linalg.qr(matrix.right.T)[1].T
        axes, lengths, _ = np.linalg.svd(outside(outside(scaled)), full_matrices=False)
        self.added: Floats = np.linalg.qr(outside(axes[:, lengths > SAME_VALUE]))[0]
        self.enclosing = side_by_side(structured(U), self.added)
        within = np.linalg.qr(V.T @ matrix.right.T / singular[:, None])[0]
        images = matrix.T @ np.hstack([U @ within, self.added])
        _, sizes, turns = np.linalg.svd(np.linalg.qr(images, mode="r"))
        null = turns[int((sizes > RANK_TOLERANCE).sum()) :].T
        self.excess: Floats = np.vstack([within @ null[: within.shape[1]], null[within.shape[1] :]])

    def projected(self, matrix: Matrix) -> Matrix:
        """Project columns that lie in the enclosing span on that of A."""
        vectors = self.enclosing @ self.excess
        return matrix - low_rank_product(vectors, vectors.T @ matrix)


class BlockSVD:
    """A structured matrix whose columns had length 1 before any projection, factorised."""

    def __init__(self, matrix: Structured) -> None:
        self._matrix = matrix
        self._U, self._singular, self._V = _sparse_svd(matrix.sparse)

    @cached_property
    def columns(self) -> _Side:
        """The columns' span: all of ``enclosing`` but for its ``excess``."""
        return _Side(self._matrix, self._U, self._singular, self._V)

    def pseudo_inverse(self) -> Matrix:
        """Return the Moore-Penrose inverse, by Woodbury's identity for a singular sparse part.

        With E and F for what L and R' add to U and V, ``A x = b`` is solved by
        ``x = S⁺ (b - L z) + F w``, where ``E'L z = E'b`` and ``(I + R S⁺ L) z - R F w = R S⁺ b``.
        Projecting b and x on the spans of the columns and the rows makes that the shortest
        least-squares solution.
        """
        from scipy.sparse import diags_array

        L, R, columns = self._matrix.left, self._matrix.right, self.columns
        rows = _Side(self._matrix.T, self._V, self._singular, self._U)
        inverse = self._V @ diags_array(1 / self._singular) @ self._U.T
        E, F, solved = columns.added, rows.added, inverse @ L
        system = np.block(
            [[E.T @ L, np.zeros((E.shape[1], F.shape[1]))], [np.eye(len(R)) + R @ solved, -R @ F]]
        )
        left, singular, right = np.linalg.svd(system, full_matrices=False)
        rank = system.shape[1] - rows.excess.shape[1]
        solver = (right[:rank].T / singular[:rank]) @ left[:, :rank].T
        solution = Structured(
            inverse, np.hstack([-solved, F]) @ solver, np.vstack([E.T, R @ inverse])
        )
        return recompressed(rows.projected(columns.projected(solution.T).T))
