"""Censored-normal (Tobit) regression of many variables on one basis.

With z = (y - μ) / sd, a detected value adds ``-log sd - z² / 2`` to the log-likelihood. A
non-detect adds ``log Φ(a)``, with ``a = (L - μ) / sqrt(sd² + τ²)``: its limit is normal about L
with the SD τ, which is zero for a hard limit. Newton's method runs in β / sd and 1 / sd, in which
the likelihood of a hard limit is concave (Olsen 1978).

Where the detected values do not determine μ, as in a cell that has none, the likelihood rises as μ
falls without end. Those non-detects alone also add the log-prior ``-prior * a² / 2``.

Samples with the same row of the basis and the same limit enter through their sufficient statistics:
the number of non-detects, and the number, mean and sum of squares of the detected values.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ascakit._checks import InputError
from ascakit._groups import first_rows, group_sums, spans
from ascakit._tolerances import GRAM_RESOLUTION, ROUNDING
from ascakit._types import Bools, Floats, Ints

# For estimates. A cell with no detected value lies a SDs below its limit, where φ(a) / Φ(a) equals
# prior * a. This value is a choice: a = 2.1, so that 1 in 50 of the cell's values would be seen.
WEAK_PRIOR = 0.02
# For tests: it only keeps the fit finite, so that it is no evidence of an effect.
FLAT_PRIOR = 1e-5
_BATCH_ENTRIES, _CHUNK_ENTRIES, _MOST_STEPS, _MOST_HALVINGS = 1 << 15, 1 << 16, 200, 30
# A group's sufficient statistics fill two rows, so smaller groups save too little.
_LEAST_GROUP_SIZE = 3
# The rise in log-likelihood that a step promises, below which it is the last.
_CONVERGED = 1e-7
# Beyond this, Φ(a) is 1 to all digits.
_CERTAIN = 10.0


def log_cdf_and_slope(a: Floats) -> tuple[Floats, Floats]:
    """Return log Φ(a), and its derivative h = φ(a) / Φ(a)."""
    from scipy.special import erfcx

    a = np.minimum(a, _CERTAIN)
    scaled = 0.5 * erfcx(-a / np.sqrt(2))  # Φ(a) exp(a² / 2), which keeps its digits in the tail
    return np.log(scaled) - 0.5 * a * a, 1 / (np.sqrt(2 * np.pi) * scaled)


@dataclass(frozen=True, eq=False)
class Censored:
    """Samples x variables with NaN for non-detects, limits that broadcast to them, and τ."""

    values: Floats
    limits: Floats
    softness: float = 0.0

    def columns(self, chosen: Ints | slice) -> "Censored":
        """Take some variables."""
        limits = self.limits if self.limits.shape[1] == 1 else self.limits[:, chosen]
        return Censored(self.values[:, chosen], limits, self.softness)

    def groups(self, basis: Floats) -> Ints:
        """Label the sets of samples that share their row of a basis, and their limits."""
        n_rows = len(basis)
        if min(self.limits.shape) > 1:
            return np.arange(n_rows)
        keys = np.column_stack([basis.round(12) + 0.0, np.broadcast_to(self.limits[:, 0], n_rows)])
        as_bytes = np.ascontiguousarray(keys).view(f"V{keys[0].nbytes}")[:, 0]
        return np.unique(as_bytes, return_inverse=True)[1]

    def completed(self, basis: Floats, coordinates: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """Give each non-detect its expectation, and add up their variances in each variable.

        With s² = sd² + τ², these are ``μ - h sd² / s`` and ``sd² (1 - h (a + h) sd² / s²)``.
        """
        groups, limits = self.groups(basis), np.broadcast_to(self.limits, self.values.shape)
        first, values, variances = first_rows(groups), np.empty(limits.shape), np.empty(len(sd))
        for chunk in _chunks(len(basis), len(sd)):
            absent, means = np.isnan(self.values[:, chunk]), basis[first] @ coordinates[:, chunk]
            counts = group_sums(absent, groups)
            places = np.nonzero(counts)
            variance = sd[chunk][places[1]] ** 2
            total = np.sqrt(variance + self.softness**2)
            a = (limits[first, chunk] - means)[places] / total
            h = log_cdf_and_slope(a)[1]
            means[places] -= h * variance / total
            values[:, chunk] = np.where(absent, means[groups], self.values[:, chunk])
            left = variance * (1 - h * (a + h) * variance / total**2).clip(0)
            variances[chunk] = np.bincount(places[1], left * counts[places], means.shape[1])
        return values, variances

    def variances(self, basis: Floats, coordinates: Floats, sd: Floats, row: Floats) -> Floats:
        """Return ``c' inv(X' W X) c``, the variance of a linear function in units of sd².

        W is 1 for a detected value, and ``h (a + h) sd² / (sd² + τ²)`` for a non-detect.
        """
        variances = np.empty(len(sd))
        for chunk in _batches(basis, len(sd)):
            part, total = self.columns(chunk), np.hypot(sd[chunk], self.softness)
            a = np.nan_to_num(part.limits - basis @ coordinates[:, chunk]) / total
            h = log_cdf_and_slope(a)[1]
            information = (h * (a + h)).clip(FLAT_PRIOR, 1) * (sd[chunk] / total) ** 2
            grams = _weighted_grams(basis, np.where(np.isnan(part.values), information, 1).T)
            variances[chunk] = np.linalg.solve(grams, row[None, :, None])[..., 0] @ row
        return variances


@dataclass(frozen=True, eq=False)
class TobitFit:
    """Each variable's fit.

    Attributes
    ----------
    coordinates : ndarray
        Basis columns x variables.
    sd, log_likelihood : ndarray
        The likelihood lacks its constant, and the prior.
    df : ndarray
        The residual df of the detected values. At zero, `sd` is that of a typical variable.
    undetermined : ndarray
        Marks the variables that needed the prior.
    """

    coordinates: Floats
    sd: Floats
    log_likelihood: Floats
    df: Floats
    undetermined: Bools


def _chunks(n_rows: int, count: int) -> list[slice]:
    return spans(count, max(_CHUNK_ENTRIES // n_rows, 1))


def _batches(basis: Floats, count: int) -> list[slice]:
    n_rows, width = basis.shape
    return spans(count, max(_BATCH_ENTRIES // max(n_rows, n_rows * width // 16), 1))


def _weighted_grams(basis: Floats, weights: Floats) -> Floats:
    """Return ``X' diag(w) X`` for each row w of the weights."""
    n_rows, width = basis.shape
    if width > len(weights):
        return np.asarray((basis.T * weights[:, None]) @ basis)
    products = (basis[:, :, None] * basis[:, None]).reshape(n_rows, -1)
    return (weights @ products).reshape(len(weights), width, width)


