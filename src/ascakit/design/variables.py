"""The design's columns as factors and covariates."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import listing
from ascakit._groups import combine
from ascakit._types import Floats, Ints
from ascakit.design.expressions import columns_used, evaluate, factor_argument
from ascakit.design.formula import Formula, quoted, spelling
from ascakit.design.levels import (
    composed,
    count_numbers,
    distinct_numbers,
    read_levels,
    refuse_gaps,
)
from ascakit.design.limits import MOST_COLUMNS, id_question, oversized_model

_MOST_GUESSED_LEVELS = 12
_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal")


@dataclass(frozen=True, eq=False)
class Variable:
    """A factor or a covariate of the formula."""

    name: str
    column: str | None
    """The column that it is, as opposed to an expression of columns."""
    reason: str
    """Why it is read as it is."""
    codes: Ints
    """Each sample's level; for a covariate, equal values share a code."""
    levels: tuple[Any, ...] = ()
    values: Floats | None = None
    """A covariate's columns, not centred."""
    guessed: bool = False
    """Whether only its numbers said if it is a factor."""

    @property
    def is_factor(self) -> bool:
        """Whether it has levels, rather than values."""
        return self.values is None

    def take(self, rows: Ints) -> Self:
        """Keep some rows, and the levels that they use."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        if self.values is not None:
            return replace(self, codes=codes, values=self.values[rows])
        return replace(self, codes=codes, levels=tuple(self.levels[i] for i in used))

    def relabel(self, codes: Ints) -> Self:
        """Give a factor new levels, which are numbered."""
        if np.shape(codes) != self.codes.shape:
            raise ValueError(
                f"{self.name!r} needs a new level for each of {len(self.codes):,} rows, but got "
                f"{np.size(codes):,}."
            )
        used, codes = np.unique(codes, return_inverse=True)
        return replace(self, codes=codes, levels=tuple(used.tolist()))


def column_labels(table: pd.DataFrame) -> dict[str, Hashable]:
    """Map each name that a formula may use to the table's own label."""
    exact: dict[str, Hashable] = {str(label): label for label in table.columns.tolist()}
    return {**{composed(name): label for name, label in exact.items()}, **exact}


def read_column(table: pd.DataFrame, label: Hashable) -> pd.Series:
    """Return one column, with numbers that are stored as objects read as numbers."""
    column = table[label]
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"The design has several columns called {label!r}. Keep one.")
    if column.dtype == object and pd.api.types.infer_dtype(column) in _NUMERIC_OBJECTS:
        return pd.to_numeric(column)
    return column


def ambiguity(variable: str, why: str) -> ValueError:
    """Build the error for a numeric column that could be a factor or a covariate."""
    return ValueError(
        f"Is the numeric column {variable!r} a factor or a covariate? {why} Write "
        f"C({quoted(variable)}) or fixed=[{variable!r}] for a factor (random=[{variable!r}] for "
        f"ids of subjects or batches), or covariates=[{variable!r}] for a slope."
    )


def _looks_like_factor(name: str, column: pd.Series) -> bool:
    numbers = column.to_numpy(dtype=float, na_value=np.nan)
    refuse_gaps(name, ~np.isfinite(numbers), column.index)
    distinct, counts = count_numbers(numbers)
    repeated = bool(counts.min() > 1)
    whole = bool(np.allclose(distinct, np.round(distinct), rtol=1e-12, atol=0))
    few = len(distinct) <= _MOST_GUESSED_LEVELS
    if few and repeated:
        return True
    if not (few or whole or repeated):
        return False
    trait = "each repeated" if repeated else "not all repeated" if few else "all whole numbers"
    raise ambiguity(name, f"It has {len(distinct)} distinct values, {trait}.")


def _has_many_levels(values: pd.Series) -> bool:
    """Guess from evenly spaced rows, which is quicker than counting in all."""
    step = len(values) // MOST_COLUMNS
    return step > 0 and 2 * values.iloc[::step].nunique() > MOST_COLUMNS


def _factor(name: str, column: str | None, reason: str, values: pd.Series) -> Variable:
    # Counted first, because tidying and sorting a million ids would take many seconds.
    if _has_many_levels(values) and (count := values.nunique()) > MOST_COLUMNS + 1:
        raise oversized_model(len(values), count - 1, id_question(name, count))
    return Variable(name, column, reason, *read_levels(column or name, values))


