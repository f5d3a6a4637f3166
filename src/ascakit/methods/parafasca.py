"""PARAFASCA: a multilinear model of an interaction."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_count, counted, listing
from ascakit._extras import require
from ascakit._groups import group_means
from ascakit._linalg import column_squares, squared_norm
from ascakit._progress import Progress, ProgressOption
from ascakit._result import Section
from ascakit._structured import dense
from ascakit._tolerances import OUTSIDE_SPAN, RANK_TOLERANCE
from ascakit._types import Floats, Ints, Seed
from ascakit.design.summary import levels_of
from ascakit.design.variables import Variable
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Projected, component_fields
from ascakit.factorize.effects import Effect
from ascakit.factorize.svd import check_enough, principal_axes, signs
from ascakit.inference.resampling.draws import fixed_seed
from ascakit.methods.shared_steps import (
    check_estimable,
    model_terms,
    rounding_ss,
    term_fields,
    with_error,
)

_STEPS_PER_START, _MOST_STEPS = 60, 2000
_TOLERANCE = 1e-12
# Keeps the normal equations solvable where the array has fewer components than are asked for.
_RIDGE = 1e-13
_CANCELLING = -0.8


def _along_modes(array: Floats, matrices: list[Floats]) -> Floats:
    """Multiply each mode by a matrix, whose rows run along that mode."""
    return reduce(lambda left, right: np.tensordot(left, right, (0, 0)), matrices, array)


def _mode_basis(array: Floats, mode: int) -> Floats:
    unfolded = np.moveaxis(array, mode, -1).reshape(-1, array.shape[mode])
    rounding = OUTSIDE_SPAN * squared_norm(array)
    return principal_axes(unfolded, min(unfolded.shape), rounding)[1]


@dataclass(frozen=True, eq=False)
class _Compressed:
    """An array in orthonormal bases of its modes, which changes no least-squares fit."""

    core: Floats
    bases: list[Floats]

    @classmethod
    def of(cls, array: Floats) -> "_Compressed":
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
            trials.append(improve(start, _STEPS_PER_START))
            bar.advance()
    factors, errors = improve(min(trials, key=lambda trial: trial[1][-1])[0], _MOST_STEPS)
    converged = len(errors) < _MOST_STEPS or errors[-1] < 10 * RANK_TOLERANCE
    return [size * factors[0], *factors[1:]], bool(converged)


def _fit_parafac(
    array: _Compressed, starts: list[list[Floats]], progress: ProgressOption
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
    """Return the lowest Tucker congruence of two components. Near -1 they are degenerate."""
    return float(np.prod([unit.T @ unit for unit in map(_unit, modes)], axis=0).min())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Parafasca(Projected):
    """An effect as a sum of products: a profile for each factor, times a loading vector.

    It has the attributes of :class:`Components`, and these. A sample's `scores` are the product
    of its levels' entries in `modes`. Components overlap, so their shares need not add up to
    `fit`.

    Attributes
    ----------
    modes : dict of DataFrame
        For each factor, levels x components. The first carries the components' sizes, and the
        others have unit length, as the loadings do.
    augmented_scores : DataFrame
        The effect plus its error term, regressed on the loadings.
    fit : float
        The share of the array's sum of squares that all components together hold.
    core_consistency : float
        At most 100. Near 100 it supports this number of components. Every mode takes an equal
        part of a component's size for it. It is NaN where a mode has fewer independent directions
        than there are components.
    converged : bool
    notes : tuple of str
        Reasons not to interpret the components one by one.
    seed : int
        Passing it as ``rng`` repeats the fit.
    """

    modes: dict[str, pd.DataFrame]
    fit: float
    core_consistency: float
    converged: bool
    notes: tuple[str, ...]
    seed: int

    def _sections(self) -> Iterator[Section]:
        sizes = [f"{len(mode)} {name}" for name, mode in self.modes.items()]
        known = not np.isnan(self.core_consistency)
        consistency = f"{self.core_consistency:.1f}" if known else "not defined"
        yield f"{self.method} of {self.term}"
        yield from self._reading()
        yield (
            f"{' x '.join(sizes)} x {counted(len(self.loadings), 'variable')}. The fit is "
            f"{100 * self.fit:.1f}%, and the core consistency is {consistency}."
        )
        yield (100 * self.explained_variance_ratio).to_frame("percent").T
        yield from self.notes
        yield f"Repeat with rng={self.seed}."


def _grid(model: ASCAModel, terms: tuple[str, ...]) -> tuple[list[Variable], Ints]:
    """Return the factors that span the array, and each sample's place in its flattened grid."""
    design, name = model.design, " + ".join(terms)
    used = {variable for term in terms for variable in design.terms[term].variables}
    factors = [variable for variable in design.variables.values() if variable.name in used]
    if len(factors) < 2 or not all(factor.is_factor for factor in factors):
        raise InputError(
            "parafasca needs two crossed factors or more and no covariate, as in 'A:B' or "
            f"'A + A:B'. For {name!r}, use model.sca."
        )
    shape = [len(factor.levels) for factor in factors]
    if (empty := prod(shape) - int(design.levels(sorted(used)).max()) - 1) > 0:
        raise InputError(
            f"parafasca needs every combination of {listing(f.name for f in factors)}, but "
            f"{empty:,} of {prod(shape):,} have no sample. Drop levels until all are crossed."
        )
    return factors, np.asarray(np.ravel_multi_index([factor.codes for factor in factors], shape))