class _Rows(NamedTuple):
    """Variables x rows, each of which stands for a number of `detected` or of `censored` values.

    `bounds` holds their mean or their limit. `within` is each variable's SS about those means.
    """

    bounds: Floats
    detected: Floats | Bools
    censored: Floats | Bools
    within: Floats


def _each_sample(data: Censored, origin: Floats) -> _Rows:
    censored = np.isnan(data.values.T, order="C")
    bounds = np.where(censored, data.limits.T, data.values.T) - origin[:, None]
    return _Rows(np.ascontiguousarray(bounds), ~censored, censored, np.zeros(len(origin)))


def _each_group(data: Censored, origin: Floats, groups: Ints) -> _Rows:
    """Give each group a row for its detected values, and below those a row for the others."""
    sizes = np.bincount(groups)[:, None]
    counts, means = np.empty((2, len(sizes), len(origin)))
    within = np.empty(len(origin))
    for chunk in _chunks(*data.values.shape):
        values = data.values[:, chunk] - origin[chunk]
        seen = 1.0 - np.isnan(values)
        np.fmin(values, 0, out=values)  # the origin is the largest value, so only NaN changes
        counts[:, chunk] = group_sums(seen, groups)
        means[:, chunk] = group_sums(values, groups) / np.maximum(counts[:, chunk], 1)
        values -= seen * means[groups, chunk]
        within[chunk] = np.einsum("ij,ij->j", values, values)
    limits = np.broadcast_to(data.limits, data.values.shape)[first_rows(groups)]
    limits, none = np.where(counts < sizes, limits - origin, 0), np.zeros_like(counts)
    halves = (means, limits), (counts, none), (none, sizes - counts)
    bounds, detected, censored = (np.vstack(pair).T.copy() for pair in halves)
    return _Rows(bounds, detected, censored, within)


class _Start(NamedTuple):
    """Least squares on the detected values of a batch. Arrays have the variables first."""

    coordinates: Floats
    ss: Floats
    df: Floats
    undetermined: Bools


