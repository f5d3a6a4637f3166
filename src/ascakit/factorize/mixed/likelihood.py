"""The profiled deviance of any mixed model and its gradient, from sums within levels.

Up to a constant, the deviance is ``log_determinant + df * log(penalized_ss)``, as in lme4.

The random terms with the most effects are eliminated level by level (`nesting.py`). That leaves
one small dense system for each variable, in the other terms' effects and the fixed ones. The
parameters are the entries of the symmetric square root of each term's covariance, relative to the
residual's. Variables lie along the last axis.
"""

from functools import cached_property

import numpy as np

from ascakit._linalg import row_squares
from ascakit._types import Floats, Ints
from ascakit.factorize.mixed.level_sums import ByLevel, OtherColumns
from ascakit.factorize.mixed.stacks import invert, invert_definite, times


def _applied(matrices: Floats, vectors: Floats) -> Floats:
    return times(matrices, vectors[:, None])[:, 0]


def _in_order(by_term: dict[int, Floats]) -> list[Floats]:
    return [by_term[index] for index in sorted(by_term)]


class Point:
    """The model of some variables, each at its own roots.

    For each term, `traces` is the sum over levels of Z'PZ times the root, and `quadratics` the same
    for Z'Pyy'PZ over the residual variance. The gradient of the deviance is twice their difference.
    P is the precision matrix adjusted for the fixed effects, except in the traces of ML.
    """

    def __init__(
        self,
        columns: OtherColumns,
        sums: ByLevel,
        data: list[Floats],
        roots: list[Floats],
        *,
        reml: bool,
    ) -> None:
        self._columns, self._sums, self._roots = columns, sums, roots
        (self._zy, cy, yy), self._root, k = data, columns.joint.root(roots), columns.n_random
        G = times(self._root, self._root)[:, :, None]
        identity = np.eye(len(G))[..., None, None]
        self._damping, level_determinants = invert(identity + times(sums.zz, G))
        self._counts = np.bincount(sums.kind).astype(float)
        gain = times(G, self._damping)
        gained = _applied(gain.take(sums.kind, 2), self._zy)
        self._S, self._s = sums.cc - sums.absorbed(gain), cy - sums.onto_columns(gained)

        self._TS = self._scaled(self._S)
        system = self._scaled_columns(self._TS)
        system[np.arange(k), np.arange(k)] += 1
        inverse, determinant = invert_definite(system)
        right = self._scaled(self._s)
        self._solved = _applied(inverse, right)
        # One step of iterative refinement, which large variances need.
        self._solved += _applied(inverse, right - _applied(system, self._solved))
        self._effects = self._scaled(self._solved)
        self.coefficients, self.coefficient_covariance = self._effects[k:], inverse[k:, k:]
        if not reml:
            inverse = np.zeros_like(inverse)
            inverse[:k, :k], determinant = invert_definite(system[:k, :k])
        self._inverse, self._df = inverse, sums.n - reml * columns.n_fixed

        ss = yy - np.einsum("ilv,ilv->v", self._zy, gained) - (self._s * self._effects).sum(axis=0)
        self.penalized_ss: Floats = np.maximum(ss, 1e-30)
        self.log_determinant: Floats = determinant + self._counts @ level_determinants
        self.deviance: Floats = self.log_determinant + self._df * np.log(self.penalized_ss)

    def _by_level(self, index: int, rows: Floats) -> Floats:
        """View the rows of a term outside the joint one as width x levels x the other axes."""
        of_term = rows[self._columns.places[index]]
        return of_term.reshape(-1, len(self._roots[index]), *rows.shape[1:]).swapaxes(0, 1)

    def _scaled(self, rows: Floats) -> Floats:
        """Multiply each level's rows by its term's root, and leave the fixed effects' rows."""
        scaled = rows.copy(order="K") if self._columns.places else rows
        for index in self._columns.places:
            source, target = (self._by_level(index, part) for part in (rows, scaled))
            np.einsum("ijv,j...v->i...v", self._roots[index], source, out=target)
        return scaled

    def _scaled_columns(self, matrices: Floats) -> Floats:
        return self._scaled(matrices.swapaxes(0, 1)).swapaxes(0, 1)

    @cached_property
    def traces(self) -> list[Floats]:
        """For each term, width x width x variables."""
        sums, damping = self._sums, self._damping
        explained = sums.explained(self._scaled_columns(self._scaled(self._inverse)))
        left = self._counts[:, None] * sums.zz - times(explained, damping.swapaxes(0, 1))
        joint = times(times(damping, left).sum(axis=2), self._root)
        traces = self._columns.joint.diagonal_sums(joint)
        for index in self._columns.places:
            factors = (self._by_level(index, M) for M in (self._TS.swapaxes(0, 1), self._inverse))
            traces[index] = np.einsum("ilmv,jlmv->ijv", *factors)
        return _in_order(traces)

    @cached_property
    def _scores(self) -> tuple[Floats, Floats]:
        """The joint term's Z'Py and that times the root, as width x levels x variables."""
        left = self._zy - self._sums.onto_levels(self._effects)
        scores = _applied(self._damping.take(self._sums.kind, 2), left)
        return scores, _applied(self._root[:, :, None], scores)

    @property
    def quadratics(self) -> list[Floats]:
        """For each term, width x width x variables."""
        sums = self._columns.joint.diagonal_sums(np.einsum("ilv,jlv->ijv", *self._scores))
        others = self._s - _applied(self._S, self._effects) if self._columns.places else self._s
        for index in self._columns.places:
            factors = (self._by_level(index, rows) for rows in (others, self._solved))
            sums[index] = np.einsum("ilv,jlv->ijv", *factors)
        return [self._df / self.penalized_ss * part for part in _in_order(sums)]

    @property
    def blups(self) -> list[Floats]:
        """For each term, width x levels x variables."""
        joint = self._columns.joint.split(_applied(self._root[:, :, None], self._scores[1]))
        others = {index: self._by_level(index, self._effects) for index in self._columns.places}
        return _in_order(joint | others)


class Likelihood:
    """The cross-products of some variables, given as variables x samples."""

    def __init__(self, columns: OtherColumns, residuals: Floats, observed: Floats) -> None:
        self.columns = columns
        self._sums = columns.complete if observed.all() else columns.over(observed)
        zy = columns.eliminated.sums(residuals.T).swapaxes(0, 1).copy()
        self._data = zy, columns.matrix.T @ residuals.T, row_squares(residuals)

    def __len__(self) -> int:
        return len(self._data[-1])

    def at(self, roots: list[Floats], which: Ints, *, reml: bool) -> Point:
        """Evaluate the variables `which`, each at its own roots."""
        data = [part.take(which, -1) for part in self._data]
        return Point(self.columns, self._sums.take(which), data, roots, reml=reml)
