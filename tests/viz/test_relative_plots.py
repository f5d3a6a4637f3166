import numpy as np
import pytest

import ascakit as ak
from figure_checks import assert_legible, legend_texts

DATA = ak.datasets.simulate("dose * week", {"dose": 3, "week": 4}, n_variables=6, rng=0)
NAMES = {"treatment": "dose", "time": "week"}


def test_principal_response_curves_are_drawn_against_time(ax):
    result = ak.prc(DATA.responses, DATA.design, **NAMES)
    ax = ak.viz.response_curves(result, ax=ax)
    drawn = [line[:, 1] for line in ax.collections[0].get_segments()]
    np.testing.assert_allclose(drawn, result.curves["PC1"].unstack())
    assert legend_texts(ax) == ["dose", "dose1", "dose2", "dose3"]
    assert "Difference from dose = dose1" in ax.get_ylabel()
    assert_legible(ax)


def test_smart_is_drawn_as_paths_in_a_plane():
    result = ak.smart(DATA.responses, DATA.design, **NAMES)
    assert ak.viz.response_curves(result).get_ylabel().startswith("PC2")
    assert "Sample" in legend_texts(ak.viz.response_curves(result, samples=True))


def test_each_mode_has_a_panel():
    pytest.importorskip("tensorly")
    model = ak.asca(DATA.responses, "dose * week", DATA.design)
    result = ak.parafasca(model, "dose:week", 1, n_starts=1, rng=0)
    panels = ak.viz.modes(result).axes
    for panel, (name, mode) in zip(panels, result.modes.items(), strict=False):
        assert panel.get_xlabel() == name
        np.testing.assert_allclose(panel.lines[0].get_ydata(), mode["PC1"])


@pytest.mark.parametrize("plot", [ak.viz.response_curves, ak.viz.modes])
def test_other_results_are_refused(mouse_model, plot):
    with pytest.raises(TypeError, match="not SCA"):
        plot(mouse_model.sca("diet"))


def test_rep_asca_shows_each_terms_percent_by_the_components_taken_out(ax):
    y, again = np.random.default_rng(0).normal(size=(2, 12, 30))
    fit = ak.rep_asca(
        y, "g", {"g": list("ab") * 6}, repeats=again, sample=list("wxyz") * 3, reduce=2
    )
    ax = ak.viz.reduction(fit, ax=ax)
    *curves, chosen = ax.lines
    for line, term in zip(curves, fit.percent, strict=True):
        np.testing.assert_allclose(line.get_xydata(), fit.percent[term].reset_index())
    assert list(chosen.get_xdata()) == [2, 2]
    assert_legible(ax)
