"""New samples, matched to their design rows and preprocessed as a model's own were."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._types import Floats
from ascakit.design.containers import has_row_labels
from ascakit.design.tables import as_design_table
from ascakit.preprocess.alignment import align
from ascakit.preprocess.intake import read_new_samples
from ascakit.preprocess.pipeline import FittedPipeline

# Of the squared loadings of any direction in the components.
_LEAST_SEEN = 0.05


class _NewSamples(NamedTuple):
    """Preprocessed and centred values, their row labels, and any design rows in their order."""

    values: Floats
    samples: pd.Index
    design: pd.DataFrame | None


def projected(values: Floats, loadings: Floats, samples: pd.Index) -> Floats:
    """Return scores. Those of an incomplete row are its least-squares fit to the loadings."""
    scores = values @ loadings
    for row in np.flatnonzero(np.isnan(values).any(axis=1)):
        seen = ~np.isnan(values[row])
        if np.linalg.eigvalsh(gram := loadings[seen].T @ loadings[seen])[0] < _LEAST_SEEN:
            raise InputError(
                f"The sample {listing(samples[[int(row)]])} lacks nearly all of the variables "
                "of a component, so it cannot be projected. Drop it, or ask for fewer components."
            )
        scores[row] = np.linalg.solve(gram, values[row, seen] @ loadings[seen])
    return np.asarray(scores)


def new_samples(
    responses: Any,
    design: Any,
    variables: pd.Index,
    preprocessing: FittedPipeline,
    *,
    gaps: bool = False,
) -> _NewSamples:
    """Read samples of the measured variables, complete unless `gaps`. `design` may be None."""
    new = read_new_samples(responses, variables)
    if not gaps:
        new.refuse_missing("A sample needs all of its values to be projected.")
    if design is not None:
        by_label = has_row_labels(responses) and has_row_labels(design)
        rows = pd.DataFrame({"row": np.arange(len(new.samples))}, new.samples)
        design = align(rows, as_design_table(design, least_rows=0), by_label=by_label)[1]
    return _NewSamples(preprocessing.apply(new, design), new.samples.copy(), design)
