"""New samples, matched to their design rows and preprocessed as a model's own were."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ascakit._types import Floats
from ascakit.design.containers import has_row_labels
from ascakit.design.tables import as_design_table
from ascakit.preprocess.alignment import align
from ascakit.preprocess.intake import read_new_samples
from ascakit.preprocess.pipeline import FittedPipeline


class _NewSamples(NamedTuple):
    """Preprocessed and centred values, their row labels, and any design rows in their order."""

    values: Floats
    samples: pd.Index
    design: pd.DataFrame | None


def new_samples(
    responses: Any, design: Any, variables: pd.Index, preprocessing: FittedPipeline
) -> _NewSamples:
    """Read complete samples of a model's variables. `design` may be None."""
    new = read_new_samples(responses, variables)
    new.refuse_missing("A sample needs all of its values to be projected.")
    if design is not None:
        by_label = has_row_labels(responses) and has_row_labels(design)
        rows = pd.DataFrame({"row": np.arange(len(new.samples))}, new.samples)
        design = align(rows, as_design_table(design, least_rows=0), by_label=by_label)[1]
    return _NewSamples(preprocessing.apply(new, design), new.samples.copy(), design)
