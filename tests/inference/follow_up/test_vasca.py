import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit.inference.follow_up.vasca import TopSetNull, top_sums
from ascakit.inference.resampling import per_variable
from ascakit.inference.resampling.hypothesis import hypothesis_on
from ascakit.inference.resampling.shares import Shares, observed_shares


def two_groups(first, second):
    return pd.DataFrame({"A": ["a"] * first + ["b"] * second})


def planted(count, shift, width=300, seed=0):
    table = ak.datasets.factorial({"A": 2, "B": 2}, 8)
    values = np.random.default_rng(seed).normal(size=(32, width))
    values[table["A"] == "A1", :count] += shift
    values[table["B"] == "B1"] += 50
    return values, table


def select(values, formula, table, term="A", **options):
    return ak.vasca(ak.asca(values, formula, table), term, n_permutations=199, rng=0, **options)


def test_strong_markers_come_without_a_crowd():
    values, table = planted(4, 4)
    found = select(values, "A * B", table)
    assert sorted(found.selected) == [0, 1, 2, 3]
    assert found.p_value <= 0.05 < found.p_rest
    assert pickle.loads(pickle.dumps(found)).selected == found.selected
    assert "4 of 300 variables selected" in repr(found)


def test_a_loud_variable_drags_no_others_in():
    values, table = planted(1, 4)
    values[:, 0] *= 1e6
    assert select(values, "A * B", table).selected == [0]


def test_many_weak_markers_are_found_where_few_stand_alone():
    values, table = planted(100, 0.8)
    found = select(values, "A * B", table)
    true = sum(name < 100 for name in found.selected)
    assert true > 4 * (found.table["p_familywise"] <= 0.05).sum()
    assert 0.8 * len(found.selected) < true <= len(found.selected) <= 100


def test_f_is_welchs_t_squared():
    values = np.random.default_rng(0).normal(size=(17, 6))
    f = select(values, "A", two_groups(5, 12)).table["f"].sort_index()
    welch = stats.ttest_ind(values[:5], values[5:], equal_var=False).statistic
    np.testing.assert_allclose(f, welch**2)


def test_enumerated_familywise_p_is_the_max_statistic_test():
    values = np.random.default_rng(1).normal(size=(8, 12))
    values[:4, 0] += 9

    def largest(a, b):
        return np.abs(stats.ttest_ind(values[a], values[b]).statistic).max()

    rows = np.arange(4), np.arange(4, 8)
    null = stats.permutation_test(rows, largest, n_resamples=np.inf).null_distribution
    t = np.abs(stats.ttest_ind(values[:4], values[4:]).statistic)
    found = select(values, "A", two_groups(4, 4))
    expected = (null[:, None] >= t - 1e-9).mean(axis=0)
    np.testing.assert_allclose(found.table["p_familywise"].sort_index(), expected)
    assert found.selected == [0]


def test_markers_are_found_between_triplicates():
    values = np.random.default_rng(0).normal(size=(6, 100))
    values[:3, :2] += 50
    found = select(values, "A", two_groups(3, 3))
    assert sorted(found.selected) == [0, 1]
    assert "rotations" in found.scheme


def test_a_coincidence_of_ties_between_triplicates_is_no_marker():
    values = np.random.default_rng(0).normal(size=(6, 20))
    values[:, 0] = [0, 0, 0, 1, 1, 1]
    found = select(values, "A", two_groups(3, 3))
    # The error variance is that of rounding to whole numbers.
    assert found.table.loc[0, "f"] == pytest.approx(1.5 * 12)
    assert found.selected == []


@pytest.mark.parametrize("sizes", [(5, 20), (8, 8)])
def test_values_that_are_tied_by_group_select_nothing(sizes, monkeypatch):
    rng, table, shape = np.random.default_rng(0), two_groups(*sizes), (sum(sizes), 300)
    factor = np.where(np.arange(sum(sizes)) < sizes[0], 2, 1)[:, None]
    tables = [
        factor * ((rng.random(shape) > 0.6) * rng.exponential(size=shape) - 0.4) for _ in range(12)
    ]
    assert sum(bool(select(values, "A", table).selected) for values in tables) <= 1
    monkeypatch.setattr(per_variable, "tied_by_level", lambda *_: np.zeros(300, dtype=bool))
    assert sum(bool(select(values, "A", table).selected) for values in tables) >= 4


def test_too_few_arrangements_are_pointed_out():
    found = select(np.array([0, 1, 500, 501, 503, 502.0]), "A", two_groups(2, 4))
    assert (found.selected, found.table["p_familywise"][0]) == ([0], 1 / 15)
    assert "too few" in repr(found)


@pytest.mark.parametrize("width", [5, 1100])  # one block of variables, and several
def test_draws_equal_a_refit(width):
    rng = np.random.default_rng(0)
    table = ak.datasets.factorial({"A": 3, "B": 2}, 4).iloc[3:].assign(x=rng.normal(size=21))
    design = ak.Design("A + B + x", table)
    hypothesis = hypothesis_on(design, design.term("A"), "Residuals")
    shares, values = Shares.of(hypothesis, np.eye(design.space.rank)), rng.normal(size=(21, width))
    move, signs, levels = rng.permutation(21), rng.choice([-1.0, 1], 21), rng.uniform(1, 3, 21)
    stretched = levels[design.space.cell, None] * values[move]
    for drawn, data in [
        (shares.shuffler(values)(move[None]), values[move]),
        (shares.flipper(values)(signs[None]), signs[:, None] * values),
        (shares.stretched(levels).shuffler(values)(move[None]), stretched),
    ]:
        np.testing.assert_allclose(drawn[0], observed_shares(hypothesis, data))


