"""One eigenvector of each of many matrices that differ only in their first row and column."""

import numpy as np

from ascakit._types import Floats

# An eigenvalue is found by the log of its odds between two poles, to nine digits.
_WIDEST_LOG_ODDS, _HALVINGS = 128.0, 38
_TINY = 1e-20


def arrowhead_vectors(corner: Floats, border: Floats, diagonal: Floats, number: int) -> Floats:
    """Return the eigenvectors of ``[[corner, border'], [border, diag(diagonal)]]`` as columns.

    `corner` has a value for each matrix, and `border` a column. No matrix has an eigenvalue below
    zero, and `diagonal` falls. `number` counts from 0, the largest eigenvalue. That lies between
    two entries of the diagonal, where it solves the secular equation (Golub 1973).
    """
    if not len(diagonal):
        return np.ones((1, len(corner)))
    size = np.maximum(corner, 0) + diagonal.sum() + np.finfo(float).tiny
    # A zero would hide an eigenvalue in its pole.
    border = np.where(border == 0, _TINY, border / size)
    corner, poles, squares = corner / size, diagonal[:, None] / size, np.square(border)
    low = poles[number] if number < len(poles) else 0.0
    high = poles[number - 1] if number else 2.0
    # Measuring from the nearer end keeps the digits of an eigenvalue that is close to a pole.
    ends = np.vstack([high - poles[:number], low - poles[number:]])
    width, distances = np.maximum(high - low, _TINY), np.empty_like(border)
    log_odds = np.zeros_like(corner)
    for step in _WIDEST_LOG_ODDS / 2 ** np.arange(1, _HALVINGS + 1):
        odds = np.exp(log_odds)
        below_high = width / (1 + odds)
        above_low = below_high * odds
        np.subtract(ends[:number], below_high, out=distances[:number])
        np.add(ends[number:], above_low, out=distances[number:])
        excess = low + above_low - corner - (squares / distances).sum(axis=0)
        log_odds -= np.copysign(step, excess)
    vectors = np.vstack([np.ones_like(corner), border / distances])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=0))
