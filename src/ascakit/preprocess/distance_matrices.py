"""Distances, measured on a table or read and checked, in the condensed form of SciPy's pdist."""

from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted, listing
from ascakit._groups import spans
from ascakit._interrupts import interruptibly
from ascakit._types import Bools, Floats
from ascakit.design.containers import has_row_labels
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.numbers import as_frame, describe_cells

MOST_SAMPLES = 20_000
_CHUNK_ENTRIES = 1 << 17
# Of the largest distance. Matrices often pass through single precision or a text file.
_SINGLE_PRECISION = 1e-6
_OF_AMOUNTS = ("braycurtis", "jensenshannon")
_OF_PRESENCE = (
    "dice",
    "jaccard",
    "rogerstanimoto",
    "russellrao",
    "sokalsneath",
    "yule",
)


def check_size(n_samples: int) -> None:
    """Refuse more samples than a matrix of their distances is formed for."""
    if n_samples > MOST_SAMPLES:
        raise InputError(
            f"The distances between {n_samples:,} samples take {8e-9 * n_samples**2:,.1f} GB, and "
            f"several times that to analyse; the limit is {MOST_SAMPLES:,} samples. Pass fewer, or "
            "give permanova, dispersion or pcoa the table with metric='euclidean', which forms no "
            "matrix: after preprocess=['sum', 'sqrt'] that is Hellinger's distance."
        )


def _pair(marks: Bools, samples: pd.Index) -> str:
    """Name the first marked pair."""
    place, ends = marks.argmax(), np.arange(len(samples) - 1, 0, -1).cumsum()
    row = ends.searchsorted(place, side="right")
    return " and ".join(listing([samples[int(i)]]) for i in (row, len(samples) + place - ends[row]))


def _refuse_undefined(distances: Floats, samples: pd.Index, cure: str) -> None:
    if not np.isfinite(distances).all():
        marks = np.isnan(distances)
        kind, marks = ("NaN", marks) if marks.any() else ("inf", np.isinf(distances))
        raise InputError(f"The distance between samples {_pair(marks, samples)} is {kind}. {cure}")


def _check_amounts(table: Responses, metric: str) -> None:
    if (negative := table.values < 0).any():
        raise InputError(
            f"metric={metric!r} is for amounts, but the responses have "
            f"{counted(int(negative.sum()), 'negative value')}, "
            f"{describe_cells(negative, table.samples, table.variables)}. Use data that were not "
            "centred or log-transformed, or another metric."
        )
    empty = table.samples[np.flatnonzero(~table.values.any(axis=1))]
    if metric in _OF_AMOUNTS and len(empty) > (metric == "braycurtis"):
        raise InputError(
            f"metric={metric!r} is undefined for samples that are all zero: {listing(empty)}. "
            "Drop them, or add a variable with the same small amount in every sample."
        )


def measure(table: Responses, metric: Any) -> Floats:
    """Return the distances between the samples of a table."""
    from scipy.spatial.distance import pdist

    check_size(len(table.samples))
    if metric in _OF_AMOUNTS + _OF_PRESENCE:
        _check_amounts(table, metric)
    values = table.values > 0 if metric in _OF_PRESENCE else table.values

    def work() -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(pdist(values, metric))

    try:
        distances = interruptibly(work, len(values) * values.size)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"metric={metric!r} cannot be used: {error}. Give a metric of SciPy's pdist, such as "
            "'braycurtis', 'cityblock' or 'jaccard', a function of two rows, or 'precomputed'."
        ) from error
    cure = f"metric={metric!r} is undefined there, as for a constant sample or variable: drop it."
    _refuse_undefined(distances, table.samples, cure)
    return distances


def read_square(distances: Any) -> tuple[pd.DataFrame, bool]:
    """View any form of distance matrix as a square table. Tell also whether it has labels."""
    from scipy.spatial.distance import squareform

    shape = distances.shape if hasattr(distances, "shape") else np.shape(distances)
    if len(shape) == 1:
        n_samples = (1 + np.sqrt(1 + 8 * len(distances))) / 2
        if not n_samples.is_integer():
            raise InputError(
                "Condensed distances have n (n - 1) / 2 values for n samples, and "
                f"{len(distances):,} is no such number. Pass the result of SciPy's pdist, or a "
                "square matrix."
            )
        check_size(int(n_samples))
        square = squareform(np.asarray(distances, dtype=float), checks=False)
        return pd.DataFrame(square, copy=False), False
    if len(shape) == 2 and all(isinstance(size, int) for size in shape):
        check_size(min(shape))  # before a sparse or stored matrix is expanded
    if hasattr(type(distances), "condensed_form"):  # scikit-bio's
        distances = distances.to_data_frame()
    frame = as_frame(np.asarray(distances) if isinstance(distances, np.memmap) else distances)
    if frame.shape[0] != frame.shape[1]:
        raise InputError(
            f"A distance matrix is square, and this one is {len(frame):,} x {frame.shape[1]:,}. "
            "For a table of variables, name a metric; for ids in a column, use set_index. A subset "
            "of samples needs the same rows and columns."
        )
    check_size(len(frame))
    rows, columns = frame.index.map(str), frame.columns.map(str)
    if rows.is_unique and not rows.equals(columns) and set(rows) == set(columns):
        frame = frame.iloc[:, columns.get_indexer(rows)]
    return frame, has_row_labels(distances)


def _upper_triangle(matrix: Floats) -> Floats:
    """Return what lies above the diagonal, row by row, with no copy of the whole matrix."""
    n, start = len(matrix), 0
    condensed = np.empty(n * (n - 1) // 2)
    for rows in spans(n, max(_CHUNK_ENTRIES // n, 1)):
        entries = matrix[rows][np.arange(n) > np.arange(n)[rows, None]]
        condensed[start : start + len(entries)] = entries
        start += len(entries)
    return condensed


def _mirror_triangle(upper: Floats, lower: Floats) -> None:
    """If no pair has two distances, put each one in place of its padding of zeros or NaN.

    That also reads a triangle whose samples were put in another order.
    """
    above, below = upper > 0, lower > 0
    if (above & below).any():
        return
    # With a padding of zeros, a NaN is a distance that is missing.
    if np.isnan(lower).any(where=above) or np.isnan(upper).any(where=below):
        np.copyto(upper, lower, where=np.isnan(upper))
        np.copyto(lower, upper, where=np.isnan(lower))
    else:
        upper += lower
        lower[:] = upper


def checked(matrix: Floats, samples: pd.Index) -> Floats:
    """Validate a square distance matrix, and return it symmetrised and condensed."""
    upper, lower = _upper_triangle(matrix), _upper_triangle(matrix.T)
    _mirror_triangle(upper, lower)
    for half in (upper, lower):
        _refuse_undefined(half, samples, "Every pair needs a distance: drop one of these samples.")
    slack = _SINGLE_PRECISION * max(upper.max(initial=0), -upper.min(initial=0))
    if (nonzero := np.abs(matrix.diagonal()) > slack).any():
        raise InputError(
            f"The diagonal of the distance matrix is not zero, for {listing(samples[nonzero])}. If "
            "it holds similarities, turn them into distances; if it is a table, name a metric."
        )
    lower -= upper
    if (marks := (lower > slack) | (lower < -slack)).any():
        raise InputError(
            f"The distance matrix is not symmetric, as for samples {_pair(marks, samples)}. Its "
            "rows and columns need the same order."
        )
    if (marks := upper < -slack).any():
        raise InputError(f"The distance between samples {_pair(marks, samples)} is negative.")
    lower /= 2
    upper += lower
    return np.asarray(np.abs(upper, out=upper))
