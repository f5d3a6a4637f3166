"""Chosen variables of a model, each in its own standard deviations."""

import numpy as np
import pandas as pd

from ascakit._tolerances import SAME_VALUE
from ascakit._types import Ints
from ascakit.factorize.effect_model import EffectModel


def standard_scores(model: EffectModel, columns: Ints, without: str | None = None) -> pd.DataFrame:
    """Return ``(y - mean) / sd`` of some preprocessed variables, less any effects `without`.

    A missing value is NaN, and a constant variable zero.
    """
    table = (model.preprocessed if without is None else model.without(without)).iloc[:, columns]
    if (missing_mask := model.responses.missing_mask) is not None:
        table = table.mask(missing_mask[:, columns])
    sd = table.std().to_numpy()
    varies = sd > SAME_VALUE * table.abs().max().to_numpy()
    return table.sub(table.mean().to_numpy()).div(np.where(varies, sd, np.inf))
