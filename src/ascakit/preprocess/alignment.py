"""Matching the rows of the responses (y) to the rows of the design (x)."""

from collections import Counter

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted, listing
from ascakit._types import Bools
from ascakit.design.levels import composed
from ascakit.preprocess.mismatch import Tables, cure, transposition


def _composed(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex) or index.dtype.kind != "O":
        return index
    return index.map(composed)


def _empty_rows(table: pd.DataFrame) -> Bools:
    """Find rows with nothing in them, looking at whole rows only where the first cell is empty."""
    if table.shape[1] == 0:
        return np.zeros(len(table), dtype=bool)
    empty = np.array(table.iloc[:, 0].array.isna())
    if empty.any():
        empty[empty] = table[empty].isna().all(axis=1).to_numpy()
    return empty


def _without_unlabelled_empty_rows(table: pd.DataFrame) -> pd.DataFrame:
    if isinstance(table.index, pd.MultiIndex) or not table.index.hasnans:
        return table
    blank: Bools = table.index.isna() & _empty_rows(table)
    return table[~blank]


def _mismatch(tables: Tables, y_ids: pd.Index, x_ids: pd.Index) -> ValueError:
    sides = [
        f"{len(extra):,} only in the {name} ({listing(extra, 3)})"
        for name, labels, others in (("responses", y_ids, x_ids), ("design", x_ids, y_ids))
        if len(extra := labels[~labels.to_flat_index().isin(others.to_flat_index())])
    ]
    if y_ids.nlevels != x_ids.nlevels:
        sides = [f"indexes of {counted(y_ids.nlevels, 'level')} and of {x_ids.nlevels}"]
    return InputError(
        f"The row labels do not match. {tables.shapes}, with "
        f"{' and '.join(sides) or 'the labels in different orders'}. {cure(tables)}"
    )


def _by_label(tables: Tables) -> tuple[pd.DataFrame, pd.DataFrame]:
    responses, design = tables.responses, tables.design
    names = responses.index.names
    if len(set(names)) > 1 and Counter(names) == Counter(design.index.names):
        design = design.reorder_levels([design.index.names.index(name) for name in names])
        tables = tables.changed("design", design)
    if responses.index.equals(design.index):
        return responses, design
    responses, design = (
        _without_unlabelled_empty_rows(table.set_axis(_composed(table.index)))
        for table in (responses, design)
    )
    y_ids, x_ids = responses.index, design.index
    if y_ids.equals(x_ids):
        return responses, design
    alike = y_ids.nlevels == x_ids.nlevels and len(y_ids) == len(x_ids)
    if not (alike and y_ids.is_unique and x_ids.is_unique and y_ids.isin(x_ids).all()):
        raise _mismatch(tables, y_ids, x_ids)
    return responses, design.iloc[x_ids.get_indexer(y_ids)]


def _unequal_lengths(tables: Tables) -> ValueError:
    if not tables.square and tables.responses.shape[1] == len(tables.design):
        return InputError(
            f"{tables.shapes}: the samples seem to be in the columns of the responses. Pass "
            f"{transposition(tables.responses)[0]}."
        )
    return InputError(
        f"{tables.shapes}. Rows are matched by position here, so both need one row for each sample."
    )


def align(
    responses: pd.DataFrame, design: pd.DataFrame, *, by_label: bool, square: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Put the design in the order of the responses, less the rows that are empty in both.

    Errors give other advice for responses that are `square`, with the samples in the columns too.
    """
    tables = Tables(responses, design, square)
    if by_label:
        responses, design = _by_label(tables)
    elif len(responses) != len(design):
        raise _unequal_lengths(tables)
    if not design.index.identical(responses.index):
        design = design.set_axis(responses.index)
    if (empty := _empty_rows(responses)).any() and (empty := empty & _empty_rows(design)).any():
        responses, design = responses[~empty], design[~empty]
    return responses, design
