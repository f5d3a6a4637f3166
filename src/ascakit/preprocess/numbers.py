"""A table of responses to an array of numbers, or an error that says what is in the way."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted, listing
from ascakit._linalg import squared_norm
from ascakit._types import Bools, Floats, Ints
from ascakit.design.containers import native
from ascakit.design.tables import from_columns
from ascakit.preprocess.lookalikes import edge_columns

_REAL = "fiub"
_MOST_MARKERS = 10
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d. ]*,\d+([eE][-+]?\d+)?\s*")
_GROUPED_DIGITS = re.compile(r"\s*[-+]?\d{1,3}([,'\s])\d{3}(\1\d{3})*(\.\d+)?\s*")
_ID_NAME = re.compile(
    r"unnamed: \d+|index|level_0|(\w+[ _.-])?id|"
    r"(sample|subject|patient|rep|replicate|run|order|batch|block|plate|injection)"
    r"([ _.-]?(id|no|nr|number|order))?",
    re.IGNORECASE,
)


def as_frame(responses: Any) -> pd.DataFrame:
    """View any table of responses as a DataFrame. An array is labelled from 0."""
    responses = native(responses)
    if isinstance(responses, pd.DataFrame):
        return responses
    if isinstance(responses, pd.Series):
        return responses.to_frame()
    if isinstance(responses, Mapping):
        return from_columns(responses, "responses")
    if isinstance(responses, np.ma.MaskedArray):
        responses = np.ma.filled(responses.astype(float), np.nan)
    array = np.asarray(responses)
    if array.ndim not in (1, 2):
        got = f"{array.ndim} dimensions" if array.ndim else f"a {type(responses).__name__}"
        raise InputError(
            "The responses must be a table with a row for each sample and a column for each "
            f"variable; got {got}."
        )
    return pd.DataFrame(array, copy=False)


def _places(cells: Bools) -> tuple[Ints, Ints]:
    """Return the rows and the columns that hold a marked cell."""
    return np.flatnonzero(cells.any(axis=1)), np.flatnonzero(cells.any(axis=0))


def _reading_options(texts: list[str]) -> str:
    """Give the options of pandas' readers under which all this text is a number, or missing."""
    grouped = {text: match[1] for text in texts if (match := _GROUPED_DIGITS.fullmatch(text))}
    commas = [text for text in texts if _DECIMAL_COMMA.fullmatch(text)]
    markers = [text for text in texts if not _is_written_number(text)]
    options, start, remarks = [], "Read", ""
    if commas and all(text in commas for text, mark in grouped.items() if mark == ","):
        marks = [mark for mark in ". " if any(mark in text.strip() for text in commas)]
        options += ["decimal=','", *(f"thousands={mark!r}" for mark in marks[:1])]
        if all(text in grouped for text in commas):
            start = "If the comma is a decimal mark, read"
            remarks = " If it groups digits, give thousands=',' instead."
    elif grouped:
        options.append(f"thousands={next(iter(grouped.values()))!r}")
    if markers:
        options.append(f"na_values={markers[:_MOST_MARKERS]!r}")
        remarks += " That makes such text a missing value: if it is a mistyped number, correct it."
    return f"{start} the file with {', '.join(options)}.{remarks}"


def _is_written_number(text: str) -> bool:
    return bool(_DECIMAL_COMMA.fullmatch(text) or _GROUPED_DIGITS.fullmatch(text))


