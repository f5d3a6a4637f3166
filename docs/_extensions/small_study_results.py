"""The tables that summarise ``benchmarks/small_studies.py``."""

from functools import partial

import numpy as np
import pandas as pd

# What each kind of scenario holds, and its most false positives at a nominal 5% and 1%.
TARGETS = {
    "normal": ("Normal errors of equal variance", 0.05, 0.01),
    "four or more": ("Irregular or real data, cells of four or more", 0.075, 0.025),
    "two or three": ("Irregular or real data, cells of two or three", 0.10, 0.045),
    "one small cell": ("One cell of one to three is noisier", 0.15, np.nan),
    "skew and scaling": ("Scaled skewed data, cells of six or more", 0.10, np.nan),
    "no target": ("Scaled skewed data, smaller cells", np.nan, np.nan),
}


def percent(share: float) -> str:
    """Write a share as a percent, or nothing."""
    return "" if np.isnan(share) else f"{100 * share:.1f}"


def missed(results: pd.DataFrame) -> pd.Series:
    """Mark the scenarios that exceed a target by more than two standard errors."""
    targets = np.array([TARGETS[name][1:] for name in results["target"]])
    limits = targets + 2 * np.sqrt(targets * (1 - targets) / results[["runs"]].to_numpy())
    return (results[["level_5", "level_1"]] > limits).any(axis=1)


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """Write a row for each kind of scenario."""
    head = ["Kind", "Scenarios", "Target at 5%", "Median", "Most", "Target at 1%", "Median", "Most"]
    rows = []
    for name, (words, *targets) in TARGETS.items():
        own = results[results["target"] == name]
        cells = [words, len(own)]
        for target, levels in zip(targets, (own["level_5"], own["level_1"]), strict=True):
            cells += map(percent, [target, levels.median(), levels.max()])
        rows.append([*cells, missed(own).sum()])
    return pd.DataFrame(rows, columns=[*head, "Missed"])


def scenarios(results: pd.DataFrame) -> pd.DataFrame:
    """Write a row for each scenario."""
    rows = [
        [row.design, row.term, row.noise, *map(percent, [row.level_5, row.level_1, row.power])]
        for row in results.itertuples()
    ]
    return pd.DataFrame(rows, columns=["Design", "Term", "Data", "At 5%", "At 1%", "Power"])


def of_kind(kind: str, results: pd.DataFrame) -> pd.DataFrame:
    """Write a row for each scenario of one kind."""
    return scenarios(results[results["target"] == kind])


VIEWS = {
    "summary": summary,
    "misses": lambda results: scenarios(results[missed(results)]),
    **{kind: partial(of_kind, kind) for kind in TARGETS},
}
