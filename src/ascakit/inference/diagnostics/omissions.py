"""What the formula leaves out: other columns, interactions, curvature and the run order."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd

from ascakit._groups import constant_within, group_sums
from ascakit._linalg import extension, orthonormal, squared_norm, symmetric_eigen, without
from ascakit._structured import Matrix, Structured, dense, one_in_each_row
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.formula import quoted
from ascakit.design.variables import column_labels, read_column
from ascakit.inference.diagnostics.findings import Verdict
from ascakit.inference.diagnostics.shares import subspace_tail
from ascakit.inference.diagnostics.strata import NEAR_ZERO, Stratum

_LEAST_SHARE = 0.01
_MOST_NAMED = 3
_WAVES = 5
_PROBES = 64
_TYPE_2 = " The design shows only a part of it, so fit with ss_type=2."


@dataclass(frozen=True, eq=False)
class Candidate:
    """Something that might explain the residuals: a grouping, or columns of numbers."""

    check: str
    name: str
    subject: str
    """How a sentence names it."""
    cure: str
    codes: Ints | None = None
    values: Floats | None = None
    cells: int = 0
    """The number of groups that a fixed interaction has without empty cells."""

    def needs_type_2(self, design: Design, rank: int) -> bool:
        """Tell whether Type III would refuse a grouping that adds this many df to the model."""
        if (codes := self.codes) is None or design.ss_type in (1, 2):
            return False
        margins = (
            name
            for name, term in design.terms.items()
            if not term.covariates and constant_within(design.levels(term.factors), codes)
        )
        groups = max(int(codes.max()) + 1, self.cells)
        return rank < groups - int(design.space.span(margins).shape[1])


def as_numbers(column: pd.Series) -> Floats | None:
    """Read numbers, dates or durations as floats, with NaN where missing; else return None."""
    column = column.infer_objects()
    if column.dtype.kind in "mM":
        return np.asarray((column - column.min()).dt.total_seconds(), dtype=float)
    if column.dtype.kind in "iuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    return None


def _preparation(column: pd.Series, *, as_number: bool) -> str:
    """Say what a column needs before a formula can take it."""
    steps = "Fill in its missing values. " * bool(column.isna().any())
    if as_number and column.infer_objects().dtype.kind in "mM":
        steps += "Convert it to days since the start. "
    return steps


def _as_covariate(name: str) -> str:
    return f"Add {quoted(name)} to the formula, and {name!r} to covariates=."


def _column_candidates(name: str, column: pd.Series) -> Iterator[Candidate]:
    subject, spelt = f"The column {name!r}, which the formula leaves out,", quoted(name)
    numbers = as_numbers(column)
    labels = column.astype(str).to_numpy() if numbers is None else numbers
    codes = pd.factorize(labels, use_na_sentinel=False)[0]
    n_levels = int(codes.max()) + 1
    if 1 < n_levels <= (len(codes) - 1 if numbers is None else 0.75 * len(codes)):
        cure = _preparation(column, as_number=False) + (
            f"Add (1|{spelt}) to the formula if it marks subjects or batches, or else C({spelt}); "
            "until then the p-values may be wrong."
        )
        yield Candidate("omitted column", name, subject, cure, codes=codes)
    if numbers is not None and n_levels > 2 and (observed := np.isfinite(numbers)).any():
        cure = _preparation(column, as_number=True) + _as_covariate(name)
        centred = np.where(observed, numbers - numbers[observed].mean(), 0)
        yield Candidate("omitted column", name, subject, cure, values=centred[:, None])


def _spelt(design: Design, name: str) -> str:
    """Write a variable as a formula must: its name has lost the backticks of its column."""
    columns = column_labels(design.table)
    if name in columns:
        return quoted(name)
    inside = max((column for column in columns if f"({column}" in name), key=len, default=None)
    return name if inside is None else name.replace(f"({inside}", f"({quoted(inside)}")


def _term_candidates(design: Design) -> Iterator[Candidate]:
    variables, terms = design.variables, design.terms.values()
    factors = [name for name, variable in variables.items() if variable.is_factor]
    for pair in combinations(factors, 2):
        if not any(set(pair) <= term.variables for term in terms):
            name, codes = ":".join(pair), design.levels(pair)
            cure = f"Add {':'.join(_spelt(design, factor) for factor in pair)} to the formula."
            fixed = all(any(f in t.factors and not t.random for t in terms) for f in pair)
            cells = prod(len(variables[factor].levels) for factor in pair) if fixed else 0
            yield Candidate(
                "omitted term", name, f"The interaction {name}", cure, codes, cells=cells
            )
    for name, variable in variables.items():
        if variable.values is not None and variable.values.shape[1] == 1:
            square = (variable.values - variable.values.mean()) ** 2
            cure = f"Add I({_spelt(design, name)}**2) to the formula."
            yield Candidate("omitted term", name, f"Curvature in {name}", cure, values=square)


def candidates(design: Design, order: str | None) -> list[Candidate]:
    """List the table's unused columns, other than the run order, and the terms next in line."""
    used = {variable.column for variable in design.variables.values()} | {order}
    unused = [
        candidate
        for label, column in design.table.items()
        if not {str(label), str(label).strip()} & used
        for candidate in _column_candidates(str(label), column)
    ]
    return [*unused, *_term_candidates(design)]


