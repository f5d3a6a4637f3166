"""A Sphinx extension that shows the tables that the simulations wrote to ``benchmarks/results``.

A line ``<!-- results: NAME -->`` becomes the table in ``NAME.csv``, with its number of runs. The
two long studies are summarised instead, by ``<!-- results: NAME VIEW -->``.
"""

import re
from functools import partial
from pathlib import Path

import calibration_results
import pandas as pd
import small_study_results
from sphinx.application import Sphinx

MARKER = re.compile(r"^<!-- results: (?P<name>\w+)(?: (?P<view>[\w ]+))? -->$", re.MULTILINE)
RESULTS = Path(__file__).parents[2] / "benchmarks" / "results"
VIEWS = {"calibration": calibration_results.VIEWS, "small_studies": small_study_results.VIEWS}


def markdown(table: pd.DataFrame) -> str:
    """Write a table whose cells are shown as they are."""
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    cells = ([str(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def with_runs(table: pd.DataFrame) -> str:
    """Write a table, and under it the Monte Carlo error sqrt(p (1 - p) / runs) at p = 5%."""
    runs = table["Runs"].astype(int)
    error = 100 * (0.05 * 0.95 / runs.min()) ** 0.5
    same = runs.nunique() == 1
    return (
        f"{markdown(table.drop(columns='Runs') if same else table)}\n\n"
        f"*{'' if same else 'At least '}{runs.min():,} runs a row. From that many, a rate near 5% "
        f"or 95% has a Monte Carlo standard error of {error:.1f} points.*"
    )


def shown(app: Sphinx, marker: re.Match[str]) -> str:
    """Return what stands for a marker."""
    path = RESULTS / f"{marker['name']}.csv"
    app.env.note_dependency(path)
    if not marker["view"]:
        return with_runs(pd.read_csv(path, dtype=str, keep_default_na=False))
    view = VIEWS[marker["name"]][marker["view"]](pd.read_csv(path, keep_default_na=False))
    return view if isinstance(view, str) else markdown(view)


def expand_markers(app: Sphinx, docname: str, source: list[str]) -> None:
    """Put each table at its marker."""
    source[0] = MARKER.sub(partial(shown, app), source[0])


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the extension."""
    app.connect("source-read", expand_markers)
    return {"parallel_read_safe": True}
