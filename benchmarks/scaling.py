"""False positives after each scaling and each step that pools samples.

Run ``python benchmarks/scaling.py [data sets] [name ...]``. The tested term has no effect.
"""

import sys

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit import preprocess as pp
from result_tables import write_table

N_VARIABLES = 2000
HALVES = {"first": range(200), "second": range(200, N_VARIABLES)}
OPTIONS = {
    "none": {},
    "auto": {"scale": "auto"},
    "range": {"scale": "range"},
    "residual": {"scale": "residual"},
    "reference": {"scale": pp.ReferenceSD({"A": 0})},
    "blocks": {"scale": [pp.Auto(variables=HALVES["second"]), pp.Blocks(HALVES)]},
    "batch": {"preprocess": pp.WithinLevels("batch")},
    "batch+auto": {"preprocess": pp.WithinLevels("batch"), "scale": "auto"},
    "pqn": {"preprocess": "pqn"},
    "rank": {"preprocess": "rank"},
    "boxcox": {"preprocess": "boxcox"},
    "yeojohnson": {"preprocess": "yeojohnson"},
    "rebalanced": {},
}


def cells(sizes: list[int]) -> pd.DataFrame:
    """Return a 2 x 2 design with these cell sizes, run in two batches."""
    cell = np.repeat(np.arange(4), sizes)
    return pd.DataFrame({"A": cell // 2, "B": cell % 2, "batch": np.arange(len(cell)) % 2})


def subjects() -> pd.DataFrame:
    """Return 5 + 7 subjects, each seen twice."""
    subject, time = np.divmod(np.arange(24), 2)
    batch = (subject + time) % 2
    return pd.DataFrame({"A": (subject >= 5) * 1, "B": time, "S": subject, "batch": batch})


# The formula, the design, and how many times noisier the first level of A is.
SCENARIOS = {
    "balanced": ("A + B", cells([4, 4, 4, 4]), 1),
    "few": ("A * B", cells([2, 2, 3, 3]), 1),
    "unbalanced": ("A * B", cells([3, 4, 6, 7]), 1),
    "unequal noise": ("A * B", cells([3, 4, 6, 7]), 1.6),
    "subjects": ("A * B + (1|S)", subjects(), 1),
}


def rejections(name: str, scenario: str, count: int, *, by_hand: bool = False) -> float:
    """Return the percent of data sets in which A has p <= 0.05."""
    formula, table, noisier = SCENARIOS[scenario]
    rng, hits = np.random.default_rng(0), 0
    fit = ak.rebalanced_asca if name == "rebalanced" else ak.asca
    if name == "rebalanced":
        if "S" in table:
            return np.nan
        formula = "A * B"
    design = formula if name.startswith(("batch", "rebal")) else ak.Design(formula, table)
    given = (design, table) if isinstance(design, str) else (design,)
    for seed in range(count):
        values = rng.normal(size=(len(table), N_VARIABLES))
        values *= np.where(table["A"] == 0, noisier, 1)[:, None]
        if "S" in table:
            values += rng.normal(size=(12, N_VARIABLES))[table["S"]]
        values += 12 + rng.normal(size=(2, N_VARIABLES))[table["B"]] / 2
        model = fit(values, *given, **OPTIONS[name])
        if by_hand:
            model = ak.asca(model.preprocessed, formula, table)
        test = ak.permutation_test(model, terms="A", n_permutations=199, rng=seed)
        hits += test.p_values["A"] <= 0.05
    return 100 * hits / count


def main(count: str = "400", *names: str) -> None:
    """Write a row for each option. A name that ends in * is preprocessed outside the model."""
    rows = []
    for name in names or [*OPTIONS, "residual*", "reference*", "batch*"]:
        option, by_hand = name.rstrip("*"), name.endswith("*")
        rates = {s: rejections(option, s, int(count), by_hand=by_hand) for s in SCENARIOS}
        label = option + ", done beforehand" * by_hand
        rows.append({"Preprocessing": label, **rates, "Runs": count})
    write_table("scaling", rows, partial=bool(names))


if __name__ == "__main__":
    main(*sys.argv[1:])
