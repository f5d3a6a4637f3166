import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit.inference.resampling.choice import METHODS
from random_designs import LAYOUTS, random_case, random_responses

SHUFFLES = ["unconstrained", "constrained", "residual", "marginalized"]
TWO_GROUPS = {"g": list("aaaabbbb")}


@pytest.fixture(scope="module")
def factorial():
    data = ak.datasets.simulate("A * B", {"A": 3, "B": 2}, effects={"B": 0.3}, replicates=4, rng=0)
    return ak.asca(data.responses, "A * B", data.design)


@pytest.fixture(scope="module")
def repeated():
    table = ak.datasets.factorial({"group": 2, "subject": 4, "time": 2})
    table["subject"] = table["group"] + table["subject"]
    table["day"] = np.tile([1, 1, 2, 2], 4)
    return ak.asca(random_responses(table, 0), "group + time + (1|subject)", table)


@pytest.mark.parametrize("method", SHUFFLES)
@pytest.mark.parametrize(("times", "plus"), [(1, 0), (1e-8, 0), (1e8, 0), (1, 1e8)])
@pytest.mark.parametrize("distance", [20, 1e5, 1e9])
@pytest.mark.parametrize("n_variables", [3, 30])
def test_two_distant_groups_are_enumerated(method, times, plus, distance, n_variables):
    values = np.random.default_rng(0).normal(size=(8, n_variables))
    values[4:] += distance
    test = ak.permutation_test(ak.asca(values * times + plus, "g", TWO_GROUPS), method=method)
    assert test.table.loc["g", "p_value"] == 2 / 70
    assert test.table.loc["g", "n_permutations"] == 70
    assert test.details.loc["g", "exact"]


@pytest.mark.parametrize(("times", "plus"), [(1, 0), (1e-8, 0), (1e8, 0), (1, 1e8)])
@pytest.mark.parametrize("distance", [1e3, 1e5, 1e9])
@pytest.mark.parametrize("n_variables", [3, 30])
def test_two_distant_groups_reach_the_floor_of_the_draws(times, plus, distance, n_variables):
    values = np.random.default_rng(0).normal(size=(8, n_variables))
    values[4:] += distance
    model = ak.asca(values * times + plus, "g", TWO_GROUPS)
    assert ak.permutation_test(model, n_permutations=999, rng=0).p_values["g"] == 0.001


def test_a_p_value_at_its_floor_says_so():
    values = np.random.default_rng(0).normal(size=(8, 3))
    near, far = (
        ak.asca(values + d * (np.arange(8) < 4)[:, None], "g", TWO_GROUPS) for d in (0, 99)
    )
    shuffled = ak.permutation_test(far, method="constrained")
    assert shuffled.details.loc["g", ["p_minimum", "at_minimum"]].tolist() == [2 / 70, True]
    assert "p = 0.0286, the smallest possible with these samples" in repr(shuffled)
    rotated = ak.permutation_test(far, n_permutations=99)
    assert "p = 0.01, the smallest possible with 99 draws" in repr(rotated)
    assert "smallest" not in repr(ak.permutation_test(near, n_permutations=99, rng=0))


@pytest.mark.parametrize("method", ["auto", *SHUFFLES])
@pytest.mark.parametrize("statistic", ["f", "ss"])
def test_ties_count(method, statistic):
    values = np.full((8, 3), 0.1)
    values[0] = [0.7, 0.2, 0.9]
    model = ak.asca(values, "g", TWO_GROUPS)
    assert ak.permutation_test(model, method=method, statistic=statistic).p_values["g"] == 1


@pytest.mark.parametrize("method", ["auto", *SHUFFLES])
def test_groups_without_residuals(method):
    model = ak.asca(np.repeat([0.1, 0.7], 4), "g", TWO_GROUPS)
    assert ak.permutation_test(model, method=method).p_values["g"] == 2 / 70


def test_enumeration_agrees_with_scipy():
    values = np.random.default_rng(3).normal(size=8)
    expected = stats.permutation_test(
        (values[:2], values[2:5], values[5:]),
        lambda *groups, axis: stats.f_oneway(*groups, axis=axis).statistic,
        alternative="greater",
    )
    model = ak.asca(values, "g", {"g": list("aabbbccc")})
    for method in SHUFFLES:
        assert ak.permutation_test(model, method=method).p_values["g"] == pytest.approx(
            expected.pvalue
        )


