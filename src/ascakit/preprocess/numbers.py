"""A table of responses to an array of numbers, or an error that says what is in the way."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import counted, listing
from ascakit._linalg import squared_norm
from ascakit._types import Bools, Floats, Ints
from ascakit.design.containers import native
from ascakit.design.tables import from_columns

_REAL = "fiub"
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
        raise ValueError(
            "The responses must be a table with a row for each sample and a column for each "
            f"variable; got {got}."
        )
    return pd.DataFrame(array, copy=False)


def _places(cells: Bools) -> tuple[Ints, Ints]:
    """Return the rows and the columns that hold a marked cell."""
    return np.flatnonzero(cells.any(axis=1)), np.flatnonzero(cells.any(axis=0))


def _text_error(frame: pd.DataFrame, unreadable: Bools, readable: Bools) -> ValueError:
    rows, columns = _places(unreadable)
    row, column = np.argwhere(unreadable)[0]
    value = frame.iat[row, column]
    texts = [str(text) for text in frame.to_numpy()[unreadable][:50]]
    grouped = [match[1] for match in map(_GROUPED_DIGITS.fullmatch, texts) if match]
    if all(map(_DECIMAL_COMMA.fullmatch, texts)):
        cure = "Read the file with decimal=',' (or thousands=',', if the comma groups digits)."
    elif grouped and not any(map(str.isalpha, "".join(texts))):
        cure = f"Read the file with thousands={grouped[0]!r}."
    elif not readable[:, columns].any():
        return ValueError(
            f"The responses hold columns of labels, not numbers: {listing(frame.columns[columns])} "
            f"(such as {value!r}). Move ids to the index with set_index, and drop annotations or "
            "put them in the design. If this is a long table, with a row for each value, pivot it."
        )
    elif len(columns) > 1 and not readable[rows].any():
        return ValueError(
            f"The responses hold rows of labels, not numbers: {listing(frame.index[rows])} "
            f"(such as {value!r}). Drop them, or read the file with skiprows= or header=."
        )
    else:
        cure = (
            f"If it marks a missing value, read the file with na_values=[{value!r}]; for decimal "
            "commas, with decimal=','."
        )
    return ValueError(
        f"The responses hold text in {counted(len(columns), 'column')}: "
        f"{listing(frame.columns[columns])}. For example, {listing([frame.columns[column]])} of "
        f"sample {listing([frame.index[row]])} is {value!r}. {cure}"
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


def as_numbers(frame: pd.DataFrame) -> Floats:
    """Copy a table into double precision."""
    if frame.shape[1] == 0:
        raise ValueError(
            "The responses have no columns. If they came from a file, check its separator (sep=)."
        )
    dtypes = set(frame.dtypes.to_numpy())
    if all(dtype.kind in _REAL for dtype in dtypes):
        if all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return frame.to_numpy(dtype=float, copy=True)
        return frame.to_numpy(dtype=float, na_value=np.nan, copy=True)
    odd = [dtype.kind in "mMc" or dtype == "category" for dtype in frame.dtypes]
    if any(odd):
        raise ValueError(
            "The responses hold dates, categories or complex numbers: "
            f"{listing(frame.columns[odd])}. Drop these columns, or put them in the design."
        )
    return _parse_objects(frame)


def refuse_id_columns(values: Floats, variables: pd.Index) -> None:
    """Refuse numbered ids and replicates, which would otherwise count as measurements."""
    if variables.dtype.kind in _REAL:
        return
    # Ids stand at the edge of a table, and looking only there keeps wide tables quick.
    edge = sorted({*range(min(30, len(variables))), *range(len(variables))[-30:]})
    suspects = [
        name
        for i, name in zip(edge, variables.take(edge).tolist(), strict=True)
        if _ID_NAME.fullmatch(str(name).strip()) and (values[:, i] == np.round(values[:, i])).all()
    ]
    if suspects:
        raise ValueError(
            f"The responses hold columns that look like ids, not measurements: {listing(suspects)}."
            " Drop them, or read the file with index_col=0. If one is a measurement, rename it."
        )


def describe_cells(cells: Bools, samples: pd.Index, variables: pd.Index) -> str:
    """Say where in a table some cells are."""
    rows, columns = _places(cells)
    return (
        f"in {counted(len(columns), 'variable')} ({listing(variables[columns])}) and "
        f"{counted(len(rows), 'sample')} ({listing(samples[rows])})"
    )


def has_gaps(values: Floats, samples: pd.Index, variables: pd.Index) -> bool:
    """Tell whether any value is missing. Infinite values are refused."""
    with np.errstate(all="ignore"):
        if np.isfinite(squared_norm(values)):
            return False
    largest = max(np.fmax.reduce(values, axis=None), -np.fmin.reduce(values, axis=None))
    if largest == np.inf:
        infinite = np.isinf(values)
        raise ValueError(
            f"The responses have {counted(int(infinite.sum()), 'infinite value')}, "
            f"{describe_cells(infinite, samples, variables)}. Was a logarithm taken of zero? "
            "Replace them, or drop those variables."
        )
    if largest > 1e150:
        raise ValueError("The responses exceed 1e150, so their squares overflow. Change the units.")
    return bool(np.isnan(values).any())
