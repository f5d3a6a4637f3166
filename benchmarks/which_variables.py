"""False positives of the tests that say which variables, regions, sets and contrasts respond.

    python benchmarks/which_variables.py [--runs 400] [--only SCENARIO]

The filter is a regular expression. Each data set has 120 variables along a curve, with a
correlation of 0.8 between neighbours and variances that differ between them.
"""

import argparse
import re
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import ascakit as ak
from ascakit.factorize import EffectModel
from result_tables import write_table

WIDTH, DRAWS, ALPHA = 120, 199, 0.05
SETS = {start: range(start, start + size) for size in (3, 20) for start in range(size, 100, 25)}


@dataclass(frozen=True)
class Scenario:
    """A design in which A has no effect, although B and the covariate have one."""

    sizes: tuple[int, ...]
    """The samples, or subjects, of each level of A. The first level is `noise` times as noisy."""
    noise: float = 1
    skewed: bool = False
    crossed: bool = False
    covariate: bool = False
    visits: int = 0
    dropout: float = 0
    missing: tuple[float, float] = (0, 0)
    """The share of missing values in the first level, and in the others."""
    term: str = "A"
    mixed: bool = False

    @property
    def formula(self) -> str:
        """The formula that is fitted."""
        subjects = " * B + (1|S)" if self.visits else " * B" * self.crossed
        return f"A{subjects}{' + x' * self.covariate}"

    def design(self, rng: np.random.Generator) -> pd.DataFrame:
        """Draw the design table."""
        level = np.repeat(np.arange(len(self.sizes)), self.sizes)
        table = pd.DataFrame({"A": [f"dose {2**i}" for i in level], "first": level == 0})
        table["S"] = [f"s{i}" for i in range(len(table))]
        table["x"] = rng.normal(size=len(table)) + table["first"]
        visits = self.visits or 1 + self.crossed
        table = table.merge(pd.DataFrame({"B": [f"day {i}" for i in range(visits)]}), how="cross")
        # The first two subjects of each level stay, so that no cell is empty.
        stays = (table.groupby("A").cumcount() < 2 * visits) | (table["B"] == "day 0")
        leaves = (rng.random(len(table)) < self.dropout) & ~stays
        return table[~leaves.groupby(table["S"]).cummax()].reset_index(drop=True)

    def errors(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw curves with a mean of zero."""
        white = rng.normal(size=(count, WIDTH + 20))
        curves = lfilter([0.6], [1, -0.8], white, axis=1)[:, 20:]
        return (np.exp(0.6 * curves) - np.exp(0.18)) if self.skewed else curves

    def model(self, rng: np.random.Generator) -> EffectModel:
        """Draw a data set, and fit it."""
        table = self.design(rng)
        values, first = self.errors(rng, len(table)), table[["first"]].to_numpy()
        if self.visits:
            subject = pd.factorize(table["S"])[0]
            values += self.errors(rng, subject.max() + 1)[subject]
        values *= np.where(first, self.noise, 1) * np.sqrt(8 / rng.chisquare(8, WIDTH))
        values += 3 * self.covariate * table[["x"]].to_numpy()
        values += 3 * (table[["B"]].to_numpy() == "day 1")
        values[rng.random(values.shape) < np.where(first, *self.missing)] = np.nan
        if self.mixed:
            return ak.rm_asca(values, self.formula, table)
        return ak.asca(
            values, self.formula, table, **{"missing": "impute"} if any(self.missing) else {}
        )


SCENARIOS = {
    "3 + 3": Scenario((3, 3)),
    "3 + 3, skewed": Scenario((3, 3), skewed=True),
    "3 + 3, one twice as noisy": Scenario((3, 3), 2),
    "2 x 2 in duplicate": Scenario((2, 2), crossed=True, term="A:B"),
    "3 + 3 + 3": Scenario((3, 3, 3)),
    "3 + 3 + 3, one twice as noisy": Scenario((3, 3, 3), 2),
    "3 + 6, the three twice as noisy": Scenario((3, 6), 2),
    "5 + 15, the five twice as noisy": Scenario((5, 15), 2),
    "6 + 14, skewed, the six twice as noisy": Scenario((6, 14), 2, skewed=True),
    "4 + 8 + 12, covariate, the four twice as noisy": Scenario((4, 8, 12), 2, covariate=True),
    "4 + 4, 15% missing": Scenario((4, 4), missing=(0.15, 0.15)),
    "8 + 12, 30% and 5% missing": Scenario((8, 12), missing=(0.3, 0.05)),
    "3 + 3 subjects": Scenario((3, 3), visits=3),
    "6 + 10 subjects, dropout": Scenario((6, 10), visits=4, dropout=0.2),
    "the same, the six twice as noisy, A:B": Scenario(
        (6, 10), 2, visits=4, dropout=0.2, term="A:B"
    ),
    "6 + 10 subjects, dropout, 10% missing": Scenario(
        (6, 10), visits=4, dropout=0.2, missing=(0.1, 0.1)
    ),
    "rm_asca, 4 + 4 subjects, dropout": Scenario((4, 4), visits=3, dropout=0.2, mixed=True),
}


def moderated(model: EffectModel, term: str, draws: dict) -> float:
    """Return the share of the variables that are significant, unadjusted."""
    return (ak.anova(model, moderate=True).p_value[term].dropna() <= ALPHA).mean()


def max_t(model: EffectModel, term: str, draws: dict, *, moderate: bool = False) -> bool:
    """Tell whether any variable is significant."""
    return ak.anova(model, "max_t", moderate, **draws).p_adjusted[term].min() <= ALPHA


def regions(model: EffectModel, term: str, draws: dict, method: str = "cluster") -> bool:
    """Tell whether any region is significant."""
    return ak.regions(model, term, method, **draws).p_value.min() <= ALPHA


def sets(model: EffectModel, term: str, draws: dict) -> bool:
    """Tell whether any set is significant."""
    return ak.set_test(model, term, SETS, **draws).table["p_adjusted"].min() <= ALPHA


def contrast(model: EffectModel, term: str, draws: dict) -> bool:
    """Test A and A:B jointly, or else a trend in A."""
    hypothesis = ("A + A:B",) if "A:B" in model.design.terms else ("A", "linear")
    return ak.contrast_test(model, *hypothesis, **draws).table["p_value"].iloc[0] <= ALPHA


TESTS = {
    "Moderated F": moderated,
    "Max-T": max_t,
    "Moderated max-T": partial(max_t, moderate=True),
    "Cluster mass": regions,
    "TFCE": partial(regions, method="tfce"),
    "Sets": sets,
    "Contrast": contrast,
}


def main() -> None:
    """Write the percent of data sets with a false positive."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--only", default="")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = []
    for name, scenario in SCENARIOS.items():
        if not re.search(options.only, name):
            continue
        rng, rejected = np.random.default_rng([options.seed, *name.encode()]), []
        for run in range(options.runs):
            model, draws = (
                scenario.model(rng),
                {"n_permutations": DRAWS, "rng": run, "progress": False},
            )
            rejected.append([test(model, scenario.term, draws) for test in TESTS.values()])
        rates = zip(TESTS, 100 * np.mean(rejected, axis=0), strict=True)
        rows.append({"Scenario": name, **dict(rates), "Runs": options.runs})
    write_table("which_variables", rows, partial=bool(options.only))


if __name__ == "__main__":
    main()
