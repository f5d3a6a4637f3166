"""Averaging technical replicates."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ascakit._checks import InputError, as_names
from ascakit._groups import combine, constant_within, first_rows
from ascakit.design.containers import has_row_labels
from ascakit.design.levels import composed
from ascakit.design.tables import as_design_table
from ascakit.preprocess.alignment import align
from ascakit.preprocess.batches import column_levels
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.numbers import as_frame


def average_replicates(
    responses: Any, design: Any, by: str | Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Average the repeated measurements of each sample, which are no independent replicates.

    Parameters
    ----------
    responses, design : table
        One row for each measurement, matched as in :func:`ascakit.asca`.
    by : str or sequence of str
        The design columns that together identify a sample.

    Returns
    -------
    responses, design : DataFrame
        One row for each sample, under the label of its first measurement. Missing values are
        skipped. Design columns that vary within a sample, such as run order, are left out.

    References
    ----------
    Hurlbert (1984), Ecol. Monogr. 54:187.

    Examples
    --------
    >>> import ascakit as ak
    >>> design = {"mouse": ["a", "a", "b", "b"], "run": [1, 2, 3, 4]}
    >>> y, design = ak.preprocess.average_replicates([[1.0], [2.0], [5.0], [6.0]], design, "mouse")
    >>> y[0].tolist(), list(design)
    ([1.5, 5.5], ['mouse'])
    """
    if not (names := as_names(by)):
        raise InputError("by= must name the design columns that identify a sample.")
    by_label = has_row_labels(responses) and has_row_labels(design)
    frame, table = align(as_frame(responses), as_design_table(design), by_label=by_label)
    measured = Responses.from_frame(frame)
    sample = combine((column_levels(table, name)[0] for name in names), len(table))
    first = first_rows(sample)
    constant = [
        str(name).strip() in names or constant_within(column.map(composed).factorize()[0], sample)
        for name, column in table.items()
    ]
    means = pd.DataFrame(measured.values, columns=measured.variables).groupby(sample).mean()
    labels = measured.samples[first]
    return means.set_axis(labels), table.loc[:, constant].iloc[first].set_axis(labels)
