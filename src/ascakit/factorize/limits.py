"""Control limits for the D and Q statistics.

Both are squared lengths of a known centre, which the effect gives a sample's level, plus an
error. Pairing a centre with the error of every sample that is no outlier shows how the statistic
scatters there. A shifted gamma distribution with the same three moments extends that scatter into
the tail, and the limit is a quantile of the mixture of these distributions over the centres.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ascakit._groups import first_rows
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Bools, Floats, Ints

_SD_PER_MAD = 1.4826
_FENCE_SDS = 4.0
_FENCE_MEDIANS = 1.5
_FENCE_QUARTILES = 8.0
_READMITTED_TAIL = 1e-7
_LEAST_SKEW = 0.05
_MOST_CENTRES = 512


@dataclass(frozen=True, eq=False)
class SquaredDistances:
    """Each sample's squared length of a centre plus an error, kept as its three parts.

    The inner product of sample i's centre with sample j's error is ``centres[i] @ errors[j]``.
    """

    centre_squares: Floats
    centres: Floats
    errors: Floats
    error_squares: Floats

    def values(self) -> Floats:
        """Return the statistic of each sample."""
        products = np.einsum("ij,ij->i", self.centres, self.errors)
        values: Floats = np.maximum(self.centre_squares + 2 * products + self.error_squares, 0)
        return values


def _moments(values: Floats) -> tuple[float, float, float]:
    """Return the mean, the standard deviation and the skewness."""
    mean, unit = float(values.mean()), float(np.abs(values).max()) or 1
    sd = unit * float((values / unit).std(ddof=min(1, len(values) - 1)))
    if sd <= NEGLIGIBLE * mean:
        return mean, NEGLIGIBLE * mean, _LEAST_SKEW
    standard = (values - mean) / sd
    # A negative skewness would bound the upper tail, on the evidence of a few samples.
    return mean, sd, max(float((standard * standard) @ standard) / len(values), _LEAST_SKEW)


def _mixture_quantile(moments: Floats, shares: Floats, tail: float) -> float:
    """Return the upper quantile of a mixture of shifted gammas, one for each row of moments."""
    from scipy.special import gammaincc, gammainccinv

    mean, sd, skew = moments.T
    if not mean.any():
        return 0.0
    shape, scale = 4 / skew**2, np.maximum(sd, NEGLIGIBLE * mean.max()) * skew / 2
    start = mean - shape * scale
    quantiles = start + scale * gammainccinv(shape, tail)
    low, high = float(quantiles.min()), float(quantiles.max())
    while high - low > np.finfo(float).eps * 4 * float(np.abs(quantiles).max()):
        middle = (low + high) / 2
        beyond = shares @ gammaincc(shape, np.maximum(middle - start, 0) / scale)
        low, high = (middle, high) if beyond > tail else (low, middle)
    return max(high, 0.0)


def _near_median(squares: Floats) -> Bools:
    """Mark the squared lengths that lie under a fence built from the median and the MAD."""
    roots = np.cbrt(squares)  # Wilson-Hilferty: the cube root of a chi-square is nearly normal
    median = float(np.median(roots))
    if median <= NEGLIGIBLE * roots.max():  # sparse counts: most errors are zero but for rounding
        return np.ones(len(squares), dtype=bool)
    robust_sd = _SD_PER_MAD * float(np.median(np.abs(roots - median)))
    fence = max((median + _FENCE_SDS * robust_sd) ** 3, _FENCE_MEDIANS * median**3)
    # Outliers enlarge the residuals of their cells, which can be half of a small design.
    return squares <= min(fence, _FENCE_QUARTILES * float(np.quantile(squares, 0.75)))


def _inliers(measures: Sequence[Floats]) -> Bools:
    """Find the samples whose error is ordinary in each of several squared lengths."""
    core = np.all([_near_median(squares) for squares in measures], axis=0)
    # The median underrates a long tail, so take back what the core makes plausible. Only once:
    # each repeat would let in the outliers that make the next ones plausible.
    moments = (np.array([_moments(squares[core])]) for squares in measures)
    fences = [_mixture_quantile(row, np.ones(1), _READMITTED_TAIL) for row in moments]
    inliers: Bools = core | (np.column_stack(measures) <= fences).all(axis=1)
    return inliers


def _representatives(sizes: Floats, cell: Ints) -> tuple[Ints, Floats]:
    """Choose rows that stand for all centres, and the share of the samples that each stands for."""
    if cell.max() < _MOST_CENTRES:
        return first_rows(cell), np.bincount(cell) / len(cell)
    # The largest centres decide the limit, so they are thinned least.
    edges = np.unique(np.geomspace(1, len(cell) + 1, _MOST_CENTRES).round().astype(np.intp)) - 1
    return np.argsort(-sizes)[(edges[:-1] + edges[1:]) // 2], np.diff(edges) / len(cell)


@dataclass(frozen=True, eq=False)
class Scatter:
    """What the limits of some statistics are estimated from.

    Attributes
    ----------
    statistics : sequence of SquaredDistances
        A sample that is an outlier in one of them is left out of all.
    error_squares : ndarray
        The squared length of each sample's whole error. It shows an outlier that has drawn a
        component to itself, and so looks ordinary in each statistic.
    variances : ndarray
        The relative variance of each sample's error: a small cell leaves small residuals.
    cell : ndarray
        Numbers the groups of samples that share their centres and their variance.
    """

    statistics: Sequence[SquaredDistances]
    error_squares: Floats
    variances: Floats
    cell: Ints

    def limits(self, confidence: float) -> list[float]:
        """Return the limit of each statistic; NaN if no sample has an error."""
        rows = np.flatnonzero(self.variances > NEGLIGIBLE * self.variances.max())
        if not len(rows):
            return [np.nan] * len(self.statistics)
        measures = [self.error_squares, *(s.error_squares for s in self.statistics)]
        clean = rows[_inliers([squares[rows] / self.variances[rows] for squares in measures])]
        return [self._limit(statistic, clean, 1 - confidence) for statistic in self.statistics]

    def _limit(self, statistic: SquaredDistances, clean: Ints, tail: float) -> float:
        variances = self.variances
        errors = statistic.errors[clean] / np.sqrt(variances[clean])[:, None]
        squares = statistic.error_squares[clean] / variances[clean]
        expected = statistic.centre_squares + variances * squares.mean()
        rows, shares = _representatives(expected, self.cell)
        moments = [
            _moments(
                statistic.centre_squares[row]
                + errors @ (2 * np.sqrt(variances[row]) * statistic.centres[row])
                + variances[row] * squares
            )
            for row in rows
        ]
        return _mixture_quantile(np.array(moments), shares, tail)
