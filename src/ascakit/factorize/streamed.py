"""Fits of tables that are read a chunk at a time. Only what is small is kept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ascakit._linalg import column_squares, row_squares, squared_norm, subtract_product, without
from ascakit._structured import Matrix
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.space import Space
from ascakit.design.stored import StoredTable, Task, check_loadable
from ascakit.factorize.decomposition import Decomposition, InMemory, add_each, in_list, split
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import FittedPipeline, Pipeline

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Streamed(Decomposition):
    """A decomposition that holds no residuals. Asking for them loads the table, if it is small."""

    responses: Responses
    stored: StoredTable
    design: Design
    pipeline: Pipeline

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and variables."""
        return self.stored.shape

    @cached_property
    def residuals(self) -> Floats:
        """The residuals of the whole table."""
        return split(self.responses, self.design, self.pipeline)[1].residuals

    def check_loadable(self, what: str = "This") -> None:
        """Refuse work that needs the whole table at once, if it is too large for that."""
        check_loadable(self.shape, what)


def _complete(values: Floats, rows: slice, columns: slice) -> Responses:
    labels = (pd.RangeIndex(span.start, span.stop) for span in (rows, columns))
    return Responses.of_chunk(values, *labels)


def _on_columns(
    work: Callable[[FittedPipeline, Decomposition], T],
    design: Design,
    pipeline: Pipeline,
    columns: slice,
    values: Floats,
) -> T:
    return work(*split(_complete(values, slice(0, len(values)), columns), design, pipeline))


def _over_columns(
    table: StoredTable,
    design: Design,
    pipeline: Pipeline,
    work: Callable[[FittedPipeline, Decomposition], T],
    merge: Callable[[T, T], T],
) -> T:
    return table.reduce(lambda span: partial(_on_columns, work, design, pipeline, span), merge)


class _Summary(NamedTuple):
    """Some columns, rotated so that their coordinates fill only the first few.

    Coordinates are never squared, so a tiny effect survives next to a huge one.
    """

    coordinates: Floats
    residuals: Floats
    residual_gram: Floats
    learned: list[FittedPipeline]


def _rotated(coordinates: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    axes, triangle = np.linalg.qr(coordinates.T)
    return triangle.T, residuals @ axes


def _summarise(learned: FittedPipeline, chunk: Decomposition) -> _Summary:
    return _Summary(*_rotated(chunk.coordinates, chunk.residuals), chunk.residual_gram, [learned])


def _join(a: _Summary, b: _Summary) -> _Summary:
    leading = _rotated(
        np.hstack([a.coordinates, b.coordinates]), np.hstack([a.residuals, b.residuals])
    )
    return _Summary(*leading, a.residual_gram + b.residual_gram, a.learned + b.learned)


def _compact(summary: _Summary, space: Space) -> Decomposition:
    """Complete the leading columns to a table with all the inner products of the data."""
    leading, gram = summary.residuals, summary.residual_gram
    squares, vectors = np.linalg.eigh(gram - leading @ leading.T)
    squares[squares <= 4 * np.finfo(float).eps * gram.trace()] = 0
    rest = without(space.row_basis, vectors * np.sqrt(squares))
    coordinates = np.pad(summary.coordinates, [(0, 0), (0, len(gram))])
    return InMemory(space, coordinates, np.hstack([leading, rest]))


def _of_chunk(work: Callable[[Decomposition], T], _: FittedPipeline, chunk: Decomposition) -> T:
    return work(chunk)


def _transposed_coordinates(chunk: Decomposition) -> Floats:
    return chunk.coordinates.T


@dataclass(frozen=True, eq=False, repr=False)
class ColumnChunks(Streamed):
    """Wide data. Each chunk of columns is fitted as any table is."""

    rotated: Decomposition

    @classmethod
    def fit(
        cls, responses: Responses, table: StoredTable, design: Design, pipeline: Pipeline
    ) -> tuple[FittedPipeline, Decomposition]:
        """Read the table once."""
        summary = _over_columns(table, design, pipeline, _summarise, _join)
        rotated, power = _compact(summary, design.space), pipeline.scale_power(responses.variables)
        data = cls(design.space, responses, table, design, pipeline, rotated, scale_power=power)
        return FittedPipeline.side_by_side(summary.learned), data

    @property
    def compact(self) -> Decomposition:
        """A table of about as many columns as rows, with the same inner products of rows."""
        return self.rotated

    def over_columns(self, work: Callable[[Decomposition], T], merge: Callable[[T, T], T]) -> T:
        """Read and split each chunk again, and merge what `work` makes of them."""
        table = self.stored
        return _over_columns(table, self.design, self.pipeline, partial(_of_chunk, work), merge)

    def summed_over_variables(self, work: Callable[[Decomposition], list[Floats]]) -> list[Floats]:
        """Add up what `work` makes of each chunk of variables, which takes a pass."""
        return self.over_columns(work, add_each)

    def by_variable(self, work: Callable[[Decomposition], Floats]) -> Floats:
        """Stack the rows, one for each variable, that `work` makes of each chunk."""
        return np.concatenate(self.over_columns(partial(in_list, work), list.__add__))

    @cached_property
    def coordinates(self) -> Floats:
        """The coordinates of every variable, which take a pass."""
        check_loadable((self.space.rank, self.shape[1]))
        coordinates = self.by_variable(_transposed_coordinates).T
        coordinates.flags.writeable = False
        return coordinates

    @cached_property
    def _squares(self) -> tuple[float, float]:
        return self.rotated._squares

    def ss(self, directions: Matrix) -> float:
        """Return the sum of squares along directions that are given as columns of coordinates."""
        return self.rotated.ss(directions)


@dataclass(frozen=True, eq=False)
class _RowFit:
    """Turns a chunk of rows into its residuals."""

    origin: Floats
    coordinates: Floats
    divisor: Floats | None = None

    def task(self, space: Space, task: Task[T]) -> Task[T]:
        """Make a task on residuals one on the values."""
        return lambda rows: partial(self._run, task(rows), *_basis_of(space, rows))

    def _run(self, work: Callable[[Floats], T], basis: Matrix, cell: Ints, values: Floats) -> T:
        residuals = values - self.origin
        subtract_product(residuals, basis[cell], self.coordinates)
        if self.divisor is not None:
            residuals /= self.divisor
        return work(residuals)


def _basis_of(space: Space, rows: slice) -> tuple[Matrix, Ints]:
    """Return no more of the basis than some rows need, since it may travel to a worker."""
    cells, cell = np.unique(space.cell[rows], return_inverse=True)
    return space.basis[cells], cell.astype(np.int32)


def _project(origin: Floats, rows: slice, basis: Matrix, cell: Ints, values: Floats) -> Floats:
    checked = _complete(values, rows, slice(0, values.shape[1]))
    return np.asarray(basis[cell].T @ (checked.values - origin))


def _triangle(*chunks: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.vstack(chunks), mode="r"))


