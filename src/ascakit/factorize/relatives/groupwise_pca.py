"""Group-wise PCA: each component loads on one of some given groups of variables."""

from collections.abc import Iterator

import numpy as np

from ascakit._linalg import squared_norm, without
from ascakit._types import Floats, Ints
from ascakit.factorize.svd import signs

_NOTHING_NEW = 1e-10


def _best_group(core: Floats, used: Floats, groups: list[Ints]) -> tuple[float, Ints, Floats]:
    """Return the most that one group's leading axis adds to the `used` axes, and both."""
    best = 0.0, groups[0], np.zeros(len(groups[0]))
    for group in groups:
        _, singular, right = np.linalg.svd(core[:, group], full_matrices=False)
        new = 1 - squared_norm(right[0] @ used[group])
        if new > _NOTHING_NEW and (ss := singular[0] ** 2 / new) > best[0]:
            best = ss, group, right[0]
    return best


def groupwise_components(
    core: Floats, groups: list[Ints], count: int, rounding: float
) -> Iterator[tuple[float, Ints, Floats, Floats]]:
    """Yield each component's sum of squares, group, loading, and the weights of its scores."""
    used = np.empty((core.shape[1], 0))
    for _ in range(count):
        ss, group, axis = _best_group(core, used, groups)
        if ss <= rounding:
            return
        loading = np.zeros(core.shape[1])
        loading[group] = axis * signs(axis[:, None])
        weights = without(used, loading)
        direction = weights / np.linalg.norm(weights)
        core = core - np.outer(core @ direction, direction)
        used = np.column_stack([used, direction])
        yield ss, group, loading, weights
