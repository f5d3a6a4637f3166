"""Square matrices of distances: measured on a table, or read and checked."""

from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import counted, listing
from ascakit._interrupts import interruptibly
from ascakit._types import Floats
from ascakit.design.containers import has_row_labels, native
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.numbers import as_frame, as_numbers, describe_cells

# Of the largest distance. Matrices often pass through single precision or a text file.
_ROUNDING = 1e-6
_OF_AMOUNTS = ("braycurtis", "jensenshannon")
_OF_PRESENCE = (
    "dice",
    "jaccard",
    "rogerstanimoto",
    "russellrao",
    "sokalsneath",
    "yule",
)


def _pair(marks: Any, samples: pd.Index) -> str:
    return " and ".join(listing([samples[i]]) for i in np.argwhere(marks)[0])


def _refuse_undefined(matrix: Floats, samples: pd.Index, cure: str) -> None:
    if not np.isfinite(matrix).all():
        kind, marks = (
            ("NaN", np.isnan(matrix)) if np.isnan(matrix).any() else ("inf", np.isinf(matrix))
        )
        raise ValueError(f"The distance between samples {_pair(marks, samples)} is {kind}. {cure}")


def _check_amounts(table: Responses, metric: str) -> None:
    if (negative := table.values < 0).any():
        raise ValueError(
            f"metric={metric!r} is for amounts, but the responses have "
            f"{counted(int(negative.sum()), 'negative value')}, "
            f"{describe_cells(negative, table.samples, table.variables)}. Use data that were not "
            "centred or log-transformed, or another metric."
        )
    empty = table.samples[np.flatnonzero(~table.values.any(axis=1))]
    if metric in _OF_AMOUNTS and len(empty) > (metric == "braycurtis"):
        raise ValueError(
            f"metric={metric!r} is undefined for samples that are all zero: {listing(empty)}. "
            "Drop them, or add a variable with the same small amount in every sample."
        )


def measure(table: Responses, metric: Any) -> Floats:
    """Return the distances between the samples of a table."""
    from scipy.spatial.distance import pdist, squareform

    if metric in _OF_AMOUNTS + _OF_PRESENCE:
        _check_amounts(table, metric)
    values = table.values > 0 if metric in _OF_PRESENCE else table.values

    def work() -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(squareform(pdist(values, metric)))

    try:
        matrix = interruptibly(work, len(values) * values.size)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"metric={metric!r} cannot be used: {error}. Give a metric of SciPy's pdist, such as "
            "'braycurtis', 'cityblock' or 'jaccard', a function of two rows, or 'precomputed'."
        ) from error
    cure = f"metric={metric!r} is undefined there, as for a constant sample or variable: drop it."
    _refuse_undefined(matrix, table.samples, cure)
    return matrix


def read_square(given: Any) -> tuple[Floats, pd.Index | None]:
    """Read any form of distance matrix as a square one, with its labels if it has some."""
    from scipy.spatial.distance import squareform

    if hasattr(given, "ids"):  # scikit-bio's
        given = given.to_data_frame()
    given = native(given)
    if np.ndim(given) == 1:
        n_samples = (1 + np.sqrt(1 + 8 * len(given))) / 2
        if not n_samples.is_integer():
            raise ValueError(
                f"Condensed distances have n (n - 1) / 2 values for n samples, and {len(given):,} "
                "is no such number. Pass the result of SciPy's pdist, or a square matrix."
            )
        return squareform(np.asarray(given, dtype=float), checks=False), None
    frame = as_frame(given)
    if frame.shape[0] != frame.shape[1]:
        raise ValueError(
            f"A distance matrix is square, and this one is {len(frame):,} x {frame.shape[1]:,}. "
            "For a table of variables, name a metric; for ids in a column, use set_index."
        )
    rows, columns = frame.index.map(str), frame.columns.map(str)
    if rows.is_unique and not rows.equals(columns) and set(rows) == set(columns):
        frame = frame.iloc[:, columns.get_indexer(rows)]
    return as_numbers(frame), frame.index if has_row_labels(given) else None


def checked(matrix: Floats, samples: pd.Index) -> Floats:
    """Refuse what are no distances, and take the rounding out of what are."""
    _refuse_undefined(matrix, samples, "Every pair needs a distance: drop one of these samples.")
    slack, mirrored = _ROUNDING * np.abs(matrix).max(), np.ascontiguousarray(matrix.T)
    if (own := np.abs(matrix.diagonal()) > slack).any():
        raise ValueError(
            f"The diagonal of the distance matrix is not zero, for {listing(samples[own])}. If it "
            "holds similarities, turn them into distances; if it is a table, name a metric."
        )
    if (marks := np.abs(matrix - mirrored) > slack).any():
        raise ValueError(
            f"The distance matrix is not symmetric, as for samples {_pair(marks, samples)}. Its "
            "rows and columns need the same order; fill a lone triangle with D + D.T."
        )
    if (marks := matrix < -slack).any():
        raise ValueError(f"The distance between samples {_pair(marks, samples)} is negative.")
    matrix = np.abs(matrix + mirrored) / 2
    np.fill_diagonal(matrix, 0)
    return matrix
