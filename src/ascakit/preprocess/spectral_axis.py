"""Where the variables of a spectrum lie on its axis, read from their labels."""

import re
from itertools import pairwise

import numpy as np
import pandas as pd

from ascakit._types import Floats

_LABEL = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)(\D*|\s*cm-1)")
_NEIGHBOURS = 21
# In median steps. One removed channel makes a step of 2, but so do labels that were rounded, as in
# 400, 401, 403, 404, 405, 407. Those do it again and again.
_JUMP, _JUMP_IF_ROUNDED = 1.75, 2.25
_MOST_JUMPS = 0.05


def positions(variables: pd.Index) -> Floats | None:
    """Read labels such as 1100, "1100.5", "X1100" or "1100 nm", if all have the same form."""
    labels = variables.get_level_values(-1)
    if isinstance(labels, pd.IntervalIndex):
        labels = labels.mid
    if isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex):
        labels = pd.Index((labels.to_numpy() - labels.to_numpy()[0]) / np.timedelta64(1, "s"))
    if labels.dtype.kind in "iuf":
        return None if labels.hasnans else labels.to_numpy(dtype=float)
    matches = [match for label in labels.tolist() if (match := _LABEL.fullmatch(str(label)))]
    if len(matches) < len(labels) or len({match.group(1, 3) for match in matches}) > 1:
        return None
    return np.array([float(match[2]) for match in matches])


def channels(variables: pd.Index) -> Floats:
    """Return each variable's channel number, which skips those of removed channels.

    A step is compared with the median of its neighbours, so the spacing may drift.
    """
    from scipy.ndimage import median_filter

    widths, places = np.ones(len(variables) - 1), positions(variables)
    if places is not None and len(moves := np.flatnonzero(np.diff(places))):
        steps = np.diff(places)[moves]
        steps *= np.sign(np.median(steps)) or 1
        steps /= median_filter(np.abs(steps), min(_NEIGHBOURS, len(steps) | 1), mode="mirror")
        rounded = (steps > _JUMP).sum() > max(_MOST_JUMPS * len(steps), 1)
        jumps = (steps < 0) | (steps > (_JUMP_IF_ROUNDED if rounded else _JUMP))
        widths[moves[jumps]] = steps[jumps]
    return np.append(0.0, widths.cumsum())


def polynomials(variables: pd.Index, degree: int) -> Floats:
    """Return an orthonormal basis of the polynomials in the channel number."""
    axis = channels(variables)
    axis = 2 * (axis - axis.min()) / np.ptp(axis) - 1
    return np.asarray(np.linalg.qr(np.polynomial.legendre.legvander(axis, degree))[0])


def bands(variables: pd.Index) -> list[slice]:
    """Cut a spectrum where channels were removed, and where its axis or a block starts again."""
    apart = ~np.isclose(np.diff(channels(variables)), 1)
    for outer in range(variables.nlevels - 1):
        apart |= np.diff(pd.factorize(variables.get_level_values(outer))[0]) != 0
    cuts = np.flatnonzero(apart) + 1
    return [slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(variables)])]
