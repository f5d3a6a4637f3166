import matplotlib.pyplot as plt
import numpy as np
import pytest

import ascakit as ak
from figure_checks import assert_legible, legend_texts


def named(ax):
    return {text.get_text(): text.xy for text in ax.texts}


def test_levels_and_chosen_samples_are_named_at_their_places(mouse_model):
    sca = mouse_model.sca("diet", 2)
    ax = ak.viz.scores(sca, name_levels=True, name_points=["mouse07"])
    means = sca.scores.groupby(sca.labels["diet"], observed=True).first()
    places = named(ax)
    np.testing.assert_allclose(places.pop("mouse07"), sca.augmented_scores.loc["mouse07"])
    np.testing.assert_allclose([places[level] for level in means.index], means)
    assert len(places) == 5
    assert_legible(ax)


def test_points_that_are_subjects_have_their_names(fit_noise):
    model = fit_noise("g + (1|s)", g=np.repeat(list("ab"), 6), s=np.repeat(list("uvwxyz"), 2))
    assert sorted(named(ak.viz.scores(model.sca("g"), name_points=True))) == list("uvwxyz")


def test_what_is_not_drawn_cannot_be_named(mouse_model, fit_noise):
    with pytest.raises(ValueError, match="No point is called 'mouse7'"):
        ak.viz.scores(mouse_model.sca("diet"), name_points="mouse7")
    with pytest.raises(ValueError, match="no other points"):
        ak.viz.scores(mouse_model.sca("diet"), augmented=False, name_points=True)
    sca = fit_noise("x", x=np.linspace(0, 1, 101)).sca("x")
    with pytest.raises(ValueError, match="too many"):
        ak.viz.scores(sca, name_points=True)
    with pytest.raises(ValueError, match="this plot has 0"):
        ak.viz.scores(sca, name_levels=True)
    assert not plt.get_fignums()


def test_several_error_terms_name_each_factor_once():
    design = ak.datasets.factorial({"id": list("uvwx"), "A": 2, "B": 2}, replicates=2)
    values = np.random.default_rng(0).normal(size=(len(design), 4))
    model = ak.asca(values, "A * B + (1|id) + (1|id:A) + (1|id:B) + (1|id:A:B)", design)
    label = legend_texts(ak.viz.scores(model.sca("A + B + A:B")))[-1]
    assert sorted(label.removeprefix("One per ").split(":")) == ["A", "B", "id"]
