"""Level scores from units that were left out, with t intervals.

It is the bias-reduced linearisation (CR2) of Bell and McCaffrey (2002), which for groups of
independent samples is Welch's variance, and for paired ones that of the paired t test.
"""

from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ascakit._checks import listing
from ascakit._groups import group_sums, spans
from ascakit._linalg import column_squares, row_squares, without
from ascakit._progress import ProgressOption
from ascakit._types import Floats, Ints
from ascakit.factorize.components import Components
from ascakit.factorize.effect_model import EffectModel
from ascakit.inference.uncertainty.cross_fitting import CrossFitting
from ascakit.inference.uncertainty.effect_estimator import EffectEstimator
from ascakit.inference.uncertainty.refitting import fixed_basis
from ascakit.inference.uncertainty.shared_training import shared_deviations
from ascakit.inference.uncertainty.unit_blocks import UnitBlocks
from ascakit.preprocess.pipeline import FittedPipeline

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


@dataclass(frozen=True, eq=False)
class AxisByAxis(CrossFitting):
    """Cross-fitting in which each component stands on its own."""

    @classmethod
    def of(cls, model: EffectModel, whole: Components) -> Self:
        """Prepare for the components of a model. A sample with no values counts as absent."""
        terms, loadings = model.design.resolve(whole.term), whole.loadings.to_numpy()
        missing_mask = model.responses.missing_mask
        if missing_mask is not None and not (measured := ~missing_mask.all(axis=1)).all():
            with suppress(ValueError):  # they fill a cell, so they stay as missing values
                rest, basis = model.refit(measured), fixed_basis(model.design)
                estimator = EffectEstimator.of(rest, terms)
                spread = basis @ np.linalg.lstsq(basis[measured], estimator.spread, rcond=None)[0]
                return cls(rest, whole.term, loadings, replace(estimator, spread=spread))
        return cls(model, whole.term, loadings, EffectEstimator.of(model, terms))

    def _aligned(self, loadings: Floats) -> Floats:
        """Match the signs alone.

        The left-out units helped to choose the model's axes within their span. Rotating to those
        would stretch the first component's scores again, and squeeze the next ones'.
        """
        return loadings * np.where((loadings * self.loadings).sum(axis=0) < 0, -1, 1)

    def _if_no_refit(self, out: Ints, error: ValueError) -> tuple[FittedPipeline, Floats]:
        """Estimate as much of the effect as the other rows show, as when a cell has none."""
        model, cell = self.model, self._cell
        rows = np.arange(len(cell))
        train = np.delete(rows, out)
        # Copies of training rows stand in for the others, so that a scaling sees the whole design.
        donor = np.full(cell.max() + 1, train[0])
        donor[cell[train]] = train
        rows[out] = donor[cell[out]]
        try:
            preprocessing = model.pipeline.fit(model.responses.take(rows), model.design)[0]
        except ValueError as cause:
            raise ValueError(
                "Scores rest on samples that are left out, and without the samples "
                f"{listing(model.samples[out])} too few remain to scale by. Use scale='auto'. "
                f"The preprocessing said: {cause}"
            ) from error
        core = self.estimator.core_from(train, self.preprocessed(preprocessing))
        axes = np.linalg.svd(core, full_matrices=False)[2]
        return preprocessing, axes[: self.loadings.shape[1]].T


@dataclass(frozen=True, eq=False)
class ScoreIntervals:
    """Each sample's level score, and its margin of error: samples x components."""

    scores: Floats
    margins: Floats
    n_folds: int

    @classmethod
    def of(
        cls,
        model: EffectModel,
        whole: Components,
        confidence: float,
        progress: ProgressOption,
        executor: Executor | None,
    ) -> Self:
        """Cross-fit the components `whole` of a model."""
        from scipy.special import stdtrit

        fitting = AxisByAxis.of(model, whole)
        estimator = fitting.estimator
        fitted = fitting.run(estimator.units.balanced_folds(), progress, executor)
        own = Sandwich.of(estimator, fitted.whitened)
        shared = shared_deviations(fitting, fitted, own.variance, own.df)
        t = np.asarray(stdtrit(own.df, (1 + confidence) / 2), float)
        margins = t * np.sqrt(own.variance + shared**2)
        return cls(estimator.spread @ fitted.core, margins, fitted.n_folds)
