"""PARAFAC of a small array, on tensorly, and the checks of its solution."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ascakit._extras import require
from ascakit._linalg import RANK_TOLERANCE, squared_norm
from ascakit._progress import Progress, ProgressOption
from ascakit._types import Floats
from ascakit.factorize.svd import principal_axes, signs

_TRIAL_STEPS, _MOST_STEPS = 60, 2000
_TOLERANCE = 1e-12
# Keeps the normal equations solvable where the array has fewer components than are asked for.
_RIDGE = 1e-13


def _along_modes(array: Floats, matrices: list[Floats]) -> Floats:
    """Multiply each mode by a matrix, whose rows run along that mode."""
    return reduce(lambda left, right: np.tensordot(left, right, (0, 0)), matrices, array)


def _mode_basis(array: Floats, mode: int) -> Floats:
    unfolded = np.moveaxis(array, mode, -1).reshape(-1, array.shape[mode])
    rounding = RANK_TOLERANCE**2 * squared_norm(array)
    return principal_axes(unfolded, min(unfolded.shape), rounding)[1]


@dataclass(frozen=True, eq=False)
class Compressed:
    """An array in orthonormal bases of its modes, which changes no least-squares fit."""

    core: Floats
    bases: list[Floats]

    @classmethod
    def of(cls, array: Floats) -> "Compressed":
        """Compress the last mode, the variables, first: the others then cost little."""
        last = _mode_basis(array, array.ndim - 1)
        small = array @ last
        bases = [_mode_basis(small, mode) for mode in range(array.ndim - 1)]
        return cls(_along_modes(small, [*bases, np.eye(last.shape[1])]), [*bases, last])

    @property
    def most_components(self) -> int:
        """A number of components that is sure to fit the array exactly."""
        return int(self.core.size // max(self.core.shape))

    @property
    def is_matrix(self) -> bool:
        """Whether at most two modes have more than one direction, which makes PARAFAC a PCA."""
        return sum(size > 1 for size in self.core.shape) <= 2


def _by_svd(core: Floats, count: int) -> list[Floats]:
    first, second = sorted(np.argsort(core.shape, kind="stable")[-2:])
    left, singular, right = np.linalg.svd(core.reshape(core.shape[first], core.shape[second]))
    factors = [np.ones((1, count)) for _ in core.shape]
    factors[first], factors[second] = left[:, :count] * singular[:count], right[:count].T
    return factors


def _by_least_squares(
    core: Floats, starts: list[list[Floats]], progress: ProgressOption
) -> tuple[list[Floats], bool]:
    """Run every start for a while, then the best one until it converges."""
    tensorly = require("tensorly", package="tensorly", extra="tensorly")
    size, count = np.sqrt(squared_norm(core)), starts[0][0].shape[1]

    def improve(factors: list[Floats], steps: int) -> tuple[list[Floats], list[float]]:
        with tensorly.backend_context("numpy", local_threadsafe=True):
            (_, factors), errors = tensorly.decomposition.parafac(
                core / size,
                count,
                n_iter_max=steps,
                init=(np.ones(count), factors),
                tol=_TOLERANCE,
                l2_reg=_RIDGE,
                return_errors=True,
            )
        return factors, errors

    trials = []
    with Progress(len(starts), "Starts", progress) as bar:
        for start in starts:
            trials.append(improve(start, _TRIAL_STEPS))
            bar.advance()
    factors, errors = improve(min(trials, key=lambda trial: trial[1][-1])[0], _MOST_STEPS)
    converged = len(errors) < _MOST_STEPS or errors[-1] < 10 * RANK_TOLERANCE
    return [size * factors[0], *factors[1:]], bool(converged)


def fit_parafac(
    array: Compressed, starts: list[list[Floats]], progress: ProgressOption
) -> tuple[list[Floats], bool]:
    """Return a levels x components matrix for each mode, and whether the fit converged.

    A start has such matrices for the core. The first mode carries the sizes, in falling order.
    The others' columns have unit length, and their largest entries are positive.
    """
    if array.is_matrix:
        factors, converged = _by_svd(array.core, starts[0][0].shape[1]), True
    else:
        factors, converged = _by_least_squares(array.core, starts, progress)
    first, *others = (basis @ factor for basis, factor in zip(array.bases, factors, strict=True))
    scales = [np.linalg.norm(mode, axis=0) * signs(mode) for mode in others]
    modes = [first * np.prod(scales, axis=0), *map(np.divide, others, scales)]
    order = np.argsort(-np.linalg.norm(modes[0], axis=0), kind="stable")
    return [mode[:, order] for mode in modes], converged


def core_consistency(array: Floats, modes: list[Floats]) -> float:
    """Return 100 (1 - |G - I|² / R) for the least-squares core G; NaN if G is not determined.

    G depends on which modes carry a component's size, so each is given an equal part of it.
    """
    count = modes[0].shape[1]
    if any(np.linalg.matrix_rank(_unit(mode), tol=RANK_TOLERANCE) < count for mode in modes):
        return np.nan
    part = np.prod([np.linalg.norm(mode, axis=0) ** (1 / len(modes)) for mode in modes], axis=0)
    core = _along_modes(array, [np.asarray(np.linalg.pinv(_unit(mode))).T / part for mode in modes])
    core[(np.arange(count),) * array.ndim] -= 1
    return float(100 * (1 - squared_norm(core) / count))


def _unit(mode: Floats) -> Floats:
    return np.asarray(mode / np.linalg.norm(mode, axis=0))


def least_congruence(modes: list[Floats]) -> float:
    """Return the lowest cosine between two components' arrays. Near -1 they cancel."""
    return float(np.prod([unit.T @ unit for unit in map(_unit, modes)], axis=0).min())
