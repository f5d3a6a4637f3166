"""Each variable's own statistic for a term, in the data and under shuffles and sign flips.

A variable's share is its partial eta squared, ``SS / (SS + error SS)``, which rises with its F. The
error SS is weighted to allow for unequal variances (heteroscedasticity). With moderation, it gains
the prior's sum of squares ``d0 s0²``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ascakit._groups import spans
from ascakit._linalg import orthonormal, row_squares
from ascakit._structured import Matrix, dense
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats, Ints
from ascakit.inference.resampling.compression import CellBasis
from ascakit.inference.resampling.hypothesis import Hypothesis

# A batch of draws for this many variables stays in the cache.
CHUNK_WIDTH = 256


def _error_weights(hypothesis: Hypothesis) -> Floats:
    """Return each cell's weight on its squared residuals, ``g / (1 - h) * residual df / df``.

    h is the leverage in the model, and g that in the term. As in the HC2 estimator, the weighted
    error then matches the term's null sum of squares even if the cells' variances differ. The g of
    cells with h = 1 is shared among all residuals.
    """
    space = hypothesis.space
    term_leverage, one_minus_h = row_squares(space.basis @ hypothesis.basis), 1 - space.leverages
    replicated = one_minus_h > NEGLIGIBLE
    unreplicated = space.counts @ (term_leverage * ~replicated) / space.residual_df
    weights = term_leverage * replicated / np.maximum(one_minus_h, NEGLIGIBLE) + unreplicated
    return np.asarray(weights * space.residual_df / hypothesis.df)


def observed_shares(
    hypothesis: Hypothesis,
    values: Floats,
    least_variances: Floats | float = 0,
    prior_ss: Floats | float = 0,
) -> Floats:
    """Return each variable's share, for a table or a stack of them."""
    basis = dense(hypothesis.space.row_basis)
    coordinates = basis.T @ values
    ss = np.square(hypothesis.basis.T @ coordinates).sum(axis=-2)
    squares = np.square(values - basis @ coordinates)
    error = _error_weights(hypothesis)[hypothesis.space.cell] @ squares
    error = np.maximum(error, hypothesis.space.residual_df * least_variances)
    return np.asarray(ss / np.maximum(ss + error + prior_ss, NEGLIGIBLE))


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
    def of(cls, hypothesis: Hypothesis, permuted: Matrix) -> Self:
        """Prepare for data whose part in the model lies within the `permuted` coordinates."""
        space, weights = hypothesis.space, _error_weights(hypothesis)[:, None]
        root = np.sqrt(space.counts)[:, None]
        model, term = root * dense(space.basis @ permuted), space.basis @ hypothesis.basis
        # What the fit takes from the weighted sum of squares is a form of low rank.
        span = orthonormal(np.hstack([model, weights * model]))
        weighted, tested = span.T @ (weights * span), span.T @ (root * term)
        annihilator = np.eye(len(weighted)) - (span.T @ model) @ (model.T @ span)
        form = annihilator @ weighted @ annihilator - weighted + tested @ tested.T
        values, axes = np.linalg.eigh(form)
        needed = np.abs(values) > NEGLIGIBLE
        basis = CellBasis(np.hstack([dense(term), span @ axes[:, needed] / root]), space.cell)
        corrections = np.pad(values[needed], (hypothesis.df, 0))
        return cls(basis, hypothesis.df, corrections, CellBasis(weights, space.cell))

    def stretched(self, sds: Floats) -> Self:
        """Multiply whatever lands in a cell by that cell's relative SD."""
        basis, weights = self.basis, self.weights
        return replace(
            self,
            basis=CellBasis(basis.columns * sds[:, None], basis.cell),
            weights=CellBasis(weights.columns * np.square(sds)[:, None], weights.cell),
        )

    def _from_sums(self, sums: Floats, weighted_total: Floats, out: Floats) -> None:
        squares = np.square(sums, out=sums)
        ss = squares[:, 0] if self.df == 1 else squares[:, : self.df].sum(axis=1)
        denominator = self.corrections @ squares
        denominator += weighted_total
        np.divide(ss, np.maximum(denominator, NEGLIGIBLE, out=denominator), out=out)

    def _chunks(
        self, values: Floats, prior_ss: Floats | float
    ) -> list[tuple[slice, Floats, Floats]]:
        """Cut the variables into chunks, each with its weighted sums of squares as they stand."""
        weights = self.weights.columns[self.basis.cell, 0]
        totals = weights @ np.square(values) + prior_ss
        return [(part, values[:, part], totals[part]) for part in spans(len(totals), CHUNK_WIDTH)]

    def shuffler(self, values: Floats, prior_ss: Floats | float = 0) -> Callable[[Ints], Floats]:
        """Return the map from permutations to draws x variables."""
        chunks = self._chunks(values, prior_ss)
        squares = np.square(values) if np.ptp(self.weights.columns) > NEGLIGIBLE else None

        def shuffled(moves: Ints) -> Floats:
            sums, shares = self.basis.multiplier(moves), np.empty((len(moves), values.shape[1]))
            moved = None if squares is None else self.weights.times(moves, squares)[:, 0] + prior_ss
            for columns, chunk, total in chunks:
                weighted_total = total if moved is None else moved[:, columns]
                self._from_sums(sums(chunk), weighted_total, shares[:, columns])
            return shares

        return shuffled

    def flipper(self, values: Floats, prior_ss: Floats | float = 0) -> Callable[[Floats], Floats]:
        """Return the map from the rows' signs to draws x variables."""
        chunks = self._chunks(values, prior_ss)

        def flipped(signs: Floats) -> Floats:
            sums, shares = self.basis.flipper(signs), np.empty((len(signs), values.shape[1]))
            for columns, chunk, total in chunks:
                self._from_sums(sums(chunk), total, shares[:, columns])
            return shares

        return flipped
