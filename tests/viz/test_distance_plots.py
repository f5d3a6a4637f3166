import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from figure_checks import assert_legible, assert_same_places, legend_texts, marks, row_names


@pytest.fixture(scope="module")
def lipids():
    data = ak.datasets.load_nutrimouse("lipids")
    return data.responses, "diet", data.design, "braycurtis"


def test_a_pcoa_has_its_own_axes_centroids_ellipses_and_test(lipids, ax):
    axes, test = ak.pcoa(*lipids), ak.permanova(*lipids, n_permutations=99, rng=0)
    ax = ak.viz.scores(axes, components=("PCo1", "PC3"), ellipses="data", test=test, ax=ax)
    assert (ax.get_xlabel()[:4], ax.get_ylabel()[:4]) == ("PCo1", "PCo3")
    assert ax.get_title().endswith("\ndiet: p = 0.01")
    scores = axes.scores[["PC1", "PC3"]]
    assert_same_places(marks(ax, means=True), scores.groupby(lipids[2]["diet"]).mean())
    assert_same_places(marks(ax, means=False), scores)
    assert len(ax.patches) == 5
    assert legend_texts(ax)[-3:] == ["Centroid", "Sample", "95% data ellipse"]
    assert_legible(ax)


@pytest.mark.parametrize("formula", ["g", "g + (1|s)"])
def test_a_confidence_ellipse_is_where_hotellings_test_just_rejects(formula):
    design = pd.DataFrame({"g": np.repeat(["b", "a"], 12), "s": np.repeat(list("stuvwxyz"), 3)})[1:]
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(23, 4)), design.index)
    axes = ak.pcoa(values, formula, design)
    own = axes.scores.loc[design["g"] == "b", ["PC1", "PC2"]]
    units = (own if formula == "g" else own.groupby(design["s"]).mean()).to_numpy()
    n, away = len(units), axes.ellipses("confidence", 0.9)["b"].outline(7) - units.mean(axis=0)
    t2 = n * (away @ np.linalg.inv(np.cov(units.T)) * away).sum(axis=1)
    np.testing.assert_allclose(stats.f.sf(t2 * (n - 2) / (2 * (n - 1)), 2, n - 2), 0.1)


def test_a_data_band_is_the_prediction_interval(lipids):
    axes = ak.pcoa(*lipids)
    own = axes.scores["PC1"][lipids[2]["diet"] == "fish"]
    expected = stats.t.interval(0.95, 7, own.mean(), own.std() * np.sqrt(1 + 1 / 8))
    np.testing.assert_allclose(
        axes.ellipses("data", 0.95, ["PC1"])["fish"].outline()[:, 0], expected
    )


def test_what_a_pcoa_cannot_show_is_refused(lipids):
    responses, _, design, _ = lipids
    other = ak.permanova(responses, "diet", design, "canberra", n_permutations=99, rng=0)
    with pytest.raises(ValueError, match="other distances"):
        ak.viz.scores(ak.pcoa(*lipids), test=other)
    with pytest.raises(ValueError, match="need groups"):
        ak.viz.scores(ak.pcoa(responses), ellipses="data")
    with pytest.raises(ValueError, match="needs 3 independent"):
        ak.viz.scores(ak.pcoa(np.eye(4), "g", {"g": list("aabb")}), ellipses="data")
    assert not plt.get_fignums()


def test_each_distance_lies_in_the_row_of_its_group(lipids, ax):
    result = ak.dispersion(*lipids, n_permutations=99, rng=0)
    ax = ak.viz.dispersion(result, ax=ax)
    x, y = np.asarray(ax.collections[-1].get_offsets()).T
    np.testing.assert_allclose(x, result.distances)
    assert [row_names(ax)[round(row)] for row in y] == [f"{d} (n = 8)" for d in lipids[2]["diet"]]
    assert ax.get_title().endswith(f"p = {result.p_value:.3g}")
    assert_legible(ax)
