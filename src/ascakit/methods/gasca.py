"""Group-wise ASCA: components that each load on one group of correlated variables.

Pairs are visited from the strongest down. A variable joins a group at the visit that completes
its links to the members, and a pair that completes no group opens one. An open group's future
depends on the order of the pairs alone, so many groups are grown at once.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from operator import and_
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ascakit._checks import InputError, check_count, counted, listing
from ascakit._linalg import column_squares, squared_norm, without
from ascakit._progress import Progress, ProgressOption
from ascakit._result import Section
from ascakit._tolerances import GRAM_RESOLUTION
from ascakit._types import Floats, Ints
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Projected, component_fields
from ascakit.factorize.effects import Effect
from ascakit.factorize.svd import check_enough, signs
from ascakit.methods.shared_steps import (
    check_estimable,
    model_terms,
    rounding_ss,
    term_fields,
    with_error,
)

MOST_VARIABLES = 10_000
_MOST_PAIRS, _MOST_WORK = 2_000_000, 3e10
_CHUNK_ROWS, _SEEDS_AT_ONCE = 256, 128
_NEVER = np.iinfo(np.int32).max


def _too_many_links(threshold: float) -> ValueError:
    return InputError(
        f"So many variables are correlated at threshold={threshold:g} that finding their groups "
        "would take very long. Raise the threshold, bin neighbouring variables, or pass groups=."
    )


def _linked_pairs(columns: Floats, threshold: float) -> Ints:
    """Return pairs x 2: the columns whose product reaches the threshold in size, largest first."""
    pairs, sizes, strongest = [], [], 0.0
    for start in range(0, columns.shape[1], _CHUNK_ROWS):
        chunk = np.abs(columns[:, start : start + _CHUNK_ROWS].T @ columns[:, start:])
        chunk[np.tril_indices(len(chunk))] = -1
        strongest, linked = max(strongest, chunk.max()), chunk >= threshold
        pairs.append(np.argwhere(linked) + start)
        sizes.append(chunk[linked])
        if sum(map(len, sizes)) > _MOST_PAIRS:
            raise _too_many_links(threshold)
    if strongest < threshold:
        raise InputError(
            f"No two variables are correlated at threshold={threshold:g}: the strongest pair has "
            f"{strongest:.3f}. Lower the threshold."
        )
    return np.vstack(pairs)[np.argsort(-np.concatenate(sizes), kind="stable")]


def _grow(turn: NDArray[np.int32], seeds: Ints) -> tuple[Ints, Ints]:
    """Grow a group from each pair. Return who joins at each step, and at which turn; else -1.

    ``turn[i, j]`` is the rank of that pair's association, from the strongest down.
    """
    due = np.maximum(turn[seeds[:, 0]], turn[seeds[:, 1]])
    width = max(int((due < _NEVER).sum(axis=1).max()), 1)
    candidates = np.argsort(due == _NEVER, axis=1, kind="stable")[:, :width]
    due = np.take_along_axis(due, candidates, axis=1)
    joined, turns = np.full((2, len(seeds), width), -1)
    growing, now = np.arange(len(seeds)), turn[seeds[:, 0], seeds[:, 1]]
    for step in range(width):
        waiting = np.where(due > now[:, None], due, _NEVER)
        best = waiting.argmin(axis=1)
        rows = np.arange(len(best))
        now, newcomer = waiting[rows, best], candidates[rows, best]
        if not (alive := now < _NEVER).all():
            growing, now, newcomer = growing[alive], now[alive], newcomer[alive]
            due, candidates = due[alive], candidates[alive]
        if not len(growing):
            break
        joined[growing, step], turns[growing, step] = newcomer, now
        np.maximum(due, turn.take(newcomer[:, None] * len(turn) + candidates), out=due)
    return joined, turns


def _uncontained(groups: list[tuple[int, ...]], count: int) -> list[Ints]:
    """Drop the groups that lie within another. A variable's groups are the bits of a number."""
    places: list[list[int]] = [[] for _ in range(count)]
    for number, group in enumerate(groups):
        for member in group:
            places[member].append(number)
    bits = [sum(1 << number for number in numbers) for numbers in places]
    return [np.array(g) for g in groups if reduce(and_, (bits[m] for m in g)).bit_count() == 1]


