"""Newton's method on the square roots of the covariances, for many variables in step.

In the roots a variance of zero is an ordinary smooth minimum, so no bounds are needed.
"""

import numpy as np

from ascakit._groups import spans
from ascakit._types import Bools, Floats, Ints
from ascakit.factorize.mixed.layout import LARGEST_RATIO, Solution
from ascakit.factorize.mixed.likelihood import Likelihood, Point
from ascakit.factorize.mixed.stacks import stack_first

_MOST_STEPS = 100
_MOST_HALVINGS = 20
_SETTLED = 1e-9  # the squared Newton decrement: twice the fall in deviance that a step promises
_STALLED = 1e-6  # the same, where rounding lets no step succeed
_NEAR = 1e-2  # the same, below which the Hessian is kept for another step
_RIVAL = 3.0  # a boundary whose deviance is within this of the best may hold a better optimum
_ZERO = 1e-4
_SHIFT = 1e-5  # of the finite differences that give the Hessian
_CENTRAL_SHIFT = 1e-4  # of the central differences, which are good to its square
_FLAT = 1e-6  # a curvature that those cannot tell from zero
_LARGEST_ROOT = 2 * LARGEST_RATIO**0.5


def _with_eigenvalues(vectors: Floats, values: Floats) -> Floats:
    return (vectors * values[:, None, :]) @ vectors.swapaxes(1, 2)


