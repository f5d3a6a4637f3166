"""The interval of a share of variation, by inverting a noncentral F with matched moments.

A sum of squares over correlated variables is taken as ``g χ²(df, δ)``, with its mean and variance
(Box 1954). Its noise is estimated with Satterthwaite's degrees of freedom. For one variable in a
one-way design this is the exact noncentral F.
"""

from dataclasses import dataclass

import numpy as np

from ascakit._types import Floats

# Beyond this the central F with the same moments is as good, and the noncentral one is slow.
_LARGEST_NONCENTRALITY = 1e4
_LARGEST_DF = 1e9
_HIGHEST_SHARE = 1 - 1e-12


def _studentised(tail: float, df: float) -> float:
    """Return the normal tail beyond Student's quantile, which allows for an estimated variance."""
    from scipy import special

    return float(special.ndtr(special.stdtrit(min(df, _LARGEST_DF), tail)))


@dataclass(frozen=True, eq=False)
class NoncentralShare:
    """A sum of squares with the mean ``noise + λ``, and the share ``λ / (λ + rest)``.

    Attributes
    ----------
    ss, noise, rest : float
        The sum of squares, and estimates that are independent of it.
    df : float
        The term's degrees of freedom.
    spread : float
        The root of ``trace(Σ²)``, for the covariance Σ of the error. If λ is zero, `ss` has the
        variance ``2 df spread²``.
    along : float or None
        The error variance along a fixed effect, which adds ``4 λ along`` to that. None for a
        random effect, whose `ss` keeps its coefficient of variation.
    beyond : float
        What takes the place of `along` for the part of λ that is beyond the estimate.
    noise_sds, rest_sds : ndarray
        What each of some independent sources adds to the standard errors of `noise` and `rest`.
    variance_df : float
        Of the estimated variance of `ss`, so far as the F's denominator does not allow for them.
    """

    ss: float
    noise: float
    rest: float
    df: float
    spread: float
    along: float | None
    beyond: float
    noise_sds: Floats
    rest_sds: Floats
    variance_df: float

    def _excess(self, share: float, tail: float) -> float:
        """Return the chance of a smaller `ss` under this share, less the chance `tail`."""
        from scipy import special

        odds = share / (1 - share)
        effect = odds * self.rest
        mean = self.noise + effect
        mean_variance = np.square(self.noise_sds + odds * self.rest_sds).sum()
        error_df = 2 * mean**2 / max(mean_variance, 2 * mean**2 / _LARGEST_DF)
        if self.along is None:
            df = (self.noise / self.spread) ** 2 / self.df
            tail = _studentised(tail, self.variance_df)
            return float(special.fdtr(df, error_df, self.ss / mean) - tail)
        hidden = max(effect - max(self.ss - self.noise, 0), 0)
        linear = 4 * ((effect - hidden) * self.along + hidden * self.beyond)
        null = 2 * self.df * self.spread**2
        variance = null + linear
        # The estimate of `null` is as uncertain as `along` where one direction dominates the error.
        uncertain = (linear + null * min(self.beyond / self.spread, 1)) / variance
        tail = _studentised(tail, self.variance_df / max(uncertain**2, 1 / _LARGEST_DF))
        scale = variance / (2 * self.noise + 4 * effect)
        if effect / scale > _LARGEST_NONCENTRALITY:
            return float(special.fdtr(2 * mean**2 / variance, error_df, self.ss / mean) - tail)
        below = special.ncfdtr(self.noise / scale, error_df, effect / scale, self.ss / self.noise)
        # It gives NaN only far out in a tail.
        return float(np.nan_to_num(below, nan=float(self.ss > mean)) - tail)

    def limit(self, tail: float) -> float:
        """Return the share, from 0 to 1, under which a smaller `ss` has the chance `tail`."""
        from scipy.optimize import brentq

        if self._excess(0, tail) <= 0:
            return 0.0
        if self._excess(_HIGHEST_SHARE, tail) >= 0:
            return 1.0
        return float(brentq(self._excess, 0, _HIGHEST_SHARE, (tail,), xtol=1e-12))
