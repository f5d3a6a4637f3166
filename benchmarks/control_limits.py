"""How many clean samples pass the control limits of D and Q, and how far outliers move the limits.

Run ``python benchmarks/control_limits.py [runs]``.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd

import ascakit as ak
from result_tables import write_table


@dataclass(frozen=True)
class Scenario:
    """Groups of these sizes, with an effect as large as the noise."""

    sizes: tuple[int, ...]
    width: int
    correlated: bool = False
    skewed: bool = False
    visits: int = 1

    def design(self) -> ak.Design:
        """Return the groups A of the subjects S."""
        group = np.repeat(np.arange(len(self.sizes)), self.sizes)
        subject = np.repeat(np.arange(len(group)), self.visits)
        table = pd.DataFrame({"A": group[subject], "S": subject}).astype(str)
        return ak.Design("A + (1|S)" if self.visits > 1 else "A", table)

    def draw(self, design: ak.Design, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the effect and the noise."""
        shape = len(design), self.width
        noise = rng.exponential(size=shape) - 1 if self.skewed else rng.normal(size=shape)
        noise += 2 * self.correlated * rng.normal(size=(len(design), 1))
        if self.visits > 1:
            noise += rng.normal(size=shape)[design.levels(["S"])]
        return rng.normal(size=shape)[design.levels(["A"])], noise


SCENARIOS = {
    "2 x 10, 3 variables": Scenario((10, 10), 3),
    "2 x 10, 2,000 variables": Scenario((10, 10), 2000),
    "3 x 20, 30 correlated variables": Scenario((20, 20, 20), 30, correlated=True),
    "3 x 20, 30 skewed variables": Scenario((20, 20, 20), 30, skewed=True),
    "3 x 20, 3 skewed variables": Scenario((20, 20, 20), 3, skewed=True),
    "5 + 15 + 40, 200 variables": Scenario((5, 15, 40), 200),
    "2 x 15 subjects at three visits, 20 variables": Scenario((15, 15), 20, visits=3),
    "2 x 250, 20 variables": Scenario((250, 250), 20),
}


def run(scenario: Scenario, design: ak.Design, rng: np.random.Generator) -> dict[str, float]:
    """Return the percents beyond each limit of A's first component, and Q's limit with outliers."""
    effect, noise = scenario.draw(design, rng)
    sca, row = ak.asca(effect + noise, design).sca("A", 1), {}
    for confidence in (0.95, 0.99):
        limits = sca.limits(confidence)
        row[f"D, {confidence:.0%}"] = 100 * (sca.d > limits["d"]).mean()
        row[f"Q, {confidence:.0%}"] = 100 * (sca.q > limits["q"]).mean()
    for name, count in {"One outlier": 1, "10% outliers": len(design) // 10}.items():
        factor = np.where(rng.permutation(len(design)) < count, 10, 1)[:, None]
        row[name] = ak.asca(effect + factor * noise, design).sca("A", 1).q_limit / sca.q_limit
    return row


def main(runs: int) -> None:
    """Write the mean of each figure."""
    rows = []
    for name, scenario in SCENARIOS.items():
        design, rng = scenario.design(), np.random.default_rng(0)
        means = pd.DataFrame([run(scenario, design, rng) for _ in range(runs)]).mean()
        rows.append({"Data": name, **means, "Runs": runs})
    write_table("control_limits", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
