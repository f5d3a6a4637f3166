"""What a table shows of why its values are missing."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design

# The level of each of the two tests: at most 1 in 500 tables that lack values at random fails.
_ALPHA = 0.001
# With thousands of variables any trend is significant. This is a medium one (Cohen 1988).
_LEAST_CORRELATION = 0.3
# With fewer, not even a perfect order is rarer than 1 in 120.
_LEAST_PAIRS = 6
# The level at which a run of missing values is a block that the sample was not measured on.
_RUN_ALPHA = 0.05
_MOST_ENTRIES = 1 << 20


class Trend(NamedTuple):
    """A rank correlation, and the p-value of its being so far above zero."""

    correlation: float = 0.0
    p_value: float = 1.0

    @property
    def clear(self) -> bool:
        """Whether it is both significant and large."""
        return self.p_value < _ALPHA and self.correlation > _LEAST_CORRELATION


def _midranks(x: Floats) -> Floats:
    _, place, counts = np.unique(x, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[place])


def _trend(x: Floats, y: Floats) -> Trend:
    """Return Spearman's correlation, with its one-sided t-test."""
    from scipy.special import stdtr

    known = ~np.isnan(x)
    ranks = np.column_stack([_midranks(x[known]), _midranks(y[known])])
    if len(ranks) < _LEAST_PAIRS or not np.ptp(ranks, axis=0).all():
        return Trend()
    r, df = float(np.asarray(np.corrcoef(ranks.T))[0, 1]), len(ranks) - 2
    return Trend(r, float(stdtr(df, -r * np.sqrt(df / max(1 - r * r, 1e-12)))))


def _some_variables(values: Floats) -> slice:
    return slice(None, None, max(values.size // _MOST_ENTRIES, 1))


def _unmeasured(values: Floats) -> Bools:
    """Mark missed visits, and blocks of adjacent variables that a sample lacks altogether.

    If a sample's m missing values lay anywhere among p variables, the chance of a run of r or more
    would be at most ``(p - m + 1) C(p - r, m - r) / C(p, m)``.
    """
    from scipy.special import gammaln

    absent, p = np.isnan(values), values.shape[1]
    edges = np.diff(np.pad(absent, ((0, 0), (1, 1))).view(np.int8), axis=1)
    (rows, starts), ends = np.nonzero(edges > 0), np.nonzero(edges < 0)[1]
    m, r = absent.sum(axis=1)[rows], ends - starts
    ways = gammaln(p - r + 1) - gammaln(m - r + 1) - gammaln(p + 1) + gammaln(m + 1)
    block = (r == p) | ((p - m + 1) * np.exp(ways) < _RUN_ALPHA)
    absent[absent] = np.repeat(block, r)
    return absent


def low_variables_lack_more(values: Floats, unmeasured: Bools | None = None) -> Trend:
    """Relate each variable's share of missing values to how low its detected ones are."""
    some = _some_variables(values)
    values, tried = values[:, some], np.array(len(values))
    if unmeasured is not None:
        tried = np.maximum(tried - unmeasured[:, some].sum(axis=0), 1)
    counts = (~np.isnan(values)).sum(axis=0)
    middle = np.take_along_axis(np.sort(values, axis=0), counts[None] // 2 % len(values), axis=0)
    return _trend(-middle[0], -counts / tried)


def low_cells_lack_more(values: Floats, unmeasured: Bools, cell: Ints) -> Trend:
    """Relate a cell's share of missing values to its detected mean, within each variable.

    If values are missing at random, the mean's sign about the other cells' is as likely either
    way, whatever the variable's own limit. Each variable gives one covariance, and their signs
    are counted.
    """
    from scipy.special import bdtrc

    some = _some_variables(values)
    frame = pd.DataFrame(values[:, some])
    means = frame.groupby(cell).mean()
    tried = pd.DataFrame(~unmeasured[:, some]).groupby(cell).sum()
    shares = (1 - frame.groupby(cell).count() / tried).where(means.notna())
    covariances = ((means - means.mean()) * (shares - shares.mean()).round(12)).sum().to_numpy()
    lower, count = int((covariances < 0).sum()), int((covariances != 0).sum())
    return Trend(2 * lower / count - 1, float(bdtrc(lower - 1, count, 0.5))) if lower else Trend()


def low_values_are_missing(values: Floats, design: Design) -> tuple[float, str]:
    """Return the p-value of missingness that follows intensity, and a clause if that is clear."""
    cell = design.levels(design.fixed_factors)
    # These lack values whether high or low, and one mishap would count once for each variable.
    unmeasured = _unmeasured(values)
    variables = low_variables_lack_more(values, unmeasured)
    cells = low_cells_lack_more(values, unmeasured, cell)
    p_value = min(2 * min(variables.p_value, cells.p_value), 1.0)
    if variables.clear:
        return p_value, (
            "the lower a variable is, the more of its values are missing (rank correlation "
            f"{variables.correlation:.2f})"
        )
    if cells.clear:
        return p_value, (
            f"in {(1 + cells.correlation) / 2:.0%} of the incomplete variables, the lower groups "
            "lack more values"
        )
    return p_value, ""
