"""Censored-normal (Tobit) regression of many variables on one basis.

With z = (y - μ) / sd, a detected value adds ``-log sd - z² / 2`` to the log-likelihood. A
non-detect adds ``log Φ(a)``, with ``a = (L - μ) / sqrt(sd² + τ²)``: its limit is normal about L
with the SD τ, which is zero for a hard limit. Newton's method runs in β / sd and 1 / sd, in which
the likelihood of a hard limit is concave (Olsen 1978).

Where the detected values do not determine μ, as in a cell that has none, the likelihood rises as μ
falls without end. Those non-detects alone also add the log-prior ``-prior * a² / 2``.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ascakit._groups import spans
from ascakit._tolerances import GRAM_RESOLUTION, ROUNDING
from ascakit._types import Bools, Floats, Ints

# For estimates: a cell with no detected value lies 2.1 SDs below its limit.
WEAK_PRIOR = 0.02
# For tests: it only keeps the fit finite, so that it is no evidence of an effect.
FLAT_PRIOR = 1e-5
_BATCH_ENTRIES, _MOST_STEPS, _MOST_HALVINGS = 1 << 15, 200, 30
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

    def completed(self, means: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """Give each non-detect its expectation, and add up their variances in each variable.

        With s² = sd² + τ², these are ``μ - h sd² / s`` and ``sd² (1 - h (a + h) sd² / s²)``.
        """
        values = self.values.copy()
        means, limits = (np.broadcast_to(x, values.shape) for x in (means, self.limits))
        variances = np.zeros(values.shape[1])
        for chunk in spans(values.shape[1], max(_BATCH_ENTRIES // len(values), 1)):
            rows, columns = np.nonzero(np.isnan(values[:, chunk]))
            mean, variance = means[:, chunk][rows, columns], sd[chunk][columns] ** 2
            total = np.sqrt(variance + self.softness**2)
            a = (limits[:, chunk][rows, columns] - mean) / total
            h = log_cdf_and_slope(a)[1]
            values[:, chunk][rows, columns] = mean - h * variance / total
            left = variance * (1 - h * (a + h) * variance / total**2).clip(0)
            variances[chunk] = np.bincount(columns, left, len(variances[chunk]))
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


def _batches(basis: Floats, count: int) -> list[slice]:
    n_rows, width = basis.shape
    return list(spans(count, max(_BATCH_ENTRIES // max(n_rows, n_rows * width // 16), 1)))


def _weighted_grams(basis: Floats, weights: Floats) -> Floats:
    """Return ``X' diag(w) X`` for each row w of the weights."""
    n_rows, width = basis.shape
    if width > len(weights):
        return np.asarray((basis.T * weights[:, None]) @ basis)
    products = (basis[:, :, None] * basis[:, None]).reshape(n_rows, -1)
    return (weights @ products).reshape(len(weights), width, width)


class _Start(NamedTuple):
    """Least squares on the detected values of a batch. Arrays have the variables first."""

    coordinates: Floats
    ss: Floats
    df: Floats
    undetermined: Bools


def _least_squares(basis: Floats, values: Floats) -> _Start:
    detected = ~np.isnan(values)
    known, grams = np.where(detected, values, 0), _weighted_grams(basis, 1.0 * detected)
    rank, undetermined = np.full(len(values), basis.shape[1]), np.zeros_like(detected)
    # No eigenvalue exceeds one, so the determinant is a lower bound for the least.
    if len(doubtful := np.flatnonzero(np.linalg.det(grams) < GRAM_RESOLUTION)):
        squares, axes = np.linalg.eigh(grams[doubtful])
        null = axes * (squares < GRAM_RESOLUTION)[:, None]
        rank[doubtful] = (squares >= GRAM_RESOLUTION).sum(axis=1)
        undetermined[doubtful] = np.square(basis @ null).sum(axis=2) > GRAM_RESOLUTION
        grams[doubtful] += null @ null.swapaxes(1, 2)
    coordinates = np.linalg.solve(grams, (known @ basis)[..., None])[..., 0]
    ss = np.square(known - detected * (coordinates @ basis.T)).sum(axis=1)
    varies = ss > ROUNDING**2 * np.square(known).sum(axis=1)
    df = 1.0 * (detected.sum(axis=1) - rank) * varies
    return _Start(np.asarray(coordinates, float), ss, df, undetermined & ~detected)