def _times(columns: Floats, residuals: Floats) -> Floats:
    return residuals @ columns


@dataclass(frozen=True, eq=False, repr=False)
class RowChunks(Streamed):
    """Tall data. The coordinates are kept, and each pass forms the residuals anew."""

    rows_are_stored = True

    _coordinates: Floats
    row_fit: _RowFit
    residual_column_ss: Floats

    @classmethod
    def fit(
        cls, responses: Responses, table: StoredTable, design: Design, pipeline: Pipeline
    ) -> tuple[FittedPipeline, Decomposition]:
        """Read the table twice: for the coordinates, and for what they leave."""
        space = design.space
        # Taking one sample off first makes a constant exactly zero and keeps a large offset out.
        origin = table.part(slice(1))[0]
        raw: Floats = table.reduce(
            lambda rows: partial(_project, origin, rows, *_basis_of(space, rows)), np.add
        )
        residual_ss: Floats = table.reduce(
            _RowFit(origin, raw).task(space, lambda _: column_squares), np.add
        )
        center, centred = origin + raw[0] * space.basis[0, 0], np.vstack([0 * raw[0], raw[1:]])
        sd = np.sqrt((column_squares(centred) + residual_ss) / (space.n_rows - 1))
        divisor = pipeline.rescale(centred, center, sd, responses, design)
        centred.flags.writeable = False
        return FittedPipeline(center, divisor), cls(
            space,
            responses,
            table,
            design,
            pipeline,
            centred,
            scale_power=pipeline.scale_power(responses.variables),
            row_fit=_RowFit(origin, raw, divisor),
            residual_column_ss=residual_ss if divisor is None else residual_ss / divisor**2,
        )

    @property
    def coordinates(self) -> Floats:
        """The fit, as rank x variables."""
        return self._coordinates

    def over_rows(self, task: Task[T], merge: Callable[[T, T], T]) -> T:
        """Read each chunk again, and merge what `task` makes of its residuals."""
        return self.stored.reduce(self.row_fit.task(self.space, task), merge)

    def summed_over_variables(self, work: Callable[[Decomposition], list[Floats]]) -> list[Floats]:
        """Hand `work` all variables at once."""
        return work(self)

    @property
    def in_one_chunk(self) -> bool:
        """Never: a table so small is loaded."""
        return False

    @property
    def residual_column_squares(self) -> Floats:
        """Each variable's residual sum of squares."""
        return self.residual_column_ss

    @cached_property
    def residual_squares(self) -> Floats:
        """Each row's squared residual."""
        return self.by_row(lambda _: row_squares)

    @cached_property
    def residual_factor(self) -> Floats:
        """The triangular R of ``E = Q R``, built chunk by chunk."""
        return self.over_rows(lambda _: _triangle, _triangle)

    def residuals_of(self, rows: Ints) -> Floats:
        """Return the residuals of some rows, which takes a pass."""
        wanted = np.zeros(self.shape[0], dtype=bool)
        wanted[rows] = True
        residuals = self.by_row(lambda chunk: itemgetter(wanted[chunk]))
        return residuals[np.flatnonzero(wanted).searchsorted(rows)]

    def residuals_times(self, columns: Floats) -> Floats:
        """Multiply the residuals by a variables x k matrix."""
        return self.by_row(lambda _: partial(_times, columns))

    @cached_property
    def _squares(self) -> tuple[float, float]:
        return squared_norm(self.coordinates), float(self.residual_column_ss.sum())


def decompose(
    responses: Responses, design: Design, pipeline: Pipeline
) -> tuple[FittedPipeline, Decomposition]:
    """Preprocess and split responses: in chunks, if they are stored and the steps allow it."""
    if (table := responses.stored) and pipeline.streams(wide=table.wide):
        kind = ColumnChunks if table.wide else RowChunks
        return kind.fit(responses, table, design, pipeline)
    return split(responses, design, pipeline)
