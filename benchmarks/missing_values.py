"""False positives and power of the tests when responses are missing.

Usage: python benchmarks/missing_values.py [level|methods|power ...] [--runs N] [--only TEXT]
"""

import argparse
import re
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit.inference.resampling.choice import METHODS
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.terms import FitUnderTest, plan_tests
from result_tables import write_table


def factorial(*sizes: int) -> ak.Design:
    """Two levels of A by three of B, with these cell sizes."""
    cells = np.repeat(list(product("ab", "xyz")), sizes, axis=0)
    return ak.Design("A * B", pd.DataFrame(cells, columns=["A", "B"]))


def repeated(first: int, second: int, dropout: int = 0) -> ak.Design:
    """Subjects in two groups A, at four visits B. Some of the first group leave after two."""
    rows = [
        ("ab"[subject >= first], "xyzw"[visit], f"s{subject}")
        for subject in range(first + second)
        for visit in range(2 if subject < dropout else 4)
    ]
    return ak.Design("A * B + (1|S)", pd.DataFrame(rows, columns=["A", "B", "S"]))


DESIGNS = {
    "balanced": factorial(6, 6, 6, 6, 6, 6),
    "unbalanced": factorial(4, 5, 6, 7, 8, 10),
    "triplicates": factorial(3, 3, 3, 3, 3, 3),
    "repeated": repeated(8, 8),
    "dropout": repeated(7, 11, dropout=3),
    "tall": factorial(140, 160, 180, 220, 240, 260),
    "cohort": repeated(70, 110, dropout=20),
}


