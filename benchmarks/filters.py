"""False positives after variables are filtered, with the groups' labels and without them.

Run ``python benchmarks/filters.py [runs]``. The two groups do not differ.
"""

import sys

import numpy as np
import pandas as pd

import ascakit as ak
from result_tables import write_table

DESIGN = pd.DataFrame({"group": ["a"] * 6 + ["b"] * 8})
SHAPE = (len(DESIGN), 300)
ALPHA, DRAWS = 0.05, 199


def low_counts(rng: np.random.Generator) -> np.ndarray:
    """Draw overdispersed counts, whose means lie around 10."""
    return rng.negative_binomial(2, 2 / (2 + rng.lognormal(np.log(10), 1, SHAPE[1])), SHAPE)


def peaks(rng: np.random.Generator) -> np.ndarray:
    """Draw lognormal intensities, of which the lower half are zeros."""
    logs = rng.normal(size=SHAPE[1]) + rng.normal(size=SHAPE)
    return np.where(logs > 0, 1000 * np.exp(logs), 0)


# How each table is drawn, the rule of `filter_variables`, and the least value that passes.
DATA = {
    "Low counts": (low_counts, {"min_count": 10}, 10),
    "Peaks with zeros": (peaks, {"min_detected": 0.8}, 1),
}


def false_positives(values: pd.DataFrame, rng: np.random.Generator) -> dict[str, bool]:
    """Tell whether the term is significant, and whether any variable is."""
    model = ak.asca(np.log1p(values), "group", DESIGN)
    draws = {"n_permutations": DRAWS, "rng": rng}
    return {
        "Term": ak.permutation_test(model, **draws).p_values["group"] <= ALPHA,
        "Any variable, by FDR": ak.anova(model).p_adjusted["group"].min() <= ALPHA,
        "By max-T": ak.anova(model, "max_t", **draws).p_adjusted["group"].min() <= ALPHA,
    }


def main(runs: int) -> None:
    """Write the percent of false positives after each filter."""
    rows = []
    for name, (draw, rule, least) in DATA.items():
        rng, found = np.random.default_rng(0), {}
        for _ in range(runs):
            values = pd.DataFrame(draw(rng))
            passing = (values >= least).groupby(DESIGN["group"]).mean()
            filtered = {
                "none": values,
                "filter_variables": ak.preprocess.filter_variables(
                    values, DESIGN, group="group", **rule
                ),
                "80% of either group": values.loc[:, passing.max() >= 0.8],
            }
            for how, kept in filtered.items():
                found.setdefault(how, []).append(false_positives(kept, rng))
        rows += [
            {"Data": name, "Filter": how, **100 * pd.DataFrame(hits).mean(), "Runs": runs}
            for how, hits in found.items()
        ]
    write_table("filters", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
