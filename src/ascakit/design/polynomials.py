"""Polynomials in a formula: ``poly(x, k)``, and powers and products such as ``I(x**2)``."""

import ast
from typing import Any

import numpy as np

from ascakit._checks import InputError
from ascakit._linalg import without
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Floats
from ascakit.design.levels import count_numbers

_POWERS = range(2, 100)


def poly(x: Any, degree: int = 1) -> Floats:
    """Return the orthonormal polynomials of degrees 1 to `degree`, as R's ``poly`` does."""
    values = np.asarray(x, dtype=float)
    if not np.isfinite(values).all():
        return values  # to be refused with the samples' names
    most = len(count_numbers(values)[0]) - 1
    if np.ndim(degree) or degree not in range(1, most + 1):
        raise InputError(f"its {most + 1} distinct values allow a degree from 1 to {most}.")
    centred = (values - values.mean())[:, None]
    basis = np.full_like(centred, len(values) ** -0.5)
    # Raising the last column, and not x itself, keeps high degrees well conditioned.
    for _ in range(int(degree)):
        column = without(basis, without(basis, centred * basis[:, -1:]))
        basis = np.hstack([basis, column / np.linalg.norm(column)])
    return np.asarray(basis[:, 1:])


def _multiplied(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Constant():
            return []
        case (
            ast.Call(func=ast.Name(id="I"), args=[inner])
            | ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=inner)
            | ast.BinOp(left=inner, op=ast.Div(), right=ast.Constant())
        ):
            return _multiplied(inner)
        case ast.Call(func=ast.Attribute(attr="square"), args=[base]):
            return 2 * _multiplied(base)
        case (
            ast.BinOp(left=left, op=ast.Mult(), right=right)
            | ast.Call(func=ast.Attribute(attr="multiply"), args=[left, right])
        ):
            return _multiplied(left) + _multiplied(right)
        case ast.BinOp(left=base, op=ast.Pow(), right=ast.Constant(value=int() | float() as k)) | (
            ast.Call(
                func=ast.Attribute(attr="power" | "pow"),
                args=[base, ast.Constant(value=int() | float() as k)],
            )
        ) if k in _POWERS:
            return int(k) * _multiplied(base)
    return [node]


def multiplicands(tree: ast.Expression) -> list[str]:
    """Return the codes that an expression multiplies, if it is a whole power or a product.

    ``I(2 * x**2 * z)`` gives x, x and z. One that holds a sum, as ``I((x - 5)**2)`` does, has
    chosen its own origin, and gives none.
    """
    nodes = _multiplied(tree.body)
    shifted = any(isinstance(getattr(node, "op", None), ast.Add | ast.Sub) for node in nodes)
    return [] if shifted or len(nodes) < 2 else [f"I({ast.unparse(node)})" for node in nodes]


def is_linear_in(values: Floats, other: Floats) -> bool:
    """Tell whether two columns differ only in their unit and their origin."""
    one, two = values - values.mean(), other - other.mean()
    return bool(abs(one @ two) > (1 - SAME_VALUE) * np.linalg.norm(one) * np.linalg.norm(two))


def centred_product(columns: Floats) -> Floats:
    """Multiply the columns' deviations from their means, which gives one column."""
    return np.asarray((columns - columns.mean(axis=0)).prod(axis=1, keepdims=True))
