"""Correcting an instrument's drift, within and between batches, from pooled QC samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted, listing, suggestion
from ascakit._result import noted
from ascakit._types import Bools, Floats
from ascakit.design.variables import column_labels, read_column
from ascakit.preprocess.batches import column_levels
from ascakit.preprocess.columns import medians
from ascakit.preprocess.quality import detected, marked_rows, read_table, rsd
from ascakit.preprocess.transforms import log_of_base

_FEWEST_FOR_LINE, _FEWEST_FOR_CURVE = 4, 8
_MOST_FOLDS = 10
# Far QCs keep this weight, so that a curve becomes the straight line where near ones are missing.
_LEAST_WEIGHT = 1e-6


def _widths(times: Floats) -> Iterator[tuple[float | None, int]]:
    """Yield kernel widths, simplest first, each with the QCs that it needs. None is a constant."""
    yield None, 1
    yield np.inf, _FEWEST_FOR_LINE
    width, spacing = np.ptp(times) / 2, np.ptp(times) / len(times)
    while len(times) >= _FEWEST_FOR_CURVE and width >= spacing:
        yield width, _FEWEST_FOR_CURVE
        width /= 2


def _smooth(times: Floats, logs: Floats, at: Floats, width: float | None, *, own: bool) -> Floats:
    """Fit local lines with Gaussian weights to every column. Without `own`, skip a QC at `at`."""
    lag = times - at[:, None]
    kernel = np.maximum(np.exp(-0.5 * (lag / (width or np.inf)) ** 2), _LEAST_WEIGHT)
    if not own:
        kernel[lag == 0] = 0
    seen, values = ~np.isnan(logs) * 1.0, np.nan_to_num(logs)
    with np.errstate(divide="ignore", invalid="ignore"):
        total = kernel @ seen
        level = kernel @ values / total
        if width is None:
            return np.asarray(level)
        centre = (kernel * lag) @ seen / total
        covariance = (kernel * lag) @ values / total - centre * level
        variance = (kernel * lag**2) @ seen / total - centre**2
        return np.asarray(level - centre * covariance / variance)


def _curves(times: Floats, logs: Floats, at: Floats) -> Floats:
    """Return each variable's curve that best predicts each QC from the others. NaN without QCs."""
    counts = (~np.isnan(logs)).sum(axis=0)
    curves, least = np.full((len(at), len(counts)), np.nan), np.full(len(counts), np.inf)
    for width, fewest in _widths(times):
        error = np.nansum((logs - _smooth(times, logs, times, width, own=False)) ** 2, axis=0)
        better = (counts >= fewest) & (error < least)
        curves[:, better] = _smooth(times, logs[:, better], at, width, own=True)
        least[better] = error[better]
    low, high = np.fmin.reduce(logs), np.fmax.reduce(logs)
    return np.asarray(np.clip(curves, low - (high - low) / 2, high + (high - low) / 2))


def _batch_curves(times: Floats, qc_logs: Floats, is_qc: Bools) -> Floats:
    """Return the drift at each run of a batch. At a QC, it is fitted and chosen without that QC."""
    qc_rows, qc_times = np.flatnonzero(is_qc), times[is_qc]
    curves = _curves(qc_times, qc_logs, times)
    fold = np.argsort(np.argsort(qc_times)) % _MOST_FOLDS
    for out in fold == np.unique(fold)[:, None]:
        curves[qc_rows[out]] = _curves(qc_times[~out], qc_logs[~out], qc_times[out])
    return curves


def _run_order(table: pd.DataFrame, name: str) -> Floats:
    if name not in (labels := column_labels(table)):
        raise InputError(f"The design has no column {name!r}. {suggestion(name, labels)}")
    column = read_column(table, labels[name])
    if column.dtype.kind not in "iuf" or column.isna().any() or np.isinf(column).any():
        raise InputError(f"The run order {name!r} must be a number for every sample.")
    return column.to_numpy(float)


def _check_batch(times: Floats, is_qc: Bools, where: str) -> None:
    if is_qc.sum() < 2:
        raise InputError(
            f"{where} has {counted(int(is_qc.sum()), 'QC sample')}, and needs two or more. Drop "
            "it, or leave the table uncorrected and put the batches in the formula."
        )
    if len(np.unique(times)) < len(times):
        raise InputError(
            f"{where} has samples with the same run order. If each batch is numbered anew, name "
            "their column with batch=."
        )


