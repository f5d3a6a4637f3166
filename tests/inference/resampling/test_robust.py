"""Which test the default is, and that it finds any effect that is large enough."""

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.resampling import terms
from ascakit.inference.resampling.terms import plan_tests
from robust_by_definition import unbalanced

DRAWS = 20


@pytest.mark.parametrize(
    ("formula", "a", "b", "counts", "expected"),
    [
        ("A", 2, 1, 12, {"constrained"}),
        ("A + B", 2, 3, 6, {"constrained"}),
        ("A", 2, 1, 151, {"sign flips"}),
        ("A", 2, 1, 11, {"sign flips"}),
        ("A * B", 4, 3, 4, {"sign flips"}),
        ("A", 2, 1, [8, 300], {"sign flips"}),
        ("A", 2, 1, 10, {"rotations"}),
        ("A", 2, 1, 3, {"rotations"}),
        ("A", 7, 1, 2, {"rotations"}),
        ("A * B", 4, 4, 3, {"rotations"}),
        ("A * B", 4, 6, 2, {"rotations"}),
        ("A", 2, 1, [7, 300], {"partial rotations"}),
        ("A * B", 6, 8, 2, {"partial rotations"}),
        ("A", 2, 1, 2, {"rotation"}),
    ],
)
def test_auto_chooses_from_the_design(formula, a, b, counts, expected):
    schemes = plan_tests(ak.Design(formula, unbalanced(counts, a, b)), "auto")
    assert {scheme.resampler or scheme.method for scheme in schemes} == expected


@pytest.mark.parametrize("scale", [None, "auto"])
@pytest.mark.parametrize("n_variables", [1, 20])
@pytest.mark.parametrize(
    ("a", "b", "counts"),
    [
        *((2, 1, sizes) for sizes in (2, 3, [1, 9], [2, 30], [3, 200], [8, 200])),
        *((levels, 1, size) for levels, size in [(7, 2), (4, 6), (40, 2)]),
        *((2, 4, 2), (4, 3, 4), (2, 3, [1, 4, 3, 2, 5, 3])),
    ],
)
def test_a_huge_effect_in_one_cell_reaches_the_floor(a, b, counts, n_variables, scale):
    table = unbalanced(counts, a, b)
    values = np.random.default_rng(0).normal(size=(len(table), n_variables))
    values[(table["A"] == "A1") & (table["B"] == "B1")] += 1e5
    model = ak.asca(values, "A * B" if b > 1 else "A", table, scale=scale)
    assert set(ak.permutation_test(model, n_permutations=999, rng=0).p_values.values()) == {0.001}


@pytest.mark.parametrize("sizes", [(3, 3), (3, 30), (12, 12)])
def test_a_huge_effect_in_one_groups_course_reaches_the_floor(sizes):
    table = ak.datasets.factorial({"S": sum(sizes), "time": 3})
    table["group"] = np.repeat(["a", "b"], 3 * np.array(sizes))
    values = np.random.default_rng(0).normal(size=(len(table), 4))
    values[(table["group"] == "a") & (table["time"] == "time3")] += 1e5
    model, fixed = ak.asca(values, "group * time + (1|S)", table), ["group", "time", "group:time"]
    test = ak.permutation_test(model, terms=fixed, n_permutations=999, rng=0)
    assert set(test.p_values.values()) == {0.001}


@pytest.mark.parametrize(("size", "expected"), [(2, 1 / 3), (3, 0.1)])
def test_discrete_data_without_residuals_are_shuffled(size, expected):
    test = ak.permutation_test(ak.asca(np.repeat([0, 1], size), "A", unbalanced(size, b=1)))
    assert test.p_values["A"] == pytest.approx(expected)
    assert "no residuals to rotate" in " ".join(repr(test).split())


