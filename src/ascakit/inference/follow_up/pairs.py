"""The pairs of a term's levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError
from ascakit._groups import combine
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design
from ascakit.design.estimability import Estimands, comparable_sets
from ascakit.inference.follow_up.comparisons import read_by
from ascakit.inference.follow_up.contrasts import compared_factors
from ascakit.inference.follow_up.differences import Differences


@dataclass(frozen=True, eq=False)
class Pairs:
    """Every pair of a term's levels, within each level of the factors `by`.

    Attributes
    ----------
    factors, by : tuple of str
    levels : Index
        The combinations of `by` and `factors` that occur.
    means : Estimands
        Their marginal means.
    of_sample : ndarray
        Each sample's place in `levels`.
    differences : Differences
        Its families are the levels of `by`.
    first, second : ndarray
        The places of each pair's levels.
    """

    factors: tuple[str, ...]
    by: tuple[str, ...]
    levels: pd.Index
    means: Estimands
    of_sample: Ints
    differences: Differences
    first: Ints
    second: Ints

    @classmethod
    def of(cls, design: Design, term: str, by: Any) -> Self:
        """List the pairs, in the order of the levels."""
        factors = compared_factors(design, term)
        within = read_by(design, term, by)
        means, levels = design.mean_map([*within, *factors])
        codes = np.column_stack([design.factor(name).codes for name in (*within, *factors)])
        cells, of_sample = np.unique(codes, axis=0, return_inverse=True)
        differences = Differences(combine(cells.T[: len(within)], len(cells)))
        first, second = differences.ends
        if not len(first):
            raise InputError(f"No level of by={by!r} holds two levels of {term!r}. Leave out by=.")
        return cls(factors, within, levels, means, of_sample.ravel(), differences, first, second)

    def __len__(self) -> int:
        return len(self.first)

    def contrast(self, pair: int) -> Floats:
        """Return the map from a fit's coordinates to a pair's difference."""
        means = self.means.estimator
        return np.asarray(means[self.first[pair]] - means[self.second[pair]])

    @cached_property
    def family(self) -> Ints:
        """Each level's family: the levels with which it has an estimable comparison."""
        sets = [self.differences.family, comparable_sets(self.means.null_part)]
        return combine(sets, len(self.levels))

    @cached_property
    def estimable(self) -> Bools:
        """Marks the pairs whose difference the design can estimate."""
        return np.asarray(self.family[self.first] == self.family[self.second])

    def rows(self, pair: int) -> Ints:
        """Return the samples of a pair's two levels."""
        return np.flatnonzero(
            (self.of_sample == self.first[pair]) | (self.of_sample == self.second[pair])
        )

    def labels(self) -> pd.DataFrame:
        """Tabulate the pairs. A cell of an interaction is a tuple."""
        within = [self.levels.get_level_values(name) for name in self.by]
        compared = self.levels.droplevel([*range(len(self.by))]).to_flat_index()
        ends = compared[self.first], compared[self.second]
        columns = [*(labels[self.first] for labels in within), *ends]
        return pd.DataFrame(dict(enumerate(columns))).set_axis(
            [*self.by, "level_1", "level_2"], axis=1
        )
