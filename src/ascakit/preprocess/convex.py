"""The minima of many convex functions of one number, found at once."""

from collections.abc import Callable

import numpy as np

from ascakit._types import Floats, Ints

Loss = Callable[[Floats], Floats]

_GOLDEN = (np.sqrt(5) - 1) / 2
_GOLDEN_STEPS, _PARABOLIC_STEPS = 32, 5
_HALF_WIDTHS = (0.2, 0.01, 0.01)
_PRECISION = 2e-6
_LOSS_TOLERANCE = 1e-14


def _golden_section_search(loss: Loss, count: int, bound: float) -> Floats:
    near, far = np.full(count, -bound), np.full(count, bound)
    best = near + _GOLDEN * (far - near)
    least = loss(best)
    for _ in range(_GOLDEN_STEPS):
        trial = near + _GOLDEN * (best - near)
        value = loss(trial)
        better = value < least
        near, far = np.where(better, near, far), np.where(better, best, trial)
        best, least = np.where(better, trial, best), np.where(better, value, least)
    return np.asarray(best)


def _parabolic_search(
    loss: Loss, start: Floats, step: float, bound: float
) -> tuple[Floats, Floats]:
    """Do successive parabolic interpolation. Return the last points and their losses."""
    a, b, c = start - step, start + step, start
    f_a, f_b, f_c = loss(a), loss(b), loss(c)
    for _ in range(_PARABOLIC_STEPS):
        slope = (f_c - f_b) / (c - b)
        curvature = (slope - (f_b - f_a) / (b - a)) / (c - a)
        vertex = np.clip((b + c - slope / curvature) / 2, -bound, bound)
        # Points that have met give no parabola, and stay where they are.
        vertex = np.where((curvature > 0) & (np.abs(c - b) > _PRECISION), vertex, c)
        a, b, c, f_a, f_b, f_c = b, c, vertex, f_b, f_c, loss(vertex)
    return c, f_c


def minimise(losses: Callable[[Ints], Loss], start: Floats, bound: float) -> Floats:
    """Find minima between ``-bound`` and ``bound``. `losses` picks some of the functions.

    Parabolic interpolation is quick but may not converge. A point with no lower neighbour is the
    minimum of a convex function, and golden-section search finds the others.
    """
    best, pending = start.copy(), np.arange(len(start))
    with np.errstate(all="ignore"):
        for half_width in _HALF_WIDTHS:
            loss = losses(pending)
            vertex, least = _parabolic_search(loss, best[pending], half_width, bound)
            neighbours = (np.clip(vertex + h, -bound, bound) for h in (-_PRECISION, _PRECISION))
            best[pending] = vertex
            pending = pending[~(np.minimum(*map(loss, neighbours)) - least >= -_LOSS_TOLERANCE)]
            if not len(pending):
                return best
        best[pending] = _golden_section_search(losses(pending), len(pending), bound)
    return best
