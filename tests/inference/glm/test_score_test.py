"""The permutation score tests of a GLM."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from small_models import factorial

BLOCKED = pd.DataFrame({"A": list("aabbb" * 2), "B": list("xxxxxyyyyy")})
COUNTS = np.random.default_rng(0).poisson([0.6, 2, 9, 30], (10, 4)) * np.repeat([[1], [3]], 5, 0)


def by_enumeration():
    """Return the statistics of every relabelling within B; the first is the observed one."""
    r = COUNTS - COUNTS.reshape(2, 5, -1).mean(axis=1).repeat(5, axis=0)  # Poisson's scores
    null = []
    for first, second in product(combinations(range(5), 2), combinations(range(5, 10), 2)):
        x = np.isin(range(10), first + second) - 0.4
        null.append(8 * (x @ r) ** 2 / (x @ x) / np.square(r).sum(axis=0))
    return np.array(null)


def test_the_tests_are_those_of_plain_enumeration():
    null, model = by_enumeration(), ak.glm_asca(COUNTS, "A * B", BLOCKED, family="poisson")
    test, each, sums = ak.permutation_test(model, terms="A"), ak.anova(model), null.sum(axis=1)
    np.testing.assert_allclose(np.sort(test.null_distribution["A"]), np.sort(sums), rtol=1e-3)
    assert test.p_values["A"] == np.mean(sums >= sums[0] - 1e-9)
    np.testing.assert_allclose(each.score["A"], null[0], atol=1e-3)
    np.testing.assert_allclose(each.p_value["A"], np.mean(null >= null[0] - 1e-9, axis=0))
    smallest = ak.anova(model, "max_t").p_adjusted["A"].min()
    assert smallest == np.mean(null.max(axis=1) >= null[0].max() - 1e-9)


def test_blocks_restrict_the_shuffles():
    test = ak.permutation_test(ak.glm_asca(COUNTS, "A", BLOCKED), blocks="B")
    assert len(test.null_distribution["A"]) == 100
    assert test.details["scheme"]["A"] == "shuffled the samples within B"


def test_whole_subjects_are_shuffled_and_visits_within_them():
    table = factorial(1, A=2, S=3, B=2).assign(S=lambda t: t["A"] + t["S"])
    y = np.random.default_rng(1).poisson(3, (12, 5))
    test = ak.permutation_test(ak.glm_asca(y, "A * B + (1|S)", table))
    assert test.table["n_permutations"][["A", "B"]].tolist() == [20, 2**6]
    assert np.isnan(test.table["p_value"]["A:B"])
    assert "A:B has no p-value" in repr(test)


def test_draws_do_not_depend_on_the_batch():
    table = BLOCKED.assign(x=[3.0, 1, 4, 1, 5, 9, 2, 6, 5, 3.5])
    model = ak.glm_asca(COUNTS, "A + x", table, covariates="x", offset="depth")
    one, many = (ak.permutation_test(model, n_permutations=99, rng=0, batch=b) for b in (1, 99))
    assert one.p_values == many.p_values
    assert set(one.p_values) == {"A", "x"}


@pytest.mark.parametrize(
    ("formula", "term", "reason"),
    [
        ("A * B", "A:B", "within each level"),
        ("A * x", "A:x", "within each level"),
        ("A + B + near", "A", "closely with the covariates"),
    ],
)
def test_a_term_without_a_valid_test_gets_a_reason(formula, term, reason):
    x = np.random.default_rng(0).normal(size=10)
    table = BLOCKED.assign(x=x, near=x + 9 * (BLOCKED["A"] == "a"))
    model = ak.glm_asca(
        COUNTS, formula, table, covariates=[c for c in ("x", "near") if c in formula]
    )
    with pytest.raises(ValueError, match=reason):
        ak.permutation_test(model, terms=term)
    result = ak.anova(model, n_permutations=19)
    assert result.p_value[term].isna().all()
    with pytest.raises(ValueError, match=reason):
        result.top(term)


def test_other_methods_are_refused():
    with pytest.raises(ValueError, match="Leave out method="):
        ak.permutation_test(ak.glm_asca(COUNTS, "A", BLOCKED), method="robust")


def test_rare_variables_are_not_found_for_a_group_being_sequenced_deeper():
    rng, a = np.random.default_rng(0), np.repeat([0, 1], [18, 6])
    depth, p_values, discoveries = np.log(3) * a + rng.normal(0, 0.1, 24), [], 0
    for _ in range(20):
        y = rng.poisson(0.04 * np.exp(depth)[:, None], (24, 300))
        model = ak.glm_asca(y, "A", {"A": a.astype(str)}, family="poisson", offset=depth)
        p_values.append(ak.permutation_test(model, n_permutations=99, rng=rng).p_values["A"])
        discoveries += (ak.anova(model, n_permutations=999, rng=rng).p_adjusted["A"] <= 0.05).any()
    assert np.mean(np.array(p_values) <= 0.05) <= 0.15
    assert discoveries <= 3


def test_an_effect_is_found_in_the_variables_that_have_it():
    rng, table = np.random.default_rng(0), factorial(5, A=2, B=3)
    mean = np.where(np.outer(table["A"] == "a1", np.arange(30) < 5), 15, 1.5)
    model = ak.glm_asca(rng.negative_binomial(3, 3 / (3 + mean)), "A + B", table)
    assert ak.permutation_test(model, n_permutations=199, rng=0).p_values["A"] == 0.005
    top = ak.anova(model, rng=0).top("A", 5)
    assert sorted(top.index) == [0, 1, 2, 3, 4]
    assert (top["p_adjusted"] < 0.05).all()
    assert top["estimate"].mean() == pytest.approx(np.log2(10), abs=0.5)