class Search:
    """Minimises one criterion. Parameters are variables x the roots' upper triangles.

    The likelihood is evaluated at no more than `chunk_size` points together.
    """

    def __init__(self, likelihood: Likelihood, chunk_size: int, *, reml: bool) -> None:
        self._likelihood, self._chunk_size, self._reml = likelihood, chunk_size, reml
        self._all = np.arange(len(likelihood))
        self._triangles = [np.triu_indices(term.width) for term in likelihood.columns.terms]
        self._places, size = [], 0
        for term, (rows, columns) in zip(likelihood.columns.terms, self._triangles, strict=True):
            places = np.empty((term.width, term.width), np.intp)
            places[rows, columns] = places[columns, rows] = size + np.arange(len(rows))
            self._places.append(places)
            size += len(rows)
        self._identity = np.concatenate([i == j for i, j in self._triangles]).astype(float)

    def solve(self) -> Solution:
        """Find every variable's optimum."""
        best = self._descend(self._start(), self._all)
        for places in self._places:
            self._try_other_side(places, *best)
        x = self._canonical(best[0], zero=_ZERO)
        roots, point = self._roots(x), self._at(x, self._all)
        # Effective dimensions always allow for the fixed effects.
        traces = (point if self._reml else self._at(x, self._all, reml=True)).traces
        dimensions = [np.einsum("ijv,vij->v", *pair) for pair in zip(traces, roots, strict=True)]
        return Solution(
            [root @ root for root in roots],
            [blups.T for blups in point.blups],
            np.column_stack(dimensions),
            point.coefficients.T,
            point.penalized_ss,
            point.log_determinant,
            best[2],
        )

    def coefficient_covariance(self, covariances: list[Floats]) -> tuple[Floats, Floats]:
        """Return the coefficients' covariance C at an optimum, and its standardised derivatives.

        Both are relative to the residual variance there. With that variance profiled out, and H
        the Hessian of the profiled deviance, the derivatives are ``H^(-1/2) dC/dx``, as variables
        x parameters x p x p. A direction in which the deviance is flat has none.
        """
        roots = [
            _with_eigenvalues(axes, np.sqrt(np.abs(v)))
            for v, axes in map(np.linalg.eigh, covariances)
        ]
        x = self._packed(roots)
        centre, steps = self._at(x, self._all), _CENTRAL_SHIFT * np.hypot(x, 1)
        hessian, derivatives = [], []
        for shift in np.eye(x.shape[1])[:, None] * steps:
            up, down = self._at(x + shift, self._all), self._at(x - shift, self._all)
            hessian.append((self._gradient(up) - self._gradient(down)) * steps / _CENTRAL_SHIFT)
            scaled = [point.coefficient_covariance * point.penalized_ss for point in (up, down)]
            derivatives.append(stack_first((scaled[0] - scaled[1]) / centre.penalized_ss))
        H = np.stack(hessian, axis=1) / (2 * _CENTRAL_SHIFT)
        values, axes = np.linalg.eigh((H + H.swapaxes(1, 2)) / 2)
        whitener = axes / np.sqrt(np.where(values > _FLAT, values, np.inf))[:, None]
        slopes = np.stack(derivatives, axis=1) / (2 * _CENTRAL_SHIFT)
        standardised = whitener.swapaxes(1, 2) @ slopes.reshape(*slopes.shape[:2], -1)
        return stack_first(centre.coefficient_covariance), standardised.reshape(slopes.shape)

    def _roots(self, x: Floats) -> list[Floats]:
        return [x[:, places] for places in self._places]

    def _packed(self, matrices: list[Floats]) -> Floats:
        return np.hstack([M[:, i, j] for M, (i, j) in zip(matrices, self._triangles, strict=True)])

    def _at(self, x: Floats, which: Ints, *, reml: bool = False) -> Point:
        roots = [x.T[places] for places in self._places]
        return self._likelihood.at(roots, which, reml=reml or self._reml)

    def _evaluate(self, x: Floats, which: Ints) -> tuple[Floats, Floats]:
        point = self._at(x, which)
        return point.deviance, self._gradient(point)

    def _gradient(self, point: Point) -> Floats:
        halves = [
            trace - quadratic
            for trace, quadratic in zip(point.traces, point.quadratics, strict=True)
        ]
        gradient = self._packed([(half + half.swapaxes(0, 1)).T for half in halves])
        return np.asarray(gradient * (2 - self._identity))

    def _canonical(self, x: Floats, zero: float = 0) -> Floats:
        """Choose the roots without negative eigenvalues, and drop those below `zero`."""
        roots = []
        for root in self._roots(x):
            values, vectors = np.linalg.eigh(root)
            values = np.minimum(np.abs(values), _LARGEST_ROOT)
            roots.append(_with_eigenvalues(vectors, np.where(values < zero, 0, values)))
        return self._packed(roots)

    def _start(self) -> Floats:
        """Scale each variance until its effects' sum of squares is about as expected."""
        x = np.tile(2 * self._identity, (len(self._all), 1))
        diagonal, which = np.flatnonzero(self._identity), self._all
        for _ in range(12):
            point = self._at(x[which], which)
            quadratics, traces = (
                np.hstack([M.diagonal() for M in part]) for part in (point.quadratics, point.traces)
            )
            factors = np.sqrt(np.abs(quadratics) / np.maximum(np.abs(traces), 1e-30))
            cells = np.ix_(which, diagonal)
            x[cells] = np.clip(x[cells] * factors, 0.1, _LARGEST_ROOT)
            which = which[factors.max(axis=1) > 1.2]
            if not len(which):
                break
        return x

    def _try_other_side(self, places: Ints, x: Floats, deviance: Floats, converged: Bools) -> None:
        """Search again where a term is weak: from inside if it is singular, else from zero."""
        values, vectors = np.linalg.eigh(self._canonical(x)[:, places])
        singular = values[:, 0] < 0.01
        values[:, 0] = 0.01
        start = x.copy()
        start[:, places] = _with_eigenvalues(vectors, values)
        weak = self._at(start, self._all).deviance < deviance + _RIVAL
        inside = _with_eigenvalues(vectors, np.maximum(values, 2))
        start[:, places] = np.where(singular[:, None, None], inside, start[:, places])
        which = np.flatnonzero(weak | ~converged)
        if len(which):
            minima, lowest, ended = self._descend(start[which], which, known=x[which])
            better = lowest < deviance[which] + np.where(converged[which] | ~ended, -1e-8, 1e-8)
            better &= ended | (lowest < deviance[which] - _STALLED)
            for current, new in zip((x, deviance, converged), (minima, lowest, ended), strict=True):
                current[which[better]] = new[better]

    def _descend(
        self, x: Floats, which: Ints, known: Floats | None = None
    ) -> tuple[Floats, Floats, Bools]:
        """Return minima, their deviances, and which were reached. Give up close to `known`."""
        deviance, gradient = self._evaluate(x, which)
        inverse, escape = np.zeros((*x.shape, x.shape[1])), np.zeros_like(x)
        converged, stale = np.zeros(len(x), bool), np.ones(len(x), bool)
        active = np.arange(len(x))
        for _ in range(_MOST_STEPS):
            if len(rows := active[stale[active]]):
                inverse[rows], escape[rows] = self._curvature(x[rows], gradient[rows], which[rows])
            step = escape[active] - (inverse[active] @ gradient[active, :, None])[..., 0]
            decrement = -(step * gradient[active]).sum(axis=1)
            convex = np.count_nonzero(escape[active], axis=1) == 0
            settled = convex & (decrement < _SETTLED)
            x[active[settled]] += step[settled]
            converged[active[settled]] = True
            going = ~settled
            if known is not None:
                distance = np.abs(np.abs(x[active] + step) - np.abs(known[active])).max(axis=1)
                going &= ~convex | (distance > 0.03) | (np.abs(step).max(axis=1) > 0.3)
            active, step, decrement = active[going], step[going], decrement[going]
            moved = self._line_search(x, deviance, gradient, step, active, which)
            converged[active[~moved]] = decrement[~moved] < _STALLED
            retry = ~moved & ~stale[active] & ~converged[active]
            stale[active] = ~stale[active] | (decrement > _NEAR) | ~convex[going]
            active = active[moved | retry]
            active = active[np.abs(x[active]).max(axis=1) < LARGEST_RATIO**0.5]
            if not len(active):
                break
            self._reflect(x, gradient, active[stale[active]], which)
        return x, deviance, converged

    def _reflect(self, x: Floats, gradient: Floats, rows: Ints, which: Ints) -> None:
        """Avoid roots with eigenvalues of both signs, which can stall where two cancel."""
        mixed = np.zeros(len(rows), bool)
        for root in self._roots(x[rows]):
            if root.shape[1] > 1:
                mixed |= np.linalg.eigvalsh(root)[:, 0] < -0.01
        if len(rows := rows[mixed]):
            x[rows] = self._canonical(x[rows])
            gradient[rows] = self._evaluate(x[rows], which[rows])[1]

    def _curvature(self, x: Floats, gradient: Floats, which: Ints) -> tuple[Floats, Floats]:
        """Return a positive inverse Hessian, and a step down any negative curvature."""
        scale, size = np.hypot(x, 1), x.shape[1]
        shifted = (x[:, None] + _SHIFT * np.eye(size) * scale[:, None]).reshape(-1, size)
        owners = which.repeat(size)
        parts = spans(len(owners), self._chunk_size)
        moved = np.vstack([self._evaluate(shifted[part], owners[part])[1] for part in parts])
        hessian = (moved.reshape(-1, size, size) - gradient[:, None]) * scale[:, None] / _SHIFT
        values, vectors = np.linalg.eigh((hessian + hessian.swapaxes(1, 2)) / 2)
        vectors = vectors * scale[:, :, None]
        slopes = (gradient[:, None] @ vectors)[:, 0]
        downhill = np.where(slopes[:, 0] > 0, -0.2, 0.2) * (values[:, 0] < -1e-4)
        # No step along an eigenvector is longer than the parameters themselves.
        values = np.maximum(np.abs(values), np.abs(slopes) + 1e-8)
        return _with_eigenvalues(vectors, 1 / values), vectors[:, :, 0] * downhill[:, None]

    def _line_search(
        self, x: Floats, deviance: Floats, gradient: Floats, step: Floats, rows: Ints, which: Ints
    ) -> Bools:
        """Move `rows` downhill in place, and tell which could be moved."""
        moved = np.zeros(len(rows), bool)
        for halvings in range(_MOST_HALVINGS):
            if not len(pending := np.flatnonzero(~moved)):
                break
            trial = x[rows[pending]] + step[pending] / 2**halvings
            lower, slope = self._evaluate(trial, which[rows[pending]])
            good = lower < deviance[rows[pending]]
            done = rows[pending[good]]
            x[done], deviance[done], gradient[done] = trial[good], lower[good], slope[good]
            moved[pending[good]] = True
        return moved
