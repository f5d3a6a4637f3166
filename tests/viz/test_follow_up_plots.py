import numpy as np
import pytest

import ascakit as ak
from figure_checks import assert_legible, legend_texts, row_names


def test_anova_plot_shows_the_strongest_variables(mouse_model, ax):
    result = ak.anova(mouse_model)
    ax = ak.viz.anova(result, "diet", top=8, ax=ax)
    strongest = result.p_value["diet"].nsmallest(8).index
    assert row_names(ax) == list(strongest)
    drawn = ax.collections[0].get_offsets()[:, 0]
    np.testing.assert_allclose(drawn, result.p_adjusted["diet"][strongest])
    assert_legible(ax)


def test_pairwise_plot_names_levels_as_typed_and_marks_the_smallest_p():
    labels = np.repeat(["$5 <b>", "_ctrl", "z"], 4)
    model = ak.asca(np.arange(12.0), "g", {"g": labels})
    ax = ak.viz.pairwise(ak.pairwise(model, "g", method="constrained"))
    assert row_names(ax) == ["$5 <b> vs _ctrl", "$5 <b> vs z", "_ctrl vs z"]
    assert "Smallest possible p" in legend_texts(ax)
    assert_legible(ax)


def test_pairwise_plot_draws_the_intervals(oats_model, ax):
    result = ak.pairwise(oats_model, "variety", by="nitrogen", method="hsd")
    ax = ak.viz.pairwise(result, ax=ax)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, result.table[["low", "high"]])
    assert_legible(ax)


@pytest.mark.parametrize("plot", [ak.viz.anova, ak.viz.pairwise])
def test_a_model_is_refused(plot, oats_model):
    with pytest.raises(TypeError, match="draws the result of"):
        plot(oats_model)
