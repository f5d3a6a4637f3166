"""False positives, power, time and memory of glm_asca.

OPENBLAS_NUM_THREADS=1 python benchmarks/counts.py [--studies FOLDER] [--only TEXT]

The folder holds NAME_responses.csv.gz and NAME_design.csv for tasmania and dietswap.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

import ascakit as ak
from ascakit.factorize import GLMModel
from ascakit.inference.glm.anova import _each_variable
from ascakit.inference.glm.score_test import plan_scores
from ascakit.inference.resampling.engine import Resampling
from result_tables import write_table

Study = tuple[pd.DataFrame, pd.DataFrame]

N_VARIABLES, RESPONDING, ALPHA = 200, 20, 0.05


def _counts(rng: Generator, eta: np.ndarray, term: np.ndarray, shift: float) -> np.ndarray:
    """Sparse, overdispersed and correlated counts, of which a tenth respond to the term."""
    n = len(eta)
    eta = eta + rng.normal(-0.5, 1.5, N_VARIABLES)
    eta += rng.normal(size=(n, 3)) @ rng.normal(0, 0.3, (3, N_VARIABLES))
    eta[:, :RESPONDING] += shift * np.outer(term - term.mean(), rng.choice([-1, 1], RESPONDING))
    size = rng.uniform(0.7, 5, N_VARIABLES)
    return rng.poisson(np.exp(eta) * rng.gamma(size, 1 / size, eta.shape))


def _effects(rng: Generator, codes: np.ndarray, sd: float) -> np.ndarray:
    return rng.normal(0, sd, (codes.max() + 1, N_VARIABLES))[codes]


def crossed(rng: Generator, shift: float, family: str = "negative_binomial") -> GLMModel:
    """2 x 3 x 4, beside a large effect, at unequal depths."""
    a, b = np.repeat([0, 1], 12), np.tile([0, 1, 2], 8)
    depth = rng.normal(0, 0.5, 24)
    y = _counts(rng, _effects(rng, b, 1.5) + depth[:, None], a, shift)
    table = {"A": a.astype(str), "B": b.astype(str)}
    y = y > 0 if family == "binomial" else y
    return ak.glm_asca(y.astype(int), "A + B", table, family=family, offset=depth)


def deeper(rng: Generator, shift: float, sizes: tuple[int, int]) -> GLMModel:
    """Sequence the second group three times as deeply."""
    a = np.repeat([0, 1], sizes)
    depth = rng.normal(0, 0.3, len(a)) + np.log(3) * (a - 0.5)
    y = _counts(rng, depth[:, None], a, shift)
    return ak.glm_asca(y, "A", {"A": a.astype(str)}, offset=depth)


def covariate(rng: Generator, shift: float, gap: float) -> GLMModel:
    """Beside a covariate with large effects, whose groups' means are `gap` SDs apart."""
    a = np.repeat([0, 1], 12)
    x = a
    while np.corrcoef(x, a)[0, 1] ** 2 > 0.33:  # such a term gets no p-value
        x = rng.normal(size=24) + gap * (a - 0.5)
    y = _counts(rng, np.outer(x, rng.normal(0, 0.7, N_VARIABLES)), a, shift)
    return ak.glm_asca(y, "A + x", {"A": a.astype(str), "x": x}, covariates="x")


def subjects(rng: Generator, shift: float, *, within: bool) -> GLMModel:
    """Twelve subjects in two groups, with four visits that are correlated in series."""
    subject, visit = np.repeat(np.arange(12), 4), np.tile(np.arange(4), 12)
    group = subject // 6
    tested, other = (visit, group) if within else (group, visit)
    series = rng.normal(0, 0.4, (12, 4, N_VARIABLES)).cumsum(axis=1).reshape(48, -1)
    eta = _effects(rng, subject, 0.7) + _effects(rng, other, 1) + series - series.var() / 2
    eta -= 0.4**2 / 2 * visit[:, None]  # so that the mean count stays the same
    y = _counts(rng, eta, (tested > tested.mean()) * 1.0, shift)
    table = {"A": tested.astype(str), "B": other.astype(str), "S": subject.astype(str)}
    return ak.glm_asca(y, "A + B + (1|S)", table, family="poisson")


