import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit.inference.follow_up.component_pairs import _null_t, _principal_rows
from ascakit.inference.resampling.choice import METHODS
from reference_cases import reference_case

pytestmark = pytest.mark.filterwarnings("error")


def one_way(sizes, shifts, p=6, seed=0, noise=1, labels="abcde", **options):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    y = np.random.default_rng(seed).normal(size=(len(codes), p))
    y[codes == 0] *= noise
    y += np.array(shifts)[codes, None]
    return ak.asca(y, "g", pd.DataFrame({"g": np.array(list(labels))[codes]}), **options)


def repeated(n_subjects=12, n_groups=3):
    rng = np.random.default_rng(1)
    subject, time = np.divmod(np.arange(3 * n_subjects), 3)
    design = pd.DataFrame({"group": subject % n_groups, "time": time, "subject": subject})
    y = rng.normal(size=(len(time), 4)) + 3 * rng.normal(size=(n_subjects, 4))[subject]
    return y, design


def p_values(*arguments, **options):
    return ak.pairwise(*arguments, rng=0, **options).table["p_value"].to_numpy()


def enumerated(first, second, kind="independent"):
    """SciPy's exact test of the squared distance between two means."""

    def distance(a, b):
        return np.square(rows[a].mean(axis=0) - rows[b].mean(axis=0)).sum()

    rows, places = np.vstack([first, second]), np.arange(len(first) + len(second))
    sides = places[: len(first)], places[len(first) :]
    options = {"permutation_type": kind, "alternative": "greater", "vectorized": False}
    return stats.permutation_test(sides, distance, **options).pvalue


def test_only_the_shifted_level_is_blamed():
    table = ak.pairwise(one_way([8] * 3, [3, 0, 0], labels="zam"), "g", rng=0).table
    found = table[table["p_adjusted"] < 0.05]
    assert found[["level_1", "level_2"]].to_numpy().tolist() == [["a", "z"], ["m", "z"]]


def test_the_smallest_possible_p_value_is_marked():
    result = ak.pairwise(one_way([10] * 3, [0, 20, 40]), "g", n_permutations=50, rng=0)
    assert result.table["p_value"].tolist() == [1 / 51] * 3
    assert result.table["at_minimum"].all()
    assert "more n_permutations" in repr(result)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_small_groups_are_enumerated(unit):
    model = one_way([4] * 3, [0, 20, 40])
    table = ak.pairwise(
        ak.asca(model.preprocessed * unit, "g", model.design.table), "g", method="constrained"
    ).table
    assert table["p_value"].tolist() == pytest.approx([2 / 70] * 3)
    assert (table["exact"] & table["at_minimum"]).all()


def test_identical_levels_tie():
    y = np.r_[np.full(8, 0.1), 0.1 + np.array([5.3, 7, 9, 4, -5.3, -7, -9, -4])]
    model = ak.asca(y, "g", pd.DataFrame({"g": np.repeat(list("abcd"), 4)}))
    assert p_values(model, "g")[0] == 1


def test_subjects_move_whole_or_within_themselves():
    y, design = repeated()
    model, by_subject = ak.asca(y, "group * time + (1|subject)", design), y.reshape(12, 3, 4)
    means = by_subject.mean(axis=1)
    shuffled = partial(p_values, model, method="constrained")
    assert shuffled("group")[0] == pytest.approx(enumerated(means[::3], means[1::3]))
    at_last = enumerated(by_subject[::3, 2], by_subject[1::3, 2])
    assert shuffled("group", by="time")[6] == pytest.approx(at_last)
    paired = enumerated(by_subject[::3, 0], by_subject[::3, 1], "samples")
    assert shuffled("time", by="group")[0] == pytest.approx(paired)
    cells = ak.pairwise(model, "group:time", method="constrained", n_permutations=99).table
    p = dict(
        zip(zip(cells["level_1"], cells["level_2"], strict=True), cells["p_value"], strict=True)
    )
    assert (p[(0, 0), (0, 1)], p[(0, 2), (1, 2)]) == pytest.approx((paired, at_last))
    with pytest.raises(ValueError, match="same throughout each block"):
        ak.pairwise(model, "group", blocks="subject")


