"""Each correction of the default test is needed, and does its job."""

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.resampling.corrections import ranks, scaling
from corrections import SWITCHES
from robust_by_definition import projectors, unbalanced
from small_study_scenarios import drifting, lognormal, missing, noisier, normal, subjects

# These change the level by a few points, so they take more data sets to show.
RUNS = {"Pairs that residuals do not show": 150, "Dropout: standard error": 300}
# Their standard scores are tested in test_missing.py, which takes far fewer data sets.
ELSEWHERE = {"Imputation: bias", "Imputation: standard error"}


@pytest.mark.parametrize("name", sorted({*SWITCHES} - ELSEWHERE))
def test_the_level_is_held_with_a_correction_and_lost_without(name):
    runs = RUNS.get(name, 30)
    highest = 0.05 + (3 if runs < 100 else 2) * np.sqrt(0.05 * 0.95 / runs)
    assert SWITCHES[name].level(runs, on=True) < highest < SWITCHES[name].level(runs, on=False)


def scaled_test(draw, table, seed=0, formula="A"):
    model = ak.asca(draw(table, np.random.default_rng(seed)), formula, table, scale="auto")
    return ak.permutation_test(model, terms="A", n_permutations=19, rng=0)


@pytest.mark.parametrize(
    ("sizes", "n_variables", "expected"),
    [
        ([3, 3], 200, "weighted scaling"),
        ([4, 4], 200, "cross-fitted scaling"),
        ([70, 70], 9, "cross-fitted scaling"),
        ([80, 80], 9, ""),
        ([4, 4], 1, ""),
    ],
)
def test_the_design_decides_how_scaling_is_corrected(sizes, n_variables, expected):
    test = scaled_test(noisier(normal(n_variables), factor=3), unbalanced(sizes, b=1))
    assert test.details.loc["A", "corrections"] == expected
    assert ("a difference in spread count" in repr(test)) == (expected == "weighted scaling")


@pytest.mark.parametrize(("b", "size"), [(1, 8), (3, 5)])
def test_equal_variances_are_seldom_cross_fitted(b, size):
    table, formula = unbalanced(size, b=b), "A * B" if b > 1 else "A"
    tests = (scaled_test(lognormal(300), table, seed, formula) for seed in range(30))
    assert sum(bool(test.details.loc["A", "corrections"]) for test in tests) <= 5


def test_variances_that_differ_in_opposite_directions_are_cross_fitted():
    def draw(table, rng):
        return np.hstack([noisier(lognormal(200), factor=f)(table, rng) for f in (2, 0.5)])

    assert scaled_test(draw, unbalanced(8, b=1)).details.loc["A", "corrections"]


def test_the_weighted_statistic_is_that_of_data_divided_by_weighted_sds():
    table = unbalanced(3, b=1)
    values = noisier(normal(50))(table, np.random.default_rng(0))
    weights, (H, R) = np.ones(6), projectors(ak.asca(values, "A", table), "A")
    for _ in range(50):
        deviations = values - np.average(values, axis=0, weights=weights)
        scaled = values / np.sqrt(weights @ deviations**2)
        weights = 1 / np.square((R - H) @ scaled).sum(axis=1).reshape(2, 3).mean(axis=1).repeat(3)
    plain = ak.permutation_test(ak.asca(scaled, "A", table), n_permutations=9)
    found = ak.permutation_test(ak.asca(values, "A", table, scale="auto"), n_permutations=9)
    assert found.details["observed"]["A"] == pytest.approx(plain.details["observed"]["A"], rel=0.03)


@pytest.mark.parametrize("size", [3, 6])
def test_the_variables_units_change_no_corrected_test(size):
    table = unbalanced(size, b=1)
    values = noisier(lognormal(40), factor=3)(table, np.random.default_rng(0))
    plain, other = (
        ak.permutation_test(ak.asca(y, "A", table, scale="auto"), n_permutations=9).details
        for y in (values, 7 + values * np.geomspace(1e-3, 1e9, 40))
    )
    assert plain["corrections"]["A"]
    assert other["observed"]["A"] == pytest.approx(plain["observed"]["A"], rel=1e-6)


def test_missing_values_with_dropout_do_not_bias_a_term_between_subjects():
    layout, rng, scores = subjects(8, 12, 6, "A", 4), np.random.default_rng(0), []
    for _ in range(20):
        model = ak.asca(
            missing(drifting(normal(1000)))(layout.table, rng), layout.design, missing="impute"
        )
        test = ak.permutation_test(model, terms="A", n_permutations=99, rng=0)
        scores.append(test.details["observed"]["A"] / test.null_distribution["A"].std())
    assert test.details["corrections"]["A"] == "unequal subjects, dropout, imputation"
    assert abs(np.mean(scores)) < 3 / np.sqrt(20)


def test_a_visit_that_one_subject_alone_has_is_as_noisy_as_its_group():
    table = subjects(6, 6, 4, "A").table.drop([3, 7, 11, 15, 19])
    design, rng = ak.Design("A * B + (1|S)", table), np.random.default_rng(0)
    models = (ak.asca(noisier(normal(500))(table, rng), design) for _ in range(30))
    tests = (ak.permutation_test(model, terms="A", n_permutations=99, rng=0) for model in models)
    assert sum(test.p_values["A"] <= 0.05 for test in tests) <= 5


def test_the_order_of_the_rows_does_not_choose_the_folds():
    table, rng = unbalanced(6, b=1), np.random.default_rng(0)
    values, order = noisier(lognormal(100))(table, rng), rng.permutation(12)
    first, second = (
        ak.permutation_test(
            ak.asca(values[rows], "A", table.iloc[rows], scale="auto"), n_permutations=9
        ).details
        for rows in (np.arange(12), order)
    )
    assert first["corrections"]["A"] == "cross-fitted scaling"
    assert second["observed"]["A"] == pytest.approx(first["observed"]["A"], rel=1e-8)


def test_the_folds_are_so_many_that_their_choice_hardly_matters(monkeypatch):
    table = unbalanced(6, b=1)

    def observed():
        tests = (scaled_test(noisier(lognormal(200)), table, seed) for seed in range(8))
        return np.array([test.details["observed"]["A"] for test in tests])

    usual = observed()
    monkeypatch.setattr(scaling, "_FOLDED_SUBJECTS", 20_000)
    assert np.sqrt(np.mean((usual - observed()) ** 2)) < 0.25


def test_a_modest_difference_in_variance_is_cross_fitted():
    """Uncorrected, these data give about 40% false positives."""
    draw, table = noisier(lognormal(800), factor=1.3), unbalanced(6, b=1)
    tests = (scaled_test(draw, table, seed) for seed in range(25))
    assert sum(bool(test.details.loc["A", "corrections"]) for test in tests) >= 19


@pytest.mark.parametrize("formula", ["A", "A * B + x"])
def test_tall_ranks_get_the_correction_of_their_distances(formula, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"A": np.arange(400) < 90, "B": np.arange(400) % 3, "x": rng.normal(size=400)}
    )
    values = (rng.normal(size=(400, 5)) * (1 + 3 * table[["A"]].to_numpy())).round(1)
    model = ak.asca(values, formula, table, preprocess="rank")
    paired = ak.permutation_test(model, n_permutations=9, rng=0).details
    monkeypatch.setattr(ranks, "can_hold_products", lambda *_: False)
    sorted_once = ak.permutation_test(model, n_permutations=9, rng=0).details
    assert (sorted_once["corrections"] == "ranks").all()
    np.testing.assert_allclose(sorted_once["observed"], paired["observed"], rtol=1e-8)
