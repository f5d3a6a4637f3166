"""The batches of a design, in coordinates that make the largest one's covariance diagonal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ascakit._groups import first_rows
from ascakit._interrupts import interruptibly
from ascakit._linalg import extension, orthonormal, row_squares, symmetric_eigen
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.inference.bayes.batches import batches_of, columns, level_places

_OFF_DIAGONAL = 1e-11
# A batch is kept sparse if it has many levels, and several times as many as all others together.
_MANY_LEVELS, _SEVERAL = 200, 4


def _diagonalise(matrices: Sequence[Floats]) -> tuple[Floats, list[int]]:
    """Find a rotation that makes the covariances of the largest batch, and others, diagonal.

    In a balanced design, that is all of them.
    """
    rotation, chosen, mixed = np.eye(len(matrices[0])), list[int](), 0.0
    for index in sorted(range(len(matrices)), key=lambda i: -matrices[i].shape[1]):
        covariance = matrices[index] @ matrices[index].T
        # Matrices that commute share the eigenvectors of any generic mixture of them.
        mixture = mixed + covariance / np.linalg.norm(covariance) * np.log(index + np.pi)
        vectors = symmetric_eigen(mixture)[1]
        if all(_has_orthogonal_rows(vectors.T @ matrices[i]) for i in [index, *chosen]):
            rotation, chosen, mixed = vectors, [*chosen, index], mixture
    return rotation, chosen


def _has_orthogonal_rows(matrix: Floats) -> bool:
    products = matrix @ matrix.T
    return bool(np.abs(np.triu(products, 1)).max() <= _OFF_DIAGONAL * products.max())


def _with_orthonormal_rows(matrix: Floats) -> Floats:
    cost = 10 * len(matrix) * matrix.size
    left, _, right = interruptibly(lambda: np.linalg.svd(matrix, full_matrices=False), cost)
    return np.asarray(left @ right)


class Layout:
    """The batches of a design, in orthonormal coordinates of the space that they span.

    With many subjects, the matrices are SciPy's sparse arrays.

    Attributes
    ----------
    batches : list of Batch
        The intercept, then the terms.
    basis : matrix
        Cells x rank. With its rows repeated for the samples, it is orthonormal.
    parts : list of matrices
        For each batch, rank x effects: the coordinates of each effect's column.
    design_matrix : matrix
        Those side by side: the design matrix Z of all effects.
    whitened : matrix
        Rank x effects, with orthonormal rows. Errors that are drawn through it do not depend on
        how rounding oriented the basis, so a seed gives the same draws in any units.
    owner : ndarray
        The batch of each effect.
    diagonal : list of int
        The batches whose covariance is diagonal in these coordinates, the largest first.
    spectra : ndarray
        Batches x rank: those diagonals for an SD of 1, and zeros for the other batches.
    """

    basis: Any
    parts: list[Any]
    design_matrix: Any
    whitened: Any
    diagonal: list[int]

    def __init__(self, design: Design) -> None:
        self.design, self.batches = design, batches_of(design)
        self.sizes = np.array([batch.size for batch in self.batches])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.owner = np.repeat(np.arange(len(self.sizes)), self.sizes)
        # The columns of a batch without slopes are orthogonal, so it is cheap to eliminate.
        self._finest = int(np.argmax([b.size * (not b.term.covariates) for b in self.batches]))
        levels = self.sizes[self._finest]
        if levels > max(_MANY_LEVELS, _SEVERAL * (len(self.owner) - levels)):
            self._lay_out_sparse()
        else:
            self._lay_out_dense()
        rank = self.basis.shape[1]
        self.residual_df: int = len(design) - rank
        self.spectra = np.zeros((len(self.sizes), rank))
        for index in self.diagonal:
            self.spectra[index] = (self.parts[index] ** 2).sum(axis=1)

    def _columns(self, index: int) -> Floats:
        """Return a batch's columns, with a row for each cell that is weighted by its size."""
        term, space = self.batches[index].term, self.design.space
        indicators = columns(self.design, term.factors, term.covariates, first_rows(space.cell))
        return np.asarray(np.sqrt(space.counts)[:, None] * indicators)

    def _lay_out_dense(self) -> None:
        matrices = [self._columns(index) for index in range(len(self.sizes))]
        basis = orthonormal(np.hstack(matrices))
        rotation, self.diagonal = _diagonalise([basis.T @ matrix for matrix in matrices])
        basis = basis @ rotation
        self.basis = basis / np.sqrt(self.design.space.counts)[:, None]
        self.design_matrix = basis.T @ np.hstack(matrices)
        self.parts = [self.design_matrix[:, batch.place] for batch in self.batches]
        self.whitened = _with_orthonormal_rows(self.design_matrix)

    def _lay_out_sparse(self) -> None:
        """Give each level of the finest batch a coordinate, and add what the other batches span."""
        from scipy import sparse

        space, finest = self.design.space, self._finest
        level = level_places(self.design, self.batches[finest].term.factors)[first_rows(space.cell)]
        weights, lengths = np.sqrt(space.counts), np.sqrt(np.bincount(level, space.counts))
        z: Any = sparse.csr_array((weights / lengths[level], (np.arange(len(level)), level)))
        matrices = [self._columns(index) for index in range(len(self.sizes)) if index != finest]
        added = extension(z, orthonormal(np.hstack(matrices)))
        basis = sparse.hstack([z, sparse.csr_array(added)], format="csr")
        self.basis, self.diagonal = sparse.diags_array(1 / weights) @ basis, [finest]
        self.parts = [basis.T @ matrix for matrix in matrices]
        inner = _with_orthonormal_rows(np.hstack(self.parts)[len(lengths) :])
        self.whitened = sparse.block_diag([sparse.eye_array(len(lengths)), inner], format="csr")
        self.parts.insert(finest, sparse.diags_array(lengths, shape=(basis.shape[1], len(lengths))))
        self.design_matrix = sparse.hstack([sparse.csr_array(p) for p in self.parts], format="csr")

    def least_squares(self, coordinates: Floats) -> Floats:
        """Return responses x effects classical estimates, NaN in terms that are not estimable.

        The finest batch is absorbed first. The other effects must give the rest, and leave
        every batch clear of its margins.
        """
        from scipy.linalg import block_diag

        finest, z = self.batches[self._finest], self.parts[self._finest]
        others = [batch for batch in self.batches if batch is not finest]
        augmented = np.hstack([*(part for part in self.parts if part is not z), coordinates.T])
        width = len(self.owner) - finest.size
        absorbed = (z.T @ augmented) / (z**2).sum(axis=0)[:, None]
        constraints = block_diag(*(b.margins.T for b in others), np.empty((0, len(coordinates))))
        rows = [augmented - z @ absorbed, finest.margins.T @ absorbed, constraints]
        system, target = np.split(np.vstack(rows), [width], axis=1)
        inverse = interruptibly(lambda: np.linalg.pinv(system, 1e-8), 10 * width * system.size)
        # The last columns span the null space.
        solution = np.hstack([inverse @ target, np.eye(width) - inverse @ system])
        rest = np.pad(absorbed[:, width:], [(0, 0), (0, width)]) - absorbed[:, :width] @ solution
        effects = np.insert(solution, [finest.place.start], rest, axis=0)
        aliased = np.add.reduceat(row_squares(effects[:, len(coordinates) :]), self.starts) > 1e-9
        return np.where(aliased[self.owner], np.nan, effects[:, : len(coordinates)].T)
