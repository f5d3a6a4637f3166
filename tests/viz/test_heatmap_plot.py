import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import zscore

import ascakit as ak
from figure_checks import assert_legible, legend_texts, row_names


def shades(values):
    return mpl.colormaps["RdBu_r"]((np.clip(values, -3, 3) + 3) / 6)


def test_cells_are_standard_scores_under_their_own_levels(mice, mouse_model, ax):
    chosen = ["PMDCI", "C18.2n.6"]
    ax = ak.viz.heatmap(mouse_model, chosen, by=["diet", "genotype"], ax=ax)
    labels = mouse_model.design.labels().sort_values(["diet", "genotype"], kind="stable")
    image = np.asarray(ax.images[0].get_array())
    expected = zscore(mice.responses.loc[labels.index, chosen].to_numpy(), ddof=1).T
    np.testing.assert_allclose(image[3:], shades(expected))
    legend = ax.get_legend()
    keys = dict(zip((t.get_text() for t in legend.get_texts()), legend.legend_handles, strict=True))
    for row, name in enumerate(["diet", "genotype"]):
        np.testing.assert_allclose(image[row], [keys[v].get_facecolor() for v in labels[name]])
    assert row_names(ax) == ["diet", "genotype", "", *chosen]
    assert ax.get_xticklabels()[0].get_text() == labels.index[0]
    assert_legible(ax)


def test_an_effect_is_taken_out_and_missing_values_are_not_filled_in():
    values = np.random.default_rng(0).normal(size=(8, 3)) + np.repeat([[0], [9]], 4, axis=0)
    values[1, 0], values[:, 2] = np.nan, 0.1
    model = ak.asca(values, "g", {"g": list("aaaabbbb")}, missing="impute")
    ax = ak.viz.heatmap(model, [0, 1, 2], without="g")
    image, halves = np.asarray(ax.images[0].get_array()), values[:, 1].reshape(2, 4)
    within = (halves - halves.mean(axis=1, keepdims=True)).ravel()
    np.testing.assert_allclose(image[2, 1, :3], 0.6)
    np.testing.assert_allclose(image[3:], shades(np.array([zscore(within, ddof=1), np.zeros(8)])))
    assert legend_texts(ax)[-1] == "Missing"


def test_a_spline_gets_one_strip_and_subjects_none(fit_noise):
    x = np.linspace(0, 9, 12)[::-1]
    model = fit_noise("cr(x, df=3) + (1|s)", x=x, s=list("abc") * 4)
    ax = ak.viz.heatmap(model, 0)
    assert row_names(ax) == ["x", "", "0"]
    assert ax.get_xticklabels()[0].get_text() == "11"


@pytest.mark.parametrize(
    ("variables", "by", "message"),
    [([], None, "from 1 to 150"), ("PMDC", None, "no variable"), ("PMDCI", "Diets", "no column")],
)
def test_bad_choices_leave_no_figure(mouse_model, variables, by, message):
    with pytest.raises(ValueError, match=message):
        ak.viz.heatmap(mouse_model, variables, by=by)
    assert not plt.get_fignums()
