"""The design's columns as factors and covariates."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._groups import combine
from ascakit._linalg import extension, orthonormal
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Floats, Ints
from ascakit.design.expressions import (
    columns_used,
    evaluate,
    factor_argument,
    find_column,
    multiplied_codes,
)
from ascakit.design.formula import Codes, Formula, quoted, spelling
from ascakit.design.levels import (
    composed,
    count_numbers,
    distinct_numbers,
    read_levels,
    refuse_missing,
)
from ascakit.design.limits import MOST_COLUMNS, id_question, oversized_model
from ascakit.design.numeric_text import (
    MOST_GUESSED_LEVELS,
    are_numbers,
    as_numbers,
    is_text,
    refuse_measurements,
)
from ascakit.design.polynomials import centred_product, is_linear_in

_SLOPE = "random slope"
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
    """Whether its role, factor or covariate, was guessed from its numbers."""
    multiplicands: Floats | None = None
    """The columns whose centred product it is, if it is a power or a product of variables."""
    centre: Floats | None = None
    """Where a covariate is held, if that is not at its mean."""

    @property
    def is_factor(self) -> bool:
        """Whether it has levels, rather than values."""
        return self.values is None

    def take(self, rows: Ints) -> Self:
        """Keep some rows, and the levels that they use."""
        if self.multiplicands is not None:
            return self.as_product(self.multiplicands[rows])
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        if self.values is not None:
            return replace(self, codes=codes, values=self.values[rows])
        return replace(self, codes=codes, levels=tuple(self.levels[i] for i in used))

    def pinned(self) -> Self:
        """Keep a covariate's centre where it is, whichever rows are taken."""
        if self.values is None:
            return self
        return replace(self, centre=self.values.mean(axis=0), multiplicands=None)

    @property
    def centred(self) -> Floats:
        """A covariate's columns, less its centre."""
        assert self.values is not None
        return self.values - (self.values.mean(axis=0) if self.centre is None else self.centre)

    def as_product(self, multiplicands: Floats) -> Self:
        """Make a covariate the product of some columns' deviations from their means."""
        values = centred_product(multiplicands)
        return replace(self, codes=_value_codes(values), values=values, multiplicands=multiplicands)

    def relabel(self, codes: Ints) -> Self:
        """Give a factor new levels, which are numbered."""
        if np.shape(codes) != self.codes.shape:
            raise InputError(
                f"{self.name!r} needs a new level for each of {len(self.codes):,} rows, but got "
                f"{np.size(codes):,}."
            )
        used, codes = np.unique(codes, return_inverse=True)
        return replace(self, codes=codes, levels=tuple(used.tolist()))


def _value_codes(values: Floats) -> Ints:
    return combine((distinct_numbers(column)[0] for column in values.T), len(values))


def column_labels(table: pd.DataFrame) -> dict[str, Hashable]:
    """Map each name that a formula may use to the table's own label."""
    exact: dict[str, Hashable] = {str(label): label for label in table.columns.tolist()}
    return {**{composed(name): label for name, label in exact.items()}, **exact}


def read_column(table: pd.DataFrame, label: Hashable) -> pd.Series:
    """Return one column in pandas' own types, with numbers that are objects read as numbers."""
    column = table[label]
    if isinstance(column, pd.DataFrame):
        raise InputError(f"The design has several columns called {label!r}. Keep one.")
    if isinstance(column.dtype, pd.ArrowDtype):
        # Arrow's own conversion makes a dictionary a categorical, and decimals objects.
        arrow: Any = column.array
        column = arrow.__arrow_array__().to_pandas().set_axis(column.index).rename(label)
    if column.dtype == object and pd.api.types.infer_dtype(column) in _NUMERIC_OBJECTS:
        return pd.to_numeric(column)
    return column


def ambiguity(variable: str, why: str) -> ValueError:
    """Build the error for a numeric column that could be a factor or a covariate."""
    return InputError(
        f"Is the numeric column {variable!r} a factor or a covariate? {why} Write "
        f"C({quoted(variable)}) or fixed=[{variable!r}] for a factor (random=[{variable!r}] for "
        f"ids of subjects or batches), or covariates=[{variable!r}] for a slope."
    )


def _looks_like_factor(name: str, column: pd.Series) -> bool:
    numbers = column.to_numpy(dtype=float, na_value=np.nan)
    refuse_missing(name, ~np.isfinite(numbers), column.index)
    distinct, counts = count_numbers(numbers)
    repeated = bool(counts.min() > 1)
    whole = bool(np.allclose(distinct, np.round(distinct), rtol=SAME_VALUE, atol=0))
    few = len(distinct) <= MOST_GUESSED_LEVELS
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


