"""Keep a simulation's table as a CSV in ``benchmarks/results``, for the docs to show.

In a script, give a dict for each row. Its keys are the headings as a reader should see them,
the first names the scenario, and rates are percents::

    rows = [{"Scenario": name, "False positives, %": 100 * level, "Runs": runs}, ...]
    write_table("weights", rows)

In a page, this line then becomes the table, with its number of runs::

    <!-- results: weights -->

`docs/_extensions/simulation_results.py` does that.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).with_name("results")


def write_table(
    name: str,
    rows: pd.DataFrame | Iterable[Mapping[str, object]],
    *,
    decimals: int = 1,
    partial: bool = False,
) -> None:
    """Print a table, and write it to ``results/NAME.csv``.

    It needs a column "Runs", with the number of data sets behind each row. Floats are written
    with `decimals` places, and NaN as an empty cell. Set `partial` when only some scenarios were
    run: their rows replace the stored rows with the same first cell, and the others stay.
    """
    table, path = pd.DataFrame(rows), RESULTS / f"{name}.csv"
    if "Runs" not in table:
        raise ValueError(f"The table {name!r} needs a column 'Runs'. It has {list(table)}.")
    table = table.map(lambda cell: _text(cell, decimals))
    print(f"\n{name}\n{table.to_string(index=False)}", flush=True)
    if partial and path.exists():
        both = pd.concat([pd.read_csv(path, dtype=str, keep_default_na=False), table])
        table = both.groupby(table.columns[0], sort=False, as_index=False).last()
    table = table[[*table.columns.drop("Runs"), "Runs"]]
    table.to_csv(path, index=False)


def _text(cell: object, decimals: int) -> str:
    if pd.isna(cell):
        return ""
    return f"{cell:.{decimals}f}" if isinstance(cell, float) else str(cell)
