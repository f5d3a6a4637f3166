"""Threshold-free cluster enhancement along a line, summed exactly (Smith & Nichols 2009).

A point's score is ``integral from 0 to t of sqrt(extent(h)) h² dh``, where the extent is the length
of the run of points at least as high as h that holds it. That run is constant between the point's
own height and the higher of the run's two outer neighbours, its parent. So each point adds one
piece to the score of its parent.
"""

import numpy as np

from ascakit._types import Floats, Ints


def _nearest_lower(heights: Floats, longest: int) -> tuple[Ints, Ints]:
    """Find each point's nearest lower one to the left and to the right, by halving steps.

    The runs are at most `longest`, and lie between points that are lower than all others.
    """
    minima = [heights]  # the k-th holds the least of the 2^k points that end at each place
    for step in 2 ** np.arange(longest.bit_length() - 1):
        minima.append(minima[-1].copy())
        np.minimum(minima[-2][step:], minima[-2][:-step], out=minima[-1][step:])
    left, right = np.arange(len(heights)) - 1, np.arange(len(heights))
    for k in reversed(range(len(minima))):
        left -= (minima[k].take(left, mode="clip") >= heights) * (1 << k)
        right += (minima[k].take(right + (1 << k), mode="clip") >= heights) * (1 << k)
    return left, right + 1


def tfce(t: Floats, starts: Ints) -> Floats:
    """Score each row of statistics that are not negative. No run crosses the `starts` of bands."""
    n_rows, width = t.shape
    places = np.arange(width) + np.searchsorted(starts, np.arange(width), side="right")
    padded = np.full((n_rows, width + len(starts) + 1), -1.0)
    padded[:, places] = t
    heights = padded.ravel()
    left, right = _nearest_lower(heights, int(np.diff(starts, append=width).max()))
    edges = heights < 0
    left[edges], right[edges] = 0, 0
    parent = np.where(heights[left] > heights[right], left, right)
    cubes = np.maximum(heights, 0) ** 3 / 3
    scores = np.sqrt(np.abs(right - left - 1)) * (cubes - cubes[parent])
    while parent.any():  # each pass doubles the number of ancestors that have been added
        scores += scores[parent]
        parent = parent[parent]
    return np.asarray(scores.reshape(padded.shape)[:, places])
