"""The one place where users' tables come in."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, as_names, counted, listing
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design
from ascakit.design.containers import annotations, has_row_labels, method_to_pandas, native
from ascakit.design.formula import parse
from ascakit.design.stored import StoredTable, check_loadable
from ascakit.design.tables import as_design_table
from ascakit.design.variables import formula_columns, read_column
from ascakit.preprocess.alignment import align
from ascakit.preprocess.copies import copied_rows, copy_notes
from ascakit.preprocess.lookalikes import edge_columns, refuse_counters, refuse_distances
from ascakit.preprocess.mismatch import transposition
from ascakit.preprocess.numbers import (
    as_frame,
    as_numbers,
    describe_cells,
    has_missing,
    refuse_id_columns,
)

# Rows and columns of a stored table that are read to check what it holds.
_CORNER = slice(1024), slice(256)
_MOST_CONFIRMED = 5


def _rows_equal(table: StoredTable, rows: Ints) -> bool:
    first, last = (table.part(slice(row, row + 1)) for row in rows[[0, -1]])
    return np.array_equal(first, last)


@dataclass(frozen=True, eq=False)
class Responses:
    """The measured values, with their labels: a private copy, or a complete stored table."""

    source: Floats | StoredTable = field(repr=False)
    samples: pd.Index
    variables: pd.Index
    incomplete: bool
    resampled: bool = False
    """Whether rows were drawn with replacement, so that copies are no mistake."""

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """Copy and check a table."""
        values = as_numbers(frame)
        values.flags.writeable = False
        # An index can be renamed in place.
        samples, variables = frame.index.copy(), frame.columns.copy()
        return cls(values, samples, variables, has_missing(values, samples, variables))

    @classmethod
    def of_measurements(cls, frame: pd.DataFrame) -> Self:
        """Copy a user's table, and refuse what it holds besides measurements."""
        responses = cls.from_frame(frame)
        refuse_id_columns(responses.values, responses.variables)
        refuse_distances(responses.values, frame.shape)
        refuse_counters(responses.values, responses.variables)
        return responses

    @classmethod
    def of_chunk(cls, values: Floats, samples: pd.Index, variables: pd.Index) -> Self:
        """Check one chunk of a stored table, which must be complete."""
        chunk = cls(values, samples, variables, has_missing(values, samples, variables))
        chunk.refuse_missing(
            "That counts one chunk of the table only. Drop those samples or variables, or pass "
            'missing="impute", which loads the table.'
        )
        return chunk

    @classmethod
    def of_stored(cls, table: StoredTable, samples: pd.Index) -> Self:
        """Refer to a table, and refuse what a corner of it holds besides measurements."""
        variables, corner = pd.RangeIndex(table.shape[1]), table.part(*_CORNER)
        refuse_distances(corner, table.shape)
        refuse_counters(corner, variables)
        return cls(table, samples, variables, incomplete=False)

    @property
    def stored(self) -> StoredTable | None:
        """The table, if it stays where it is."""
        return self.source if isinstance(self.source, StoredTable) else None

    @cached_property
    def values(self) -> Floats:
        """The whole table. A stored one is loaded, if it is small."""
        if not isinstance(self.source, StoredTable):
            return self.source
        values = self.source.load()
        values.flags.writeable = False
        return values

    def check_loadable(self, what: str = "This") -> None:
        """Refuse work that needs the whole table at once, if it is too large for that."""
        if self.stored:
            check_loadable(self.stored.shape, what)

    def take(self, rows: Ints) -> "Responses":
        """Keep some rows."""
        values = self.values[rows]
        incomplete = self.incomplete and bool(np.isnan(values).any())
        resampled = self.resampled or bool((np.bincount(rows) > 1).any())
        return Responses(values, self.samples[rows], self.variables, incomplete, resampled)

    @cached_property
    def notes(self) -> list[str]:
        """Sentences that name any copied samples."""
        if table := self.stored:
            alike = copied_rows(table.part(*_CORNER))[:_MOST_CONFIRMED]
            return copy_notes([rows for rows in alike if _rows_equal(table, rows)], self.samples)
        return [] if self.resampled else copy_notes(copied_rows(self.values), self.samples)

    @property
    def missing_mask(self) -> Bools | None:
        """Marks the missing values; None if there are none."""
        return np.isnan(self.values) if self.incomplete else None

    def refuse_empty_variables(self) -> None:
        """Raise if a variable has no value at all."""
        missing_mask = self.missing_mask
        if missing_mask is not None and len(empty := np.flatnonzero(missing_mask.all(axis=0))):
            raise InputError(
                f"Every value is missing in {counted(len(empty), 'variable')} "
                f"({listing(self.variables[empty])}), so there is nothing to impute them from. "
                "Pass pandas.DataFrame(responses).dropna(axis=1, how='all')."
            )

    def refuse_missing(self, cure: str) -> None:
        """Raise if any value is missing."""
        if (missing_mask := self.missing_mask) is not None:
            raise InputError(
                f"The responses have {counted(int(missing_mask.sum()), 'missing value')} of "
                f"{missing_mask.size:,}, "
                f"{describe_cells(missing_mask, self.samples, self.variables)}. {cure}"
            )


