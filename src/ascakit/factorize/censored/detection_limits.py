"""Detection limits: those that the user gives, or those that the table shows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_choice, counted, listing
from ascakit._types import Floats, Ints
from ascakit.factorize.censored.evidence import low_variables_lack_more
from ascakit.factorize.censored.tobit import Censored, TobitFit, log_cdf_and_slope, tobit
from ascakit.preprocess import normalisation
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.step import Step

_KINDS = "variable", "sample"
# A sample's low end: this quantile of its detected values, which is steadier than the least.
_LOW_QUANTILE = 0.05
_MOST_ENTRIES, _ENOUGH, _LEAST_VARIABLES, _LEAST_DETECTED = 1 << 15, 500, 20, 2
# Bounds on a soft limit's distance from that, and on the log of its SD, in SDs of the table.
_FARTHEST, _LOG_SOFTNESS = 3, (-3, 2)
# The gain in log-likelihood that each limit must bring. Even a false limit gains 1 to 3 by being
# put at the least value, and these costs are choices above that. BIC's log(n) is too little for a
# variable: in tables of 6 and of 12 samples, it took a soft limit for limits of the variables.
_COST_OF_SAMPLE_LIMIT, _COST_OF_VARIABLE_LIMIT = 2, 4
_DIVIDE_SAMPLES = normalisation.Median, normalisation.PQN, normalisation.InternalStandard
# Limits that were copied from a report are rounded.
_ROUNDED = 1e-6


def _by_label(limit: pd.Series, responses: Responses) -> Floats:
    axes = (responses.variables, (1, -1)), (responses.samples, (-1, 1))
    named = [axis for axis in axes if limit.index.is_unique and axis[0].isin(limit.index).all()]
    # Default labels 0, 1, ... of the longer axis name the shorter one too.
    named = [axis for axis in named if len(axis[0]) == len(limit)] or named
    if len(named) > 1:
        raise InputError(
            "The index of limit names both the variables and the samples, so say which: pass "
            "limit.to_numpy()[None, :] for variables, or limit.to_numpy()[:, None] for samples."
        )
    if named:
        labels, shape = named[0]
        return limit.loc[labels].to_numpy(float).reshape(shape)
    raise InputError(
        "The index of limit must name every variable or every sample. To match by position, pass "
        "limit.to_numpy()."
    )


def _shaped(limit: Any, responses: Responses) -> Floats:
    n_rows, width = shape = responses.values.shape
    if isinstance(limit, pd.Series | dict):
        return _by_label(pd.Series(limit), responses)
    if isinstance(limit, pd.DataFrame):
        limit = limit.reindex(index=responses.samples, columns=responses.variables)
    limits = np.array(limit, dtype=float)
    if limits.shape == (n_rows,) == (width,):
        raise InputError(
            "There are as many samples as variables, so say which the limits are of: pass "
            "limit[None, :] for variables, or limit[:, None] for samples."
        )
    if limits.shape not in {(), (width,), (n_rows,), (1, width), (n_rows, 1), shape}:
        raise InputError(
            f"limit needs one number, or one for each of the {counted(width, 'variable')}, of the "
            f"{counted(n_rows, 'sample')} or of the values; got the shape {limits.shape}."
        )
    return limits[:, None] if limits.shape == (n_rows,) else np.atleast_2d(limits)


def read_limit(limit: Any, responses: Responses) -> Floats | str | None:
    """Read the option ``limit``. Numbers come back in a shape that broadcasts to the table."""
    if limit is None or isinstance(limit, str):
        check_choice("limit", limit, (None, *_KINDS))
        return limit
    limits, values = _shaped(limit, responses), responses.values
    if (unknown := np.isnan(values) & ~np.isfinite(limits)).any():
        names = responses.variables[np.flatnonzero(unknown.any(axis=0))]
        raise InputError(f"limit is not a finite number for non-detects of {listing(names)}.")
    if (below := values < limits - _ROUNDED * np.abs(limits)).any():
        names = responses.variables[np.flatnonzero(below.any(axis=0))]
        raise InputError(
            f"The responses have {counted(int(below.sum()), 'value')} below the limit, in "
            f"{listing(names)}. Give limit in the units of the responses, before any "
            "preprocessing, and make values below it NaN."
        )
    return limits


def _preprocessed(
    limits: Floats, responses: Responses, steps: tuple[tuple[Step, Any], ...], table: pd.DataFrame
) -> Floats:
    """Take limits through the steps, as if they had been measured in place of the non-detects."""
    for step, learned in steps:
        after = step.run(responses, learned, table)
        if isinstance(step, _DIVIDE_SAMPLES):
            columns = step.columns(responses.variables)
            before, divided = (
                np.nansum(np.abs(x.values[:, columns]), axis=1) for x in (responses, after)
            )
            if not before.all():
                raise InputError(
                    f"Nothing was detected in {listing(responses.samples[before == 0])}, so "
                    f"{type(step).__name__} has no factor for the limits. Drop those samples."
                )
            limits = np.broadcast_to(limits, after.values.shape).copy()
            limits[:, columns] *= (divided / before)[:, None]
        else:
            detected = ~np.isnan(after.values)
            values = np.where(np.isnan(responses.values), limits, responses.values)
            whole = replace(responses, source=values, incomplete=False)
            try:
                limits = step.run(whole, learned, table).values
            except ValueError as error:
                raise InputError(
                    f"{type(step).__name__} takes the detected values, but not the limit, which is "
                    f"as low as {np.nanmin(limits):g}. A limit is the least value that can be "
                    "detected, not what stands for a non-detect. Give that, or leave limit out."
                ) from error
            if not np.allclose(limits[detected], after.values[detected], rtol=1e-9, atol=0):
                raise InputError(
                    f"The limits cannot be taken through {type(step).__name__}, which mixes "
                    "values. Leave limit out, or preprocess the responses and the limits yourself."
                )
        responses = after
    return limits


def _lowest(values: Floats, axis: int) -> Floats:
    """Return the least detected values; that of the table for a row or column that has none."""
    lowest = np.fmin.reduce(values, axis=axis, keepdims=True)
    return np.asarray(np.where(np.isnan(lowest), np.nanmin(lowest), lowest))


def _low_end(values: Floats) -> Floats:
    ordered, counts = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1, keepdims=True)
    low = np.take_along_axis(ordered, (_LOW_QUANTILE * counts).astype(np.intp), axis=1)
    return np.asarray(np.where(np.isnan(low), np.nanmedian(low), low))


def _some_variables(values: Floats) -> Floats:
    """Take variables evenly from the lowest to the highest, so that their order does not matter."""
    usable: Ints = np.flatnonzero((~np.isnan(values)).sum(axis=0) >= _LEAST_DETECTED)
    usable = usable[np.argsort(np.fmax.reduce(values, axis=0)[usable], kind="stable")]
    return values[:, usable[:: max(len(usable) // max(_MOST_ENTRIES // len(values), _ENOUGH), 1)]]


def _one_population(data: Censored) -> TobitFit:
    """Fit each variable as one normal population, so that no design label enters the limits."""
    n_rows = len(data.values)
    return tobit(data, np.full((n_rows, 1), n_rows**-0.5))


def _soft_limits(some: Floats, low: Floats) -> tuple[Floats, float, float]:
    """Return how far each sample's soft limit L lies above `low`, their SD τ, and the likelihood.

    A value y is detected with the probability ``Φ((y - L) / τ)``.
    """
    from scipy.optimize import minimize

    n_rows, censored, unit = len(some), np.isnan(some), float(np.nanstd(some)) or 1.0
    (rows, columns), detected_rows = np.nonzero(censored), np.nonzero(~censored)[0]
    # This scale gives the samples' limits about the same curvature as log τ.
    step = unit * np.sqrt(n_rows)

    def loss(point: Floats) -> tuple[float, Floats]:
        limits, tau = low + step * point[:-1, None], unit * np.exp(point[-1])
        fit = _one_population(Censored(some, limits, tau))
        total = np.hypot(fit.sd, tau)[columns]
        a = (limits[rows, 0] - fit.coordinates[0, columns] * n_rows**-0.5) / total
        b = (some - limits)[~censored] / tau
        h, (log_detection, g) = log_cdf_and_slope(a)[1], log_cdf_and_slope(b)
        in_limits = np.bincount(rows, h / total, n_rows) - np.bincount(
            detected_rows, g / tau, n_rows
        )
        slopes = np.append(step * in_limits, -(h * a) @ (tau / total) ** 2 - g @ b)
        return -(fit.log_likelihood.sum() + log_detection.sum()) / len(rows), -slopes / len(rows)

    start = np.append(np.zeros(n_rows), -1)
    bounds = [(-_FARTHEST * unit / step, _FARTHEST * unit / step)] * n_rows + [_LOG_SOFTNESS]
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6)
    return step * best.x[:-1, None], unit * float(np.exp(best.x[-1])), -best.fun * len(rows)


@dataclass(frozen=True, eq=False)
class DetectionLimits:
    """How the limits of a table were found, so that new samples can have theirs.

    Attributes
    ----------
    given : ndarray or None
        The user's limits, in the units of the input.
    of_variables : ndarray or None
        Each variable's limit after the steps; None if the limits are the samples'.
    shifts, softness : ndarray, float
        Of soft limits: their distances from the samples' low ends, and their SD.
    """

    given: Floats | None = None
    of_variables: Floats | None = None
    shifts: Floats | float = 0.0
    softness: float = 0.0

    @classmethod
    def of(cls, limit: Floats | str | None, values: Floats) -> Self:
        """Learn them from the preprocessed values, unless they are given."""
        if not isinstance(limit, str | None):
            return cls(limit)
        own = cls(of_variables=_lowest(values, 0))
        if limit == "variable":
            return own
        some, undecided = _some_variables(values), limit is None
        incomplete = np.isnan(some).any(axis=0).sum()
        if some.shape[1] < _LEAST_VARIABLES or not incomplete:
            return own if undecided else cls()
        of_own, of_hard = (
            _one_population(Censored(some, limits)).log_likelihood.sum()
            for limits in (_lowest(some, 0), _lowest(values, 1))
        )
        samples_differ = of_hard > of_own + _COST_OF_SAMPLE_LIMIT * len(values)
        if undecided and not (samples_differ or low_variables_lack_more(values).clear):
            return own
        shifts, softness, of_soft = _soft_limits(some, _low_end(values))
        if undecided and of_own > max(of_hard, of_soft) + _COST_OF_VARIABLE_LIMIT * incomplete:
            return own
        if of_hard >= of_soft:
            return cls()
        # A limit that is vaguer than the table is wide tells no low value from a high one, and
        # would explain a run of non-detects by a value far below anything that was measured.
        if undecided and softness > np.nanstd(values):
            return own
        return cls(None, None, shifts, softness)

    def for_new_samples(self, training: Censored) -> Self:
        """Drop what belongs to single training samples.

        New samples show their own limits. That is no guide if the given ones differ between
        variables, so each variable then keeps its median limit.
        """
        given = self.given
        if given is None:
            return replace(self, shifts=float(np.median(self.shifts)))
        if len(given) == 1 or (given == given[:1]).all():
            return replace(self, given=given[:1])
        if given.shape[1] == 1 or (given == given[:, :1]).all():
            return replace(self, given=None)
        known = np.where(np.isfinite(training.limits), training.limits, _lowest(training.values, 0))
        return replace(self, given=None, of_variables=np.median(known, axis=0, keepdims=True))

    def censored(
        self, raw: Responses, values: Floats, steps: tuple[tuple[Step, Any], ...], table: Any
    ) -> Censored:
        """Pair the `values` that the steps made of some samples with their limits."""
        if self.given is not None:
            return Censored(values, _preprocessed(self.given, raw, steps, table))
        if self.of_variables is not None:
            return Censored(values, self.of_variables)
        if self.softness:
            return Censored(values, _low_end(values) + self.shifts, self.softness)
        return Censored(values, _lowest(values, 1))

    def __str__(self) -> str:
        if self.given is not None:
            return "the given limits"
        if self.of_variables is not None:
            return "each variable's lowest detected value"
        if self.softness:
            return f"a soft limit for each sample (estimated SD {self.softness:.2g}, unscaled)"
        return "each sample's lowest detected value"