def _summary(before: Floats, after: Floats, uncorrected: Bools) -> tuple[str, dict[str, float]]:
    """Word the gain in the QCs' intensities, and name what had no QC to be corrected by."""
    old, new = (float(pd.Series(rsd(values)).dropna().median()) for values in (before, after))
    note = (
        f"Median RSD of the {len(before):,} QCs: {old:.1f}% before and {new:.1f}% after, with each "
        "QC left out of its own correction."
        if np.isfinite(old)
        else "Too few QCs to measure their RSD."
    )
    if uncorrected.any():
        note += (
            f" Left as they were: {counted(int(uncorrected.sum()), 'value')} of "
            f"{counted(int(uncorrected.any(axis=0).sum()), 'variable')}, which no other QC of "
            "their batch shows."
        )
    return note, {"rsd_before": old, "rsd_after": new}


def correct_drift(
    responses: Any,
    design: Any,
    *,
    qc: Any,
    order: str,
    batch: str | None = None,
    log_base: float | None = None,
) -> pd.DataFrame:
    """Remove the drift that pooled QC samples show, within and between batches.

    In each batch, the logarithms of a variable's QC values are smoothed over the run order. A value
    x at run t becomes ``x * m / exp(curve(t))``, with m the variable's median in all QCs.

    Parameters
    ----------
    responses, design : table
        Intensities, QCs included, matched as in :func:`ascakit.asca`. Zeros and missing values
        stay as they are, and have no part in a curve.
    qc : array of bool
        Marks the QCs: two or more in each batch. A Series is matched as the design is.
    order, batch : str
        The design columns that hold the run order, and the batch if there are several.
    log_base : float, optional
        If the table holds logarithms, their base, such as 2 or ``numpy.e``. So does the result.

    Returns
    -------
    DataFrame
        Like `responses`. Each QC is corrected by curves that were made without it, so the QCs are
        no tighter than new ones would be. Their median RSD in percent is printed under the table,
        and is in ``attrs["rsd_before"]`` and ``attrs["rsd_after"]``.

    Notes
    -----
    The curve is a constant, from 4 detected QCs on a line, or from 8 on a local linear regression
    with Gaussian weights: whichever best predicts each QC from the others. It leaves the range of
    the QCs by at most half of that range. A variable that no QC of a batch shows is not corrected
    there. The samples of a batch share the error of its curve, so keep the batch in the formula.

    References
    ----------
    Dunn et al. (2011), Nat. Protoc. 6:1060. Wehrens et al. (2016), Metabolomics 12:88.

    Examples
    --------
    >>> import ascakit as ak
    >>> design = {"run": [1, 2, 3, 1, 2, 3], "day": [1, 1, 1, 2, 2, 2]}
    >>> peaks, qc = {"a": [4.0, 8, 4, 1, 2, 1]}, [True, False, True] * 2
    >>> corrected = ak.preprocess.correct_drift(peaks, design, qc=qc, order="run", batch="day")
    >>> corrected["a"].round(6).tolist()
    [2.0, 4.0, 2.0, 2.0, 4.0, 2.0]
    """
    data, table = read_table(responses, design)
    values, is_qc, times = (
        data.values,
        marked_rows("qc", qc, data.samples, responses),
        _run_order(table, order),
    )
    if log_base is not None:
        unit = log_of_base("log_base", log_base)
        logs = values[is_qc] * unit
    elif len(negative := np.flatnonzero((values < 0).any(axis=0))):
        raise InputError(
            f"Intensities cannot be negative, and some of {listing(data.variables[negative])} are. "
            "If they are logarithms, pass log_base=. If they were not detected, make them NaN."
        )
    else:
        logs = np.log(detected(values[is_qc]))
    logs -= medians(logs)
    codes, levels = (np.zeros(len(table)), [0]) if batch is None else column_levels(table, batch)
    drift = np.empty_like(values)
    for code in np.unique(codes):
        rows = codes == code
        where = "The run" if batch is None else f"Batch {listing([levels[int(code)]])}"
        _check_batch(times[rows], is_qc[rows], where)
        drift[rows] = _batch_curves(times[rows], logs[rows[is_qc]], is_qc[rows])
    uncorrected = np.isnan(drift) & ~np.isnan(values if log_base else detected(values))
    drift[np.isnan(drift)] = 0
    corrected = values * np.exp(-drift) if log_base is None else values - drift / unit
    note, figures = _summary(np.exp(logs), np.exp(logs - drift[is_qc]), uncorrected)
    result = noted(pd.DataFrame(corrected, data.samples, data.variables, copy=False), note)
    result.attrs.update(figures)
    return result
