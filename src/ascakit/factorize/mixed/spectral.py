"""One variance component and complete data: a search in the variance ratio alone.

With M the projection off the fixed effects, the eigenvectors of Z'MZ make the likelihood a sum
over its distinct eigenvalues. Every local optimum is bracketed on a grid and then refined.
"""

import numpy as np

from ascakit._groups import indicator
from ascakit._linalg import row_squares
from ascakit._types import Bools, Floats
from ascakit.factorize.mixed.layout import LARGEST_RATIO, Solution, Term

MOST_LEVELS = 500  # the eigendecomposition is cubic in the levels
_GRID = np.append(0, np.geomspace(1e-3, 10 * LARGEST_RATIO, 91))
_MOST_STEPS = 60
_LEAST_DIFFERENCE = 1e-2  # a smaller share of a sum of squares is not taken as a difference


def _distinct(values: Floats) -> tuple[Floats, Floats]:
    """Return the distinct ones of sorted values, and the values x distinct indicator."""
    members = indicator(np.append(False, values[1:] - values[:-1] > 1e-12 * values[1:]).cumsum())
    return values @ members / members.sum(axis=0), members


class Spectral:
    """The factorisations that all variables share."""

    def __init__(self, basis: Floats, term: Term) -> None:
        Z = term.matrix()
        self._fixed_inverse = np.linalg.inv(basis.T @ basis)
        crossed = basis.T @ Z
        self._overlap = self._fixed_inverse @ crossed
        sizes = np.bincount(term.codes, term.columns[:, 0] ** 2, term.n_levels)
        values, vectors = np.linalg.eigh(np.diag(sizes) - crossed.T @ self._overlap)
        positive = values > 1e-12 * sizes.max()
        self._values, self._vectors = values[positive], vectors[:, positive]
        self._directions = (Z - basis @ self._overlap) @ (self._vectors / np.sqrt(self._values))
        self._distinct, self._members = _distinct(self._values)
        self._sizes = _distinct(np.sort(sizes))

    def solve(self, residuals: Floats, *, reml: bool) -> Solution:
        """Fit least-squares residuals, given as variables x samples."""
        n_fixed = len(self._overlap)
        scores = residuals @ self._directions
        between, total = scores**2 @ self._members, row_squares(residuals)
        within = total - row_squares(scores)
        if (cancelled := within < _LEAST_DIFFERENCE * total).any():
            fitted = scores[cancelled] @ self._directions.T
            within[cancelled] = row_squares(residuals[cancelled] - fitted)
        spectrum = (self._distinct, self._members) if reml else self._sizes
        profile = _Profile(self._distinct, *spectrum, residuals.shape[1] - reml * n_fixed)
        ratio, converged = profile.minimize(between, within)

        shrunk = ratio[:, None] / (1 + ratio[:, None] * self._values)
        blups = (scores * shrunk * np.sqrt(self._values)) @ self._vectors.T
        ss, log_determinant = profile.evaluate(ratio, between, within)
        return Solution(
            [ratio[:, None, None]],
            [blups[:, :, None]],
            (shrunk @ self._values)[:, None],
            -blups @ self._overlap.T,
            ss,
            log_determinant - reml * np.linalg.slogdet(self._fixed_inverse)[1],
            converged,
        )


class _Profile:
    """The deviance as a function of the ratio of the two variances."""

    def __init__(self, values: Floats, sizes: Floats, members: Floats, df: int) -> None:
        self._values, self._sizes, self._df = values, sizes, df
        self._counts = members.sum(axis=0)

    def evaluate(self, ratio: Floats, between: Floats, within: Floats) -> tuple[Floats, Floats]:
        """Return the penalised sum of squares and the log determinant.

        For the ratio r they are ``within + sum(between / (1 + r values))`` and
        ``sum(log(1 + r sizes))``.
        """
        ss = within + (between / (1 + ratio[:, None] * self._values)).sum(axis=1)
        return ss, np.log1p(ratio[:, None] * self._sizes) @ self._counts

    def minimize(self, between: Floats, within: Floats) -> tuple[Floats, Bools]:
        """Return each variable's best ratio, and whether the search ended."""
        weights = 1 / (1 + np.outer(self._values, _GRID))
        trace = (self._counts * self._sizes) @ (1 / (1 + np.outer(self._sizes, _GRID)))
        # The deviance's slope, times the penalised sum of squares, is linear in the parts of that.
        of_between = weights * (trace - self._df * self._values[:, None] * weights)
        slopes = np.column_stack([within, between]) @ np.vstack([trace, of_between])
        rising = slopes >= 0
        owners, cells = np.divmod(np.flatnonzero(~rising[:, :-1] & rising[:, 1:]), len(_GRID) - 1)
        low, high, before = _GRID[cells], _GRID[cells + 1], slopes[owners, cells]
        secant = low + (high - low) * before / (before - slopes[owners, cells + 1])
        roots, ended = self._refine(secant, low, high, between[owners], within[owners])
        converged = np.ones(len(within), bool)
        converged[owners[~ended]] = False

        at_zero = np.flatnonzero(rising[:, 0])
        unbounded = np.flatnonzero(~rising.any(axis=1) | (within < 1 / LARGEST_RATIO**2))
        owners = np.concatenate([at_zero, owners, unbounded])
        ratios = np.concatenate([np.zeros(len(at_zero)), roots, np.full(len(unbounded), _GRID[-1])])
        ss, log_determinant = self.evaluate(ratios, between[owners], within[owners])
        order = np.lexsort((log_determinant + self._df * np.log(ss), owners))
        return ratios[order[np.searchsorted(owners[order], np.arange(len(within)))]], converged

    def _refine(
        self, ratio: Floats, low: Floats, high: Floats, between: Floats, within: Floats
    ) -> tuple[Floats, Bools]:
        """Take Newton steps, and halve the bracket where one would leave it."""
        # With the variables last, NumPy loops along them and not along a few eigenvalues.
        values, sizes, between = self._values[:, None], self._sizes[:, None], between.T.copy()
        for _ in range(_MOST_STEPS):
            weights = 1 / (1 + ratio * values)
            summands = weights * between
            ss = within + summands.sum(axis=0)
            summands *= weights
            quadratic = self._values @ summands / ss
            bend = self._values**2 @ (summands * weights) / ss
            traces = sizes / (1 + ratio * sizes)
            slope = self._counts @ traces - self._df * quadratic
            curvature = self._df * (2 * bend - quadratic**2) - self._counts @ traces**2
            low, high = np.where(slope < 0, ratio, low), np.where(slope < 0, high, ratio)
            newton = ratio - slope / np.maximum(curvature, 1e-100)
            following = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
            ended = np.abs(following - ratio) < 1e-8 * (ratio + 1e-3)
            ratio = following
            if ended.all():
                break
        return ratio, ended
