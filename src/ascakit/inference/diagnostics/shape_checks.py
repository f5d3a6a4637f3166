"""Checks of the shape of the residuals: normality, skew under scaling, and hidden groups."""

from collections.abc import Iterator

import numpy as np

from ascakit._checks import listing
from ascakit._linalg import column_squares, without
from ascakit._types import Bools, Floats
from ascakit.inference.diagnostics.cures import Cures
from ascakit.inference.diagnostics.findings import Verdict
from ascakit.inference.diagnostics.strata import NEAR_ZERO, Stratum
from ascakit.inference.resampling.engine import p_value

# Departures smaller than these are not worth a finding, however significant.
_LEAST_SKEW, _LEAST_DEPARTURE, _LEAST_SPLIT = 0.25, 0.03, 0.75
_MANY_VARIABLES = 20
_COMPONENTS, _SMALLEST_CLUSTER = 2, 3
_BY_RESAMPLING = "Rely on permutation_test, not on anova, LSD or HSD."


def _shape(studentized: Floats) -> tuple[Floats, Floats]:
    """Return each column's skewness, and Jarque and Bera's statistic over n.

    That is ``skewness² / 6 + kurtosis² / 24``, of which only positive excess kurtosis counts.
    """
    squares = studentized * studentized
    variance = squares.mean(axis=0)
    skew = (squares * studentized).mean(axis=0) / variance**1.5
    kurtosis = (squares * squares).mean(axis=0) / variance**2 - 3
    # Short tails do no harm, and small cells produce them.
    return skew, skew**2 / 6 + np.maximum(kurtosis, 0) ** 2 / 24 + 1e-6 * kurtosis


def _varying(stratum: Stratum) -> Floats:
    return stratum.studentized(stratum.columns[:, stratum.columns.any(axis=0)])


def _size_of_skew(stratum: Stratum) -> float:
    return float(np.abs(_shape(_varying(stratum))[0].mean()))


def _excess_departure(stratum: Stratum) -> float:
    """Return by how much the mean departure from normal exceeds that of normal errors."""
    values, null = _varying(stratum), stratum.null_residuals
    expected = 2 / len(values) if null is None else _shape(stratum.studentized(null))[1].mean()
    return float(_shape(values)[1].mean() - expected)


def _normality_tests(stratum: Stratum, values: Floats) -> tuple[float, float, float]:
    """Return the mean skewness, its p-value, and the p-value of any departure from normal."""
    from scipy.special import chdtrc, ndtr, ndtri

    skew, departure = _shape(values)
    if stratum.null_residuals is None:
        p_values = chdtrc(2, len(values) * np.maximum(departure, 0))
        skew_sd = (6 / len(values)) ** 0.5
    else:
        null_skew, null = _shape(stratum.studentized(stratum.null_residuals))
        p_values, skew_sd = p_value(departure - NEAR_ZERO, null[:, None]), float(null_skew.std())
    # The skews of two normal variables correlate as the cube of their correlation.
    unit = values / np.sqrt(column_squares(values))
    pooling = float(np.mean(np.abs(unit.T @ unit) ** 3)) ** 0.5
    # Stouffer's combination of the variables' p-values, allowing for that correlation.
    p_any = float(ndtr(ndtri(np.clip(p_values, 1e-15, 0.999)).mean() / pooling))
    mean_skew = float(skew.mean())
    return mean_skew, 2 * float(ndtr(-abs(mean_skew) / max(skew_sd * pooling, NEAR_ZERO))), p_any


def check_normality(stratum: Stratum, scaled: int, cures: Cures, alpha: float) -> Iterator[Verdict]:
    """Pool the variables' departures from normal. `scaled` counts the variables, if scaled."""
    if not (values := _varying(stratum)).size:
        return
    mean_skew, p_skew, p_any = _normality_tests(stratum, values)
    skewed = p_skew <= alpha / 2 and abs(mean_skew) >= _LEAST_SKEW
    finding = cure = ""
    if skewed:
        cure = cures.transform(stratum, _size_of_skew, powers=mean_skew > 0)
        finding = (
            f"The residuals of the {stratum.noun} are skewed to the "
            f"{'right' if mean_skew > 0 else 'left'} (mean skewness {mean_skew:.2g}). "
        ) + (cure or _BY_RESAMPLING)
    elif p_any <= alpha / 2 and _excess_departure(stratum) >= _LEAST_DEPARTURE:
        finding = f"The residuals of the {stratum.noun} have longer tails than normal errors. " + (
            cures.transform(stratum, _excess_departure) or _BY_RESAMPLING
        )
    yield Verdict("normality", min(2 * min(p_any, p_skew), 1), finding)
    if scaled >= _MANY_VARIABLES:
        warning = (
            f"The {scaled:,} variables are skewed and were scaled. If their variance also differs "
            "between groups, even in single variables, scaling turns that into an apparent effect "
            "unless the default test has the replicates to cross-fit it, which costs power. "
            + (cure or "See whether the conclusions hold with scale=None.")
        )
        yield Verdict("skew with scaling", p_skew, warning if skewed else "")


def _best_splits(stratum: Stratum, scores: Floats) -> tuple[Floats, Bools]:
    """Cut each column in two; return the share that the cut explains, and the upper rows."""
    ordered, n_rows = np.sort(scores, axis=0), len(scores)
    sizes = np.arange(_SMALLEST_CLUSTER, n_rows - _SMALLEST_CLUSTER + 1)
    between = ordered.cumsum(axis=0)[sizes - 1] ** 2 / (sizes * (n_rows - sizes))[:, None]
    upper = scores >= ordered[sizes[between.argmax(axis=0)], np.arange(scores.shape[1])]
    cuts = without(stratum.basis, upper.astype(float))
    lengths = np.maximum(column_squares(cuts), NEAR_ZERO) * column_squares(scores)
    return (cuts * scores).sum(axis=0) ** 2 / lengths, upper


def check_structure(stratum: Stratum, alpha: float) -> Iterator[Verdict]:
    """Look for two clusters along the leading components. Correlation alone is no fault."""
    if len(stratum.units) <= 2 * _SMALLEST_CLUSTER:
        return
    shares, upper = _best_splits(stratum, stratum.scores(_COMPONENTS))
    best, p = int(shares.argmax()), np.nan
    if stratum.null_residuals is not None:
        null = _best_splits(stratum, stratum.null_residuals)[0]
        p = min(float(p_value(shares[best] - NEAR_ZERO, null)) * len(shares), 1)
    if p > alpha or shares[best] < _LEAST_SPLIT:
        yield Verdict("structure", p)
        return
    fewer = upper[:, best] if upper[:, best].mean() <= 0.5 else ~upper[:, best]
    finding = (
        f"The {stratum.noun} fall into two clusters along PC{best + 1} of their residuals, which "
        f"holds {stratum.spectrum[best]:.0%} of them. One has "
        f"{listing(stratum.labels[stratum.units[fewer]], 8)}. Find what these share, such as a "
        "batch or a day, and add it to the formula."
    )
    yield Verdict("structure", p, finding)
