"""Many small matrices at once, with rows and columns on the first two axes and the stack last.

NumPy then loops along the stack, which is far quicker than a call of LAPACK for each matrix.
"""

import numpy as np

from ascakit._interrupts import interruptibly
from ascakit._types import Floats

_LARGEST_HALVED = 40
_LEAST_STACK = 64


def times(left: Floats, right: Floats) -> Floats:
    """Multiply the matrices of two stacks."""
    return np.asarray(np.einsum("ij...,jk...->ik...", left, right))


def stack_first(matrices: Floats) -> Floats:
    """Return a view with rows and columns on the last two axes, as ``@`` wants them."""
    return matrices.transpose(*range(2, matrices.ndim), 0, 1)


def stack_last(matrices: Floats) -> Floats:
    """Undo `stack_first`, in a new array."""
    return np.ascontiguousarray(matrices.transpose(-2, -1, *range(matrices.ndim - 2)))


def invert(matrices: Floats) -> tuple[Floats, Floats]:
    """Return the inverses, and the logarithms of the determinants' sizes."""
    if len(matrices) == 1:
        return 1 / matrices, np.log(np.abs(matrices[0, 0]))
    if len(matrices) == 2:
        (a, b), (c, d) = matrices
        determinant = a * d - b * c
        return np.array([[d, -b], [-c, a]]) / determinant, np.log(np.abs(determinant))
    plain, cost = stack_first(matrices), matrices.size * len(matrices)
    inverses = interruptibly(lambda: np.asarray(np.linalg.inv(plain)), cost)
    return stack_last(inverses), interruptibly(lambda: np.linalg.slogdet(plain)[1], cost)


def invert_definite(matrices: Floats) -> tuple[Floats, Floats]:
    """Do as `invert` for positive definite matrices, by Schur complements, without pivoting."""
    if not (2 < len(matrices) <= _LARGEST_HALVED and matrices.shape[-1] >= _LEAST_STACK):
        return invert(matrices)
    top, bottom = slice(len(matrices) // 2), slice(len(matrices) // 2, None)
    leading, first = invert_definite(matrices[top, top])
    slopes = times(leading, matrices[top, bottom])
    schur = matrices[bottom, bottom] - times(matrices[bottom, top], slopes)
    inverses = np.empty_like(matrices)
    inverses[bottom, bottom], second = invert_definite(schur)
    inverses[top, bottom] = -times(slopes, inverses[bottom, bottom])
    inverses[bottom, top] = inverses[top, bottom].swapaxes(0, 1)
    inverses[top, top] = leading - times(slopes, inverses[bottom, top])
    return inverses, first + second