def _covariate(
    name: str, column: str | None, reason: str, values: Any, samples: pd.Index
) -> Variable:
    if np.ndim(values) not in (1, 2) or len(values) != len(samples):
        raise ValueError(f"{name!r} in the formula must give one value for each sample.")
    frame = pd.DataFrame(values)
    if frame.dtypes.iloc[0].kind in "mMc":
        raise ValueError(
            f"The covariate {name!r} has the type {frame.dtypes.iloc[0]}. Convert it to real "
            "numbers, such as days since the start."
        )
    try:
        numbers = frame.to_numpy(dtype=float, na_value=np.nan, copy=True)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The covariate {name!r} is not numeric ({error}). For decimal commas, read the file "
            "with decimal=','."
        ) from None
    refuse_gaps(name, ~np.isfinite(numbers).all(axis=1), samples)
    codes = combine((distinct_numbers(part)[0] for part in numbers.T), len(numbers))
    return Variable(name, column, reason, codes, values=numbers)


def _read_variable(
    code: str, table: pd.DataFrame, labels: Mapping[str, Hashable], declared: Mapping[str, str]
) -> Variable:
    name = spelling(code)
    argument = None if name in labels else factor_argument(code)
    source = spelling(argument or code)
    column = source if source in labels else None
    values = evaluate(argument or code, labels, lambda name: read_column(table, labels[name]))
    role = declared.get(name) or declared.get(source)
    if argument is not None and role == "covariates":
        role = None
    if role == "covariates":
        return _covariate(name, column, "named in covariates", values, table.index)
    numeric = getattr(getattr(values, "dtype", None), "kind", "f") in "iufc"
    if numeric and not (column or role or argument):
        return _covariate(name, column, "numeric expression", values, table.index)
    if not isinstance(values, pd.Series):
        values = pd.Series(values, index=table.index)
    if argument or role:
        return _factor(name, column, "C()" if argument else f"named in {role}", values)
    if not numeric:
        return _factor(name, column, "labels", values)
    if _looks_like_factor(name, values):
        return replace(_factor(name, column, "few repeated numbers", values), guessed=True)
    return replace(_covariate(name, column, "measured numbers", values, table.index), guessed=True)


def formula_columns(formula: Formula, table: pd.DataFrame) -> list[Hashable]:
    """Return the labels of the table's columns that the formula reads."""
    labels = column_labels(table)
    used = (labels[name] for code in formula.codes for name in columns_used(code, labels))
    return list(dict.fromkeys(used))


def _declared_roles(formula: Formula, named: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    roles = {spelling(code): "(1|...)" for term in formula.barred for code in term}
    seen: dict[str, str] = {}
    for option, names in named.items():
        for name in names:
            if seen.setdefault(name, option) != option:
                raise ValueError(f"{name!r} is named in both {seen[name]} and {option}. Keep one.")
    return roles | seen


def _refuse_cut_names(formula: Formula, labels: Mapping[str, Hashable]) -> None:
    """Catch an unquoted ``dose-mg``, which would be read as dose without mg."""
    for name in labels:
        if "-" in name and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", formula.text):
            raise ValueError(
                f"The formula reads the '-' in {name!r} as a minus. Write the name in backticks: "
                f"{quoted(name)}."
            )


def read_variables(
    formula: Formula, table: pd.DataFrame, named: Mapping[str, tuple[str, ...]]
) -> dict[str, Variable]:
    """Read every name and expression of the formula, given the options that name columns."""
    labels = column_labels(table)
    _refuse_cut_names(formula, labels)
    declared = _declared_roles(formula, named)
    variables = {
        spelling(code): _read_variable(code, table, labels, declared) for code in formula.codes
    }
    as_slopes = {name for v in variables.values() if not v.is_factor for name in (v.name, v.column)}
    for variable in variables.values():
        if variable.column in named["covariates"] and variable.column not in as_slopes:
            raise ValueError(
                f"{variable.column!r} is named in covariates, but {variable.name} makes it a "
                "factor. Keep one."
            )
    known = set(variables) | {variable.column for variable in variables.values()}
    for option, names in named.items():
        unknown = set(names) - known
        if option == "covariates" and unknown:
            unknown -= {str(label) for label in formula_columns(formula, table)}
        if unknown:
            raise ValueError(
                f"{option}= names {listing(sorted(unknown))}, which the formula does not use. "
                f"Add it to the formula, which has {listing(variables, 12)}."
            )
    return variables
