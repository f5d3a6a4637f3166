"""An effect as a linear estimator, which can be applied to scores as well as to variables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ascakit._groups import constant_within, indicator
from ascakit._linalg import complement, orthonormal, without
from ascakit._structured import dense
from ascakit._types import Floats, Ints
from ascakit.design.mixed import MixedLayout, RandomColumns
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.effect_model import EffectModel
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.factorize.variances import variance_components
from ascakit.inference.uncertainty.refitting import fixed_basis
from ascakit.inference.uncertainty.sampling_units import SamplingUnits
from ascakit.inference.uncertainty.unit_blocks import UnitBlocks

# Of the total: where no residual df remain, this stands in for the residual variance.
_LEAST_RESIDUAL = 1e-6


@dataclass(frozen=True, eq=False)
class EffectEstimator:
    """The effect in data Y is ``effect_basis @ weights.T @ whitened(Y)``.

    Whitening is by a working covariance: the model's variance components, summed over the
    variables. Random terms that cross the units count as fixed, as they do in a resampling.

    Attributes
    ----------
    units : SamplingUnits
    covariance : UnitBlocks
        The working covariance, relative to the residual variance.
    basis : ndarray
        An orthonormal basis of the whitened fixed terms, with a row for each sample.
    effect_basis : ndarray
        Samples x the effect's df, orthonormal.
    weights : ndarray
        Of the same shape: they estimate the effect's coordinates in that basis, its *core*.
    roots : ndarray
        A column with the root of each sample's own weight, which whitening applies first.
    """

    units: SamplingUnits
    covariance: UnitBlocks
    basis: Floats
    effect_basis: Floats
    weights: Floats
    roots: Floats

    @classmethod
    def of(cls, model: EffectModel, terms: tuple[str, ...]) -> Self:
        """Estimate as the model does: a mixed one by generalised least squares."""
        if not isinstance(model, MixedModel):
            return cls.by_least_squares(model, terms)
        units, layout = SamplingUnits.of(model.design, terms), model.layout
        roots = np.ones((len(model.design), 1))
        covariance, crossed = _working_covariance(model, units.of_sample, roots)
        positions = layout.positions(terms)
        columns = layout.matrix[:, positions]
        effect_basis, triangle = np.linalg.qr(columns - model.parts.centred * columns.mean(axis=0))
        fixed = covariance.power(-0.5, np.hstack([layout.matrix, crossed]))
        others = orthonormal(np.delete(fixed, positions, axis=1))
        adjusted, root = np.linalg.qr(without(others, fixed[:, positions]))
        weights = adjusted @ np.linalg.solve(root.T, triangle.T)
        return cls(units, covariance, np.hstack([others, adjusted]), effect_basis, weights, roots)

    @classmethod
    def by_least_squares(cls, model: EffectModel, terms: tuple[str, ...]) -> Self:
        """Estimate as :func:`asca` does."""
        design = model.design
        units, space = SamplingUnits.of(design, terms), design.space
        own = model.sample_weights
        roots = np.ones((len(design), 1)) if own is None else np.sqrt(own)[:, None]
        covariance, crossed = _working_covariance(model, units.of_sample, roots)
        effect = design.effect_map(terms)
        effect_basis, weights = (
            dense(space.basis @ part)[space.cell] for part in (effect.span, effect.estimator.T)
        )
        if own is not None:  # the same function of the weighted fit, in whitened rows
            weights = np.linalg.pinv(roots * dense(space.row_basis)).T @ dense(effect.estimator.T)
        fixed = roots * np.hstack([fixed_basis(design), crossed])
        basis = orthonormal(covariance.power(-0.5, fixed))
        return cls(units, covariance, basis, effect_basis, covariance.power(0.5, weights), roots)

    def whitened(self, values: Floats) -> Floats:
        """Make the rows uncorrelated. Those of different units are never mixed."""
        return self.covariance.power(-0.5, self.roots * values)

    @cached_property
    def nuisance(self) -> Floats:
        """An orthonormal basis of the whitened fits in which the effect is zero."""
        return self.basis @ complement(orthonormal(self.basis.T @ self.weights))

    def core_from(self, rows: Ints, values: Floats) -> Floats:
        """Estimate the effect's core from some rows, by minimum-norm least squares."""
        columns = self.basis @ np.linalg.pinv(self.weights.T @ self.basis)
        adjusted = without(orthonormal(self.nuisance[rows]), columns[rows])
        return np.asarray(np.linalg.lstsq(adjusted, self.whitened(values)[rows], rcond=1e-9)[0])


def _working_covariance(model: EffectModel, unit: Ints, roots: Floats) -> tuple[UnitBlocks, Floats]:
    """Return ``I + Z G Z'`` of the random terms within units, and Z of those that cross them."""
    within, crossed = [np.empty((len(unit), 0))], [np.empty((len(unit), 0))]
    for term, covariance in _relative_covariances(model):
        if constant_within(unit, term.codes):
            variances, axes = np.linalg.eigh(covariance)
            place = pd.Series(term.codes).groupby(unit).rank(method="dense").to_numpy(np.intp) - 1
            within.append(_by_level(term.columns @ axes * np.sqrt(variances.clip(0)), place))
        else:
            crossed.append(_by_level(term.columns, term.codes))
    return UnitBlocks.of(roots * np.hstack(within), unit, 1), np.hstack(crossed)


def _by_level(columns: Floats, level: Ints) -> Floats:
    return (indicator(level)[:, :, None] * columns[:, None]).reshape(len(level), -1)


def _relative_covariances(model: EffectModel) -> list[tuple[RandomColumns, Floats]]:
    """Pair each random term with the covariance of its effects over the residual variance."""
    if isinstance(model, MixedModel):
        fit, random = model.parts.fit, model.layout.random.values()
        residual = float(np.nansum(fit.residual_variance))
        return [
            (term, np.nansum(each, axis=-1) / residual)
            for term, each in zip(random, fit.covariances, strict=True)
        ]
    design = model.design
    if not (terms := MixedLayout.of(design.formula, design, {}, {}).random):
        return []
    whitened = model.least_squares.whitened(model.sample_weights, rescale=False)
    variances = variance_components(whitened.design, whitened.decomposition)
    residual = max(variances[RESIDUALS], _LEAST_RESIDUAL * sum(variances.values())) or 1
    return [(term, np.full((1, 1), variances[name] / residual)) for name, term in terms.items()]
