"""Steps that change the shape of each variable's distribution."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError
from ascakit._linalg import column_squares
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.preprocess.columns import by_columns
from ascakit.preprocess.convex import Loss, minimise
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.step import Step, after_adding

# The likelihood of a variable that varies little relative to its mean is almost flat.
_LARGEST_POWER = 5.0
_NEAR_ZERO = 1e-100
_SMALLEST_SS = np.finfo(float).tiny


def log_of_base(option: str, base: Any) -> float:
    """Check the base of a logarithm, and return its natural logarithm."""
    if not (isinstance(base, Real) and 1 < float(base) < np.inf):
        raise InputError(f"{option} must be a number above 1, such as 2 or 10, not {base!r}.")
    return float(np.log(float(base)))


@dataclass(frozen=True)
class Log(Step):
    """Take the logarithm, ``log(x + offset)``: ``"log"``.

    Parameters
    ----------
    offset : float
        Added first, so that zeros have a logarithm.
    base : float
        The default gives natural logarithms.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    See Also
    --------
    GLog, Sqrt, BoxCox, YeoJohnson, Rank
    """

    offset: float = 0
    base: float = math.e

    def __post_init__(self) -> None:
        super().__post_init__()
        log_of_base("base", self.base)

    @property
    def log2_per_unit(self) -> float:
        """The logarithm of the base, to base 2."""
        return float(np.log(self.base) / np.log(2))

    def _words(self) -> str:
        base = "" if self.base == math.e else f"{self.base:g}"
        return f"log{base}-transformed{after_adding(self.offset)}"

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the logarithms."""
        logs = self.logarithms(block, self.offset)
        if self.base != math.e:
            logs /= np.log(self.base)
        return logs

    def inverse(self, values: Floats, learned: Any) -> Floats:
        """Return ``base**y - offset``, which makes a mean a geometric mean."""
        return np.asarray(np.exp(values * np.log(self.base)) - self.offset)


@dataclass(frozen=True)
class GLog(Step):
    """Take the generalised logarithm, ``log((x + sqrt(x² + c²)) / 2)``: ``"glog"``.

    It is the logarithm far above c and a straight line near zero, so it takes zeros and negative
    values, and does not magnify the noise of small peaks.

    Parameters
    ----------
    transition : float, optional
        The value c: the SD of the additive noise, divided by the relative SD of large values. By
        default it is the most likely one if all variables then have the same variance, found
        without the design, between the least and the largest size of a value that is not zero.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    References
    ----------
    Durbin & Rocke (2003), Bioinformatics 19:1360. Parsons et al. (2007), BMC Bioinformatics 8:234.
    """

    transition: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        c = self.transition
        if c is not None and not (isinstance(c, Real) and 0 < float(c) < np.inf):
            raise InputError(f"transition must be a positive number, not {c!r}.")

    def _words(self) -> str:
        return "glog-transformed" + (f" with c = {self.transition:g}" if self.transition else "")

    def learn(self, block: Responses, design: Design) -> float | None:
        """Find the c that minimises the pooled variance at a Jacobian of 1, unless it is given."""
        from scipy.optimize import minimize_scalar

        if self.transition:
            return None
        values = block.values[:, np.fmax.reduce(block.values) > np.fmin.reduce(block.values)]
        if not values.size:
            return 1.0
        seen = ~np.isnan(values)
        values, counts, sizes = np.nan_to_num(values), seen.sum(axis=0), np.abs(values[seen])

        def loss(log_c: float) -> float:
            result = np.arcsinh(values / np.exp(log_c))
            squares = column_squares((result - result.sum(axis=0) / counts) * seen).sum()
            return float(np.log(squares) + 2 * np.log(np.hypot(sizes, np.exp(log_c))).mean())

        bounds = float(np.log(sizes[sizes > 0].min())), float(np.log(sizes.max()))
        best = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-3})
        return float(np.exp(best.x))

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the generalised logarithms."""
        c = self.transition or learned
        return np.asarray(np.arcsinh(block.values / c) + np.log(c / 2))

    def inverse(self, values: Floats, learned: Any) -> Floats:
        """Return ``c sinh(y - log(c / 2))``."""
        c = self.transition or learned
        return np.asarray(c * np.sinh(values - np.log(c / 2)))


@dataclass(frozen=True)
class Sqrt(Step):
    """Take the square root, ``sqrt(x + offset)``: ``"sqrt"``.

    Parameters
    ----------
    offset : float
        Added first, so that no value is negative.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
    """

    offset: float = 0

    def _words(self) -> str:
        return f"square-root transformed{after_adding(self.offset)}"

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the square roots."""
        values = block.values + self.offset
        cure = "Add a constant with ascakit.preprocess.Sqrt(offset=...), or use 'yeojohnson'."
        self.refuse(block, values < 0, "cannot take negative values", cure)
        return np.asarray(np.sqrt(values, out=values))

    def inverse(self, values: Floats, learned: Any) -> Floats:
        """Return ``y**2 - offset``. An interval that reaches below zero ends there."""
        return np.asarray(np.square(np.maximum(values, 0)) - self.offset)


