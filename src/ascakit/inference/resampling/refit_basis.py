"""The directions along which a refit of shuffled data takes its sums of squares."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ascakit._groups import constant_within
from ascakit._linalg import complement, extension, joined, squared_norm
from ascakit._structured import Matrix, dense
from ascakit._types import Floats, Ints
from ascakit.inference.resampling.compression import CellBasis, Gram, Tall, sums_cells
from ascakit.inference.resampling.hypothesis import Hypothesis, Strata
from ascakit.inference.resampling.level_sums import squares_by_pairs, squares_of_rows
from ascakit.inference.resampling.unit_data import UnitData

# Pooling pays from these sizes on; later for a term that could share its draws' products.
_LEAST_ENTRIES, _LEAST_POOLED, _LEAST_POOLED_NUISANCE = 720, 6, 30


@dataclass(frozen=True, eq=False)
class RefitBasis:
    """The part of the model that shuffling moves, as single directions and perhaps a pool.

    The *pool* holds the many contrasts between the levels of one term. They lie all within the
    tested term or all outside it, so only the sum of their squares matters.

    Attributes
    ----------
    permuted : ndarray
        Orthonormal coordinates of the whole.
    single : ndarray
        Those of the single directions: all of `permuted`, unless there is a pool.
    level : ndarray or None
        Each unit's level of the pooled term.
    within : ndarray or None
        The coordinates of what the model fits within those levels.
    """

    permuted: Matrix
    single: Matrix
    level: Ints | None = None
    within: Matrix | None = None

    @property
    def width(self) -> int:
        """The size of a draw's scatter matrix, in which the pool comes last."""
        return int(self.single.shape[1]) + (self.level is not None)

    def weights(self, directions: Matrix) -> Floats:
        """Return the weights that turn a scatter matrix into the SS along some directions."""
        in_single = dense(self.single.T @ directions)
        weights = np.zeros((self.width, self.width))
        weights[: len(in_single), : len(in_single)] = in_single @ in_single.T
        if self.level is not None:
            pooled = self.permuted.shape[1] - len(in_single)
            weights[-1, -1] = round((squared_norm(directions) - squared_norm(in_single)) / pooled)
        return weights

    def scatterer(
        self, hypothesis: Hypothesis, units: UnitData, subspace: Matrix
    ) -> tuple[float, Callable[[Ints], Floats]]:
        """Return the SS of the residuals plus the fit in `subspace`, and their scatter."""
        basis = CellBasis(hypothesis.space.basis @ self.single, hypothesis.space.cell)
        if self.level is None or self.within is None:
            data = units.reduced(subspace)
            return data.ss, partial(data.scatter, basis)
        if units.uses_gram:
            data = Gram(units.gram(subspace))
            squares = squares_by_pairs(dense(data.products), self.level)
        else:
            data = Tall(units.data.table.reduced(subspace))
            squares = squares_of_rows(data.values, self.level)
        between = np.eye(self.width - 1) - self.weights(self.within)[:-1, :-1]

        def scatter(permutations: Ints) -> Floats:
            matrices = np.zeros((len(permutations), self.width, self.width))
            if between.size:
                matrices[:, :-1, :-1] = data.scatter(basis, permutations)
            matrices[:, -1, -1] = squares(permutations) - np.tensordot(
                matrices[:, :-1, :-1], between
            )
            return matrices

        return data.ss, scatter


def refit_basis(hypothesis: Hypothesis, strata: Strata, units: UnitData) -> RefitBasis:
    """Pool the levels of the model's finest term, where that saves work."""
    space, permuted, levels = hypothesis.space, hypothesis.permuted(strata), hypothesis.levels
    unpooled, width = RefitBasis(permuted, permuted), permuted.shape[1]
    if (
        width < _LEAST_POOLED
        or space.n_rows * width < _LEAST_ENTRIES
        or units.data.rows_are_stored
        or (sums_cells(space.n_rows, len(space.counts)) and not units.uses_gram)
    ):
        return unpooled
    level = levels[max(space.spans, key=lambda name: space.spans[name].shape[1])]
    means = space.span(name for name in space.spans if constant_within(levels[name], level))
    if means.shape[1] != int(level.max()) + 1:
        return unpooled
    within = complement(means)
    tested = 2 * hypothesis.df > width and hypothesis.directions is hypothesis.basis
    apart = hypothesis.nuisance() if tested else hypothesis.basis
    single = extension(hypothesis.invariant(strata), joined([within, apart]))
    least = _LEAST_POOLED if tested else _LEAST_POOLED_NUISANCE
    return (
        RefitBasis(permuted, single, level, within)
        if width >= 3 * single.shape[1] + least
        else unpooled
    )
