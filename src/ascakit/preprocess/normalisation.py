"""Steps that make samples comparable, each from its own row."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_count, counted, listing
from ascakit._linalg import column_squares
from ascakit._tolerances import CANCELLATION, FEW_ULPS
from ascakit._types import Bools, Floats
from ascakit.design import Design
from ascakit.preprocess.columns import centre, medians
from ascakit.preprocess.intake import Responses, read_new_samples
from ascakit.preprocess.spectral_axis import bands, polynomials
from ascakit.preprocess.step import Step, after_adding, find_variables

_REFINEMENTS = 2


def _divided(block: Responses, sizes: Floats, what: str, out: Floats | None = None) -> Floats:
    """Divide each sample by its size, which a sample with no values need not have.

    `out` holds values to divide in place, instead of the block's.
    """
    bad = ~(sizes > 0)
    bad[bad] = ~np.isnan(block.values[bad]).all(axis=1)
    if bad.any():
        raise InputError(
            f"The {what} is zero, negative or missing in {counted(int(bad.sum()), 'sample')} "
            f"({listing(block.samples[bad])}), so it cannot be divided by. Normalise before a "
            "logarithm or a derivative, choose another normalisation, or drop those samples."
        )
    return np.asarray(np.divide(block.values if out is None else out, sizes[:, None], out=out))


def _median_sample(values: Floats, totals: Floats) -> Floats:
    """Return the median of the samples once each has the median total, which keeps the units."""
    totals = np.where(totals > 0, totals, np.nan)[:, None]
    return medians(values * (medians(totals) / totals))


@dataclass(frozen=True, eq=False)
class Reference:
    """The median sample after normalisation to the total sum, by which dilutions are measured."""

    values: Floats
    common: Bools
    """Marks the variables that were observed at least as often as the median one.

    The others may lie near a detection limit, where a dilute sample shows only its high values.
    """

    @classmethod
    def of(cls, block: Responses) -> Self:
        """Learn it from samples."""
        values, common = block.values, np.ones(len(block.variables), dtype=bool)
        if (missing_mask := block.missing_mask) is None:
            return cls(_median_sample(values, values.sum(axis=1)), common)
        n_missing = missing_mask.sum(axis=0)
        common = n_missing <= np.median(n_missing)
        reference = cls(_median_sample(values, np.nansum(values, axis=1)), common)
        # A sample that lacks a large peak is not dilute, so its total counts what that would be.
        for _ in range(_REFINEMENTS):
            totals = np.nansum(reference.completed(values), axis=1)
            reference = cls(_median_sample(values, totals), common)
        return reference

    def dilutions(self, values: Floats) -> Floats:
        """Return each sample's median quotient: of the common variables, if it has any."""
        divisors = np.where(self.values > 0, self.values, np.nan)
        quotients = medians((values / np.where(self.common, divisors, np.nan)).T)
        if (lacking := np.isnan(quotients)).any():
            quotients[lacking] = medians((values[lacking] / divisors).T)
        return quotients

    def completed(self, values: Floats) -> Floats:
        """Impute missing values by the reference, at each sample's dilution."""
        return np.where(np.isnan(values), np.outer(self.dilutions(values), self.values), values)


def _largest(block: Responses) -> float:
    return float(max(block.values.max(), -block.values.min()))


@dataclass(frozen=True)
class TotalSum(Step):
    """Divide each sample by its sum: ``"sum"`` or ``"total_sum"``.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
    """

    wording = "normalised to the total sum"
    takes_gaps = False

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the shares."""
        return _divided(block, block.values.sum(axis=1), "sum")


@dataclass(frozen=True)
class Median(Step):
    """Divide each sample by its median: ``"median"``.

    For the median, missing values are imputed by the reference sample of :class:`PQN`. That of the
    observed values alone is too high in a dilute sample, which lacks its small ones.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
    """

    wording = "normalised to the sample median"

    def learn(self, block: Responses, design: Design) -> Reference | None:
        """Return the reference sample, if any value is missing."""
        return Reference.of(block) if block.incomplete else None

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the multiples of the median."""
        values = block.values
        if block.incomplete:
            values = (learned or Reference.of(block)).completed(values)
        return _divided(block, medians(values.T), "median")


@dataclass(frozen=True)
class PQN(Step):
    """Divide each sample by its median quotient to a reference sample: ``"pqn"``.

    The reference is the median of the training samples, once each is scaled to their median total
    sum. So it does not depend on their dilutions, and the result keeps the units of the data.
    A variable gives no quotient if its reference is not positive, or if it is missing more often
    than the median variable.

    Parameters
    ----------
    reference : table, optional
        Samples to make the reference of instead, such as pooled QCs, with the columns of the
        responses. The step must then come first.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    See Also
    --------
    TotalSum, Median, InternalStandard, CLR

    References
    ----------
    Dieterle, Ross, Schlotterbeck & Senn (2006), Anal. Chem. 78:4281.
    """

    reference: Any = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reference is not None and np.asarray(self.reference).dtype.kind in "bU":
            raise InputError("reference takes the samples themselves, as in PQN(responses[qc]).")
        object.__setattr__(self, "reference", deepcopy(self.reference))

    def _words(self) -> str:
        given = "" if self.reference is None else " to the reference samples"
        return f"normalised by probabilistic quotients{given}"

    def learn(self, block: Responses, design: Design) -> Reference:
        """Return the reference sample."""
        given = self.reference
        return Reference.of(block if given is None else read_new_samples(given, block.variables))

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the samples at the reference's dilution."""
        return _divided(block, learned.dilutions(block.values), "median quotient")


