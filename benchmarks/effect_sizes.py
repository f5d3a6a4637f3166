"""Bias and coverage of effect_sizes: python benchmarks/effect_sizes.py [runs]."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import ascakit as ak
from result_tables import write_table


def cells(*counts: int, columns: int = 1) -> pd.DataFrame:
    """Lay out cells of these sizes, with `columns` levels of B in each level of A."""
    cell = np.repeat(np.arange(len(counts)), counts)
    return pd.DataFrame({"A": cell // columns, "B": cell % columns}).astype(str)


def visits(subjects: int, times: int, dropped: Sequence[int] = ()) -> pd.DataFrame:
    """Lay out two groups A of subjects S, at the times B."""
    rows = [(s % 2, s, t) for s, t in np.ndindex(subjects, times)]
    table = pd.DataFrame(rows, columns=["A", "S", "B"]).astype(str)
    return table.drop(index=list(dropped)).reset_index(drop=True)


@dataclass
class Case:
    """A design, its noise, and the term that is sized."""

    table: pd.DataFrame
    formula: str = "A"
    term: str = "A"
    width: int = 200
    correlated: bool = False
    responding: float = 1.0  # the share of variables with an effect
    missing: float = 0.0
    heavy: bool = False
    noisier: float = 1.0  # the SD of the first level of A
    slopes: float = 0.0
    options: dict = field(default_factory=dict)


SIX, AUTO = cells(6, 6), {"scale": "auto"}
UNEVEN = cells(3, 5, 8, 6, 4, 7, columns=3)
WITH_X = cells(10, 10).assign(x=np.linspace(0, 1, 20) + np.tile([0, 0.7], 10))
SUBJECTS, DROPOUT = "A * B + (1|S)", visits(12, 4, [3, 6, 7, 15, 23, 46, 47])
FEW_AND_MANY = visits(16, 3).assign(A=np.repeat(["0", "1"], [12, 36]))
CASES = {
    "3 + 3": Case(cells(3, 3)),
    "3 + 3, correlated": Case(cells(3, 3), correlated=True),
    "6 + 6, one variable": Case(SIX, width=1),
    "6 + 6": Case(SIX),
    "6 + 6, correlated": Case(SIX, correlated=True),
    "6 + 6, autoscaled, 1,000 variables": Case(SIX, width=1000, options=AUTO),
    "6 + 6, autoscaled, correlated": Case(SIX, correlated=True, options=AUTO),
    "6 + 6, autoscaled, a tenth respond": Case(SIX, responding=0.1, options=AUTO),
    "50 + 50": Case(cells(50, 50), width=50),
    "50 + 50, correlated": Case(cells(50, 50), width=50, correlated=True),
    "20 + 20, correlated, t(5) samples": Case(cells(20, 20), correlated=True, heavy=True),
    "4 x 3 in duplicate, correlated": Case(cells(*[2] * 12, columns=3), "A * B", correlated=True),
    "Unbalanced 2 x 3, correlated": Case(UNEVEN, "A * B", correlated=True),
    "Covariate, correlated": Case(WITH_X, "A + x", correlated=True, options={"covariates": "x"}),
    "10% missing, autoscaled": Case(
        cells(8, 8), width=50, missing=0.1, options=AUTO | {"missing": "impute"}
    ),
    "Dropout, between subjects": Case(DROPOUT, SUBJECTS, correlated=True),
    "Dropout, within subjects": Case(DROPOUT, SUBJECTS, "B", correlated=True),
    "Dropout, the subjects": Case(DROPOUT, SUBJECTS, "S", correlated=True),
    "Random slopes, within subjects": Case(visits(12, 4), SUBJECTS, "B", slopes=1.0),
    "The same, correlated too": Case(visits(12, 4), SUBJECTS, "B", correlated=True, slopes=1.0),
    "6 + 6, one group twice as noisy": Case(SIX, correlated=True, noisier=2),
    "4 + 12": Case(cells(4, 12)),
    "4 + 12, the 4 twice as noisy": Case(cells(4, 12), noisier=2),
    "The same, correlated": Case(cells(4, 12), correlated=True, noisier=2),
    "The same, as subjects": Case(FEW_AND_MANY, SUBJECTS, correlated=True, noisier=2),
}
SIZES = {"No effect": 0.0, "Weak": 0.35, "Strong": 1.2}


def population(case: Case, size: float) -> tuple[ak.Design, Callable, float]:
    """Return the design, a function that draws data, and the term's true percent."""
    rng, table, width = np.random.default_rng(0), case.table, case.width
    given = {key: value for key, value in case.options.items() if key == "covariates"}
    design, n = ak.Design(case.formula, table, **given), len(table)
    # Three common factors carry 70% of the variance of correlated variables.
    factors = rng.normal(size=(3, width)) * np.sqrt([[0.45], [0.15], [0.1]]) * case.correlated
    own = np.sqrt(0.3) if case.correlated else 1.0

    def noise(rng: np.random.Generator, rows: int) -> np.ndarray:
        return rng.normal(size=(rows, 3)) @ factors + own * rng.normal(size=(rows, width))

    means, subject = np.zeros((n, width)), None
    for name in (name for name in design.terms if name in ("A", "B", "x")):
        coding = design.matrix(name).to_numpy()
        effect = coding @ noise(rng, coding.shape[1])
        responds = np.arange(width) < case.responding * width
        weight = size * responds / np.sqrt(case.responding) if name == case.term else 0.7
        means += weight * effect / np.sqrt(np.mean(effect**2))
    sd = np.where(table["A"] == "0", case.noisier, 1.0)[:, None]
    subject_sd, time = 0.0, np.zeros((n, 1))
    if "S" in table:
        subject, subject_sd = pd.factorize(table["S"])[0], size if case.term == "S" else 1.0
        time = case.slopes * (table[["B"]].to_numpy(float) - 1.5)

    def draw(rng: np.random.Generator) -> np.ndarray:
        errors = sd * noise(rng, n)
        if case.heavy:
            errors *= np.sqrt(3 / rng.chisquare(5, size=(n, 1)))
        if subject is not None:
            intercepts, slopes = (noise(rng, subject.max() + 1)[subject] for _ in range(2))
            errors += sd * subject_sd * intercepts + time * slopes
        return np.where(rng.random((n, width)) < case.missing, np.nan, means + errors)

    variances = np.square(factors).sum(axis=0) + own**2
    totals = n * (means.var(axis=0) + variances * np.mean(sd**2 * (1 + subject_sd**2) + time**2))
    weights = 1 / totals if "scale" in case.options else np.ones(width)
    if case.term == "S":
        ss = n * subject_sd**2 * variances
    else:
        hypothesis = design.space.row_basis @ design.space.hypotheses[case.term]
        ss = np.square(hypothesis.T @ means).sum(axis=0) * (size > 0)
    return design, draw, 100 * (ss @ weights) / (totals @ weights)


def measure(case: Case, size: float, count: int) -> tuple[float, float, float]:
    """Return the true percent, the mean estimate, and the percent of intervals that cover."""
    (design, draw, truth), rng = population(case, size), np.random.default_rng(1)
    options = {key: value for key, value in case.options.items() if key != "covariates"}
    name = next(name for name in design.terms if name in (case.term, f"A:{case.term}"))
    fits = (ak.asca(draw(rng), design, **options) for _ in range(count))
    _, estimate, low, high = np.array([ak.effect_sizes(m).table.loc[name] for m in fits]).T
    return truth, estimate.mean(), 100 * np.mean((low <= truth) & (truth <= high))


def main(runs: int) -> None:
    """Write the true percent / the mean estimate / the coverage, for each size of effect."""
    rows = []
    for name, case in CASES.items():
        cells = {
            text: "{:.1f} / {:.1f} / {:.1f}".format(*measure(case, size, runs))
            for text, size in SIZES.items()
        }
        rows.append({"Data": name, **cells, "Runs": runs})
    write_table("effect_sizes", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
