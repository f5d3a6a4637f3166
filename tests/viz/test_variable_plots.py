"""The volcano, shares of variance, p-values along an axis, and regions."""

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from figure_checks import assert_legible, legend_texts, row_names
from small_models import assert_close, factorial


@pytest.fixture(scope="module")
def spectra():
    rng, table = np.random.default_rng(0), factorial(8, A=2)
    values = pd.DataFrame(np.exp(rng.normal(size=(16, 80))), columns=np.arange(1800, 1000, -10))
    values.iloc[8:, 20:30] *= 200
    values.iloc[8:, 60] /= 200
    return ak.asca(values, "A", table.replace({"a1": "$5 to $9"}), preprocess="log", scale="auto")


def test_the_volcano_draws_the_top_table(spectra, ax):
    result = ak.anova(spectra, "holm", True)
    ax, table = ak.viz.volcano(result, "A", top=3, ax=ax), result.top("A")
    points = np.vstack([collection.get_offsets() for collection in ax.collections])
    assert_close(
        points[np.argsort(points[:, 1])], table.sort_values("p_value")[["estimate", "p_value"]]
    )
    assert ax.get_xlabel() == f"log2 fold change, {table['comparison'].iloc[0]}"
    assert {text.split(": ")[-1] for text in legend_texts(ax)} >= {"1", "10", "69"}
    assert [text.get_text() for text in ax.texts] == [str(name) for name in table.index[:3]]
    assert ax.yaxis_inverted()
    assert_legible(ax)


def test_variance_shares_have_a_point_for_each_variable_and_term(spectra, ax):
    result = ak.anova(spectra)
    ax = ak.viz.variance_shares(result, ax=ax)
    assert row_names(ax) == ["A", "Residuals"]
    assert_close(ax.collections[-1].get_offsets()[:, 0], 100 * result.variance_shares.T.stack())
    assert_legible(ax)


def test_p_values_run_along_a_numeric_axis_unless_names_are_asked_for(spectra):
    result = ak.anova(spectra)
    ax = ak.viz.anova(result)
    assert_close(ax.lines[0].get_xydata(), result.p_adjusted["A"].reset_index())
    assert ax.xaxis_inverted()
    assert len(row_names(ak.viz.anova(result, top=5))) == 5


@pytest.mark.parametrize("kind", ["means", "effects", "f"])
def test_regions_are_shaded_from_end_to_end(spectra, kind, ax):
    result = ak.regions(spectra, "A", rng=0)
    ax, found = ak.viz.regions(result, kind, ax=ax), result.table.query("p_value <= 0.05")
    spans = [(patch.get_x(), patch.get_x() + patch.get_width()) for patch in ax.patches]
    assert_close(spans, found[["end", "start"]] + [-5, 5])
    means = spectra.marginal_means("A", units="data")
    first = {"means": means.iloc[0], "effects": (means - means.mean()).iloc[0], "f": result.f}
    assert_close(ax.lines[0].get_ydata(), first[kind])
    assert_legible(ax)
