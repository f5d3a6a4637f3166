"""Formulas mean what they do to lm, aov and lmer. See r_answers/make_formula_answers.R."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from reference_cases import formula_answers

R, FULL, DATA = formula_answers()


def fit(formula, data=DATA, method=ak.asca, **options):
    numbers = [name for name in ("x", "day") if name in formula.split("|")[0].split(" + (")[0]]
    return method(data["y"], formula, data.drop(columns="y"), covariates=numbers, **options)


def assert_rows(model, expected, column="ss"):
    names = [name for term in expected["terms"] for name in model.design.resolve(term)]
    assert list(model.table.loc[names, "df"]) == expected["df"]
    assert_allclose(model.table.loc[names, column], np.array(expected[column], float), rtol=1e-8)
    return names


@pytest.mark.parametrize("formula", R["type1"])
def test_type_1_takes_the_terms_in_the_order_of_lm(formula):
    model = fit(formula, ss_type=1)
    assert assert_rows(model, R["type1"][formula]) == list(model.table.index[:-1])


@pytest.mark.parametrize("formula", R["type3_centred"])
def test_powers_and_products_are_those_of_centred_values(formula):
    assert_rows(fit(formula), R["type3_centred"][formula])


def test_poly_has_the_columns_of_r():
    assert_allclose(
        fit("poly(x, degree=4)").design.matrix("poly(x, degree=4)"), R["poly"], atol=1e-9
    )


@pytest.mark.parametrize("formula", R["aov"])
def test_each_term_is_tested_in_its_stratum_of_aov(formula):
    model = fit(formula, FULL)
    for stratum in R["aov"][formula]:
        *terms, error = zip(*(stratum[key] for key in ("terms", "df", "ss", "f")), strict=True)
        for term, df, ss, f in terms:
            row = model.table.loc[model.design.term(term).name]
            assert (row["df"], row["ss"], row["f"]) == pytest.approx((df, ss, f))
            assert tuple(model.table.loc[row["error_term"], ["df", "ss"]]) == pytest.approx(
                error[1:3]
            )
    assert model.design.df["Residuals"] == error[1]


@pytest.mark.parametrize("formula", R["aov_unbalanced"])
def test_type_1_gives_the_lowest_stratum_of_an_unbalanced_aov(formula):
    model, within = fit(formula, ss_type=1), R["aov_unbalanced"][formula][-1]
    assert_rows(model, within)
    assert_rows(model, within, "f")


@pytest.mark.parametrize("formula", R["lmer"])
def test_random_parts_are_those_of_lmer(formula):
    expected, model = R["lmer"][formula], fit(formula, method=ak.rm_asca)
    assert model.log_likelihood["y"] == pytest.approx(expected["log_likelihood"], abs=1e-6)
    assert_allclose(DATA["y"] - model.residuals["y"], expected["fitted"], atol=1e-3)
    for found, key in (
        (model.variance_components, "variances"),
        (model.random_correlations, "correlations"),
    ):
        assert_allclose(np.sort(found["y"]), sorted(expected[key]), rtol=1e-3, atol=1e-5)
    reduced = fit(formula, method=ak.limm_pca)
    assert_allclose(reduced.variance_components, model.variance_components, rtol=1e-4, atol=1e-7)
    assert reduced.table["percent"].sum() == pytest.approx(100)
    assert model.effective_dimensions["y"].sum() == pytest.approx(len(DATA) - 1)
