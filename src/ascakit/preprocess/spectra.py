"""Steps for spectra: correcting scatter, and choosing ranges."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_count, counted, listing
from ascakit._linalg import squared_norm
from ascakit._tolerances import CANCELLATION, ZERO_SS
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.spectral_axis import polynomials, positions
from ascakit.preprocess.step import Step


@dataclass(frozen=True)
class EMSC(Step):
    """Correct scatter and a curved baseline by regression on the mean spectrum: ``"emsc"``.

    Each spectrum is fitted as ``x = b m + p``, with m the mean of the training spectra and p a
    polynomial along the axis, and becomes ``(x - p) / b``. The axis is read as by
    :class:`Baseline`.

    Parameters
    ----------
    degree : int
        The polynomial's degree.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    References
    ----------
    Martens & Stark (1991), J. Pharm. Biomed. Anal. 9:625.
    """

    degree: int = 2
    wording = "corrected for scatter and a baseline of degree {degree} (EMSC)"
    takes_gaps = False

    def learn(self, block: Responses, design: Design) -> Floats:
        """Return the mean spectrum."""
        return np.asarray(block.values.mean(axis=0))

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the corrected spectra."""
        degree, name = check_count("degree", self.degree, 0), type(self).__name__
        if (width := len(block.variables)) <= degree + 2:
            raise InputError(f"{name} leaves nothing of {counted(width, 'variable')}.")
        basis = polynomials(block.variables, degree)
        shape = learned - basis @ (basis.T @ learned)
        if squared_norm(shape) <= ZERO_SS * squared_norm(block.values) / len(block.values):
            raise InputError(f"{name} needs a mean spectrum with peaks. Were the data centred?")
        slopes = block.values @ shape / squared_norm(shape)
        if (unlike := slopes <= CANCELLATION).any():
            raise InputError(
                f"{name} cannot correct {listing(block.samples[unlike])}, which do not rise with "
                "the mean spectrum. Drop those samples, or use 'snv'."
            )
        baselines = (block.values @ basis - np.outer(slopes, learned @ basis)) @ basis.T
        return np.asarray((block.values - baselines) / slopes[:, None])

    def rounding_error(self, block: Responses, learned: Any) -> float:
        """Allow for the subtraction of the baselines."""
        return CANCELLATION * float(np.abs(learned).max())


@dataclass(frozen=True)
class MSC(EMSC):
    """Correct scatter by regression on the mean spectrum: ``"msc"``.

    Each spectrum is fitted as ``x = a + b m``, with m the mean of the training spectra, and becomes
    ``(x - a) / b``.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    References
    ----------
    Geladi, MacDougall & Martens (1985), Appl. Spectrosc. 39:491.
    """

    degree: int = field(default=0, init=False, repr=False)
    wording = "corrected for scatter (MSC)"


@dataclass(frozen=True)
class Ranges(Step):
    """Keep only some ranges of a spectrum. Earlier steps, such as a derivative, see all of it.

    The model's variables are those that are kept. New samples need all that were measured.

    Parameters
    ----------
    ranges : pair of numbers, or list of pairs
        The ends of each range, in either order and both included, on the axis that the column
        labels give. Those of an array count from 0.

    Examples
    --------
    >>> from ascakit.preprocess import Ranges
    >>> print(Ranges([(1100, 1350), (1650, 1800)]))
    cut to 1100 to 1350 and 1650 to 1800
    """

    ranges: Any
    variables: Any = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        try:
            ends = np.array(self.ranges, dtype=float, ndmin=2)
        except (TypeError, ValueError):
            ends = np.empty((0, 0))
        if ends.shape[1:] != (2,) or not ends.size or np.isnan(ends).any():
            raise InputError(
                "Ranges takes pairs of numbers, as in Ranges([(1100, 1350), (1650, 1800)]), not "
                f"{self.ranges!r}."
            )
        object.__setattr__(self, "ranges", tuple(map(tuple, np.sort(ends).tolist())))

    def _words(self) -> str:
        return "cut to " + " and ".join(f"{low:g} to {high:g}" for low, high in self.ranges)

    def kept(self, variables: pd.Index) -> Ints:
        """Find the variables within the ranges."""
        if (places := positions(variables)) is None:
            raise InputError(
                "Ranges needs column labels that are places on an axis, such as 1100 or "
                f"'1100 nm', and these are {listing(variables[:3])}."
            )
        inside = np.array([(low <= places) & (places <= high) for low, high in self.ranges])
        for (low, high), own in zip(self.ranges, inside, strict=True):
            if not own.any():
                raise InputError(
                    f"No variable lies between {low:g} and {high:g}. They run from "
                    f"{places.min():g} to {places.max():g}."
                )
        return np.flatnonzero(inside.any(axis=0))

    def run(self, responses: Responses, learned: Any, table: pd.DataFrame | None) -> Responses:
        """Return the narrower table."""
        responses.refuse_missing("Ranges needs complete spectra. Choose the columns beforehand.")
        kept = self.kept(responses.variables)
        values = responses.values.take(kept, axis=1)
        return replace(responses, source=values, variables=responses.variables[kept])
