"""The interweaving Gibbs sampler for batches of normal effects.

Gelman (2005), Annals of Statistics 33:1; Yu & Meng (2011), J. Comput. Graph. Stat. 20:531.
Every array has a row for each chain of each response, so they share Python's cost of a sweep.
Responses are in units of their own standard deviations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from math import inf
from typing import Self

import numpy as np

from ascakit._checks import InputError
from ascakit._groups import group_sums
from ascakit._linalg import column_squares, row_squares
from ascakit._types import Bools, Floats, Ints
from ascakit.inference.bayes.batches import standardised
from ascakit.inference.bayes.layout import Layout
from ascakit.inference.bayes.priors import Prior, StudentT

# A log SD with k df has a posterior SD of about 1 / sqrt(2 k); this is a window of eight of those.
_WINDOW = 6.0
_LOWEST_START = 1e-8


@dataclass(frozen=True, eq=False)
class Projections:
    """All that the posterior needs of the responses, with a row for each."""

    centre: Floats
    unit: Floats
    coordinates: Floats
    residual_ss: Floats

    @classmethod
    def of(cls, values: Floats, layout: Layout, location: float | None) -> Self:
        """Standardise samples x responses about the intercept's prior location, and project."""
        mean, unit = values.mean(axis=0), values.std(axis=0, ddof=1)
        standard, cell = standardised(values), layout.design.space.cell
        coordinates = layout.basis.T @ group_sums(standard, cell)
        residual_ss = column_squares(standard - (layout.basis @ coordinates)[cell])
        centre = mean if location is None else np.full_like(mean, location)
        offset = np.outer((mean - centre) / unit, layout.parts[0])
        return cls(centre, unit, coordinates.T + offset, residual_ss * (layout.residual_df > 0))

    def take(self, rows: Ints) -> Self:
        """Keep or repeat some rows."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


def _slice_step(
    log_density: Callable[[Floats], Floats],
    start: Floats,
    width: Floats | float,
    rng: np.random.Generator,
) -> Floats:
    """Move independent numbers by slice sampling in a window (Neal 2003, Ann. Statist. 31:705)."""
    height = log_density(start) - rng.standard_exponential(start.shape)
    if not np.isfinite(height).all():
        raise InputError("A prior has no density where the sampler is. Check its scale and units.")
    low = start - width * rng.random(start.shape)
    high = low + width
    while True:
        proposal = low + (high - low) * rng.random(start.shape)
        inside = log_density(proposal) >= height
        if inside.all():
            return proposal
        # An accepted number's window closes on it, so later rounds propose it again.
        below = proposal < start
        np.putmask(low, inside | below, proposal)
        np.putmask(high, inside | ~below, proposal)


def starting_sds(layout: Layout, data: Projections, rng: np.random.Generator) -> Floats:
    """Scatter the SDs of the intercept, the terms and the residuals about classical values."""
    squares = layout.least_squares(data.coordinates) ** 2
    variances = np.add.reduceat(squares, layout.starts, axis=1) / layout.sizes
    df = layout.residual_df
    error_ms = data.residual_ss / df if df else variances[:, layout.sizes.argmax()]
    error_ms = np.nan_to_num(error_ms, nan=1)[:, None]
    sds = np.sqrt(np.hstack([np.nan_to_num(variances, nan=1) + error_ms / 10, error_ms]))
    return np.asarray(np.maximum(sds, _LOWEST_START) * rng.lognormal(0, 0.7, sds.shape))


class Sampler:
    """Chains in progress. `sds` has a column for the intercept, each term and the residuals."""

    def __init__(
        self,
        layout: Layout,
        data: Projections,
        priors: tuple[StudentT, Sequence[Prior]],
        sds: Floats,
        rng: np.random.Generator,
    ) -> None:
        self.layout, self.data, self.rng = layout, data, rng
        self.intercept_prior, (*self.term_priors, self.error_prior) = priors
        self.intercept_scale = self.intercept_prior.relative_scale(data.unit)
        self.sds = sds.copy()
        self.sds[:, 0] = self.intercept_scale
        self.dense = np.flatnonzero(~np.isin(layout.owner, layout.diagonal))
        parts = (part for index, part in enumerate(layout.parts) if index not in layout.diagonal)
        self.dense_columns = np.hstack([np.empty((layout.basis.shape[1], 0)), *parts])
        self.effects = self._draw_effects()

    def sweep(self) -> None:
        """Update every parameter once."""
        self._draw_intercept_scale()
        self._draw_sds_given_effects()
        self._draw_sds_given_standard_effects()
        # The diagonal batches are integrated out of these, so the effects must be drawn next.
        rest = self.data.coordinates - self.effects[:, self.dense] @ self.dense_columns.T
        self._draw_error_sd(rest**2)
        if self.layout.residual_df < self.layout.sizes.max() / 2:
            self._trade_variances(rest**2)
        self.effects = self._draw_effects()

    def _variances(self, sds: Floats) -> Floats:
        """Return each coordinate's variance from the errors and the diagonal batches."""
        squares = sds**2
        return squares[:, :-1] @ self.layout.spectra + squares[:, -1:]

    def _draw_effects(self) -> Floats:
        """Draw all effects jointly: simulate from the prior, and correct by the data's misfit."""
        design_matrix, normal = self.layout.design_matrix, self.rng.standard_normal
        scales, variances = self.sds[:, self.layout.owner], self._variances(self.sds)
        effects = scales * normal(scales.shape)
        errors = self.sds[:, -1:] * (normal(scales.shape) @ self.layout.whitened.T)
        misfit = self.data.coordinates - effects @ design_matrix.T - errors
        dense = self._dense_correction(misfit, variances, scales[:, self.dense])
        misfit -= dense @ self.dense_columns.T
        correction = scales**2 * (misfit / variances @ design_matrix)
        correction[:, self.dense] = dense
        return np.asarray(effects + correction)

    def _dense_correction(self, misfit: Floats, variances: Floats, scales: Floats) -> Floats:
        if not self.dense.size:
            return scales
        weighted = self.dense_columns.T / variances[:, None, :]
        precision = weighted @ self.dense_columns
        np.einsum("ijj->ij", precision)[...] += scales**-2
        return np.asarray(np.linalg.solve(precision, weighted @ misfit[..., None])[..., 0])

    def _draw_intercept_scale(self) -> None:
        """Treat the intercept's t prior as a normal one whose variance is unknown."""
        if (df := self.intercept_prior.df) < inf:
            squares = df * self.intercept_scale**2 + self.effects[:, 0] ** 2
            self.sds[:, 0] = np.sqrt(squares / self.rng.chisquare(df + 1, len(squares)))

    def _draw_sds_given_effects(self) -> None:
        """Make the centred step, which mixes well where the data pin the effects down."""
        sizes, unit, priors = self.layout.sizes[1:], self.data.unit[:, None], self.term_priors
        half_ss = np.add.reduceat(self.effects**2, self.layout.starts, axis=1)[:, 1:] / 2
        powers, alike = 1.0 - sizes, all(prior == priors[0] for prior in priors)

        def log_density(log_sds: Floats) -> Floats:
            sds = np.exp(log_sds)
            likelihood = powers * log_sds - half_ss / (sds * sds)
            if alike:
                return np.asarray(likelihood + priors[0].log_density(sds, unit))
            each = [prior.log_density(sds[:, [i]], unit) for i, prior in enumerate(priors)]
            return np.asarray(likelihood + np.hstack(each))

        moved = _slice_step(log_density, np.log(self.sds[:, 1:-1]), _WINDOW / sizes**0.5, self.rng)
        self.sds[:, 1:-1] = np.exp(moved)

    def _draw_sds_given_standard_effects(self) -> None:
        """Make the non-centred step, which mixes well near zero: rescale a batch with its SD."""
        design_matrix, unit, error_sd = self.layout.design_matrix, self.data.unit, self.sds[:, -1]
        residuals = self.data.coordinates - self.effects @ design_matrix.T
        for index, prior in enumerate(self.term_priors, start=1):
            place, sd = self.layout.batches[index].place, self.sds[:, index]
            fitted = self.effects[:, place] @ self.layout.parts[index].T
            length = np.sqrt(row_squares(fitted))
            slope = np.einsum("ij,ij->i", fitted, residuals) / length
            # The likelihood proposes and the prior accepts. A negative factor flips the effects.
            factor = 1 + (slope + error_sd * self.rng.standard_normal(len(sd))) / length
            gain = prior.log_density(sd * np.abs(factor), unit) - prior.log_density(sd, unit)
            factor = np.where(self._accepted(gain), factor, 1)
            sd *= np.abs(factor)
            self.effects[:, place] *= factor[:, None]
            residuals -= (factor - 1)[:, None] * fitted

    def _accepted(self, log_ratio: Floats) -> Bools:
        return log_ratio > -self.rng.standard_exponential(len(log_ratio))

    def _error_sd_density(self, sd: Floats, variances: Floats, squares: Floats) -> Floats:
        """Return the log of the error SD's prior times the likelihood, given the dense batches."""
        inside = (np.log(variances) + squares / variances).sum(axis=1)
        outside = 2 * self.layout.residual_df * np.log(sd) + self.data.residual_ss / sd**2
        prior = self.error_prior.log_density(sd, self.data.unit)
        return np.asarray(prior - (inside + outside) / 2)

    def _draw_error_sd(self, squares: Floats) -> None:
        from_batches = self.sds[:, :-1] ** 2 @ self.layout.spectra

        def log_density(log_sd: Floats) -> Floats:
            sd = np.exp(log_sd)
            return log_sd + self._error_sd_density(sd, from_batches + (sd * sd)[:, None], squares)

        width = _WINDOW / (self.layout.residual_df + 1) ** 0.5
        self.sds[:, -1] = np.exp(_slice_step(log_density, np.log(self.sds[:, -1]), width, self.rng))

    def _trade_variances(self, squares: Floats) -> None:
        """Propose a new split of the summed variance of the errors and the largest batch.

        With few replicates the data tell little but their sum, and single steps crawl along it.
        """
        index = int(self.layout.sizes[1:].argmax()) + 1
        if index not in self.layout.diagonal:
            return
        angle = self.rng.uniform(0, np.pi / 2, len(self.sds))
        proposal, radius = self.sds.copy(), np.hypot(self.sds[:, index], self.sds[:, -1])
        proposal[:, index], proposal[:, -1] = radius * np.cos(angle), radius * np.sin(angle)
        new, old = (
            self._error_sd_density(sds[:, -1], self._variances(sds), squares)
            + self.term_priors[index - 1].log_density(sds[:, index], self.data.unit)
            for sds in (proposal, self.sds)
        )
        self.sds = np.where(self._accepted(new - old)[:, None], proposal, self.sds)
