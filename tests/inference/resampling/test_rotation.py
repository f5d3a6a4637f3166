import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak


@pytest.mark.parametrize("replicates", [2, 50])
def test_one_response_has_the_f_distribution(replicates):
    data = ak.datasets.simulate(
        "A * B", {"A": 4, "B": 2}, replicates=replicates, n_variables=1, rng=0
    )
    model = ak.asca(data.responses[1:], "A * B", data.design[1:])
    null = ak.permutation_test(model, method="rotation", rng=0).null_distribution["A"]
    assert stats.kstest(null, stats.f(3, 8 * replicates - 9).cdf).pvalue > 0.01


@pytest.mark.parametrize("n_variables", [3, 12, 40])
def test_draws_are_those_of_plainly_rotated_data(n_variables):
    table = ak.datasets.factorial({"A": 3, "B": 2}, 3)[1:]
    rng = np.random.default_rng(0)
    values = rng.normal(size=(17, n_variables)) * np.linspace(3, 0.2, n_variables)
    model = ak.asca(values, "A * B", table)
    space = model.design.space
    own = space.row_basis @ space.hypotheses["A"]
    error = np.linalg.svd(space.row_basis)[0][:, space.rank :]
    reduced = np.hstack([own, error]).T @ values
    squares = np.square(stats.ortho_group.rvs(13, size=3000, random_state=0) @ reduced).sum(axis=2)
    plain = squares[:, :2].mean(axis=1) / squares[:, 2:].mean(axis=1)
    null = ak.permutation_test(model, method="rotation", rng=0).null_distribution["A"]
    assert stats.ks_2samp(null, plain).pvalue > 0.01


def test_a_common_slope_is_tested_against_random_slopes():
    table = ak.datasets.factorial({"S": 6, "x": [0.0, 1.0, 2.0, 3.0]})
    design = ak.Design("x + (1|S) + S:x", table, covariates="x")
    data = ak.datasets.simulate(design, effects={"x": 1, "S:x": 1}, n_variables=1, rng=1)
    slopes = np.polyfit(range(4), data.responses.to_numpy().reshape(6, 4).T, 1)[0]
    model, expected = ak.asca(data.responses, design), stats.ttest_1samp(slopes, 0).pvalue
    test = ak.permutation_test(model, method="residual", terms="x", rng=0)
    assert test.table.loc["x", "method"] == "rotation"
    assert test.p_values["x"] == pytest.approx(expected, abs=0.015)
    robust = ak.permutation_test(model, terms="x", rng=0).p_values["x"]
    assert robust == pytest.approx(expected, abs=0.015)


def test_the_units_of_a_random_slope_do_not_change_the_draws():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"S": np.arange(8).repeat(5).astype(str), "B": [*"pqrst"] * 8})
    values, x = rng.normal(size=(40, 6)), rng.normal(size=40)
    first, second = (
        ak.permutation_test(
            ak.asca(values, "B + x + (x||S)", table.assign(x=unit * x), covariates="x"),
            terms="B",
            n_permutations=49,
            rng=0,
        ).null_distribution["B"]
        for unit in (1, 3.7)
    )
    np.testing.assert_allclose(first, second, atol=1e-8)