def relabelled(
    rng: Generator, shift: float, study: Study, strata: str, formula: str, offset: str | None = None
) -> GLMModel:
    """Deal A at random in a real table. An effect thins a tenth of its variables in one level."""
    y, table = study
    if strata == "subjects":
        codes = pd.factorize(table["subject"])[0]
        a = rng.permutation(np.arange(codes.max() + 1) % 2)[codes]
    else:
        ranks = pd.Series(rng.random(len(y)), table.index).groupby(table[strata]).rank()
        a = ranks.to_numpy(int) % 2
    thinned = rng.permutation(y.shape[1]) < max(y.shape[1] // 10, 3)
    y = rng.binomial(y, np.exp(-shift * np.outer(a, thinned)))
    family = "poisson" if strata == "subjects" else "negative_binomial"  # for speed
    return ak.glm_asca(y, formula, table.assign(A=a.astype(str)), offset=offset, family=family)


def each_variable(model: GLMModel, rng: Generator) -> np.ndarray:
    """Return A's column of ``anova(model).p_adjusted``, and skip the other terms."""
    plan = plan_scores(model.design, "A")[0]["A"]
    return _each_variable(model, plan, "fdr_bh", Resampling.of(3999, rng, False))[0]["p_adjusted"]


def rates(
    scenario: Callable[..., GLMModel], shift: float, repetitions: int, seed: int
) -> np.ndarray:
    """Return how often A is significant, and how often any variable is at that FDR."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(repetitions):
        model = scenario(rng, shift)
        p = ak.permutation_test(model, terms="A", n_permutations=199, rng=rng).p_values["A"]
        each = each_variable(model, rng)
        found.append([p <= ALPHA, (each <= ALPHA).any()])
    return 100 * np.mean(found, axis=0)


def load(folder: Path, name: str) -> Study:
    """Read a study's responses and design."""
    y = pd.read_csv(folder / f"{name}_responses.csv.gz", index_col=0)
    return y, pd.read_csv(folder / f"{name}_design.csv", index_col=0)


def cost(name: str, y: Any, formula: str, table: Any, draws: int) -> None:
    """Print the time and the peak memory of a fit with its table and its test."""

    def run() -> None:
        model = ak.glm_asca(y, formula, table, offset="depth")
        ak.permutation_test(model, n_permutations=draws, rng=0)

    run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = time.process_time()
    run()
    seconds, size = time.process_time() - start, 8 * np.size(y)
    print(f"{name}: {seconds:.3f} s, {peak / 1e6:.1f} MB, {peak / size:.1f} times the data")


def main() -> None:
    """Print the costs, then write a row for each scenario."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--repetitions", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1601)
    options = parser.parse_args()
    scenarios: dict[str, Callable[..., GLMModel]] = {
        "2 x 3, beside a large effect, unequal depths": crossed,
        "The same as presences": partial(crossed, family="binomial"),
        "12 of 24 samples 3 times deeper": partial(deeper, sizes=(12, 12)),
        "18 of 24 samples 3 times deeper": partial(deeper, sizes=(6, 18)),
        "6 of 24 samples 3 times deeper": partial(deeper, sizes=(18, 6)),
        "Beside a covariate with large effects": partial(covariate, gap=0),
        "The groups 1 SD apart in that covariate": partial(covariate, gap=1),
        "Between subjects, 6 against 6": partial(subjects, within=False),
        "Within subjects, correlated in series": partial(subjects, within=True),
    }
    if options.studies:
        tasmania, (y, table) = (load(options.studies, name) for name in ("tasmania", "dietswap"))
        first = table["timepoint"] == 1
        visit = y[first], table[first]
        scenarios["Tasmanian copepods (16 x 12), relabelled"] = partial(
            relabelled, study=tasmania, strata="block", formula="A + block"
        )
        scenarios["dietswap's first visit (38 x 130), relabelled"] = partial(
            relabelled, study=visit, strata="nationality", formula="A + nationality", offset="depth"
        )
        scenarios["dietswap (222 x 130), subjects relabelled"] = partial(
            relabelled,
            study=(y, table),
            strata="subjects",
            formula="A + (1|subject)",
            offset="depth",
        )
    if options.only in "cost":
        if options.studies:
            two = visit[1].assign(A=np.resize(["a", "b"], first.sum()))
            cost(
                "dietswap's first visit",
                visit[0].loc[:, visit[0].any()],
                "nationality + A",
                two,
                199,
            )
        rng = np.random.default_rng(0)
        wide = rng.negative_binomial(1, 1 / (1 + rng.lognormal(0, 1.5, 5000)), (200, 5000))
        two = {"A": np.repeat(["a", "b"], 100), "B": np.tile(list("abcd"), 50)}
        cost("200 x 5,000", wide, "A + B", two, 999)
    for name, scenario in scenarios.items():
        if options.only in name:
            null = rates(scenario, 0, options.repetitions, options.seed)
            power = rates(scenario, 2, options.repetitions // 6, options.seed + 1)
            row = {"Scenario": name, "Term": null[0], "Term: power": round(power[0])}
            row |= {"Any variable": null[1], "Any variable: power": round(power[1])}
            write_table("counts", [row | {"Runs": options.repetitions}], partial=True)


if __name__ == "__main__":
    main()
