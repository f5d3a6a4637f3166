"""Reading the option ``weights``: inverse variances, for each sample or each value."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.containers import has_row_labels
from ascakit.design.variables import column_labels
from ascakit.preprocess.alignment import align
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.numbers import as_frame, as_numbers

_SHAPES = 'weights takes one number for each sample or each value, a design column, or "voom"'


def _matched(weights: Any, responses: Responses, labelled: bool) -> pd.DataFrame:
    """Put labelled weights in the order of the responses."""
    frame, (n_rows, width) = as_frame(weights), responses.values.shape
    labelled = labelled or not isinstance(responses.samples, pd.RangeIndex)
    by_label = labelled and has_row_labels(weights)
    if frame.shape[1] not in (1, width) or (len(frame) != n_rows and not by_label):
        raise InputError(
            f"{_SHAPES}. The responses are {n_rows:,} x {width:,}, and the weights "
            f"{len(frame):,} x {frame.shape[1]:,}."
        )
    if by_label and not frame.index.equals(responses.samples):
        try:
            samples = pd.DataFrame({"row": np.arange(n_rows)}, responses.samples)
            frame = align(samples, frame, by_label=True)[1]
        except ValueError:
            raise InputError(
                "The weights' row labels are not those of the responses. To match by position, "
                "pass weights.to_numpy()."
            ) from None
    variables, names = responses.variables, frame.columns
    unnamed = isinstance(variables, pd.RangeIndex) or isinstance(names, pd.RangeIndex)
    if by_label and variables.is_unique and variables.isin(names).all():
        unnamed = False  # numbers are labels too, if both tables have the same
    if frame.shape[1] == 1 or unnamed or names.equals(variables):
        return frame
    if not (variables.is_unique and variables.isin(names).all()):
        raise InputError("The weights' columns are not those of the responses.")
    return frame[variables]


def _named(name: str, responses: Responses, design: Design) -> tuple[Responses, Any]:
    """Find a column in the design, or else take it out of the responses, as of a single table."""
    if name in (labels := column_labels(design.table)):
        return responses, design.table[labels[name]].to_numpy()
    named = np.array([variable == name for variable in responses.variables.tolist()])
    if named.sum() != 1 or named.all():
        raise InputError(f"{_SHAPES}; got {name!r}.")
    values, variables = responses.values[:, ~named], responses.variables[~named]
    rest = Responses(values, responses.samples, variables, bool(np.isnan(values).any()))
    return rest, responses.values[:, named]


def read_weights(
    weights: Any, responses: Responses, design: Design, *, labelled: bool
) -> tuple[Responses, Floats]:
    """Return the responses and their weights, as samples x 1 or x variables.

    A value of weight zero becomes a missing value, whose weight is then 1 and counts for nothing.
    `labelled` says that the responses came with row labels, be they only 0, 1, 2 and so on.
    """
    if isinstance(weights, str):
        responses, weights = _named(weights, responses, design)
    values = as_numbers(_matched(weights, responses, labelled))
    missing = np.isnan(responses.values)
    unused = missing.all(axis=1, keepdims=True) if values.shape[1] == 1 else missing
    if not (unused | (np.isfinite(values) & (values >= 0))).all():
        raise InputError("Weights are inverse variances: each must be a finite number, 0 or more.")
    if (zero := values == 0).any():
        responses = replace(
            responses, source=np.where(zero, np.nan, responses.values), incomplete=True
        )
    return responses, np.where(zero | unused, 1.0, values)
