"""A coding that gives each level of a term an effect of its own, under a few constraints."""

from ascakit._linalg import complement
from ascakit._structured import Matrix, Structured
from ascakit._types import Ints


class LevelCoding(Structured):
    """Such a coding of many levels. It keeps what a `Space` needs to absorb them.

    The model's other terms must span the constraints, so that it fits the mean of every level.

    Attributes
    ----------
    level : ndarray
        The level of each row.
    constraints : ndarray
        Levels x any, orthonormal: what the levels' effects are orthogonal to.
    """

    def __init__(self, rows: Structured, level: Ints, constraints: Matrix) -> None:
        super().__init__(rows.sparse, rows.left, rows.right)
        self.level, self.constraints = level, constraints


def level_coding(level: Ints, constraints: Matrix) -> Matrix:
    """Code the levels of some rows by all contrasts that are orthogonal to the constraints."""
    rows = complement(constraints)[level]
    if not isinstance(rows, Structured):
        return rows
    return LevelCoding(rows, level, constraints)


def coding_rows(coding: Matrix, rows: Ints) -> Matrix:
    """Take rows of any coding, among which all of its levels remain."""
    if isinstance(coding, LevelCoding):
        return level_coding(coding.level[rows], coding.constraints)
    return coding[rows]
