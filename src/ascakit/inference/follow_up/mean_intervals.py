"""Confidence intervals for the marginal means of chosen variables."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ascakit._checks import check_share
from ascakit._result import noted
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.inference.follow_up.anova import variable_fits
from ascakit.inference.follow_up.contrasts import compared_factors, label_position


def mean_intervals(
    model: EffectModel, term: str, variable: Hashable, *, confidence: float = 0.95
) -> pd.DataFrame:
    """Give the marginal means of one variable, each with a t interval.

    Parameters
    ----------
    model : EffectModel
    term : str
        A fixed factor or an interaction. For a sum of terms, the levels are the combinations of
        all their factors.
    variable : label
    confidence : float, default 0.95
        For each interval apart.

    Returns
    -------
    DataFrame
        For each level: ``mean``, ``standard_error``, ``df``, ``low`` and ``high``, in the units of
        the preprocessed data. A variable with missing values is fitted on its observed rows. A mean
        that is not estimable is NaN, and the printed table says why.

    See Also
    --------
    pairwise : Intervals and tests for the differences of these means.
    ascakit.viz.interaction : Draws them.

    Notes
    -----
    The standard error holds every source of variance, blocks and subjects included. These cancel
    from comparisons within a block, so two intervals can overlap although their levels differ
    clearly. To compare levels, use :func:`pairwise`.

    References
    ----------
    Satterthwaite (1946). An approximate distribution of estimates of variance components.
    Biometrics Bulletin 2, 110-114.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    >>> mean_intervals(model, "variety", model.variables[0]).shape
    (3, 5)
    """
    check_model("mean_intervals", model)
    confidence, design = check_share("confidence", confidence), model.design
    column = label_position(model.variables, variable, "variable")
    means, levels = design.mean_map(compared_factors(design, term))
    estimates = variable_fits(model, np.array([column])).estimate(levels, np.eye(len(levels)))[:, 0]
    columns = estimates.columns("mean", estimates.critical(confidence))
    table = pd.DataFrame(columns, levels).drop(columns="t")
    offset = np.broadcast_to(model.preprocessing.offset, len(model.variables))
    table[["mean", "low", "high"]] += offset[column]
    return noted(table, means.note(~means.estimable, np.isnan(estimates.value)))
