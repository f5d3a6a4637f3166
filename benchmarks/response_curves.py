"""False positives and power of the tests behind PRC and partial RDA.

Run: python benchmarks/response_curves.py [runs]
"""

import sys
from typing import Any

import numpy as np
import pandas as pd

import ascakit as ak
from result_tables import write_table

SIZES, TIMES, VARIABLES, DRAWS = (6, 4, 4), 4, 30, 99


def courses(
    rng: np.random.Generator,
    *,
    subject_sd: float = 1,
    dropout: tuple[float, ...] = (0, 0, 0),
    noise: tuple[float, ...] = (1, 1, 1),
    effect: float = 0,
) -> tuple[np.ndarray, pd.DataFrame]:
    """Draw skewed series with a large time effect, and an effect of one treatment that grows."""
    group = np.repeat(np.arange(len(SIZES)), SIZES)
    subject, time = np.divmod(np.arange(len(group) * TIMES), TIMES)
    values = rng.exponential(size=(len(time), VARIABLES)) - 1
    values += subject_sd * rng.normal(size=(len(group), VARIABLES))[subject]
    values *= np.take(noise, group[subject])[:, None]
    values += 5 * rng.normal(size=(TIMES, VARIABLES))[time]
    values += effect * ((group[subject] == 2) * time)[:, None]
    leaves = rng.random(len(group)) < np.take(dropout, group)
    leaves[0] = False  # the control needs every time
    kept = time < np.where(leaves, rng.integers(1, TIMES, len(group)), TIMES)[subject]
    design = pd.DataFrame({"dose": group[subject], "week": time, "unit": subject})
    return values[kept], design[kept]


def prc_p(rng: np.random.Generator, scale: str | None = None, **truth: Any) -> dict[str, float]:
    """Return the published and the reported p-value of one simulated study."""
    units = {"independent": True} if truth.get("subject_sd") == 0 else {"subject": "unit"}
    options = {"scale": scale, "n_permutations": DRAWS, "rng": rng, **units}
    result = ak.prc(*courses(rng, **truth), treatment="dose", time="week", **options)
    return {"p_value": result.p_value, "published_p_value": result.published_p_value}


def asca_p(rng: np.random.Generator, **truth: Any) -> dict[str, float]:
    """Test the treatment of such a study against its subjects."""
    values, design = courses(rng, **truth)
    model = ak.asca(values, "dose * week + (1|unit)", design)
    test = ak.permutation_test(model, terms="dose", n_permutations=DRAWS, rng=rng)
    return {"p_value": test.p_values["dose"]}


def rda_p(rng: np.random.Generator) -> dict[str, float]:
    """Test a factor with no effect, beside a covariate that has one and is related to it."""
    group = np.repeat([0, 1, 2, 3], [3, 5, 6, 6])
    x = rng.normal(size=len(group)) + group
    values = rng.exponential(size=(len(group), VARIABLES)) + np.outer(x, rng.normal(size=VARIABLES))
    model = ak.asca(values, "x + g", {"x": x, "g": group}, covariates="x")
    test = ak.permutation_test(model, terms="g", n_permutations=DRAWS, rng=rng)
    return {"p_value": test.p_values["g"]}


SCENARIOS = {
    "PRC, whole series": prc_p,
    "PRC, independent samples": lambda rng: prc_p(rng, subject_sd=0),
    "PRC, scaled by the residuals": lambda rng: prc_p(rng, scale="residual"),
    "PRC, 30% drop out": lambda rng: prc_p(rng, dropout=(0.3, 0.3, 0.3)),
    "PRC, 60% of one treatment drop out": lambda rng: prc_p(rng, dropout=(0, 0, 0.6)),
    "PRC, one treatment 1.6 times noisier": lambda rng: prc_p(rng, noise=(1, 1, 1.6)),
    "PRC, the same with independent samples": lambda rng: prc_p(
        rng, subject_sd=0, noise=(1, 1, 1.6)
    ),
    "PRC, the same with 30% dropout": lambda rng: prc_p(
        rng, dropout=(0.3, 0.3, 0.3), noise=(1, 1, 1.6)
    ),
    "permutation_test, one treatment 1.6 times noisier": lambda rng: asca_p(rng, noise=(1, 1, 1.6)),
    "Partial RDA, beside a correlated covariate": rda_p,
    "Power, whole series": lambda rng: prc_p(rng, effect=0.25),
    "Power, independent samples": lambda rng: prc_p(rng, subject_sd=0, effect=0.17),
}


def main(runs: int) -> None:
    """Write the percent of data sets with p <= 0.05."""
    rows = []
    for name, p_values in SCENARIOS.items():
        rng = np.random.default_rng(0)
        rates = 100 * (pd.DataFrame([p_values(rng) for _ in range(runs)]) <= 0.05).mean()
        rows.append({"Scenario": name, **rates, "Runs": runs})
    write_table("response_curves", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
