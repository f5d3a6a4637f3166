"""Checks of the size of the residuals: outliers, and unequal variances (heteroscedasticity)."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log

import numpy as np
import pandas as pd

from ascakit._checks import listing
from ascakit._groups import first_rows
from ascakit._linalg import row_squares
from ascakit._structured import Matrix
from ascakit._types import Ints
from ascakit.design import Design
from ascakit.design.summary import crossed_factors, joined_labels, level_index
from ascakit.inference.diagnostics.cures import Cures
from ascakit.inference.diagnostics.findings import Verdict
from ascakit.inference.diagnostics.shares import direction_tail, share_tail
from ascakit.inference.diagnostics.strata import LEAST_DF, NEAR_ZERO, Stratum

# With many variables any difference is significant, so these ratios of variances must be met too.
_OUTLYING_RATIO, _VARIANCE_RATIO = 2.25, 1.5
_MOST_OUTLIERS = 20
_WORTH_A_LOOK = 0.3
_MOST_GROUPS = 200


@dataclass(frozen=True, eq=False)
class Grouping:
    """A division of the samples in which variances are compared."""

    name: str
    codes: Ints
    levels: list[str]


def groupings(design: Design) -> list[Grouping]:
    """List the fixed factors, the halves of each covariate, and last the cells."""
    variables = design.variables
    factors = crossed_factors(tuple(design.terms.values()), variables)
    divisions = [
        Grouping(
            name, (v.values[:, 0] > np.median(v.values[:, 0])).astype(np.intp), ["low", "high"]
        )
        for name, v in variables.items()
        if v.values is not None
    ]
    divisions += [Grouping(f.name, f.codes, [str(level) for level in f.levels]) for f in factors]
    if len(factors) > 1:
        _, codes = np.unique(
            np.column_stack([f.codes for f in factors]), axis=0, return_inverse=True
        )
        levels = joined_labels(level_index(factors, first_rows(codes.ravel())), ", ")
        divisions.append(Grouping(" x ".join(f.name for f in factors), codes.ravel(), levels))
    return [grouping for grouping in divisions if len(grouping.levels) <= _MOST_GROUPS]


def _stands_out(before: Stratum, row: int, after: Stratum, compared: list[Grouping]) -> bool:
    """Tell whether a unit's variance far exceeds that of the rest, and of each of its groups."""
    variance = row_squares(before.values[[row]])[0] / before.one_minus_h[row]
    squares = row_squares(after.values)
    peers = [np.ones(len(squares), dtype=bool)]
    for grouping in compared:
        if (codes := before.groups(grouping.codes)) is not None:
            peers.append(np.delete(codes, row) == codes[row])
    return all(
        variance * after.one_minus_h[mask].sum() >= _OUTLYING_RATIO * squares[mask].sum()
        for mask in peers
        if after.one_minus_h[mask].sum() > NEAR_ZERO
    )


def _twins(stratum: Stratum, row: int) -> list[int]:
    """Find the units that share one residual with a unit, as the two of a cell do."""
    overlap = -(stratum.basis @ stratum.basis[row])
    overlap[row] += 1
    collinear = overlap**2 >= (1 - 1e-6) * stratum.one_minus_h * stratum.one_minus_h[row]
    return [int(unit) for unit in stratum.units[stratum.has_residual & collinear]]


def check_outliers(
    stratum: Stratum, compared: list[Grouping], alpha: float
) -> tuple[Verdict, list[int], Stratum]:
    """Take out the worst unit while it is suspect; return also the outliers and the rest.

    As in Rosner's generalised ESD test, refitting guards against swamping and masking.
    """
    suspects: list[list[int]] = []
    count, clean, smallest_p = 0, stratum, 1.0
    while len(suspects) < _MOST_OUTLIERS and stratum.checkable and stratum.df > LEAST_DF:
        row = int(stratum.shares.argmax())
        p = direction_tail(stratum.shares[row], stratum.spectrum, stratum.df)
        p *= stratum.has_residual.sum()  # Bonferroni
        smallest_p = min(smallest_p, float(p))
        if p > _WORTH_A_LOOK:
            break
        rest = stratum.dropping(row)
        if not _stands_out(stratum, row, rest, compared):
            break
        suspects.append(_twins(stratum, row))
        stratum = rest
        if p <= alpha:
            count, clean = len(suspects), rest
    units = [unit for twins in suspects[:count] for unit in twins]
    if not units:
        return Verdict("outliers", smallest_p), [], clean
    finding = (
        f"Outlying {clean.noun}, worst first: {listing(clean.labels[units], len(units))}. "
        + ("Some share one residual, so either may be at fault. " if len(units) > count else "")
        + ("There may be more. " if count == _MOST_OUTLIERS else "")
        + "Look for a mistake in their labels or measurement, and fit again without them to see "
        "whether the conclusions hold."
    )
    return Verdict("outliers", smallest_p, finding), units, clean


def _residual_traces(rows: Matrix) -> list[float]:
    """Return the traces of the first three powers of ``I - rows @ rows.T``."""
    hat = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    square, count = hat @ hat, len(rows)
    first, second, third = (float(power.trace()) for power in (hat, square, square @ hat))
    return [count - first, count - 2 * first + second, count - 3 * first + 3 * second - third]


def _variance_tests(stratum: Stratum, grouping: Grouping) -> Iterator[tuple[float, float, str]]:
    """Yield each level's p-value, its variance as a multiple of the others', and its name."""
    codes, df = stratum.groups(grouping.codes), stratum.df
    if codes is None:
        return
    shares = stratum.shares * stratum.one_minus_h
    for code, rows in pd.Series(codes).groupby(codes).indices.items():
        level_df, share = stratum.one_minus_h[rows].sum(), float(shares[rows].sum())
        if min(level_df, df - level_df) < 1 - NEAR_ZERO:
            continue
        p = share_tail(
            share, stratum.spectrum, df, _residual_traces(stratum.basis[np.asarray(rows)])
        )
        ratio = (share / level_df) / (max(1 - share, NEAR_ZERO) / (df - level_df))
        yield p, ratio, f"{grouping.name} is {grouping.levels[int(str(code))]!r}"


def check_equal_variances(
    stratum: Stratum, compared: list[Grouping], cures: Cures, alpha: float
) -> Iterator[Verdict]:
    """Test whether some level holds more than its share of the residuals."""

    def level_tests(of: Stratum) -> list[tuple[float, float, str]]:
        return sorted(level for grouping in compared for level in _variance_tests(of, grouping))

    if not (tests := level_tests(stratum)):
        return
    larger = [
        (ratio, name)
        for p, ratio, name in tests
        if p * len(tests) <= alpha and ratio >= _VARIANCE_RATIO
    ]
    finding = ""
    if larger:
        ratio, name = larger[0]

        def log_ratio(of: Stratum) -> float:
            level_ratio = next(ratio for _, ratio, level in level_tests(of) if level == name)
            return abs(log(max(level_ratio, NEAR_ZERO)))

        finding = (
            f"The residual SD among {stratum.noun} is {ratio**0.5:.2g} times as large where {name} "
            "as elsewhere. "
        ) + (cures.transform(stratum, log_ratio, ranks=False) or cures.by_testing(stratum))
    yield Verdict("equal spread", min(tests[0][0] * len(tests), 1), finding)
