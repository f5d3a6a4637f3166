"""The base of every result: it cannot be changed, and it shows well."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from html import escape
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from ascakit._checks import clipped, shortened
from ascakit._tolerances import NEGLIGIBLE, SAME_STATISTIC

Section: TypeAlias = str | pd.DataFrame

WIDTH = 100
MOST_ROWS = 60
_MOST_COLUMNS = 16
_MOST_NOTES = 30
_MOST_TABLE_LINES = 200
_MOST_LABEL_COLUMNS = 3
# A long cell is folded to the first of these widths at which its table fits.
_CELL_WIDTHS = WIDTH, 60, 50, 40, 32, 24
_SMALLEST_P = 1e-4
_P_VALUE = re.compile(r"p_(value|adjusted|familywise|q2|accuracy)|\w+_p_value")
_WITHOUT_UNITS = re.compile(r"f|t|q2.*|.*percent")
_INTERVAL = "difference", "low", "high"
_ERROR_WEIGHT = re.compile(r"(^|(?<=[+-] ))\d[\d.e+-]*\*")
_LABELLED = pd.DataFrame, pd.Series, pd.Index
_MUTABLE = *_LABELLED, np.ndarray, dict, list, tuple


def _detached(value: Any) -> Any:
    """Return a copy, or a read-only view, through which the original cannot be changed."""
    if not isinstance(value, _MUTABLE):
        return value
    if isinstance(value, _LABELLED):
        return value.copy()
    if isinstance(value, np.ndarray):
        view = value.view()
        view.flags.writeable = False
        return view
    if type(value) is dict:
        return {key: _detached(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_detached, value))
    return value


def written(value: float) -> str:
    """Write a number as tables show it."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def by_term(notes: Mapping[str, str]) -> Iterator[str]:
    """Write each distinct note once, after the terms that it is about. Skip empty ones."""
    for note in filter(None, dict.fromkeys(notes.values())):
        names = [name for name in notes if notes[name] == note]
        yield f"{'Each test' if 1 < len(names) == len(notes) else ', '.join(names)}: {note}."


def _written_number(value: float, column: str, scale: float) -> str:
    if _P_VALUE.fullmatch(column):
        return f"<{_SMALLEST_P:g}" if value < _SMALLEST_P * (1 - NEGLIGIBLE) else written(value)
    # Rounding error is small in itself, and also beside the rest of its column.
    if abs(value) <= min(NEGLIGIBLE, SAME_STATISTIC * scale):
        value = 0.0
    return f"{value:z.2f}" if column.endswith("percent") else written(value)


def _written_cell(cell: Any, column: str, scale: float) -> str:
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, bool | np.bool_):
        return "yes" if cell else "no"
    if isinstance(cell, float | np.floating):
        return _written_number(float(cell), column, scale)
    if column in ("error_term", "tested against") and _ERROR_WEIGHT.search(str(cell)):
        return re.sub(" [+-] ", " and ", _ERROR_WEIGHT.sub("", cell)).removeprefix("- ")
    return str(cell)


def written_cells(table: pd.DataFrame) -> list[list[str]]:
    """Write each column for a reader, with blanks where nothing applies and 0 for rounding error.

    A column's name says if it holds p-values, percents or error terms, whose weights are left out.
    """
    columns = []
    for name, column in table.items():
        peers = table.filter(_INTERVAL) if name in _INTERVAL else column.to_frame()
        sizes = np.abs(peers.select_dtypes(float).to_numpy(dtype=float, na_value=np.nan))
        least = 100 if _WITHOUT_UNITS.fullmatch(str(name)) else 0
        scale = sizes[np.isfinite(sizes)].max(initial=least)
        columns.append([_written_cell(cell, str(name), scale) for cell in column])
    return columns


def _label(label: Any) -> str:
    return "" if label is None else str(label)


def _label_columns(index: pd.Index) -> list[list[str]]:
    """Write each level of an index under its name. An outer label is written when it changes."""
    rows = [tuple(index.names), *(index if index.nlevels > 1 else zip(index))]
    texts = [[_label(label) for label in row] for row in rows]
    if index.nlevels > _MOST_LABEL_COLUMNS:
        return [[", ".join(filter(None, row)) for row in texts]]
    return [
        [
            ""
            if level < index.nlevels and i > 1 and row[:level] == texts[i - 1][:level]
            else row[level - 1]
            for i, row in enumerate(texts)
        ]
        for level in range(1, index.nlevels + 1)
    ]


def _folded(cell: str, width: int) -> list[str]:
    """Break a cell into lines, at a space or a colon if it can, or else within a name."""
    lines, rest = [], clipped(re.sub(r"\s", " ", cell), 2 * WIDTH)
    while len(rest) > width:
        ends = (max(rest.rfind(mark, 1, width) for mark in marks) + 1 for marks in (" :", "_-"))
        end = next(filter(None, ends), width)
        lines.append(rest[:end].rstrip())
        rest = rest[end:]
    return [*lines, rest]


@dataclass(frozen=True)
class _Column:
    """The lines of each cell of a column, starting with its heading."""

    cells: list[list[str]]
    is_label: bool

    @property
    def width(self) -> int:
        return max(len(line) for cell in self.cells for line in cell)

    def padded(self, line: str) -> str:
        return line.ljust(self.width) if self.is_label else line.rjust(self.width)


def _width(columns: list[_Column]) -> int:
    return sum(column.width + 2 for column in columns) - 2


