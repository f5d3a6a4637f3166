"""Which formulas a file may hold.

Loading evaluates no formula. But a later call may, as when a spline is drawn between the samples.
So an expression in a file can only compute on the design's columns.
"""

import ast
import re
from collections.abc import Iterable

import numpy as np

from ascakit.design.expressions import factor_argument
from ascakit.design.formula import parse, spelling
from ascakit.design.slopes import split_slopes
from ascakit.storage.tables import UnstorableError

_SYNTAX = (
    *(ast.Expression, ast.Call, ast.keyword, ast.Attribute, ast.Name, ast.Load, ast.Constant),
    *(ast.BinOp, ast.operator, ast.UnaryOp, ast.unaryop, ast.Compare, ast.cmpop),
    *(ast.List, ast.Tuple, ast.Subscript, ast.Slice),
)
_ATTRIBUTES = {
    *(name for name, member in vars(np).items() if isinstance(member, np.ufunc)),
    *("pi", "e", "inf", "nan", "where", "clip", "round", "digitize", "isin", "between", "rank"),
    *("mean", "median", "std", "var", "min", "max", "sum", "quantile", "percentile"),
    *("str", "lower", "upper", "strip", "dt", "year", "month", "day", "days", "hour"),
}


def _beyond_arithmetic(code: str) -> str | None:
    """Name the first part of an expression that is not known to be mere arithmetic."""
    if re.fullmatch(r"[\w.]+", factor_argument(code) or code):
        return None
    try:
        nodes = list(ast.walk(ast.parse(code, mode="eval")))
    except SyntaxError:  # a column's name, which is never evaluated
        return None
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr not in _ATTRIBUTES:
            return node.attr
        if not isinstance(node, _SYNTAX):
            return type(node).__name__.lower()
    return None


def check_names(names: Iterable[str]) -> None:
    """Refuse a name that could end its own quotation, when a call restates the formula."""
    for name in names:
        if "`" in name:
            raise UnstorableError(f"the name {name!r}, which has a backtick. Rename the column")


def slope_codes(formula: str) -> list[str]:
    """Return the names and expressions that have a random slope."""
    groups = (group for of_unit in split_slopes(formula)[1].values() for group in of_unit)
    return [code for group in groups for code in group.slopes]


def check_formula(formula: str) -> None:
    """Refuse a formula that could do more than compute."""
    codes = [*parse(split_slopes(formula)[0]).codes, *slope_codes(formula)]
    check_names(map(spelling, codes))
    for code in codes:
        if part := _beyond_arithmetic(code):
            raise UnstorableError(
                f"the expression {spelling(code)!r}, whose {part!r} is code, and a file holds "
                "none. Put its values in a column of the design, and fit again"
            )