def _notes(array: _Compressed, modes: list[Floats], *, converged: bool) -> Iterator[str]:
    count = modes[0].shape[1]
    # Kruskal's condition, with the most that each mode's rank allows.
    unique = sum(min(size, count) for size in array.core.shape) >= 2 * count + len(modes) - 1
    if count > 1 and array.is_matrix:
        yield (
            "A mode has a single direction, as a centred factor of two levels does. The "
            "components are then not unique, and those of a PCA are given."
        )
    elif count > 1 and not unique:
        yield "The factors have too few levels for this many components to be surely unique."
    if least_congruence(modes) < _CANCELLING:
        yield "Two components largely cancel each other, so neither means much. Fit fewer."
    if not converged:
        yield "The fit did not converge. Fit fewer components."


def parafasca(
    model: ASCAModel,
    term: str,
    n_components: int,
    *,
    n_starts: int = 10,
    rng: Seed = None,
    progress: ProgressOption = "auto",
) -> Parafasca:
    """Describe an interaction by a profile for each of its factors (PARAFASCA).

    The effect is arranged as levels x levels x variables, in which every cell counts once, and
    is fitted by PARAFAC. It needs the extra ``tensorly``.

    Parameters
    ----------
    model : ASCAModel
        A fit from :func:`ascakit.asca`.
    term : str
        An interaction of crossed factors, or a sum such as ``"A + A:B"``.
    n_components : int
        They are fitted together, so each changes with their number.
    n_starts : int
        The number of random starts. The most promising one is run until it converges.
    rng, progress : optional
        As in :func:`ascakit.permutation_test`.

    Returns
    -------
    Parafasca

    See Also
    --------
    prc, smart : Curves of treatments through time.

    References
    ----------
    Jansen et al. (2008), J. Chemometrics 22:114. Bro & Kiers (2003), J. Chemometrics 17:274.

    Examples
    --------
    >>> import ascakit as ak
    >>> levels, effects = {"dose": 4, "day": 5}, {"dose:day": 1}
    >>> data = ak.datasets.simulate("dose * day", levels, effects=effects, rng=0)
    >>> model = ak.asca(data.responses, "dose * day", data.design)
    >>> result = ak.parafasca(model, "dose:day", 1, rng=0)
    >>> result.modes["day"].shape, round(result.core_consistency)
    ((5, 1), 100)
    """
    require("tensorly", package="tensorly", extra="tensorly")
    terms = model_terms("parafasca", model, term)
    check_estimable("parafasca", model, terms)
    count, tries = check_count("n_components", n_components), check_count("n_starts", n_starts)
    factors, cell = _grid(model, terms)
    effect, labels = Effect.of(model.design, model.decomposition, terms), term_fields(model, terms)
    cells = group_means(dense(effect.basis), cell) @ effect.core
    if (total := squared_norm(cells)) <= rounding_ss(model) * len(cells):
        raise InputError(f"{labels['term']!r} is zero in every variable, so it has no components.")
    array = cells.reshape(*(len(factor.levels) for factor in factors), -1)
    small, seed = _Compressed.of(array), fixed_seed(rng)
    check_enough(count, small.most_components, repr(labels["term"]))
    draw = np.random.default_rng(seed).standard_normal
    starts = [[draw((rows, count)) for rows in small.core.shape] for _ in range(tries)]
    modes, converged = _fit_parafac(small, starts, progress)

    *profiles, loadings = modes
    pairs = list(zip(factors, profiles, strict=True))
    scores = np.prod([profile[factor.codes] for factor, profile in pairs], axis=0)
    with_errors, error_fields = with_error(model, terms)
    augmented = with_errors.times(np.asarray(np.linalg.pinv(loadings)).T)
    shares = column_squares(modes[0]) / total
    fields = component_fields(model, scores, loadings, shares, augmented)
    names = fields["scores"].columns
    return Parafasca(
        method="PARAFASCA",
        **(fields | labels | error_fields),
        modes={f.name: pd.DataFrame(m, levels_of(f), names) for f, m in pairs},
        fit=1 - squared_norm(cells - group_means(scores, cell) @ loadings.T) / total,
        core_consistency=core_consistency(array, modes),
        converged=converged,
        notes=tuple(_notes(small, modes, converged=converged)),
        seed=seed,
    )
