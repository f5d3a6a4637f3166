"""Null simulations of the designs on which other tools' tests go wrong."""

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.terms import FitUnderTest, plan_tests

RUNS = 300
# Three standard errors above 5%.
HIGHEST = 0.05 + 3 * np.sqrt(0.05 * 0.95 / RUNS)


def rejected(design, term, method="auto", statistic="f", **simulation):
    schemes, rng = plan_tests(design, method, term), np.random.default_rng(0)
    count = 0
    for run in range(RUNS):
        values = ak.datasets.simulate(design, rng=rng, **simulation).responses.to_numpy()
        data = ak.asca(values, design).decomposition
        outcomes = FitUnderTest(design, data).run(schemes, Resampling(99, run), statistic)
        count += outcomes[term].p_value <= 0.05
    return count / RUNS


def subjects(sizes):
    subject = np.repeat(np.arange(len(sizes)), sizes)
    return pd.DataFrame({"group": 2 * subject < len(sizes), "subject": subject})


@pytest.mark.parametrize("method", ["auto", "unconstrained", "residual"])
def test_subject_variance_is_no_group_effect(method):
    design = ak.Design("group + subject", subjects([2] * 8))
    assert rejected(design, "group", method, effects={"subject": 1}, noise=0) < HIGHEST


@pytest.mark.parametrize("sizes", [[1, 3, 4, 5] * 3, [1, 1, 1, 1, 3, 3, 4, 4, 5, 5, 5, 5]])
def test_subjects_of_unequal_size(sizes):
    design = ak.Design("group + (1|subject)", subjects(sizes))
    assert 0.01 < rejected(design, "group", effects={"subject": 0.5}, n_variables=200) < HIGHEST


def test_raw_sums_of_squares_of_shuffled_residuals():
    design = ak.Design("A * B", ak.datasets.factorial({"A": 4, "B": 3}, 4))
    # Shuffled residuals are conservative on wide data, whichever statistic compares them.
    share = rejected(design, "A", "residual", "ss", n_variables=200)
    assert share == rejected(design, "A", "residual", "f", n_variables=200) < HIGHEST


@pytest.mark.parametrize("large", [{"A:B": 2}, {"A:G": 2}, {"A:B": 1, "A:G": 1}, {}], ids=str)
@pytest.mark.parametrize("n_variables", [1, 100])
def test_quasi_f_of_crossed_random_factors(large, n_variables):
    table = ak.datasets.factorial({"A": 2, "B": 8, "G": 6})
    design = ak.Design("(A + B + G)**2", table, random=["B", "G"])
    assert rejected(design, "A", effects=large, n_variables=n_variables) < HIGHEST


def test_a_random_term_that_type_one_puts_last():
    table = ak.datasets.factorial({"subject": 10, "time": 3}).drop([2, 5, 7, 8, 14, 23])
    design = ak.Design("time + (1|subject)", table, ss_type=1)
    assert 0.01 < rejected(design, "time", effects={"subject": 3}, n_variables=100) < HIGHEST


def test_heavy_dropout_does_not_inflate_a_between_subject_test():
    visits = [4, 4, 3, 3, 3, 3, 2, 2, 2, 2]
    rows = [(g, f"{g}{i}", f"t{t}") for g in "abc" for i, n in enumerate(visits) for t in range(n)]
    table = pd.DataFrame(rows, columns=["group", "subject", "time"])
    design = ak.Design("group * time + (1|subject)", table)
    assert 0.01 < rejected(design, "group", n_variables=200) < HIGHEST


@pytest.mark.parametrize("seed", range(20))
def test_sparse_visits_with_a_far_out_covariate_can_be_tested(seed):
    rng = np.random.default_rng(seed)
    table = ak.datasets.factorial({"group": 2, "subject": 10, "time": 3})
    table = table.assign(subject=table["group"] + table["subject"], x=rng.lognormal(0, 2, 60))
    table = table[rng.random(60) > 0.3]
    model = ak.asca(
        rng.normal(size=(len(table), 5)), "group * time + x + (1|subject)", table.to_dict("list")
    )
    assert 0 < ak.permutation_test(model, terms="group", n_permutations=19).p_values["group"] <= 1


def test_draws_vary_as_much_as_the_statistic_when_a_small_group_drops_out():
    table = ak.datasets.factorial({"subject": 16, "time": 3})
    table = table.assign(group=np.arange(48) < 18).drop([2, 4, 5, 8, 20])
    design, rng = ak.Design("group * time + (1|subject)", table), np.random.default_rng(5)
    observed, variances = [], []
    for seed in range(1000):
        model = ak.asca(rng.normal(size=(len(table), 100)), design)
        test = ak.permutation_test(model, terms="group", n_permutations=49, rng=seed)
        observed.append(test.details.loc["group", "observed"])
        variances.append(test.null_distribution["group"].var(ddof=1))
    assert 0.96 < np.sqrt(np.mean(variances)) / np.std(observed) < 1.1


def test_the_tail_of_a_noisy_group_of_three():
    design, rng = ak.Design("A", {"A": list("aaa" + "b" * 12)}), np.random.default_rng(0)
    sd = np.repeat([2, 1], [3, 12])[:, None]
    models = (ak.asca(sd * rng.normal(size=(15, 100)), design) for _ in range(600))
    p = np.array(
        [ak.permutation_test(m, n_permutations=199, rng=rng).p_values["A"] for m in models]
    )
    assert (p <= 0.05).mean() < 0.075
    assert (p <= 0.01).mean() < 0.025
