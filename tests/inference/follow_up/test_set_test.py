import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.follow_up import set_test as module
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.set_forms import quick_tests
from ascakit.inference.resampling.terms import FitUnderTest
from small_models import assert_close, factorial

DRAWS = {"n_permutations": 199, "rng": 0}
SUBJECTS = factorial(1, A=2, S=15, B=3).assign(S=lambda table: table["A"] + table["S"])
DESIGNS = {
    "shuffles": ("A", "A", factorial(14, A=2), {}),
    "shuffles within strata": ("A + B", "A", factorial(7, A=2, B=2), {}),
    "sign flips": ("A * B", "A", factorial([8, 9, 10, 12], A=2, B=2), {}),
    "scaled": ("A * B", "A:B", factorial(9, A=2, B=2), {"scale": "auto"}),
    "between subjects": ("A * B + (1|S)", "A", SUBJECTS, {}),
    "within subjects": ("A * B + (1|S)", "A:B", SUBJECTS, {}),
}


def data_and_sets(table, width=80):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(len(table), width))
    values[:, :3] += 4 * (table[["A"]].to_numpy() == "a0")
    values[:, 3], values[:, 4] = 1, rng.integers(2, size=len(table))
    sets = [[0], [0, 1, 2], [3], [4], *(rng.choice(width, 1 + i, replace=False) for i in range(32))]
    return values, sets


@pytest.mark.parametrize("design", DESIGNS)
def test_the_quick_route_changes_no_draw(design):
    formula, term, table, options = DESIGNS[design]
    values, sets = data_and_sets(table)
    fit, resampling = FitUnderTest.of(ak.asca(values, formula, table, **options)), Resampling(99, 0)
    schemes, sets = fit.plan("auto", term), [np.sort(columns) for columns in sets]
    quick = quick_tests(fit, schemes, sets, resampling)
    assert 25 <= sum(test is not None for test in quick) < len(sets)
    for columns, test in zip(sets, quick, strict=True):
        if test is not None:
            (plain,) = module._tests(fit, schemes, [columns], resampling)
            assert_close([test.observed, *test.null], [plain.observed, *plain.null])
            assert test.p_value == plain.p_value


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("replicates", [3, 10])
def test_a_set_has_the_test_and_the_percent_of_its_own_columns(replicates, missing):
    table = factorial(replicates, A=2, B=2)
    values, sets = data_and_sets(table)
    values[np.random.default_rng(1).random(values.shape) < missing] = np.nan
    model = ak.asca(values, "A * B", table, missing="impute")
    result = ak.set_test(model, "A", dict(enumerate(sets)), **DRAWS).table
    for i in (1, 10, 30):
        alone = ak.asca(values[:, sets[i]], "A * B", table, missing="impute")
        expected = ak.permutation_test(alone, terms="A", **DRAWS).table.loc["A"]
        assert result.loc[i, "p_value"] == expected["p_value"]
        assert result.loc[i, "percent"] == pytest.approx(expected["percent"])
    assert result.loc[2, ["p_value", "p_adjusted"]].tolist() == [1, 1]
    assert result.loc[1, "p_adjusted"] <= 0.05
    assert (result["p_adjusted"] >= result["p_value"]).all()


@pytest.mark.parametrize(("replicates", "shared"), [(14, True), (4, False)])
def test_copies_of_a_set_cost_nothing_where_draws_are_shared(replicates, shared):
    table = factorial(replicates, A=2)
    values = np.random.default_rng(0).normal(size=(len(table), 5))
    model = ak.asca(values + 0.5 * (table[["A"]].to_numpy() == "a0"), "A", table)
    result = ak.set_test(model, "A", dict.fromkeys("abcdef", range(5)), rng=0).table
    p = result["p_value"].iloc[0]
    assert result["p_adjusted"].iloc[0] == pytest.approx(
        p if shared else 1 - (1 - p) ** 6, abs=0.03 * (not shared)
    )


def test_sets_as_people_have_them():
    table = factorial(5, A=2)
    values = pd.DataFrame(
        np.random.default_rng(0).normal(size=(10, 4)), columns=["7", "8", "x", "y"]
    )
    model = ak.asca(values, "A", table)
    sets = {"ids": {7, 8, 9}, "twice": ["7", "8", "8"], "one": "x", "absent": ["z"], "empty": []}
    result = ak.set_test(model, "A", sets, adjust="holm", **DRAWS)
    assert result.table["n_variables"].tolist() == [2, 2, 1, 0, 0]
    assert result.table["p_value"].isna().tolist() == [False] * 3 + [True] * 2
    assert "No test of 2 sets" in repr(result)
    classes = pd.Series(list("aabb"), values.columns)
    assert len(ak.set_test(model, "A", classes.groupby(classes).groups, **DRAWS).table) == 2
    with pytest.raises(ValueError, match="No set names a variable"):
        ak.set_test(model, "A", classes)
    with pytest.raises(TypeError, match="must map names"):
        ak.set_test(model, "A", ["x", "y"])


def test_a_component_tells_each_sets_share():
    mice = ak.datasets.load_nutrimouse()
    sca = ak.asca(mice.responses, "genotype * diet", mice.design, scale="auto").sca("diet")
    sets = {"genes": mice.responses.columns[:120], "lipids": mice.responses.columns[120:]}
    shares = sca.set_shares(sets)
    assert_close(shares.sum(), np.ones(4))
    assert_close(shares.loc["lipids"], (sca.loadings[120:] ** 2).sum())


def test_a_noisy_small_group_is_tested_at_a_common_variance_too(monkeypatch):
    table, sets = factorial([3, 9], A=2), {i: range(5 * i, 5 * i + 5) for i in range(6)}

    def false_positives():
        rng, count = np.random.default_rng(0), 0
        for _ in range(80):
            values = rng.normal(size=(12, 6)).repeat(5, axis=1) + rng.normal(size=(12, 30)) / 2
            model = ak.asca(values * np.repeat([[3], [1]], [3, 9], axis=0), "A", table)
            count += ak.set_test(model, "A", sets, **DRAWS).table["p_adjusted"].min() <= 0.05
        return count

    assert false_positives() <= 7
    monkeypatch.setattr(module, "_at_common_variance", lambda *_: None)
    assert false_positives() > 9


def test_a_set_that_was_seen_in_one_group_only_has_no_test():
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(10, 2)), columns=[415.0, 416.0])
    values.iloc[:5, 0] = np.nan
    model = ak.asca(values, "A", factorial(5, A=2), missing="impute")
    table = ak.set_test(model, "A", {"half": [415], "whole": [416]}, **DRAWS).table
    assert table.isna().sum(axis=1).tolist() == [3, 0]
