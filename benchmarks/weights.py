"""False positives and power with weights and with voom.

    python benchmarks/weights.py [--runs 1000] [--only SCENARIO]

Each data set has 300 variables, and a large effect of B. Power is from a quarter as many runs.
"""

import argparse
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

import ascakit as ak
from result_tables import write_table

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
    dropout: int = 0
    """How many subjects of each group miss the last visit."""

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
        place, visit = np.divmod(np.arange(n) % (self.replicates * self.times), self.times)
        kept = (place >= self.dropout) | (visit < self.times - 1)
        if self.weights == "voom":
            depth = np.exp(0.6 * rng.normal(size=(n, 1)) + rng.uniform(2, 7, WIDTH))
            rate = depth * np.exp(0.3 * (mean + subject)) * rng.gamma(20, 1 / 20, (n, WIDTH))
            return rng.poisson(rate)[kept], table[kept].reset_index(drop=True), "voom"
        weights = np.exp(rng.normal(size=(n, WIDTH if self.weights == "values" else 1)))
        errors = rng.normal(size=(n, WIDTH)) / (1 if self.weights == "wrong" else np.sqrt(weights))
        return (mean + subject + errors)[kept], table[kept].reset_index(drop=True), weights[kept]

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
    "6 + 6 subjects, dropout": Scenario(6, "samples", 1, 3, subjects=True, dropout=2),
    "The same, wrong weights": Scenario(6, "wrong", 1, 3, subjects=True, dropout=2),
    "The same, two completers": Scenario(6, "wrong", 1, 3, subjects=True, dropout=4),
    "3 + 3, voom": Scenario(3, "voom", 2, times=1),
    "2 x 2 x 2, voom, A:B": Scenario(2, "voom", 3, term="A:B"),
    "4 + 4 subjects, voom": Scenario(4, "voom", 2.5, 3, subjects=True),
    "The same, voom, A:B": Scenario(4, "voom", 2, 3, subjects=True, term="A:B"),
}


def main() -> None:
    """Write percents. Those in brackets are of the unweighted analysis."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    rows = []
    for name, scenario in SCENARIOS.items():
        if not re.search(options.only, name):
            continue
        rng, effect = np.random.default_rng([1, *name.encode()]), scenario.effect
        null = 100 * np.mean([scenario.run(rng, 0) for _ in range(options.runs)], axis=0)
        own, plain = (
            100
            * np.mean([scenario.run(rng, effect, weighted=w) for _ in range(options.runs // 4)], 0)
            for w in (True, False)
        )
        rows.append(
            {
                "Scenario": name,
                "Term: false": null[0],
                "Term: power": f"{own[0]:.0f} ({plain[0]:.0f})",
                "Any false discovery": null[1],
                "Variables found": f"{own[2]:.0f} ({plain[2]:.0f})",
                "Runs": options.runs,
            }
        )
    write_table("weights", rows, partial=bool(options.only))


if __name__ == "__main__":
    main()