def _least_squares(basis: Floats, rows: _Rows) -> _Start:
    bounds, detected = rows.bounds, rows.detected.astype(float)
    known, grams = detected * bounds, _weighted_grams(basis, detected)
    rank, undetermined = np.full(len(known), basis.shape[1]), np.zeros(known.shape, bool)
    # No eigenvalue exceeds one, so the determinant is a lower bound for the least.
    if len(doubtful := np.flatnonzero(np.linalg.det(grams) < GRAM_RESOLUTION)):
        squares, axes = np.linalg.eigh(grams[doubtful])
        null = axes * (squares < GRAM_RESOLUTION)[:, None]
        rank[doubtful] = (squares >= GRAM_RESOLUTION).sum(axis=1)
        undetermined[doubtful] = np.square(basis @ null).sum(axis=2) > GRAM_RESOLUTION
        grams[doubtful] += null @ null.swapaxes(1, 2)
    coordinates = np.linalg.solve(grams, (known @ basis)[..., None])[..., 0]
    ss = rows.within + (detected * np.square(bounds - coordinates @ basis.T)).sum(axis=1)
    varies = ss > ROUNDING**2 * (rows.within + np.einsum("ij,ij->i", known, bounds))
    df = 1.0 * (detected.sum(axis=1) - rank) * varies
    return _Start(np.asarray(coordinates, float), ss, df, undetermined & (rows.censored > 0))