def _scaled_box_cox(logs: Floats, power: Floats, factor: Floats) -> Floats:
    """Return ``factor * (exp(power * logs) - 1) / power``, losing no digits."""
    power = np.where(power == 0, _NEAR_ZERO, power)
    values: Floats = power * logs
    np.expm1(values, out=values)
    values *= factor / power
    return values


@dataclass(frozen=True, eq=False)
class Powers:
    """Each variable's fitted power, and the mean logarithm at which its slope is 1."""

    lambdas: Floats
    origin: Floats


@dataclass(frozen=True)
class _PowerTransform(Step):
    """Scaled to a Jacobian of 1, so the maximum-likelihood power minimises the variance."""

    def _logs(self, block: Responses) -> Floats:
        raise NotImplementedError

    def _curve(self, logs: Floats, origin: Floats) -> Callable[[Floats], Floats]:
        """Return the transformed values as a function of the powers."""
        raise NotImplementedError

    def _guess(self, logs: Floats) -> Floats:
        return np.zeros(logs.shape[1])

    def learn(self, block: Responses, design: Design) -> Powers:
        """Find each variable's maximum-likelihood power."""
        return Powers(*by_columns(self._search, self._logs(block)))

    def _search(self, logs: Floats) -> Floats:
        observed, ones = ~np.isnan(logs), np.ones(len(logs))
        counts = np.maximum(observed.sum(axis=0), 1)
        origin = np.nansum(logs, axis=0) / counts
        logs = np.where(observed, logs, origin)  # where the curve is zero

        def losses(columns: Ints) -> Loss:
            all_columns = len(columns) == len(origin)
            curve = self._curve(logs if all_columns else logs[:, columns], origin[columns])

            def log_variance(lambdas: Floats) -> Floats:
                values = curve(lambdas)
                squares = column_squares(values) - (ones @ values) ** 2 / counts[columns]
                return np.asarray(np.log(np.maximum(squares, _SMALLEST_SS)))

            return log_variance

        return np.array([minimise(losses, self._guess(logs), _LARGEST_POWER), origin])

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the transformed values."""
        return by_columns(
            lambda logs, origin, lambdas: self._curve(logs, origin[0])(lambdas[0]),
            self._logs(block),
            learned.origin[None],
            learned.lambdas[None],
        )


@dataclass(frozen=True)
class BoxCox(_PowerTransform):
    """Raise each variable to its maximum-likelihood power: ``"boxcox"``.

    The result is ``g ((x / g)**λ - 1) / λ``, with g the geometric mean. Its slope at g is 1, so it
    keeps the variable's units, and λ does not decide how much a variable weighs. λ lies between -5
    and 5, and is fitted without the design, as by SciPy.

    Parameters
    ----------
    offset : float
        Added first, so that all values are positive.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    References
    ----------
    Box & Cox (1964), J. R. Stat. Soc. B 26:211.
    """

    offset: float = 0

    def _words(self) -> str:
        return f"Box-Cox transformed{after_adding(self.offset)}"

    def _logs(self, block: Responses) -> Floats:
        return self.logarithms(block, self.offset)

    def _curve(self, logs: Floats, origin: Floats) -> Callable[[Floats], Floats]:
        return partial(_scaled_box_cox, logs - origin, factor=np.exp(origin))

    def inverse(self, values: Floats, learned: Any) -> Floats:
        """Return ``g (1 + λ y / g)**(1 / λ) - offset``; beyond the range of y, its limit."""
        g, power = np.exp(learned.origin), np.where(learned.lambdas, learned.lambdas, _NEAR_ZERO)
        with np.errstate(divide="ignore", over="ignore"):
            logs = np.log1p(np.maximum(power * values / g, -1)) / power
            return np.asarray(g * np.exp(logs) - self.offset)


@dataclass(frozen=True)
class YeoJohnson(_PowerTransform):
    """Transform as :class:`BoxCox` does, for values of either sign: ``"yeojohnson"``.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    References
    ----------
    Yeo & Johnson (2000), Biometrika 87:954.
    """

    wording = "Yeo-Johnson transformed"

    def _logs(self, block: Responses) -> Floats:
        return by_columns(lambda x: np.copysign(np.log1p(np.abs(x)), x), block.values)

    def _guess(self, logs: Floats) -> Floats:
        return np.asarray(logs.min(axis=0) < 0, dtype=float)

    def _curve(self, logs: Floats, origin: Floats) -> Callable[[Floats], Floats]:
        high, low = np.maximum(origin, 0), np.maximum(-origin, 0)
        above, below = np.maximum(logs, 0) - high, np.maximum(-logs, 0) - low
        negative = below.any()

        def curve(power: Floats) -> Floats:
            log_scale = (1 - power) * origin
            values = _scaled_box_cox(above, power, np.exp(power * high + log_scale))
            if negative:
                values -= _scaled_box_cox(below, 2 - power, np.exp((2 - power) * low + log_scale))
            return values

        return curve