def find_groups(columns: Floats, threshold: float, progress: ProgressOption) -> list[Ints]:
    """Return the groups of two columns or more. The columns' products are their associations."""
    pairs = _linked_pairs(columns, threshold)
    linked, inverse = np.unique(pairs, return_inverse=True)
    pairs, count = inverse.reshape(-1, 2), len(linked)
    if 2 * len(pairs) == count * (count - 1):
        return [linked]
    if np.square(np.bincount(pairs.ravel())[pairs].min(axis=1), dtype=float).sum() > _MOST_WORK:
        raise _too_many_links(threshold)
    turn = np.full((count, count), _NEVER, dtype=np.int32)
    turn[pairs[:, 0], pairs[:, 1]] = turn[pairs[:, 1], pairs[:, 0]] = np.arange(len(pairs))
    opens, groups = np.ones(len(pairs), dtype=bool), dict[tuple[int, ...], None]()
    with Progress(len(pairs), "Pairs of variables", progress) as bar:
        done = 0
        while len(seeds := done + np.flatnonzero(opens[done:])[:_SEEDS_AT_ONCE]):
            for seed, joined, turns in zip(seeds, *_grow(turn, pairs[seeds]), strict=True):
                if opens[seed]:
                    opens[turns[turns >= 0]] = False
                    members = pairs[seed].tolist() + joined[joined >= 0].tolist()
                    groups[tuple(sorted(members))] = None
            bar.advance(int(seeds[-1]) + 1 - done)
            done = int(seeds[-1]) + 1
    return [linked[group] for group in _uncontained(list(groups), count)]


def _best_group(core: Floats, used: Floats, groups: list[Ints]) -> tuple[float, Ints, Floats]:
    """Return the most that one group's leading axis adds to the `used` axes, and both."""
    best = 0.0, groups[0], np.zeros(len(groups[0]))
    for group in groups:
        _, singular, right = np.linalg.svd(core[:, group], full_matrices=False)
        new = 1 - squared_norm(right[0] @ used[group])
        if new > GRAM_RESOLUTION and (ss := singular[0] ** 2 / new) > best[0]:
            best = ss, group, right[0]
    return best


