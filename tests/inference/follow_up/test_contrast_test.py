import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from small_models import assert_close, factorial

DRAWS = {"n_permutations": 499, "rng": 0}
TABLE = factorial([3, 5, 4, 3, 6, 4], A=3, B=2)
VALUES = np.random.default_rng(0).normal(size=(len(TABLE), 6))
MODEL = ak.asca(VALUES, "A * B", TABLE)


def subjects(count, seed=0):
    rng, table = np.random.default_rng(seed), factorial(1, A=2, S=count, B=3)
    table["S"] = table["A"] + table["S"]
    between = 3 * rng.normal(size=(2 * count, 8)).repeat(3, axis=0)
    return rng.normal(size=(len(table), 8)) + between, table


def general_ss(cell_weights, values=VALUES):
    """Return ``trace((C M)' inv(C D C') C M)``, each variable on its observed rows."""
    cells, C = pd.DataFrame(values).groupby([TABLE["A"], TABLE["B"]]), np.atleast_2d(cell_weights)
    pairs = zip((C @ cells.mean().to_numpy()).T, cells.count().to_numpy().T, strict=True)
    return sum(z @ np.linalg.solve(C / counts @ C.T, z) for z, counts in pairs)


@pytest.mark.parametrize(
    ("arguments", "cells"),
    [
        (("A", [1, 1, -2]), [1, 1, 1, 1, -2, -2]),
        (("A", {"a0": 1e-9, "a2": -1e-9}), [1, 1, 0, 0, -1, -1]),
        (("A", "quadratic"), [1, 1, -2, -2, 1, 1]),
        (("A", ["linear", "quadratic"]), np.kron([[1, -1, 0], [0, 1, -1]], [1, 1])),
        (("A", pd.DataFrame([{"a1": 1, "a0": -1}, {"a0": 2, "a1": -2}])), [1, 1, -1, -1, 0, 0]),
        (("A:B", {("a0", "b0"): 1, ("a1", "b1"): -1}), [1, 0, 0, -1, 0, 0]),
        (("B + A:B",), np.kron(np.eye(3), [1, -1])),
    ],
)
def test_the_sum_of_squares_is_that_of_the_general_hypothesis(arguments, cells):
    incomplete = np.where(np.arange(VALUES.size).reshape(VALUES.shape) % 17 == 3, np.nan, VALUES)
    for values in VALUES, incomplete:
        model = ak.asca(values, "A * B", TABLE, missing="impute")
        (row,) = ak.contrast_test(model, *arguments, n_permutations=9).table.itertuples()
        assert row.df == len(np.atleast_2d(cells))
        assert row.ss == pytest.approx(general_ss(cells, values))


def test_all_contrasts_of_a_term_are_its_own_test():
    values, table = subjects(5)
    repeated = ak.asca(values, "A * B + (1|S)", table)
    for model, term in (MODEL, "A"), (MODEL, "B"), (repeated, "A"), (repeated, "B"):
        expected = ak.permutation_test(model, terms=term, **DRAWS).p_values[term]
        rows = np.diff(np.eye(model.design.df[term] + 1), axis=0)
        for contrast in None, rows:
            p = ak.contrast_test(model, term, contrast, **DRAWS).table["p_value"].item()
            assert p == pytest.approx(expected, abs=0.06 * (contrast is not None))


def test_a_joint_test_is_that_of_the_nested_term():
    nested = ak.asca(VALUES, "A/B", TABLE, fixed="B")
    expected = ak.permutation_test(nested, terms="A:B", **DRAWS).p_values["A:B"]
    assert ak.contrast_test(MODEL, "B + A:B", **DRAWS).table["p_value"].item() == expected


def test_a_joint_test_across_strata_is_that_of_the_response_curves():
    values, table = subjects(5)
    result = ak.contrast_test(ak.asca(values, "A * B + (1|S)", table), "A + A:B", **DRAWS)
    curves = ak.prc(values, table, treatment="A", time="B", subject="S", **DRAWS)
    assert result.table["p_value"].item() == pytest.approx(curves.robust_p_value, abs=0.03)
    assert "whole levels of S" in repr(result)


