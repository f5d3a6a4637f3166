"""Priors for standard deviations and for the intercept."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, isfinite
from numbers import Real
from typing import Any, Literal

import numpy as np

from ascakit._checks import InputError, check_choice, listing
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS

INTERCEPT = "Intercept"
_INTERCEPT_SCALE = 10.0  # in SDs of the response


def _check_positive(name: str, value: object, *, finite: bool = True) -> None:
    if not (isinstance(value, Real) and float(value) > 0 and (isfinite(value) or not finite)):
        raise InputError(f"{name}={value!r} must be a positive number, or the prior is improper.")


class Prior(ABC):
    """A prior for a standard deviation. A subclass supplies `log_density`."""

    @abstractmethod
    def log_density(self, sd: Floats, unit: Floats) -> Floats:
        """Return the log density at ``sd * unit``, up to a constant; `unit` is the data's SD."""


@dataclass(frozen=True)
class HalfT(Prior):
    """A half-t prior for a standard deviation (Gelman 2006, Bayesian Analysis 1:515).

    Parameters
    ----------
    df : float
        1 gives the half-Cauchy, and ``math.inf`` the half-normal.
    scale : float, optional
        In the units of the response. The default is the response's standard deviation.

    See Also
    --------
    InvChiSquare, Gamma, Flat : Other priors for a standard deviation.
    StudentT : The prior for the intercept.

    Examples
    --------
    >>> from ascakit.inference.bayes import HalfT
    >>> HalfT(3, 2.5)
    HalfT(df=3, scale=2.5)
    """

    df: float = 3
    scale: float | None = None

    def __post_init__(self) -> None:
        _check_positive("df", self.df, finite=False)
        if self.scale is not None:
            _check_positive("scale", self.scale)

    def log_density(self, sd: Floats, unit: Floats) -> Floats:
        """Return the log density, up to a constant."""
        squares = np.square(sd if self.scale is None else sd * (unit / self.scale))
        if self.df == inf:
            return -0.5 * squares
        return -0.5 * (self.df + 1) * np.log1p(squares / self.df)


@dataclass(frozen=True)
class InvChiSquare(Prior):
    """A scaled inverse chi-square prior: ``df * scale**2 / x`` is chi-square on `df`.

    Parameters
    ----------
    df, scale : float
    on : {"variance", "sd"}
        What x is. ``InvChiSquare(1, on="sd")`` is brms's ``inv_chi_square(1)`` for class ``sd``.
    """

    df: float
    scale: float = 1
    on: Literal["variance", "sd"] = "variance"

    def __post_init__(self) -> None:
        _check_positive("df", self.df)
        _check_positive("scale", self.scale)
        check_choice("on", self.on, ("variance", "sd"))

    def log_density(self, sd: Floats, unit: Floats) -> Floats:
        """Return the log density, up to a constant."""
        power = 2 if self.on == "variance" else 1
        chi_square = self.df * self.scale**2 / (sd * unit) ** power
        return -(power * self.df / 2 + 1) * np.log(sd) - chi_square / 2


@dataclass(frozen=True)
class Gamma(Prior):
    """A gamma prior, with mean ``shape / rate``.

    Parameters
    ----------
    shape, rate : float
    on : {"variance", "sd"}
        What has this distribution.
    """

    shape: float
    rate: float
    on: Literal["variance", "sd"] = "variance"

    def __post_init__(self) -> None:
        _check_positive("shape", self.shape)
        _check_positive("rate", self.rate)
        check_choice("on", self.on, ("variance", "sd"))

    def log_density(self, sd: Floats, unit: Floats) -> Floats:
        """Return the log density, up to a constant."""
        power = 2 if self.on == "variance" else 1
        return (power * self.shape - 1) * np.log(sd) - self.rate * (sd * unit) ** power


@dataclass(frozen=True)
class Flat(Prior):
    """Gelman's (2005) improper uniform prior on a standard deviation. It needs 2 df or more."""

    def log_density(self, sd: Floats, unit: Floats) -> Floats:
        """Return zeros."""
        return np.zeros_like(sd)


@dataclass(frozen=True)
class StudentT:
    """A t prior for the intercept.

    Parameters
    ----------
    df : float
        ``math.inf`` gives a normal prior.
    location, scale : float, optional
        In the units of the response. The defaults are its mean, and ten times its SD.
    """

    df: float = 3
    location: float | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        _check_positive("df", self.df, finite=False)
        if self.scale is not None:
            _check_positive("scale", self.scale)
        location: object = self.location
        if location is not None and not (isinstance(location, Real) and isfinite(location)):
            raise InputError(f"location={location!r} must be a finite number.")

    def relative_scale(self, unit: Floats) -> Floats:
        """Return the scale, in standard deviations of each response."""
        return np.full_like(unit, _INTERCEPT_SCALE) if self.scale is None else self.scale / unit


def read_priors(
    priors: Any, design: Design, df: Mapping[str, int]
) -> tuple[StudentT, dict[str, Prior]]:
    """Return the intercept's prior, and one for each term's SD and then the residuals'."""
    if isinstance(priors, Prior):
        priors = dict.fromkeys(design.terms, priors)
    if not isinstance(priors, Mapping | None):
        raise TypeError(
            f"priors={listing([priors])} is not understood. Pass one prior of "
            "ascakit.inference.bayes for all terms, or a dict by term, such as "
            "{'A': HalfT(3, 2.5)}."
        )
    by_term = dict(priors or {})
    intercept = by_term.pop(INTERCEPT, StudentT())
    if not isinstance(intercept, StudentT):
        raise TypeError(
            f"The prior of {INTERCEPT!r} must be a StudentT, not {listing([intercept])}."
        )
    chosen: dict[str, Prior] = dict.fromkeys([*design.terms, RESIDUALS], HalfT())
    for terms, prior in by_term.items():
        if not isinstance(prior, Prior):
            raise TypeError(
                f"The prior of {listing([terms])} must be a HalfT, InvChiSquare, Gamma or Flat "
                f"from ascakit.inference.bayes, not {listing([prior])}."
            )
        for name in design.resolve(terms):
            if isinstance(prior, Flat) and df[name] < 2:
                raise InputError(
                    f"{name!r} has {df[name]} df, too few for a flat prior: the data would set no "
                    "upper limit to its SD. Give it a proper prior, such as HalfT()."
                )
            chosen[name] = prior
    return intercept, chosen
