"""Matching the rows of the responses to the rows of the design."""

from collections import Counter

import numpy as np
import pandas as pd

from ascakit._checks import counted, listing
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


def _mismatch(given: Tables, ours: pd.Index, theirs: pd.Index) -> ValueError:
    sides = [
        f"{len(extra):,} only in the {name} ({listing(extra, 3)})"
        for name, labels, others in (("responses", ours, theirs), ("design", theirs, ours))
        if len(extra := labels[~labels.to_flat_index().isin(others.to_flat_index())])
    ]
    if ours.nlevels != theirs.nlevels:
        sides = [f"indexes of {counted(ours.nlevels, 'level')} and of {theirs.nlevels}"]
    return ValueError(
        f"The row labels do not match. {given.shapes}, with "
        f"{' and '.join(sides) or 'the labels in different orders'}. {cure(given)}"
    )


def _by_label(given: Tables) -> tuple[pd.DataFrame, pd.DataFrame]:
    responses, design = given.responses, given.design
    names = responses.index.names
    if len(set(names)) > 1 and Counter(names) == Counter(design.index.names):
        design = design.reorder_levels([design.index.names.index(name) for name in names])
        given = given.changed("design", design)
    if responses.index.equals(design.index):
        return responses, design
    responses, design = (
        _without_unlabelled_empty_rows(table.set_axis(_composed(table.index)))
        for table in (responses, design)
    )
    ours, theirs = responses.index, design.index
    if ours.equals(theirs):
        return responses, design
    alike = ours.nlevels == theirs.nlevels and len(ours) == len(theirs)
    if not (alike and ours.is_unique and theirs.is_unique and ours.isin(theirs).all()):
        raise _mismatch(given, ours, theirs)
    return responses, design.iloc[theirs.get_indexer(ours)]


def _unequal_lengths(given: Tables) -> ValueError:
    if not given.square and given.responses.shape[1] == len(given.design):
        return ValueError(
            f"{given.shapes}: the samples seem to be in the columns of the responses. Pass "
            f"{transposition(given.responses)[0]}."
        )
    return ValueError(
        f"{given.shapes}. Rows are matched by position here, so both need one row for each sample."
    )


def align(
    responses: pd.DataFrame, design: pd.DataFrame, *, by_label: bool, square: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Put the design in the order of the responses, less the rows that are empty in both.

    Errors give other advice for responses that are `square`, with the samples in the columns too.
    """
    given = Tables(responses, design, square)
    if by_label:
        responses, design = _by_label(given)
    elif len(responses) != len(design):
        raise _unequal_lengths(given)
    if not design.index.identical(responses.index):
        design = design.set_axis(responses.index)
    if (empty := _empty_rows(responses)).any() and (empty := empty & _empty_rows(design)).any():
        responses, design = responses[~empty], design[~empty]
    return responses, design
