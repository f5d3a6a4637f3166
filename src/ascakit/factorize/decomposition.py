"""A table split into the coordinates of its fit and its residuals."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial, reduce
from operator import iadd
from typing import Any, Self, TypeVar, overload

import numpy as np

from ascakit._checks import counted
from ascakit._groups import spans
from ascakit._linalg import (
    column_squares,
    row_products,
    row_squares,
    squared_norm,
    subtract_product,
)
from ascakit._structured import Matrix, Structured
from ascakit._tolerances import ROUNDING
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design
from ascakit.design.space import Space
from ascakit.design.stored import MOST_CHUNK_ROWS, Task
from ascakit.factorize.missing.imputation import impute
from ascakit.factorize.partition import GramPartition, Partition
from ascakit.preprocess.distances import Distances
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import FittedPipeline, Pipeline

T = TypeVar("T")

_CHUNK_ENTRIES, _MOST_CHUNKS, _LEAST_COLUMNS = 1 << 16, 32, 256
# Up to this size, a copy of the data for each term is quicker than chunks, and harmless.
_ONE_CHUNK_ENTRIES = 1 << 19
_FEW_COORDINATES = 48


def in_list(work: Callable[[Any], Floats], chunk: Any) -> list[Floats]:
    """Wrap a chunk's result, so that adding results puts them in order."""
    return [work(chunk)]


def add_each(left: list[Floats], right: list[Floats]) -> list[Floats]:
    """Add two lists of sums, entry by entry."""
    return [a + b for a, b in zip(left, right, strict=True)]


def _with_fit(work: Callable[[Floats], T], basis: Matrix, fit: Floats, residuals: Floats) -> T:
    values = basis @ fit
    values += residuals
    return work(values)