def test_flips_through_the_sums_of_cells_equal_a_refit():
    rng = np.random.default_rng(0)
    design = ak.Design(
        "A * B", ak.datasets.factorial({"A": 3, "B": 2}, 12).sample(65, random_state=0)
    )
    hypothesis = hypothesis_on(design, design.term("A"), "Residuals")
    values, signs = rng.normal(size=(65, 300)), rng.choice([-1.0, 1], (3, 65))
    drawn = Shares.of(hypothesis, np.eye(6)).flipper(values)(signs)
    np.testing.assert_allclose(drawn, observed_shares(hypothesis, signs[..., None] * values))


@pytest.mark.parametrize(("width", "values"), [(1111, 9000), (9001, 9000), (9001, 3)])
def test_top_sums_equal_a_full_sort(width, values):
    shares, sizes = np.random.default_rng(0).integers(values, size=(20, width)), 2 ** np.arange(4)
    shares[0, -1] = values
    expected = np.sort(shares)[:, ::-1].cumsum(axis=1)[:, sizes - 1]
    np.testing.assert_array_equal(top_sums(shares, sizes), expected)


@pytest.mark.parametrize("noise", [2, 4])
def test_variables_that_one_sample_holds_do_not_hide_the_markers(noise):
    values = np.random.default_rng(0).normal(size=(200, 60))
    values[:100] *= noise
    values[:100, :5] += 0.75 * noise
    values[:, -5:] = np.eye(200)[:, ::40]
    found = ak.vasca(ak.asca(values, "A", two_groups(100, 100)), "A", n_permutations=199, rng=0)
    assert set(found.selected) == {0, 1, 2, 3, 4}
    assert found.table["p_familywise"][:5].max() <= 0.05


@pytest.mark.parametrize("weights", [None, np.repeat([1, 9], [5, 20])])
def test_a_noisy_lognormal_group_is_no_marker(weights):
    rng, design, hits = np.random.default_rng(0), ak.Design("A", two_groups(5, 20)), 0
    for _ in range(60):
        values = rng.lognormal(size=(25, 200)) - np.exp(0.5)
        values[:5] *= 3
        model = ak.asca(values, design, scale="auto", weights=weights)
        hits += bool(ak.vasca(model, "A", n_permutations=79, rng=rng).selected)
    assert hits <= 6


def test_trying_several_sizes_of_set_is_paid_for():
    sums = top_sums(np.random.default_rng(0).chisquare(1, (200, 64)), 2 ** np.arange(7))
    p = [
        TopSetNull(np.delete(sums, i, axis=0), sums[:, 0], False).p_value(sums[i])
        for i in range(200)
    ]
    assert 0.03 <= np.mean(np.array(p) <= 0.05) <= 0.05


@pytest.mark.parametrize("case", ["unequal and skewed", "subjects"])
def test_null_data_rarely_give_a_selection(case):
    rng, hits = np.random.default_rng(0), 0
    if case == "subjects":
        design = ak.Design("A/S", ak.datasets.factorial({"A": 2, "S": 6}, 3))
    else:
        design = ak.Design("A", two_groups(5, 20))
    for _ in range(100):
        if case == "subjects":
            values = rng.normal(size=(36, 100)) + 3 * rng.normal(size=(12, 100)).repeat(3, axis=0)
        else:
            values = rng.exponential(size=(25, 100)) - 1
            values[:5] *= 2
        hits += bool(ak.vasca(ak.asca(values, design), "A", n_permutations=79, rng=rng).selected)
    assert hits <= 9


def test_weights_give_the_f_of_weighted_least_squares():
    rng, weights = np.random.default_rng(0), np.tile([1.0, 4, 9, 0.25], 5)
    values, first = rng.normal(size=(20, 40)) / np.sqrt(weights)[:, None], np.arange(20) < 10
    values[first, :2] += 6
    model = ak.asca(values, "A", two_groups(10, 10), weights=weights)
    found = ak.vasca(model, "A", n_permutations=199, rng=0)
    # The square of the t of weighted least squares, with the HC2 variance.
    X, y = (np.sqrt(weights)[:, None] * part for part in (np.c_[np.ones(20), first], values))
    estimator = np.linalg.pinv(X)
    squares = np.square(y - X @ estimator @ y) / (1 - np.diag(X @ estimator))[:, None]
    expected = np.square(estimator[1] @ y) / (np.square(estimator[1]) @ squares)
    np.testing.assert_allclose(found.table["f"].sort_index(), expected)
    assert sorted(found.selected) == [0, 1]
    assert "199 rotations, 199 rescaled shuffles" in found.scheme


def test_constant_noiseless_and_repeated_variables():
    values, table = planted(1, 4, width=4)
    values[:, 1], values[:, 2], values[:, 3] = 7, table["B"] == "B1", table["A"] == "A1"
    found = select(pd.DataFrame(values, columns=list("xyzx")), "A * B", table)
    assert found.selected == ["x", "x"]
    assert found.table["f"].tolist()[2:] == [0, 0]


def test_refusals():
    values, table = planted(0, 0, width=5)
    with pytest.raises(ValueError, match="One term"):
        select(values, "A * B", table, "A + B")
    with pytest.raises(ValueError, match="at least 2000"):
        select(values, "A * B", table, alpha=0.001)
    values[0, 0] = np.nan
    with pytest.raises(ValueError, match="imputed"):
        ak.vasca(ak.asca(values, "A * B", table, missing="impute"), "A")
    data = ak.datasets.simulate("A", {"A": 2, "B": 4, "C": 4}, rng=0)
    with pytest.raises(ValueError, match="crossed random"):
        ak.vasca(ak.asca(data.responses, "A * B * C", data.design, random=["B", "C"]), "A")
