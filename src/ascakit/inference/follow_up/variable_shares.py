"""Each variable's share ``SS / (SS + weighted error SS)``, in the data and in null draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ascakit._groups import spans
from ascakit._linalg import orthonormal, row_squares
from ascakit._types import Floats, Ints
from ascakit.inference.resampling.compression import CellBasis
from ascakit.inference.resampling.hypothesis import Hypothesis

NEGLIGIBLE = 1e-9
# A batch of draws for this many variables stays in the cache.
BLOCK_WIDTH = 512


def _error_weights(hypothesis: Hypothesis) -> Floats:
    """Weigh each cell's squared residuals by how much of its noise reaches the term.

    The weighted error then suits the term's sum of squares even if noise differs between cells.
    """
    space = hypothesis.space
    own, left = row_squares(space.basis @ hypothesis.basis), 1 - space.leverages
    replicated = left > NEGLIGIBLE
    unreplicated = space.counts @ (own * ~replicated) / space.residual_df
    weights = own * replicated / np.maximum(left, NEGLIGIBLE) + unreplicated
    return np.asarray(weights * space.residual_df / hypothesis.df)


def observed_shares(
    hypothesis: Hypothesis, values: Floats, least_variances: Floats | float = 0
) -> Floats:
    """Return each variable's statistic, for a table or a stack of them."""
    basis = np.asarray(hypothesis.space.row_basis)
    coordinates = basis.T @ values
    ss = np.square(hypothesis.basis.T @ coordinates).sum(axis=-2)
    squares = np.square(values - basis @ coordinates)
    error = _error_weights(hypothesis)[hypothesis.space.cell] @ squares
    error = np.maximum(error, hypothesis.space.residual_df * least_variances)
    return np.asarray(ss / np.maximum(ss + error, NEGLIGIBLE))


@dataclass(frozen=True, eq=False)
class Shares:
    """Computes the shares of a draw from a few sums of each variable's rows.

    The squares of the first `df` sums along `basis` make the numerator. The denominator is the
    sum of squares under `weights`, plus the squares of all sums times `corrections`.
    """

    basis: CellBasis
    df: int
    corrections: Floats
    weights: CellBasis

    @classmethod
    def of(cls, hypothesis: Hypothesis, movable: Floats) -> Self:
        """Prepare for data that have no part in the model outside the movable coordinates."""
        space, weights = hypothesis.space, _error_weights(hypothesis)[:, None]
        root = np.sqrt(space.counts)[:, None]
        model, term = root * (space.basis @ movable), space.basis @ hypothesis.basis
        # What the fit takes from the weighted sum of squares is a form of low rank.
        span = orthonormal(np.hstack([model, weights * model]))
        weighted, tested = span.T @ (weights * span), span.T @ (root * term)
        left = np.eye(len(weighted)) - (span.T @ model) @ (model.T @ span)
        values, axes = np.linalg.eigh(left @ weighted @ left - weighted + tested @ tested.T)
        needed = np.abs(values) > NEGLIGIBLE
        basis = CellBasis(np.hstack([term, span @ axes[:, needed] / root]), space.cell)
        corrections = np.pad(values[needed], (hypothesis.df, 0))
        return cls(basis, hypothesis.df, corrections, CellBasis(weights, space.cell))

    def stretched(self, levels: Floats) -> Self:
        """Multiply whatever lands in a cell by that cell's noise level."""
        basis, weights = self.basis, self.weights
        return replace(
            self,
            basis=replace(basis, columns=basis.columns * levels[:, None]),
            weights=replace(weights, columns=weights.columns * np.square(levels)[:, None]),
        )

    def _from_sums(self, sums: Floats, weighted_total: Floats, out: Floats) -> None:
        squares = np.square(sums, out=sums)
        ss = squares[:, 0] if self.df == 1 else squares[:, : self.df].sum(axis=1)
        whole = self.corrections @ squares
        whole += weighted_total
        np.divide(ss, np.maximum(whole, NEGLIGIBLE, out=whole), out=out)

    def _blocks(self, values: Floats) -> list[tuple[slice, Floats, Floats]]:
        """Cut the variables into blocks, each with its weighted sums of squares as they stand."""
        weights = self.weights.columns[self.basis.cell, 0]
        blocks = ((part, values[:, part]) for part in spans(values.shape[1], BLOCK_WIDTH))
        return [(part, block, weights @ np.square(block)) for part, block in blocks]

    def shuffler(self, values: Floats) -> Callable[[Ints], Floats]:
        """Return the map from permutations to draws x variables."""
        blocks = self._blocks(values)
        squares = np.square(values) if np.ptp(self.weights.columns) > NEGLIGIBLE else None

        def shuffled(moves: Ints) -> Floats:
            sums, shares = self.basis.multiplier(moves), np.empty((len(moves), values.shape[1]))
            moved = None if squares is None else self.weights.times(moves, squares)[:, 0]
            for part, block, total in blocks:
                own = total if moved is None else moved[:, part]
                self._from_sums(sums(block), own, shares[:, part])
            return shares

        return shuffled

    def flipper(self, values: Floats) -> Callable[[Floats], Floats]:
        """Return the map from the rows' signs to draws x variables."""
        blocks = self._blocks(values)
        columns = np.ascontiguousarray(self.basis.columns[self.basis.cell].T)

        def flipped(signs: Floats) -> Floats:
            signed = (signs[:, None, :] * columns).reshape(-1, len(values))
            shares = np.empty((len(signs), values.shape[1]))
            for part, block, total in blocks:
                sums = (signed @ block).reshape(len(signs), len(columns), -1)
                self._from_sums(sums, total, shares[:, part])
            return shares

        return flipped
