"""A variable that lacks whole subjects, against a complete fit of the rows that it has."""

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.datasets import factorial

VISITS = factorial({"S": 12, "B": 4}).assign(
    A=np.repeat(["a", "b", "c"], 16), x=np.tile([-3.0, -1, 1, 3], 12)
)
PANEL = factorial({"S": 6, "A": 4}, replicates=2)
PLOTS = factorial({"S": 8, "B": 3}, replicates=2).assign(A=np.repeat(["a", "b"], 24))


def lacking(table, units, rate=0.05):
    """Return variables of which each lacks one or two levels of `units`, and some values."""
    rng, level = np.random.default_rng(0), table.groupby(units, observed=True).ngroup().to_numpy()
    values = rng.normal(size=(len(table), 6)) + 3 * (table[["A"]] == table["A"][0]).to_numpy()
    for j, column in enumerate(values.T):
        column[np.isin(level, rng.choice(level.max() + 1, 1 + j % 2, replace=False))] = np.nan
    return np.where(rng.random(values.shape) < rate, np.nan, values)


def assert_sums_of_complete_fits(values, formula, table, **options):
    model = ak.asca(values, formula, table, missing="impute", **options)
    own = [
        ak.asca(column[seen, None], formula, table[seen].reset_index(), **options).table
        for column, seen in zip(values.T, ~np.isnan(values.T), strict=True)
    ]
    expected = sum(part[["ss", "df"]] for part in own) / [1, len(own)]
    pd.testing.assert_frame_equal(model.table[["ss", "df"]], expected)
    np.testing.assert_allclose(ak.anova(model).ss.sum(), expected["ss"].iloc[:-1])


@pytest.mark.parametrize("ss_type", [1, 2, 3])
@pytest.mark.parametrize(
    ("table", "formula", "units"),
    [
        (VISITS, "A * B + (1|S)", "S"),
        (VISITS.drop(index=[1, 2, 7, 30]).reset_index(), "A * B + (1|S)", "S"),
        (PANEL, "A + (1|S) + (1|S:A)", "S"),
        (PANEL, "A + (1|S) + (1|S:A)", ["S", "A"]),
        (PLOTS, "A + (1|S) + (1|S:B)", "S"),
        (PLOTS, "A + (1|S) + (1|S:B)", ["S", "B"]),
    ],
)
def test_sums_of_squares_are_those_of_the_observed_levels(table, formula, units, ss_type):
    assert_sums_of_complete_fits(lacking(table, units), formula, table, ss_type=ss_type)


def test_a_subject_seen_once_has_no_slope_but_leaves_the_mean_slope():
    values = np.random.default_rng(0).normal(size=(48, 2)) + VISITS[["x"]].to_numpy()
    # What is lost is symmetric in x, so that both fits centre it alike.
    values[[0, 1, 2, 45, 46, 47]] = values[20:24, 1] = np.nan
    assert_sums_of_complete_fits(values, "A * x + (1|S) + S:x", VISITS, covariates=["x"])