def _labels(name: str, column: str | None, values: pd.Series) -> Variable:
    """Read a factor that nothing declares, unless it is measurements stored as text."""
    factor = _factor(name, column, "labels", values)
    if not (is_text(values) and are_numbers(factor.levels)):
        return factor
    refuse_measurements(name, dict(zip(factor.levels, np.bincount(factor.codes), strict=True)))
    return replace(factor, guessed=True)


def _independent_columns(values: Floats) -> Floats:
    """Drop each column that the constant and those before it span, as the last of ``cr`` is."""
    basis, independent = orthonormal(np.ones((len(values), 1))), list[int]()
    for position, column in enumerate((values - values.mean(axis=0)).T):
        if (added := extension(basis, orthonormal(column[:, None]))).size:
            basis, independent = np.hstack([basis, added]), [*independent, position]
    return values[:, independent or [0]]


def _covariate(
    name: str, column: str | None, reason: str, values: Any, samples: pd.Index
) -> Variable:
    if np.ndim(values) not in (1, 2) or len(values) != len(samples):
        raise InputError(f"{name!r} in the formula must give one value for each sample.")
    frame = pd.DataFrame(values)
    if frame.dtypes.iloc[0].kind in "mMc":
        raise InputError(
            f"The covariate {name!r} has the type {frame.dtypes.iloc[0]}. Convert it to real "
            "numbers, such as days since the start."
        )
    if frame.dtypes.iloc[0].kind in "OSU":
        frame = frame.apply(lambda texts: as_numbers(name, texts))
    numbers = frame.to_numpy(dtype=float, na_value=np.nan, copy=True)
    refuse_missing(name, ~np.isfinite(numbers).all(axis=1), samples)
    if numbers.shape[1] > 1:
        numbers = _independent_columns(numbers)
    return Variable(name, column, reason, _value_codes(numbers), values=numbers)


class _Reader:
    """Reads the codes of a formula from a table, given the role that any name is declared in."""

    def __init__(self, table: pd.DataFrame, roles: Mapping[str, str]) -> None:
        self.table, self.labels = table, column_labels(table)
        self.roles = {self.meaning(name): role for name, role in roles.items()}

    def meaning(self, code: str) -> str:
        """Return the column that a code names, or else the code as it is spelled."""
        return find_column(code, self.labels) or spelling(code)

    def _operand(self, name: str) -> pd.Series:
        """Return a column for an expression, which would silently take text and missing values."""
        column = read_column(self.table, self.labels[name])
        refuse_missing(name, column.isna().to_numpy(), column.index)
        if column.dtype.kind in "OSU" and self.roles.get(name) == "covariates":
            return as_numbers(name, column)
        if is_text(column) and name not in self.roles:
            refuse_measurements(name, Counter(column.tolist()))
        return column

    def values(self, code: str) -> Any:
        """Return a column, or the values of an expression."""
        if (column := find_column(code, self.labels)) is not None:
            return read_column(self.table, self.labels[column])
        return evaluate(code, self.labels, self._operand)

    def variable(self, code: str) -> Variable:
        """Read one code as a factor or a covariate."""
        name, samples = spelling(code), self.table.index
        argument = None if find_column(code, self.labels) else factor_argument(code)
        column, values = find_column(argument or code, self.labels), self.values(argument or code)
        role = self.roles.get(self.meaning(code)) or self.roles.get(self.meaning(argument or code))
        numeric = getattr(getattr(values, "dtype", None), "kind", "f") in "iufc"
        if argument is None and role == "covariates":
            return _covariate(name, column, "named in covariates", values, samples)
        if argument is None and numeric and (role == _SLOPE or not (column or role)):
            return _covariate(name, column, role or "numeric expression", values, samples)
        if not isinstance(values, pd.Series):
            values = pd.Series(values, index=samples)
        if argument or role not in (None, _SLOPE):
            return _factor(name, column, "C()" if argument else f"named in {role}", values)
        if not numeric:
            return _labels(name, column, values)
        if _looks_like_factor(name, values):
            return replace(_factor(name, column, "few repeated numbers", values), guessed=True)
        return replace(_covariate(name, column, "measured numbers", values, samples), guessed=True)

    def with_centred_products(self, variables: Mapping[str, Variable]) -> dict[str, Variable]:
        """Take each power or product of the formula's own variables about their means.

        A raw square is nearly collinear with its variable, and would take its share. A product of
        other columns, such as an area, is a quantity of its own, and stays as it is.
        """
        centred = dict(variables)
        for code, variable in variables.items():
            if variable.values is None or variable.column or variable.values.shape[1] > 1:
                continue
            operands = [np.asarray(self.values(c)) for c in multiplied_codes(code, self.labels)]
            if not operands or any(p.dtype.kind not in "iuf" or p.ndim != 1 for p in operands):
                continue
            others = [x for v in variables.values() if v is not variable for x in _numbers(v)]
            if all(any(is_linear_in(operand, other) for other in others) for operand in operands):
                columns = np.column_stack(operands).astype(float)
                raw = columns.prod(axis=1)
                row = np.abs(raw).argmax()
                columns[:, 0] *= variable.values[row, 0] / (raw[row] or 1)  # any constant factor
                product = variable.as_product(columns)
                centred[code] = replace(product, reason="product of centred values")
        return centred


