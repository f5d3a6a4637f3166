"""Tests of terms when responses are missing."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit._linalg import orthonormal
from ascakit._structured import dense
from ascakit.factorize.decomposition import InMemory
from ascakit.factorize.missing.downdates import Downdates
from ascakit.factorize.missing.submodel import Submodel
from ascakit.inference.resampling.corrections import imputation
from ascakit.inference.resampling.corrections.imputation_bias import (
    ImputationBias,
    missing_unit_means,
)
from ascakit.inference.resampling.engine import Resampling
from ascakit.inference.resampling.terms import FitUnderTest, plan_tests
from ascakit.inference.resampling.unit_data import UnitData

CELLS = ak.Design(
    "A * B",
    pd.DataFrame(np.repeat(list(product("ab", "xy")), [5, 6, 8, 9], axis=0), columns=["A", "B"]),
)
VISITS = ak.Design(
    "A * B + (1|S)",
    pd.DataFrame(
        [("ab"[s >= 6], b, f"s{s}") for s in range(14) for b in "xyz"], columns=["A", "B", "S"]
    ),
)
TRIPLICATES = ak.Design("A * B", pd.DataFrame([*product("ab", "xyz")] * 3, columns=["A", "B"]))
TALL = ak.Design("A * B", CELLS.table.iloc[np.arange(28).repeat(40)].reset_index(drop=True))


def cohort(n_subjects, n_first, n_leaving):
    """Subjects at three visits, of whom some in level a miss the last."""
    rows = [
        ("ab"[s >= n_first], b, s) for s in range(n_subjects) for b in "xyz"[: 3 - (s < n_leaving)]
    ]
    return ak.Design("A * B + (1|S)", pd.DataFrame(rows, columns=["A", "B", "S"]))


def null_data(design, rng, n_variables, sd=1):
    """Give level a more missing values, and perhaps a larger SD, with a large effect of B."""
    table = design.table
    first = (table["A"] == "a").to_numpy()[:, None]
    values = rng.normal(size=(len(table), n_variables)) * np.where(first, sd, 1)
    missing_mask = rng.random(values.shape) < np.where(first, 0.35, 0.05)
    if "S" in table:
        subject = pd.factorize(table["S"])[0]
        values += rng.normal(size=values.shape)[subject]
        missing_mask |= first & (rng.random(values.shape)[subject] < 0.1)
    values += 50 * rng.normal(size=(3, n_variables))[pd.factorize(table["B"])[0]]
    return np.where(missing_mask, np.nan, values)


def run(values, design, term, **options):
    model = ak.asca(values, design, missing="impute")
    return ak.permutation_test(model, terms=term, n_permutations=99, rng=0, **options)


def test_the_correction_is_the_difference_of_the_projectors():
    rng = np.random.default_rng(0)
    model = orthonormal(CELLS.matrix().to_numpy()[:, :3])
    missing_mask = rng.random((28, 12)) < np.linspace(0, 0.6, 12)
    missing_mask[:11, 3] = True
    variances, df, expected = rng.random(12), np.zeros(12), np.zeros((28, 28))
    whole = np.eye(28) - model @ model.T
    for j, seen in enumerate(~missing_mask.T):
        own = np.eye(seen.sum()) - model[seen] @ np.linalg.pinv(model[seen], rcond=1e-9)
        expected[np.ix_(seen, seen)] -= variances[j] * own
        expected += variances[j] * whole
        df[j] = own.trace()
    downdates = Downdates(missing_mask, Submodel(np.arange(28), model))
    found = ImputationBias(downdates, variances * df, df).homoscedastic()
    np.testing.assert_allclose(whole @ found @ whole, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("design", "term", "method", "sd"),
    [
        (CELLS, "A", "auto", 3),
        (CELLS, "A", "constrained", 1),
        (CELLS, "A:B", "residual", 1),
        (CELLS, "A", "marginalized", 1),
        (CELLS, "A", "rotation", 1),
        (VISITS, "A", "auto", 3),
        (VISITS, "A:B", "auto", 3),
    ],
)
def test_unequal_missing_rates_do_not_bias_the_statistic(design, term, method, sd):
    rng, scores = np.random.default_rng(1), []
    for _ in range(12):
        test = run(null_data(design, rng, 500, sd), design, term, method=method)
        null = test.null_distribution[term]
        scores.append((test.details["observed"][term] - null.mean()) / null.std())
    # Three standard errors of a mean of twelve standard scores.
    assert abs(np.mean(scores)) < 0.87


def standard_score(test, term):
    return test.details["observed"][term] / test.null_distribution[term].std()


def test_unequal_missing_rates_do_not_bias_the_test_of_tall_data():
    rng = np.random.default_rng(1)
    scores = [standard_score(run(null_data(TALL, rng, 100, 3), TALL, "A"), "A") for _ in range(20)]
    assert abs(np.mean(scores)) < 3 / np.sqrt(20)


@pytest.mark.parametrize("term", ["A:B", "S"])
def test_correcting_the_sum_agrees_with_correcting_each_product(term, monkeypatch):
    design, rng, scores = cohort(160, 60, 20), np.random.default_rng(6), []
    values = null_data(design, rng, 200, 3)
    if term == "S":
        sd = np.where(design.table[["A"]] == "a", 3, 1)
        values = 0 * values + sd * rng.normal(size=values.shape)
    for answer in True, False:
        monkeypatch.setattr(
            imputation, "_corrects_each_product", lambda *_, answer=answer, **__: answer
        )
        scores.append(standard_score(run(values, design, term), term))
    assert scores[0] == pytest.approx(scores[1], abs=0.2)


@pytest.mark.parametrize("n_subjects", [14, 160])
def test_the_covariance_that_imputation_adds_to_subjects_means(n_subjects):
    design = cohort(n_subjects, 6, 3)
    missing_mask = np.isnan(null_data(design, np.random.default_rng(7), 5))
    missing_mask[design.table["S"].isin([1, 8]), 0] = True
    model, means, variances = design.space.row_basis, design.units("S").means, np.arange(1.0, 6)
    unknown, added = missing_unit_means(missing_mask, model, means, variances, intercept=True)
    assert unknown[[1, 8], 0].all()
    model, expected = dense(model), 0
    for lacking, absent, variance in zip(missing_mask.T, unknown.T, variances, strict=True):
        block = np.eye(lacking.sum()) - model[lacking] @ model[lacking].T
        reach = model[lacking] @ dense(means).T * ~absent
        expected += variance * reach.T @ np.linalg.pinv(block, rcond=1e-9) @ reach
    np.testing.assert_allclose(added, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("design", "term"), [(cohort(16, 5, 0), "A:B"), (TRIPLICATES, "A")], ids=["subjects", "cells"]
)
def test_the_null_is_wide_enough_for_a_small_noisy_group(design, term):
    """Its missing values raise its leverage, and its few pairs leave the null's width uncertain."""
    rng, scores = np.random.default_rng(8), []
    plan = plan_tests(design, "auto", term, exchangeable=False)
    for _ in range(200):
        values = null_data(design, rng, 30, 3)
        data = InMemory.of(values, design.space, np.isnan(values))
        test = FitUnderTest(design, data).run(plan, Resampling(99, 0))[term]
        scores.append(test.observed / test.null.std())
    assert 0.85 < np.std(scores) < 1.07


