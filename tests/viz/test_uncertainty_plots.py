import matplotlib.pyplot as plt
import numpy as np
import pytest

import ascakit as ak
from figure_checks import assert_legible, legend_texts, row_names


@pytest.fixture(scope="module")
def intervals(mouse_model):
    return ak.bootstrap(mouse_model, "diet", n_resamples=20, rng=0)


def test_ellipses_and_the_p_value_are_those_of_the_results(mouse_model, ax):
    validated = ak.cross_validated_scores(mouse_model, "diet")
    test = ak.permutation_test(mouse_model, terms="diet", n_permutations=99, rng=0)
    ax = ak.viz.scores(
        validated, components=(2, 1), ellipses="data", confidence=0.9, test=test, ax=ax
    )
    for patch, region in zip(ax.patches, validated.ellipses("data", 0.9).values(), strict=True):
        offsets = patch.get_xy()[:, ::-1] - region.center
        np.testing.assert_allclose((offsets @ np.linalg.inv(region.shape) * offsets).sum(axis=1), 1)
    assert ax.get_title().endswith(f"p = {test.p_values['diet']:g}")
    assert "90% data ellipse" in legend_texts(ax)
    assert_legible(ax)


def test_one_component_gets_bands(mouse_model):
    validated = ak.cross_validated_scores(mouse_model, "genotype")
    ax = ak.viz.scores(validated, ellipses="confidence")
    widths = [2 * np.sqrt(region.shape[0, 0]) for region in validated.ellipses().values()]
    assert [np.ptp(patch.get_xy()[:, 0]) for patch in ax.patches] == pytest.approx(widths)


def test_misleading_requests_are_refused(mouse_model):
    sca = mouse_model.sca("diet")
    with pytest.raises(ValueError, match=r"cross_validated_scores\(model, 'diet'\)"):
        ak.viz.scores(sca, ellipses="confidence")
    with pytest.raises(ValueError, match="no p-value for 'diet'"):
        ak.viz.scores(sca, test=ak.permutation_test(mouse_model, terms="genotype", rng=0))
    with pytest.raises(ValueError, match="same model"):
        ak.viz.scores(sca, test=ak.permutation_test(mouse_model.refit(slice(1, None)), rng=0))
    with pytest.raises(TypeError, match="not SCA"):
        ak.viz.bootstrap(sca)
    assert not plt.get_fignums()


def test_whiskers_span_the_intervals(intervals):
    ax = ak.viz.bootstrap(intervals, top=5)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0].T
    bounds = intervals.loadings_low, intervals.loadings_high
    np.testing.assert_allclose(ends, [bound.loc[row_names(ax), "PC1"] for bound in bounds])
    assert_legible(ax)
    band = ak.viz.bootstrap(intervals, kind="line").collections[0].get_paths()[0].vertices
    assert band[:, 1].max() == intervals.loadings_high["PC1"].max()


def test_each_level_gets_its_own_interval(intervals):
    ax = ak.viz.bootstrap(intervals, kind="scores")
    low = intervals.scores_low["PC1"].groupby(intervals.labels["diet"], observed=True).first()
    drawn = np.array(ax.collections[0].get_segments())[:, 0, 0]
    np.testing.assert_allclose(drawn, low[row_names(ax)])
    assert_legible(ax)
