import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit.inference.follow_up.mean_intervals import mean_intervals


@pytest.mark.parametrize("lost_rows", [[], [0, 7]])
def test_one_factor_gives_the_pooled_t_intervals(lost_rows):
    design = pd.DataFrame({"g": list("zzzaaaaammmm")})
    data = pd.DataFrame(np.random.default_rng(0).normal(50, size=(12, 3)), columns=list("uvw"))
    data.loc[lost_rows, "v"] = np.nan
    model = ak.asca(data, "g", design, missing="impute" if lost_rows else "raise")
    groups, df = data["v"].groupby(design["g"]), 9 - len(lost_rows)
    pooled = (groups.var() * (groups.count() - 1)).sum() / df
    low, high = stats.t.interval(0.9, df, groups.mean(), np.sqrt(pooled / groups.count()))
    found = mean_intervals(model, "g", "v", confidence=0.9).sort_index()
    np.testing.assert_allclose(found[["mean", "low", "high"]].T, [groups.mean(), low, high])


def test_a_split_plot_mean_holds_the_variance_of_blocks_and_whole_plots():
    oats = ak.datasets.load_oats()
    model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    table = model.table.loc[["block", "block:variety", "Residuals"]]
    # The variance of a cell's mean is the sum of the three variance components, over six blocks.
    parts = table["ms"] * [1, 2, 9] / 72
    found = mean_intervals(model, "variety:nitrogen", model.variables[0])
    np.testing.assert_allclose(found["standard_error"], np.sqrt(parts.sum()))
    np.testing.assert_allclose(found["df"], parts.sum() ** 2 / (parts**2 / table["df"]).sum())
    np.testing.assert_allclose(found[["mean"]], model.marginal_means("variety:nitrogen"))
