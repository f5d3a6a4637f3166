"""How often diagnose raises a finding on clean data, and how often it names a planted fault.

Run: python benchmarks/diagnostics.py [runs]
"""

import sys

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit.factorize import ASCAModel
from result_tables import write_table

FORMULAS = {
    "balanced": "A * B",
    "unbalanced": "A * B",
    "imputed": "A * B",
    "mixed": "A * B + (1|subject)",
}
# Each fault, with the check that must flag it and the words that its finding must hold.
FAULTS = {
    "outlier": ("outliers", "'s7'"),
    "outlying subject": ("outliers", "'u3'"),
    "noisy level": ("equal spread", "a1"),
    "skew": ("normality", "skewed to the right"),
    "long tails": ("normality", ""),
    "drift": ("drift", "over run"),
    "forgotten batch": ("omitted column", "'batch'"),
    "forgotten subject": ("omitted column", "'subject'"),
    "forgotten interaction": ("omitted term", "A:B"),
    "unrecorded batch": ("structure", "two clusters"),
    "loud variable": ("dominant variables", "variables: 0."),
    "skew, spread and scaling": ("skew with scaling", "skewed and were scaled"),
}
SIZES = {"1 variable": 1, "10": 10, "200": 200, "2,000": 2000}


def layout(rng: np.random.Generator) -> pd.DataFrame:
    """Return 2 x 3 cells of 8 samples, from 16 subjects, in a random run order."""
    subject, time = np.divmod(rng.permutation(48), 3)
    columns = {
        "A": [f"a{s % 2}" for s in subject],
        "B": [f"b{t}" for t in time],
        "subject": [f"u{s}" for s in subject],
        "batch": rng.permutation(np.repeat(list("wxyz"), 12)),
        "run": np.arange(48),
    }
    return pd.DataFrame(columns, index=[f"s{i}" for i in range(48)])


def noise(rng: np.random.Generator, rows: int, mixing: np.ndarray) -> np.ndarray:
    """Return normal noise; three shared factors make up half of it, if `mixing` has them."""
    return rng.normal(size=(rows, mixing.shape[1])) + rng.normal(size=(rows, 3)) @ mixing


def of_levels(rng: np.random.Generator, column: pd.Series, mixing: np.ndarray) -> np.ndarray:
    """Return noise that the samples of each level share."""
    codes, levels = pd.factorize(column)
    return noise(rng, len(levels), mixing)[codes]


def clean(rng: np.random.Generator, kind: str, n_variables: int, correlated: int) -> ASCAModel:
    """Fit data that meet every assumption, and have an effect of B."""
    design, mixing = layout(rng), correlated * rng.normal(size=(3, n_variables)) / 3**0.5
    if kind in ("unbalanced", "mixed"):
        design = design.drop(design.groupby(["A", "B"]).head(2).index[:7])
    values = noise(rng, len(design), mixing) + of_levels(rng, design["B"], mixing)
    if kind == "mixed":
        values += of_levels(rng, design["subject"], mixing)
    if kind == "imputed":
        values[rng.random(values.shape) < 0.15] = np.nan
    options = {"missing": "impute"} if kind == "imputed" else {}
    scale = "auto" if rng.random() < 0.5 else None
    return ak.asca(values, FORMULAS[kind], design, scale=scale, **options)


def faulty(rng: np.random.Generator, fault: str, n_variables: int) -> ASCAModel:
    """Fit correlated data with one fault."""
    design, mixing = layout(rng), rng.normal(size=(3, n_variables)) / 3**0.5
    values, formula, scale = noise(rng, 48, mixing), "A * B", None
    sd, second = np.sqrt(1 + (mixing**2).sum(axis=0)), (design["A"] == "a1").to_numpy()[:, None]
    shift = sd * rng.choice([-1, 1], n_variables)
    match fault:
        case "outlier":
            values[7] += 5 * shift
        case "outlying subject":
            values += of_levels(rng, design["subject"], mixing)
            values[design["subject"] == "u3"] += 8 * shift
            formula = FORMULAS["mixed"]
        case "noisy level":
            values *= 1 + second
        case "skew":
            values = np.exp(0.8 * values / sd)
        case "long tails":
            values /= np.sqrt(rng.chisquare(3, values.shape))
        case "drift":
            values += np.linspace(-1, 1, 48)[:, None] * shift
        case "forgotten batch" | "forgotten subject":
            values += of_levels(rng, design[fault.split()[1]], mixing)
        case "forgotten interaction":
            values += of_levels(rng, design["A"] + design["B"], mixing)
            formula = "A + B"
        case "unrecorded batch":
            values += 4 * (rng.random((48, 1)) < 0.5) * shift
        case "loud variable":
            values[:, 0] *= 10 * n_variables**0.5
        case "skew, spread and scaling":
            values, scale = (np.exp(0.8 * values / sd) - np.exp(0.32)) * (1 + second), "auto"
    return ak.asca(pd.DataFrame(values, design.index), formula, design, scale=scale)


def named(model: ASCAModel, fault: str) -> bool:
    """Tell whether the right check found the fault, and named it."""
    check, words = FAULTS[fault]
    table = ak.diagnose(model, order="run").table.query("flagged")
    return any(words in finding for finding in table.loc[table["check"] == check, "finding"])


def main(runs: int) -> None:
    """Write both tables. A planted fault is nearly always found, so it gets a quarter the runs."""
    rng, count = np.random.default_rng(0), runs // 4

    def alarms(kind: str, size: int) -> float:
        models = (clean(rng, kind, size, correlated=run % 2) for run in range(runs))
        return 100 * np.mean([ak.diagnose(m, order="run").table["flagged"].any() for m in models])

    def found(fault: str, size: int) -> float:
        return 100 * np.mean([named(faulty(rng, fault, size), fault) for _ in range(count)])

    rows = [
        {"Clean data": kind, **{text: alarms(kind, n) for text, n in SIZES.items()}, "Runs": runs}
        for kind in FORMULAS
    ]
    write_table("diagnostics_clean", rows)
    rows = [
        {"Fault": fault, **{text: found(fault, n) for text, n in SIZES.items()}, "Runs": count}
        for fault in FAULTS
    ]
    write_table("diagnostics_faults", rows, decimals=0)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
