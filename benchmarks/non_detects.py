"""Levels, power, bias, speed and memory of missing="censored", beside a half-minimum fill.

python benchmarks/non_detects.py levels --runs 200
python benchmarks/non_detects.py calls --runs 200
python benchmarks/non_detects.py bias
python benchmarks/non_detects.py speed   # the comparison with survreg needs R
"""

import argparse
import shutil
import subprocess
import tempfile
import timeit
import tracemalloc
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit.factorize import ASCAModel


class Scenario(NamedTuple):
    """Values are logarithms with a noise SD of 1, and 30% are below the limit."""

    formula: str
    term: str
    replicates: int
    n_variables: int
    others: str = ""
    limit: str = "variable"
    shift: float = 1.5

    def design(self) -> pd.DataFrame:
        """Cross A with B; a subject S has every level of B."""
        levels = ["b0", "b1", "b2"] if "B" in self.formula else ["b0"]
        rows = product(["a0", "a1"], range(self.replicates), levels)
        return pd.DataFrame([(a, f"{a}s{s}", b) for a, s, b in rows], columns=["A", "S", "B"])

    def draw(self, rng: np.random.Generator, share: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the censored and the complete table; a `share` of variables has the effect."""
        design, width = self.design(), self.n_variables
        a, b = (design["A"] == "a1") - 0.5, design["B"].map({"b0": -0.5, "b1": 0, "b2": 0.5})
        codes = {"A": a, "B": b, "A:B": 2 * a * b}
        values = rng.normal(size=(len(design), width))
        if "|S" in self.formula:
            values += rng.normal(size=(2 * self.replicates, width))[pd.factorize(design["S"])[0]]
        for term in self.others.split():
            values += 4 * np.outer(codes[term], rng.normal(size=width))
        values[:, : int(share * width)] += self.shift * codes[self.term].to_numpy()[:, None]
        if self.limit == "variable":
            limits = np.quantile(values, 0.3, axis=0)
        else:
            values += 2 * rng.normal(size=width)
            limits = np.quantile(values, 0.3) + 0.3 * rng.normal(size=(len(design), 1))
            limits = limits + self.limit.endswith("by group") * a.to_numpy()[:, None]
            limits = limits + self.limit.startswith("soft") * rng.normal(size=values.shape)
        return np.where(values < limits, np.nan, values), values


SUBJECTS = "A * B + (1|S)"
SCENARIOS = [
    Scenario("A", "A", 3, 300, shift=4),
    Scenario("A", "A", 3, 300, limit="soft", shift=4),
    Scenario("A", "A", 10, 300),
    Scenario("A", "A", 10, 300, limit="sample"),
    Scenario("A", "A", 10, 300, limit="soft"),
    Scenario("A * B", "A", 4, 300, "B"),
    Scenario("A * B", "A", 4, 300, "B A:B"),
    Scenario("A * B", "A:B", 4, 300, "A B"),
    Scenario("A * B", "A:B", 4, 300, "A B", "soft"),
    Scenario(SUBJECTS, "A", 6, 200, "B", shift=2.5),
    Scenario(SUBJECTS, "A", 6, 200, "B A:B", shift=2.5),
    Scenario(SUBJECTS, "B", 6, 200, "A"),
    Scenario(SUBJECTS, "A:B", 6, 200, "A B"),
    Scenario("A", "A", 6, 300, limit="sample, by group"),
    Scenario("A", "A", 6, 300, limit="soft, by group"),
]


def half_minimum(values: np.ndarray) -> np.ndarray:
    """Fill with half of each variable's least value, for logarithms to base 2."""
    lowest = np.fmin.reduce(values, axis=0)
    return np.where(np.isnan(values), np.where(np.isnan(lowest), 0, lowest) - 1, values)


def rejections(
    scenario: Scenario, model: ASCAModel, rng: np.random.Generator, chosen: slice
) -> dict[str, float]:
    """Test the term; return the rejections of the table, and those of single variables."""
    term = scenario.term
    test = ak.permutation_test(model, terms=term, n_permutations=99, rng=rng)
    found = {"table": test.p_values[term] <= 0.05}
    for name, moderate in (("plain", False), ("moderated", True)):
        tests = ak.anova(model, moderate=moderate)
        found[name] = (tests.p_value[term].iloc[chosen] <= 0.05).mean()
        found[f"{name} FDR"] = (tests.p_adjusted[term] <= 0.05).any()
    weights = {"A": [-1, 1], "B": [-1, 0, 1], "A:B": [1, 0, -1, -1, 0, 1]}[term]
    contrast = tests.contrast(term, weights)
    found["contrast"] = (contrast["p_value"].iloc[chosen] <= 0.05).mean()
    return found | {"contrast FDR": (contrast["p_adjusted"] <= 0.05).any()}


def levels(runs: int, seed: int, chosen: list[int] | None) -> None:
    """Print the false positives, and the power if a tenth of the variables have the effect."""
    for number in chosen or range(len(SCENARIOS)):
        scenario, rng = SCENARIOS[number], np.random.default_rng([seed, number])
        design, rows = ak.Design(scenario.formula, scenario.design()), []
        for share, count in ((0, runs), (0.1, runs // 5)):
            affected = slice(int(share * scenario.n_variables) or None)
            for run in range(count):
                values = scenario.draw(rng, share)[0]
                models = {"censored": ak.asca(values, design, missing="censored")}
                if run < runs // 5:
                    models["half-minimum"] = ak.asca(half_minimum(values), design)
                rows += [
                    {"": "power" if share else "level", "fit": name}
                    | rejections(scenario, model, rng, affected)
                    for name, model in models.items()
                ]
        table = 100 * pd.DataFrame(rows).groupby(["", "fit"]).mean()
        print(number, scenario, table.round(1).to_string(), sep="\n", flush=True)


def calls(runs: int, seed: int, chosen: list[int] | None) -> None:
    """Print the false positives of the other resampling tests."""
    for number in chosen or (5, 6, 7):
        scenario, rng = SCENARIOS[number]._replace(n_variables=60), np.random.default_rng(seed)
        design, term = ak.Design(scenario.formula, scenario.design()), scenario.term
        draws, rows = {"n_permutations": 99, "rng": rng}, []
        for _ in range(runs):
            model = ak.asca(scenario.draw(rng)[0], design, missing="censored")
            p_values = {
                "max_t": ak.anova(model, "max_t", **draws).p_adjusted[term].min(),
                "set_test": ak.set_test(model, term, {"half": range(30)}, **draws).table["p_value"],
                "vasca": 1 - bool(ak.vasca(model, term, **draws).selected),
            }
            if term == "A":  # the cells of an interaction differ by the main effects
                p_values["pairwise"] = ak.pairwise(model, term, **draws).table["p_value"]
            rows.append({name: np.min(p) <= 0.05 for name, p in p_values.items()})
        print(number, scenario, (100 * pd.DataFrame(rows).mean()).round(1).to_dict(), flush=True)


def bias(seed: int) -> None:
    """Print the mean estimate of a shift of 1.5, in variables that are 10 to 50% censored."""
    for replicates, limit in product((5, 20), ("variable", "sample", "soft")):
        scenario = Scenario("A", "A", replicates, 5000, limit=limit)
        (values, complete), design = (
            scenario.draw(np.random.default_rng(seed), 0.5),
            scenario.design(),
        )
        lacking = np.isnan(values).mean(axis=0)
        chosen = (np.arange(5000) < 2500) & (lacking >= 0.1) & (lacking <= 0.5)
        seen = values[:, lacking < 1]
        tables = {
            "complete": (complete, {}),
            "censored": (values, {"missing": "censored"}),
            "hard limits": (values, {"missing": "censored", "limit": np.nanmin(values, axis=1)}),
            "half-minimum": (half_minimum(values), {}),
        }
        shifts = {
            name: np.diff(ak.asca(table, "A", design, **options).marginal_means("A"), axis=0)[0]
            for name, (table, options) in tables.items()
        }
        means = {name: round(float(shift[chosen].mean()), 2) for name, shift in shifts.items()}
        imputed = np.diff(ak.asca(seen, "A", design, missing="impute").marginal_means("A"), axis=0)
        print(
            replicates, limit, means, "impute", np.nanmean(imputed[0, chosen[lacking < 1]]).round(2)
        )


SURVREG = """library(survival); y <- as.matrix(read.csv("y.csv")); d <- read.csv("d.csv")
cat(system.time(for (j in seq_len(ncol(y))) {
  seen <- !is.na(y[, j]); v <- ifelse(seen, y[, j], min(y[seen, j]))
  survreg(Surv(v, seen, type = "left") ~ A * B, d, dist = "gaussian")
})[["elapsed"]] / ncol(y))"""


def speed(seed: int) -> None:
    """Time the whole call, and a loop of survreg over 300 of the variables."""
    for replicates, width in ((4, 300), (4, 20_000), (10, 20_000), (100, 5000)):
        scenario = Scenario("A * B", "A", replicates, width)
        values, design = scenario.draw(np.random.default_rng(seed))[0], scenario.design()
        fit = partial(ak.asca, values, "A * B", design, missing="censored")
        seconds = min(timeit.repeat(fit, number=1, repeat=4))
        tracemalloc.start()
        fit()
        peak = tracemalloc.get_traced_memory()[1] / values.nbytes
        tracemalloc.stop()
        line = f"{len(design)} x {width}: {seconds:.3f} s, peak memory {peak:.1f} times the data"
        if shutil.which("Rscript"):
            with tempfile.TemporaryDirectory() as folder:
                pd.DataFrame(values[:, :300]).to_csv(Path(folder, "y.csv"), index=False)
                design.to_csv(Path(folder, "d.csv"))
                each = float(subprocess.check_output(["Rscript", "-e", SURVREG], cwd=folder))
            line += f"; survreg {each * width:.1f} s, {each * width / seconds:.0f} times as long"
        print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["levels", "calls", "bias", "speed"])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scenarios", type=int, nargs="*")
    arguments = parser.parse_args()
    if arguments.what in ("levels", "calls"):
        {"levels": levels, "calls": calls}[arguments.what](
            arguments.runs, arguments.seed, arguments.scenarios
        )
    else:
        {"bias": bias, "speed": speed}[arguments.what](arguments.seed)
