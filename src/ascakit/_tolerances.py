"""What counts as zero. These allow for floating-point error, and are no statistical constants.

Each is relative to the size of what was computed from. A length and its square need different
ones: least squares is good to a few ulps of a length, but a difference of squares only to a few
ulps of the squares.
"""

import numpy as np

ROUNDING = 64 * float(np.finfo(float).eps)
"""The error that a sum of products can have."""