@pytest.mark.parametrize(
    ("formula", "by", "options"),
    [
        ("group * time", "time", {}),
        ("group * time * age", "time", {"covariates": "age"}),
        ("group * time", None, {"coding": "weighted"}),
    ],
)
def test_groups_are_compared_under_dropout(formula, by, options):
    y, design = repeated(24)
    design["age"] = np.random.default_rng(2).normal(size=24)[design["subject"]]
    y += 20 * (design[["group"]] == 2).to_numpy()
    kept = np.delete(np.arange(72), [1, 5, 14, 20])
    model = ak.asca(
        y[kept], f"{formula} + (1|subject)", design.iloc[kept], random="subject", **options
    )
    table = ak.pairwise(model, "group", by, n_permutations=499, rng=0).table
    assert ((table["p_value"] < 0.02) == (table["level_2"] == 2)).all()


@pytest.mark.parametrize("scale", [None, "auto"])
@pytest.mark.parametrize("size", [2, 3])
def test_few_replicates_can_be_significant_after_the_adjustment(size, scale):
    model = one_way([size] * 5, [200, 0, 0, 0, 0], scale=scale)
    table = ak.pairwise(model, "g", n_permutations=1999, rng=0).table
    assert (table["p_adjusted"] <= 0.05).tolist() == [True] * 4 + [False] * 6
    assert set(table["method"]) == {"robust" if size == 3 else "rotation"}


@pytest.mark.parametrize("method", METHODS)
def test_two_levels_are_compared_as_their_term_is_tested(method):
    model, options = one_way([5, 7], [0, 0.5]), {"method": method, "n_permutations": 999, "rng": 0}
    pair, whole = ak.pairwise(model, "g", **options).table, ak.permutation_test(model, **options)
    assert pair.loc[0, "method"] == whole.table.loc["g", "method"]
    assert pair.loc[0, "p_value"] == pytest.approx(whole.p_values["g"], abs=0.03)


def test_blocks_are_used_and_reported():
    y, design = repeated(8)
    result = ak.pairwise(ak.asca(y, "time", design), "time", method="constrained", blocks="subject")
    assert result.table["p_value"][0] == pytest.approx(enumerated(y[::3], y[1::3], "samples"))
    assert "within subject" in repr(result)


def test_a_latin_square_is_compared_in_the_whole_model():
    row, column = np.divmod(np.arange(36), 6)
    design = pd.DataFrame({"row": row, "column": column, "t": (row + column) % 6})
    y = np.random.default_rng(0).normal(size=(36, 30))
    y += (50 * row - 30 * column + 2 * (design["t"] == 5).to_numpy())[:, None]
    table = ak.pairwise(ak.asca(y, "row + column + t", design), "t", rng=0).table
    assert ((table["p_value"] < 0.01) == (table["level_2"] == 5)).all()


@pytest.mark.parametrize("formula", ["g + x", "g * x"])
def test_a_covariate_explains_an_apparent_difference(formula):
    rng, g = np.random.default_rng(0), np.repeat([0, 1, 2], 14)
    x = rng.normal(size=42) + 0.8 * g
    # With an interaction, the first two levels are equal at the mean of all x, and only there.
    slopes = 10 + (20 * (g == 1) if "*" in formula else 0)
    y = rng.normal(size=(42, 5)) + (slopes * (x - x.mean()) + 4 * (g == 2))[:, None]
    p = p_values(ak.asca(y, formula, pd.DataFrame({"g": g, "x": x})), "g")
    assert p[0] > 0.05
    assert max(p[1:]) < 0.01


@pytest.mark.parametrize("options", [{}, {"method": "lsd", "component": 1}])
@pytest.mark.parametrize(("sizes", "shift", "noise"), [([5] * 3, 0, 1), ([5, 10, 6], 0.3, 2)])
def test_equal_levels_seldom_differ_in_many_variables(options, sizes, shift, noise):
    models = (one_way(sizes, [0, 0, shift], 300, seed, noise) for seed in range(40))
    p = np.array([p_values(model, "g", n_permutations=99, **options)[0] for model in models])
    assert (p <= 0.05).sum() <= 6


