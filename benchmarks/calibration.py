"""Measure the level and the power of every test, and write the table that the docs show.

OPENBLAS_NUM_THREADS=1 python benchmarks/calibration.py --workers 2
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit.factorize.table import mean_squares
from ascakit.inference.resampling.choice import METHODS
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.terms import FitUnderTest
from calibration_scenarios import Scenario, scenarios
from result_tables import RESULTS

ALPHA = 0.05
DRAWS = 199
HIGHEST_LEVEL = 0.07
LEAST_POWER_SHARE = 0.9
EFFECTS = 25
TABLE = RESULTS / "calibration.csv"


class Tester:
    """Runs several methods on a scenario's data sets, with each one's plan made once."""

    def __init__(self, scenario: Scenario, methods: list[str]) -> None:
        self.scenario = scenario
        data = scenario.fit(scenario.draw(np.random.default_rng(0))).decomposition
        self.plans = {
            name: FitUnderTest(scenario.read, data).plan(name, scenario.term) for name in methods
        }

    def rejects(self, model: ak.factorize.ASCAModel, seed: int) -> list[bool]:
        """Tell for each method whether it calls the term significant."""
        found: dict[tuple[str, ...], bool] = {}
        for schemes in self.plans.values():
            # `auto` and the fallbacks repeat another method's test, which is then run only once.
            if (key := tuple(scheme.method for scheme in schemes)) not in found:
                data = model.decomposition
                outcomes = FitUnderTest(model.design, data).run(schemes, Resampling(DRAWS, seed))
                found[key] = outcomes[self.scenario.term].p_value <= ALPHA
        return [found[tuple(s.method for s in schemes)] for schemes in self.plans.values()]


def telling_effects(scenario: Scenario, rng: np.random.Generator) -> list[np.ndarray]:
    """Draw effects of a size that a good test finds in about two data sets of three."""
    design, term, ratios, errors = scenario.read, scenario.term, [], []
    for _ in range(200):
        ms = mean_squares(design, ak.asca(scenario.draw(rng), design).ss)
        errors.append(float(design.error_terms[term].mean_square(ms)))
        ratios.append(ms[term] / errors[-1] if errors[-1] > 0 else np.inf)
    middle, high = np.quantile(np.minimum(ratios, 1e3), [0.5, 0.95])
    ss = 1.4 * (high - middle) * design.df[term] * np.mean(errors)
    effects = [scenario.effect(term, rng) for _ in range(EFFECTS)]
    return [effect * np.sqrt(ss / ak.asca(effect, design).ss[term]) for effect in effects]


def measure(
    numbered: tuple[int, Scenario], runs: int, power_runs: int, methods: list[str], seed: int
) -> dict[str, object]:
    """Return a scenario's row of the table."""
    number, scenario = numbered
    rng, tester = np.random.default_rng([seed, number]), Tester(scenario, methods)
    effects = telling_effects(scenario, rng) if power_runs else []
    null, alternative = [], []
    for run in range(runs):
        values = scenario.draw(rng)
        null.append(tester.rejects(scenario.fit(values), run))
        if run < power_runs:
            alternative.append(tester.rejects(scenario.fit(values + effects[run % EFFECTS]), run))
    row = asdict(scenario) | {"tested": scenario.term}
    row["auto_chose"] = "/".join(dict.fromkeys(s.method for s in tester.plans["auto"]))
    for kind, found in (("level", null), ("power", alternative)):
        if found:
            shares = np.mean(found, axis=0)
            row |= {f"{kind}_{name}": share for name, share in zip(methods, shares, strict=True)}
    return {"scenario": number} | row | {"runs": runs, "runs_for_power": power_runs}


def with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    """Add the power of `auto` as a share of the best among the methods that hold their level."""
    level, power = table.filter(like="level_"), table.filter(like="power_")
    valid = power.where(level.to_numpy() <= HIGHEST_LEVEL)
    return table.assign(share_of_best=(table["power_auto"] / valid.max(axis=1)).round(3))


def main() -> None:
    """Run the study."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--power-runs", type=int, default=1000)
    parser.add_argument("--methods", nargs="+", default=[], help="beside auto; the default is all")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of some scenarios")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=TABLE)
    options = parser.parse_args()
    chosen = [pair for pair in enumerate(scenarios(), 1) if pair[0] in (options.only or pair[:1])]
    work = partial(
        measure,
        runs=options.runs,
        power_runs=options.power_runs,
        methods=list(dict.fromkeys(["auto", *(options.methods or METHODS)])),
        seed=options.seed,
    )
    rows = []
    with ProcessPoolExecutor(options.workers) as pool:
        for row in pool.map(work, chosen):
            rows.append(row)
            print(*row.values(), flush=True)
    table = with_verdicts(pd.DataFrame(rows))
    table.to_csv(options.output, index=False)
    print(f"Level of auto above {HIGHEST_LEVEL:.0%}:")
    print(table[table["level_auto"] > HIGHEST_LEVEL].to_string(index=False))
    print(f"Power of auto below {LEAST_POWER_SHARE:.0%} of the best:")
    print(table[table["share_of_best"] < LEAST_POWER_SHARE].to_string(index=False))


if __name__ == "__main__":
    main()
