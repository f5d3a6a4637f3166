"""The studentized range, for many values at once: SciPy integrates each one apart, slowly."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ascakit._groups import spans
from ascakit._types import Floats

# Beyond this range of standard normal means, the tail is below 1e-270.
_WIDEST = 50.0
_SCALE_POINTS, _INTEGRALS_AT_ONCE = 600, 128
# Splines through knots this far apart, in log(1 + q) and in log(df), keep about eight digits.
_DEGREE, _Q_STEP, _DF_STEP = 5, 0.005, 0.05
_LARGEST_INTERPOLATED = 1e6


@lru_cache(maxsize=32)
def _log_range_tail(n_means: int) -> Callable[[Floats], Floats]:
    """Tabulate the log of the chance that the range of standard normal means exceeds a width."""
    from scipy.interpolate import CubicSpline
    from scipy.special import ndtr

    widths = np.r_[np.arange(0, 10, 0.02), np.arange(10, _WIDEST + 0.1, 0.25)]
    step = 0.1
    largest = widths[:, None] / 2 + np.arange(-9, 9, step)
    below = ndtr(largest)
    with np.errstate(divide="ignore"):
        all_close = (n_means - 1) * np.log1p(
            -np.minimum(ndtr(largest - widths[:, None]) / below, 1)
        )
    density = n_means * np.exp(-(largest**2) / 2) / np.sqrt(2 * np.pi) * below ** (n_means - 1)
    return CubicSpline(widths, np.log(step * (density * -np.expm1(all_close)).sum(axis=1)))


def _integral(q: Floats, n_means: int, df: Floats) -> Floats:
    """Return ``P(range > q s)``, integrated over log s, where ``df s²`` is chi-square."""
    from scipy.special import gammaln

    q, df = np.minimum(q, 1e100)[:, None], df[:, None]
    # A large q comes from a small SD, so go that far.
    reach = 7 / np.sqrt(df)
    lowest = -0.5 * np.log1p(q**2 / (2 * df)) - reach - 25 / df
    step = (np.log1p(reach) - lowest) / _SCALE_POINTS
    log_sd = lowest + step * np.arange(_SCALE_POINTS + 1)
    half = df / 2
    log_density = half * (np.log(half) + 2 * log_sd - np.exp(2 * log_sd)) - gammaln(half)
    log_tail = _log_range_tail(n_means)(np.minimum(q * np.exp(log_sd), _WIDEST))
    return np.asarray((2 * step * np.exp(log_density + log_tail)).sum(axis=-1))


def _integrated_tail(q: Floats, n_means: int, df: Floats) -> Floats:
    tail = np.empty(len(q))
    for chunk in spans(len(q), _INTEGRALS_AT_ONCE):
        tail[chunk] = _integral(q[chunk], n_means, df[chunk])
    return tail


def _knots(values: Floats, step: float) -> Floats:
    """Space enough points for a spline over the range of some values."""
    low, high = values.min(), values.max()
    return np.asarray(low + step * np.arange(max((high - low) // step + 2, _DEGREE + 1)))


def _interpolated_tail(q: Floats, n_means: int, df: Floats) -> Floats:
    """Interpolate the log of the tail in a table, if that takes fewer integrals."""
    from scipy.interpolate import RectBivariateSpline

    x, y = np.log1p(q), np.log(df)
    down, across = _knots(x, _Q_STEP), _knots(y, _DF_STEP)
    if len(q) <= len(down) * len(across):
        return _integrated_tail(q, n_means, df)
    table_q, table_df = np.meshgrid(np.expm1(down), np.exp(across), indexing="ij")
    table = _integrated_tail(table_q.ravel(), n_means, table_df.ravel()).reshape(table_q.shape)
    spline = RectBivariateSpline(down, across, np.log(table), kx=_DEGREE, ky=_DEGREE)
    return np.asarray(np.exp(spline.ev(x, y)))


def range_tail(q: Floats, n_means: int, df: Floats) -> Floats:
    """Return the chance that the studentized range exceeds `q`."""
    q, df = np.broadcast_arrays(q, df)
    in_range, tail = (q <= _LARGEST_INTERPOLATED) & (df >= 1), np.empty(len(q))
    if in_range.any():
        tail[in_range] = _interpolated_tail(q[in_range], n_means, df[in_range])
    tail[~in_range] = _integrated_tail(q[~in_range], n_means, df[~in_range])
    return np.minimum(tail, 1)


def _bisected_quantile(confidence: float, n_means: int, df: Floats) -> Floats:
    low, high = np.full(len(df), -20.0), np.full(len(df), 40.0)
    for _ in range(42):
        middle = (low + high) / 2
        too_low = _integrated_tail(np.exp(middle), n_means, df) > 1 - confidence
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    return np.where(np.isnan(df), np.nan, np.exp(high))


def range_quantile(confidence: float, n_means: int, df: Floats) -> Floats:
    """Return the value that the studentized range stays under with this probability."""
    from scipy.interpolate import make_interp_spline

    distinct, inverse = np.unique(df, return_inverse=True)
    in_range, quantiles = distinct >= 1, np.empty(len(distinct))
    if (
        in_range.any()
        and len(knots := _knots(np.log(distinct[in_range]), _DF_STEP)) < in_range.sum()
    ):
        table = np.log(_bisected_quantile(confidence, n_means, np.exp(knots)))
        spline = make_interp_spline(knots, table, _DEGREE)
        quantiles[in_range] = np.exp(spline(np.log(distinct[in_range])))
    else:
        in_range[:] = False
    quantiles[~in_range] = _bisected_quantile(confidence, n_means, distinct[~in_range])
    return quantiles[inverse]
