"""Steps that make samples comparable, each from its own row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import check_count, counted, listing
from ascakit._linalg import column_squares
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.preprocess.columns import ROUNDING, centre, medians
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.step import Step, after_adding, find_variables


def _divided(block: Responses, sizes: Floats, what: str, own: Floats | None = None) -> Floats:
    """Divide each sample by its size, which a sample with no values need not have.

    `own` holds values to divide in place, instead of the block's.
    """
    bad = ~(sizes > 0)
    bad[bad] = ~np.isnan(block.values[bad]).all(axis=1)
    if bad.any():
        raise ValueError(
            f"The {what} is zero, negative or missing in {counted(int(bad.sum()), 'sample')} "
            f"({listing(block.samples[bad])}), so it cannot be divided by. Normalise before a "
            "logarithm or a derivative, choose another normalisation, or drop those samples."
        )
    return np.asarray(np.divide(block.values if own is None else own, sizes[:, None], out=own))


@dataclass(frozen=True)
class TotalSum(Step):
    """Divide each sample by its sum: ``"sum"`` or ``"total_sum"``."""

    wording = "normalised to the total sum"
    takes_gaps = False

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the shares."""
        return _divided(block, block.values.sum(axis=1), "sum")


@dataclass(frozen=True)
class Median(Step):
    """Divide each sample by its median: ``"median"``."""

    wording = "normalised to the sample median"
    takes_gaps = False

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the multiples of the median."""
        return _divided(block, medians(block.values.T), "median")


@dataclass(frozen=True)
class PQN(Step):
    """Divide each sample by its median quotient to the median training sample: ``"pqn"``.

    Gaps, and variables whose median is not positive, give no quotient.

    References
    ----------
    Dieterle, Ross, Schlotterbeck & Senn (2006), Anal. Chem. 78:4281.
    """

    wording = "normalised by probabilistic quotients"

    def learn(self, block: Responses, design: Design) -> Floats:
        """Return the reference sample."""
        return medians(block.values)

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the samples at the reference's dilution."""
        sizes = medians((block.values / np.where(learned > 0, learned, np.nan)).T)
        return _divided(block, sizes, "median quotient")


@dataclass(frozen=True)
class InternalStandard(Step):
    """Divide each sample by its value of the variable `standard`, which becomes a constant."""

    standard: Any
    wording = "normalised to the internal standard {standard}"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.variables is not None and self.standard not in self.variables:
            object.__setattr__(self, "variables", (*self.variables, self.standard))

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the ratios to the standard."""
        column, *others = find_variables((self.standard,), block.variables)
        if others:
            raise ValueError(f"Several variables are called {self.standard!r}. Rename them.")
        return _divided(block, block.values[:, column], "internal standard")


@dataclass(frozen=True)
class CLR(Step):
    """Take the logarithms of the values plus `offset`, less each sample's mean: ``"clr"``.

    References
    ----------
    Aitchison (1982), J. R. Stat. Soc. B 44:139.
    """

    offset: float = 0
    takes_gaps = False

    def _words(self) -> str:
        return f"transformed to centred log-ratios{after_adding(self.offset)}"

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the centred log-ratios."""
        logs = self.logarithms(block, self.offset)
        logs -= logs.mean(axis=1, keepdims=True)
        return logs


@dataclass(frozen=True)
class SNV(Step):
    """Centre each spectrum and divide it by its standard deviation: ``"snv"``.

    References
    ----------
    Barnes, Dhanoa & Lister (1989), Appl. Spectrosc. 43:772.
    """

    wording = "converted to standard normal variates"
    takes_gaps = False

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the standard normal variates."""
        if len(block.variables) < 2:
            raise ValueError("SNV needs a spectrum, and has 1 variable. Leave the step out.")
        centred, mean, count = centre(block.values.T, None)
        sd = np.sqrt(column_squares(centred) / (count - 1))
        sd[sd <= ROUNDING * np.abs(mean)] = 0
        return _divided(block, sd, "standard deviation", centred.T)


@dataclass(frozen=True)
class Baseline(Step):
    """Subtract a polynomial that runs under each spectrum's peaks: ``"baseline"``.

    A polynomial of `degree` is fitted, what lies above it is cut off, and so on for `iterations`
    fits. One fit is plain detrending. The variables count as equally spaced.

    References
    ----------
    Lieber & Mahadevan-Jansen (2003), Appl. Spectrosc. 57:1363.
    """

    degree: int = 2
    iterations: int = 100
    wording = "corrected for a polynomial baseline of degree {degree}"
    takes_gaps = False

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the spectra less their baselines."""
        degree, width = check_count("degree", self.degree, 0), len(block.variables)
        if width <= degree + 1:
            raise ValueError(
                f"A baseline of degree {degree} leaves nothing of {counted(width, 'variable')}."
            )
        basis = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, width), degree))[0]
        clipped = block.values.copy()
        for _ in range(check_count("iterations", self.iterations) - 1):
            np.minimum(clipped, (clipped @ basis) @ basis.T, out=clipped)
        return np.asarray(block.values - (clipped @ basis) @ basis.T)


@dataclass(frozen=True)
class SavitzkyGolay(Step):
    """Smooth or differentiate each spectrum with SciPy's ``savgol_filter``: ``"savgol"``.

    It fits polynomials of `degree` to `window` neighbouring variables, which count as equally
    spaced, and returns their `derivative`.

    References
    ----------
    Savitzky & Golay (1964), Anal. Chem. 36:1627.
    """

    window: int = 11
    degree: int = 2
    derivative: int = 0
    takes_gaps = False

    def _words(self) -> str:
        done = f"differentiated (order {self.derivative})" if self.derivative else "smoothed"
        return f"{done} by a Savitzky-Golay filter ({self.window} points, degree {self.degree})"

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the filtered spectra."""
        from scipy.signal import savgol_filter

        degree = check_count("degree", self.degree, check_count("derivative", self.derivative, 0))
        window, width = check_count("window", self.window, degree + 1), len(block.variables)
        if window > width or window % 2 == 0:
            raise ValueError(
                f"SavitzkyGolay(window={window}) needs an odd window of at most the "
                f"{counted(width, 'variable')} that it filters."
            )
        return np.asarray(savgol_filter(block.values, window, degree, self.derivative, axis=1))