@dataclass(frozen=True, eq=False)
class _Batch:
    """Variables x samples. `bounds` holds the detected values, and the limits of the others."""

    basis: Floats
    bounds: Floats
    censored: Bools
    prior: Floats
    softness: Floats
    free: Bools

    def take(self, kept: Ints) -> "_Batch":
        by_value = self.bounds[kept], self.censored[kept], self.prior[kept]
        return _Batch(self.basis, *by_value, self.softness[kept], self.free[kept])

    def newton(self, point: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the log-posterior and -likelihood at (β / sd, 1 / sd), the step and its gain."""
        basis, (count, n_rows), precision = self.basis, self.bounds.shape, point[:, -1]
        places = np.flatnonzero(self.censored)
        owner, prior = places // n_rows, self.prior.take(places)
        n_detected = n_rows - np.bincount(owner, minlength=count)
        z = precision[:, None] * self.bounds - point[:, :-1] @ basis.T
        shrink = (1 / np.hypot(1, self.softness * precision))[owner]
        a = z.take(places) * shrink
        log_cdf, h = log_cdf_and_slope(a)
        z.put(places, 0)
        likelihood = n_detected * np.log(precision) - 0.5 * np.einsum("ij,ij->i", z, z)
        likelihood += np.bincount(owner, log_cdf, count)
        posterior = likelihood - 0.5 * np.bincount(owner, prior * a * a, count)
        # Each row's slope and curvature in z.
        slopes, weights, slope = -z, np.ones_like(z), h - prior * a
        curvature = (h * (a + h)).clip(0, 1) + prior
        slopes.put(places, slope * shrink)
        weights.put(places, curvature * shrink**2)
        mixed = weights * self.bounds
        rise = np.einsum("ij,ij->i", slopes, self.bounds) + n_detected / precision
        least = np.maximum(n_detected, 1) / precision**2
        bend = np.einsum("ij,ij->i", mixed, self.bounds) + least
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
        raise ValueError(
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
    (n_rows, width), count = basis.shape, data.values.shape[1]
    chunks = _batches(basis, count)
    # Newton's method works about this origin, so that large values cost no digits.
    origin = np.nan_to_num(np.fmax.reduce(data.values, axis=0))
    starts = [_least_squares(basis, (data.values[:, c] - origin[c]).T) for c in chunks]
    coordinates, ss, df, undetermined = map(np.concatenate, zip(*starts, strict=True))
    free = (df > 0) & (sd is None)
    if sd is None:
        sd = np.where(free, np.sqrt(ss / np.maximum(df, 1)), _typical_sd(data, ss, df))
    sd, likelihood = sd.copy(), np.empty(count)
    for chunk in chunks:
        part, unit = data.columns(chunk), sd[chunk, None].copy()
        censored = np.isnan(part.values.T, order="C")
        bounds = np.where(censored, part.limits.T, part.values.T) - origin[chunk, None]
        bounds = np.ascontiguousarray(bounds / unit)
        # The start takes each non-detect as a little below its limit.
        guess = np.minimum(bounds - 0.5, coordinates[chunk] @ basis.T / unit)
        filled = np.where(censored, np.where(undetermined[chunk], bounds - 2, guess), bounds)
        point = np.column_stack([filled @ basis, np.ones(len(unit))])
        if not data.softness:
            spread = np.square(filled - point[:, :-1] @ basis.T).sum(axis=1) / (n_rows - width / 2)
            point /= np.sqrt(np.where(free[chunk], spread, 1))[:, None]
        priors = prior * undetermined[chunk]
        batch = _Batch(basis, bounds, censored, priors, data.softness / unit[:, 0], free[chunk])
        point, likelihood[chunk] = batch.maximise(point)
        likelihood[chunk] -= (~censored).sum(axis=1) * np.log(unit[:, 0])
        sd[chunk] /= point[:, -1]
        coordinates[chunk] = point[:, :-1] * sd[chunk, None]
    coordinates += np.outer(origin, basis.sum(axis=0))
    return TobitFit(coordinates.T, sd, likelihood, df, np.asarray(undetermined.any(axis=1)))
