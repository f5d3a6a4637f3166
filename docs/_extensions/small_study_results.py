"""A Sphinx extension that shows the results of ``benchmarks/small_studies.py``."""

from pathlib import Path

import numpy as np
import pandas as pd
from calibration_results import markdown
from sphinx.application import Sphinx

RESULTS = Path(__file__).parents[2] / "benchmarks" / "results" / "small_studies.csv"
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


def summary(results: pd.DataFrame) -> str:
    """Write a row for each kind of scenario."""
    head = ["Kind", "Scenarios", "Target at 5%", "Median", "Most", "Target at 1%", "Median", "Most"]
    rows = []
    for name, (words, *targets) in TARGETS.items():
        own = results[results["target"] == name]
        cells = [words, len(own)]
        for target, levels in zip(targets, (own["level_5"], own["level_1"]), strict=True):
            cells += map(percent, [target, levels.median(), levels.max()])
        rows.append([*cells, missed(own).sum()])
    return markdown([*head, "Missed"], rows)


def scenarios(results: pd.DataFrame) -> str:
    """Write a row for each scenario."""
    rows = [
        [row.design, row.term, row.noise, *map(percent, [row.level_5, row.level_1, row.power])]
        for row in results.itertuples()
    ]
    return markdown(["Design", "Term", "Data", "At 5%", "At 1%", "Power"], rows)


def expand_markers(app: Sphinx, docname: str, source: list[str]) -> None:
    """Put each table at its marker."""
    if "<!-- small studies" not in source[0]:
        return
    results = pd.read_csv(RESULTS)
    by_kind = (
        f"### {words}\n\n{scenarios(results[results['target'] == name])}"
        for name, (words, *_) in TARGETS.items()
    )
    tables = {
        "summary": summary(results),
        "misses": scenarios(results[missed(results)]),
        "all": "\n\n".join(by_kind),
    }
    for name, table in tables.items():
        source[0] = source[0].replace(f"<!-- small studies: {name} -->", table)


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the extension."""
    app.connect("source-read", expand_markers)
    return {"parallel_read_safe": True}
