"""What the functions for peak tables share: a table with its design, and its QCs and blanks."""

from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._types import Bools, Floats
from ascakit.design.containers import has_row_labels, native
from ascakit.design.tables import as_design_table
from ascakit.preprocess.alignment import align
from ascakit.preprocess.intake import Responses, advice_for
from ascakit.preprocess.numbers import as_frame

FEWEST_FOR_RSD = 3


def read_table(responses: Any, design: Any) -> tuple[Responses, pd.DataFrame]:
    """Read responses and a design table that has no formula. `design` may be None."""
    with advice_for(responses=responses, design=design):
        frame = as_frame(responses)
        if design is None:
            return Responses.of_measurements(frame), pd.DataFrame(index=frame.index)
        by_label = has_row_labels(responses) and has_row_labels(design)
        frame, table = align(frame, as_design_table(design), by_label=by_label)
        return Responses.of_measurements(frame), table


def marked_rows(option: str, mask: Any, samples: pd.Index, responses: Any) -> Bools:
    """Read a boolean for each sample. None marks nothing.

    A Series is matched as the design is: by label, unless the `responses` as given have none.
    """
    if mask is None:
        return np.zeros(len(samples), dtype=bool)
    mask = native(mask) if has_row_labels(mask) else mask
    if isinstance(mask, pd.Series) and has_row_labels(responses) and not mask.index.equals(samples):
        if not (mask.index.is_unique and samples.isin(mask.index).all()):
            raise InputError(
                f"The index of {option} does not match the samples' labels, such as "
                f"{listing(samples[:2])}. To match by position, pass {option}.to_numpy()."
            )
        mask = mask.loc[samples]
    marks = np.asarray(mask)
    if marks.dtype.kind != "b" or marks.shape != (len(samples),):
        raise InputError(
            f"{option} must be True or False for each of the {len(samples):,} samples, such as "
            f"{option}=design['type'] == '{option}'."
        )
    if not marks.any():
        raise InputError(f"{option} marks no sample.")
    return marks


def rsd(values: Floats) -> Floats:
    """Return each column's SD in percent of its mean; NaN with under three values."""
    table = pd.DataFrame(values)
    mean = table.mean().where(table.count() >= FEWEST_FOR_RSD)
    return (100 * table.std() / mean.where(mean > 0)).to_numpy(float)


def detected(values: Floats) -> Floats:
    """Make zeros NaN: software writes either for a peak that it did not find."""
    return np.where(values == 0, np.nan, values)
