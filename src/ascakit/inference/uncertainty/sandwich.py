"""The cluster-robust variance of an effect, with the sampling units as clusters.

It is the bias-reduced linearisation (CR2) of Bell and McCaffrey (2002), which for groups of
independent samples is Welch's variance, and for paired ones that of the paired t test.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ascakit._groups import group_sums, spans
from ascakit._linalg import column_squares, row_squares, without
from ascakit._types import Floats
from ascakit.inference.uncertainty.effect_estimator import EffectEstimator
from ascakit.inference.uncertainty.unit_blocks import UnitBlocks

_BLOCK_ENTRIES = 1 << 18


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The variance of the effect at each sample's level, samples x columns, and its df."""

    variance: Floats
    df: Floats

    @classmethod
    def of(cls, estimator: EffectEstimator, whitened: Floats) -> Self:
        """Compute the sum over units of (w' (I - H)^(-1/2) e)², for weights w and residuals e.

        H is the unit's block of the hat matrix. Where its leverage is 1, as in a cell with one
        sample, a unit shows no residual and takes the pooled variance.
        """
        unit, basis, spread = estimator.units.of_sample, estimator.basis, estimator.spread
        residual_maker, residuals = UnitBlocks.of(basis, unit, -1), without(basis, whitened)
        adjusted = residual_maker.power(-0.5, estimator.weights)
        seen = residual_maker.power(0, estimator.weights)
        unseen, pooled_df = estimator.weights - seen, max(len(basis) - basis.shape[1], 1)

        def squares(parts: Floats) -> Floats:
            return row_squares(spread @ np.asarray(np.linalg.qr(parts, mode="r")).T)

        own = [squares(group_sums(adjusted * e[:, None], unit)) for e in residuals.T]
        borrowed = np.outer(squares(unseen), column_squares(residuals) / pooled_df)
        df = _satterthwaite(estimator, adjusted, seen, pooled_df)
        return cls(np.column_stack(own) + borrowed, df[:, None])


def _satterthwaite(
    estimator: EffectEstimator, adjusted: Floats, seen: Floats, pooled_df: int
) -> Floats:
    """Return (sum v)² / sum (v² / (1 - h)), for each unit's share v of the working variance.

    A unit of leverage h has 1 - h degrees of freedom, so a group of n has n - 1.
    """
    unit, spread = estimator.units.of_sample, estimator.spread
    lengths = np.sqrt(row_squares(spread))[:, None]
    # A covariate has a level for each sample, but they lie in few directions.
    rounded = (spread / np.where(lengths > 0, lengths, 1)).round(9)
    directions, of_sample = np.unique(rounded, axis=0, return_inverse=True)
    df = np.full(len(directions), float(pooled_df))
    for part in spans(len(directions), max(_BLOCK_ENTRIES // len(unit), 1)):
        along = directions[part].T
        total = column_squares(estimator.weights @ along)
        shares, raised = (group_sums((w @ along) ** 2, unit) for w in (seen, adjusted))
        squares = (shares * raised).sum(axis=0) + (total - shares.sum(axis=0)) ** 2 / pooled_df
        np.divide(total**2, squares, out=df[part], where=squares > 0)
    return np.asarray(df[of_sample.ravel()].clip(1, pooled_df))
