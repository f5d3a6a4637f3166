"""Matching the rows of the responses to the rows of the design."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import counted, listing
from ascakit._types import Bools
from ascakit.design.levels import composed


def _shape(table: pd.DataFrame) -> str:
    return f"{table.shape[0]:,} x {table.shape[1]:,}"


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


def _transposed(responses: pd.DataFrame, design: pd.DataFrame) -> ValueError:
    return ValueError(
        f"The responses are {_shape(responses)} and the design is {_shape(design)}: the samples "
        "seem to be in the columns of the responses. Pass responses.T."
    )


def _loose(labels: pd.Index) -> set[str]:
    """Spell labels so that 001, 1 and 1.0, or S1 and s1, agree."""
    return {str(label).strip().casefold().removesuffix(".0").lstrip("0") for label in labels}


def _id_column(table: pd.DataFrame, labels: pd.Index) -> Any:
    wanted = _loose(labels)
    for position in range(min(table.shape[1], 100)):
        column = table.iloc[:, position]
        if column.is_unique and 2 * len(_loose(pd.Index(column)) & wanted) > len(wanted):
            return column.name
    return None


def _cure(responses: pd.DataFrame, design: pd.DataFrame) -> str:
    ours, theirs = responses.index, design.index
    if ours.isin(theirs).all():
        return "To analyse the samples that were measured, pass design.loc[responses.index]."
    if theirs.isin(ours).all():
        return "To analyse the samples that the design lists, pass responses.loc[design.index]."
    for name, table, labels in (("design", design, ours), ("responses", responses, theirs)):
        if (column := _id_column(table, labels)) is not None:
            return f"The ids seem to be in a column: pass {name}.set_index({column!r})."
    if _loose(ours) == _loose(theirs):
        return (
            "They differ only in type, leading zeros or letter case: spell them alike, and read "
            "ids as text (dtype={'id': str})."
        )
    return (
        "Give both tables the sample ids as index, with set_index. If the rows are in the same "
        "order already, pass responses.to_numpy()."
    )


def _mismatch(responses: pd.DataFrame, design: pd.DataFrame) -> ValueError:
    ours, theirs = responses.index, design.index
    in_columns = 2 * len(_loose(responses.columns) & _loose(theirs)) > len(theirs)
    numbered = isinstance(responses.columns, pd.RangeIndex)
    # Ids that agree outweigh a number of variables that happens to be the number of samples.
    named_alike = not isinstance(ours, pd.RangeIndex) and ours.isin(theirs).any()
    shaped_so = len(responses) != len(design) == responses.shape[1]
    if (in_columns and not numbered) or (shaped_so and not named_alike):
        return _transposed(responses, design)
    sides = [
        f"{len(extra):,} only in the {name} ({listing(extra, 3)})"
        for name, extra in (
            ("responses", ours[~ours.isin(theirs)]),
            ("design", theirs[~theirs.isin(ours)]),
        )
        if len(extra)
    ]
    return ValueError(
        f"The row labels do not match: the responses have {counted(len(ours), 'sample')} and the "
        f"design has {len(theirs):,}, with {' and '.join(sides)}. {_cure(responses, design)}"
    )


def _by_label(responses: pd.DataFrame, design: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    names = responses.index.names
    if len(set(names)) > 1 and Counter(names) == Counter(design.index.names):
        design = design.reorder_levels([design.index.names.index(name) for name in names])
    if responses.index.equals(design.index):
        return responses, design
    responses, design = (
        _without_unlabelled_empty_rows(table.set_axis(_composed(table.index)))
        for table in (responses, design)
    )
    ours, theirs = responses.index, design.index
    if ours.equals(theirs):
        return responses, design
    if ours.nlevels != theirs.nlevels:
        raise ValueError(
            f"The index of the responses has {counted(ours.nlevels, 'level')} and that of the "
            f"design has {theirs.nlevels}. Give both the sample ids as index, with set_index."
        )
    if not (ours.isin(theirs).all() and theirs.isin(ours).all()):
        raise _mismatch(responses, design)
    for name, labels in (("responses", ours), ("design", theirs)):
        if not labels.is_unique:
            raise ValueError(
                f"Row labels repeat in the {name} ({listing(labels[labels.duplicated()].unique())})"
                " and the two tables list them differently, so rows cannot be matched. Give each "
                "sample its own id with set_index."
            )
    return responses, design.iloc[theirs.get_indexer(ours)]


def align(
    responses: pd.DataFrame, design: pd.DataFrame, *, by_label: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Put the design in the order of the responses, less the rows that are empty in both."""
    if by_label:
        responses, design = _by_label(responses, design)
    elif len(responses) != len(design):
        if responses.shape[1] == len(design):
            raise _transposed(responses, design)
        raise ValueError(
            f"The responses are {_shape(responses)} and the design is {_shape(design)}. Rows are "
            "matched by position here, so both need one row for each sample."
        )
    if not design.index.identical(responses.index):
        design = design.set_axis(responses.index)
    if (empty := _empty_rows(responses)).any() and (empty := empty & _empty_rows(design)).any():
        responses, design = responses[~empty], design[~empty]
    return responses, design
