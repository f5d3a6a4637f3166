"""Expressions in a formula, such as ``np.log(dose)``, evaluated on the design's columns."""

import ast
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ascakit._checks import InputError, listing, suggestion
from ascakit.design.formula import quoted, requoted, spelling
from ascakit.design.polynomials import multiplicands, poly

_FACTOR_CALL = re.compile(r"C\((.*)\)")
_FUNCTIONS: dict[str, Any] = {
    "I": lambda value: value,
    "C": pd.Categorical,
    "poly": poly,
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "exp", "sqrt", "abs")},
    **{name: getattr(patsy, name) for name in ("center", "standardize", "scale", "bs", "cr", "cc")},
}


def factor_argument(code: str) -> str | None:
    """Return what stands inside ``C(...)``, or None for any other code."""
    match = _FACTOR_CALL.fullmatch(code)
    return match[1].strip() if match else None


def find_column(code: str, columns: Mapping[str, Any]) -> str | None:
    """Return the column that a code names, or else the only one that differs in letter case."""
    if (name := spelling(code)) in columns:
        return name
    # Python normalises identifiers, which turns the micro sign into a Greek mu.
    for fold in (_normalised, lambda text: _normalised(text).casefold()):
        wanted = fold(name)
        if alike := [column for column in columns if fold(column) == wanted]:
            return alike[0] if len({columns[column] for column in alike}) == 1 else None
    return None


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _misread_header(columns: Mapping[str, Any]) -> str | None:
    """Recognise what pandas makes of another separator, or of a title above the header."""
    if len(columns) == 1 and (separator := re.search(r"[;\t|,]", first := next(iter(columns)))):
        return f"Its only column is {first[:60]!r}: read the file with sep={separator[0]!r}."
    if 2 * sum(name.startswith("Unnamed: ") for name in columns) > len(columns):
        return "Most columns have no name: if the file starts with a title, pass skiprows=."
    return None


def _unknown_column(code: str, columns: Mapping[str, Any]) -> ValueError:
    name = spelling(code)
    squeezed = name.replace(" ", "")
    for column in columns:
        cut = re.split(r"[-+*/:]", column.replace(" ", ""))
        if squeezed in cut and quoted(column) != column:
            return InputError(
                f"The design has no column {name!r}. If you mean {column!r}, write it in "
                f"backticks: {quoted(column)}."
            )
    cure = _misread_header(columns) or suggestion(name, columns)
    return InputError(f"The design has no column {name!r}. {cure}")


def _syntax_tree(code: str, columns: Mapping[str, Any]) -> ast.Expression:
    if "|" in code and "(" not in code:
        raise InputError(f"Write the random term in brackets: ({requoted(code)}).")
    try:
        tree = ast.parse(code, mode="eval")
    except SyntaxError:
        raise _unknown_column(code, columns) from None
    if isinstance(tree.body, ast.Tuple):
        raise InputError(f"C({spelling(code)}) takes one argument. Use coding= for contrasts.")
    if not isinstance(tree.body, ast.Call):
        raise _unknown_column(code, columns)
    return tree


def _column_nodes(tree: ast.Expression, columns: Mapping[str, Any]) -> list[tuple[ast.Name, str]]:
    """Pair each name that is no function with the column that it stands for."""
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    modules = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    pairs = []
    for node in ast.walk(tree):
        if not isinstance(node, ast.Name) or (node in modules and node.id == "np"):
            continue
        if node in functions:
            if node.id not in _FUNCTIONS:
                raise InputError(
                    f"A formula cannot call {spelling(node.id)!r}. It knows NumPy as np, and "
                    f"{listing(_FUNCTIONS, 20)}. Put a name with brackets in backticks."
                )
            continue
        if (name := find_column(node.id, columns)) is None:
            raise _unknown_column(node.id, columns)
        pairs.append((node, name))
    return pairs


def columns_used(code: str, columns: Mapping[str, Any]) -> list[str]:
    """Return the columns that a code reads."""
    if (column := find_column(code, columns)) is not None:
        return [column]
    if (argument := factor_argument(code)) is not None:
        return columns_used(argument, columns)
    return [name for _, name in _column_nodes(_syntax_tree(code, columns), columns)]


def multiplied_codes(code: str, columns: Mapping[str, Any]) -> list[str]:
    """Return what a power or a product multiplies; nothing for any other expression."""
    return multiplicands(_syntax_tree(code, columns))


def _learning_from(count: int, function: Any) -> Any:
    """Let a function that learns knots or a centre from its data learn from the first values."""

    def continued_poly(x: Any, degree: int = 1) -> Any:
        basis = np.column_stack([np.ones(len(x)), poly(x, degree)])
        return basis @ np.linalg.lstsq(basis[:count], poly(x[:count], degree), rcond=None)[0]

    def continued(x: Any, *arguments: Any, **options: Any) -> Any:
        transform = function.__patsy_stateful_transform__()
        transform.memorize_chunk(x[:count], *arguments, **options)
        transform.memorize_finish()
        return transform.transform(x, *arguments, **options)

    if function is poly:
        return continued_poly
    return continued if hasattr(function, "__patsy_stateful_transform__") else function


def evaluate(
    code: str,
    columns: Mapping[str, Any],
    read_column: Callable[[str], pd.Series],
    learn_from: int | None = None,
) -> Any:
    """Evaluate an expression. Names mean the design's columns, never the caller's variables.

    With `learn_from`, splines and the like take their knots from that many leading values.
    """
    tree = _syntax_tree(code, columns)
    namespace = {"__builtins__": {}, "np": np, **_FUNCTIONS}
    if learn_from is not None:
        namespace |= {name: _learning_from(learn_from, f) for name, f in _FUNCTIONS.items()}
    for position, (node, name) in enumerate(_column_nodes(tree, columns)):
        node.id = f"_column_{position}"
        column = read_column(name)
        # Small integer types would overflow in a square.
        namespace[node.id] = column.astype(float) if column.dtype.kind in "iuf" else column
    try:
        with np.errstate(all="ignore"):
            return eval(compile(tree, "<formula>", "eval"), namespace)
    except Exception as error:
        raise InputError(f"Cannot evaluate {spelling(code)!r} in the formula: {error}") from error
