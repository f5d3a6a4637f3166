from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.factorize.components import Components
from figure_checks import assert_legible, assert_same_places, legend_texts, marks, row_names


def looks(drawn):
    return {(color, shape) for _, color, shape in drawn}


def test_samples_lie_around_their_level_means(mouse_model):
    sca = mouse_model.sca("diet")
    ax = ak.viz.scores(sca, components=(3, "PC1"))
    assert_same_places(marks(ax, means=False), sca.augmented_scores[["PC3", "PC1"]])
    means = sca.scores.groupby(sca.labels["diet"], observed=True).mean()
    assert_same_places(marks(ax, means=True), means[["PC3", "PC1"]])
    assert looks(marks(ax, means=True)) == looks(marks(ax, means=False))


def test_plain_scores_are_the_means_alone(mouse_model):
    ax = ak.viz.scores(mouse_model.sca("diet"), augmented=False)
    assert (len(marks(ax, means=True)), len(marks(ax, means=False))) == (5, 0)


@pytest.mark.parametrize("term", ["genotype:diet", "genotype + diet + genotype:diet"])
def test_each_axis_says_what_its_percent_is_of(mouse_model, term):
    sca = mouse_model.sca(term)
    ax = ak.viz.scores(sca)
    first, second = 100 * sca.explained_variance_ratio.iloc[:2]
    assert ax.get_xlabel() == f"PC1 ({first:.1f}% of the {term} effect)"
    assert ax.get_ylabel() == f"PC2 ({second:.1f}% of the {term} effect)"
    assert_legible(ax)


@pytest.mark.parametrize(
    ("options", "n_colors", "n_shapes"),
    [({}, 5, 2), ({"color": "genotype"}, 2, 5), ({"marker": "diet"}, 2, 5)],
)
def test_factors_share_out_colour_and_marker(mouse_model, options, n_colors, n_shapes):
    drawn = marks(ak.viz.scores(mouse_model.sca("genotype:diet"), **options), means=True)
    _, colors, shapes = zip(*drawn, strict=True)
    assert (len(set(colors)), len(set(shapes))) == (n_colors, n_shapes)


def test_the_legend_blames_the_shifted_level():
    design = pd.DataFrame({"g": np.repeat(["z", "a", "m"], 4)})
    values = np.random.default_rng(0).normal(size=(12, 5))
    values[:4] += 50
    ax = ak.viz.scores(ak.asca(values, "g", design).sca("g"))
    _, color, _ = max(marks(ax, means=True), key=lambda mark: abs(mark[0][0]))
    key = ax.get_legend().legend_handles[legend_texts(ax).index("z")]
    assert key.get_markerfacecolor() == pytest.approx(color[:3])


def test_an_outside_column_is_matched_by_index_and_does_not_mark_means(mice, mouse_model):
    sca, genotype = mouse_model.sca("diet"), mice.design["genotype"]
    ax = ak.viz.scores(sca, marker=genotype.iloc[::-1])
    assert marks(ax, means=False) == marks(ak.viz.scores(sca, marker=genotype), means=False)
    assert len(looks(marks(ax, means=False))) == 10
    shapes = [{shape for _, _, shape in marks(ax, means=means)} for means in (True, False)]
    assert shapes[0].isdisjoint(shapes[1])
    grey = ak.viz.scores(sca, color=genotype)
    assert len({color for _, color, _ in marks(grey, means=True)}) == 1


def test_one_component_has_a_row_for_each_level(mouse_model):
    sca = mouse_model.sca("genotype")
    ax = ak.viz.scores(sca)
    assert row_names(ax) == ["ppar", "wt"]
    drawn = {x: round(y) for (x, y), _, _ in marks(ax, means=False)}
    assert [drawn[x] for x in sca.augmented_scores["PC1"]] == list(sca.labels["genotype"].cat.codes)


