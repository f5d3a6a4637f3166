"""Switch off each correction of the default test in turn, in a scenario that needs it.

OPENBLAS_NUM_THREADS=1 python benchmarks/corrections.py
"""

import argparse
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from result_tables import write_table
from small_studies import p_value
from small_study_scenarios import (
    IMPUTED,
    SCALED,
    Draw,
    Layout,
    Study,
    crossed,
    drifting,
    groups,
    lognormal,
    missing,
    noisier,
    normal,
    subjects,
)

PACKAGE = "ascakit.inference.resampling"


@dataclass(frozen=True)
class Switch:
    """What stands in for a correction when it is off, and null data that show the difference."""

    target: str
    replacement: Any
    study: Study

    def level(self, runs: int, *, on: bool) -> float:
        """Return the share of false positives at 5%."""
        rng, table = np.random.default_rng(0), self.study.layout.table
        tables = (self.study.draw(table, rng) for _ in range(runs))
        found = (p_value(self.study, values, run) <= 0.05 for run, values in enumerate(tables))
        if on:
            return float(np.mean([*found]))
        with patch(f"{PACKAGE}.{self.target}", self.replacement):
            return float(np.mean([*found]))


def _study(layout: Layout, noise: str, draw: Draw, **options: Any) -> Study:
    return Study("", layout, noise, draw, options)


def _pooled(clusters: Any, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    others = v[..., ~clusters.unreplicated]
    return others.mean(axis=-1), clusters.a_diagonal @ clusters.a_diagonal * others.var(-1) / 2


def _two_noisy_cells(table: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    return normal(500)(table, rng) * np.where(table[["B"]] == "B1", 1.6, 1)


def _crossing(table: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    cells = (table.groupby(["A", name]).ngroup() for name in "RS")
    return normal(100)(table, rng) + sum(normal(100)(table, rng)[cell] for cell in cells)


_CROSSED = Layout(
    "2 x 8 x 6, crossed random",
    "A + (1|R) + (1|S) + (1|A:R) + (1|A:S)",
    pd.MultiIndex.from_product([["a", "b"], range(8), range(6)], names=[*"ARS"]).to_frame(False),
)
_DROPOUT = subjects(8, 12, 6, "A", 4)
SWITCHES = {
    "Pairs that residuals do not show": Switch(
        "robust.studentised.squared_root",
        lambda sums: sums[0],
        _study(groups(2, 20), "the pair x 2", noisier(normal(200))),
    ),
    "Unreplicated samples": Switch(
        "robust.studentised.Clusters.borrowed_variance",
        _pooled,
        _study(crossed(2, 3, [1, 7, 5, 6, 7, 5], "A:B"), "two cells x 1.6", _two_noisy_cells),
    ),
    "Cross-fitted scaling": Switch(
        "corrections.scaling._variances_differ",
        lambda *_: [False],
        _study(groups(7, 7), "lognormal, one level x 2", noisier(lognormal(400)), **SCALED),
    ),
    "Weighted scaling": Switch(
        "corrections.scaling._inverse_variances",
        lambda _, hypothesis: np.ones(len(hypothesis.units)),
        _study(groups(3, 3), "one level x 2", noisier(normal(1500)), **SCALED),
    ),
    "Ranks": Switch(
        "terms.correct_ranks",
        lambda problem, *_: problem,
        _study(groups(5, 15), "one level x 3", noisier(normal(2000), factor=3), preprocess="rank"),
    ),
    "Dropout: expected products": Switch(
        "reduction._variance_correction",
        lambda *_: None,
        _study(_DROPOUT, "equal variances", normal(300)),
    ),
    "Dropout: each subject's covariance": Switch(
        "reduction.excess_covariance",
        lambda *_, **__: None,
        _study(_DROPOUT, "random walk", drifting(normal(300))),
    ),
    "Dropout: standard error": Switch(
        "corrections.dropout.dropout_se_factor",
        lambda *_: 1.0,
        _study(subjects(8, 12, 6, "A", 5), "random walk", drifting(normal(30))),
    ),
    "Imputation: bias": Switch(
        "corrections.imputation_bias.ImputationBias.heteroscedastic",
        lambda _, rows, gram: 0 * gram,
        _study(
            crossed(2, 3, 4),
            "missing values, one level x 0.5",
            missing(noisier(normal(1000), factor=0.5)),
            **IMPUTED,
        ),
    ),
    "Imputation: standard error": Switch(
        "corrections.imputation_variance.Scores.spread",
        1.0,
        _study(
            crossed(2, 3, 3),
            "missing values, one level x 3",
            missing(noisier(normal(60), factor=3)),
            **IMPUTED,
        ),
    ),
    "Crossed random terms": Switch(
        "corrections.crossed.crossed_ems_excess",
        lambda *_: {},
        _study(_CROSSED, "equal variances", _crossing),
    ),
}


def main() -> None:
    """Write the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs, rows = parser.parse_args().runs, []
    for name, switch in SWITCHES.items():
        row = {"Correction": name, "Scenario": f"{switch.study.layout.name}; {switch.study.noise}"}
        row["With it"], row["Without"] = (100 * switch.level(runs, on=on) for on in (True, False))
        rows.append(row | {"Runs": runs})
    write_table("corrections", rows)


if __name__ == "__main__":
    main()