def test_gaps_neither_hide_nor_make_a_difference():
    model = one_way([8] * 3, [0, 0, 2], p=200)
    y = model.preprocessed.mask(np.random.default_rng(0).random((24, 200)) < 0.2)
    incomplete = ak.asca(y, "g", model.design.table, missing="impute")
    p = p_values(incomplete, "g")
    assert p[0] > 0.05
    assert max(p[1:]) < 0.01
    expected = stats.tukey_hsd(*(y[0][i : i + 8].dropna() for i in (0, 8, 16))).pvalue
    found = ak.pairwise(incomplete, "g", method="hsd", variable=0).table["p_adjusted"]
    np.testing.assert_allclose(found, expected[np.triu_indices(3, 1)], atol=1e-8)
    with pytest.raises(ValueError, match="Imputed values"):
        ak.pairwise(incomplete, "g", method="lsd", component=1)


def test_tukey_and_lsd_match_emmeans():
    case = reference_case("tukey_candies_unbalanced")
    model, expected = ak.asca(case.responses, case.formula, case.design), case.values["pairs"]
    expected = pd.DataFrame(expected)
    table = ak.pairwise(model, "candy", method="hsd", variable="sweet").table
    np.testing.assert_array_equal(table[["level_1", "level_2"]], expected[["a", "b"]])
    for column in ("difference", "standard_error", "t"):
        np.testing.assert_allclose(table[column], expected[column], rtol=1e-10)
    np.testing.assert_allclose(table["p_adjusted"], expected["p_tukey"], atol=1e-8)
    np.testing.assert_allclose(table[["low", "high"]], expected[["lower", "upper"]], atol=1e-4)
    lsd = p_values(model, "candy", method="lsd", variable="sweet")
    np.testing.assert_allclose(lsd, expected["p_unadjusted"], rtol=1e-9)


def test_the_component_of_one_variable_gives_students_t():
    model = one_way([4, 4, 4], [0, 5, 9], p=1)
    y, table = model.preprocessed[0], ak.pairwise(model, "g", None, "lsd", component=1, rng=0).table
    expected = stats.ttest_ind(y[:4], y[4:8])
    assert table["t"][0] == pytest.approx(expected.statistic)
    interval = expected.confidence_interval()
    assert (table["low"][0], table["high"][0]) == pytest.approx(tuple(interval), rel=0.02)


@pytest.mark.parametrize("number", [0, 1, 3])
def test_a_draw_equals_a_refit_of_the_component(number):
    rng = np.random.default_rng(0)
    rest, lever = rng.normal(size=(4, 30)), rng.normal(size=4)
    axes, turn = _principal_rows(rng.normal(size=(8, 30)), 8), stats.ortho_group.rvs(8, 1, rng)
    turned = turn @ axes  # the difference, then the errors
    scores = turned @ np.linalg.svd(rest + np.outer(lever, turned[0]))[2][number]
    expected = abs(scores[0]) / np.sqrt(np.mean(scores[1:] ** 2))
    assert _null_t(rest, lever, axes, number, 7)(turn[:1, :, None]) == pytest.approx([expected])


def test_component_differences_are_those_of_the_scores_and_intervals_agree_with_p():
    mice = ak.datasets.load_nutrimouse()
    model = ak.asca(mice.responses, "genotype * diet", mice.design, scale="auto")
    result = ak.pairwise(model, "diet", method="hsd", component="PC2", n_permutations=999, rng=0)
    table = pickle.loads(pickle.dumps(result)).table
    scores = model.sca("diet").scores["PC2"].groupby(mice.design["diet"], observed=True).mean()
    expected = scores[table["level_1"]].to_numpy() - scores[table["level_2"]].to_numpy()
    np.testing.assert_allclose(table["difference"], expected)
    clear = (table["low"] > 0) | (table["high"] < 0)
    assert clear.any()
    assert (clear == (table["p_adjusted"] <= 0.05)).all()


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("subject", {}, "is random"),
        ("group", {"by": "group"}, "part of"),
        ("group", {"by": "subject"}, "random"),
        ("group", {"method": "tukey"}, "not allowed"),
        ("group", {"variable": 0}, "needs method"),
        ("group", {"method": "lsd"}, "either variable= or component="),
        ("group", {"method": "lsd", "component": 3}, "count from 1"),
        ("group", {"method": "lsd", "variable": 0, "blocks": "time"}, "no blocks="),
        ("group", {"method": "hsd", "variable": 0, "adjust": None}, "own adjustment"),
        ("group", {"method": "lsd", "component": 1, "by": "time"}, "one set of replicate"),
    ],
)
def test_bad_input_names_the_cause(term, options, message):
    y, design = repeated()
    with pytest.raises(ValueError, match=message):
        ak.pairwise(ak.asca(y, "group * time + (1|subject)", design), term, **options)


