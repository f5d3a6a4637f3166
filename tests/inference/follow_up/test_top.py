"""Estimates in the data's own units, and shares of variance."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit.preprocess import BoxCox, Log
from small_models import assert_close, factorial

TABLE = factorial([3, 5, 4, 2, 6, 4], A=3, B=2)
RNG = np.random.default_rng(0)
TABLE["x"] = 10 + 3 * RNG.normal(size=len(TABLE))
VALUES = pd.DataFrame(np.exp(RNG.normal(size=(len(TABLE), 5))) * [1, 10, 100, 5, 2])


def top(formula, term, values=VALUES, **options):
    return ak.anova(ak.asca(values, formula, TABLE, **options)).top(term).sort_index()


@pytest.mark.parametrize("scale", [None, "auto", "pareto"])
def test_two_groups_get_students_interval_whatever_the_scaling(scale):
    groups = [VALUES[TABLE["B"] == level] for level in ("b1", "b0")]
    for steps, given in ((), groups), ("log", map(np.log2, groups)):
        table, t = top("B", "B", preprocess=steps, scale=scale), stats.ttest_ind(*given)
        assert_close(table[["low", "high"]].T, t.confidence_interval())
        assert_close(table["p_value"], t.pvalue)
        assert set(table["comparison"]) == {"b1 - b0"}
        assert set(table["measure"]) == {"log2 fold change" if steps else "difference"}


def test_each_variable_has_the_measure_of_its_own_last_step():
    steps = ["pqn", Log(variables=[0, 1]), BoxCox(variables=[1])]
    measures = top("B", "B", preprocess=steps)["measure"]
    assert measures[0] == "log2 fold change"
    assert "Box-Cox" in measures[1]
    assert "quotients" in measures[2]


def test_rows_are_in_order_of_evidence_and_can_be_cut():
    result = ak.anova(ak.asca(VALUES, "A * B", TABLE))
    assert result.top("A").index.tolist() == result.p_value["A"].sort_values().index.tolist()
    pd.testing.assert_frame_equal(result.top("A", 2), result.top("A").head(2))


def test_several_levels_show_their_largest_difference_from_the_reference():
    result = ak.anova(ak.asca(VALUES, "A", TABLE, coding="reference", reference="a1"))
    means = VALUES.groupby(TABLE["A"]).mean()
    differences = means - means.loc["a1"]
    for variable, row in result.top("A").iterrows():
        level = differences[variable].abs().idxmax()
        assert row["comparison"] == f"{level} - a1"
        simultaneous = result.contrast("A", {level: 1, "a1": -1}, confidence=0.975).loc[variable]
        assert row["estimate"] == pytest.approx(differences.loc[level, variable])
        assert row["high"] == pytest.approx(simultaneous["high"])


@pytest.mark.parametrize(
    ("formula", "name"), [("A * B", "({} - a0) x (b1 - b0)"), ("A/B", "({}) x (b1 - b0)")]
)
def test_interactions_and_nested_terms(formula, name):
    means = VALUES.groupby([TABLE["B"], TABLE["A"]]).mean()
    expected = means.loc["b1"] - means.loc["b0"]
    expected -= expected.loc["a0"] * (formula == "A * B")
    table = top(formula, "A:B", fixed="B")
    assert table["comparison"].tolist() == [name.format(a) for a in expected.abs().idxmax()]
    assert_close(table["estimate"].abs(), expected.abs().max())


@pytest.mark.parametrize("options", [{}, {"coding": "reference"}, {"scale": "auto"}])
def test_slopes_are_per_unit_of_the_covariate(options):
    b0, b1 = (np.polyfit(rows["x"], VALUES.loc[rows.index], 1)[0] for _, rows in TABLE.groupby("B"))
    for term, expected in ("x", (b0 + b1) / 2), ("B:x", b1 - b0):
        table = top("B * x", term, **options)
        assert_close(table["estimate"], expected)
        t = table["estimate"] / (table["high"] - table["estimate"]) * stats.t.isf(0.025, 20)
        assert_close(t**2, table["f"])


def test_a_slope_of_a_mixed_model_agrees_with_its_test():
    table = TABLE.assign(S=np.arange(24) // 3)
    model = ak.rm_asca(VALUES, "B * x + (1|S)", table, preprocess="log")
    result = ak.anova(model)
    slopes = result.top("x").sort_index()
    assert_close(slopes["estimate"], model.coefficients.loc["x"] / np.log(2))
    quantile = stats.t.isf(0.025, result.error_df["x"])
    assert_close(
        (slopes["estimate"] / (slopes["high"] - slopes["estimate"]) * quantile) ** 2, slopes["f"]
    )


def test_a_spline_has_a_test_and_no_estimate():
    table = top("poly(x, 2)", "poly(x, 2)")
    assert table["estimate"].isna().all()
    assert table["p_value"].notna().all()


def test_a_contrast_within_levels_is_the_contrast_of_their_cells():
    result = ak.anova(ak.asca(VALUES, "A * B", TABLE))
    table = result.contrast("B", [1, -1], by="A")
    assert table.index.names[0] == "A"
    for a in ("a0", "a1", "a2"):
        assert_close(table.loc[a], result.contrast("A:B", {(a, "b0"): 1, (a, "b1"): -1}))
    with pytest.raises(ValueError, match="one contrast at a time"):
        result.contrast("A", [[1, -1, 0], [0, 1, -1]])


def test_a_trend_is_the_slope_over_the_levels_own_numbers():
    table = TABLE.assign(A=TABLE["A"].map({"a0": "day 1", "a1": "day 2", "a2": "day 10"}))
    result, means = ak.anova(ak.asca(VALUES, "A", table)), VALUES.groupby(TABLE["A"]).mean()
    for degree, kind in enumerate(["linear", "quadratic"], 1):
        assert_close(
            result.contrast("A", kind)["estimate"], np.polyfit([1, 2, 10], means, degree)[0]
        )


@pytest.mark.parametrize("scale", [None, "auto"])
@pytest.mark.parametrize(
    ("steps", "mean"),
    [
        ((), np.mean),
        ("log", stats.gmean),
        (Log(offset=2), lambda y: stats.gmean(y + 2) - 2),
        ("sqrt", lambda y: stats.pmean(y, 0.5)),
    ],
)
def test_means_in_the_datas_units(steps, mean, scale):
    model = ak.asca(VALUES, "A", TABLE, preprocess=steps, scale=scale)
    expected = VALUES.groupby(TABLE["A"]).agg(lambda y: mean(y.to_numpy()))
    assert_close(model.marginal_means("A", units="data"), expected)
    assert_close(ak.mean_intervals(model, "A", 2, units="data")["mean"], expected[2])


def test_box_cox_means_are_power_means():
    model = ak.asca(VALUES, "A", TABLE, preprocess="boxcox", scale="auto")
    power = float(model.preprocessing.steps[0][1].lambdas[1])
    expected = VALUES[1].groupby(TABLE["A"]).agg(lambda y: stats.pmean(y, power))
    assert_close(model.marginal_means("A", units="data")[1], expected)


def test_intervals_are_transformed_back_and_a_step_that_stays_is_named():
    model = ak.asca(VALUES, "A", TABLE, preprocess=["pqn", "log"])
    logs, own = (ak.mean_intervals(model, "A", 0, units=u) for u in ("preprocessed", "data"))
    assert_close(own[["mean", "low", "high"]], np.exp(logs[["mean", "low", "high"]]))
    assert_close(own["standard_error"], own["mean"] * logs["standard_error"], 1e-6)
    assert own.attrs["note"] == "The values are still normalised by probabilistic quotients."
    ranked = ak.asca(VALUES, "A", TABLE, preprocess=["log", "rank"])
    assert_close(ranked.marginal_means("A", units="data"), ranked.marginal_means("A"))


@pytest.mark.parametrize("fit", [ak.asca, ak.rm_asca])
def test_variance_shares_of_a_split_plot(fit):
    oats = ak.datasets.load_oats()
    model = fit(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    # The fixed terms' published sums of squares over n - 1, and lme4's variance components.
    variances = np.array([1786.36 / 71, 20020.5 / 71, 321.75 / 71, 214.477, 106.062, 177.083])
    assert_close(ak.anova(model).variance_shares.loc["yield"], variances / variances.sum(), 1e-4)


def test_variance_shares_follow_the_fitted_effects_under_imbalance():
    model = ak.asca(VALUES.assign(flat=1.0), "A * B + x", TABLE)
    shares = ak.anova(model).variance_shares
    variances = {name: model.effect(name).var() for name in model.design.terms}
    variances = pd.DataFrame(variances | {"Residuals": (model.residuals**2).sum() / 17})[:5]
    assert_close(shares[:5], variances.div(variances.sum(axis=1), axis=0))
    assert shares.loc["flat"].isna().all()


@pytest.mark.parametrize("ss_type", [1, 2])
@pytest.mark.parametrize("term", ["B", "x"])
def test_an_estimate_is_adjusted_for_the_same_terms_as_its_test(term, ss_type):
    table = top("B * A + x", term, ss_type=ss_type)
    t = table["estimate"] / (table["high"] - table["estimate"]) * stats.t.isf(0.025, 17)
    assert_close(t**2, table["f"])


def test_a_variable_that_lacks_the_first_level_is_compared_with_the_next():
    values = VALUES.copy()
    values.loc[TABLE["A"] == "a0", 0] = values.loc[TABLE["A"] != "a2", 1] = np.nan
    result = ak.anova(ak.asca(values, "A", TABLE, missing="impute"))
    row, means = result.top("A").loc[0], values[0].groupby(TABLE["A"]).mean()
    assert (row["comparison"], row["estimate"]) == (
        "a2 - a1",
        pytest.approx(means["a2"] - means["a1"]),
    )
    assert result.variance_shares.loc[1].isna().all()


@pytest.mark.parametrize("fit", [ak.asca, ak.rm_asca])
def test_variance_shares_do_not_depend_on_the_coding(fit):
    table = TABLE.assign(S=np.arange(24) // 3)
    shares = (
        ak.anova(fit(VALUES, "B * x + (1|S)", table, coding=coding)).variance_shares
        for coding in ("sum", "reference")
    )
    assert_close(*shares, 1e-6)


def test_the_logarithm_of_a_square_root_is_no_fold_change():
    assert set(top("B", "B", preprocess=["sqrt", "log"])["measure"]) == {
        "difference, log-transformed"
    }


@pytest.mark.parametrize("levels", [["day-1", "day-2", "day-8"], [".5", ".25", ".125"]])
def test_an_ambiguous_number_gives_no_trend(levels):
    table = TABLE.replace({"A": dict(zip(["a0", "a1", "a2"], levels, strict=True))})
    with pytest.raises(ValueError, match="ambiguous"):
        ak.anova(ak.asca(VALUES, "C(A)", table)).contrast("A", "linear")
