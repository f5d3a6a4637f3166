"""Random slopes outside the fit itself, which test_r_formulas.py compares with lmer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from design_cases import noise
from reference_cases import formula_answers

DATA = formula_answers()[2]
TABLE, Y = DATA.drop(columns="y"), DATA[["y"]].assign(z=DATA["y"] + noise(len(DATA))[:, 0])


@pytest.mark.parametrize(
    "random", ["(day||id)", "(1 + day || id)", "(1|id) + (0 + day|id)", "(day - 1|id) + Error(id)"]
)
def test_least_squares_tests_a_slope_against_its_random_slopes(random):
    formula, options = f"group * day + {random}", {"covariates": "day"}
    expected = ak.asca(Y, "group * day + (1|id) + id:day", TABLE, **options).table
    mixed = ak.rm_asca(Y, formula, TABLE, **options)
    for model in (ak.asca(Y, formula, TABLE), mixed.least_squares):
        assert model.design.error_terms["group:day"].main == "id:day"
        assert_allclose(model.table.loc[expected.index, "f"], expected["f"])
    assert list(mixed.variance_components.index) == ["id", "id:day", "Residuals"]
    assert mixed.random_correlations.empty
    assert "independent" in repr(mixed)
    assert mixed.least_squares.design.formula.count("(1|id)") == 1


@pytest.mark.parametrize("random", ["(day||id)", "(0 + day|id)", "(poly(day, 2)|id)"])
def test_models_with_slopes_can_be_tested_and_resampled(random):
    model = ak.limm_pca(Y, f"A + poly(day, 2) + {random}", TABLE)
    assert ak.permutation_test(model, n_permutations=99, rng=0).p_values["poly(day, 2)"] <= 0.05
    assert ak.gllr_test(model, terms="A", n_resamples=9, rng=0).table["n_discarded"].sum() == 0
    assert len(model.refit(np.arange(60)).samples) == 60


def test_a_random_spline_without_intercept_keeps_every_column():
    whole, beside = (
        ak.rm_asca(Y["y"], f"visit + ({left}cr(day, df=3)|id)", TABLE) for left in ("0 + ", "")
    )
    pd.testing.assert_series_equal(whole.log_likelihood, beside.log_likelihood, atol=1e-5)


def test_a_slope_that_is_stored_as_text_is_a_number_once_declared():
    text, numbers = (
        ak.rm_asca(Y, "day + (day|id)", table, covariates="day").variance_components
        for table in (TABLE.astype({"day": str}), TABLE)
    )
    pd.testing.assert_frame_equal(text, numbers)


def test_an_independent_slope_has_no_correlation_to_cost_degrees_of_freedom():
    full = formula_answers()[1]
    model = ak.rm_asca(full["y"], "visit + (day||id)", full.drop(columns="y"))
    found = ak.mean_intervals(model, "visit", "y")
    # From emmeans with lmerTest 3.1.3, which takes the observed information and not the expected.
    assert_allclose(found["standard_error"], [0.86198, 0.98692, 1.27828, 1.76607], rtol=1e-4)
    assert_allclose(found["df"], [17.07, 17.73, 14.87, 11.89], rtol=0.05)


def test_a_lone_slope_is_not_judged_by_a_test_of_intercepts():
    model = ak.limm_pca(Y, "day + (0 + day|id)", TABLE)
    assert (
        ak.gllr_test(model, terms="id", n_resamples=9, rng=0).table["robust_p_value"].isna().all()
    )