def test_levels_that_are_single_subjects_are_never_tested_on_their_visits():
    y, design = repeated(4)
    model = ak.asca(y, "group + time + (1|subject)", design, fixed="group")
    assert "levels of subject" in ak.pairwise(model, "group").table["scheme"][2]


def test_pairs_are_tested_alike_in_any_order_of_the_rows():
    y, design = repeated(24)
    order = np.random.default_rng(0).permutation(len(y))
    models = (
        ak.asca(y[rows], "group * time + (1|subject)", design.iloc[rows])
        for rows in (slice(None), order)
    )
    np.testing.assert_allclose(*(p_values(model, "group:time") for model in models))


def test_cells_that_share_their_interaction_are_compared_on_its_component():
    data = ak.datasets.simulate("A * B", {"A": 2, "B": 2}, replicates=6, n_variables=1, rng=0)
    model = ak.asca(data.responses, "A * B", data.design)
    table = ak.pairwise(model, "A:B", method="lsd", component=1, rng=0).table
    students = 2 * stats.t.sf(table["t"].abs(), table["df"])
    np.testing.assert_allclose(table["p_value"], students, atol=0.06)


def test_a_pair_with_few_error_df_has_no_floor_under_its_p_value():
    table = ak.datasets.factorial({"day": 3, "diet": 4, "exposure": 2})
    formula = "(day + diet + exposure)**2"
    data = ak.datasets.simulate(formula, table, effects={"day": 100}, rng=0)
    found = ak.pairwise(ak.asca(data.responses, formula, table), "day", n_permutations=999, rng=0)
    assert found.table["p_value"].tolist() == [0.001] * 3


def test_hsd_of_a_thousand_levels_takes_little_memory():
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(1000), np.arange(1000) % 3 + 2)
    y = rng.normal(size=len(codes)) + 1.5 * rng.normal(size=1000)[codes]
    model = ak.asca(y, "C(g)", {"g": codes})
    tracemalloc.start()
    table = ak.pairwise(model, "C(g)", method="hsd").table
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(table) == 499_500
    assert peak < 6 * table.memory_usage().sum()
    sizes, df = np.bincount(codes), len(y) - 1000
    means, first, second = np.bincount(codes, y) / sizes, table["level_1"], table["level_2"]
    error = np.square(y - means[codes]).sum() / df * (1 / sizes[first] + 1 / sizes[second])
    t = (means[first] - means[second]) / np.sqrt(error)
    np.testing.assert_allclose(table["t"], t, rtol=1e-8, atol=1e-10)
    some = [np.abs(np.abs(t) - size).argmin() for size in (4, 4.6, 5.2, 6)]
    tukey = stats.studentized_range.sf(np.sqrt(2) * np.abs(t[some]), 1000, df)
    np.testing.assert_allclose(table["p_adjusted"].iloc[some], tukey, rtol=1e-6)


def test_hsd_on_a_component_says_when_its_draws_are_too_few():
    model = one_way([6] * 5, [0, 9, 18, 27, 36])
    few, enough = (
        ak.pairwise(model, "g", method="hsd", component=1, n_permutations=count, rng=0)
        for count in (99, 199)
    )
    assert "below 0.1: that needs more n_permutations" in str(few)
    assert "that needs" not in str(enough)
    assert enough.table["p_adjusted"].max() == pytest.approx(0.05)
