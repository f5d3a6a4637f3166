"""Checks of the size of the residuals: outlying units, and groups that are noisier than others."""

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
from ascakit.inference.diagnostics.strata import LEAST_DF, NO_ROOM, Stratum

# With many variables any difference is significant, so these ratios of variances must be met too.
_OUTLYING_RATIO, _SPREAD_RATIO = 2.25, 1.5
_MOST_OUTLIERS = 20
_WORTH_A_LOOK = 0.3
_MOST_GROUPS = 200


@dataclass(frozen=True, eq=False)
class Grouping:
    """A division of the samples in which spreads are compared."""

    name: str
    codes: Ints
    levels: list[str]


def groupings(design: Design) -> list[Grouping]:
    """List the fixed factors, the halves of each covariate, and last the cells."""
    variables = design.variables
    factors = crossed_factors(tuple(design.terms.values()), variables)
    found = [
        Grouping(
            name, (v.values[:, 0] > np.median(v.values[:, 0])).astype(np.intp), ["low", "high"]
        )
        for name, v in variables.items()
        if v.values is not None
    ]
    found += [Grouping(f.name, f.codes, [str(level) for level in f.levels]) for f in factors]
    if len(factors) > 1:
        _, codes = np.unique(
            np.column_stack([f.codes for f in factors]), axis=0, return_inverse=True
        )
        levels = joined_labels(level_index(factors, first_rows(codes.ravel())), ", ")
        found.append(Grouping(" x ".join(f.name for f in factors), codes.ravel(), levels))
    return [grouping for grouping in found if len(grouping.levels) <= _MOST_GROUPS]


def _stands_out(before: Stratum, row: int, after: Stratum, every: list[Grouping]) -> bool:
    """Tell whether a unit is much noisier than the rest, and than each group that it is in."""
    own = row_squares(before.values[[row]])[0] / before.room[row]
    squares = row_squares(after.values)
    peers = [np.ones(len(squares), dtype=bool)]
    for grouping in every:
        if (codes := before.groups(grouping.codes)) is not None:
            peers.append(np.delete(codes, row) == codes[row])
    return all(
        own * after.room[mask].sum() >= _OUTLYING_RATIO * squares[mask].sum()
        for mask in peers
        if after.room[mask].sum() > NO_ROOM
    )


def _twins(stratum: Stratum, row: int) -> list[int]:
    """Find the units that share one residual with a unit, as the two of a cell do."""
    overlap = -(stratum.basis @ stratum.basis[row])
    overlap[row] += 1
    same = stratum.free & (overlap**2 >= (1 - 1e-6) * stratum.room * stratum.room[row])
    return [int(unit) for unit in stratum.kept[same]]


def check_outliers(
    stratum: Stratum, every: list[Grouping], alpha: float
) -> tuple[Verdict, list[int], Stratum]:
    """Take out the worst unit while it is suspect; return also the outliers and the rest.

    Each refit clears the neighbours of an outlier, and uncovers those that it hid.
    """
    suspects: list[list[int]] = []
    found, clean, smallest = 0, stratum, 1.0
    while len(suspects) < _MOST_OUTLIERS and stratum.checkable and stratum.df > LEAST_DF:
        row = int(stratum.sizes.argmax())
        tail = stratum.free.sum() * direction_tail(stratum.sizes[row], stratum.spectrum, stratum.df)
        smallest = min(smallest, float(tail))
        if tail > _WORTH_A_LOOK:
            break
        rest = stratum.dropping(row)
        if not _stands_out(stratum, row, rest, every):
            break
        suspects.append(_twins(stratum, row))
        stratum = rest
        if tail <= alpha:
            found, clean = len(suspects), rest
    units = [unit for twins in suspects[:found] for unit in twins]
    if not units:
        return Verdict("outliers", smallest), [], clean
    finding = (
        f"Outlying {clean.noun}, worst first: {listing(clean.labels[units], len(units))}. "
        + ("Some share one residual, so either may be at fault. " if len(units) > found else "")
        + ("There may be more. " if found == _MOST_OUTLIERS else "")
        + "Look for a mistake in their labels or measurement, and fit again without them to see "
        "whether the conclusions hold."
    )
    return Verdict("outliers", smallest, finding), units, clean


def _residual_traces(rows: Matrix) -> list[float]:
    """Return the traces of the first three powers of ``I - rows @ rows.T``."""
    hat = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    square, count = hat @ hat, len(rows)
    first, second, third = (float(power.trace()) for power in (hat, square, square @ hat))
    return [count - first, count - 2 * first + second, count - 3 * first + 3 * second - third]


def _level_spreads(stratum: Stratum, grouping: Grouping) -> Iterator[tuple[float, float, str]]:
    """Yield each level's p-value, its variance as a multiple of the others', and its name."""
    codes, df = stratum.groups(grouping.codes), stratum.df
    if codes is None:
        return
    shares = stratum.sizes * stratum.room
    for code, rows in pd.Series(codes).groupby(codes).indices.items():
        own_df, share = stratum.room[rows].sum(), float(shares[rows].sum())
        if min(own_df, df - own_df) < 1 - NO_ROOM:
            continue
        tail = share_tail(
            share, stratum.spectrum, df, _residual_traces(stratum.basis[np.asarray(rows)])
        )
        ratio = (share / own_df) / (max(1 - share, NO_ROOM) / (df - own_df))
        yield tail, ratio, f"{grouping.name} is {grouping.levels[int(str(code))]!r}"


def check_spread(
    stratum: Stratum, every: list[Grouping], cures: Cures, alpha: float
) -> Iterator[Verdict]:
    """Test whether some level holds more than its share of the residuals."""

    def spreads(of: Stratum) -> list[tuple[float, float, str]]:
        return sorted(level for grouping in every for level in _level_spreads(of, grouping))

    if not (levels := spreads(stratum)):
        return
    noisier = [
        (ratio, name)
        for tail, ratio, name in levels
        if tail * len(levels) <= alpha and ratio >= _SPREAD_RATIO
    ]
    finding = ""
    if noisier:
        ratio, name = noisier[0]

        def log_ratio(of: Stratum) -> float:
            own = next(ratio for _, ratio, level in spreads(of) if level == name)
            return abs(log(max(own, NO_ROOM)))

        finding = (
            f"The residual SD among {stratum.noun} is {ratio**0.5:.2g} times as large where {name} "
            "as elsewhere. "
        ) + (cures.transform(stratum, log_ratio, ranks=False) or cures.by_testing(stratum))
    yield Verdict("equal spread", min(levels[0][0] * len(levels), 1), finding)
