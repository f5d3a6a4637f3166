import numpy as np
import pytest

import ascakit as ak
from figure_checks import assert_legible, legend_texts, row_names


@pytest.fixture
def sca_of(fit_noise):
    return lambda variables: fit_noise("g", variables, g=list("abc") * 2).sca("g")


@pytest.mark.parametrize("label", [float, str])
@pytest.mark.parametrize("step", [1, -1])
def test_a_spectrum_is_a_line_in_the_direction_of_its_labels(sca_of, label, step):
    places = np.linspace(600, 4000, 171)[::step]
    sca = sca_of([label(place) for place in places])
    ax = ak.viz.loadings(sca)
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [places, sca.loadings["PC1"]])
    assert ax.get_xlim() == pytest.approx((places[0], places[-1]))


def test_an_unlabelled_array_is_a_line_unless_top_is_given(sca_of):
    sca = sca_of(300)
    assert list(ak.viz.loadings(sca).lines[0].get_xdata()) == list(range(300))
    assert len(ak.viz.loadings(sca, top=5).patches) == 5


def test_no_line_crosses_a_region_that_was_cut_out(sca_of):
    x = ak.viz.loadings(sca_of([*range(50), *range(80, 130)])).lines[0].get_xdata()
    assert list(np.flatnonzero(np.isnan(x))) == [50]


@pytest.mark.parametrize("labels", [[7157, 672, 1956], ["1", "2", "inf"], ["a", "a", "b"], [0]])
def test_identifiers_and_repeated_names_each_get_a_bar(sca_of, labels):
    assert sorted(row_names(ak.viz.loadings(sca_of(labels)))) == sorted(map(str, labels))


@pytest.mark.parametrize(
    ("count", "top", "drawn"), [(13, 13, 13), (13, 99, 13), (2000, None, 20), (50_000, 30, 30)]
)
def test_bars_are_the_largest_loadings_beside_their_names(sca_of, count, top, drawn):
    sca = sca_of([f"gene{i}" for i in range(count)])
    ax = ak.viz.loadings(sca, top=top)
    loadings = sca.loadings["PC1"]
    assert set(row_names(ax)) == set(loadings.abs().nlargest(drawn).index)
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(list(loadings[row_names(ax)]))
    assert_legible(ax)


@pytest.mark.parametrize("kind", ["line", "bars"])
def test_several_components_get_a_legend(mouse_model, kind):
    ax = ak.viz.loadings(mouse_model.sca("diet"), components=(1, 3), kind=kind)
    assert [text[:3] for text in legend_texts(ax)] == ["PC1", "PC3"]
    assert bool(ax.patches) == (kind == "bars")


PEAKS = np.sort(np.random.default_rng(0).uniform(70, 600, 200)).round(4)


def test_peaks_get_sticks_and_an_unevenly_sampled_spectrum_a_line(sca_of):
    sca = sca_of(PEAKS)
    sticks = np.array(ak.viz.loadings(sca).collections[0].get_segments())
    np.testing.assert_allclose(sticks[:, 1], np.column_stack([PEAKS, sca.loadings["PC1"]]))
    assert not sticks[:, 0, 1].any()
    assert not ak.viz.loadings(sca, kind="line").collections
    assert not ak.viz.loadings(sca_of((1e7 / np.linspace(9000, 4000, 600)).round(1))).collections


def key_colors(ax):
    legend = ax.get_legend()
    return [key.get_facecolor() for key in legend.legend_handles]


def test_a_bar_has_a_stripe_for_each_of_its_sets(sca_of):
    sca = sca_of(list("uvw"))
    ax = ak.viz.loadings(sca, sets={"$x^$": ["u", "v", "absent"], "none": ["q"], "_y": "v"})
    assert legend_texts(ax) == ["$x^$", "_y", "In no set"]
    u, v, w = sca.loadings["PC1"]
    stripes = [
        (row_names(ax)[round(bar.get_center()[1])], key_colors(ax).index(bar.get_facecolor()))
        for bar in ax.patches
    ]
    assert stripes == [("w", 2), ("u", 0), ("v", 0), ("v", 1)]
    ends = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in ax.patches]
    np.testing.assert_allclose(ends, [(0, w), (0, u), (0, v / 2), (v / 2, v)], atol=1e-12)
    assert_legible(ax)


@pytest.mark.parametrize("places", [PEAKS, np.arange(200.0)])
def test_sets_are_coloured_along_an_axis(sca_of, places):
    ax = ak.viz.loadings(sca_of(places), sets={"a": places[5:9]})
    sticks = ax.collections[0]
    own = (sticks.get_colors() == key_colors(ax)[0]).all(axis=1)
    np.testing.assert_allclose(np.array(sticks.get_segments())[own, 0, 0], places[5:9])


def test_sets_that_cannot_be_drawn_are_refused(sca_of):
    sca = sca_of(list("uvw"))
    assert legend_texts(
        ak.viz.loadings(sca, 1, sets={"a": [sca.loadings["PC1"].abs().idxmin()]})
    ) == ["In no set"]
    with pytest.raises(ValueError, match="No set names"):
        ak.viz.loadings(sca, sets={"a": ["q"]})
    with pytest.raises(ValueError, match="one component"):
        ak.viz.loadings(sca, sets={"a": ["u"]}, components=(1, 2))
    with pytest.raises(ValueError, match="at most 20"):
        ak.viz.loadings(sca, sets={i: ["u"] for i in range(21)})
    with pytest.raises(TypeError, match="must map names"):
        ak.viz.loadings(sca, sets=["u"])
