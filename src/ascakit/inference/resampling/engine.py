"""The one resampling loop, and the p-values of its draws."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ascakit._checks import check_choice, check_count
from ascakit._progress import Progress, ProgressOption
from ascakit._tolerances import SAME_STATISTIC
from ascakit._types import Floats, Seed
from ascakit.inference.resampling.draws import Draws, fixed_seed

_CACHED_ENTRIES = 1 << 18
_MOST_ENTRIES = 1 << 22
_EFFICIENT_COLUMNS = 256


@dataclass(frozen=True)
class Resampling:
    """How many draws to make, from which seed, and how to show their progress."""

    n_permutations: int
    seed: int
    progress: ProgressOption = False
    batch: int | None = None

    @classmethod
    def of(
        cls,
        n_permutations: int,
        rng: Seed,
        progress: ProgressOption,
        batch: int | None = None,
        least: int = 1,
    ) -> Self:
        """Read the arguments of a public call, which needs at least `least` draws."""
        check_choice("progress", progress, ("auto", True, False))
        size = None if batch is None else check_count("batch", batch)
        return cls(
            check_count("n_permutations", n_permutations, least), fixed_seed(rng), progress, size
        )

    @property
    def quiet(self) -> Self:
        """The same without a progress bar, for a test that is one of many."""
        return replace(self, progress=False)

    def run(self, tests: "Sequence[ResampledStatistic]") -> list[Floats]:
        """Return each test's null distribution. Tests with the same draws make them once."""
        by_draws: dict[Hashable, list[ResampledStatistic]] = defaultdict(list)
        for test in tests:
            by_draws[test.draws.key].append(test)
        nulls: dict[ResampledStatistic, list[Floats]] = {test: [] for test in tests}
        with Progress(sum(test.draws.count for test in tests), "Null draws", self.progress) as bar:
            for group in by_draws.values():
                batches = group[0].draws.batches(self.batch or min(test.batch for test in group))
                for statistics in map(partial(_statistics, group), batches):
                    for test, null in zip(group, statistics, strict=True):
                        nulls[test].append(null)
                        bar.advance(len(null))
        return [np.concatenate(nulls[test]) for test in tests]

    def test(self, test: "ResampledStatistic") -> "NullDistribution":
        """Run a single test."""
        return NullDistribution(test.observed, self.run([test])[0], test.draws.exact)


@dataclass(frozen=True, eq=False)
class ResampledStatistic:
    """A statistic, and how to compute it for a batch of null draws.

    Attributes
    ----------
    observed : float
        The statistic of the data. Large values speak against the null hypothesis.
    draws : Draws
    moments : callable
        The costly step, from a batch of draws. Tests that hold the same callable share its work.
    statistic : callable
        From those moments to the statistic of each draw.
    shape : tuple of int
        The rows and columns that one draw moves, from which the batch size follows.
    """

    observed: float
    draws: Draws
    moments: Callable[[Any], Any]
    statistic: Callable[[Any], Floats]
    shape: tuple[int, int]

    @property
    def batch(self) -> int:
        """As many draws as fit in the cache, or as a matrix product needs to run at speed."""
        rows, columns = self.shape
        entries = max(rows * columns, 1)
        efficient = min(_EFFICIENT_COLUMNS * rows, _MOST_ENTRIES)
        return max(max(_CACHED_ENTRIES, efficient) // entries, 1)


def _statistics(tests: Sequence[ResampledStatistic], draws: Any) -> list[Floats]:
    moments = {step: step(draws) for step in {test.moments for test in tests}}
    return [test.statistic(moments[test.moments]) for test in tests]


def p_value(observed: float | Floats, null: Floats, *, exact: bool = False) -> Floats:
    """Return the share of draws, along the first axis, that reach the observed statistic.

    For K random draws ``p = (1 + #{null >= observed}) / (1 + K)``, which is never zero. `exact`
    draws include the observed one, and add no 1. Values that differ by rounding alone are ties.
    A vector of draws serves any number of statistics.
    """
    if np.isnan(observed).any() or np.isnan(null).any():
        raise FloatingPointError("The test statistic is not a number, so there is no p-value.")
    threshold = observed * (1 - SAME_STATISTIC * np.sign(observed))
    added = 0 if exact else 1
    if null.ndim == 1 and np.ndim(observed):
        reached = len(null) - np.sort(null).searchsorted(threshold)
    else:
        reached = (null >= threshold).sum(axis=0)
    return np.asarray((reached + added) / (len(null) + added))


@dataclass(frozen=True, eq=False)
class NullDistribution:
    """A statistic of the data and of each null draw. `exact` draws are all that there are."""

    observed: float
    null: Floats
    exact: bool

    @property
    def p_value(self) -> float:
        """The probability, with no effect, of a statistic at least as large."""
        return float(p_value(self.observed, self.null, exact=self.exact))

    @property
    def p_minimum(self) -> float:
        """The floor of the p-value: no data could give less with these draws."""
        if self.exact:
            return float(p_value(self.null.max(), self.null, exact=True))
        return 1 / (len(self.null) + 1)

    @property
    def at_minimum(self) -> bool:
        """Whether the p-value is at its floor."""
        return self.p_value <= self.p_minimum

    def floor_remark(self, p: float | None = None) -> str:
        """Return what to write after the p-value, or after `p`, if that is at the floor."""
        if not (self.p_value if p is None else p) <= self.p_minimum:
            return ""
        limit = "these samples" if self.exact else f"{len(self.null):,} draws"
        return f", the smallest possible with {limit}"

    @property
    def p_text(self) -> str:
        """The p-value in words, which say if it is at its floor."""
        return f"p = {self.p_value:.3g}{self.floor_remark()}"


def min_p(observed: Floats, null: Floats, *, exact: bool, tie: float = 0) -> Floats:
    """Adjust by single-step min-P for the columns of `null` (Westfall & Young 1993).

    Each draw gets a p-value for every statistic. An observed p-value is then compared with each
    draw's smallest. Values within `tie` of each other are equal.
    """
    statistics = np.vstack([observed, null])
    reference = np.sort(null if exact else statistics, axis=0)
    columns = zip(reference.T, statistics.T, strict=True)
    ranks = np.column_stack([np.searchsorted(ordered, column - tie) for ordered, column in columns])
    max_rank = ranks.max(axis=1).astype(float)
    return p_value(ranks[0].astype(float), max_rank[1:] if exact else max_rank, exact=True)
