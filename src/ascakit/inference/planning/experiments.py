"""One simulated experiment, and its test."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ascakit._checks import InputError
from ascakit._types import Ints
from ascakit.design import Design
from ascakit.factorize import asca
from ascakit.inference.planning.populations import Population
from ascakit.inference.planning.resizing import resized
from ascakit.inference.resampling.choice import Scheme
from ascakit.inference.resampling.draws import fixed_seed
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.terms import FitUnderTest, plan_tests


@dataclass(frozen=True, eq=False)
class Point:
    """One point of the curve, with all that a worker needs to repeat its experiment."""

    population: Population
    design: Design
    rows: Ints
    schemes: list[Scheme]
    replicates: int | None
    effect_scale: float
    scale: Any
    n_permutations: int

    @cached_property
    def methods(self) -> dict[str, str]:
        """The test of each term."""
        return {scheme.hypothesis.term.name: scheme.method for scheme in self.schemes}

    def p_values(self, seed: int, repetition: int) -> list[float]:
        """Simulate and test one data set, which depends on these two numbers alone."""
        rng = np.random.default_rng([seed, repetition])
        values = sum(
            (self.effect_scale if term in self.methods else 1)
            * self.population.draw(self.design, self.rows, term, rng)
            for term in self.population.sizes
        )
        fit = FitUnderTest.of(asca(values, self.design, scale=self.scale))
        outcomes = fit.run(self.schemes, Resampling(self.n_permutations, fixed_seed(rng)))
        return [outcomes[term].p_value for term in self.methods]


def plan_point(
    base: Design, unit: str, count: int | None, method: str, terms: Any, exchangeable: bool
) -> tuple[Design, Ints, list[Scheme]]:
    """Give each group `count` units. Return that design, the rows it repeats, and its tests."""
    if count is None:
        return (
            base,
            np.arange(len(base)),
            plan_tests(base, method, terms, exchangeable=exchangeable),
        )
    try:
        design, rows = resized(base, unit, count)
        return design, rows, plan_tests(design, method, terms, exchangeable=exchangeable)
    except ValueError as error:
        raise InputError(f"With replicates={count}: {error}") from error


def experiment(points: Sequence[Point], seed: int, number: int) -> list[float]:
    """Run one experiment. Points take turns, so that any run of numbers costs about the same."""
    repetition, place = divmod(number, len(points))
    return points[place].p_values(seed, repetition)