def _blocks(table: pd.DataFrame) -> list[list[_Column]]:
    """Fit a table to the width: fold long cells, or else continue its columns in a new block."""
    labels = _label_columns(table.index)
    if table.columns.name is not None:
        labels[-1][0] = f"{labels[-1][0]} \\ {table.columns.name}".removeprefix(" \\ ")
    values = [[str(name), *cells] for name, cells in zip(table, written_cells(table), strict=True)]

    def folded(width: int) -> list[_Column]:
        return [
            _Column([_folded(cell, width) for cell in cells], i < len(labels))
            for i, cells in enumerate(labels + values)
        ]

    for width in _CELL_WIDTHS:
        if _width(columns := folded(width)) <= WIDTH:
            return [columns]
    columns = folded(min(WIDTH // (len(labels) + 1) - 2, 32))
    blocks = [columns[: len(labels)]]
    for column in columns[len(labels) :]:
        if _width([*blocks[-1], column]) > WIDTH:
            blocks.append(columns[: len(labels)])
        blocks[-1].append(column)
    return blocks


def _block_text(columns: list[_Column]) -> str:
    lines = (
        "  ".join(map(_Column.padded, columns, parts)).rstrip()
        for row in zip(*(column.cells for column in columns), strict=True)
        for parts in zip_longest(*row, fillvalue="")
    )
    return "\n" + "\n".join(lines) + "\n"


def _visible_part(table: pd.DataFrame) -> Iterator[str | list[_Column]]:
    """Yield the blocks of a table's first rows and columns, and count what is left out."""
    shown = table.iloc[:MOST_ROWS, :_MOST_COLUMNS]
    blocks = _blocks(shown)
    while len(shown) > 1 and "".join(map(_block_text, blocks)).count("\n") > _MOST_TABLE_LINES:
        shown = shown.iloc[: len(shown) // 2]
        blocks = _blocks(shown)
    yield from blocks
    for part, whole, noun in zip(shown.shape, table.shape, ("rows", "columns"), strict=True):
        if part < whole:
            yield f"(the first {part} of {whole:,} {noun})"


def _block_html(columns: list[_Column]) -> str:
    rows = []
    for i, row in enumerate(zip(*(column.cells for column in columns), strict=True)):
        tags = ("th" if column.is_label or not i else "td" for column in columns)
        texts = ("<br>".join(map(escape, cell)) for cell in row)
        rows.append("".join(f"<{t}>{text}</{t}>" for t, text in zip(tags, texts, strict=True)))
    head, *body = (f"<tr>{row}</tr>" for row in rows)
    return f'<table class="dataframe"><thead>{head}</thead><tbody>{"".join(body)}</tbody></table>'


def _wrapped(note: str) -> str:
    """Wrap a note with a hanging indent, which shows where the next one starts."""
    indent = " " * (len(note) - len(note.lstrip(" ")) + 2)
    return textwrap.fill(note, WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _note_html(note: str) -> str:
    return f'<div style="max-width: {WIDTH}ch; overflow-wrap: break-word">{escape(note)}</div>'


class _NotedFrame(pd.DataFrame):
    """A table that shows ``attrs["note"]`` under itself. What is derived from it is plain."""

    def __repr__(self) -> str:
        return f"{pd.DataFrame(self)!r}\n{_wrapped(self.attrs['note'])}"

    def _repr_html_(self) -> str:
        table = pd.DataFrame(self)._repr_html_()  # type: ignore[operator]
        return f"{table or ''}{_note_html(self.attrs['note'])}"


def noted(table: pd.DataFrame, note: str) -> pd.DataFrame:
    """Attach a note to a table, unless it is empty."""
    if note:
        table = _NotedFrame(table)
        table.attrs["note"] = shortened(note)
    return table


class Displayed:
    """Shows its ``_sections`` as text in a terminal and as HTML in a notebook, in 100 columns."""

    def _sections(self) -> Iterable[Section]:
        """Yield a title, then lines of text and tables."""
        raise NotImplementedError

    def _visible_sections(self) -> Iterator[str | list[_Column]]:
        """Yield notes and blocks of tables, cut to what a reader can take in."""
        for are_notes, run in groupby(self._sections(), lambda section: isinstance(section, str)):
            sections = list(run)
            if are_notes and (hidden := len(sections) - _MOST_NOTES) > 1:
                sections[_MOST_NOTES - 1 : -1] = [f"({hidden:,} more notes)"]
            for section in sections:
                if isinstance(section, str):
                    yield shortened(section)
                else:
                    yield from _visible_part(section)

    def __repr__(self) -> str:
        texts = (
            _wrapped(section) if isinstance(section, str) else _block_text(section)
            for section in self._visible_sections()
        )
        return "\n".join(texts).replace("\n\n\n", "\n\n").rstrip()

    def _repr_html_(self) -> str:
        title, *body = (
            _note_html(section) if isinstance(section, str) else _block_html(section)
            for section in self._visible_sections()
        )
        divs = "".join(body)
        # The classes keep a notebook from typesetting labels that hold dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><strong>{title}</strong>{divs}</div>'


class Result(Displayed):
    """Hands out copies of its tables, so that editing one never changes the result.

    Subclasses are frozen dataclasses that describe themselves in ``_sections``.
    """

    if not TYPE_CHECKING:  # a type checker would take any attribute name as valid

        def __getattribute__(self, name: str) -> Any:
            value = object.__getattribute__(self, name)
            return value if name.startswith("_") else _detached(value)

        def __delattr__(self, name: str) -> None:
            raise AttributeError(f"{name!r} cannot be deleted: a result cannot be changed.")
