"""False positives after `filter_variables` and `correct_drift`, where the groups do not differ.

python benchmarks/peak_tables.py [--runs 400] [--seed 1601]
"""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.random import Generator

import ascakit as ak
from ascakit.factorize import ASCAModel
from ascakit.preprocess import correct_drift, filter_variables
from result_tables import write_table

TABLE = pd.DataFrame({"group": ["a"] * 6 + ["b"] * 8})
DESIGN, SHAPE, ALPHA = ak.Design("group", TABLE), (len(TABLE), 300), 0.05

Models = Iterator[tuple[str, ASCAModel]]


def in_either_group(values: pd.DataFrame, least: float) -> pd.DataFrame:
    """Apply the common rule that sees the labels: passing in 80% of at least one group."""
    return values.loc[:, (values >= least).groupby(TABLE["group"]).mean().max() >= 0.8]


def low_counts(rng: Generator) -> Models:
    """Draw overdispersed counts, whose means lie around 10."""
    means = rng.lognormal(np.log(10), 1, SHAPE[1])
    counts = pd.DataFrame(rng.negative_binomial(2, 2 / (2 + means), SHAPE))
    for name, kept in {
        "Counts, filter_variables": filter_variables(counts, TABLE, group="group", min_count=10),
        "Counts, 80% of either group": in_either_group(counts, 10),
    }.items():
        yield name, ak.asca(np.log1p(kept), DESIGN)


def peaks(rng: Generator) -> Models:
    """Draw lognormal intensities, of which the lower half are zeros.

    The same variables without their zeros tell the filter's effect from that of the zeros.
    """
    logs = np.log(1000) + rng.normal(size=SHAPE[1]) + rng.normal(size=SHAPE)
    table = pd.DataFrame(np.where(logs > np.log(1000), np.exp(logs), 0))
    kept = filter_variables(table, TABLE, group="group", min_detected=0.8)
    for name, values in {
        "Peaks, no filter, zeros as measured": table,
        "Peaks, 80% of either group, zeros as measured": in_either_group(table, 1),
        "Peaks, filter_variables, zeros as measured": kept.fillna(0),
    }.items():
        yield name, ak.asca(np.log1p(values), DESIGN)
    yield "Peaks, filter_variables, the true values", ak.asca(logs[:, kept.columns], DESIGN)
    censored = ak.asca(kept, DESIGN, preprocess="log", missing="censored", limit=1000)
    yield "Peaks, filter_variables, zeros as non-detects", censored


def drift(rng: Generator) -> Models:
    """Draw two batches of 21 runs in random order, with a QC at every fourth and a curved drift."""
    table = pd.DataFrame({"batch": np.repeat(["x", "y"], 21), "run": np.tile(np.arange(21), 2)})
    qc = (table["run"] % 4 == 0).to_numpy()
    table["group"] = "QC"
    table.loc[~qc, "group"] = rng.permutation(["a", "b"] * 15)
    time = table["run"].to_numpy()[:, None] / 10 - 1
    jump, slope, bend = np.repeat(rng.normal(0, 0.3, (3, 2, 100)), 21, axis=1)
    noise = rng.normal(size=jump.shape) * np.where(qc, 0.1, 0.25)[:, None]
    values = pd.DataFrame(np.exp(8 + jump + slope * time + bend * time**2 + noise))
    corrected = correct_drift(values, table, qc=qc, order="run", batch="batch")
    kept = filter_variables(corrected, table, qc=qc, max_rsd=30)
    design = ak.Design("batch + group", table[~qc])
    for name, given in {"Drift, uncorrected": values, "Drift, corrected, max_rsd=30": kept}.items():
        yield name, ak.asca(given[~qc], design, preprocess="log")


def rates(scenario: Callable[[Generator], Models], runs: int, rng: Generator) -> list[dict]:
    """Return the percents of tables with a significant term, and with any FDR discovery."""
    found: dict[str, list[dict[str, bool]]] = {}
    for _ in range(runs):
        for name, model in scenario(rng):
            test = ak.permutation_test(model, terms="group", n_permutations=99, rng=rng)
            found.setdefault(name, []).append(
                {
                    "Term": test.p_values["group"] <= ALPHA,
                    "Any variable, by FDR": ak.anova(model).p_adjusted["group"].min() <= ALPHA,
                }
            )
    return [{"Table": n, **100 * pd.DataFrame(f).mean(), "Runs": runs} for n, f in found.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1601)
    options = parser.parse_args()
    for number, scenario in enumerate((low_counts, peaks, drift)):
        rows = rates(scenario, options.runs, np.random.default_rng([options.seed, number]))
        write_table("peak_tables", rows, partial=True)