def test_the_split_plot_agrees_with_its_f_tests():
    oats = ak.datasets.load_oats()
    model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    terms = model.table[:-2]
    classical = stats.f.sf(terms["f"], terms["df"], model.error_df)
    for method in SHUFFLES:
        test = ak.permutation_test(model, method=method, rng=0)
        np.testing.assert_allclose(test.table["p_value"][:-2], classical, atol=0.025)
        np.testing.assert_allclose(test.details["observed"], terms["f"])


@pytest.mark.parametrize("method", METHODS)
def test_batches_and_other_terms_do_not_change_a_result(factorial, method):
    options = {"method": method, "n_permutations": 200, "rng": 5}
    whole = ak.permutation_test(factorial, **options)
    for batch in [1, 7, 1000]:
        cut = ak.permutation_test(factorial, batch=batch, terms=["B:A", "A"], **options)
        for term in ["A", "A:B"]:
            assert cut.p_values[term] == whole.p_values[term]
            np.testing.assert_allclose(cut.null_distribution[term], whole.null_distribution[term])
        assert np.isnan(cut.table.loc["B", "p_value"])


def test_the_recorded_seed_repeats_a_test(factorial):
    for rng in [None, np.random.default_rng(1)]:
        first = ak.permutation_test(factorial, n_permutations=99, rng=rng)
        again = ak.permutation_test(factorial, n_permutations=99, rng=first.seed)
        np.testing.assert_array_equal(first.null_distribution["A"], again.null_distribution["A"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(len(LAYOUTS)))
def test_labels_units_and_rotation_change_no_p_value(seed, method):
    formula, table, options = random_case(seed)
    options |= {"coding": "sum"}
    responses = random_responses(table, seed)

    def p_values(values, design):
        model = ak.asca(values, formula, design, **options)
        return ak.permutation_test(model, method=method, n_permutations=49, rng=0).p_values

    expected = p_values(responses, table)
    rotation = stats.ortho_group.rvs(6, random_state=seed)
    assert p_values(1e-6 * (responses @ rotation) + 5, table) == expected
    assert p_values(responses, table[::-1]) == expected
    if method != "rotation":  # its draws are relative to a basis, which the labels orient
        backwards = table.replace({"A": {"a0": "z", "a1": "y"}, "B": {"b0": "x"}})
        assert p_values(responses, backwards) == expected


@pytest.mark.parametrize("method", SHUFFLES)
def test_row_order_does_not_change_an_enumerated_test(method):
    table = ak.datasets.factorial({"A": 2, "B": 2}, 2)[1:]
    responses = random_responses(table, 0)
    tests = [
        ak.permutation_test(ak.asca(rows, "A + B", table), method=method)
        for rows in (responses, responses.sample(frac=1, random_state=0))
    ]
    assert tests[0].p_values == tests[1].p_values


@pytest.mark.parametrize("method", [name for name in METHODS if name != "unconstrained"])
@pytest.mark.parametrize("n_variables", [4, 60])
def test_a_huge_effect_of_another_factor_changes_nothing(method, n_variables):
    table = ak.datasets.factorial({"A": 2, "B": 3}, 5)[2:]
    rng = np.random.default_rng(0)
    values = rng.normal(size=(len(table), n_variables))
    huge = 1e8 * rng.normal(size=(3, n_variables))[pd.factorize(table["B"])[0]]
    plain, extended = (
        ak.permutation_test(
            ak.asca(y, "A + B", table), method=method, terms="A", n_permutations=99, rng=0
        )
        for y in (values, values + huge)
    )
    assert extended.p_values == plain.p_values
    scale = np.abs(plain.null_distribution["A"]).max()
    np.testing.assert_allclose(
        extended.null_distribution["A"], plain.null_distribution["A"], atol=1e-6 * scale
    )


def test_one_way_schemes_are_all_free_permutation():
    model = ak.asca(np.random.default_rng(0).normal(size=(20, 5)), "g", {"g": list("aabcd" * 4)})
    nulls = [
        ak.permutation_test(model, method=m, n_permutations=50, rng=0).null_distribution["g"]
        for m in SHUFFLES
    ]
    np.testing.assert_allclose(nulls, [nulls[0]] * 4)


def test_the_result_says_what_was_done(repeated):
    test = ak.permutation_test(repeated, method="constrained", rng=0)
    assert list(test.table) == [*repeated.table, "p_value", "method", "n_permutations"]
    pd.testing.assert_frame_equal(test.table[list(repeated.table)], repeated.table)
    assert test.details["scheme"].to_dict() == {
        "group": "shuffled the levels of subject freely",
        "time": "shuffled the samples within subject",
        "subject": "shuffled the samples within group and time",
    }
    assert test.table["n_permutations"][:2].tolist() == [70, 256]
    assert "within subject; all 256 arrangements" in repr(test)
    assert "<table" in test._repr_html_()
    assert repr(pickle.loads(pickle.dumps(test))) == repr(test)


def test_the_result_cannot_be_changed(factorial):
    test = ak.permutation_test(factorial, n_permutations=9, rng=0)
    table = test.table
    table.loc["A", "p_value"] = -1
    assert test.table.loc["A", "p_value"] > 0
    with pytest.raises(ValueError, match="read-only"):
        test.null_distribution["A"][0] = 0


def test_an_interaction_has_no_constrained_test_and_says_so(factorial):
    test = ak.permutation_test(factorial, method="constrained", n_permutations=9)
    assert test.table["method"][:3].tolist() == ["constrained", "constrained", "residual"]
    assert "no exact test" in test.details.loc["A:B", "scheme"]


@pytest.mark.parametrize("method", SHUFFLES)
@pytest.mark.parametrize("form", ["name", "series", "array", "list"])
def test_blocks_are_used_and_reported(method, form):
    table = ak.datasets.factorial({"day": 5, "A": 2})
    values = 100.0 * pd.factorize(table["day"])[0] + (table["A"] == "A2") + np.arange(10) / 100
    day = table["day"]
    blocks = {"name": "day", "series": day[::-1], "array": day.to_numpy(), "list": [*day]}[form]
    test = ak.permutation_test(ak.asca(values, "A", table), method=method, blocks=blocks)
    assert test.p_values["A"] == 2 / 32
    assert "within" in test.details.loc["A", "scheme"]


@pytest.mark.parametrize("method", METHODS)
def test_blocks_that_cannot_test_a_term_are_refused(repeated, method):
    with pytest.raises(ValueError, match=r"'group' is the same throughout each block of subject"):
        ak.permutation_test(repeated, method=method, blocks="subject")
    with pytest.raises(ValueError, match=r"'group'.*whole levels of subject.*cut apart"):
        ak.permutation_test(repeated, method=method, blocks="time")


def test_blocks_of_whole_subjects(repeated):
    test = ak.permutation_test(repeated, method="constrained", terms="group", blocks="day")
    assert test.table.loc["group", "n_permutations"] == 36


def test_no_replicates_leave_no_error():
    table = ak.datasets.factorial({"A": 2, "B": 3})
    responses = random_responses(table, 0)
    with pytest.raises(ValueError, match=r"No error degrees of freedom.*interaction"):
        ak.permutation_test(ak.asca(responses, "A * B", table))
    mixed = ak.asca(responses, "A * B", table, random="B")
    assert list(ak.permutation_test(mixed).p_values) == ["A", "B"]
    assert "Not tested: A:B" in repr(ak.permutation_test(mixed))
    with pytest.raises(ValueError, match="No error degrees of freedom remain to test 'A:B'"):
        ak.permutation_test(mixed, terms="A:B")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "marginalised"}, "'marginalized'"),
        ({"statistic": "F"}, "'f', 'ss'"),
        ({"n_permutations": 0}, "at least 1"),
        ({"n_permutations": 99.5}, "whole number"),
        ({"terms": "C"}, "no term 'C'"),
        ({"terms": "Residuals"}, "One term is needed"),
        ({"terms": []}, "empty"),
        ({"blocks": "day"}, "no column 'day'"),
        ({"blocks": np.arange(3)}, "each of the 24"),
        ({"progress": "yes"}, "progress="),
        ({"batch": 0}, "batch="),
    ],
)
def test_bad_options_are_named(factorial, options, message):
    with pytest.raises(ValueError, match=message):
        ak.permutation_test(factorial, **options)


def test_a_misspelt_option_or_a_wrong_argument_raises(factorial):
    with pytest.raises(TypeError, match="block"):
        ak.permutation_test(factorial, block="A")
    with pytest.raises(TypeError, match="takes a model"):
        ak.permutation_test(factorial.table)


def test_progress_is_silent_unless_asked_for(factorial, capsys):
    ak.permutation_test(factorial, n_permutations=99)
    assert capsys.readouterr() == ("", "")
    ak.permutation_test(factorial, n_permutations=99, progress=True)
    assert "Null draws" in capsys.readouterr().err
