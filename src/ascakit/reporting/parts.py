"""What the page is made of: parts with a few sentences, a table and figures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ascakit.reporting.figures import Picture
from ascakit.viz.style import label_text


@dataclass(frozen=True)
class Table:
    """A table as text. Each row starts with its name."""

    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]


@dataclass(frozen=True)
class Part:
    """A piece of the page, in the order of its fields. `aside` is small print under the table."""

    heading: str = ""
    sentences: list[str] = field(default_factory=list)
    table: Table | None = None
    aside: str = ""
    pictures: list[Picture] = field(default_factory=list)


def _cell(value: Any) -> str:
    if not isinstance(value, tuple) and pd.isna(value):
        return ""
    if isinstance(value, float):
        return number(value)
    return f"{value:,}" if isinstance(value, int) else label_text(value)


def number(value: float) -> str:
    """Write a number to three digits, and without an exponent if it is merely large."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"


def table(frame: pd.DataFrame, corner: str, headings: Mapping[str, str]) -> Table:
    """Write out those columns of `headings` that a table has, with blanks where nothing applies."""
    frame = frame[[name for name in headings if name in frame]]
    rows = [
        [label_text(name), *map(_cell, row)]
        for name, *row in frame.astype(object).itertuples(name=None)
    ]
    numeric = [kind.kind in "iuf" for kind in frame.dtypes]
    return Table([corner, *(headings[name] for name in frame.columns)], [False, *numeric], rows)
