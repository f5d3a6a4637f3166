"""Level scores from units that were left out, with t intervals.

Their variance is the cluster-robust sandwich estimator CR2 of Bell and McCaffrey (2002), which for
groups of independent samples is Welch's variance, and for paired ones that of the paired t test.
"""

from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ascakit._checks import InputError, listing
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

_CHUNK_ENTRIES = 1 << 18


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
        unit, basis = estimator.units.of_sample, estimator.basis
        residual_maker, residuals = UnitBlocks.of(basis, unit, -1), without(basis, whitened)
        adjusted = residual_maker.power(-0.5, estimator.weights)
        with_residual = residual_maker.power(0, estimator.weights)
        without_residual = estimator.weights - with_residual
        pooled_df = max(len(basis) - basis.shape[1], 1)

        def squares(rows: Floats) -> Floats:
            return row_squares(estimator.effect_basis @ np.asarray(np.linalg.qr(rows, mode="r")).T)

        robust = [squares(group_sums(adjusted * e[:, None], unit)) for e in residuals.T]
        pooled = np.outer(squares(without_residual), column_squares(residuals) / pooled_df)
        df = _satterthwaite(estimator, adjusted, with_residual, pooled_df)
        return cls(np.column_stack(robust) + pooled, df[:, None])


def _satterthwaite(
    estimator: EffectEstimator, adjusted: Floats, with_residual: Floats, pooled_df: int
) -> Floats:
    """Return (sum v)² / sum (v² / (1 - h)), for each unit's share v of the working variance.

    A unit of leverage h has 1 - h degrees of freedom, so a group of n has n - 1.
    """
    unit, effect_basis = estimator.units.of_sample, estimator.effect_basis
    lengths = np.sqrt(row_squares(effect_basis))[:, None]
    # A covariate has a level for each sample, but they lie in few directions.
    rounded = (effect_basis / np.where(lengths > 0, lengths, 1)).round(9)
    directions, of_sample = np.unique(rounded, axis=0, return_inverse=True)
    df = np.full(len(directions), float(pooled_df))
    for chunk in spans(len(directions), max(_CHUNK_ENTRIES // len(unit), 1)):
        along = directions[chunk].T
        total = column_squares(estimator.weights @ along)
        shares, inflated = (group_sums((w @ along) ** 2, unit) for w in (with_residual, adjusted))
        squares = (shares * inflated).sum(axis=0) + (total - shares.sum(axis=0)) ** 2 / pooled_df
        np.divide(total**2, squares, out=df[chunk], where=squares > 0)
    return np.asarray(df[of_sample.ravel()].clip(1, pooled_df))


@dataclass(frozen=True, eq=False)
class AxisByAxis(CrossFitting):
    """Cross-fitting in which each component stands on its own."""

    @classmethod
    def of(cls, model: EffectModel, components: Components) -> Self:
        """Prepare for the components of a model. A sample with no values counts as absent."""
        terms, loadings = model.design.resolve(components.term), components.loadings.to_numpy()
        missing_mask = model.responses.missing_mask
        if missing_mask is not None and not (measured := ~missing_mask.all(axis=1)).all():
            with suppress(ValueError):  # a cell has no others, so they stay as missing values
                rest, basis = model.refit(measured), fixed_basis(model.design)
                estimator = EffectEstimator.of(rest, terms)
                in_basis = np.linalg.lstsq(basis[measured], estimator.effect_basis, rcond=None)[0]
                estimator = replace(estimator, effect_basis=basis @ in_basis)
                return cls(rest, components.term, loadings, estimator)
        return cls(model, components.term, loadings, EffectEstimator.of(model, terms))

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
            raise InputError(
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
        components: Components,
        confidence: float,
        progress: ProgressOption,
        executor: Executor | None,
    ) -> Self:
        """Cross-fit the components of a model."""
        from scipy.special import stdtrit

        fitting = AxisByAxis.of(model, components)
        estimator = fitting.estimator
        fitted = fitting.run(estimator.units.balanced_folds(), progress, executor)
        sandwich = Sandwich.of(estimator, fitted.whitened)
        shared = shared_deviations(fitting, fitted, sandwich.variance, sandwich.df)
        t = np.asarray(stdtrit(sandwich.df, (1 + confidence) / 2), float)
        margins = t * np.sqrt(sandwich.variance + shared**2)
        return cls(estimator.effect_basis @ fitted.core, margins, fitted.n_folds)
