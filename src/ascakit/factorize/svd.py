"""Principal axes of a matrix, with reproducible signs."""

from dataclasses import dataclass

import numpy as np

from ascakit._checks import InputError, check_count, counted
from ascakit._interrupts import interruptibly
from ascakit._linalg import squared_norm, symmetric_eigen
from ascakit._types import Floats

# Inner products square the condition number, so they serve only well-separated components.
_SAFE_FOR_GRAM = 1e-6
_TIE = 1e-8


@dataclass(frozen=True, eq=False)
class Axes:
    """The principal axes of an effect. `compact` holds them for the data's compact form."""

    loadings: Floats
    ss: Floats
    total_ss: float
    compact: Floats | None = None


def signs(loadings: Floats) -> Floats:
    """Return the signs that make each column's largest entry positive; the first, in a tie."""
    size = np.abs(loadings)
    largest = (size >= (1 - _TIE) * size.max(axis=0)).argmax(axis=0)
    return np.where(loadings[largest, np.arange(loadings.shape[1])] < 0, -1.0, 1.0)


def _from_gram(matrix: Floats, count: int, row_gram: Floats | None) -> tuple[Floats, Floats] | None:
    if row_gram is None and matrix.shape[1] > matrix.shape[0]:
        row_gram = matrix @ matrix.T
    squares, vectors = symmetric_eigen(matrix.T @ matrix if row_gram is None else row_gram)
    squares, vectors = squares[::-1][:count], vectors[:, ::-1][:, :count]
    if squares[-1] <= _SAFE_FOR_GRAM * squares[0]:
        return None
    return squares, vectors if row_gram is None else ((vectors / np.sqrt(squares)).T @ matrix).T


def _from_svd(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    if matrix.shape[0] > matrix.shape[1]:  # the left vectors would be as large as the data
        matrix = np.asarray(np.linalg.qr(matrix, mode="r"))
    _, singular, right = np.linalg.svd(matrix, full_matrices=False)
    return singular[:count] ** 2, right[:count].T


def principal_axes(
    matrix: Floats, count: int, rounding: float, row_gram: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the sums of squares and loadings of up to `count` components, without centring.

    Components whose sum of squares is no more than `rounding` are left out. `row_gram` is
    ``matrix @ matrix.T``, if that is known already.
    """
    squares, loadings = interruptibly(
        lambda: _from_gram(matrix, count, row_gram) or _from_svd(matrix, count),
        matrix.size * min(matrix.shape),
    )
    nonzero = squares > rounding
    return squares[nonzero], (loadings * signs(loadings))[:, nonzero]


def leading_axes(
    matrix: Floats,
    n_components: int | None,
    what: str,
    rounding: float,
    default: int | None = None,
    *,
    most: int | None = None,
    row_gram: Floats | None = None,
) -> Axes:
    """Return the principal axes of a matrix, without centring. Error messages call it `what`.

    Without `n_components`, they are all that it has, or at most `default`. `most` bounds its rank,
    and `row_gram` is as in `principal_axes`.
    """
    count = None if n_components is None else check_count("n_components", n_components)
    most, total = min(*matrix.shape, len(matrix) if most is None else most), squared_norm(matrix)
    if most == 0 or total <= rounding * most:
        raise InputError(f"{what} is zero in every variable, so it has no components.")
    ss, loadings = principal_axes(matrix, min(count or default or most, most), rounding, row_gram)
    check_enough(count, len(ss), what)
    return Axes(loadings, ss, total)


def check_enough(wanted: int | None, available: int, what: str) -> None:
    """Refuse a request for more components than there are."""
    if wanted and available < wanted:
        raise InputError(
            f"n_components={wanted} is too many: {what} has only {counted(available, 'component')}."
        )
