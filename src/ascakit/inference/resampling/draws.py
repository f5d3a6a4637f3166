"""Sources of null draws. Each gives the same draws however they are cut into batches."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from math import exp, lgamma
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ascakit._groups import combine, first_rows, members_by_size, spans
from ascakit._types import Floats, Ints, Seed

# A chance this small hardly shows in the default 9,999 draws: once in a hundred tests.
RARE = 1e-6
_COUNTLESS = 1e18
_MOST_SORTED_ROWS = 4096


class Draws(Protocol):
    """A sequence of draws."""

    @property
    def key(self) -> Hashable:
        """Equal for sources whose draws are the same, so that they are made once."""

    @property
    def count(self) -> int:
        """The number of draws."""

    @property
    def exact(self) -> bool:
        """Whether they are all that are possible, the observed one included."""

    def batches(self, size: int) -> Iterator[Any]:
        """Yield the draws, at most `size` at a time, along the first axis."""


def fixed_seed(rng: Seed) -> int:
    """Return a whole number that stands for `rng`, so that a result can say how to repeat it."""
    generator = np.random.default_rng(rng)
    return int(rng) if isinstance(rng, int | np.integer) else int(generator.integers(2**63))


def batch_sizes(count: int, size: int) -> Iterator[int]:
    """Cut a count into batches."""
    return (min(size, count - start) for start in range(0, count, size))


def _log_factorials(codes: Ints) -> float:
    sizes, repeats = np.unique(np.bincount(codes), return_counts=True)
    return sum(repeat * lgamma(size + 1) for size, repeat in zip(sizes, repeats, strict=True))


def _splits(rows: list[int], sizes: list[int]) -> Iterator[tuple[int, ...]]:
    """Yield every way to deal rows into groups of the given sizes."""
    if len(sizes) == 1:
        yield tuple(rows)
        return
    for chosen in combinations(rows, sizes[0]):
        rest = [row for row in rows if row not in chosen]
        yield from (chosen + others for others in _splits(rest, sizes[1:]))


@dataclass(frozen=True, eq=False)
class Arrangements:
    """The ways to move rows between the cells of a design, within strata."""

    cells: Ints
    strata: Ints

    @cached_property
    def count(self) -> float:
        """How many differ by more than the order within a cell; infinite if there are very many."""
        pairs = combine([self.strata, self.cells], len(self.cells))
        logarithm = _log_factorials(self.strata) - _log_factorials(pairs)
        return round(exp(logarithm)) if logarithm < np.log(_COUNTLESS) else float("inf")

    def chance_together(self, levels: Ints) -> float:
        """Return the chance that a shuffle keeps the rows of some one level together.

        A draw that does so repeats an effect in that level, however large the effect is.
        """
        log_factorial = np.r_[0, np.log(np.arange(1, len(levels) + 1)).cumsum()]
        pairs = combine([self.strata, levels], len(levels))
        first, sizes = first_rows(pairs), np.bincount(pairs)
        stratum_sizes = np.bincount(self.strata)[self.strata[first]]
        log_binomials = (
            log_factorial[stratum_sizes]
            - log_factorial[sizes]
            - log_factorial[stratum_sizes - sizes]
        )
        by_level = np.bincount(combine([levels[first]], len(first)), log_binomials)
        return float(np.exp(-by_level).sum())

    def every(self) -> Ints:
        """Return one permutation for each arrangement."""
        count = int(self.count)
        permutations = np.tile(np.arange(len(self.cells), dtype=np.int32), (count, 1))
        choice = np.arange(count)
        for stratum in np.unique(self.strata):
            rows = np.flatnonzero(self.strata == stratum)
            _, cell, sizes = np.unique(self.cells[rows], return_inverse=True, return_counts=True)
            if len(sizes) == 1:
                continue
            # The largest cell comes last, where it takes what is left at no cost.
            ways = np.array(list(_splits(rows.tolist(), sorted(sizes))))
            choice, way = np.divmod(choice, len(ways))
            permutations[:, rows[np.lexsort([cell, sizes[cell]])]] = ways[way]
        return permutations.astype(np.intp)


def _by_sorting(strata: Ints, seed: int) -> Callable[[int], Ints]:
    """Shuffle every stratum in one fast pass, by sorting keys of stratum, random bits and row."""
    n_rows, stratum_bits = len(strata), int(strata.max()).bit_length()
    row_mask = (1 << n_rows.bit_length()) - 1
    random_mask = ((1 << (63 - stratum_bits)) - 1) ^ row_mask
    fixed_bits = (strata.astype(np.int64) << (63 - stratum_bits)) | np.arange(n_rows)
    place = np.argsort(np.argsort(strata, kind="stable")) if stratum_bits else None
    source = np.random.SFC64(seed)

    def draw(count: int) -> Ints:
        keys = source.random_raw((count, n_rows)).view(np.int64)
        keys &= random_mask
        keys |= fixed_bits
        keys.sort(axis=1)
        keys &= row_mask
        return keys if place is None else keys.take(place, axis=1)

    return draw


def _by_swapping(strata: Ints, seed: int) -> Callable[[int], Ints]:
    """Shuffle many rows in linear time, and in 32 bits: a batch can be as large as the data."""
    source, members = np.random.Generator(np.random.SFC64(seed)), members_by_size(strata)

    def draw(count: int) -> Any:
        permutations = np.empty((count, len(strata)), dtype=np.int32)
        for permutation, rows in product(permutations, members):
            permutation[rows] = source.permuted(rows, axis=1)
        return permutations

    return draw


@dataclass(frozen=True, eq=False)
class Permutations:
    """Permutations of rows: ``data[permutation]`` is the shuffled data.

    If no more arrangements exist than are wanted, each is drawn exactly once.
    """

    arrangements: Arrangements
    wanted: int
    seed: int

    @property
    def exact(self) -> bool:
        """Whether every arrangement is drawn."""
        return self.arrangements.count <= self.wanted + 1

    @property
    def count(self) -> int:
        """The number of draws."""
        return int(self.arrangements.count) if self.exact else self.wanted

    @property
    def key(self) -> Hashable:
        """What the draws depend on."""
        cells = self.arrangements.cells.tobytes() if self.exact else None
        return "permutations", self.arrangements.strata.tobytes(), cells, self.count, self.seed

    def batches(self, size: int) -> Iterator[Ints]:
        """Yield arrays of draws x rows."""
        if self.exact:
            every = self.arrangements.every()
            yield from (every[batch] for batch in spans(len(every), size))
            return
        strata = self.arrangements.strata
        shuffler = _by_swapping if len(strata) > _MOST_SORTED_ROWS else _by_sorting
        yield from map(shuffler(strata, self.seed), batch_sizes(self.count, size))


@dataclass(frozen=True, eq=False)
class Bootstraps:
    """Rows that are drawn with replacement, each from its own group."""

    groups: Ints
    count: int
    seed: int
    exact = False

    @property
    def key(self) -> Hashable:
        """What the draws depend on."""
        return "bootstraps", self.groups.tobytes(), self.count, self.seed

    def batches(self, size: int) -> Iterator[Ints]:
        """Yield arrays of draws x rows."""
        rng, order = np.random.default_rng(self.seed), np.argsort(self.groups, kind="stable")
        sizes = np.bincount(self.groups)
        starts, sizes = (sizes.cumsum() - sizes)[self.groups], sizes[self.groups]
        for count in batch_sizes(self.count, size):
            yield order[starts + (sizes * rng.random((count, len(sizes)))).astype(np.intp)]


@dataclass(frozen=True)
class Signs:
    """Sign flips: an independent Rademacher variable for each row."""

    n_rows: int
    count: int
    seed: int
    exact = False

    @property
    def key(self) -> Hashable:
        """What the draws depend on."""
        return self

    def _bit_batches(self, size: int) -> Iterator[NDArray[np.uint8]]:
        """Yield draws x bytes, with a bit for each row."""
        bits, words = np.random.SFC64(self.seed), -(-self.n_rows // 64)
        for count in batch_sizes(self.count, size):
            yield bits.random_raw((count, words)).astype("<u8", copy=False).view(np.uint8)

    def batches(self, size: int) -> Iterator[Floats]:
        """Yield draws x rows of -1 and 1."""
        for octets in self._bit_batches(size):
            flags = np.unpackbits(octets, axis=1, count=self.n_rows).view(np.int8)
            yield (2 * flags - 1).astype(float)
