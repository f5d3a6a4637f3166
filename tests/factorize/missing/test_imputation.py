"""Fits with missing responses, against least squares on one variable's observed rows."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit._structured import dense
from ascakit.factorize.variances import variance_components

CELLS = pd.DataFrame(
    np.repeat(list(product("ab", "xyz")), [4, 5, 6, 7, 4, 6], axis=0), columns=["A", "B"]
).assign(x=np.random.default_rng(5).normal(size=32))
VISITS = pd.DataFrame(
    [("ab"[s % 2], b, f"s{s}") for s in range(8) for b in "xyz"], columns=["A", "B", "S"]
)


def with_missing(table, rate, n_variables=25):
    rng = np.random.default_rng(0)
    values = 3 + rng.normal(size=(len(table), n_variables))
    return np.where(rng.random(values.shape) < rate, np.nan, values)


def observed_fit(matrix, column):
    """Return the fitted values at the observed rows, the residual SS and its df."""
    seen = ~np.isnan(column)
    coefficients, _, rank, _ = np.linalg.lstsq(matrix[seen], column[seen], rcond=1e-10)
    fitted = matrix[seen] @ coefficients
    return fitted, np.square(column[seen] - fitted).sum(), seen.sum() - rank


@pytest.mark.parametrize("rate", [0.1, 0.55])
@pytest.mark.parametrize(
    ("table", "formula"), [(CELLS, "A * B + x"), (VISITS, "A * B + (1|S)"), (CELLS, "A + B")]
)
def test_fit_and_table_equal_least_squares_on_observed_rows(table, formula, rate):
    values = with_missing(table, rate)
    model = ak.asca(values, formula, table, covariates=["x"] * ("x" in formula), missing="impute")
    matrix, fitted = model.design.matrix().to_numpy(), model.fitted.to_numpy()
    fits = [observed_fit(matrix, column) for column in values.T]
    for j, (expected, _, _) in enumerate(fits):
        np.testing.assert_allclose(fitted[~np.isnan(values[:, j]), j], expected, atol=1e-8)
    np.testing.assert_allclose(model.residuals.to_numpy()[np.isnan(values)], 0, atol=1e-8)
    row = model.table.loc["Residuals"]
    assert row["ss"] == pytest.approx(sum(fit[1] for fit in fits))
    assert row["df"] == pytest.approx(np.mean([fit[2] for fit in fits]))
    assert model.table.loc["Total", "ss"] == pytest.approx(
        np.nansum(np.square(values - np.nanmean(values, axis=0)))
    )


@pytest.mark.parametrize(
    ("ss_type", "before"), [(1, []), (2, ["B"]), (3, ["B", "A:B"])], ids=["I", "II", "III"]
)
def test_a_terms_row_is_what_it_adds_on_observed_rows(ss_type, before):
    values = with_missing(CELLS, 0.45)
    model = ak.asca(values, "A * B", CELLS, ss_type=ss_type, missing="impute")

    def left(terms):
        matrix = np.hstack([np.ones((32, 1)), *(model.design.matrix(term) for term in terms)])
        return np.mean([observed_fit(matrix, column)[1:] for column in values.T], axis=0)

    (ss, df), (error, error_df) = left(before) - left([*before, "A"]), left(["A", "B", "A:B"])
    expected = [25 * ss, df, (ss / df) / (error / error_df)]
    assert model.table.loc["A", ["ss", "df", "f"]].tolist() == pytest.approx(expected)


def test_an_empty_cell_gets_no_interaction_and_an_unmeasured_subject_is_typical():
    values = with_missing(VISITS, 0, 2)
    values[(VISITS.A == "a") & (VISITS.B == "x"), 0] = np.nan
    values[VISITS.S == "s0", 1] = np.nan
    model = ak.asca(values, "A * B + (1|S)", VISITS, missing="impute")
    filled = model.preprocessed.to_numpy()
    means = pd.DataFrame(values).groupby([VISITS.A, VISITS.B]).mean()
    step = means[0]["a"][["y", "z"]].mean() - means[0]["b"][["y", "z"]].mean()
    assert filled[np.isnan(values[:, 0]), 0].mean() == pytest.approx(means[0]["b", "x"] + step)
    np.testing.assert_allclose(filled[:3, 1], means[1]["a"])
    assert "For 2 variables, a cell or subject" in repr(model)


def test_scaling_uses_observed_values_and_new_samples_are_treated_alike():
    values = with_missing(CELLS, 0.02)
    model = ak.asca(values, "A * B", CELLS, scale="auto", missing="impute")
    seen = np.where(np.isnan(values), np.nan, model.preprocessed)
    np.testing.assert_allclose(np.nanstd(seen, axis=0, ddof=1), 1)
    np.testing.assert_allclose(model.preprocessed.mean(), 0, atol=1e-12)
    whole = ~np.isnan(values).any(axis=1)
    again = (values[whole] - model.preprocessing.center) / model.preprocessing.divisor
    np.testing.assert_allclose(again, seen[whole], atol=1e-12)


def test_refit_fills_anew_and_survives_a_variable_that_it_empties():
    values, rows = with_missing(CELLS, 0.2), np.arange(2, 32)
    values[2:, 0], values[:2, 0] = np.nan, [1, 2]
    refitted = ak.asca(values, "A * B", CELLS, missing="impute").refit(rows)
    direct = ak.asca(values[2:, 1:], "A * B", CELLS[2:], missing="impute")
    np.testing.assert_allclose(refitted.fitted.iloc[:, 1:], direct.fitted)
    assert not refitted.effect("A")[0].any()


def test_complete_data_are_fitted_as_ever():
    values = with_missing(CELLS, 0)
    model = ak.asca(values, "A * B", CELLS, missing="impute")
    assert model.decomposition.missing_mask is None
    assert repr(model) == repr(ak.asca(values, "A * B", CELLS))


def test_the_model_says_what_was_filled():
    values = with_missing(CELLS, 0, 3)
    values[4], values[0, 0] = np.nan, np.nan
    model = pickle.loads(pickle.dumps(ak.asca(values, "A * B", CELLS, missing="impute")))
    assert model.n_imputed == 4
    assert "Imputed 4 missing values" in repr(model)
    assert "Nothing was observed in 1 sample" in repr(model)


def test_errors_name_the_gaps_and_the_cure():
    frame = pd.DataFrame(with_missing(CELLS, 0, 2), columns=["u", "v"]).assign(v=np.nan)
    for missing in ("raise", "impute"):
        with pytest.raises(ValueError, match=r"Every value is missing in 1 variable \('v'\)"):
            ak.asca(frame, "A", CELLS, missing=missing)
    with pytest.raises(ValueError, match=r"2 missing values.*'u'.*missing=\"impute\""):
        ak.asca(frame[["u"]].mask(frame.index.to_numpy()[:, None] < 2), "A", CELLS)


def test_variance_components_are_not_inflated_by_the_fill():
    values = with_missing(VISITS, 0.25, 1500)
    values += np.random.default_rng(1).normal(size=(8, 1500)).repeat(3, axis=0)
    model = ak.asca(values, "A * B + (1|S)", VISITS, missing="impute")
    found = variance_components(model.design, model.decomposition)
    assert [found["S"], found["Residuals"]] == pytest.approx([1500, 1500], rel=0.08)


@pytest.mark.parametrize("ss_type", [1, 3])
def test_the_table_of_many_subjects_is_that_of_the_observed_rows(ss_type):
    rows = [(s % 2, visit, s) for s in range(160) for visit in range(2 + (s % 5 > 0))]
    table = pd.DataFrame(rows, columns=["A", "B", "S"])
    values = with_missing(table, np.array([0.02, 0.35]), 2)
    model = ak.asca(values, "A * B + (1|S)", table, ss_type=ss_type, missing="impute")

    def of_variable(column, terms):
        seen = np.flatnonzero(~np.isnan(column))
        space = model.design.take(seen).space
        codings = (dense(space.codings[term])[space.cell] for term in terms)
        return observed_fit(np.hstack([np.ones((len(seen), 1)), *codings]), column[seen])[1:]

    def left(terms):
        return np.mean([of_variable(column, terms) for column in values.T], axis=0)

    for term, before in model.design.space.adjusted_for.items():
        ss, df = left(before) - left([*before, term])
        assert model.table.loc[term, ["ss", "df"]].tolist() == pytest.approx([2 * ss, df])
