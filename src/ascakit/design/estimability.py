"""Linear functions of a model's parameters, and whether the data can estimate them.

A function is estimable if it is orthogonal to the null space of the model matrix (Searle 1971).
The null space holds the means of empty cells, what confounded terms share and, for a variable with
missing values, the directions that its observed rows do not determine.
"""

from dataclasses import dataclass

import numpy as np

from ascakit._linalg import row_squares
from ascakit._structured import Matrix
from ascakit._tolerances import IN_NULL_SPACE
from ascakit._types import Bools, Floats, Ints


def is_estimable(in_null_space: Floats, squared_length: Floats | float = 1.0) -> Bools:
    """Compare the squared length of functions' parts in the null space with that of the whole."""
    return np.asarray(in_null_space <= IN_NULL_SPACE * squared_length)


def comparable_sets(null_part: Floats) -> Ints:
    """Give functions with equal null parts one number: their differences are estimable."""
    # Almost any direction tells unequal rows apart.
    projections = null_part @ np.random.default_rng(0).standard_normal(null_part.shape[1])
    order = np.argsort(projections)
    steps = np.diff(projections[order], prepend=projections.min())
    return np.asarray(np.cumsum(~is_estimable(steps**2))[np.argsort(order)])


def largest_set(null_part: Floats) -> Bools:
    """Mark the largest set of functions with estimable differences, if it has two or more."""
    sets = comparable_sets(null_part)
    sizes = np.bincount(sets)
    return np.asarray((sets == sizes.argmax()) & (sizes.max() > 1))


@dataclass(frozen=True, eq=False)
class Estimands:
    """Some linear functions, such as marginal means.

    Attributes
    ----------
    estimator : ndarray
        Functions x a fit's coordinates. It is right for every estimable combination of them.
    null_part : ndarray
        Functions x any: their components in the null space of the model matrix.
    cause : str
        Why there is a null space, in words.
    """

    estimator: Matrix
    null_part: Floats
    cause: str = ""

    @property
    def estimable(self) -> Bools:
        """Marks the functions that the design can estimate."""
        return is_estimable(row_squares(self.null_part))

    def note(self, by_design: Bools, by_missing_values: Bools) -> str:
        """Explain the NaN in a result, given masks of what is not estimable for either cause."""
        causes = [self.cause] * bool(by_design.any())
        if (by_missing_values & ~by_design).any():
            causes.append("a variable has no values in a level or cell that the estimate needs.")
        return " ".join(f"NaN is not estimable: {cause}" for cause in causes)

    def combined(self, weights: Floats) -> "Estimands":
        """Return the combinations that are given as rows of weights."""
        largest = np.abs(weights).max(axis=1, keepdims=True)
        null_part = weights / np.where(largest > 0, largest, 1) @ self.null_part
        return Estimands(weights @ self.estimator, null_part, self.cause)
