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


def test_vasca_draws_a_spectrum_along_its_axis_and_identifiers_by_rank(fit_noise):
    def draw(labels):
        result = ak.vasca(fit_noise("g", labels, g=list("ab") * 6), "g", n_permutations=99, rng=0)
        return result.table["f"], ak.viz.vasca(result)

    f, ax = draw([str(nm) for nm in range(1100, 1300, 4)])
    drawn = np.vstack([marks.get_offsets() for marks in ax.collections])
    assert dict(drawn.tolist()) == pytest.approx({float(nm): value for nm, value in f.items()})
    assert draw(np.random.default_rng(0).choice(9999, 50, replace=False))[1].get_xlabel() == "F"
    assert draw(np.random.default_rng(0).permutation(50))[1].get_xlabel() == "F"
    assert draw(np.linspace(9, 1, 50))[1].xaxis_inverted()
