"""The base of every result: it cannot be changed, and it shows well."""

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

Section: TypeAlias = str | pd.DataFrame

_MOST_ROWS = 60
_MOST_COLUMNS = 16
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


def _printable(table: pd.DataFrame) -> pd.DataFrame:
    """Format the visible part of a table, with blanks where nothing applies."""
    visible = table.iloc[:_MOST_ROWS, :_MOST_COLUMNS].astype(object)
    return visible.map(
        lambda cell: "" if pd.isna(cell) else written(cell) if isinstance(cell, float) else cell
    )


class _NotedFrame(pd.DataFrame):
    """A table that shows ``attrs["note"]`` under itself. What is derived from it is plain."""

    def __repr__(self) -> str:
        return f"{pd.DataFrame(self)!r}\n{self.attrs['note']}"

    def _repr_html_(self) -> str:
        table = pd.DataFrame(self)._repr_html_()  # type: ignore[operator]
        return f"{table or ''}<div>{escape(self.attrs['note'])}</div>"


def noted(table: pd.DataFrame, note: str) -> pd.DataFrame:
    """Attach a note to a table, unless it is empty."""
    if note:
        table = _NotedFrame(table)
        table.attrs["note"] = note
    return table


class Displayed:
    """Shows its ``_sections`` as text in a terminal and as HTML in a notebook."""

    def _sections(self) -> Iterable[Section]:
        """Yield a title, then lines of text and tables."""
        raise NotImplementedError

    def _visible_sections(self) -> Iterable[Section]:
        for section in self._sections():
            if isinstance(section, str):
                yield section
                continue
            yield _printable(section)
            if section.shape[0] > _MOST_ROWS or section.shape[1] > _MOST_COLUMNS:
                yield f"(part of {section.shape[0]:,} rows x {section.shape[1]:,} columns)"

    def __repr__(self) -> str:
        texts = (
            section if isinstance(section, str) else f"\n{section.to_string()}\n"
            for section in self._visible_sections()
        )
        return "\n".join(texts).replace("\n\n\n", "\n\n").rstrip()

    def _repr_html_(self) -> str:
        title, *body = (
            escape(section) if isinstance(section, str) else section.to_html(border=0)
            for section in self._visible_sections()
        )
        divs = "".join(f"<div>{section_html}</div>" for section_html in body)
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
