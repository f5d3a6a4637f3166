"""Inputs on which sums of squares and components commonly go wrong."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import f_oneway

import ascakit as ak
from random_designs import random_responses
from small_models import assert_close, factorial, unbalanced_fit


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_narrow_types_are_computed_in_double_precision(dtype):
    table = factorial(500, A=2, B=2)
    Y = np.random.default_rng(0).uniform(0, 127, (2000, 4)).astype(dtype)
    narrow, wide = (ak.asca(y, "A * B", table).table["f"].dropna() for y in (Y, Y.astype(float)))
    assert_close(narrow, wide, 1e-12)


def test_a_shift_of_1e8_costs_no_precision():
    Y, table, _ = unbalanced_fit()
    Y = (Y + 1e8) - 1e8  # values that survive the shift exactly
    shifted, plain = (ak.asca(y, "A * B", table) for y in (Y + 1e8, Y))
    assert_close(shifted.table["ss"], plain.table["ss"], 1e-12)
    assert_close(shifted.sca("A").q, plain.sca("A").q, 1e-12)


def test_a_tiny_effect_survives_beside_one_1e8_times_larger():
    Y, table, plain = unbalanced_fit()
    model = ak.asca(Y + 1e8 * np.outer(table["B"] == "b0", np.arange(1, 7)), "A * B", table)
    for term in ("A", "A:B", "Residuals"):  # the input itself is rounded to 1e-7
        assert_close(model.table.loc[term, "ss"], plain.table.loc[term, "ss"], 1e-6)
        assert_close(model.sca(term).scores, plain.sca(term).scores, 1e-6)
    huge = model.sca("B")
    beside = plain.residuals - plain.residuals @ huge.loadings @ huge.loadings.T
    assert_close(huge.q, (beside**2).sum(axis=1), 1e-6)
    assert huge.d.min() < huge.d_limit < 1.001 * huge.d.max()


@pytest.mark.parametrize("scale", [None, "auto", "pareto"])
def test_a_constant_variable_contributes_nothing(scale):
    Y, table, plain = unbalanced_fit(scale=scale)
    model = ak.asca(Y.assign(flat=0.1), "A * B", table, scale=scale)
    assert_close(model.table["ss"], plain.table["ss"])
    assert (model.sca("A").loadings.loc["flat"] == 0).all()
    assert_close(model.transform(Y.assign(flat=5.0), "A"), plain.transform(Y, "A"))


@pytest.mark.parametrize(("unit", "cause"), [(0, "do not vary"), (1e200, "overflow")])
def test_data_without_a_usable_sum_of_squares_are_refused(unit, cause):
    Y, table, _ = unbalanced_fit()
    with pytest.raises(ValueError, match=cause):
        ak.asca(Y * unit, "A * B", table)


@pytest.mark.parametrize("form", [pd.Series, np.asarray])
def test_one_response_gives_the_ordinary_anova(form):
    Y, table, _ = unbalanced_fit()
    model = ak.asca(form(Y["y0"]), "A", table)
    groups = [group for _, group in Y["y0"].groupby(table["A"])]
    assert_close(model.table.loc["A", "f"], f_oneway(*groups).statistic)
    for sca in model.sca("A"), model.sca("Residuals"):
        assert sca.loadings.to_numpy().tolist() == [[pytest.approx(1)]]
        assert (sca.q == 0).all()
        assert sca.q_limit == 0


def test_effects_and_components_need_no_error_df():
    table = factorial(1, A=2, B=3)
    model = ak.asca(random_responses(table, 0), "A * B", table)
    assert model.table["f"].isna().all()
    assert model.table.loc["Residuals", "ss"] == 0
    sca = model.sca("A:B")
    assert sca.augmented_with == ""
    assert_close(sca.augmented_scores, sca.scores)
    assert sca.limits().isna().all()
    with pytest.raises(ValueError, match="no components"):
        model.sca("Residuals")


def test_a_pure_interaction_is_all_in_its_term():
    table = factorial(3, A=2, B=2)
    model = ak.asca(np.outer(np.repeat([1, -1, -1, 1], 3), [0.1, 0.7]), "A * B", table)
    assert model.table["percent"].tolist() == [0, 0, pytest.approx(100), 0, 100]
    assert model.table.loc["A:B", "f"] == np.inf
    sca = model.sca("A:B")
    assert (sca.d <= sca.d_limit).all()
    assert (sca.q <= sca.q_limit).all()
    with pytest.raises(ValueError, match="'A' is zero"):
        model.sca("A")


def test_the_reference_level_has_no_effect_in_any_row_order():
    table = pd.DataFrame({"group": list("MPPMMPM")})
    model = ak.asca(random_responses(table, 0), "group", table, coding="reference", reference="P")
    effect = model.effect("group").to_numpy()
    assert np.abs(effect[table["group"] == "P"]).max() < 1e-14 * np.abs(effect).max()


def test_an_empty_cell_leaves_type_two_its_components():
    table = factorial([3, 0, 4, 2, 3, 4], A=3, B=2)
    model = ak.asca(random_responses(table, 0), "A * B", table, ss_type=2)
    assert model.sca("A:B").n_components == 1
    assert model.coefficients.isna().all(axis=None)


def test_repeated_variable_names_are_all_kept():
    Y, table, plain = unbalanced_fit()
    loadings = ak.asca(Y.set_axis(list("uuvvww"), axis=1), "A * B", table).sca("A").loadings
    assert loadings.index.tolist() == list("uuvvww")
    assert_close(loadings, plain.sca("A").loadings)


def test_pickles_work_in_another_process():
    Y, _, model = unbalanced_fit(scale="auto")
    script = (
        "import pickle, sys; model, sca, Y = pickle.load(sys.stdin.buffer); "
        "answers = model.transform(Y, 'A'), sca.limits(), model.refit(range(1, 24)).table['ss']; "
        "pickle.dump(answers, sys.stdout.buffer)"
    )
    sent = pickle.dumps((model, model.sca("A"), Y))
    run = subprocess.run(
        [sys.executable, "-c", script], input=sent, capture_output=True, check=True
    )
    scores, limits, ss = pickle.loads(run.stdout)
    assert_close(scores, model.transform(Y, "A"))
    assert_close(limits, model.sca("A").limits())
    assert_close(ss, model.refit(range(1, 24)).table["ss"])
