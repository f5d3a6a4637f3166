"""What counts as zero, or as equal. These allow for floating-point error and for nothing else.

Each is relative to the size of what was computed from. Statistical constants, cache sizes and the
stopping rules of solvers are kept beside the code that they belong to.
"""

import numpy as np

FEW_ULPS = 8 * float(np.finfo(float).eps)
"""The error of a few operations on a value."""

ROUNDING = 8 * FEW_ULPS
"""The error of a sum of products, such as a least-squares fit."""

CANCELLATION = 1e-13
"""What is left of the difference of two equal sums."""

SAME_VALUE = 1e-12
"""Two values, or distances, that differ by less are tied."""

SAME_STATISTIC = 1e-11
"""A null draw that is this close to the observed statistic ties with it."""

ZERO_SS = CANCELLATION**2
"""The share of a sum of squares that least squares and an SVD can leave in a part that is zero."""

ZERO_SS_AFTER_STEPS = SAME_VALUE**2
"""The same, after many steps: an iterative fit, or a reduction to units."""

GRAM_RESOLUTION = 1e-10
"""Inner products square the condition number, and blur an eigenvalue or entry that is smaller."""

NEGLIGIBLE = 1e-9
"""A leverage, weight or eigenvalue that lies between 0 and 1 by design is taken as 0 below this."""

RANK_TOLERANCE = 1e-7
"""A singular value of columns of length 1 that is smaller does not count to their rank."""

OUTSIDE_SPAN = RANK_TOLERANCE**2
"""A vector lies in a subspace if no more than this share of its squared length is outside."""

IN_NULL_SPACE = 1e-12
"""A function with a larger share of its squared length in the null space is not estimable.

Rounding leaves about 1e-28 there, and a real part is about 1 / samples.
"""
