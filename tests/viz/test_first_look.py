"""Profiles, the scores of a PCA, and projected samples."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from figure_checks import assert_legible, legend_texts

VALUES = pd.DataFrame(np.random.default_rng(0).lognormal(size=(12, 50)), columns=range(400, 450))
DESIGN = pd.DataFrame({"g": [*"abc"] * 4, "dose": ["$low^$", None] * 6, "run": range(12)})


def test_each_profile_has_the_colour_of_its_sample():
    ax = ak.viz.profiles(VALUES, DESIGN[::-1], color="g")
    (lines,) = ax.collections
    keys = {
        text: tuple(key.get_color()[:3])
        for text, key in zip(legend_texts(ax), ax.get_legend().legend_handles, strict=True)
        if text in "abc"
    }
    for line, color in zip(lines.get_segments(), lines.get_colors(), strict=True):
        (row,) = np.flatnonzero((line[:, 1] == VALUES).all(axis=1))
        assert tuple(color[:3]) == keys[DESIGN["g"][row]]
        assert_allclose(line[:, 0], VALUES.columns)
    assert_legible(ax)


def test_peaks_are_dots_and_a_log_axis_holds_them():
    peaks = VALUES.set_axis(np.cumsum([1, 9] * 25), axis=1)
    ax = ak.viz.profiles(peaks, log=True)
    assert [line.get_linestyle() for line in ax.lines] == ["None"] * 12
    assert 0 < ax.get_ylim()[0] < peaks.min(axis=None) < peaks.max(axis=None) < ax.get_ylim()[1]


@pytest.mark.parametrize("plot", [ak.viz.scores, ak.viz.biplot])
def test_a_pca_takes_any_column_by_name(plot):
    result = ak.pca(VALUES, DESIGN)
    ax = plot(result, color="run", marker="dose")
    assert {"run", "dose", "$low^$", "(none)"} <= set(legend_texts(ax))
    with pytest.raises(ValueError, match="no column 'rnu'"):
        plot(result, color="rnu")


@pytest.mark.parametrize("components", [1, (2, 1)])
def test_projected_samples_are_drawn_at_their_scores(components):
    model = ak.asca(VALUES[:9], "g", DESIGN[:9])
    scores = model.transform(VALUES[9:], "g")
    ax = ak.viz.scores(model.sca("g"), components=components, projected={"QC": scores})
    drawn = np.asarray(ax.collections[-1].get_offsets())
    assert_allclose(drawn[:, 0], scores["PC1" if components == 1 else "PC2"])
    assert min(ax.get_ylim()) < drawn[:, 1].min() <= drawn[:, 1].max() < max(ax.get_ylim())
    assert "QC" in legend_texts(ax)
    with pytest.raises(ValueError, match=r"model\.transform"):
        ak.viz.scores(model.sca("g"), projected=VALUES[9:])
