"""Precision weights for log counts, from their mean-variance trend (Law et al. 2014).

Each variable's sqrt(residual SD) is smoothed against its mean log2 count. A value's weight is that
curve at its fitted log2 count, to the power -4.
"""

import numpy as np

from ascakit._checks import InputError
from ascakit._types import Floats, Ints
from ascakit.factorize.decomposition import Decomposition
from ascakit.preprocess.counts import LogCPM
from ascakit.preprocess.data_units import DataUnits
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import FittedPipeline

# voom's span. The rest are the defaults of Cleveland's lowess: the robustness steps, the least gap
# between fitted points as a share of the range, and the bisquare's width in median residuals.
_SPAN, _STEPS, _GAP, _BISQUARE = 0.5, 3, 0.01, 6
_LEAST_VARIABLES = 10


def _fitted_points(x: Floats) -> Ints:
    """From each fitted point of sorted x, go to the furthest within the gap, or else the next."""
    places, gap = [0], _GAP * np.ptp(x)
    while x[places[-1]] < x[-1]:
        after_ties, beyond = np.searchsorted(x, x[places[-1]] + np.array([0, gap]), side="right")
        places.append(max(int(after_ties), int(beyond) - 1))
    return np.array(places)


def _tricube(x: Floats, centre: float, radius: float) -> tuple[slice, Floats]:
    """Return the part of sorted x that is within a radius, and its weights ``(1 - |d|³)³``."""
    near = slice(x.searchsorted(centre - radius), x.searchsorted(centre + radius, side="right"))
    distances = np.minimum(np.abs(x[near] - centre) / radius, 1)
    kernel = 1 - distances * distances * distances
    return near, kernel * kernel * kernel


def lowess(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the corners of a robust locally linear fit with tricube weights (Cleveland 1979)."""
    order = np.argsort(x)
    centre = x.mean()
    x, y = x[order] - centre, y[order]
    at, count = x[_fitted_points(x)], max(int(_SPAN * len(x)), 2)
    first = np.searchsorted(x[:-count] + x[count:], 2 * at)  # of the `count` nearest points
    radius = np.maximum(at - x[first], x[first + count - 1] - at)
    windows = [
        _tricube(x, point, max(own, np.finfo(float).tiny))
        for point, own in zip(at, radius, strict=True)
    ]
    powers, robustness = np.column_stack([np.ones(len(x)), x, y, x * x, x * y]), np.ones(len(x))
    for _ in range(1 + _STEPS):
        weighted = robustness[:, None] * powers
        sums = np.array([kernel @ weighted[near] for near, kernel in windows]).T
        _, mean_x, mean_y, square, product = sums / np.where(sums[0] > 0, sums[0], np.nan)
        variance = square - mean_x**2
        spread_out = variance > (_GAP / 10 * np.ptp(x)) ** 2
        slope = (product - mean_x * mean_y) / np.where(spread_out, variance, np.inf)
        fit = np.where(sums[0] > 0, mean_y + slope * (at - mean_x), np.interp(at, x, y))
        residuals = np.abs(y - np.interp(x, at, fit))
        if not (width := _BISQUARE * np.median(residuals)):
            break
        robustness = np.square(1 - np.square(np.minimum(residuals / width, 1)))
    return at + centre, fit


def voom_weights(counts: Responses, preprocessing: FittedPipeline, fit: Decomposition) -> Floats:
    """Return samples x variables, given the unweighted fit of the log counts per million."""
    steps = preprocessing.steps
    if len(steps) != 1 or not isinstance(step := steps[0][0], LogCPM) or step.variables:
        raise InputError(
            'weights="voom" takes raw counts, with preprocess=["tmm", "logcpm"] or "logcpm".'
        )
    scale, counted = DataUnits(preprocessing, counts.variables).scale, counts.values.any(axis=0)
    if not fit.residual_ss or counted.sum() < _LEAST_VARIABLES:
        raise InputError(
            f"voom needs replicates, and {_LEAST_VARIABLES} or more variables with counts, to "
            "estimate their variances. Leave out weights=, or use glm_asca."
        )
    millions = step.log2_millions(counts.values, steps[0][1])
    means, sd = preprocessing.center + millions.mean(), np.sqrt(fit.residual_variances) * scale
    at, trend = lowess(means[counted], np.sqrt(sd[counted]))
    if trend.min() <= 0:
        raise InputError("Most variables do not vary, so voom finds no trend. Filter low counts.")
    fitted = fit.rows(fit.coordinates * scale)
    fitted += preprocessing.center
    fitted += millions
    weights = np.interp(fitted, at, trend)
    for _ in range(2):
        np.square(weights, out=weights)
    return np.asarray(np.reciprocal(weights, out=weights))