@pytest.mark.parametrize("fit", [ak.asca, ak.rm_asca])
def test_only_the_level_with_an_effect_is_significant(fit):
    values, table = subjects(8, seed=1)
    values[(table["A"] == "a0") & (table["B"] == "b2")] += 8
    model = fit(values[:-1], "A * B + (1|S)", table[:-1])
    between = ak.contrast_test(model, "A", by="B", **DRAWS).table
    assert (between["p_adjusted"] <= 0.05).to_dict() == {"b0": False, "b1": False, "b2": True}
    within = ak.contrast_test(model, "B", "linear", by="A", **DRAWS).table
    assert (within["p_adjusted"] <= 0.05).to_dict() == {"a0": True, "a1": False}


def test_a_trend_follows_the_levels_own_numbers():
    dose = pd.DataFrame({"dose": pd.Categorical(np.repeat([0, 1, 3, 20], 4))})
    values = VALUES[:16] + 5 * np.repeat([0, 1, 3, 20], 4)[:, None]
    model = ak.asca(values, "dose", dose)
    linear, bend, as_if_even = (
        ak.contrast_test(model, "dose", contrast, **DRAWS)
        for contrast in ("linear", "quadratic", [1, -1, -1, 1])
    )
    assert linear.table["p_value"].item() == as_if_even.table["p_value"].item() == 0.002
    assert bend.table["p_value"].item() > 0.05
    assert_close(linear.weights, np.array([[-6, -5, -3, 14]]) / 266)


def test_a_joint_test_takes_covariates():
    table = TABLE.assign(x=np.random.default_rng(1).normal(size=len(TABLE)))
    full, reduced = ak.asca(VALUES, "B * x", table), ak.asca(VALUES, "B", table)
    result = ak.contrast_test(full, "x + B:x", **DRAWS).table
    assert result["ss"].item() == pytest.approx(reduced.ss["Residuals"] - full.ss["Residuals"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("A", [1, 1, 1]), "add up to zero"),
        (("A", [1, -1]), "each of the 3 levels"),
        (("A", "cubic"), "'quadratic'"),
        (("B", "quadratic"), "needs 3 or more levels"),
        (("A", {"a9": 1, "a0": -1}), "no level 'a9'"),
        (("A", None, "A"), "part of"),
    ],
)
def test_a_bad_contrast_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        ak.contrast_test(MODEL, *arguments)


def test_what_cannot_be_tested_is_refused():
    mice, (values, table) = ak.datasets.load_nutrimouse(), subjects(2)
    with pytest.raises(ValueError, match="levels of one factor that are numbers"):
        ak.contrast_test(ak.asca(mice.responses, "diet", mice.design), "diet", "linear")
    few = ak.asca(values, "A * B + (1|S)", table)
    with pytest.raises(ValueError, match="too few independent replicates"):
        ak.contrast_test(few, "A + A:B")
    with pytest.raises(ValueError, match="is random"):
        ak.contrast_test(few, "S")
    empty = ak.asca(VALUES[3:], "A * B", TABLE[3:], ss_type=2)
    with pytest.raises(ValueError, match="not estimable"):
        ak.contrast_test(empty, "A", [1, -1, 0])
    with pytest.raises(ValueError, match="no samples at 'b0'"):
        ak.contrast_test(empty, "A", [1, -1, 0], by="B")


def test_a_level_with_too_few_replicates_costs_the_others_nothing():
    values, table = subjects(4)
    kept = (table["B"] != "b2") | table["S"].isin(["a0s0", "a1s0", "a1s1"])
    result = ak.contrast_test(
        ak.asca(values[kept], "A * B + (1|S)", table[kept]), "A", by="B", **DRAWS
    )
    assert result.table["p_value"].isna().tolist() == [False, False, True]
    assert "too few independent replicates" in repr(result)
