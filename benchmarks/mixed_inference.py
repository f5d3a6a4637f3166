"""Measure the level of the tests of mixed models, and the coverage of their intervals.

Run ``python benchmarks/mixed_inference.py permutation``, ``gllr`` or ``coverage``. A number after
it sets the data sets for each row.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd

import ascakit as ak
from result_tables import write_table
from timing import markdown_table

FORMULA = "group * week + (1|subject)"
TRIAL = {"baseline": {"week": 0}, "equal_baseline": "group", "scale": "baseline"}
# Without this, a table whose random gaps happen to look like non-detects is refused.
TRIAL["missing"] = "impute"
WEEKS = np.array([0, 1, 2, 4])


@dataclass(frozen=True)
class Study:
    """Two groups at four visits. A quarter of the subjects leave early."""

    sizes: tuple[int, int] = (12, 12)
    width: int = 50
    subject_sd: float = 1.0
    slope_sd: float = 0.0
    first_group_noise: float = 1.0
    shared_noise: float = 0.0
    time_effect: float = 0.0
    gaps: float = 0.0

    def draw(self, seed: int) -> tuple[np.ndarray, pd.DataFrame]:
        """Simulate responses in which the groups do not differ."""
        rng, count = np.random.default_rng(seed), sum(self.sizes)
        subject, visit = np.divmod(np.arange(4 * count), 4)
        kept = visit <= np.resize([3, 3, 3, 2, 3, 3, 3, 1], count)[subject]
        subject, visit = subject[kept], visit[kept]
        first, week = subject < self.sizes[0], WEEKS[visit]
        Y = rng.normal(size=(len(week), self.width))
        Y += self.shared_noise * rng.normal(size=(len(week), 1))
        Y *= np.where(first, self.first_group_noise, 1)[:, None]
        Y += self.subject_sd * rng.normal(size=(count, self.width))[subject]
        Y += self.slope_sd * week[:, None] * rng.normal(size=(count, self.width))[subject]
        Y += self.time_effect * rng.normal(size=(4, self.width))[visit]
        Y[rng.random(Y.shape) < self.gaps] = np.nan
        group = np.where(first, "control", "drug")
        return Y, pd.DataFrame({"subject": subject, "week": week, "group": group})


def write_rates(table: str, p_values: dict[str, list[dict[str, float]]]) -> None:
    """Write the percent of p-values at or under 0.05, for each row and term."""
    rows = [
        {"Study": name, **100 * (pd.DataFrame(found) <= 0.05).mean(), "Runs": len(found)}
        for name, found in p_values.items()
    ]
    write_table(table, rows)


def permutation(count: int = 1000) -> None:
    """Test fixed terms that have no effect."""
    slopes, sloped = "group * week + (week|subject)", Study(slope_sd=0.5)
    jobs = {
        "Dropout": (Study(), FORMULA, {}),
        "Equal baseline, baseline scaling, 10% gaps": (Study(gaps=0.1), FORMULA, TRIAL),
        "8 noisier subjects against 16": (Study((8, 16), first_group_noise=1.6), FORMULA, {}),
        "Random slopes, week a factor": (sloped, slopes, {}),
        "Random slopes, week a covariate": (sloped, slopes, {"covariates": "week"}),
    }
    found = {name: [] for name in jobs}
    for name, (study, formula, options) in jobs.items():
        for seed in range(count):
            Y, design = study.draw(seed)
            model = ak.rm_asca(Y, formula, design, **options)
            terms = [term for term in model.layout.fixed if term not in model.layout.absent]
            test = ak.permutation_test(model, terms=terms, n_permutations=199, rng=seed)
            found[name].append(test.p_values)
    write_rates("mixed_permutation", found)


def gllr(count: int = 400) -> None:
    """Test on the default 10 scores. Only the last row's term has an effect."""
    fixed = ["group", "week", "group:week"]
    jobs = {
        "Dropout": (Study(), fixed),
        "10 variables, all kept": (Study(width=10), fixed),
        "No subject variance": (Study(subject_sd=0), [*fixed, "subject"]),
        "Shared noise beside a large time effect": (
            Study(width=10, shared_noise=2, time_effect=3),
            ["group", "group:week"],
        ),
        "8 noisier subjects against 16": (Study((8, 16), first_group_noise=1.6), fixed),
        "Power for a small time effect": (Study(time_effect=0.12), ["week"]),
    }
    found = {f"{name}{kind}": [] for name in jobs for kind in ("", ": published")}
    for name, (study, terms) in jobs.items():
        for seed in range(count):
            Y, design = study.draw(seed)
            model = ak.limm_pca(Y, FORMULA, design)
            test = ak.gllr_test(model, terms=terms, n_resamples=39, rng=seed)
            found[name].append(test.p_values)
            found[f"{name}: published"].append(test.table["published_p_value"].to_dict())
    write_rates("mixed_gllr", found)


def covered(result: ak.factorize.Components, loadings: np.ndarray, scores: np.ndarray) -> list:
    """Return the shares of the true loadings, and of the true non-zero scores, in the intervals."""
    sign, shares = np.sign(result.loadings["PC1"] @ loadings), []
    for part, truth in (("loadings", sign * loadings), ("scores", sign * scores)):
        low, high = (getattr(result, f"{part}_{end}")["PC1"] for end in ("low", "high"))
        shares.append(((low <= truth) & (truth <= high))[truth != 0].mean())
    return shares


def coverage(count: int = 100) -> None:
    """Cover a treatment effect of one component, and the means of one variable."""
    rows = []
    for size in (6, 15):
        study, shares = Study((size, size), width=30), []
        loadings = np.linspace(-1, 2, study.width)
        loadings /= np.linalg.norm(loadings)
        for seed in range(count):
            Y, design = study.draw(seed)
            scores = 2.0 * design["week"].to_numpy() * (design["group"] == "drug").to_numpy()
            options = TRIAL | {"scale": None, "coding": "reference"}
            model = ak.rm_asca(Y + np.outer(scores, loadings), FORMULA, design, **options)
            drawn = ak.bootstrap(model, "group:week", 1, n_resamples=40, rng=seed)
            deleted = ak.jackknife(model, "group:week", 1)
            means = ak.mean_intervals(model, "group:week", 0)
            truth = loadings[0] * np.append(0 * WEEKS, 2 * WEEKS)
            inside = ((means["low"] <= truth) & (truth <= means["high"])).mean()
            shares.append(
                [*covered(drawn, loadings, scores), *covered(deleted, loadings, scores), inside]
            )
        rows.append([str(size), *(f"{share:.1%}" for share in np.mean(shares, axis=0))])
    header = [
        f"{how} {part}" for how in ("Bootstrap", "Jackknife") for part in ("loadings", "scores")
    ]
    print(markdown_table(["Subjects in a group", *header, "Means"], rows))


if __name__ == "__main__":
    jobs = {"permutation": permutation, "gllr": gllr, "coverage": coverage}
    jobs[sys.argv[1]](*map(int, sys.argv[2:]))
