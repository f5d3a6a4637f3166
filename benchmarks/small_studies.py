"""Measure the default test's level and power in small studies, for the table that the docs show.

OPENBLAS_NUM_THREADS=1 python benchmarks/small_studies.py --workers 2
"""

import argparse
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit._types import Floats
from result_tables import RESULTS
from small_study_scenarios import Study, studies

DRAWS = 199
TABLE = RESULTS / "small_studies.csv"


def p_value(study: Study, values: Floats, seed: int, method: str = "auto") -> float:
    """Fit and test one data set, through the public calls."""
    model, term = ak.asca(values, study.layout.design, **study.options), study.layout.term
    options = {"terms": term, "method": method, "n_permutations": DRAWS, "progress": False}
    return ak.permutation_test(model, rng=seed, **options).p_values[term]


def effect_size(study: Study, rng: np.random.Generator) -> float:
    """Size an effect so that F, judged by its true null distribution, finds about two in three."""
    design, term = study.layout.design, study.layout.term
    tables = (study.draw(study.layout.table, rng) for _ in range(200))
    f = [ak.asca(values, design, **study.options).table["f"][term] for values in tables]
    middle, high = np.nanquantile(np.minimum(f, 1e3), [0.5, 0.95])
    return 1.4 * (high - middle)


def with_effect(study: Study, values: Floats, size: float, rng: np.random.Generator) -> Floats:
    """Add an effect in a random direction, with this multiple of the error mean square."""
    design, term = study.layout.design, study.layout.term
    options = {"effects": {term: 1.0}, "noise": 0, "n_variables": values.shape[1]}
    effect = ak.datasets.simulate(design, rng=rng, **options).responses.to_numpy()
    model = ak.asca(values, design, **study.options)
    error = model.table["ms"][design.error_terms[term].main]
    effect = effect * np.sqrt(size * error / ak.asca(effect, design).table["ms"][term])
    return values + effect * (np.nanstd(values, axis=0) if "scale" in study.options else 1)


def measure(number: int, runs: int, power_runs: int, method: str, seed: int) -> dict[str, object]:
    """Return a scenario's row of the table."""
    study, rng = studies()[number], np.random.default_rng([seed, number])
    table = study.layout.table
    row = {"target": study.target, "design": study.layout.name, "term": study.layout.term}
    row |= {"noise": study.noise, "runs": runs}
    null = np.array([p_value(study, study.draw(table, rng), run, method) for run in range(runs)])
    row |= {"level_5": np.mean(null <= 0.05), "level_1": np.mean(null <= 0.01)}
    if power_runs:
        rng = np.random.default_rng([seed, number, 1])
        size = effect_size(study, rng)
        tables = (with_effect(study, study.draw(table, rng), size, rng) for _ in range(power_runs))
        found = [p_value(study, values, run, method) for run, values in enumerate(tables)]
        row["power"] = np.mean(np.array(found) <= 0.05)
    return row


def main() -> None:
    """Run the study."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--power-runs", type=int, default=300)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--only", default="", help="a regular expression for scenarios")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=TABLE)
    options = parser.parse_args()
    names = [f"{s.target}; {s.layout.name}; {s.layout.term}; {s.noise}" for s in studies()]
    chosen = [number for number, name in enumerate(names) if re.search(options.only, name)]
    settings = {key: getattr(options, key) for key in ("runs", "power_runs", "method", "seed")}
    rows = []
    with ProcessPoolExecutor(options.workers) as pool:
        for row in pool.map(partial(measure, **settings), chosen):
            rows.append(row)
            print(*row.values(), sep=" | ", flush=True)
    pd.DataFrame(rows).to_csv(options.output, index=False)


if __name__ == "__main__":
    main()
