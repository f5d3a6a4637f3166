"""Whatever holds a design, as a DataFrame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted
from ascakit.design.containers import annotations, has_row_labels, native


def from_columns(columns: Mapping[Any, Any], what: str) -> pd.DataFrame:
    """Copy a mapping of columns, refusing those whose rows cannot be paired."""
    columns = {name: native(c) if has_row_labels(c) else c for name, c in columns.items()}
    lengths = {name: len(column) if np.ndim(column) else None for name, column in columns.items()}
    if None in lengths.values() or len(set(lengths.values())) > 1:
        described = ", ".join(
            f"{name!r} {'is no list' if length is None else 'has ' + counted(length, 'value')}"
            for name, length in list(lengths.items())[:12]
        )
        raise InputError(f"Each column of the {what} needs one value for each sample: {described}.")
    indexes = [column.index for column in columns.values() if isinstance(column, pd.Series)]
    if len(indexes) < len(columns) and not all(index.equals(indexes[0]) for index in indexes):
        raise InputError(
            f"The Series of the {what} list their rows differently, so the columns without row "
            "labels cannot be matched to them. Join all the columns in one DataFrame."
        )
    return pd.DataFrame(columns, copy=True)


def as_design_table(table: Any, *, least_rows: int = 2) -> pd.DataFrame:
    """View any table with named columns, or an AnnData's ``obs``, as a DataFrame."""
    table = native(table) if (obs := annotations(table)) is None else obs
    if isinstance(table, pd.DataFrame):
        frame = table
    elif isinstance(table, pd.Series):
        if table.name is None:
            raise InputError(
                "The design is a Series without a name, so the formula cannot refer to it. Name "
                "it, as in design.rename('A')."
            )
        frame = table.to_frame()
    elif isinstance(table, Mapping):
        frame = from_columns(table, "design")
    else:
        raise TypeError(
            "The design must be a table with named columns, such as a DataFrame or a dict of "
            f"lists, not a {type(table).__name__}."
        )
    if len(frame) < least_rows:
        raise InputError(
            f"The design has {counted(len(frame), 'row')}; an analysis needs several samples."
        )
    return frame
