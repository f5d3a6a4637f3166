"""False positives and power with weights and with voom.

    python benchmarks/weights.py [--runs 300] [--only SCENARIO]

Each data set has 300 variables, and a large effect of B. Power is from a quarter as many runs.
"""

import argparse
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

import ascakit as ak

WIDTH, ALPHA = 300, 0.05


@dataclass(frozen=True)
class Scenario:
    """Two levels of A in so many replicates, or subjects, at each level of B."""

    replicates: int
    weights: str
    """True inverse variances of the "samples" or "values", unrelated "wrong" ones, or "voom"."""
    effect: float
    times: int = 2
    subjects: bool = False
    term: str = "A"
    scale: str | None = None

    def draw(
        self, rng: np.random.Generator, effect: float
    ) -> tuple[np.ndarray, pd.DataFrame, object]:
        """Return responses, a design and weights. A tenth of the variables have the effect."""
        table = ak.datasets.factorial({"A": 2, "S": self.replicates, "B": self.times}).astype(str)
        table["S"], (n, _) = table["A"] + table["S"], table.shape
        first, late = (table[[name]].to_numpy() == table[name].iloc[0] for name in "AB")
        mean = 2 * late * rng.normal(size=WIDTH) * (self.times > 1)
        mean = mean + effect * first * (late if self.term == "A:B" else 1) * (np.arange(WIDTH) < 30)
        subject = (
            rng.normal(size=(n // self.times, WIDTH)).repeat(self.times, axis=0) * self.subjects
        )
        if self.weights == "voom":
            depth = np.exp(0.6 * rng.normal(size=(n, 1)) + rng.uniform(2, 7, WIDTH))
            rate = depth * np.exp(0.3 * (mean + subject)) * rng.gamma(20, 1 / 20, (n, WIDTH))
            return rng.poisson(rate), table, "voom"
        weights = np.exp(rng.normal(size=(n, WIDTH if self.weights == "values" else 1)))
        errors = rng.normal(size=(n, WIDTH)) / (1 if self.weights == "wrong" else np.sqrt(weights))
        return mean + subject + errors, table, weights

    def run(self, rng: np.random.Generator, effect: float, *, weighted: bool = True) -> list[float]:
        """Tell whether the term is significant, and whether any variable is at that FDR."""
        values, table, weights = self.draw(rng, effect)
        formula = "A" + " * B" * (self.times > 1) + " + (1|S)" * self.subjects
        steps = ["tmm", "logcpm"] * (self.weights == "voom")
        model = ak.asca(
            values,
            formula,
            table,
            preprocess=steps,
            scale=self.scale,
            weights=weights if weighted else None,
        )
        test = ak.permutation_test(model, terms=self.term, n_permutations=199, rng=rng)
        found = ak.anova(model, moderate=True).p_adjusted[self.term] <= ALPHA
        return [test.p_values[self.term] <= ALPHA, found.any(), found[:30].mean()]


SCENARIOS = {
    "3 + 3, sample weights": Scenario(3, "samples", 1.2, times=1),
    "2 x 2 x 4, sample weights, A:B": Scenario(4, "samples", 1.5, term="A:B"),
    "The same, autoscaled": Scenario(4, "samples", 1.5, term="A:B", scale="auto"),
    "2 x 2 x 4, wrong weights": Scenario(4, "wrong", 0.8),
    "The same, autoscaled too": Scenario(4, "wrong", 0.8, scale="auto"),
    "2 x 2 x 4, value weights": Scenario(4, "values", 0.8),
    "4 + 4 subjects, sample weights": Scenario(4, "samples", 1.2, 3, subjects=True),
    "The same, A:B": Scenario(4, "samples", 1.5, 3, subjects=True, term="A:B"),
    "4 + 4 subjects, wrong weights": Scenario(4, "wrong", 1.2, 3, subjects=True),
    "3 + 3, voom": Scenario(3, "voom", 2, times=1),
    "2 x 2 x 2, voom, A:B": Scenario(2, "voom", 3, term="A:B"),
    "4 + 4 subjects, voom": Scenario(4, "voom", 2.5, 3, subjects=True),
    "The same, voom, A:B": Scenario(4, "voom", 2, 3, subjects=True, term="A:B"),
}


def main() -> None:
    """Print percents. Those in brackets are of the unweighted analysis."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    print("| Scenario | Term: false | Term: power | Any false discovery | Variables found |")
    print("|---|---|---|---|---|")
    for name, scenario in SCENARIOS.items():
        if re.search(options.only, name):
            rng = np.random.default_rng([*name.encode()])
            null = 100 * np.mean([scenario.run(rng, 0) for _ in range(options.runs)], axis=0)
            own, plain = (
                100
                * np.mean(
                    [
                        scenario.run(rng, scenario.effect, weighted=w)
                        for _ in range(options.runs // 4)
                    ],
                    axis=0,
                )
                for w in (True, False)
            )
            power = f"{own[0]:.0f} ({plain[0]:.0f})", f"{own[2]:.0f} ({plain[2]:.0f})"
            print(
                f"| {name} | {null[0]:.1f} | {power[0]} | {null[1]:.1f} | {power[1]} |", flush=True
            )


if __name__ == "__main__":
    main()
