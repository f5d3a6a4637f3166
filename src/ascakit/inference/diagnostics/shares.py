"""How much of the residuals a given subspace may hold by chance.

Normal residuals are as likely in any rotation of their rows, however the variables correlate. So,
given the shares of their principal components (the *spectrum*), the share that falls in a fixed
subspace has a known distribution, and no draws are needed.
"""

from collections.abc import Sequence

import numpy as np

from ascakit._tolerances import GRAM_RESOLUTION, SAME_VALUE
from ascakit._types import Floats

_LEAST_SKEW = 0.05


def share_tail(share: float, spectrum: Floats, df: int, traces: Sequence[float]) -> float:
    """Return ``P(tr(E'AE) / tr(E'E) >= share)`` for normal residuals E and a symmetric A.

    `traces` are those of A, A² and A³. The tail is that of a shifted gamma distribution (Pearson's
    type III) with the exact first three moments.
    """
    from scipy.special import gammaincc

    total, squares, cubes = traces
    a2, a3 = squares - total**2 / df, cubes - 3 * squares * total / df + 2 * total**3 / df**2
    deviations = np.pad(spectrum, (0, df - len(spectrum))) - spectrum.sum() / df
    b2, b3 = float(deviations @ deviations), float(deviations**2 @ deviations)
    variance = 2 * a2 * b2 / ((df - 1) * (df + 2))
    if variance <= GRAM_RESOLUTION**2 * (total / df) ** 2:
        return 1.0
    third = 8 * df * a3 * b3 / ((df - 1) * (df - 2) * (df + 2) * (df + 4))
    shape = 4 / max(third / variance**1.5, _LEAST_SKEW) ** 2
    return float(gammaincc(shape, max(shape + (share - total / df) * (shape / variance) ** 0.5, 0)))


def direction_tail(share: float, spectrum: Floats, df: int) -> float:
    """Return the chance that one direction holds this share, or more.

    That is ``P(sum((spectrum - share) z²) >= 0)`` for `df` standard normal z. The saddlepoint
    approximation ``Phi(-w - log(u / w) / w)`` stays accurate far into the tail, where the worst of
    many samples lies.
    """
    from scipy.special import ndtr

    if share * df <= 1.001:
        return 1.0
    weights = np.append(spectrum, 0) - share
    counts = np.append(np.ones(len(spectrum)), df - len(spectrum))
    if weights.max() <= SAME_VALUE * share:
        return 0.0
    low, high = 0.0, 0.5 / weights.max()
    for _ in range(60):
        saddlepoint = (low + high) / 2
        ratios = weights / (1 - 2 * saddlepoint * weights)
        low, high = (saddlepoint, high) if counts @ ratios < 0 else (low, saddlepoint)
    w = np.sqrt(counts @ np.log1p(-2 * saddlepoint * weights))
    u = saddlepoint * np.sqrt(2 * counts @ ratios**2)
    return float(ndtr(-w - np.log(u / w) / w))


def subspace_tail(share: float, spectrum: Floats, df: int, rank: int) -> float:
    """Return the chance that a subspace of some rank holds this share, or more."""
    if rank == 1:
        return direction_tail(share, spectrum, df)
    return share_tail(share, spectrum, df, [rank] * 3)
