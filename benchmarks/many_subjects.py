"""Time and memory of repeated measures, against their targets.

Run ``python benchmarks/many_subjects.py`` for all jobs, or name ``growth``, ``slopes``,
``memory`` or ``bootstrap``.
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd

import ascakit as ak
from mixed_models import bootstrap_job
from timing import hardware, markdown_table, three_digits, time_once

SIZES, N_BATCHES = (300, 3000), 200
# Linear growth, with room for the cache.
MOST_GROWTH, MOST_MEMORY, MOST_BOOTSTRAP_SECONDS = 12, 4, 3
FORMULAS = (
    "group * day + (day||subject)",
    "group * period + (1|subject/period)",
    "group * visit + (1|subject) + (1|batch)",
)


def cohort(n_subjects: int, n_variables: int) -> tuple[np.ndarray, pd.DataFrame]:
    """Simulate two groups at four visits, with dropout, slopes and crossed batches."""
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(4 * n_subjects), 4)
    kept = visit <= rng.choice([1, 2, 3], n_subjects, p=[0.1, 0.15, 0.75])[subject]
    subject, visit = subject[kept], visit[kept]
    day, batch = visit + rng.uniform(-0.2, 0.2, len(visit)), rng.permutation(len(visit)) % N_BATCHES
    intercepts, slopes = rng.normal(size=(2, n_subjects, n_variables))[:, subject]
    values = rng.normal(size=intercepts.shape) + intercepts + 0.4 * slopes * day[:, None]
    values += 0.5 * rng.normal(size=(N_BATCHES, n_variables))[batch]
    columns = {"subject": subject, "group": subject % 2, "visit": visit, "period": visit // 2}
    return values, pd.DataFrame(columns | {"day": day, "batch": batch})


def verdict(value: float, most: float) -> str:
    """Say whether a target is met."""
    return f"{most:g}: {'met' if value <= most else '**missed**'}"


def fixed_terms(model: ak.factorize.EffectModel) -> list[str]:
    """Name the fixed terms."""
    return [name for name, term in model.design.terms.items() if not term.random]


def _seconds(formula: str, n_subjects: int) -> dict[str, float]:
    values, design = cohort(n_subjects, 20)
    fits = (ak.asca, ak.rm_asca, ak.limm_pca)
    seconds = {fit.__name__: time_once(partial(fit, values, formula, design)) for fit in fits}
    model = ak.asca(values, formula, design)
    test = partial(ak.permutation_test, model, terms=fixed_terms(model), n_permutations=999, rng=0)
    return seconds | {"test of the fixed terms": time_once(test)}


def growth() -> None:
    """Print the seconds for 20 variables, at two sizes that are ten times apart."""
    rows = []
    _seconds(FORMULAS[0], SIZES[0])  # imports
    for formula in FORMULAS:
        small, large = (_seconds(formula, size) for size in SIZES)
        for call in small:
            figures = small[call], large[call], large[call] / small[call]
            name = formula.replace("|", r"\|")
            rows.append([name, call, *map(three_digits, figures), verdict(figures[2], MOST_GROWTH)])
    sizes = (f"{size:,} subjects" for size in SIZES)
    print(markdown_table(["Formula", "Call", *sizes, "Ratio", "Target"], rows))


def slopes() -> None:
    """Print the seconds of 999 draws for subjects and their slopes, where some have two visits."""
    rows = []
    for size in (100, 300, 1000):
        values, design = cohort(size, 20)
        model = ak.asca(values, FORMULAS[0], design)
        test = partial(ak.permutation_test, model, n_permutations=999, rng=0, progress=False)
        seconds = (time_once(partial(test, terms=term)) for term in ("subject", "subject:day"))
        rows.append([f"{size:,}", *map(three_digits, seconds)])
    print(markdown_table(["Subjects", "subject", "subject:day"], rows))


def _peaks(n_subjects: int) -> dict[str, float]:
    values, design = cohort(n_subjects, 200)
    tracemalloc.start()
    model = ak.asca(values, "group * visit + (1|subject)", design)
    peaks = {"asca": tracemalloc.get_traced_memory()[1]}
    for job, terms in {"the fixed terms": fixed_terms(model), "all terms": None}.items():
        ak.permutation_test(model, terms=terms, rng=0, progress=False)
        peaks[f"and the test of {job}"] = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {job: peak / values.nbytes for job, peak in peaks.items()}


def memory() -> None:
    """Print the peak for 3,000 subjects and 200 variables, as a multiple of the data."""
    _peaks(160)  # imports
    peaks = _peaks(SIZES[1]).items()
    rows = [[job, three_digits(peak), verdict(peak, MOST_MEMORY)] for job, peak in peaks]
    print(markdown_table(["Job", "Times the data", "Target"], rows))


def bootstrap() -> None:
    """Print the seconds of 1,000 bootstrap draws of a 200-variable RM-ASCA+."""
    seconds = time_once(bootstrap_job())
    row = ["1,000 bootstrap draws", three_digits(seconds), verdict(seconds, MOST_BOOTSTRAP_SECONDS)]
    print(markdown_table(["Job", "Seconds", "Target"], [row]))


if __name__ == "__main__":
    print(hardware())
    jobs = {job.__name__: job for job in (growth, slopes, memory, bootstrap)}
    for name in sys.argv[1:] or jobs:
        jobs[name]()
