"""Simulations and timings of vasca and power_curve.

Run ``python benchmarks/selection.py [null|markers|power|speed ...] [--runs N]``.
"""

import argparse
from collections.abc import Sequence
from time import perf_counter

import numpy as np
import pandas as pd
from scipy import stats

import ascakit as ak
from result_tables import write_table


def crossed(*counts: int) -> pd.DataFrame:
    """Return a table of A and B with these cell sizes."""
    cells = ak.datasets.factorial({"A": 2, "B": len(counts) // 2})
    return cells.loc[cells.index.repeat(counts)].reset_index(drop=True)


def visits() -> pd.DataFrame:
    """Return 16 subjects with four visits, of whom six miss the last two."""
    table = ak.datasets.factorial({"A": 2, "S": 8, "B": 4})
    table["S"] = table["A"] + table["S"]
    gone = table["S"].str[-1].isin(["1", "2", "3"]) & table["B"].isin(["B3", "B4"])
    return table[~gone].reset_index(drop=True)


BALANCED, UNBALANCED = crossed(6, 6, 6, 6), crossed(4, 12, 12, 4)
REPEATED = "A * B + (1|S)"
SCALED_SKEW = {"skewed": True, "scale": "auto"}
NULLS = {
    "Balanced": (BALANCED, "A + B", "A", {}),
    "4 + 4 samples": (crossed(4, 4), "A", "A", {}),
    "Balanced, B and A:B large": (BALANCED, "A * B", "A", {"large": ["B", "A:B"]}),
    "Balanced, skewed": (BALANCED, "A * B", "A:B", {"skewed": True, "large": ["B"]}),
    "Balanced, correlated": (BALANCED, "A * B", "A:B", {"correlated": True}),
    "Unbalanced, B large": (UNBALANCED, "A * B", "A:B", {"large": ["B"]}),
    "Unbalanced, skewed": (UNBALANCED, "A * B", "A:B", {"skewed": True}),
    "Small cells twice as noisy": (UNBALANCED, "A * B", "A:B", {"noisy": 2}),
    "The same, 2,000 variables": (UNBALANCED, "A * B", "A", {"noisy": 2, "width": 2000}),
    "The same, correlated": (UNBALANCED, "A * B", "A", {"noisy": 2, "correlated": True}),
    "The same, skewed": (UNBALANCED, "A * B", "A", {"noisy": 2, "skewed": True}),
    "5 + 20, the 5 twice as noisy": (crossed(5, 20), "A", "A", {"noisy": 2}),
    "5 + 20, the same and skewed": (crossed(5, 20), "A", "A", {"noisy": 2, "skewed": True}),
    "5 + 20, the same, autoscaled": (crossed(5, 20), "A", "A", {"noisy": 2, **SCALED_SKEW}),
    "The same, but the 20 noisy": (
        crossed(5, 20),
        "A",
        "A",
        {"noisy": 0.5, **SCALED_SKEW},
    ),
    "The same, but 10 noisy + 11": (
        crossed(10, 11),
        "A",
        "A",
        {"noisy": 2, **SCALED_SKEW},
    ),
    "Between subjects, dropout": (visits(), REPEATED, "A", {"large": ["S", "B"]}),
    "Within subjects, drifting": (visits(), REPEATED, "A:B", {"large": ["S"], "drift": True}),
}


def null_data(
    design: ak.Design,
    rng: np.random.Generator,
    *,
    width: int = 300,
    large: Sequence[str] = (),
    noisy: float = 1,
    **kinds: object,
) -> np.ndarray:
    """Draw noise of some kind, plus large effects of other terms."""
    values = rng.normal(size=(len(design), width))
    if kinds.get("correlated"):
        values += 1.5 * rng.normal(size=(len(design), 3))[:, np.arange(width) % 3]
    if kinds.get("skewed"):
        values = np.exp(0.8 * values) - np.exp(0.32)
    if kinds.get("drift"):
        values = pd.DataFrame(values).groupby(design.table["S"]).cumsum().to_numpy()
    counts = design.space.counts[design.space.cell]
    values = values * np.where(counts < counts.max(), noisy, 1)[:, None]
    effects = dict.fromkeys(large, 3.0)
    signal = ak.datasets.simulate(design, effects=effects, n_variables=width, noise=0, rng=rng)
    return values + signal.responses.to_numpy()


def null(runs: int = 400) -> None:
    """Count selections where no variable responds."""
    rows = []
    for name, (table, formula, term, options) in NULLS.items():
        design, rng, hits = ak.Design(formula, table), np.random.default_rng(0), []
        for _ in range(runs):
            model = ak.asca(null_data(design, rng, **options), design, scale=options.get("scale"))
            found = ak.vasca(model, term, n_permutations=199, rng=rng)
            hits.append([bool(found.selected), found.table["p_familywise"].min() <= 0.05])
        row = {"No variable responds": name}
        row["Selects anything"], row["Any p_familywise passes"] = 100 * np.mean(hits, axis=0)
        rows.append(row | {"Runs": runs})
    write_table("vasca_null", rows)


def markers(runs: int = 400) -> None:
    """Count right and wrong selections among planted markers."""
    design, rows = ak.Design("A * B", crossed(8, 8, 8, 8)), []
    for count, shift in [(5, 3.0), (20, 1.2), (100, 0.8), (250, 0.6)]:
        rng, found = np.random.default_rng(0), []
        for _ in range(runs):
            values = null_data(design, rng, width=500, large=["B"])
            values[design.table["A"] == "A1", :count] += shift
            table = ak.vasca(ak.asca(values, design), "A", n_permutations=399, rng=rng).table
            true, chosen = table.index < count, table["selected"]
            alone = true & (table["p_familywise"] <= 0.05)
            found.append(
                {
                    "Selected, true": (true & chosen).sum(),
                    "Selected, false": (~true & chosen).sum(),
                    "More than respond, %": 100 * (chosen.sum() > count),
                    "True by p_familywise": alone.sum(),
                }
            )
        means = pd.DataFrame(found).mean()
        rows.append({"Markers": count, "Shift": f"{shift:g} SD", **means, "Runs": runs})
    write_table("vasca_markers", rows)


def power(runs: int = 2000) -> None:
    """Compare simulated power with the noncentral F."""
    rows = []
    for width, size in [(1, 0.6), (50, 0.18)]:
        options = {"n_variables": width, "n_repetitions": runs, "effect_scales": [1], "rng": 0}
        curve = ak.power_curve("A", {"A": 3}, effects={"A": size}, replicates=8, **options)
        df = 2 * width, 21 * width
        row = {
            "Variables": width,
            "Size": str(size),
            "Simulated": 100 * curve.table["power"].iloc[0],
        }
        row["Noncentral F"] = 100 * stats.ncf.sf(stats.f.isf(0.05, *df), *df, 24 * width * size**2)
        rows.append(row | {"Runs": runs})
    write_table("power_curve", rows)


def speed(_: int = 0) -> None:
    """Time the defaults."""
    mice = ak.datasets.load_nutrimouse()
    small = ak.asca(mice.responses, "genotype * diet", mice.design, scale="auto")
    design = ak.Design("A * B", crossed(*[10] * 6))
    wide = ak.asca(null_data(design, np.random.default_rng(0), width=50_000), design)
    jobs = {
        "vasca, nutrimouse, diet": lambda: ak.vasca(small, "diet", rng=0),
        "vasca, 60 x 50,000": lambda: ak.vasca(wide, "A", rng=0),
        "power_curve, defaults": lambda: ak.power_curve(
            "A * B", {"A": 2, "B": 3}, effects={"A": 0.2}, rng=0
        ),
        "power_curve, nutrimouse as pilot": lambda: ak.power_curve(small, rng=0),
    }
    for name, job in jobs.items():
        start = perf_counter()
        job()
        print(f"{name} | {perf_counter() - start:.2f} s", flush=True)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (null, markers, power, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(studies))
    parser.add_argument("--runs", type=int, nargs=1, default=[])
    arguments = parser.parse_args()
    for study in arguments.studies:
        studies[study](*arguments.runs)