@dataclass(frozen=True)
class Scenario:
    """A term with no effect, beside a large effect of every main effect that is not tested."""

    design: str
    term: str
    variables: int
    rates: tuple[float, float]  # of gaps, in the two levels of A
    noise: float = 1  # the SD in the first level of A
    correlation: float = 0  # between successive visits
    whole_subjects: bool = False  # half of the gaps take all of a subject's visits
    scale: str | None = None

    def __str__(self) -> str:
        extras = {
            f"SD x {self.noise:g}": self.noise != 1,
            "autocorrelated": self.correlation,
            "whole subjects missing": self.whole_subjects,
            "scaled": self.scale,
        }
        rates = " and ".join(f"{rate:.0%}" for rate in dict.fromkeys(self.rates))
        counted = f"{self.variables:,} variable{'s' * (self.variables > 1)}"
        parts = [self.design, self.term, counted, f"{rates} missing"]
        return ", ".join(parts + [text for text, shown in extras.items() if shown])

    def draw(self, rng: np.random.Generator, effect: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return complete data and their gaps."""
        table, p = DESIGNS[self.design].table, self.variables
        level = {name: pd.factorize(column)[0] for name, column in table.items()}
        a, b = level["A"], level["B"]
        values = rng.standard_normal((len(table), p))
        for row in np.flatnonzero(b) if self.correlation else ():
            values[row] *= np.sqrt(1 - self.correlation**2)
            values[row] += self.correlation * values[row - 1]
        rates = np.take(self.rates, a)[:, None]
        gaps = rng.random(values.shape) < rates / (1 + self.whole_subjects)
        if "S" in level:
            values += rng.standard_normal(values.shape)[level["S"]]
            gaps |= rng.random(values.shape)[level["S"]] < self.whole_subjects * rates / 2
        values *= np.where(a, 1, self.noise)[:, None]
        for other in sorted({"A", "B"} - {self.term}):
            values += 10 * rng.standard_normal((4, p))[level[other]]
        shape = {"A": a - 0.5, "B": b - b.max() / 2, "A:B": (a - 0.5) * (b - b.max() / 2)}
        values += effect * np.outer(shape[self.term], rng.choice([-1, 1], p))
        return values * rng.lognormal(0, 0.3, p), gaps

    def rejections(
        self, methods: list[str], runs: int, effect: float = 0.0, *, complete: bool = False
    ) -> np.ndarray:
        """Return the percentage of runs in which each method has p <= 0.05."""
        design, rng = DESIGNS[self.design], np.random.default_rng(0)
        plans = [
            plan_tests(design, method, self.term, exchangeable=complete and not self.scale)
            for method in methods
        ]
        found = np.zeros(len(methods))
        for seed in range(runs):
            values, gaps = self.draw(rng, effect)
            values = values if complete else np.where(gaps, np.nan, values)
            data = ak.asca(values, design, scale=self.scale, missing="impute").decomposition
            for i, plan in enumerate(plans):
                tests = FitUnderTest(design, data).run(plan, Resampling(99, seed))
                found[i] += tests[self.term].p_value <= 0.05
        return 100 * found / runs


LEVEL = [
    Scenario("balanced", "A", 1, (0.25, 0.25)),
    Scenario("balanced", "A", 60, (0.05, 0.05), scale="auto"),
    Scenario("balanced", "B", 60, (0.25, 0.25)),
    Scenario("unbalanced", "A:B", 1, (0.4, 0.05)),
    Scenario("unbalanced", "A", 5, (0.4, 0.05), noise=3),
    Scenario("unbalanced", "A", 300, (0.4, 0.05), scale="auto"),
    Scenario("unbalanced", "A:B", 60, (0.4, 0.05), noise=3),
    Scenario("unbalanced", "A:B", 300, (0.4, 0.05), noise=3),
    Scenario("unbalanced", "B", 300, (0.05, 0.35), noise=3, scale="auto"),
    Scenario("unbalanced", "A", 4000, (0.4, 0.05)),
    Scenario("unbalanced", "A", 4000, (0.4, 0.05), noise=3),
    Scenario("triplicates", "A", 60, (0.2, 0.2)),
    Scenario("triplicates", "A", 60, (0.4, 0.05), noise=3),
    Scenario("repeated", "A", 1, (0.25, 0.25)),
    Scenario("repeated", "A:B", 1, (0.25, 0.25)),
    Scenario("repeated", "B", 60, (0.15, 0.15), scale="auto"),
    Scenario("dropout", "A", 300, (0.35, 0.05), whole_subjects=True),
    Scenario("dropout", "A", 300, (0.35, 0.05), noise=3, scale="auto"),
    Scenario("dropout", "A:B", 60, (0.35, 0.05), noise=3, correlation=0.7),
    Scenario("dropout", "A:B", 300, (0.35, 0.05), noise=3, correlation=0.7),
    Scenario("repeated", "A", 4000, (0.35, 0.05), noise=3, whole_subjects=True),
    Scenario("repeated", "A:B", 4000, (0.35, 0.05), correlation=0.7),
    Scenario("tall", "A", 100, (0.4, 0.05), noise=3),
    Scenario("tall", "A:B", 100, (0.4, 0.05), scale="auto"),
    Scenario("cohort", "A", 60, (0.35, 0.05), noise=3),
    Scenario("cohort", "A:B", 60, (0.35, 0.05), noise=3, correlation=0.7),
]
COMPARED = [LEVEL[0], LEVEL[2], Scenario("unbalanced", "A", 300, (0.4, 0.05))]
POWER = {
    Scenario("balanced", "A", 1, (0.15, 0.15)): 1.0,
    Scenario("balanced", "A", 60, (0.05, 0.05)): 0.27,
    Scenario("balanced", "A", 60, (0.25, 0.25)): 0.27,
    Scenario("unbalanced", "A:B", 300, (0.4, 0.05)): 0.25,
    Scenario("repeated", "A", 60, (0.25, 0.25)): 0.45,
    Scenario("repeated", "A:B", 60, (0.15, 0.15)): 0.22,
}


def level(scenario: Scenario, runs: int) -> dict[str, float]:
    """Return the false positives of the default test."""
    return {"False positives": scenario.rejections(["auto"], runs)[0]}


def methods(scenario: Scenario, runs: int) -> dict[str, float]:
    """Return those of the tests that need equal variances."""
    names = [name for name in METHODS if name not in ("auto", "robust")]
    return dict(zip(names, scenario.rejections(names, runs), strict=True))


def power(scenario: Scenario, runs: int) -> dict[str, float]:
    """Return the default test's power, with the missing values and without them."""
    return {
        text: scenario.rejections(["auto"], runs, POWER[scenario], complete=complete)[0]
        for text, complete in {"Incomplete": False, "The same data complete": True}.items()
    }


# Each table's columns, scenarios and usual number of runs.
TABLES = {
    "level": (level, LEVEL, 500),
    "methods": (methods, COMPARED, 1000),
    "power": (power, POWER, 500),
}


def main() -> None:
    """Write the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--runs", type=int)
    parser.add_argument("--only", default="", help="a regular expression for scenarios")
    options = parser.parse_args()
    for name in options.tables:
        measure, scenarios, usual = TABLES[name]
        runs = options.runs or usual
        rows = [
            {"Scenario": str(scenario), **measure(scenario, runs), "Runs": runs}
            for scenario in scenarios
            if re.search(options.only, str(scenario))
        ]
        if rows:
            write_table(f"missing_{name}", rows, partial=bool(options.only))


if __name__ == "__main__":
    main()