@contextmanager
def advice_for(**tables: Any) -> Iterator[None]:
    """Tell how to get a pandas table, where an error's advice needs one in place of these."""
    try:
        yield
    except ValueError as error:
        for name, table in tables.items():
            if (method := method_to_pandas(table)) and re.search(rf"\b{name}[.)]\S", str(error)):
                error.args = (f"{error} Here {name} stands for {name}.{method}().",)
        raise


def _refuse_factors_in_rows(table: pd.DataFrame, formula: str) -> None:
    """Refuse a table whose rows, and not its columns, have the names in the formula."""
    (call, transposed), used = transposition(table.iloc[:, :2]), []
    with suppress(ValueError):
        used = formula_columns(parse(formula), transposed)
    if used:
        raise InputError(
            f"The formula names rows of the table ({listing(used)}), so the samples seem to be in "
            f"its columns. Pass {call}."
        ) from None


def _split_single_table(table: Any, formula: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    if (obs := annotations(table)) is not None:
        return as_frame(table), obs
    table = native(table)
    if not isinstance(table, pd.DataFrame | Mapping):
        raise TypeError(
            "A design is needed: pass a table with the formula's columns as the third argument."
        )
    table = as_frame(table)
    index = table.index.to_frame().loc[:, [name is not None for name in table.index.names]]
    whole = pd.concat([index.drop(columns=table.columns, errors="ignore"), table], axis=1)
    try:
        used = formula_columns(parse(formula), whole)
    except ValueError:
        _refuse_factors_in_rows(table, formula)
        raise
    # Several index levels describe the samples, and may serve as strata or in a diagnosis.
    spare = [name for name in index.columns if index.shape[1] > 1 and name not in table.columns]
    return table.drop(columns=used, errors="ignore"), whole[list(dict.fromkeys(used + spare))]


def _groups_alike(columns: pd.DataFrame, factor: pd.Series) -> bool:
    groups = factor.factorize()[0]
    return any(np.array_equal(column.factorize()[0], groups) for _, column in columns.items())


def _refuse_design_columns(frame: pd.DataFrame, table: pd.DataFrame, formula: str) -> None:
    if frame.columns.dtype.kind != "O" or isinstance(frame.columns, pd.MultiIndex):
        return
    used = formula_columns(parse(formula), table)
    both = set(used).intersection(frame.columns.tolist())  # `in` would first index every name
    # A shared name alone is no proof: carbon may be measured beside a factor called C.
    shared = [
        name
        for name in used
        if name in both and _groups_alike(frame[[name]], read_column(table, name))
    ]
    if shared:
        raise InputError(
            f"The responses hold columns of the design: {listing(shared)}. Pass "
            f"responses.drop(columns={shared!r})."
        )


def _refuse_shared_ids(frame: pd.DataFrame, table: pd.DataFrame) -> None:
    """Refuse a column of whole numbers that both tables hold, in different orders."""
    edge = frame.columns.take(edge_columns(frame.shape[1])).tolist()
    for name in set(edge).intersection(table.columns.tolist()):
        left, right = np.asarray(frame[name]), np.asarray(table[name])
        if left.ndim > 1 or right.ndim > 1 or {left.dtype.kind, right.dtype.kind} - {*"iuf"}:
            continue
        ids = np.unique(left)
        alike = len(ids) == len(left) and np.array_equal(ids, np.sort(right))
        if alike and not (ids % 1).any() and (left != right).any():
            raise InputError(
                f"Both tables hold the numbers {name!r}, in different orders, so their rows would "
                f"be paired wrongly. Pass responses.set_index({name!r}) and "
                f"design.set_index({name!r})."
            )


def _refuse_options(design: Any, options: Mapping[str, Any]) -> None:
    defaults = signature(Design).parameters
    overridden = [
        name
        for name, value in options.items()
        if as_names(value) != as_names(defaults[name].default)
    ]
    if design is not None or overridden:
        raise TypeError(
            "A Design holds its own table and options: leave out "
            f"{listing(overridden or ['design'])}, or pass the formula as text."
        )


def _matched(ready: Design, frame: pd.DataFrame, *, by_label: bool) -> Design:
    """Give a ready design the rows and the row labels of the responses."""
    samples = ready.table.index
    if samples.identical(frame.index):
        return ready
    positions = pd.DataFrame({"row": np.arange(len(samples))}, index=samples)
    rows = align(frame, positions, by_label=by_label)[1]["row"].to_numpy()
    in_order = np.array_equal(rows, positions["row"])
    return (ready if in_order else ready.take(rows)).with_samples(frame.index.copy())


def read_tables(
    responses: Any, formula: str | Design, design: Any, **options: Any
) -> tuple[Responses, Design]:
    """Read responses and their design, with the rows matched.

    Parameters
    ----------
    responses : table
        Samples x variables. Without `design`, it also holds the columns of the formula, or is an
        AnnData with them in ``obs``.
    formula : str or Design
        A ready design is used as it is, and `design` must then be None.
    design : table or None
        One row for each sample.
    **options
        The keywords of :class:`ascakit.Design`.
    """
    ready = formula if isinstance(formula, Design) else None
    if ready is not None:
        _refuse_options(design, options)
        design = ready.table
    text = formula.formula if isinstance(formula, Design) else formula
    parse(text)
    if design is None:
        responses, design = _split_single_table(responses, text)
    by_label = has_row_labels(responses) and has_row_labels(design)
    with advice_for(responses=responses, design=design):
        frame, table = align(as_frame(responses), as_design_table(design), by_label=by_label)
        _refuse_shared_ids(frame, table)
        _refuse_design_columns(frame, table, text)
        measurements = Responses.of_measurements(frame)
    if ready is None:
        return measurements, Design(text, table, **options)
    return measurements, _matched(ready, frame, by_label=by_label)


def read_stored_tables(
    table: StoredTable, formula: str | Design, design: Any, **options: Any
) -> tuple[Responses, Design]:
    """Do as `read_tables` does, but read no values: a column of zeros stands in for them."""
    blank = np.broadcast_to(0.0, table.shape)
    rows = formula.table if isinstance(formula, Design) else design
    if rows is not None and len(rows := as_design_table(rows)) != len(blank):
        align(as_frame(blank), rows, by_label=False)  # raises, with the true shape
    stand_in, matched_design = read_tables(blank[:, :1], formula, design, **options)
    return Responses.of_stored(table, stand_in.samples), matched_design


def read_new_samples(responses: Any, variables: pd.Index) -> Responses:
    """Read new samples, with their columns matched to the variables of a model."""
    responses = native(responses)
    if isinstance(responses, Mapping) and not any(map(np.ndim, responses.values())):
        responses = pd.Series(responses)
    frame = as_frame(responses)
    if np.ndim(responses) == 1 and len(variables) > 1:
        frame = frame.T
    labelled = isinstance(responses, pd.DataFrame | pd.Series | Mapping)
    # A model fitted to an array has no names to look for, unless the new table uses its numbers.
    named = not isinstance(variables, pd.RangeIndex) or variables.isin(frame.columns).all()
    if labelled and named and not frame.columns.equals(variables):
        if len(absent := variables[~variables.isin(frame.columns)]):
            raise InputError(
                f"The new samples lack {counted(len(absent), 'variable')} of the model: "
                f"{listing(absent)}. They need the same columns as the training samples."
            )
        if not (variables.is_unique and frame.columns.is_unique):
            raise InputError(
                "Variable names repeat, so the new samples need the model's columns in the "
                "model's order."
            )
        frame = frame[variables]
    if frame.shape[1] != len(variables):
        raise InputError(
            f"The model has {counted(len(variables), 'variable')}, but the new samples are "
            f"{frame.shape[0]:,} x {frame.shape[1]:,}. Samples go in rows."
        )
    return Responses.from_frame(frame.set_axis(variables, axis=1))