@dataclass(frozen=True)
class InternalStandard(Step):
    """Divide each sample by its value of one variable, which becomes a constant.

    Parameters
    ----------
    standard : label
        The variable to divide by.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
    """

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
            raise InputError(f"Several variables are called {self.standard!r}. Rename them.")
        return _divided(block, block.values[:, column], "internal standard")


@dataclass(frozen=True)
class CLR(Step):
    """Take centred log-ratios, ``log(x + offset)`` less its mean in each sample: ``"clr"``.

    Parameters
    ----------
    offset : float
        Added first, so that zeros have a logarithm.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    References
    ----------
    Aitchison (1982), J. R. Stat. Soc. B 44:139.
    """

    offset: float = 0
    takes_gaps = False
    log2_per_unit = 1 / np.log(2)

    def _words(self) -> str:
        return f"transformed to centred log-ratios{after_adding(self.offset)}"

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the centred log-ratios."""
        logs = self.logarithms(block, self.offset)
        logs -= logs.mean(axis=1, keepdims=True)
        return logs

    def rounding_error(self, block: Responses, learned: Any) -> float:
        """Allow for the subtraction of logarithms."""
        return CANCELLATION


@dataclass(frozen=True)
class SNV(Step):
    """Centre each spectrum and divide it by its standard deviation: ``"snv"``.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    See Also
    --------
    Baseline, SavitzkyGolay

    References
    ----------
    Barnes, Dhanoa & Lister (1989), Appl. Spectrosc. 43:772.
    """

    wording = "converted to standard normal variates"
    takes_gaps = False

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the standard normal variates."""
        if len(block.variables) < 2:
            raise InputError("SNV needs a spectrum, and has 1 variable. Leave the step out.")
        centred, mean, count = centre(block.values.T, None)
        sd = np.sqrt(column_squares(centred) / (count - 1))
        sd[sd <= FEW_ULPS * np.abs(mean)] = 0
        return _divided(block, sd, "standard deviation", centred.T)

    def rounding_error(self, block: Responses, learned: Any) -> float:
        """Allow for the subtraction of each spectrum's mean, in units of its range."""
        low, high = block.values.min(axis=1), block.values.max(axis=1)
        return CANCELLATION * float((np.maximum(high, -low) / (high - low)).max())


@dataclass(frozen=True)
class Baseline(Step):
    """Subtract a polynomial that runs under each spectrum's peaks: ``"baseline"``.

    A polynomial is fitted, what lies above it is cut off, and so on. The variables count as equally
    spaced, but numeric labels show where a band was removed, and the polynomial spans it.

    Parameters
    ----------
    degree, iterations : int
        The polynomial's degree, and the number of fits. One fit is plain detrending.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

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
            raise InputError(
                f"A baseline of degree {degree} leaves nothing of {counted(width, 'variable')}."
            )
        basis = polynomials(block.variables, degree)
        clipped = block.values.copy()
        for _ in range(check_count("iterations", self.iterations) - 1):
            np.minimum(clipped, (clipped @ basis) @ basis.T, out=clipped)
        return np.asarray(block.values - (clipped @ basis) @ basis.T)

    def rounding_error(self, block: Responses, learned: Any) -> float:
        """Allow for the subtraction of the baselines."""
        return CANCELLATION * _largest(block)


@dataclass(frozen=True)
class SavitzkyGolay(Step):
    """Smooth or differentiate each spectrum with SciPy's ``savgol_filter``: ``"savgol"``.

    The variables count as equally spaced. Where numeric labels show that a band was removed, each
    side is filtered on its own.

    Parameters
    ----------
    window, degree, derivative : int
        The odd number of variables in each local fit, the degree of its polynomial, and the order
        of the derivative that is returned.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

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
            raise InputError(
                f"SavitzkyGolay(window={window}) needs an odd window of at most the "
                f"{counted(width, 'variable')} that it filters."
            )
        filtered = np.empty_like(block.values)
        for band in bands(block.variables):
            if len(names := block.variables[band]) < window:
                raise InputError(
                    f"By its labels the spectrum has a band of only "
                    f"{counted(len(names), 'variable')} ({listing(names)}), and "
                    f"SavitzkyGolay(window={window}) cannot filter across a gap. Drop that band, "
                    "or filter first and remove channels afterwards. If the labels are no places "
                    "on an axis, pass responses.set_axis(range(responses.shape[1]), axis=1)."
                )
            filtered[:, band] = savgol_filter(
                block.values[:, band], window, degree, int(self.derivative), axis=1
            )
        return filtered

    def rounding_error(self, block: Responses, learned: Any) -> float:
        """Allow for the differences between neighbours."""
        return CANCELLATION * _largest(block)
