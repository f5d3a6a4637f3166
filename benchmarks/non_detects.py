"""Levels, power, bias, speed and memory of missing="censored", beside a half-minimum fill.

python benchmarks/non_detects.py levels --runs 400 [--scenarios 4 5]
python benchmarks/non_detects.py calls --runs 200
python benchmarks/non_detects.py contrasts --runs 400
python benchmarks/non_detects.py intervals --runs 60
python benchmarks/non_detects.py bias
python benchmarks/non_detects.py speed   # the comparison with survreg needs R
"""

import argparse
import shutil
import subprocess
import tempfile
import timeit
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit.factorize import ASCAModel
from ascakit.inference.uncertainty.score_intervals import AxisByAxis
from result_tables import write_table

LIMITS = {"variable": "variables' limits", "sample": "samples' limits", "soft": "soft limits"}


class Scenario(NamedTuple):
    """Values are logarithms with a noise SD of 1, and 30% are below the limit."""

    formula: str
    term: str
    replicates: int
    n_variables: int
    others: str = ""
    limit: str = "variable"
    shift: float = 1.5

    def __str__(self) -> str:
        kind, _, by_group = self.limit.partition(", ")
        return (
            f"{self.term}{' beside ' * bool(self.others)}{self.others.replace(' ', ' and ')}, "
            f"{self.replicates} {'subjects' if '|' in self.formula else 'replicates'}, "
            f"{LIMITS[kind]} {by_group}"
        ).strip()

    def design(self) -> pd.DataFrame:
        """Cross A with B; a subject S has every level of B."""
        levels = ["b0", "b1", "b2"] if "B" in self.formula else ["b0"]
        rows = product(["a0", "a1"], range(self.replicates), levels)
        return pd.DataFrame([(a, f"{a}s{s}", b) for a, s, b in rows], columns=["A", "S", "B"])

    def draw(
        self, rng: np.random.Generator, share: float = 0, added: np.ndarray | float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the censored and the complete table; a `share` of variables has the effect."""
        design, width = self.design(), self.n_variables
        a, b = (design["A"] == "a1") - 0.5, design["B"].map({"b0": -0.5, "b1": 0, "b2": 0.5})
        codes = {"A": a, "B": b, "A:B": 2 * a * b}
        values = rng.normal(size=(len(design), width)) + added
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
CONTRASTS = [
    ("Two levels of three", Scenario("A * B", "B", 4, 100, "A"), ("B", [-1, 0, 1])),
    (
        "The same, with samples' limits",
        Scenario("A * B", "B", 4, 100, "A", "sample"),
        ("B", [-1, 0, 1]),
    ),
    ("An interaction", Scenario("A * B", "A:B", 4, 100, "A B"), ("A:B", [1, 0, -1, -1, 0, 1])),
    ("Within subjects", Scenario(SUBJECTS, "B", 6, 100, "A"), ("B", [-1, 0, 1])),
    (
        "Between subjects, at one visit",
        Scenario(SUBJECTS, "A", 6, 100, "B", shift=2.5),
        ("A", [-1, 1], "B"),
    ),
]
INTERVALS = [
    Scenario("A", "A", 6, 40, shift=2),
    Scenario("A", "A", 15, 40, shift=2),
    Scenario(SUBJECTS, "A", 6, 40, shift=2),
]
POWER_RUNS = 40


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
    for name, moderate in (("variable", False), ("variable, moderated", True)):
        tests = ak.anova(model, moderate=moderate)
        found[name] = (tests.p_value[term].iloc[chosen] <= 0.05).mean()
        found[name.replace("variable", "any by FDR")] = (tests.p_adjusted[term] <= 0.05).any()
    return found


def levels(runs: int, seed: int, chosen: list[int] | None) -> None:
    """Write the false positives, and the power if a tenth of the variables have the effect."""
    for number in chosen or range(len(SCENARIOS)):
        scenario, rng = SCENARIOS[number], np.random.default_rng([seed, number])
        design, null, few = ak.Design(scenario.formula, scenario.design()), [], []
        test = partial(rejections, scenario, rng=rng, chosen=slice(None))
        for _ in range(runs):
            null.append(test(ak.asca(scenario.draw(rng)[0], design, missing="censored")))
        for _ in range(POWER_RUNS):
            values, affected = scenario.draw(rng, 0.1)[0], slice(scenario.n_variables // 10)
            ours = test(ak.asca(values, design, missing="censored"), chosen=affected)
            filled = test(ak.asca(half_minimum(values), design), chosen=affected)
            without_effect = test(ak.asca(half_minimum(scenario.draw(rng)[0]), design))
            few.append(
                {f"Power: {key}": ours[key] for key in ours if "FDR" not in key}
                | {f"Half-minimum: {key}": filled[key] for key in filled if "variable" in key}
                | {"Half-minimum: false tables": without_effect["table"]}
            )
        for name, found, decimals in (("level", null, 1), ("power", few, 0)):
            rates = (100 * pd.DataFrame(found).mean()).rename(str.capitalize)
            row = {"Scenario": str(scenario), **rates, "Runs": len(found)}
            row = {key.replace("fdr", "FDR"): cell for key, cell in row.items()}
            write_table(f"non_detects_{name}", [row], decimals=decimals, partial=True)


def contrasts(runs: int, seed: int, chosen: list[int] | None) -> None:
    """Write the false positives of `contrast_test`, and its power beside them."""
    for number in chosen or range(len(CONTRASTS)):
        name, scenario, arguments = CONTRASTS[number]
        rng, rates = np.random.default_rng([seed, number]), []
        design = ak.Design(scenario.formula, scenario.design())
        middle = scenario.design()["B"] == "b1"  # lies far off, which no contrast here sees
        for share, count in ((0, runs), (0.1, POWER_RUNS)):
            p_values = []
            for _ in range(count):
                values = scenario.draw(rng, share, np.outer(middle, rng.normal(0, 3, 100)))[0]
                model = ak.asca(values, design, missing="censored", limit=scenario.limit)
                test = ak.contrast_test(model, *arguments, n_permutations=99, rng=rng)
                p_values.append(test.table["p_value"].iloc[0])
            rates.append(100 * np.mean(np.array(p_values) <= 0.05))
        row = {"Contrast": name, "False positives": rates[0], "Power": rates[1], "Runs": runs}
        write_table("non_detects_contrasts", [row], partial=True)


def covered(model: ASCAModel, effect: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    """Return the shares of true values in the intervals, for two levels at ± `effect`."""
    drawn = ak.bootstrap(model, "A", n_resamples=30, rng=rng)
    truth = effect / np.linalg.norm(effect) * np.sign(drawn.loadings["PC1"] @ effect)
    loadings = (drawn.loadings_low["PC1"] <= truth) & (truth <= drawn.loadings_high["PC1"])
    fitting = AxisByAxis.of(model, model.sca("A"))
    folds = fitting.estimator.units.balanced_folds()
    score = np.mean([effect @ fitting.trained_without(out)[1] for out in folds])
    return {
        "Real loadings": loadings[effect != 0].mean(),
        "Zero loadings": loadings[effect == 0].mean(),
        "Score": drawn.scores_low.iloc[-1, 0] <= score <= drawn.scores_high.iloc[-1, 0],
    }


def intervals(runs: int, seed: int, chosen: list[int] | None) -> None:
    """Write the coverage of 95% intervals, if half of 40 variables have shifts of some SD."""
    for number in chosen or range(len(INTERVALS)):
        scenario, rng = INTERVALS[number], np.random.default_rng([seed, number])
        design, found = ak.Design(scenario.formula, scenario.design()), []
        signs = np.where(scenario.design()["A"] == "a1", 1.0, -1.0)
        for _ in range(runs):
            effect = np.append(rng.normal(0, scenario.shift / 2, 20), np.zeros(20))
            values = scenario.draw(rng, added=np.outer(signs, effect))[0]
            model = ak.asca(values, design, missing="censored", limit="variable")
            with suppress(ValueError):  # too much lies in variables that a group lacks
                found.append(covered(model, effect, rng))
        name = f"{scenario}, shifts of SD {scenario.shift:g}"
        row = {"Scenario": name, "Refused": 100 - 100 * len(found) / runs}
        row |= {**100 * pd.DataFrame(found).mean(), "Runs": runs}
        write_table("non_detects_intervals", [row], decimals=0, partial=True)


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
    """Write the mean estimate of a shift of 1.5, in variables that are 10 to 50% censored."""
    rows = []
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
            "Complete data": (complete, {}),
            "Censored": (values, {"missing": "censored"}),
            "Each sample's lowest value as a hard limit": (
                values,
                {"missing": "censored", "limit": np.nanmin(values, axis=1)},
            ),
            "Half-minimum": (half_minimum(values), {}),
        }
        shifts = {
            name: np.diff(ak.asca(table, "A", design, **options).marginal_means("A"), axis=0)[0]
            for name, (table, options) in tables.items()
        }
        imputed = np.diff(ak.asca(seen, "A", design, missing="impute").marginal_means("A"), axis=0)
        rows.append(
            {"Scenario": str(scenario)}
            | {name: shift[chosen].mean() for name, shift in shifts.items()}
            | {"Imputed": np.nanmean(imputed[0, chosen[lacking < 1]]), "Runs": chosen.sum()}
        )
    write_table("non_detects_bias", rows, decimals=2)


SURVREG = """library(survival); y <- as.matrix(read.csv("y.csv")); d <- read.csv("d.csv")
cat(system.time(for (j in seq_len(ncol(y))) {
  seen <- !is.na(y[, j]); v <- ifelse(seen, y[, j], min(y[seen, j]))
  survreg(Surv(v, seen, type = "left") ~ A * B, d, dist = "gaussian")
})[["user.self"]] / ncol(y))"""


def peak_memory(call: Callable[[], object]) -> int:
    """Return the most bytes that a call holds at once."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def with_tests(fit: Callable[[], ASCAModel]) -> None:
    """Fit, and test all variables together and each."""
    model = fit()
    ak.permutation_test(model, n_permutations=999, rng=0)
    ak.anova(model)


def speed(seed: int) -> None:
    """Time the whole call, and a loop of survreg over 300 of the variables.

    survreg is told that each variable's limit is its lowest value. Our call is timed both with
    that and with the choice of limits left to it.
    """
    for replicates, width in ((4, 300), (4, 20_000), (10, 20_000), (100, 5000)):
        scenario = Scenario("A * B", "A", replicates, width)
        values, design = scenario.draw(np.random.default_rng(seed))[0], scenario.design()
        fit = partial(ak.asca, values, "A * B", design, missing="censored")
        calls = partial(fit, limit="variable"), fit
        told, chosen = (min(timeit.repeat(c, number=1, repeat=4)) for c in calls)
        peaks = [peak_memory(call) / values.nbytes for call in (fit, partial(with_tests, fit))]
        line = (
            f"{len(design)} x {width}: {told:.4f} s, or {chosen:.4f} s choosing the limits; peak "
            f"memory {peaks[0]:.1f} times the data, {peaks[1]:.1f} with the tests"
        )
        if shutil.which("Rscript"):
            with tempfile.TemporaryDirectory() as folder:
                pd.DataFrame(values[:, :300]).to_csv(Path(folder, "y.csv"), index=False)
                design.to_csv(Path(folder, "d.csv"))
                each = float(subprocess.check_output(["Rscript", "-e", SURVREG], cwd=folder))
            loop = each * width
            line += (
                f"; survreg {loop:.1f} s, {loop / told:.0f} and {loop / chosen:.0f} times as long"
            )
        print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    simulations = {f.__name__: f for f in (levels, calls, contrasts, intervals)}
    parser.add_argument("what", choices=[*simulations, "bias", "speed"])
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1601)
    parser.add_argument("--scenarios", type=int, nargs="*")
    arguments = parser.parse_args()
    if arguments.what in simulations:
        simulations[arguments.what](arguments.runs, arguments.seed, arguments.scenarios)
    else:
        {"bias": bias, "speed": speed}[arguments.what](arguments.seed)
