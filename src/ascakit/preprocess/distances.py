"""The one place where distances come in: computed from a table, or given as a matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.containers import has_row_labels
from ascakit.design.formula import quoted
from ascakit.design.tables import as_design_table
from ascakit.preprocess.alignment import align
from ascakit.preprocess.copies import copied_rows, copy_notes
from ascakit.preprocess.distance_matrices import checked, measure, read_square
from ascakit.preprocess.intake import Responses, advice_for, read_tables
from ascakit.preprocess.numbers import as_frame, as_numbers
from ascakit.preprocess.pipeline import Pipeline

PRECOMPUTED = "precomputed"


@dataclass(frozen=True, eq=False)
class Distances:
    """Samples with the distances between them.

    Attributes
    ----------
    samples : Index
    description : str
    table : Responses or None
        The preprocessed variables, unless only distances were given.
    stored : ndarray or None
        The condensed distances. None for Euclidean ones of a table, which seldom need them.
    notes : list of str
        Sentences that name any copied samples.
    """

    samples: pd.Index
    description: str
    table: Responses | None
    stored: Floats | None
    notes: list[str]

    @property
    def points(self) -> Floats | None:
        """The centred table, in a new array, if the distances are its Euclidean ones."""
        return self.centred() if self.stored is None else None

    @property
    def all_zero(self) -> bool:
        """Whether no two samples differ."""
        if self.stored is not None:
            return not self.stored.any()
        assert self.table is not None
        return bool((self.table.values == self.table.values[0]).all())

    def centred(self) -> Floats:
        """Return the variables less their means; no columns if only distances were given."""
        if self.table is None:
            return np.empty((len(self.samples), 0))
        shifted = self.table.values - self.table.values[0]
        shifted -= shifted.mean(axis=0)
        return np.asarray(shifted)

    def condensed(self) -> Floats:
        """Return the distances in the order of SciPy's ``pdist``."""
        if self.stored is not None:
            return self.stored
        assert self.table is not None
        return measure(self.table, "euclidean")

    def gram(self) -> Floats:
        """Return Gower's matrix ``-J D² J / 2``, where J centres and the square is entrywise."""
        from scipy.spatial.distance import squareform

        gram: Floats = squareform(self.condensed())
        np.square(gram, out=gram)
        gram *= -0.5
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        return gram


def _with_design(
    responses: Any, formula: str | Design | None, design: Any, options: dict[str, Any]
) -> tuple[Responses, Design | None]:
    if formula is None:
        return Responses.of_measurements(as_frame(responses)), None
    return read_tables(responses, formula, design, **options)


def _precomputed(
    responses: Any, formula: str | Design | None, design: Any, options: dict[str, Any]
) -> tuple[Distances, Design | None]:
    if design is None and isinstance(formula, str):
        raise TypeError("Distances need a design: pass its table as the third argument.")
    frame, labelled = read_square(responses)
    rows = formula.table if isinstance(formula, Design) else design
    if rows is not None:  # for the errors, whose advice must keep the matrix square
        with advice_for(responses=responses, design=rows):
            by_label = labelled and has_row_labels(rows)
            align(frame, as_design_table(rows), by_label=by_label, square=True)
    # The rows' positions stand in for responses, to be matched to the design as any table is.
    positions = np.arange(len(frame)) + 0.5
    stand_in = pd.Series(positions, frame.index) if labelled else positions
    table, matched_design = _with_design(stand_in, formula, design, options)
    matrix = as_numbers(frame, copy=False)
    stored, notes = checked(matrix, table.samples), copy_notes(copied_rows(matrix), table.samples)
    return Distances(table.samples, "given distances", None, stored, notes), matched_design


def _measured(table: Responses, design: Design | None, metric: Any, steps: Any) -> Distances:
    table.refuse_missing("A distance needs every value: drop those samples or variables.")
    pipeline, notes = Pipeline(steps), table.notes
    if pipeline.centrings or (pipeline.steps and design is None):
        raise InputError(
            "preprocess= needs a formula here, and cannot centre within levels: put that factor "
            "in the formula."
        )
    if design is not None:
        table = pipeline.run_steps(table, design)[0]
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", "custom")
    what = [f"{name} distances of {counted(len(table.variables), 'variable')}", *pipeline.steps]
    stored = None if metric == "euclidean" else measure(table, metric)
    return Distances(table.samples, ", ".join(map(str, what)), table, stored, notes)


def read_distances_and_design(
    responses: Any,
    formula: str | Design | None,
    design: Any,
    metric: Any,
    preprocess: Any = (),
    **options: Any,
) -> tuple[Distances, Any]:
    """Read a table and a metric, or a distance matrix, with the rows matched to any design.

    Return the distances and the :class:`Design`, which is None without a formula. `options` are
    the keywords of that class.
    """
    metric = metric.lower() if isinstance(metric, str) else metric
    if metric == PRECOMPUTED or hasattr(type(responses), "condensed_form"):
        if metric not in (PRECOMPUTED, "euclidean") or Pipeline(preprocess).steps:
            raise InputError(
                "These are distances already. Pass metric='precomputed', and no preprocess=."
            )
        distances, matched_design = _precomputed(responses, formula, design, options)
    else:
        table, matched_design = _with_design(responses, formula, design, options)
        distances = _measured(table, matched_design, metric, preprocess)
    if distances.all_zero:
        raise InputError("The samples do not differ: every distance is zero.")
    return distances, matched_design


def read_distances_and_groups(
    responses: Any, factor: str, design: Any, metric: Any, preprocess: Any
) -> tuple[Distances, Design]:
    """Read distances, and one column of the design as their groups."""
    if not isinstance(factor, str):
        raise TypeError(
            f"factor must name a column of the design, not be a {type(factor).__name__}. For a "
            "list of labels, pass 'group', {'group': labels}."
        )
    return read_distances_and_design(
        responses, quoted(factor), design, metric, preprocess, fixed=[factor]
    )
