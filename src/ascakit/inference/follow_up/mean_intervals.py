"""Confidence intervals for the marginal means of chosen variables."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ascakit._checks import check_share
from ascakit._result import noted
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.inference.follow_up.anova import variable_fits
from ascakit.inference.follow_up.contrasts import compared_factors, label_position
from ascakit.preprocess.data_units import UnitsOption

# In standard errors, for the slope of the conversion.
_SMALL_STEP = 1e-3


def mean_intervals(
    model: EffectModel,
    term: str,
    variable: Hashable,
    *,
    confidence: float = 0.95,
    units: UnitsOption = "preprocessed",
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
    units : {"preprocessed", "data"}
        ``"data"`` converts as :meth:`~ascakit.factorize.EffectModel.marginal_means` does. The
        standard error then follows by the delta method.

    Returns
    -------
    DataFrame
        For each level: ``mean``, ``standard_error``, ``df``, ``low`` and ``high``. A variable with
        missing values is fitted on its observed rows. A mean that is not estimable is NaN, and the
        printed table says why.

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
    mean, step = estimates.value, _SMALL_STEP * estimates.standard_error
    centred = np.zeros((5, len(levels), len(model.variables)))
    centred[..., column] = mean, columns["low"], columns["high"], mean - step, mean + step
    converted, remark = model._uncentred(centred.reshape(5 * len(levels), -1), units)
    table["mean"], table["low"], table["high"], below, above = converted[:, column].reshape(5, -1)
    if units == "data":
        table["standard_error"] = (above - below) / (2 * _SMALL_STEP)
    note = means.note(~means.estimable, np.isnan(estimates.value))
    return noted(table, f"{note} {remark}".strip())