def _text_error(frame: pd.DataFrame, unreadable: Bools, readable: Bools) -> ValueError:
    cells, words = frame.to_numpy(), unreadable.copy()
    codes, texts = pd.factorize(cells[unreadable].astype(str))
    words[unreadable] = ~np.array([_is_written_number(text) for text in texts])[codes]
    numbers = readable | (unreadable & ~words)
    # One word in a column that is otherwise empty may belong to a row of units.
    labels = np.flatnonzero((words.sum(axis=0) > (len(frame) > 1)) & ~numbers.any(axis=0))
    if len(labels):
        value, names = cells[words[:, labels[0]], labels[0]][0], frame.columns[labels]
        return InputError(
            f"The responses hold columns of labels, not numbers: {listing(names)} (such as "
            f"{value!r}). Move ids to the index with set_index, and drop annotations or put them "
            "in the design. If this is a long table, with a row for each value, pivot it."
        )
    if len(labels := np.flatnonzero((words.sum(axis=1) > 1) & ~numbers.any(axis=1))):
        value = cells[labels[0], words[labels[0]]][0]
        return InputError(
            f"The responses hold rows of labels, not numbers: {listing(frame.index[labels])} "
            f"(such as {value!r}). Drop them from both tables, or read the file with skiprows=."
        )
    columns, (row, column) = _places(unreadable)[1], np.argwhere(unreadable)[0]
    return InputError(
        f"The responses hold text in {counted(len(columns), 'column')}: "
        f"{listing(frame.columns[columns])}. For example, {listing([frame.columns[column]])} of "
        f"sample {listing([frame.index[row]])} is {cells[row, column]!r}. "
        f"{_reading_options(texts.tolist())}"
    )


def _parse_objects(frame: pd.DataFrame) -> Floats:
    cells = pd.Series(frame.to_numpy(dtype=object).ravel(), dtype=object)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    unreadable = np.isnan(numbers) & cells.notna().to_numpy()
    unreadable[unreadable] = [str(cell).strip() != "" for cell in cells[unreadable]]
    if unreadable.any():
        readable = ~np.isnan(numbers)
        raise _text_error(frame, unreadable.reshape(frame.shape), readable.reshape(frame.shape))
    return numbers.reshape(frame.shape).copy()


def as_numbers(frame: pd.DataFrame, *, copy: bool = True) -> Floats:
    """Return a table in double precision. Without `copy`, that may be the table's own array."""
    if frame.shape[1] == 0:
        raise InputError(
            "The responses have no columns. If they came from a file, check its separator (sep=)."
        )
    dtypes = set(frame.dtypes.to_numpy())
    if all(dtype.kind in _REAL for dtype in dtypes):
        if all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return frame.to_numpy(dtype=float, copy=copy)
        return frame.to_numpy(dtype=float, na_value=np.nan, copy=True)
    odd = [dtype.kind in "mMc" or dtype == "category" for dtype in frame.dtypes]
    if any(odd):
        raise InputError(
            "The responses hold dates, categories or complex numbers: "
            f"{listing(frame.columns[odd])}. Drop these columns, or put them in the design."
        )
    return _parse_objects(frame)


def refuse_id_columns(values: Floats, variables: pd.Index) -> None:
    """Refuse numbered ids and replicates, which would otherwise count as measurements."""
    if variables.dtype.kind in _REAL:
        return
    edge = edge_columns(len(variables))
    suspects = [
        name
        for i, name in zip(edge, variables.take(edge).tolist(), strict=True)
        if _ID_NAME.fullmatch(str(name).strip()) and (values[:, i] == np.round(values[:, i])).all()
    ]
    if suspects:
        raise InputError(
            f"The responses hold columns that look like ids, not measurements: {listing(suspects)}."
            f" Pass responses.drop(columns={suspects!r}), or make ids the index of both tables "
            "with set_index. If one is a measurement, rename it."
        )


def describe_cells(cells: Bools, samples: pd.Index, variables: pd.Index) -> str:
    """Say where in a table some cells are."""
    rows, columns = _places(cells)
    return (
        f"in {counted(len(columns), 'variable')} ({listing(variables[columns])}) and "
        f"{counted(len(rows), 'sample')} ({listing(samples[rows])})"
    )


def has_missing(values: Floats, samples: pd.Index, variables: pd.Index) -> bool:
    """Tell whether any value is missing. Infinite values are refused."""
    with np.errstate(all="ignore"):
        if np.isfinite(squared_norm(values)):
            return False
    largest = max(np.fmax.reduce(values, axis=None), -np.fmin.reduce(values, axis=None))
    if largest == np.inf:
        infinite = np.isinf(values)
        raise InputError(
            f"The responses have {counted(int(infinite.sum()), 'infinite value')}, "
            f"{describe_cells(infinite, samples, variables)}. Was a logarithm taken of zero? "
            "Replace them, or drop those variables."
        )
    if largest > 1e150:
        raise InputError("The responses exceed 1e150, so their squares overflow. Change the units.")
    return bool(np.isnan(values).any())