@pytest.mark.parametrize(
    ("sizes", "draw"),
    [
        ([3, 40], lambda rng: rng.integers(2, size=43)),
        ([3, 30], lambda rng: rng.poisson(0.5, 33)),
        ([2, 2], lambda rng: rng.integers(2, size=(4, 2))),
    ],
    ids=["presence", "counts", "duplicates"],
)
def test_ties_do_not_make_a_small_group_certain(sizes, draw, monkeypatch):
    design, rng = ak.Design("A", unbalanced(sizes, b=1)), np.random.default_rng(0)
    models = [
        ak.asca(y, design) for y in (draw(rng) for _ in range(200)) if np.ptp(y, axis=0).any()
    ]

    def share_below(level):
        tests = (ak.permutation_test(model, n_permutations=99, rng=0) for model in models)
        return np.mean([test.p_values["A"] <= level for test in tests])

    assert share_below(0.01) <= 0.02
    assert share_below(0.05) <= 0.1
    monkeypatch.setattr(terms, "correct_ties", lambda problem, _: problem)
    assert share_below(0.01) > 0.02


def test_a_rare_group_keeps_the_robust_test_however_many_the_others_are():
    (scheme,) = plan_tests(ak.Design("A", unbalanced([3, 200_000], b=1)), "auto")
    assert scheme.resampler == "partial rotations"


@pytest.mark.parametrize(("levels", "expected"), [(21, "rotation"), (22, "marginalized")])
def test_a_term_with_many_df_and_no_replicates_to_speak_of_is_shuffled(levels, expected):
    (scheme,) = plan_tests(
        ak.Design("A", unbalanced([2] * 2 + [1] * (levels - 2), levels, 1)), "auto"
    )
    assert scheme.method == expected


def test_a_subject_that_alone_has_the_last_visit_keeps_the_others_whole():
    table = ak.datasets.factorial({"S": 12, "time": 4}).assign(group=np.repeat(["a", "b"], 24))
    table = table.drop([7, 11, 15, 19, 23])
    values = np.random.default_rng(0).normal(size=(len(table), 5))
    values[3] += 100
    test = ak.permutation_test(
        ak.asca(values, "group * time + (1|S)", table), n_permutations=99, rng=0
    )
    assert "whole levels of S (the variance of 1 with" in test.details.loc["group:time", "scheme"]
    assert test.p_values["group:time"] == 0.01


def test_replicates_in_a_few_blocks_are_not_wasted():
    few, many = (ak.datasets.factorial({"site": count, "A": 2}, 10) for count in (8, 9))
    for table, by_site in (few, False), (many, True):
        (scheme,) = plan_tests(ak.Design("A + (1|site)", table), "robust", "A")
        assert ("whole levels of site" in str(scheme)) == by_site


def test_too_few_degrees_of_freedom_are_refused():
    model = ak.asca(np.random.default_rng(0).normal(size=(4, 4)), "A", unbalanced(2, b=1))
    with pytest.raises(ValueError, match="3 error degrees of freedom"):
        ak.permutation_test(model, method="robust")
    assert "too few replicates to allow for unequal variances" in repr(ak.permutation_test(model))