def test_a_correction_goes_through_the_imputation_as_the_data_do():
    """Errors that subjects share are cancelled exactly, if all variables lack the same subjects."""
    units, rng = VISITS.units("S"), np.random.default_rng(9)
    missing_mask = np.tile(np.arange(14)[:, None] < 2, 20)
    shared = rng.normal(size=(14, 20)) * ~missing_mask
    evidence = UnitData(InMemory.of(shared.copy(), units.space, missing_mask), -shared @ shared.T)
    (scheme,) = plan_tests(VISITS, "auto", "A", exchangeable=False)
    hypothesis = scheme.hypothesis
    correction = imputation._correction_after_imputation(
        evidence, hypothesis.nuisance(), np.ones(20)
    )
    residuals = (shared - shared[2:].mean(axis=0)) * ~missing_mask
    np.testing.assert_allclose(correction, -residuals @ residuals.T, atol=1e-9)


def test_the_robust_null_is_as_wide_as_the_statistic():
    rng = np.random.default_rng(2)
    tests = [run(null_data(CELLS, rng, 30, 1 / 3), CELLS, "A") for _ in range(150)]
    scores = [t.details["observed"]["A"] / t.null_distribution["A"].std() for t in tests]
    assert np.std(scores) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("design", "term"), [(CELLS, "A"), (VISITS, "A"), (VISITS, "A:B")])
def test_the_size_of_another_effect_changes_nothing(design, term):
    values = null_data(design, np.random.default_rng(3), 40)
    larger = values + 1e5 * (design.table["B"] == "x").to_numpy()[:, None]
    observed = [run(data, design, term).details["observed"][term] for data in (values, larger)]
    assert observed[0] == pytest.approx(observed[1], rel=1e-5)


@pytest.mark.parametrize("design", [CELLS, VISITS])
def test_an_effect_is_found(design):
    values = null_data(design, np.random.default_rng(4), 100)
    test = run(values + (design.table["A"] == "a").to_numpy()[:, None], design, "A")
    assert test.p_values["A"] == 0.01
    assert "Imputed" in repr(test)


def test_blocks_are_taken_out_before_imputation():
    blocks, values = np.arange(28) % 2, null_data(CELLS, np.random.default_rng(5), 20)
    tests = [run(values + size * blocks[:, None], CELLS, "A", blocks=blocks) for size in (0, 100)]
    assert tests[0].details["observed"]["A"] == pytest.approx(tests[1].details["observed"]["A"])


def test_missing_values_that_leave_no_error_are_refused():
    values = np.full((28, 2), np.nan)
    values[[0, 5, 11, 19]] = np.arange(8).reshape(4, 2)
    with pytest.raises(ValueError, match="too many values are missing"):
        run(values, CELLS, "A")


def test_rounding_is_no_effect():
    values = null_data(CELLS, np.random.default_rng(10), 20)
    noiseless = 0 * values + np.where(CELLS.table[["B"]] == "x", 0.1, 0.7) * np.arange(1, 21)
    assert run(noiseless, CELLS, "A").p_values["A"] == 1


@pytest.mark.parametrize("seed", [1, 2])
def test_row_order_does_not_matter_with_unequal_visits_and_missing_values(seed):
    rng, (subject, visit) = np.random.default_rng(seed), np.divmod(np.arange(72), 4)
    table = pd.DataFrame({"S": subject, "A": subject % 3, "B": visit}).astype(str)
    values = rng.normal(size=(72, 3)) + rng.normal(size=(18, 3))[subject]
    values += 1.5 * (visit == 1)[:, None]
    values[rng.random(values.shape) < 0.15] = np.nan
    rows = np.flatnonzero(rng.random(72) > 0.12)
    forwards, backwards = (
        ak.permutation_test(
            ak.asca(values[order], "A * B + (1|S)", table.iloc[order], missing="impute"),
            terms="B",
            n_permutations=199,
            rng=0,
        ).details.loc["B"]
        for order in (rows, rows[::-1])
    )
    # The correction for imputation is iterated until it changes by less than half a percent.
    assert forwards["observed"] == pytest.approx(backwards["observed"], rel=1e-3)
    assert forwards["observed"] > 3
