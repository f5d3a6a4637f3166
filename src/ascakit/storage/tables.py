"""Tables, labels and columns of pandas, taken apart into arrays and plain values, and rebuilt."""

from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from ascakit._checks import InputError
from ascakit._result import noted

Parts = tuple[str, dict[str, Any]]
"""The name of a type in the file, and its fields."""


class UnstorableError(InputError):
    """Says what cannot be stored, and what to do instead."""


def _column(labelled: pd.Series | pd.Index) -> Any:
    return labelled.to_numpy() if isinstance(labelled.dtype, np.dtype) else labelled.array


def _dtype_name(dtype: Any) -> str:
    """Name a dtype as pandas reads it. It prints one name for several kinds of text."""
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA:
        return f"string[{dtype.storage}]"
    if isinstance(dtype, pd.StringDtype):
        return "str"
    return "utf8[pyarrow]" if str(dtype) == "string[pyarrow]" else str(dtype)


def _read_column(dtype: Any, values: list[Any]) -> Any:
    if dtype == "string[pyarrow]" and not find_spec("pyarrow"):
        dtype = "string"
    if dtype == "str" and not isinstance(pd.api.types.pandas_dtype(dtype), pd.StringDtype):
        return _read_objects([len(values)], values)  # text as it is kept before pandas 3
    return pd.array(values, dtype=dtype)


def _column_parts(column: ExtensionArray) -> Parts:
    if isinstance(column, pd.Categorical):
        fields = {"codes": column.codes, "categories": column.categories, "ordered": column.ordered}
        return "categorical", fields
    dtype, values = _dtype_name(column.dtype), column.tolist()
    try:
        same = _read_column(dtype, values).astype(column.dtype).equals(column)
    except (TypeError, ValueError, NotImplementedError, LookupError):
        same = False
    if not same:
        raise UnstorableError(f"a column of type {column.dtype}. Convert it with astype")
    return "column", {"dtype": dtype, "values": values}


def _read_objects(shape: list[int], values: list[Any]) -> np.ndarray:
    array = np.fromiter(values, object, len(values)).reshape(shape)
    array.flags.writeable = False  # results share equal arrays
    return array


def _index_parts(index: pd.Index) -> Parts:
    if isinstance(index, pd.MultiIndex):
        levels, codes = list(index.levels), [np.asarray(codes) for codes in index.codes]
        return "multi-index", {"levels": levels, "codes": codes, "names": list(index.names)}
    if isinstance(index, pd.RangeIndex):
        ends = {"start": index.start, "stop": index.stop, "step": index.step}
        return "range", {**ends, "name": index.name}
    timed = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex)
    frequency = getattr(index, "freqstr", None) if timed else None
    return "index", {"values": _column(index), "name": index.name, "frequency": frequency}


def _read_index(values: Any, name: Any, frequency: str | None) -> Any:
    index: Any = pd.Index(values, dtype=values.dtype, copy=True, name=name, tupleize_cols=False)
    if frequency is not None:
        with suppress(ValueError):  # pandas renames frequencies, and the labels are right without
            index.freq = frequency
    return index


def _table_parts(table: pd.DataFrame) -> Parts:
    dtypes = set(table.dtypes)
    if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
        values: Any = table.to_numpy()
    else:
        values = [_column(column) for _, column in table.items()]
    labels = {"index": table.index, "columns": table.columns}
    note = "" if type(table) is pd.DataFrame else table.attrs.get("note", "")
    return "table", {"values": values, **labels, "note": note}


def _read_series(values: Any, index: pd.Index | None = None, name: Any = None) -> pd.Series:
    rows = None if index is None else index.copy()
    return pd.Series(values, rows, dtype=values.dtype, name=name, copy=True)


def _read_table(values: Any, index: pd.Index, columns: pd.Index, note: str) -> pd.DataFrame:
    if isinstance(values, list):
        by_position = dict(enumerate(map(_read_series, values)))
        table = pd.DataFrame(by_position, pd.RangeIndex(len(index)))
    else:
        table = pd.DataFrame(values, dtype=values.dtype, copy=True)
    table.index, table.columns = index.copy(), columns.copy()
    return noted(table, note)


def table_parts(value: Any) -> Parts | None:
    """Take a value of pandas, or an array of objects, apart. Anything else gives None."""
    match value:
        case pd.DataFrame():
            return _table_parts(value)
        case pd.Series():
            return "series", {"values": _column(value), "index": value.index, "name": value.name}
        case pd.Index():
            return _index_parts(value)
        case ExtensionArray():
            return _column_parts(value)
        case pd.Interval():
            return "interval", {"left": value.left, "right": value.right, "closed": value.closed}
        case np.ndarray() if value.dtype == object:
            return "objects", {"shape": list(value.shape), "values": value.ravel().tolist()}
    return None


TABLE_READERS: dict[str, Callable[..., Any]] = {
    "table": _read_table,
    "series": _read_series,
    "index": _read_index,
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi-index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "categorical": pd.Categorical.from_codes,
    "column": _read_column,
    "objects": _read_objects,
    "interval": pd.Interval,
}