@pytest.mark.parametrize("n_subjects", [14, 60])
def test_rounding_decides_nothing_where_a_subjects_slope_leaves_little(n_subjects):
    rng = np.random.default_rng(1)
    visits = rng.choice([2, 3, 4, 4], n_subjects)
    table = pd.DataFrame([(f"s{s}", f"t{t}") for s, n in enumerate(visits) for t in range(n)])
    table = table.set_axis(["S", "B"], axis=1).assign(x=rng.normal(size=len(table)))
    # The slope fits all but a millionth of this subject's third sample.
    table.loc[table["S"] == f"s{np.argmax(visits == 3)}", "x"] = [0, 0.001, 1]
    values = rng.normal(size=(len(table), 4))
    first, second = (
        ak.permutation_test(
            ak.asca(factor * values, "B + x + (1|S) + S:x", table), n_permutations=DRAWS, rng=0
        )
        for factor in (1, 7)
    )
    for term, null in first.null_distribution.items():
        np.testing.assert_allclose(second.null_distribution[term], null, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_dropout_that_leaves_one_subject_in_a_cell(seed):
    visits = [(g, f"{g}{last}", t) for g in "abc" for last in (4, 3, 2) for t in range(last)]
    table = pd.DataFrame(visits, columns=["group", "subject", "time"])
    values = np.random.default_rng(seed).normal(size=(len(table), 200))
    moved = values + 3.0 * (table["time"] == 0).to_numpy()[:, None]
    first, second = (
        ak.permutation_test(
            ak.asca(data, "group * time + (1|subject)", table), terms="group", rng=0
        ).details.loc["group", "observed"]
        for data in (values, moved)
    )
    assert first == pytest.approx(second, rel=1e-8)


def test_a_large_effect_is_found_despite_cells_of_one_sample():
    table = unbalanced([1, 4, 4, 1, 4, 4], a=3, b=2)
    data = ak.datasets.simulate("A * B", table, effects={"A": 1}, rng=0)
    test = ak.permutation_test(ak.asca(data.responses, "A * B", table), n_permutations=999, rng=0)
    assert test.table.loc["A", ["method", "p_value"]].tolist() == ["robust", 0.001]
    assert "the variance of 2 with no replicate" in test.details.loc["A", "scheme"]


@pytest.mark.parametrize("method", ["robust", "rotation"])
def test_blocks_are_fitted_as_if_they_were_in_the_formula(method):
    table = unbalanced([5, 7, 4, 6, 8, 5])
    values = ak.datasets.simulate("A + B", table, effects={"B": 5}, rng=0).responses
    options = {"method": method, "terms": "A", "n_permutations": 99, "rng": 0}
    blocked = ak.permutation_test(ak.asca(values, "A", table), blocks="B", **options)
    fitted = ak.permutation_test(ak.asca(values, "A + B", table), **options)
    np.testing.assert_allclose(blocked.null_distribution["A"], fitted.null_distribution["A"])
    assert blocked.p_values == fitted.p_values
    assert "adjusted for B" in blocked.details.loc["A", "scheme"]


def test_one_level_among_many_is_found():
    table = ak.datasets.factorial({"A": 30, "B": 2}, 2)
    values = np.random.default_rng(0).normal(size=(120, 20))
    values[table["A"] == "A1"] += 3
    test = ak.permutation_test(ak.asca(values, "A * B", table), n_permutations=999, rng=0)
    assert test.table.loc["A", ["method", "p_value"]].tolist() == ["robust", 0.001]


def visits(n_subjects, n_visits, lost, seed=1):
    rng = np.random.default_rng(seed)
    subject, visit = np.divmod(np.arange(n_subjects * n_visits), n_visits)
    table = pd.DataFrame({"S": subject, "G": subject % 2, "T": visit}).astype(str)
    return table.assign(x=rng.normal(size=len(table)))[rng.random(len(table)) >= lost]


@pytest.mark.parametrize(("formula", "lost"), [("G * T + S", 0.1), ("G + x + S", 0)])
def test_an_effect_between_fixed_pairs_is_not_left_to_rounding(formula, lost):
    table = visits(30, 2, lost)
    responses = np.random.default_rng(0).normal(size=(len(table), 5))
    responses[table["G"] == "1"] += 1
    model = ak.asca(responses, formula, table, fixed=["S"])
    test = ak.permutation_test(model, terms=["G"], n_permutations=99, rng=0)
    assert test.table.loc["G", "p_value"] == 0.01
    assert test.null_distribution["G"].std() > 0.1
    with pytest.raises(ValueError, match="unequal variances cannot mimic"):
        ak.permutation_test(model, method="robust", terms=["G"])


def test_variances_that_the_design_hardly_determines_do_not_stop_the_test():
    table = visits(160, 2, 0.1)
    responses = np.random.default_rng(0).normal(size=(len(table), 5)) + 20 * table[["x"]].to_numpy()
    model = ak.asca(responses, "x + S:x", table)
    test = ak.permutation_test(model, terms=["x"], n_permutations=99, rng=0)
    assert "too few replicates to allow for unequal variances" in repr(test)
    assert test.table.loc["x", "p_value"] == 0.01
