"""Cross-fitting: each unit is projected on loadings that were fitted without it."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._groups import group_sums
from ascakit._linalg import column_squares, without
from ascakit._progress import ProgressOption
from ascakit._repetitions import repeated
from ascakit._types import Floats, Ints
from ascakit.factorize.effect_model import EffectModel
from ascakit.factorize.mixed.layout import RandomTerm
from ascakit.factorize.mixed.model import MixedDesign
from ascakit.inference.uncertainty.effect_estimator import EffectEstimator
from ascakit.inference.uncertainty.refitting import fixed_basis
from ascakit.preprocess.pipeline import FittedPipeline


def _standardised(values: Floats, observed: Floats) -> tuple[Floats, Floats, Floats]:
    """Return centred columns of length 1, zero where missing, and their means and norms."""
    zero_filled = np.nan_to_num(values)
    mean = zero_filled.sum(axis=0) / np.maximum(observed.sum(axis=0), 1)
    centred = observed * (zero_filled - mean)
    norm = np.sqrt(column_squares(centred))
    return centred / np.where(norm > 0, norm, 1), mean, norm


@dataclass(frozen=True, eq=False)
class _MissingWeights:
    """Augmented inverse probability weighting (AIPW) of missing values.

    Imputing from the fit would bring the training samples' errors into the left-out ones, and
    imputing the overall mean would shrink the effect. AIPW does neither. It takes
    ``m + observed / p * (y - m)``, for the observed share p of the variable in that cell and a
    prediction m of y, which cancels over the cell. `weights` is observed / p, and `predicted` is m,
    standardised so that it suits any fold's scaling.
    """

    weights: Floats
    predicted: Floats

    @classmethod
    def of(cls, values: Floats, fixed: Floats, cell: Ints, unit: Ints) -> Self:
        """Take the preprocessed values, a basis of the fixed terms, and each row's cell and unit.

        m is the mixed model's fit plus the deviation of the unit's other rows. An efficient
        estimate is uncorrelated with the differences between the folds' loadings; a cell's plain
        mean is not, as it holds the offsets of just those units that were observed.
        """
        observed = 1.0 - np.isnan(values)
        z, counts = _standardised(values, observed)[0], group_sums(observed, cell)
        random = [RandomTerm(unit)] if unit.max() + 1 < len(unit) else []
        fit = fixed @ MixedDesign(fixed, random).fit(np.where(observed, z, np.nan)).coefficients
        means = group_sums(z, cell) / np.maximum(counts, 1)
        # The fit of a cell with one value is that value, which the other folds' loadings hold.
        fit = np.where(np.isnan(fit), means[cell], fit) * (counts > 1)[cell]
        deviations, others = observed * (z - fit), group_sums(observed, unit)[unit] - observed
        offsets = (group_sums(deviations, unit)[unit] - deviations) / np.maximum(others, 1)
        inverse_p = np.bincount(cell)[:, None] / np.maximum(counts, 1)
        return cls(observed * inverse_p[cell], fit + offsets)

    def completed(self, values: Floats) -> Floats:
        """Apply the weights to the same values under some preprocessing."""
        z, mean, norm = _standardised(values, np.sign(self.weights))
        return mean + norm * (self.predicted + self.weights * (z - self.predicted))


@dataclass(frozen=True, eq=False)
class CrossFitted:
    """What the folds give. The arrays have a column for each component.

    Attributes
    ----------
    whitened : ndarray
        Each sample's whitened left-out score, adjusted for the other terms.
    core : ndarray
        The effect in these scores is the estimator's ``effect_basis @ core``.
    optimism : ndarray
        What `core` gains if the training samples are projected too.
    n_folds : int
    """

    whitened: Floats
    core: Floats
    optimism: Floats
    n_folds: int


@dataclass(frozen=True, eq=False)
class CrossFitting:
    """Fits a term's `loadings` again without some rows, and projects those rows on them."""

    model: EffectModel
    term: str
    loadings: Floats
    estimator: EffectEstimator

    def _aligned(self, loadings: Floats) -> Floats:
        """Match a fold's loadings with the model's."""
        raise NotImplementedError

    def _if_no_refit(self, out: Ints, error: ValueError) -> tuple[FittedPipeline, Floats]:
        """Stand in for a refit that failed, or say why it did."""
        raise NotImplementedError

    def run(
        self, folds: Sequence[Ints], progress: ProgressOption, executor: Executor | None
    ) -> CrossFitted:
        """Leave out each set of rows. A row that is in several gets the mean of its scores."""
        weights, count = self.estimator.weights, self.loadings.shape[1]
        scores, times = np.zeros((len(weights), count)), np.zeros((len(weights), 1))
        in_sample, n_folds = np.zeros((weights.shape[1], count)), 0
        outcomes = repeated(self._left_out, folds, "Folds", progress, executor)
        for (left_out, of_all, n_made), out in zip(outcomes, folds, strict=True):
            scores[out] += left_out
            times[out] += 1
            in_sample += of_all
            n_folds += n_made
        scores /= times
        core = weights.T @ scores
        return CrossFitted(scores, core, in_sample / n_folds - core, n_folds)

    def _left_out(self, out: Ints) -> tuple[Floats, Floats, int]:
        """Return these rows' whitened scores, the effect in those of all rows, and the folds made.

        The other terms are taken off by the model without the effect. That fit is uncorrelated
        with the loadings, whereas the full model's would push a unit towards the wrong level.
        """
        preprocessing, loadings = self.trained_without(out)
        scores = self.estimator.whitened(self.preprocessed(preprocessing) @ loadings)
        return without(self.estimator.nuisance, scores)[out], self.estimator.weights.T @ scores, 1

    def trained_without(self, out: Ints) -> tuple[FittedPipeline, Floats]:
        """Return the preprocessing and the aligned loadings of the other rows."""
        try:
            trained = self.model._resampled(np.delete(np.arange(len(self.model.design)), out))
            preprocessing = trained.preprocessing
            loadings = trained._loadings(
                self.model.design.resolve(self.term), self.loadings.shape[1]
            )
        except ValueError as error:
            preprocessing, loadings = self._if_no_refit(out, error)
        return preprocessing, self._aligned(loadings)

    def preprocessed(self, preprocessing: FittedPipeline) -> Floats:
        """Preprocess all samples, and weigh the observed values up for any that are missing."""
        values = preprocessing.apply(self.model.responses, self.model.design.table)
        return self._missing.completed(values) if self.model.responses.incomplete else values

    @cached_property
    def _missing(self) -> _MissingWeights:
        model, unit = self.model, self.estimator.units.of_sample
        values = model.preprocessing.apply(model.responses, model.design.table)
        return _MissingWeights.of(values, fixed_basis(model.design), self._cell, unit)

    @cached_property
    def _cell(self) -> Ints:
        """Each sample's combination of the fixed factors."""
        design = self.model.design
        return design.levels(design.fixed_factors)
