"""The error df of a censored likelihood ratio, which depends less on s² than an F-ratio does.

Given s² on d df, the true variance is distributed as ``v = s² d / χ²(d)``. A likelihood ratio R(v)
on q df then has the p-value ``E[P(χ²(q) > R(v))]``, which for complete data is that of the F-test.
R is computed at s and 2 s, and ``1 / R`` is taken as linear in v. That is exact for complete data,
and has the form of a soft limit's ``v + τ²``. The df are those at which F has this p-value.
"""

import numpy as np

from ascakit._groups import spans
from ascakit._types import Floats

_NODES, _HALVINGS, _MOST_DF, _CHUNK_VARIABLES = 40, 12, 1e6, 1 << 10
# Shares of 1 / R that go with v: the least that is believed, and one that is as good as all.
_LEAST_SHARE, _ALL = 0.01, 1 - 1e-6


def _averaged_p(ratio: Floats, share: Floats, q: int, df: Floats) -> Floats:
    """Integrate over ``t = log(s² / v)`` by the trapezoidal rule."""
    from scipy.special import chdtrc

    spread = np.sqrt(2 / df)
    t = np.linspace(-30 / df - 7 * spread, 5 * spread, _NODES)
    density = np.exp(df / 2 * (t - np.expm1(t)))
    tails = chdtrc(q, ratio / (1 - share + share * np.exp(-t)))
    return np.asarray((density * tails).sum(axis=0) / density.sum(axis=0))


def error_df(ratio: Floats, at_twice: Floats, q: int, df: Floats) -> Floats:
    """Return the df of ``F = ratio / q``: at least `df`, and at most Satterthwaite's."""
    from scipy.special import fdtrc

    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.maximum((ratio / at_twice - 1) / 3, _LEAST_SHARE)
    chosen, found = np.flatnonzero((share < _ALL) & (df < _MOST_DF)), df.copy()
    ratio, share, low = ratio[chosen], share[chosen], df[chosen]
    p, high = np.empty(len(low)), low / share**2
    for chunk in spans(len(p), _CHUNK_VARIABLES):
        p[chunk] = _averaged_p(ratio[chunk], share[chunk], q, low[chunk])
    for _ in range(_HALVINGS):
        middle = np.sqrt(low * high)
        enough = fdtrc(q, middle, ratio / q) < p
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    found[chosen] = low
    return found
