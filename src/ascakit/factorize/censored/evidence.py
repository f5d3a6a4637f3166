"""What a table shows of why its values are missing."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ascakit._types import Floats, Ints
from ascakit.design import Design

_ALPHA = 0.001
# Smaller rank correlations say little, however significant.
_LEAST_CORRELATION, _LEAST_PAIRS = 0.3, 6
_MOST_ENTRIES = 1 << 20


class Trend(NamedTuple):
    """A rank correlation, and the p-value of its being so far above zero."""

    correlation: float = 0.0
    p_value: float = 1.0

    @property
    def clear(self) -> bool:
        """Whether it is both significant and large."""
        return self.p_value < _ALPHA and self.correlation > _LEAST_CORRELATION


def _trend(x: Floats, y: Floats) -> Trend:
    """Return Spearman's correlation, with its one-sided t-test."""
    from scipy.special import stdtr

    ranks = pd.DataFrame({"x": x, "y": y}).dropna().rank().to_numpy()
    if len(ranks) < _LEAST_PAIRS or not np.ptp(ranks, axis=0).all():
        return Trend()
    r, df = float(np.corrcoef(ranks.T)[0, 1]), len(ranks) - 2
    return Trend(r, float(stdtr(df, -r * np.sqrt(df / max(1 - r * r, 1e-12)))))


def _some_variables(values: Floats) -> Floats:
    return values[:, :: max(values.size // _MOST_ENTRIES, 1)]


def low_variables_lack_more(values: Floats) -> Trend:
    """Relate each variable's share of missing values to how low its detected ones are."""
    values = _some_variables(values)
    counts = (~np.isnan(values)).sum(axis=0)
    middle = np.take_along_axis(np.sort(values, axis=0), counts[None] // 2 % len(values), axis=0)
    return _trend(-middle[0], -1.0 * counts)


def low_cells_lack_more(values: Floats, cell: Ints) -> Trend:
    """Relate a cell's share of missing values to its detected mean, within each variable.

    If values are missing at random, the mean's sign about the other cells' is as likely either
    way, whatever the variable's own limit. Each variable gives one covariance, and their signs
    are counted.
    """
    from scipy.special import bdtrc

    frame = pd.DataFrame(_some_variables(values))
    means = frame.groupby(cell).mean()
    shares = frame.isna().groupby(cell).mean().where(means.notna())
    covariances = ((means - means.mean()) * (shares - shares.mean()).round(12)).sum().to_numpy()
    lower, count = int((covariances < 0).sum()), int((covariances != 0).sum())
    return Trend(2 * lower / count - 1, float(bdtrc(lower - 1, count, 0.5))) if lower else Trend()


def low_values_are_missing(values: Floats, design: Design) -> tuple[float, str]:
    """Return the p-value of missingness that follows intensity, and a clause if that is clear."""
    cell = design.levels([f for t in design.terms.values() if not t.random for f in t.factors])
    # A missed visit lacks all its values, high or low, and would count once for each variable.
    measured = ~np.isnan(values).all(axis=1)
    if measured.any() and not measured.all():
        values, cell = values[measured], cell[measured]
    variables, cells = low_variables_lack_more(values), low_cells_lack_more(values, cell)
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
