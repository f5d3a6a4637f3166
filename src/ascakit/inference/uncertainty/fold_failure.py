"""Why a model does not fit without a fold, and what would help."""

import numpy as np

from ascakit._checks import InputError, listing
from ascakit._linalg import row_squares
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Ints
from ascakit.design import Design
from ascakit.inference.uncertainty.refitting import fixed_basis
from ascakit.inference.uncertainty.sampling_units import SamplingUnits
from ascakit.inference.uncertainty.unit_blocks import UnitBlocks


def unreplicated(design: Design, term: str) -> str:
    """Name the samples without whose unit no refit can succeed, and the cure. Empty if none."""
    unit, basis = SamplingUnits.of(design, design.resolve(term)).of_sample, fixed_basis(design)
    # A unit of leverage 1 is the only evidence of some parameter.
    sole = row_squares(basis - UnitBlocks.of(basis, unit, -1).power(0, basis)) > RANK_TOLERANCE
    if not sole.any():
        return ""
    return (
        f"Nothing replicates the samples {listing(design.table.index[sole])}. Drop all samples of "
        "their level, such as that visit; or, if they are alone only in a cell, take the "
        "interaction out of the formula."
    )


def fold_failure(design: Design, term: str, out: Ints, error: ValueError) -> ValueError:
    """Return the error for a refit without the rows `out`. Smaller folds help only sometimes."""
    unit = SamplingUnits.of(design, design.resolve(term)).of_sample
    smaller = "Use folds='loo', which leaves out less. " * (len(np.unique(unit[out])) > 1)
    cure = unreplicated(design, term) or f"{smaller}The refit said: {error}"
    return InputError(
        f"{term!r} cannot be cross-validated: the model does not fit without the samples "
        f"{listing(design.table.index[out])}. {cure}"
    )