@dataclass(frozen=True, eq=False)
class _Batch:
    """Some variables' `_Rows`, in units of a first guess at their SDs."""

    basis: Floats
    bounds: Floats
    detected: Floats
    censored: Floats | Bools
    within: Floats
    prior: Floats
    softness: Floats
    free: Bools

    def take(self, kept: Ints) -> "_Batch":
        return _Batch(self.basis, *(x[kept] for x in [*vars(self).values()][1:]))

    def newton(self, point: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the log-posterior and -likelihood at (β / sd, 1 / sd), the step and its gain."""
        basis, (count, n_rows), precision = self.basis, self.bounds.shape, point[:, -1]
        places = np.flatnonzero(self.censored)
        owner, prior, times = places // n_rows, self.prior.take(places), self.censored.take(places)
        n_detected = self.detected.sum(axis=1)
        z = precision[:, None] * self.bounds - point[:, :-1] @ basis.T
        shrink = (1 / np.hypot(1, self.softness * precision))[owner]
        a = z.take(places) * shrink
        log_cdf, h = log_cdf_and_slope(a)
        # Each row's slope and curvature in z.
        slopes, weights, slope = -z * self.detected, self.detected.copy(), times * (h - prior * a)
        squares = self.within * precision**2 - np.einsum("ij,ij->i", slopes, z)
        likelihood = n_detected * np.log(precision) - 0.5 * squares
        likelihood += np.bincount(owner, times * log_cdf, count)
        posterior = likelihood - 0.5 * np.bincount(owner, times * prior * a * a, count)
        curvature = times * ((h * (a + h)).clip(0, 1) + prior)
        slopes.put(places, slope * shrink)
        weights.put(places, curvature * shrink**2)
        mixed = weights * self.bounds
        rise = np.einsum("ij,ij->i", slopes, self.bounds) + n_detected / precision
        rise -= self.within * precision
        least = np.maximum(n_detected, 1) / precision**2
        bend = np.einsum("ij,ij->i", mixed, self.bounds) + self.within + least
        if self.softness.any():  # then `shrink` depends on 1 / sd too, with this relative slope
            share, limit = 1 - shrink**2, self.bounds.take(places) * shrink
            rate = -share / precision[owner]
            mixed.put(places, mixed.take(places) + shrink * rate * (curvature * a - slope))
            rise += np.bincount(owner, slope * a * rate, count)
            second = 2 * limit * rate + a * rate * (1 - 3 * share) / precision[owner]
            extra = curvature * a * rate * (2 * limit + a * rate) - slope * second
            bend += np.bincount(owner, extra, count)
        # Solve for 1 / sd through the Schur complement, which a soft limit can make negative.
        right = np.stack([-slopes @ basis, mixed @ basis], axis=2)
        solved = np.linalg.solve(_weighted_grams(basis, weights), right)
        products = np.einsum("ij,ijk->ki", right[..., 1], solved)
        change = self.free * (rise + products[0]) / np.maximum(bend - products[1], 0.1 * least)
        step = np.column_stack([solved[..., 0] + solved[..., 1] * change[:, None], change])
        gain = 0.5 * (np.einsum("ij,ij->i", step[:, :-1], right[..., 0]) + change * rise)
        return posterior, likelihood, step, gain

    def maximise(self, point: Floats) -> tuple[Floats, Floats]:
        """Climb from a point, halving any step that falls. Return the top and its likelihood."""
        posterior, likelihood, step, gain = self.newton(point)
        length, batch, active = np.ones(len(point)), self, np.arange(len(point))
        for _ in range(_MOST_STEPS):
            going = (gain[active] > _CONVERGED) & (length[active] > 0.5**_MOST_HALVINGS)
            if not going.any():
                return point + step * (gain <= _CONVERGED)[:, None], likelihood + gain
            if not going.all():
                batch, active = batch.take(np.flatnonzero(going)), active[going]
            move = length[active, None] * step[active]
            # 1 / sd at most halves, and so stays positive.
            move /= np.maximum(-2 * move[:, -1:] / point[active, -1:], 1)
            trial = batch.newton(point[active] + move)
            rose = trial[0] >= posterior[active]
            moved = active[rose]
            point[moved] += move[rose]
            posterior[moved], likelihood[moved], step[moved], gain[moved] = (x[rose] for x in trial)
            length[active] = np.where(rose, np.minimum(2 * length[active], 1), length[active] / 2)
        raise InputError(
            "The censored fit did not converge. Check that the limits are in the units of the "
            "responses, and take logarithms of intensities: preprocess='log'."
        )


def _typical_sd(data: Censored, ss: Floats, df: Floats) -> float:
    """Return the median residual SD of the detected values, or failing that their whole SD."""
    if df.any():
        return float(np.sqrt(np.median(ss[df > 0] / df[df > 0])))
    return float(np.nanstd(data.values)) or 1.0


def tobit(
    data: Censored, basis: Floats, prior: float = WEAK_PRIOR, sd: Floats | None = None
) -> TobitFit:
    """Fit each variable to an orthonormal basis that spans the constant, at any given `sd`."""
    (n_rows, width), count, constant = basis.shape, data.values.shape[1], basis.sum(axis=0)
    groups, summarise = data.groups(basis), _each_sample
    if n_rows >= _LEAST_GROUP_SIZE * len(first := first_rows(groups)):
        basis, summarise = np.tile(basis[first], (2, 1)), partial(_each_group, groups=groups)
    chunks = _batches(basis, count)
    # Newton's method works about this origin, so that large values cost no digits.
    origin = np.nan_to_num(np.fmax.reduce(data.values, axis=0))
    parts = [summarise(data.columns(chunk), origin[chunk]) for chunk in chunks]
    starts = (_least_squares(basis, rows) for rows in parts)
    coordinates, ss, df, undetermined = map(np.concatenate, zip(*starts, strict=True))
    free = (df > 0) & (sd is None)
    if sd is None:
        sd = np.where(free, np.sqrt(ss / np.maximum(df, 1)), _typical_sd(data, ss, df))
    sd, likelihood = sd.copy(), np.empty(count)
    for chunk, rows in zip(chunks, parts, strict=True):
        unit, detected, censored = sd[chunk].copy(), rows.detected.astype(float), rows.censored
        bounds, within = rows.bounds / unit[:, None], rows.within / unit**2
        # The start takes each non-detect as a little below its limit.
        guess = np.minimum(bounds - 0.5, coordinates[chunk] @ basis.T / unit[:, None])
        filled = np.where(censored, np.where(undetermined[chunk], bounds - 2, guess), bounds)
        sizes = detected + censored
        point = np.column_stack([sizes * filled @ basis, np.ones(len(unit))])
        if not data.softness:
            spread = within + (sizes * np.square(filled - point[:, :-1] @ basis.T)).sum(axis=1)
            point /= np.sqrt(np.where(free[chunk], spread / (n_rows - width / 2), 1))[:, None]
        priors, softness = prior * undetermined[chunk], data.softness / unit
        batch = _Batch(basis, bounds, detected, censored, within, priors, softness, free[chunk])
        point, likelihood[chunk] = batch.maximise(point)
        likelihood[chunk] -= detected.sum(axis=1) * np.log(unit)
        sd[chunk] /= point[:, -1]
        coordinates[chunk] = point[:, :-1] * sd[chunk, None]
    coordinates += np.outer(origin, constant)
    return TobitFit(coordinates.T, sd, likelihood, df, np.asarray(undetermined.any(axis=1)))
