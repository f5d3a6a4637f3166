"""The minima of many convex functions of one number, found at once."""

from collections.abc import Callable

import numpy as np

from ascakit._types import Floats, Ints

Loss = Callable[[Floats], Floats]

_GOLDEN = (np.sqrt(5) - 1) / 2
_SECTIONS, _PARABOLAS = 32, 5
_REACHES = (0.2, 0.01, 0.01)
_PRECISION = 2e-6
_STALLED = 1e-14


def _by_sections(loss: Loss, count: int, bound: float) -> Floats:
    near, far = np.full(count, -bound), np.full(count, bound)
    best = near + _GOLDEN * (far - near)
    least = loss(best)
    for _ in range(_SECTIONS):
        trial = near + _GOLDEN * (best - near)
        value = loss(trial)
        better = value < least
        near, far = np.where(better, near, far), np.where(better, best, trial)
        best, least = np.where(better, trial, best), np.where(better, value, least)
    return np.asarray(best)


def _by_parabolas(loss: Loss, start: Floats, reach: float, bound: float) -> tuple[Floats, Floats]:
    """Go again and again to the vertex of the parabola through the last three points."""
    a, b, c = start - reach, start + reach, start
    at_a, at_b, at_c = loss(a), loss(b), loss(c)
    for _ in range(_PARABOLAS):
        slope = (at_c - at_b) / (c - b)
        bend = (slope - (at_b - at_a) / (b - a)) / (c - a)
        vertex = np.clip((b + c - slope / bend) / 2, -bound, bound)
        # Points that have met give no parabola, and stay where they are.
        vertex = np.where((bend > 0) & (np.abs(c - b) > _PRECISION), vertex, c)
        a, b, c, at_a, at_b, at_c = b, c, vertex, at_b, at_c, loss(vertex)
    return c, at_c


def minimise(losses: Callable[[Ints], Loss], start: Floats, bound: float) -> Floats:
    """Find minima between ``-bound`` and ``bound``. `losses` picks some of the functions.

    Parabolas are quick but may stray. A point with no lower neighbour is the minimum of a convex
    function, and golden sections find the others.
    """
    best, astray = start.copy(), np.arange(len(start))
    with np.errstate(all="ignore"):
        for reach in _REACHES:
            loss = losses(astray)
            found, least = _by_parabolas(loss, best[astray], reach, bound)
            beside = (np.clip(found + step, -bound, bound) for step in (-_PRECISION, _PRECISION))
            best[astray] = found
            astray = astray[~(np.minimum(*map(loss, beside)) - least >= -_STALLED)]
            if not len(astray):
                return best
        best[astray] = _by_sections(losses(astray), len(astray), bound)
    return best
