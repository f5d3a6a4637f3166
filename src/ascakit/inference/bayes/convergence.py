"""R-hat and effective sample size, as in Vehtari et al. (2021), Bayesian Analysis 16:667."""

from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError
from ascakit._types import Floats

LEAST_DRAWS = 20


def _chains(draws: Any) -> Floats:
    chains = np.asarray(draws, dtype=float)
    if chains.ndim < 2 or chains.shape[-1] < LEAST_DRAWS or not np.isfinite(chains).all():
        raise InputError(
            f"draws must be finite, with chains and at least {LEAST_DRAWS} draws as its last two "
            f"axes; its shape is {chains.shape}."
        )
    return chains


def _halves(chains: Floats) -> Floats:
    half = chains.shape[-1] // 2
    return np.concatenate([chains[..., :half], chains[..., -half:]], axis=-2)


def _normal_scores(chains: Floats) -> Floats:
    from scipy.special import ndtri

    count = chains.shape[-2] * chains.shape[-1]
    ranks = pd.DataFrame(chains.reshape(-1, count).T).rank().to_numpy().T
    return np.asarray(ndtri((ranks - 3 / 8) / (count + 1 / 4))).reshape(chains.shape)


def _variances(chains: Floats) -> tuple[Floats, Floats]:
    """Estimate the posterior variance from within the chains alone, and from all of them."""
    within = chains.var(axis=-1, ddof=1).mean(axis=-1)
    between = chains.mean(axis=-1).var(axis=-1, ddof=1)
    return within, within * (1 - 1 / chains.shape[-1]) + between


def _effective_size(chains: Floats) -> Floats:
    n_chains, length = chains.shape[-2:]
    spectrum = np.fft.rfft(chains - chains.mean(axis=-1, keepdims=True), 2 * length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=-2)
    covariance = np.fft.irfft(power)[..., : 2 * ((length - 1) // 2)] / length
    within, pooled = _variances(chains)
    correlation = 1 - (within[..., None] - covariance) / pooled[..., None]
    correlation[..., 0] = 1
    # Geyer's initial monotone sequence: sums of adjacent lags must be positive, and must not rise.
    even = correlation[..., ::2]
    pairs = even + correlation[..., 1::2]
    positive = np.logical_and.accumulate(pairs > 0, axis=-1)
    positive[..., -1] = False
    following = np.take_along_axis(even, positive.sum(axis=-1, keepdims=True), axis=-1)[..., 0]
    tau = 2 * (np.minimum.accumulate(pairs, axis=-1) * positive).sum(axis=-1) - 1
    total = n_chains * length
    return np.asarray(total / np.maximum(tau + np.maximum(following, 0), 1 / np.log10(total)))


def rhat(draws: Any) -> Floats:
    """Return the rank-normalised split R-hat: the larger of that for location and for scale.

    Parameters
    ----------
    draws : array
        Its last two axes are chains and draws. Constant draws give NaN.

    See Also
    --------
    ess : The effective sample size.

    Examples
    --------
    >>> import numpy as np
    >>> from ascakit.inference.bayes import rhat
    >>> bool(rhat(np.random.default_rng(0).normal(size=(4, 1000))) < 1.01)
    True
    """
    halves = _halves(_chains(draws))
    folded = np.abs(halves - np.median(halves, axis=(-2, -1), keepdims=True))
    within, pooled = _variances(_normal_scores(np.stack([halves, folded])))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.sqrt(pooled / within).max(axis=0))


def ess(draws: Any) -> Floats:
    """Return the effective sample size: the least of that in the bulk and in each 5% tail.

    Parameters
    ----------
    draws : array
        Its last two axes are chains and draws. Constant draws give NaN.

    See Also
    --------
    rhat : Whether the chains agree.

    Examples
    --------
    >>> import numpy as np
    >>> from ascakit.inference.bayes import ess
    >>> bool(ess(np.random.default_rng(0).normal(size=(4, 1000))) > 3000)
    True
    """
    chains = _chains(draws)
    low, high = np.quantile(chains, [0.05, 0.95], axis=(-2, -1), keepdims=True)
    halves = _halves(chains)
    views = np.stack([_normal_scores(halves), halves <= low, halves <= high])
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(_effective_size(views).min(axis=0))
