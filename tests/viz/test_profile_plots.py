from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PolyCollection

import ascakit as ak
from ascakit.inference.follow_up.mean_intervals import mean_intervals
from figure_checks import assert_legible, legend_texts

TERM = "g + t + g:t"


@pytest.fixture
def course(fit_noise):
    def fit(times=(0, 2, 6)):
        rows = [(g, s, t) for g in ("$a^$", "_b") for s in "wxyz" for t in times[::-1]]
        g, s, t = zip(*rows, strict=True)
        return fit_noise("g * t + (1|g:s)", g=g, s=s, t=t)

    return fit


def lines(ax):
    groups = (group for group in ax.collections if isinstance(group, LineCollection))
    return [np.array(group.get_segments()) for group in groups]


def by_cell(result, table):
    return table.groupby([result.labels["g"], result.labels["t"]], observed=True).first()


def test_a_profile_runs_through_the_scores_with_the_bootstrap_intervals(course, ax):
    result = ak.bootstrap(course(), TERM, 2, n_resamples=20, confidence=0.9, rng=0)
    ax = ak.viz.score_profile(result, components=2, ax=ax)
    paths, whiskers = lines(ax)
    np.testing.assert_allclose(paths[..., 0].mean(axis=0), [0, 2, 6], atol=1e-12)
    np.testing.assert_allclose(paths[..., 1].ravel(), by_cell(result, result.scores)["PC2"])
    for end, table in enumerate([result.scores_low, result.scores_high]):
        np.testing.assert_allclose(whiskers[:, end, 1], by_cell(result, table)["PC2"])
    assert legend_texts(ax) == ["g", "$a^$", "_b", "90% interval"]
    assert_legible(ax)


def test_cross_validated_intervals_are_those_of_the_ellipses(course):
    result = ak.cross_validated_scores(course(), "t")
    whiskers = lines(ak.viz.score_profile(result, confidence=0.8))[1]
    regions = result.ellipses("confidence", 0.8, ["PC1"])
    expected = [regions[(time,)].outline().ravel() for time in (0, 2, 6)]
    np.testing.assert_allclose(whiskers[..., 1], expected)


@pytest.mark.parametrize(
    ("times", "spacing", "places", "title"),
    [
        ((0, 1, 100), "auto", [0, 1, 2], "t (not to scale)"),
        ((0, 1, 100), "numeric", [0, 1, 100], "t"),
        (("2h", "10h", "30h"), "auto", [0, 1, 2], "t"),
        (pd.to_timedelta([0, 2, 6], unit="D"), "auto", [0, 2, 6], "t (days from the first)"),
    ],
)
def test_levels_are_placed_as_the_axis_says(course, times, spacing, places, title):
    ax = ak.viz.score_profile(course(times).sca("t"), spacing=spacing)
    np.testing.assert_allclose(lines(ax)[0][0, :, 0], places)
    assert ax.get_xlabel() == title


def test_a_covariate_gets_a_band_for_each_group(fit_noise):
    model = fit_noise("g * x", g=list("ab") * 10, x=np.linspace(0, 1, 20))
    result = ak.bootstrap(model, "x + g:x", n_resamples=20, rng=0)
    ax = ak.viz.score_profile(result)
    assert sum(isinstance(group, PolyCollection) for group in ax.collections) == 2
    assert_legible(ak.viz.trajectories(result))


def test_thirty_long_names_stay_apart(fit_noise, ax):
    model = fit_noise("t", t=[f"a long $name^$ of visit {i}" for i in range(30)] * 2)
    ax = ak.viz.score_profile(model.sca("t"), ax=ax)
    assert_legible(ax)
    assert ax.get_xticklabels()[0].get_window_extent().x0 >= 0
    places = ax.transData.transform([(tick, 0) for tick in ax.get_xticks()])[:, 0]
    assert all(b - a > 0.16 * ax.figure.dpi for a, b in pairwise(places))


def test_trajectories_follow_subjects_whose_labels_restart(course):
    model = course()
    sca = model.sca(TERM)
    ax = ak.viz.trajectories(sca, subject=model.design.table["s"])
    subjects, groups = lines(ax)
    expected = sca.augmented_scores.to_numpy()[:, :2].reshape(8, 3, 2)[:, ::-1]
    np.testing.assert_allclose(subjects, expected)
    np.testing.assert_allclose(groups.reshape(6, 2), by_cell(sca, sca.scores).iloc[:, :2])
    assert [text.get_text() for text in ax.texts] == ["0", "2", "6"]
    assert_legible(ax)


def test_what_cannot_be_drawn_is_refused_with_no_figure(course):
    model = course()
    result, table = ak.bootstrap(model, TERM, 1, n_resamples=20, rng=0), model.design.table
    with pytest.raises(ValueError, match="groups only"):
        ak.viz.trajectories(result, subject=table["s"])
    with pytest.raises(ValueError, match="nothing to join"):
        ak.viz.trajectories(model.sca(TERM), subject=table.index.to_series())
    with pytest.raises(ValueError, match=r"confidence=0\.8 cannot"):
        ak.viz.score_profile(result, confidence=0.8)
    with pytest.raises(ValueError, match="text levels"):
        ak.viz.score_profile(result, "g", spacing="numeric")
    with pytest.raises(ValueError, match="ax holds one"):
        ak.viz.interaction(model, "g:t", [0, 1], ax=object())
    assert not plt.get_fignums()


def test_an_interaction_plot_draws_the_marginal_means(course, ax):
    model = course()
    ax, table = ak.viz.interaction(model, "g:t", 3, ax=ax), mean_intervals(model, "g:t", 3)
    paths, whiskers = lines(ax)
    np.testing.assert_allclose(paths[..., 1].ravel(), model.marginal_means("g:t")[3])
    np.testing.assert_allclose(whiskers[..., 1], table[["low", "high"]])
    assert_legible(ax)


def test_several_variables_share_a_legend(course):
    *panels, anchor = ak.viz.interaction(course(), "g:t", [5, 1]).axes
    assert [ax.get_title() for ax in panels] == ["5", "1"]
    assert_legible(anchor)
    assert anchor.get_legend().get_window_extent().x0 > panels[-1].bbox.x1


def test_subjects_are_followed_along_a_variable_that_changes_within_them():
    design = ak.datasets.factorial({"S": 9, "visit": ["before", "after"]})
    design["dose"] = np.arange(18) // 6
    values = np.random.default_rng(0).normal(size=(18, 3))
    sca = ak.asca(values, "dose * visit + (1|S)", design).sca("dose + visit")
    assert ak.viz.trajectories(sca, subject=design["S"], components=1).get_xlabel() == "visit"
