"""Compare fitted models with the values of a `reference_cases.Case`."""

import numpy as np
import pytest
from scipy import stats

TOLERANCE = 1e-8
SS_KEYS = {1: "type1", 2: "type2", 3: "type3", "simultaneous": "simultaneous"}


def assert_column(table, column, expected):
    """Check a column of a table against ``{row: number}``, to a relative tolerance."""
    actual = {row: table.loc[row, column] for row in expected}
    assert actual == pytest.approx(expected, rel=TOLERANCE, abs=0), column


def assert_terms(table, values, ss_type):
    terms = values["terms"]
    if ss_type == 1:
        terms = sorted(terms, key=lambda term: term.count(":"))
    assert list(table.index) == [*terms, "Residuals", "Total"]


def assert_residuals(table, values):
    assert_column(table, "ss", {"Residuals": values["residual_ss"]})
    assert_column(table, "df", {"Residuals": values["residual_df"]})


def assert_fixed_table(case, ss_type):
    """Check the whole table of a model without random terms."""
    values = case.values
    ss, df = values[SS_KEYS[ss_type]], values["df"]
    table = case.fit(ss_type=ss_type).table
    assert_terms(table, values, ss_type)
    assert_column(table, "df", df | {"Total": values["n_samples"] - 1})
    assert_column(table, "ss", ss | {"Total": values["total_ss"]})
    assert_residuals(table, values)
    assert_column(table, "percent", {term: 100 * ss[term] / values["total_ss"] for term in ss})
    error_ms = values["residual_ss"] / values["residual_df"]
    assert_column(table, "f", {term: ss[term] / df[term] / error_ms for term in ss})


def assert_split_plot_table(case, ss_type):
    """Check the table of a balanced model with random terms, error terms included."""
    values = case.values
    table = case.fit(ss_type=ss_type).table
    assert_terms(table, values, ss_type)
    for column in ("df", "ss", "ms", "f"):
        assert_column(table, column, values[column])
    assert_residuals(table, values)
    for term, p_value in values["p_value"].items():
        row = table.loc[term]
        assert row["error_term"] == values["error_term"][term]
        tail = stats.f.sf(row["f"], row["df"], table.loc[row["error_term"], "df"])
        assert tail == pytest.approx(p_value, rel=TOLERANCE, abs=0)


def assert_components(model, term, ratios, loadings):
    """Check a term's leading explained-variance ratios, and its leading loadings up to sign."""
    sca = model.sca(term, n_components=len(ratios))
    np.testing.assert_allclose(sca.explained_variance_ratio, ratios, rtol=TOLERANCE, err_msg=term)
    for number, expected in enumerate(loadings, start=1):
        actual = sca.loadings[f"PC{number}"].to_numpy()
        aligned = actual * np.sign(actual @ expected)
        np.testing.assert_allclose(aligned, expected, rtol=0, atol=TOLERANCE, err_msg=term)
