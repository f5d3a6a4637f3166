"""The biplot, the matrix of scores, contributions and the overview."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import ascakit as ak
from figure_checks import assert_legible, assert_same_places, legend_texts, marks, row_names


def test_a_biplot_stretches_the_longest_loadings_by_the_stated_number(mouse_model, ax):
    sca = mouse_model.sca("diet")
    ax, plane = ak.viz.biplot(sca, top=5, ax=ax), sca.loadings[["PC1", "PC2"]]
    longest = plane.loc[(plane**2).sum(axis=1).nlargest(5).index]
    stretch = float(legend_texts(ax)[-1].removeprefix("Loading x "))
    assert [text.get_text() for text in ax.texts] == list(longest.index)
    np.testing.assert_allclose([text.xy for text in ax.texts], stretch * longest)
    assert ax.get_aspect() == 1
    assert_legible(ax)


def test_a_score_matrix_draws_each_pair(mouse_model):
    sca = mouse_model.sca("diet")
    *panels, anchor = ak.viz.score_matrix(sca, components=(1, 2, 4)).axes
    for ax, pair in zip(panels, ([0, 1], [0, 3], [1, 3]), strict=True):
        assert_same_places(marks(ax, means=False), sca.augmented_scores.iloc[:, pair])
    # Inner panels have no tick labels, so they must share their neighbours' limits.
    assert panels[0].get_xlim() == panels[1].get_xlim()
    assert panels[1].get_ylim() == panels[2].get_ylim()
    assert_legible(anchor)


@pytest.mark.parametrize("plot", [ak.viz.biplot, ak.viz.score_matrix])
def test_one_component_makes_no_plane(mouse_model, plot):
    with pytest.raises(ValueError, match="needs two components"):
        plot(mouse_model.sca("genotype"))
    assert not plt.get_fignums()


@pytest.mark.parametrize("statistic", ["d", "q"])
def test_all_contributions_add_up(fit_noise, statistic):
    names = [f"_a long $name^$ {i}" for i in range(10)]
    model = fit_noise("g", names, g=list("ab") * 5)
    ax = ak.viz.contributions(model, 3, statistic=statistic)
    total = getattr(model.sca("Residuals"), statistic)[3]
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(total)
    assert set(row_names(ax)) == set(names)
    assert_legible(ax)


def test_contributions_of_a_spectrum_are_a_line(fit_noise):
    model = fit_noise("g", 50_000, g=list("ab") * 4)
    line = ak.viz.contributions(model, 3, statistic="q").lines[0]
    assert line.get_ydata().sum() == pytest.approx(model.sca("Residuals").q[3])


def test_an_outlier_that_takes_over_a_component_is_shown_by_its_d():
    values = np.random.default_rng(0).normal(size=(20, 60))
    values[3, 40] += 50
    model = ak.asca(values, "g", {"g": list("ab") * 10})
    ax = ak.viz.contributions(model, 3)
    assert ax.get_title().startswith("D = ")
    assert ax.lines[0].get_ydata().argmax() == 40
    assert ak.viz.contributions(model, 4).get_title().startswith("Q = ")


def test_a_q_of_zero_has_no_contributions(oats_model):
    with pytest.raises(ValueError, match="statistic='d'"):
        ak.viz.contributions(oats_model, oats_model.samples[0])


def test_an_overview_gives_p_values_or_says_that_it_has_none(mouse_model, fit_noise):
    test = ak.permutation_test(mouse_model, n_permutations=99, rng=0)
    figure = ak.viz.overview(mouse_model, test=test, terms="diet")
    assert figure.axes[2].get_title() == f"SCA of diet\np = {test.p_values['diet']:.3g}"
    assert_legible(figure.axes[2])
    saturated = fit_noise("a * b", a=list("xxxyyy"), b=list("pqrpqr"))
    figure = ak.viz.overview(saturated)
    assert len(figure.axes) == 8
    assert "Untested" in figure.texts[0].get_text()
    with pytest.raises(ValueError, match="another model"):
        ak.viz.overview(saturated, test=test)


def test_an_overview_of_one_variable_has_no_loadings(oats_model):
    titles = [ax.get_title() for ax in ak.viz.overview(oats_model, terms="nitrogen").axes]
    assert titles == ["Variation by term", "SCA of Residuals", "SCA of nitrogen"]