def _complement_eigen(columns: Matrix) -> tuple[Floats, Floats]:
    """Return the nonzero eigenvalues of ``I - columns.T @ columns``, and their eigenvectors."""
    size = columns.shape[1]
    if size > 2 * _PROBES:  # as a rule, a grouping of this size holds the subjects, and few remain
        probes = np.random.default_rng(0).standard_normal((size, _PROBES)) / np.sqrt(_PROBES)
        axes, lengths, _ = np.linalg.svd(without(columns.T, probes), full_matrices=False)
        if lengths[-1] < NEAR_ZERO:
            values, vectors = _complement_eigen(columns @ axes)
            return values, axes @ vectors
    values, vectors = symmetric_eigen(dense(np.eye(size) - columns.T @ columns))
    return values[values > NEAR_ZERO], vectors[:, values > NEAR_ZERO]


def _grouping_ss(stratum: Stratum, groups: Ints) -> tuple[float, int]:
    """Return the extra sum of squares of a grouping, and its df, without its indicator matrix."""
    groups, basis = pd.factorize(groups)[0], stratum.basis
    roots = np.sqrt(np.bincount(groups))[:, None]
    if len(roots) == len(groups):
        return squared_norm(stratum.values), stratum.df
    if isinstance(basis, Structured):
        model = one_in_each_row(1 / roots[groups, 0], groups, len(roots)).T @ basis
    else:
        model = group_sums(basis, groups) / roots
    data = group_sums(stratum.values, groups) / roots
    if len(model) < model.shape[1]:
        values, vectors = _complement_eigen(model.T)
        return squared_norm((vectors / np.sqrt(values)).T @ data), len(values)
    values, vectors = _complement_eigen(model)
    adjustment = (vectors / np.sqrt(values)).T @ (model.T @ data)
    return squared_norm(data) + squared_norm(adjustment), len(model) - model.shape[1] + len(values)


def _columns_ss(stratum: Stratum, columns: Floats) -> tuple[float, int]:
    added = extension(stratum.basis, orthonormal(columns))
    return squared_norm(added.T @ stratum.values), added.shape[1]


def _added(stratum: Stratum, candidate: Candidate) -> tuple[float, int]:
    if candidate.values is not None:
        values = stratum.per_unit(candidate.values[:, 0])
        return (0.0, 0) if values is None else _columns_ss(stratum, values[:, None])
    assert candidate.codes is not None
    groups = stratum.groups(candidate.codes)
    return (0.0, 0) if groups is None else _grouping_ss(stratum, groups)


def _judge(
    check: str,
    design: Design,
    stratum: Stratum,
    tried: list[tuple[Candidate, float, int]],
    alpha: float,
) -> Iterator[Verdict]:
    """Test each candidate's extra sum of squares and df, with Bonferroni's adjustment."""
    df, total = stratum.df, squared_norm(stratum.values)
    tried = [(candidate, ss / total, rank) for candidate, ss, rank in tried if 0 < rank < df]
    if not tried:
        return
    p_values = [subspace_tail(share, stratum.spectrum, df, rank) for _, share, rank in tried]
    sentences: dict[str, str] = {}
    for position in np.argsort(p_values, kind="stable"):
        candidate, share, rank = tried[position]
        matters = share * df - rank >= _LEAST_SHARE * (df - rank)
        if matters and p_values[position] * len(tried) <= alpha:
            sentences.setdefault(
                candidate.name,
                f"{candidate.subject} explains {share:.0%} of the residual variance among "
                f"{stratum.noun}, where chance gives {100 * rank / df:.2g}%. {candidate.cure}"
                + _TYPE_2
                * candidate.needs_type_2(design, rank),
            )
    finding = " ".join(list(sentences.values())[:_MOST_NAMED])
    yield Verdict(check, min(min(p_values) * len(tried), 1), finding)


def check_omissions(
    design: Design, stratum: Stratum, omitted: list[Candidate], alpha: float
) -> Iterator[Verdict]:
    """Test whether an unused column explains the residuals, and then a further term."""
    for check in ("omitted column", "omitted term"):
        tried = [(one, *_added(stratum, one)) for one in omitted if one.check == check]
        yield from _judge(check, design, stratum, tried, alpha)


def _drift_cures(design: Design, name: str, df: int) -> tuple[str, str]:
    """Advise on a straight drift, and on one that needs a spline with this many more df."""
    column, spelt = read_column(design.table, column_labels(design.table)[name]), quoted(name)
    for variable in design.variables.values():
        written = _spelt(design, variable.name)
        if variable.values is not None and (written == spelt or f"({spelt}," in written):
            total_df = df + variable.values.shape[1]
            cure = f"Replace {written} by bs({spelt}, df={total_df}) in the formula."
            return cure, cure
    first = _preparation(column, as_number=True)
    return first + _as_covariate(name), f"{first}Add bs({spelt}, df={df}) to the formula."


def check_drift(
    design: Design, stratum: Stratum, ranks: Floats, name: str, alpha: float
) -> Iterator[Verdict]:
    """Test for a straight trend over the run order, and for a slow wave."""
    time, count = (stratum.means(ranks)[:, None] - 0.5) / len(ranks), min(_WAVES, stratum.df // 2)
    waves = np.cos(np.pi * time * np.arange(1, count + 1))
    tried = [
        (Candidate("drift", name, f"Drift over {name}", cure), *_columns_ss(stratum, columns))
        for columns, cure in zip((time, waves), _drift_cures(design, name, count + 1), strict=True)
    ]
    yield from _judge("drift", design, stratum, tried, alpha)
