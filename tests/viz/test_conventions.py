"""What holds for every plot."""

import io
import subprocess
import sys

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ascakit as ak
from figure_checks import assert_legible, legend_texts, row_names

PLOTS = [ak.viz.scores, ak.viz.loadings, ak.viz.mspc]
AWKWARD = ["$5 <b>", "_ctrl", r"$\oops^$", "a level with a long name, as typed into a spreadsheet"]


@pytest.mark.parametrize("plot", PLOTS)
def test_a_plot_draws_on_the_given_axes_and_touches_nothing_else(mouse_model, plot):
    settings, figure = mpl.rcParams.copy(), Figure()
    ax, neighbour = figure.subfigures(1, 2)[1].subplots(1, 2)
    before, place = neighbour.bbox.bounds, ax.bbox.frozen().padded(1)
    assert plot(mouse_model.sca("diet"), ax=ax) is ax
    assert all(place.contains(*corner) for corner in ax.bbox.corners())
    figure.savefig(io.BytesIO(), format="svg")
    assert neighbour.bbox.bounds == before
    assert list(figure.get_size_inches()) == settings["figure.figsize"]
    assert mpl.rcParams.copy() == settings
    assert not plt.get_fignums()


def test_drawing_again_does_not_shrink_the_axes_again(mouse_model):
    ax = ak.viz.scores(mouse_model.sca("diet"), ax=plt.subplots()[1])
    first = ax.bbox.bounds
    ax.clear()
    assert ak.viz.scores(mouse_model.sca("diet"), ax=ax).bbox.bounds == pytest.approx(first)


def test_pyplot_is_imported_late():
    code = "import sys, ascakit.viz; sys.exit('matplotlib.pyplot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_levels_and_factors_are_shown_as_typed(fit_noise, ax):
    name = "_$cost^$"
    model = fit_noise(f"`{name}`", **{name: AWKWARD * 3})
    ax = ak.viz.scores(model.sca(model.table.index[0]), ax=ax)
    assert {name, *AWKWARD} <= set(legend_texts(ax))
    assert all(name in text for text in (ax.get_title(), ax.get_xlabel(), ax.get_ylabel()))
    assert_legible(ax)


def test_row_names_are_shown_as_typed(fit_noise, ax):
    ax = ak.viz.loadings(fit_noise("g", AWKWARD, g=list("ab") * 3).sca("g"), ax=ax)
    assert set(row_names(ax)) == set(AWKWARD)
    assert_legible(ax)


def test_long_levels_leave_room_for_one_component(fit_noise, ax):
    ax = ak.viz.scores(fit_noise("g", g=AWKWARD * 3).sca("g"), components=1, ax=ax)
    assert set(row_names(ax)) == set(AWKWARD)
    assert_legible(ax)
    assert ax.bbox.width > 0.2 * ax.figure.bbox.width


@pytest.mark.parametrize("plot", PLOTS)
def test_a_model_or_an_array_of_axes_is_refused(mouse_model, plot):
    with pytest.raises(TypeError, match=r"model\.sca\(term\), not ASCAModel"):
        plot(mouse_model)
    with pytest.raises(TypeError, match="one matplotlib Axes"):
        plot(mouse_model.sca("diet"), ax=Figure().subplots(1, 2))


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        (ak.viz.scores, {"components": (0, 1)}, "count from 1"),
        (ak.viz.scores, {"components": "PC5"}, "has 4 components"),
        (ak.viz.scores, {"components": (1, 2, 3)}, "1 to 2 different"),
        (ak.viz.scores, {"components": (1, "PC1")}, "1 to 2 different"),
        (ak.viz.scores, {"augmented": "no"}, "True or False"),
        (ak.viz.scores, {"color": "Diet"}, "Did you mean 'diet'"),
        (ak.viz.scores, {"color": pd.Series(["a"] * 40)}, "no value for the samples 'mouse01'"),
        (ak.viz.scores, {"fill": "diet"}, "3 levels apart"),
        (ak.viz.loadings, {"top": 0}, "at least 1"),
        (ak.viz.loadings, {"top": 3, "kind": "line"}, "Drop one"),
        (ak.viz.loadings, {"kind": "bar"}, "'bars'"),
        (ak.viz.mspc, {"confidence": 95}, "between 0 and 1"),
        (ak.viz.mspc, {"top": -1}, "at least 0"),
    ],
)
def test_a_bad_option_is_explained_and_leaves_no_figure(mouse_model, plot, options, message):
    with pytest.raises(ValueError, match=message):
        plot(mouse_model.sca("diet"), **options)
    assert not plt.get_fignums()


@pytest.mark.parametrize("plot", ["loadings", "biplot"])
def test_a_result_without_variables_is_refused(plot):
    distances = [[0, 3, 4, 2], [3, 0, 5, 3], [4, 5, 0, 4], [2, 3, 4, 0]]
    with pytest.raises(ValueError, match="distances alone"):
        getattr(ak.viz, plot)(ak.pcoa(distances, metric="precomputed"))


@pytest.mark.parametrize(("unit", "offset"), [(1e8, 0), (1e-9, 0), (1, 1e7), (1, 0)])
def test_every_tick_gives_its_whole_value(mice, unit, offset):
    model = ak.asca(unit * mice.responses + offset, "diet", mice.design)
    scores = ak.viz.scores(model.sca("diet"))
    means = ak.viz.interaction(model, "diet", model.variables[-1])
    for axis in (scores.xaxis, scores.yaxis, means.yaxis):
        axis.figure.canvas.draw()
        texts = (text.get_text() for text in axis.get_ticklabels())
        read = [float(text.replace("\N{MINUS SIGN}", "-")) for text in texts]
        assert read == pytest.approx(list(axis.get_ticklocs()), rel=1e-12, abs=1e-9 * unit)
        assert not axis.get_offset_text().get_text()


def _contrast(ax, text):
    """Return the range of brightness under a text, which its letters alone can cause."""
    canvas, box = ax.figure.canvas, text.get_window_extent()

    def pixels():
        canvas.draw()
        page = np.asarray(canvas.buffer_rgba())[::-1, :, :3].mean(axis=2)
        return page[int(box.y0) : int(box.y1), int(box.x0) : int(box.x1)]

    with_text = pixels()
    text.set_alpha(0)
    return np.abs(with_text - pixels()).max() / 255


@pytest.mark.parametrize("plot", ["hasse", "cell_counts", "biplot", "mspc"])
def test_labels_within_the_axes_are_legible_on_a_dark_style(mouse_model, plot):
    given = mouse_model.sca("Residuals") if plot in ("biplot", "mspc") else mouse_model
    with plt.style.context("dark_background"):
        ax = getattr(ak.viz, plot)(given)
        ax.figure.canvas.draw()
        assert _contrast(ax, ax.texts[0]) > 0.5