def _numbers(variable: Variable) -> Floats:
    """Return, as rows, a covariate's columns or the numbers that a factor's levels are."""
    if variable.values is not None:
        return variable.values.T
    if all(isinstance(level, int | float) for level in variable.levels):
        return np.array([variable.levels], dtype=float)[:, variable.codes]
    return np.empty((0, len(variable.codes)))


def read_slope(
    code: str, table: pd.DataFrame, covariates: Codes, *, has_constant: bool
) -> Variable:
    """Read what stands before a bar: as a covariate if it is numbers, and not centred."""
    reader = _Reader(table, {spelling(code): _SLOPE} | dict.fromkeys(covariates, "covariates"))
    variable = reader.variable(code)
    if variable.is_factor or variable.column or has_constant:
        return variable
    # Without an intercept, a spline needs every column.
    return replace(variable, values=np.asarray(reader.values(code), float).reshape(len(table), -1))


def formula_columns(formula: Formula, table: pd.DataFrame) -> list[Hashable]:
    """Return the labels of the table's columns that the formula reads."""
    labels = column_labels(table)
    used = (labels[name] for code in formula.codes for name in columns_used(code, labels))
    return list(dict.fromkeys(used))


def _declared_roles(formula: Formula, named: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    roles = {spelling(code): _SLOPE for _, code in formula.slopes}
    units = (unit for part in formula.random_parts for unit in part.units)
    roles |= {spelling(code): "(1|...)" for unit in units for code in unit}
    seen: dict[str, str] = {}
    for option, names in named.items():
        for name in names:
            if seen.setdefault(name, option) != option:
                raise InputError(f"{name!r} is named in both {seen[name]} and {option}. Keep one.")
    return {name: role for name, role in roles.items() if name not in seen} | seen


def _refuse_cut_names(formula: Formula, labels: Mapping[str, Hashable]) -> None:
    """Catch an unquoted ``dose-mg``, which would be read as dose without mg."""
    for name in labels:
        if "-" in name and re.search(rf"(?i)(?<![\w.]){re.escape(name)}(?![\w.])", formula.text):
            raise InputError(
                f"The formula reads the '-' in {name!r} as a minus. Write the name in backticks: "
                f"{quoted(name)}."
            )


def named_columns(names: Codes, table: pd.DataFrame) -> Codes:
    """Spell the names in an option, such as ``covariates=``, as the table's columns are."""
    labels = column_labels(table) if names else {}
    return tuple(find_column(name, labels) or name for name in names)


def read_variables(
    formula: Formula, table: pd.DataFrame, named: Mapping[str, tuple[str, ...]]
) -> dict[str, Variable]:
    """Read every name and expression of the formula, given the options' `named_columns`."""
    reader = _Reader(table, _declared_roles(formula, named))
    _refuse_cut_names(formula, reader.labels)
    by_code = reader.with_centred_products({c: reader.variable(c) for c in formula.codes})
    variables = {variable.name: variable for variable in by_code.values()}
    as_slopes = {name for v in variables.values() if not v.is_factor for name in (v.name, v.column)}
    for variable in variables.values():
        if variable.column in named["covariates"] and variable.column not in as_slopes:
            raise InputError(
                f"{variable.column!r} is named in covariates, but {variable.name} makes it a "
                "factor. Keep one."
            )
    known = set(variables) | {variable.column for variable in variables.values()}
    for option, names in named.items():
        unknown = set(names) - known
        if option == "covariates" and unknown:
            unknown -= {name for c in formula.codes for name in columns_used(c, reader.labels)}
        if unknown:
            raise InputError(
                f"{option}= names {listing(sorted(unknown))}, which the formula does not use. "
                f"Add it to the formula, which has {listing(variables, 12)}."
            )
    return variables
