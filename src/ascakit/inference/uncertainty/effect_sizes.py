"""Each term's percent of the variation, without what noise adds to it, and with an interval."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_share, counted, listing
from ascakit._linalg import column_squares, extension, joined, squared_norm, trace_of_square
from ascakit._result import Result, Section
from ascakit._structured import Matrix
from ascakit._tolerances import ZERO_SS
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.table import ss_directions
from ascakit.inference.uncertainty.error_strata import ErrorStrata
from ascakit.inference.uncertainty.imputed_noise import imputed_traces
from ascakit.inference.uncertainty.noncentral import NoncentralShare


@dataclass(frozen=True, eq=False)
class _TermSquares:
    """Each variable's sum of squares for a term, and the part that noise accounts for.

    Attributes
    ----------
    ss, noise : ndarray
    errors : ErrorStrata
        As the term sees them.
    weights : ndarray
        Of their mean squares in the summed `noise`.
    df : float
    effect : ndarray or None
        The coordinates of a fixed term's effect, df x variables.
    """

    ss: Floats
    noise: Floats
    errors: ErrorStrata
    weights: Floats
    df: float
    effect: Floats | None

    @classmethod
    def of_fixed(cls, errors: ErrorStrata, directions: Matrix, traces: Floats | None) -> Self:
        """Take the noise from the error strata; with missing values, by `imputed_traces`."""
        errors = errors.seen_from(directions)
        effect = directions.T @ errors.data.coordinates
        if traces is None:
            weights = errors.noise_weights(directions)
            noise = weights @ errors.mean_squares
        else:
            parts = (errors.to_variances.T @ traces) * errors.mean_squares
            sums = errors.mean_squares.sum(axis=1)
            noise, weights = parts.sum(axis=0), parts.sum(axis=1) / np.where(sums, sums, 1)
        df = squared_norm(directions) ** 2 / trace_of_square(directions.T @ directions)
        return cls(column_squares(effect), noise, errors, weights, df, effect)

    @classmethod
    def of_random(cls, errors: ErrorStrata, name: str) -> Self:
        """Write ``trace(Z'Z) σ²`` as the term's own mean square, less those of its error."""
        own = list(errors.strata).index(name)
        weights = -squared_norm(errors.designs[name]) * errors.to_variances[own]
        ss, weights[own] = -weights[own] * errors.mean_squares[own], 0
        return cls(ss, weights @ errors.mean_squares, errors, weights, errors.df[own], None)


@dataclass(frozen=True, eq=False)
class _Variation:
    """The variation of the variables that have an error estimate, split by the terms."""

    design: Design
    data: Decomposition
    errors: ErrorStrata

    @cached_property
    def terms(self) -> dict[str, _TermSquares]:
        """The terms that have an error to be compared with."""
        design, errors = self.design, self.errors
        names = [name for name in design.terms if design.error_terms[name]]
        fixed = {n: ss_directions(design, n) for n in names if not design.terms[n].random}
        traces = {}
        if self.data.missing_mask is not None:
            each = imputed_traces(self.data, [*fixed.values()], [*errors.designs.values()])
            traces = dict(zip(fixed, each, strict=True))
        return {
            name: _TermSquares.of_fixed(errors, fixed[name], traces.get(name))
            if name in fixed
            else _TermSquares.of_random(errors, name)
            for name in names
        }

    @cached_property
    def power(self) -> Floats:
        """The power of its own standard deviation by which each variable was divided."""
        return np.broadcast_to(self.data.scale_power, self.data.shape[1])

    @cached_property
    def mean_weights(self) -> Floats:
        """The strata's weights in the error of the grand mean, which centring takes out."""
        return self.errors.noise_weights(self.design.space.span(()))

    @cached_property
    def totals(self) -> Floats:
        """Each variable's total sum of squares, with the error of its mean put back.

        Scaling by the standard deviation has made up for that already.
        """
        data = self.data
        if data.missing_mask is None:
            ss = column_squares(data.coordinates[1:]) + data.residual_column_squares
        else:
            observed = ~data.missing_mask
            values, constant = data.values() * observed, data.rows(np.eye(data.space.rank, 1))
            of_mean = np.square(constant.T @ values) / (np.square(constant.T) @ observed)
            variances = (column_squares(values) - of_mean[0]) / (observed.sum(axis=0) - 1)
            ss = variances * (data.shape[0] - 1)
        return np.asarray(ss + (1 - self.power) * (self.mean_weights @ self.errors.mean_squares))

    def share(self, name: str) -> float:
        """Estimate a term's share."""
        term = self.terms[name]
        return float((term.ss - term.noise).sum() / self.totals.sum())

    def _relative(self, parts: Floats) -> Floats | None:
        """Weigh each variable by its own share in `parts`, as far as scaling fixes its total."""
        if not (self.power.any() and parts.sum() > 0):
            return None
        own = np.divide(parts, self.totals, out=np.zeros_like(parts), where=self.totals > 0)
        return np.asarray(1 + self.power * (own * self.totals.sum() / parts.sum() - 1))

    def _tail_variance(self, weights: Floats | None) -> float:
        """Return what heavy tails add to the variance of the residual sum of squares."""
        space, residuals = self.design.space, self.data.residuals
        squares = np.einsum("ij,ij,j->i", residuals, residuals, _or_ones(weights, residuals))
        left = np.maximum(1 - space.leverages[space.cell], 0)
        if not (df := space.residual_df):
            return 0.0
        # The fourth cumulant of a residual is about left⁴ times that of an error.
        normal = 2 * (left * self.errors.spreads(weights)[-1]) ** 2
        excess = np.square(squares - left * squares.sum() / df) - normal
        return float(max(excess.sum(), 0) * np.square(left).sum() / (left**4).sum())

    def _others_variance(self, name: str, weights: Floats | None, spreads: Floats) -> float:
        """Return the variance of what the fixed terms explain beside this term's own part."""
        design, space, errors = self.design, self.design.space, self.errors
        by_error: dict[tuple[str, ...], list[str]] = {}
        for other, term in design.terms.items():
            if not term.random:
                by_error.setdefault(design.error_terms[other].units, []).append(other)
        taken, total = joined([space.span(()), space.hypotheses[name]]), 0.0
        for names in by_error.values():
            basis = extension(taken, space.span(names))
            if df := basis.shape[1]:
                taken, effect = joined([taken, basis]), basis.T @ self.data.coordinates
                noise = errors.noise_weights(basis)
                null = 2 * (noise @ spreads) ** 2 / df
                along = noise @ errors.along(effect * _or_ones(weights, effect)) / df
                total += max(4 * along - null, null)
        return total

    def _along_effect(self, term: _TermSquares, effect: Floats) -> tuple[float, float, float]:
        """Return the error variances `along` and `beyond` an effect, and Satterthwaite's df."""
        in_ss = self._relative(self.totals - term.ss + term.noise)
        direction = effect * _or_ones(in_ss, effect) / np.sqrt(term.ss.sum() or 1)
        weights, errors = term.weights / term.df / self.totals.sum(), term.errors
        parts = weights * errors.along(direction)
        beyond = weights @ [stratum.beyond(direction) for stratum in errors.strata.values()]
        if (along := parts.sum()) <= 0:
            return 0.0, max(beyond, 0), np.inf
        return along, max(beyond, along), 1 / (np.square(parts / along) / errors.df).sum()

    def distribution(self, name: str) -> NoncentralShare | None:
        """Estimate the moments of a term's share, in units of the total. None without noise."""
        term, errors, total = self.terms[name], self.errors, self.totals.sum()
        ss, noise = term.ss.sum() / total, term.noise.sum() / total
        spreads, rest = term.errors.spreads() / total, 1 - ss + noise
        if min(noise, rest, term.weights @ spreads) <= ZERO_SS:
            return None
        # After scaling, a variable counts in the rest only as far as the term acts on it.
        in_rest = self._relative(term.ss)
        rest_spreads = errors.spreads(in_rest)
        rest_weights = errors.df + term.weights + self.mean_weights
        apart = self._others_variance(name, in_rest, rest_spreads) + self._tail_variance(in_rest)
        if term.effect is None:
            own = list(errors.strata).index(name)
            rest_weights[own], along, beyond, df = 0, None, 0.0, term.df
            variation = spreads[own] * total / (errors.mean_squares[own].sum() or 1) or 1
        else:
            variation = term.weights @ spreads / noise
            along, beyond, df = self._along_effect(term, term.effect)
        # With one effective variable, the F's own denominator allows for the estimated variance.
        df = df / (1 - variation**2) if variation < 1 else np.inf
        spread = noise * variation / term.df
        noise_sds = np.r_[term.weights * spreads * np.sqrt(2 / term.errors.df), 0]
        rest_sds = (
            np.r_[rest_weights * rest_spreads * np.sqrt(2 / errors.df), np.sqrt(apart)] / total
        )
        return NoncentralShare(
            ss, noise, rest, term.df, spread, along, beyond, noise_sds, rest_sds, df
        )

    def interval(self, name: str, confidence: float) -> tuple[float, float]:
        """Return the limits of a term's share; NaN if there is no noise to judge it by."""
        if (share := self.distribution(name)) is None:
            return np.nan, np.nan
        low, high = share.limit((1 + confidence) / 2), share.limit((1 - confidence) / 2)
        # A scaled variable's share is a ratio. To second order its relative bias lies between
        # -u / n and 1 / 8n, for n units whose error has the share u. No average removes that.
        bias = self.power.mean() / len(self.design.units(self.design.error_terms[name].main))
        return low * (1 - bias * (1 - low) / 8), min(high * (1 + bias * (1 - high)), 1)


def _or_ones(weights: Floats | None, table: Floats) -> Floats:
    return np.ones(table.shape[1]) if weights is None else weights


@dataclass(frozen=True, eq=False, repr=False)
class EffectSizes(Result):
    """How much of the variation each term explains. :func:`ascakit.effect_sizes` makes one.

    Attributes
    ----------
    formula : str
    table : DataFrame
        By term: the plain ``percent`` of the sum of squares, the ``unbiased_percent``, and the
        limits ``low`` and ``high`` of its interval. The estimate is below zero where a term
        explains less than noise would; the limits lie between 0 and 100.
    confidence : float
    notes : tuple of str
    """

    formula: str
    table: pd.DataFrame
    confidence: float
    notes: tuple[str, ...]

    def _sections(self) -> Iterator[Section]:
        yield f"Effect sizes: {self.formula}"
        yield (
            "Noise alone gives every term some percent of the variation. unbiased_percent takes "
            f"that off, and low to high is its {100 * self.confidence:g}% confidence interval."
        )
        yield from self.notes
        yield self.table


def _with_error(model: ASCAModel) -> tuple[Decomposition, list[str]]:
    """Leave out the variables whose observed values the model fits exactly, and say so."""
    data = model.decomposition
    if data.observed_df is None or not model.design.space.residual_df:
        return data, []
    if (kept := data.observed_df > 0).all():
        return data, []
    if not kept.any():
        raise InputError(
            "No variable has enough values to estimate its noise. Simplify the formula."
        )
    note = f"The estimates leave out {counted(int((~kept).sum()), 'variable')} with too few values."
    return data.columns(np.flatnonzero(kept)), [note]


def effect_sizes(model: EffectModel, *, confidence: float = 0.95) -> EffectSizes:
    """Estimate the percent of the variation that each term explains in the population.

    The plain percent counts noise as effect: 9% in pure noise on 6 + 6 samples.

    Parameters
    ----------
    model : EffectModel
        The terms of a mixed model are sized on the least-squares fit of all its variables, on
        which they are also tested.
    confidence : float, default 0.95

    Returns
    -------
    EffectSizes

    See Also
    --------
    permutation_test : Whether a term has an effect at all.

    Notes
    -----
    In a design of fixed terms the estimate is ``ω² = (SS - df MS_error) / (SS_total + MS_error)``,
    with each part summed over the variables. With random terms, what is taken off is the expected
    noise of the term's own error strata, and a random term has the share of its variance
    component. Autoscaled variables already have their full variance, so nothing is added to their
    total, which gives the mean of their ε². In an unbalanced design each sample's error counts as
    much as the sample does in the term, as in Welch's test, unless values are missing.

    The interval inverts a noncentral F. Its degrees of freedom follow from the covariance of the
    variables in each stratum, and from the noise along the effect's own direction.

    References
    ----------
    Box (1954), Ann. Math. Statist. 25:290. Huynh & Feldt (1976), J. Educ. Statist. 1:69.
    Olejnik & Algina (2003), Psychol. Methods 8:434. Steiger (2004), Psychol. Methods 9:164.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.effect_sizes(model).table.columns.tolist()
    ['percent', 'unbiased_percent', 'low', 'high']
    """
    check_model("effect_sizes", model)
    model.responses.check_loadable("effect_sizes")
    confidence, fit = check_share("confidence", confidence), model.least_squares.tested
    fit = fit.whitened(model.sample_weights)
    design, (data, notes) = fit.design, _with_error(fit)
    variation = _Variation(design, data, ErrorStrata.of(design, data))
    names = [name for name in design.terms if name not in model._untestable]
    if not (sized := [name for name in names if name in variation.terms]):
        raise InputError(
            "No error degrees of freedom remain, so noise cannot be told from effect. Leave the "
            "highest interaction out of the formula, or add replicates."
        )
    rows = [[variation.share(name), *variation.interval(name, confidence)] for name in sized]
    table = 100 * pd.DataFrame(rows, sized, ["unbiased_percent", "low", "high"]).reindex(names)
    table.insert(0, "percent", fit.table["percent"])
    if fit.pipeline is not model.pipeline:
        notes.append(f"Your preprocessing would bias the sizes, so they are of: {fit.pipeline}.")
    if model.sample_weights is not None:
        notes.append("The percents are of the weighted variation, with the weights of the tests.")
    if not isinstance(model, ASCAModel):
        notes.append("All percents are by least squares, so they differ from the model's table.")
    if blank := table.index[table["low"].isna()].tolist():
        notes.append(f"The noise in {listing(blank)} cannot be estimated, so it has no interval.")
    return EffectSizes(model.formula, table, confidence, tuple(notes))