def _groupwise_components(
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GASCA(Projected):
    """Sparse components of an effect: each is zero outside one group of variables.

    It has the attributes of :class:`Components`, and these. The loadings need not be orthogonal,
    so a component's scores and share are those of what it adds to the components before it.

    Attributes
    ----------
    augmented_scores : DataFrame
        The same scores of the effect plus its error term.
    groups : list of Index
        Every group of variables that was found or given. They may overlap.
    members : dict of Index
        The group of each component.
    threshold : float or None
        The least absolute correlation within a group; None if the groups were given.
    """

    groups: list[pd.Index]
    members: dict[str, pd.Index]
    threshold: float | None

    def _sections(self) -> Iterator[Section]:
        yield from Projected._sections(self)
        source = "given" if self.threshold is None else f"with |r| of {self.threshold:g} or more"
        yield f"Chosen from {counted(len(self.groups), 'group')} of variables {source}:"
        yield from (f"{name}: {listing(group, 8)}" for name, group in self.members.items())


def _correlated_groups(
    model: ASCAModel, with_errors: Effect, threshold: float, progress: ProgressOption
) -> list[Ints]:
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise InputError(f"threshold={threshold!r} is a correlation: it must lie from 0 to 1.")
    if (count := len(model.variables)) > MOST_VARIABLES:
        raise InputError(
            f"gasca maps the association of every two variables, and {count:,} x {count:,} is too "
            f"large: the limit is {MOST_VARIABLES:,} variables. Keep fewer, or pass groups=."
        )
    columns = with_errors.matrix()
    columns -= columns.mean(axis=0)
    squares = column_squares(columns)
    # Rounding is judged by the variable's own size, since units may differ by any factor.
    data = model.decomposition
    varies = squares > GRAM_RESOLUTION**2 * (column_squares(data.coordinates) + squares)
    columns /= np.sqrt(np.where(varies, squares, np.inf))
    return find_groups(columns, float(threshold), progress)


def _given_groups(groups: Iterable[Any], variables: pd.Index) -> list[Ints]:
    positions = []
    for group in groups:
        if isinstance(group, str) or not isinstance(group, Iterable):
            raise TypeError(
                f"groups= is a list of lists of variables, but it holds {listing([group])}."
            )
        names = list(group)
        if unknown := [name for name in names if name not in variables]:
            raise InputError(f"groups= names {listing(unknown)}, which the responses lack.")
        positions.append(np.flatnonzero(variables.isin(names)))
    return positions


def gasca(
    model: ASCAModel,
    term: str,
    n_components: int | None = None,
    *,
    threshold: float = 0.7,
    min_size: int = 2,
    groups: Iterable[Any] | None = None,
    progress: ProgressOption = "auto",
) -> GASCA:
    """Describe an effect by components that each use one group of variables (GASCA).

    The groups come from the correlations in the effect plus its error term: in the effect alone,
    those of a factor with two levels are all 1 or -1. The effect itself is then decomposed by
    group-wise PCA.

    Parameters
    ----------
    model : ASCAModel
        A fit from :func:`ascakit.asca`.
    term : str
        A term, or a sum of terms.
    n_components : int, optional
        The default is the effect's degrees of freedom, or fewer if nothing is left. Sparse
        components can go beyond that number.
    threshold : float
        The least absolute Pearson correlation between any two variables of a group. A higher one
        gives smaller groups, and 0 gives ``model.sca(term)``.
    min_size : int
        Smaller groups are left out. It is at least 2.
    groups : list of lists of variable names, optional
        Groups to use instead, such as pathways. `threshold` and `min_size` are then not used.
    progress : {"auto", True, False}
        As in :func:`ascakit.permutation_test`.

    Returns
    -------
    GASCA

    See Also
    --------
    vasca : Selects variables with a control of false positives, which this does not.

    References
    ----------
    Saccenti, Smilde & Camacho (2018), Metabolomics 14:73.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse(block="lipids")
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> result = ak.gasca(model, "diet")
    >>> int((result.loadings["PC1"] != 0).sum()) == len(result.members["PC1"]) < 21
    True
    """
    terms, variables = model_terms("gasca", model, term), model.variables
    check_estimable("gasca", model, terms)
    count = None if n_components is None else check_count("n_components", n_components)
    with_errors, error_fields = with_error(model, terms)
    if groups is None:
        least = check_count("min_size", min_size, least=2)
        candidates = _correlated_groups(model, with_errors, threshold, progress)
    else:
        least, candidates = 1, _given_groups(groups, variables)
    if not (candidates := [group for group in candidates if len(group) >= least]):
        cure = "Lower threshold or min_size." if groups is None else "Name some in groups=."
        raise InputError(f"No group has {counted(least, 'variable')} or more. {cure}")

    effect, labels = Effect.of(model.design, model.decomposition, terms), term_fields(model, terms)
    df = sum(model.design.df[name] for name in terms)
    components = list(
        _groupwise_components(effect.core, candidates, count or df, rounding_ss(model))
    )
    if not components:
        raise InputError(f"{labels['term']!r} is zero in every group, so it has no components.")
    check_enough(count, len(components), repr(labels["term"]))
    ss, chosen, loadings, weights = zip(*components, strict=True)
    scores, augmented = (part.times(np.column_stack(weights)) for part in (effect, with_errors))
    shares = np.array(ss) / squared_norm(effect.core)
    fields = component_fields(model, scores, np.column_stack(loadings), shares, augmented)
    return GASCA(
        method="GASCA",
        **(fields | labels | error_fields),
        groups=[variables[group] for group in candidates],
        members={name: variables[g] for name, g in zip(fields["scores"], chosen, strict=True)},
        threshold=float(threshold) if groups is None else None,
    )
