"""False-positive rates and timings of `anova` and `pairwise`.

Run ``python benchmarks/follow_up.py [--runs N]``. In every scenario the levels a and b are the
same, and the table gives the share of data sets in which they differ at the 5% level.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit.factorize import ASCAModel
from result_tables import write_table

LEVEL, DRAWS = 0.05, 199


@dataclass(frozen=True)
class Scenario:
    """Groups a, b, ... of subjects, each of which is measured at some times."""

    name: str
    sizes: tuple[int, ...] = (8, 8, 8)
    n_variables: int = 300
    formula: str = "group"
    n_times: int = 1
    noise_of_a: float = 1.0
    shift_of_c: float = 0.0
    time_effect: float = 0.0
    slope: float = 0.0
    dropout: float = 0.0
    missing: float = 0.0
    question: dict = field(default_factory=lambda: {"term": "group"})

    def fit(self, rng: np.random.Generator) -> ASCAModel:
        """Simulate a data set, and fit it."""
        group = np.repeat(list("abcde")[: len(self.sizes)], self.sizes)
        subject = np.repeat(np.arange(len(group)), self.n_times)
        times = np.tile(np.arange(self.n_times), len(group))
        group = group[subject]
        x = rng.normal(size=len(group)) + (group == "a")
        values = rng.normal(size=(len(group), self.n_variables))
        if "subject" in self.formula:
            values += rng.normal(size=(sum(self.sizes), self.n_variables))[subject]
        values[group == "a"] *= self.noise_of_a
        for size, column in (
            (self.shift_of_c, group == "c"),
            (self.time_effect, times == 2),
            (self.slope, x),
        ):
            values += size * np.outer(column, rng.normal(size=self.n_variables))
        values[rng.random(values.shape) < self.missing] = np.nan
        labels = np.array(list("abcd"))[times]
        design = pd.DataFrame({"group": group, "subject": subject, "time": labels, "x": x})
        kept = (times == 0) | (subject % 2 == 0) | (rng.random(len(group)) >= self.dropout)
        missing = "impute" if self.missing else "raise"
        return ak.asca(values[kept], self.formula, design[kept], missing=missing)


REPEATED = {"formula": "group * time + (1|subject)", "n_times": 3, "time_effect": 3, "dropout": 0.4}
SCENARIOS = [
    Scenario("Pure noise, 20 x 2,000", (5, 5, 5, 5), 2000),
    Scenario("Pure noise, 5 variables", n_variables=5),
    Scenario("c differs a little", shift_of_c=0.3),
    Scenario("c differs a lot", shift_of_c=3),
    Scenario("a twice as noisy, 8 + 8 + 8", noise_of_a=2),
    Scenario("a twice as noisy, 4 + 4 + 4", (4, 4, 4), noise_of_a=2),
    Scenario("a twice as noisy, 5 + 12 + 8", (5, 12, 8), noise_of_a=2),
    Scenario("a twice as noisy, 3 + 6 + 8", (3, 6, 8), noise_of_a=2),
    Scenario("Large factor beside", (4, 4, 4), formula="group * time", n_times=3, time_effect=3),
    Scenario("Large covariate, higher in a", formula="group * x", slope=3),
    Scenario("Between subjects, dropout", **REPEATED),
    Scenario("Within subjects, dropout", **REPEATED, question={"term": "time"}),
    Scenario("Groups at one time", **REPEATED, question={"term": "group", "by": "time"}),
    Scenario("15% missing, c differs a lot", n_variables=60, shift_of_c=3, missing=0.15),
    Scenario("15% missing, 4 + 4 + 4", (4, 4, 4), n_variables=60, shift_of_c=3, missing=0.15),
]


def naive_p_value(model: ASCAModel, term: str) -> float:
    """Test the first component's scores as if they were a measured variable."""
    scores = model.preprocessed @ model.sca(term).loadings["PC1"]
    refit = ak.asca(scores, model.design.formula, model.design.table)
    return ak.pairwise(refit, term, method="lsd").table["p_value"].iloc[0]


def false_positives(scenario: Scenario, runs: int) -> pd.Series:
    """Return each method's share of false positives, where it applies."""
    rng, rows = np.random.default_rng(0), []
    methods = {"Permutation": {}, "LSD, variable": {"method": "lsd", "variable": 0}}
    if on_component := not scenario.missing and "by" not in scenario.question:
        methods["LSD, PC1"] = {"method": "lsd", "component": 1}
    for _ in range(runs):
        model, common = scenario.fit(rng), {"n_permutations": DRAWS, "rng": rng}
        row = {
            name: ak.pairwise(model, **scenario.question, **options, **common).table["p_value"][0]
            for name, options in methods.items()
        }
        if on_component:
            row["Uncorrected t on PC1"] = naive_p_value(model, scenario.question["term"])
        rows.append(row)
    return (pd.DataFrame(rows) <= LEVEL).mean()


def pairwise_table(runs: int, only: str = "") -> None:
    """Write the false positives of `pairwise`."""
    rows = [
        {"Scenario": scenario.name, **100 * false_positives(scenario, runs), "Runs": runs}
        for scenario in SCENARIOS
        if only in scenario.name
    ]
    write_table("pairwise", rows, partial=bool(only))


def anova_table() -> None:
    """Write the percent of independent variables in which equal groups differ."""
    rows, width = [], 4000
    for missing in (0, 0.1):
        scenario = Scenario("", n_variables=width, missing=missing, **REPEATED)
        p = ak.anova(scenario.fit(np.random.default_rng(0))).p_value[["group", "group:time"]]
        rows.append({"Missing": f"{missing:.0%}", **100 * (p <= LEVEL).mean(), "Runs": width})
    write_table("anova", rows)


def best_time(call: Callable[[], object]) -> float:
    """Return the shortest of three runs, in seconds."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def timings() -> pd.Series:
    """Time the public calls with their defaults."""
    mice = ak.datasets.load_nutrimouse()
    model = ak.asca(mice.responses, "genotype * diet", mice.design, scale="auto")
    values = np.random.default_rng(0).normal(size=(100, 100_000))
    design = pd.DataFrame({"A": np.arange(100) % 5, "B": np.arange(100) % 2})
    wide = ak.asca(values, "A * B", design)
    calls = {
        "nutrimouse: pairwise, diet": lambda: ak.pairwise(model, "diet"),
        "nutrimouse: pairwise, 45 pairs of cells": lambda: ak.pairwise(model, "genotype:diet"),
        "nutrimouse: hsd, PC1": lambda: ak.pairwise(model, "diet", method="hsd", component=1),
        "100 x 100,000: asca": lambda: ak.asca(values, "A * B", design),
        "100 x 100,000: anova": lambda: ak.anova(wide),
    }
    return pd.Series({name: best_time(call) for name, call in calls.items()})


def main() -> None:
    """Write the tables, and print the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="data sets in each scenario")
    parser.add_argument("--only", default="", help="part of the names of the scenarios to run")
    options = parser.parse_args()
    pairwise_table(options.runs, options.only)
    anova_table()
    print(f"\nSeconds\n{timings().round(3).to_string()}")


if __name__ == "__main__":
    main()
