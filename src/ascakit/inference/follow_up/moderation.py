"""Empirical Bayes moderation of variances (Smyth 2004).

The variables' true variances are taken to follow a scaled inverse chi-squared prior, of s0² on d0
df. A variance s² on d df has ``e = log s² - digamma(d / 2) + log(d / 2)``, whose moments give::

    trigamma(d0 / 2) = var(e) - mean trigamma(d / 2)      d0 is infinite if that is not positive
    s0² = exp(mean(e) + digamma(d0 / 2) - log(d0 / 2))

Tests then use ``(d0 s0² + d s²) / (d0 + d)`` on d0 + d df. With a trend, the mean of e is a natural
cubic spline in the variable's mean (Law et al. 2014).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ascakit._checks import check_choice
from ascakit._linalg import squared_norm
from ascakit._types import Bools, Floats
from ascakit.factorize.effect_model import EffectModel
from ascakit.preprocess.data_units import DataUnits

# As in limma: the least variance, as a share of the median, so that none has a huge logarithm; and
# the numbers of variables from which the trend gets another df.
_LEAST_OF_MEDIAN = 1e-5
_VARIABLES_FOR_SPLINE_DF = 3, 6, 30


def _natural_spline(x: Floats, used: Bools) -> Floats:
    """Return a basis with the constant and knots at the quantiles of the `used` values.

    See Hastie, Tibshirani & Friedman (2009), The Elements of Statistical Learning, equation 5.5.
    """
    df = 1 + int(np.searchsorted(_VARIABLES_FOR_SPLINE_DF, used.sum(), side="right"))
    knots = np.unique(np.quantile(x[used], np.linspace(0, 1, min(df, len(np.unique(x[used]))))))
    if len(knots) < 2:
        return np.ones((len(x), 1))
    x, knots = ((values - knots[0]) / np.ptp(knots) for values in (x, knots))
    beyond = np.maximum(x - knots[:, None], 0)
    cubes = beyond * beyond * beyond
    d = (cubes[:-1] - cubes[-1]) / (1 - knots[:-1, None])
    return np.vstack([np.ones(len(x)), x, d[:-1] - d[-1]]).T


def _inverse_trigamma(value: float) -> float:
    """Solve trigamma(x) = value, between the roots of its bounds 1 / x and 1 / x + 1 / x²."""
    from scipy.special import zeta

    low, high = 1 / value, (1 + np.sqrt(1 + 4 * value)) / (2 * value)
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if zeta(2, middle) > value else (low, middle)
    return float(middle)


@dataclass(frozen=True, eq=False)
class Prior:
    """Each variable's prior variance s0², their df d0, and the df of all variables together."""

    variances: Floats
    df: float
    pooled_df: float

    def posterior(self, variances: Floats, df: Floats) -> tuple[Floats, Floats]:
        """Return the moderated variances, and their df. NaN stays NaN."""
        if not self.df:
            return variances, df
        weight = df / (df + self.df)
        moderated = weight * variances + (1 - weight) * self.variances
        return moderated, np.minimum(df + self.df, self.pooled_df)


@dataclass(frozen=True, eq=False)
class Moderation:
    """How variables are pooled.

    Attributes
    ----------
    scale : ndarray
        What undoes each variable's scaling, since scaled variances have no common prior.
    means : ndarray or None
        For a trend, each variable's mean before scaling.
    """

    scale: Floats
    means: Floats | None

    @classmethod
    def of(cls, model: EffectModel, moderate: Any) -> Self | None:
        """Read the option ``moderate``."""
        check_choice("moderate", moderate, (False, True, "trend"))
        if not moderate:
            return None
        preprocessing, means = model.preprocessing, None
        scale = DataUnits(preprocessing, model.variables).scale
        if moderate == "trend":
            means = preprocessing.center
            if model.responses.incomplete:  # the centre is that of the imputed table
                centred = preprocessing.apply(model.responses, model.design.table)
                means = means + scale * np.nanmean(centred, axis=0)
        return cls(scale, means)

    def prior(self, variances: Floats, df: Floats) -> Prior:
        """Estimate the prior from the variances that are positive, and so have a logarithm."""
        from scipy.special import digamma, zeta

        unscaled = variances * self.scale**2
        used = (unscaled > 0) & (df > 0)
        if used.sum() < 2:
            return Prior(np.zeros(len(used)), 0.0, 0.0)
        s2, d = unscaled[used], df[used]
        s2 = np.maximum(s2, _LEAST_OF_MEDIAN * np.median(s2))
        half, which = np.unique(d / 2, return_inverse=True)
        e = np.log(s2) - (digamma(half) - np.log(half))[which]
        basis = np.ones((len(used), 1)) if self.means is None else _natural_spline(self.means, used)
        coefficients, _, rank, _ = np.linalg.lstsq(basis[used], e, rcond=None)
        expected = basis @ coefficients
        excess = squared_norm(e - expected[used]) / (len(e) - rank) - zeta(2, half)[which].mean()
        if excess > 0:
            prior_df = 2 * _inverse_trigamma(excess)
            prior = np.exp(expected + digamma(prior_df / 2) - np.log(prior_df / 2))
        else:
            prior_df, prior = np.inf, np.exp(expected) if rank > 1 else s2.mean()
        squares = np.where(self.scale > 0, self.scale**2, np.inf)
        return Prior(prior / squares, prior_df, float(d.sum()))

    def moderated(self, variances: Floats, df: Floats) -> tuple[Floats, Floats]:
        """Moderate one variance of each variable. Return them with their df."""
        return self.prior(variances, df).posterior(variances, df)

    def __str__(self) -> str:
        trend = "" if self.means is None else ", with a trend in the mean"
        return f"Each error is moderated by those of the other variables (empirical Bayes{trend})."