def test_a_whole_plot_factor_shows_each_whole_plot_once(oats_model):
    ax = ak.viz.scores(oats_model.sca("variety"))
    assert len(marks(ax, means=False)) == 18
    assert "One per block:variety" in legend_texts(ax)


def test_residuals_have_no_means(mouse_model):
    sca = mouse_model.sca("Residuals")
    ax = ak.viz.scores(sca)
    assert_same_places(marks(ax, means=False), sca.scores)
    assert not marks(ax, means=True)


def test_a_covariate_is_an_axis_or_a_colour(fit_noise):
    x = np.linspace(20, 70, 30) + 0.01
    model = fit_noise("x * g", x=x, g=list("abc") * 10)
    ax = ak.viz.scores(model.sca("x"))
    assert ax.get_xlabel() == "x"
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [x, model.sca("x").scores["PC1"]])
    ax = ak.viz.scores(model.sca("x:g"))
    assert {"x", "40", "g", "a", "Fitted effect"} <= set(legend_texts(ax))
    assert len(looks(marks(ax, means=True))) == 3


@pytest.mark.parametrize("components", [1, (1, 2)])
def test_sixty_subjects_are_marked_by_their_group(fit_noise, components):
    subjects = np.repeat([f"s{i}" for i in range(60)], 2)
    model = fit_noise("g/subject", g=np.repeat(list("abc"), 40), subject=subjects)
    ax = ak.viz.scores(model.sca("g:subject"), components=components)
    assert legend_texts(ax) == ["g", "a", "b", "c", "Mean per subject", "Sample"]
    assert len(marks(ax, means=True)) == 60


def test_every_cell_of_three_factors_looks_different(fit_noise):
    A, B, C = (np.tile(codes.ravel(), 2).astype(str) for codes in np.indices((3, 3, 2)))
    ax = ak.viz.scores(fit_noise("A * B * C", A=A, B=B, C=C).sca("A:B:C"))
    assert len(looks(marks(ax, means=True))) == 18


def test_thirty_levels_look_different(fit_noise, ax):
    ax = ak.viz.scores(fit_noise("g", g=[f"line {i}" for i in range(30)] * 2).sca("g"), ax=ax)
    assert len(looks(marks(ax, means=True))) == 30
    assert_legible(ax)


def test_thousands_of_samples_are_all_drawn(fit_noise):
    sca = fit_noise("g", g=list("abc") * 2000).sca("g")
    assert_same_places(marks(ak.viz.scores(sca), means=False), sca.augmented_scores)


@pytest.mark.parametrize("components", [1, (1, 2)])
def test_any_component_result_is_drawn_even_without_labels(mouse_model, components):
    sca = mouse_model.sca("Residuals")
    parts = {field.name: getattr(sca, field.name) for field in fields(Components)}
    result = Components(**parts | {"method": "PCA", "labels": sca.labels[[]]})
    ax = ak.viz.scores(result, components=components)
    assert len(marks(ax, means=False)) == 40
    assert ax.get_title() == ak.viz.loadings(result).get_title() == "PCA of Residuals"


def test_in_a_crowd_no_level_hides_another_and_each_point_keeps_its_colour():
    design = pd.DataFrame({"A": np.tile(list("abcd"), 10_000)})
    sca = ak.asca(np.random.default_rng(0).normal(size=(40_000, 2)), "A", design).sca("A")
    ax = ak.viz.scores(sca)
    level = dict(zip(sca.augmented_scores["PC1"], design["A"], strict=True))
    groups = [c for c in ax.collections if not c.get_path_effects()]
    levels = [{level[x] for x in group.get_offsets()[:, 0].tolist()} for group in groups]
    looks = {
        (*own, *face) for own, g in zip(levels, groups, strict=True) for face in g.get_facecolors()
    }
    assert len(looks) == 4
    assert sum(len(group.get_offsets()) for group in groups) == 40_000
    assert set.union(*levels[-4:]) == set("abcd")
    assert all(100 < len(group.get_offsets()) < 150 for group in groups[-4:])