@dataclass(frozen=True, eq=False)
class Decomposition(Partition):
    """A table as ``space.row_basis @ coordinates + residuals``, wherever it is kept.

    The two parts are kept apart, so that no sum of squares is ever the small difference of two
    large ones.
    """

    @property
    @abstractmethod
    def coordinates(self) -> Floats:
        """The fit, as rank x variables."""

    @property
    @abstractmethod
    def residuals(self) -> Floats:
        """Samples x variables."""

    @property
    def table(self) -> Self:
        """These data."""
        return self

    def check_loadable(self, what: str = "This") -> None:
        """Refuse work that needs the whole table at once, if it is too large for that."""

    def above_rounding(self, ss: float) -> float:
        """Return a sum of squares, or zero if rounding alone could give it."""
        return ss if ss > ROUNDING**2 * self.total_ss else 0.0

    def variable_ss(self, directions: Matrix) -> Floats:
        """Return each variable's sum of squares along the columns D: ``diag(Z' D D' Z)``."""
        return column_squares(directions.T @ self.coordinates)

    def fit_gram(self, subspace: Matrix) -> Floats:
        """Return ``S' Z Z' S``."""
        fit = subspace.T @ self.coordinates
        return fit @ fit.T

    @cached_property
    def _fit_by_residuals(self) -> Floats:
        return self.coordinates @ self.residuals.T

    def fit_by_residuals(self, subspace: Matrix) -> Floats:
        """Return ``S' Z E'``."""
        if self.space.rank <= _FEW_COORDINATES:  # one pass over the data then serves every term
            return subspace.T @ self._fit_by_residuals
        return subspace.T @ self.coordinates @ self.residuals.T

    def columns(self, chosen: slice | Ints) -> "InMemory":
        """Return some of the variables."""

        def of_chosen(values: Any) -> Any:
            return values[..., chosen] if np.ndim(values) else values

        options = {f.name: of_chosen(getattr(self, f.name)) for f in fields(Partition) if f.kw_only}
        return InMemory(
            self.space, self.coordinates[:, chosen], self.residuals[:, chosen], **options
        )

    def summed_over_variables(
        self, work: "Callable[[Decomposition], list[Floats]]"
    ) -> list[Floats]:
        """Add up what `work` makes of each chunk of variables."""
        n_rows, width = self.shape
        chunks = spans(width, max(_CHUNK_ENTRIES // 2 // n_rows, _LEAST_COLUMNS))
        return reduce(add_each, (work(self.columns(chunk)) for chunk in chunks))

    @property
    def compact(self) -> "Decomposition":
        """Data with the same inner products of rows: these, unless they are wide and stored."""
        return self

    @property
    def in_one_chunk(self) -> bool:
        """Whether the data are small enough to copy freely."""
        return self.residuals.size <= _ONE_CHUNK_ENTRIES

    def over_rows(self, task: Task[T], merge: Callable[[T, T], T]) -> T:
        """Merge, in order, what `task` makes of each chunk of rows of the residuals."""
        n_rows, width = self.shape
        height = min(max(_CHUNK_ENTRIES // width, n_rows // _MOST_CHUNKS, 1), MOST_CHUNK_ROWS)
        return reduce(merge, (task(rows)(self.residuals[rows]) for rows in spans(n_rows, height)))

    def by_row(self, task: Task[Floats]) -> Floats:
        """Stack what `task` makes of each chunk of rows of the residuals."""
        chunks = self.over_rows(lambda rows: partial(in_list, task(rows)), list.__add__)
        return np.concatenate(chunks)

    def residuals_of(self, rows: Ints) -> Floats:
        """Return the residuals of some rows."""
        return self.residuals[rows]

    def residuals_times(self, columns: Floats) -> Floats:
        """Multiply the residuals by a variables x k matrix."""
        return self.residuals @ columns

    @property
    def residual_factor(self) -> Floats:
        """A matrix F with ``F' F = E' E``."""
        return self.residuals

    @property
    def residual_column_squares(self) -> Floats:
        """Each variable's residual sum of squares."""
        return column_squares(self.residuals)

    @property
    def residual_squares(self) -> Floats:
        """The diagonal of ``E E'``."""
        return row_squares(self.residuals)

    @cached_property
    def _squares(self) -> tuple[float, float]:
        return squared_norm(self.coordinates), squared_norm(self.residuals)

    @property
    def residual_variances(self) -> Floats:
        """Each variable's residual mean square; zero if it has no degrees of freedom."""
        df = self.space.residual_df if self.observed_df is None else self.observed_df
        return self.residual_column_squares / np.maximum(df, 1)

    @property
    def notes(self) -> list[str]:
        """Sentences that say what was imputed, if anything was."""
        if self.missing_mask is None or self.observed_df is None:
            return []
        notes = [
            f"Imputed {counted(int(self.missing_mask.sum()), 'missing value')} "
            f"({100 * self.missing_mask.mean():.3g}%) by least squares. The table counts "
            "observed values only; its df are means over the variables."
        ]
        if empty := int(self.missing_mask.all(axis=1).sum()):
            notes.append(f"Nothing was observed in {counted(empty, 'sample')}.")
        ranks = (~self.missing_mask).sum(axis=0) - self.observed_df
        if deficient := int((ranks < self.space.rank).sum()):
            notes.append(
                f"For {counted(deficient, 'variable')}, a cell or subject has too few values for "
                "an effect of its own. Tests, and Type III sums of squares, then use only the "
                "contrasts that do not need it, and miss an effect of a level with an empty cell. "
                "With ss_type=2, anova(model) tests that too."
            )
        return notes

    @cached_property
    def residual_gram(self) -> Floats:
        """The Gram matrix ``E E'``."""
        return row_products(self.residuals)

    @overload
    def rows(self, coordinates: Floats) -> Floats: ...
    @overload
    def rows(self, coordinates: Structured) -> Matrix: ...
    def rows(self, coordinates: Matrix) -> Matrix:
        """Return the rows of a part of the fit, given its coordinates."""
        return (self.space.basis @ coordinates)[self.space.cell]

    def values(self) -> Floats:
        """Return the data, ``Y = B Z + E``."""
        self.check_loadable()
        values = self.rows(self.coordinates)
        values += self.residuals
        return values

    def reduced_rows(self, subspace: Matrix, task: Task[T]) -> Task[T]:
        """Turn a task on the rows of ``B S S' Z + E`` into one on the rows of E."""
        space, fit = self.space, subspace.T @ self.coordinates
        basis = space.basis @ subspace
        return lambda rows: partial(_with_fit, task(rows), basis[space.cell[rows]], fit)

    def reduced(self, subspace: Matrix) -> Floats:
        """Return ``B S S' Z + E``: the residuals plus the fit in an orthonormal subspace S."""
        self.check_loadable()
        values = self.rows(subspace) @ (subspace.T @ self.coordinates)
        values += self.residuals
        return values

    def within(self, space: Space) -> "InMemory":
        """Split the same data by another model."""
        return InMemory.of(self.values(), space, self.missing_mask)

    @cached_property
    def _rounding(self) -> Floats:
        return ROUNDING * np.sqrt(column_squares(self.coordinates))

    def of_rows(self, rows: Ints, space: Space) -> "InMemory":
        """Split some samples, measured from the first, so that equal ones give exact zeros."""
        values = self.space.row_basis[rows] @ self.coordinates
        values += self.residuals[rows]
        origin, outside = values[0].copy(), None
        values -= origin
        # Rounding differs between cells, and would be an effect.
        values[np.abs(values) <= self._rounding] = 0
        missing_mask = (
            self.missing_mask[rows]
            if self.missing_mask is not None and self.missing_mask[rows].any()
            else None
        )
        if self.is_scaled:
            outside = np.delete(self.observed(), rows, axis=0) - origin
        options = {"scale_power": self.scale_power, "rank_step": self.rank_step, "outside": outside}
        return InMemory.of(values, space, missing_mask, **options)

    def of_means(
        self, means: Matrix, space: Space, missing_mask: Bools | None = None
    ) -> "InMemory":
        """Split the rows of ``means @ Z`` by a model of their own."""
        return InMemory.of(means @ self.coordinates, space, missing_mask)

    def of_residuals(self, linear_map: Callable[[Floats], Floats], space: Space) -> "InMemory":
        """Split ``linear_map(E)``, which combines rows, by a model of their own."""
        return InMemory.of(linear_map(self.residuals), space)

    def shrunk(self, subspace: Matrix, share: float) -> "InMemory":
        """Multiply the fit in a subspace by ``sqrt(share)``."""
        removed = (1 - np.sqrt(share)) * subspace @ (subspace.T @ self.coordinates)
        return replace(self.columns(slice(None)), _coordinates=self.coordinates - removed)

    def rescaled(self, factors: Floats, scale_power: float = 0.0) -> "InMemory":
        """Multiply each variable of complete data by a factor."""
        step = None if self.rank_step is None else self.rank_step * factors
        scaled = self.coordinates * factors, self.residuals * factors
        return InMemory(self.space, *scaled, scale_power=scale_power, rank_step=step)

    def observed(self) -> Floats:
        """Return the data with NaN for the missing values."""
        values = self.values()
        if self.missing_mask is not None:
            values[self.missing_mask] = np.nan
        return values


@dataclass(frozen=True, eq=False)
class InMemory(Decomposition):
    """A decomposition that holds both of its parts."""

    _coordinates: Floats
    _residuals: Floats

    @classmethod
    def of(
        cls, values: Floats, space: Space, missing_mask: Bools | None = None, **options: Any
    ) -> Self:
        """Impute any missing values, and split the table. It is overwritten with the residuals."""
        df = None if missing_mask is None else impute(values, missing_mask, space)
        chunks = spans(len(values), MOST_CHUNK_ROWS)
        coordinates = reduce(iadd, (space.rows(rows).T @ values[rows] for rows in chunks))
        for rows in chunks:
            subtract_product(values[rows], space.rows(rows), coordinates)
        return cls(space, coordinates, values, missing_mask=missing_mask, observed_df=df, **options)

    @property
    def coordinates(self) -> Floats:
        """The fit, as rank x variables."""
        return self._coordinates

    @property
    def residuals(self) -> Floats:
        """Samples x variables."""
        return self._residuals

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and variables."""
        return len(self._residuals), self._residuals.shape[1]


def split(
    responses: Responses, design: Design, pipeline: Pipeline
) -> tuple[FittedPipeline, InMemory]:
    """Preprocess and split a table in memory: all the data, or one chunk of their columns."""
    preprocessing, values = pipeline.fit(responses, design)
    variables = pipeline.kept(responses).variables
    power, step = pipeline.scale_power(variables), preprocessing.rank_step(variables)
    data = InMemory.of(
        values, design.space, responses.missing_mask, scale_power=power, rank_step=step
    )
    if responses.incomplete:
        # The imputed table has a mean of its own, and the first coordinate is the constant.
        preprocessing = preprocessing.moved(data.coordinates[0] * design.space.basis[0, 0])
        data.coordinates[0] = 0
    data.coordinates.flags.writeable = data.residuals.flags.writeable = False
    return preprocessing, data


def split_distances(distances: Distances, space: Space) -> Partition:
    """Partition distances by a model, through their table if they are Euclidean."""
    if (points := distances.points) is not None:
        return InMemory.of(points, space)
    return GramPartition(space, distances.gram())
