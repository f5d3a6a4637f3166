"""Groups of variables that are all associated with each other: the group identification algorithm.

Pairs are visited from the strongest down. A variable joins a group at the visit that completes
its links to the members, and a pair that completes no group opens one. An open group's future
depends on the order of the pairs alone, so many groups are grown at once.
"""

from functools import reduce
from operator import and_

import numpy as np
from numpy.typing import NDArray

from ascakit._progress import Progress, ProgressOption
from ascakit._types import Floats, Ints

MOST_VARIABLES = 10_000
_MOST_PAIRS, _MOST_WORK = 2_000_000, 3e10
_BLOCK_ROWS, _SEEDS_AT_ONCE = 256, 128
_NEVER = np.iinfo(np.int32).max


def _too_many_links(threshold: float) -> ValueError:
    return ValueError(
        f"So many variables are correlated at threshold={threshold:g} that finding their groups "
        "would take very long. Raise the threshold, bin neighbouring variables, or pass groups=."
    )


def linked_pairs(columns: Floats, threshold: float) -> Ints:
    """Return pairs x 2: the columns whose product reaches the threshold in size, largest first."""
    pairs, sizes, strongest = [], [], 0.0
    for start in range(0, columns.shape[1], _BLOCK_ROWS):
        block = np.abs(columns[:, start : start + _BLOCK_ROWS].T @ columns[:, start:])
        block[np.tril_indices(len(block))] = -1
        strongest, linked = max(strongest, block.max()), block >= threshold
        pairs.append(np.argwhere(linked) + start)
        sizes.append(block[linked])
        if sum(map(len, sizes)) > _MOST_PAIRS:
            raise _too_many_links(threshold)
    if strongest < threshold:
        raise ValueError(
            f"No two variables are correlated at threshold={threshold:g}: the strongest pair has "
            f"{strongest:.3f}. Lower the threshold."
        )
    return np.vstack(pairs)[np.argsort(-np.concatenate(sizes), kind="stable")]


def _grow(turn: NDArray[np.int32], seeds: Ints) -> tuple[Ints, Ints]:
    """Grow a group from each pair. Return who joins at each step, and at which turn; else -1."""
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
    pairs = linked_pairs(columns, threshold)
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
                    groups[tuple(sorted(pairs[seed].tolist() + joined[joined >= 0].tolist()))] = (
                        None
                    )
            bar.advance(int(seeds[-1]) + 1 - done)
            done = int(seeds[-1]) + 1
    return [linked[group] for group in _uncontained(list(groups), count)]
