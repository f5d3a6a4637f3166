import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit.factorize.variances import moment_estimates
from reference_cases import reference_case

pytestmark = pytest.mark.filterwarnings("error")
SPLIT_PLOT = "variety * nitrogen + (1|block/variety)"


def factorial(n=40, p=6, seed=0):
    rng = np.random.default_rng(seed)
    cell = np.r_[np.arange(24) % 6, rng.integers(4, size=n - 24)]
    design = pd.DataFrame({"A": cell % 3, "B": cell // 3, "x": rng.normal(size=n)})
    return rng.normal(size=(n, p)) + cell[:, None] % 3, design


def repeated(p=5):
    rng = np.random.default_rng(1)
    subject, time = np.divmod(np.arange(36), 3)
    design = pd.DataFrame({"group": subject % 2, "time": time, "subject": subject})
    return rng.normal(size=(36, p)) + rng.normal(size=(12, p))[subject], design


@pytest.fixture(scope="module")
def oats():
    data = ak.datasets.load_oats()
    return ak.anova(ak.asca(data.responses, SPLIT_PLOT, data.design))


def test_oats_table_and_variance_components_match_r():
    case = reference_case("oats_split_plot")
    result = ak.anova(case.fit())
    table = result.table("yield")
    for column in ("df", "ss", "ms", "f", "p_value"):
        assert dict(table[column].iloc[:-1]) == pytest.approx(case.values[column], rel=1e-9, abs=0)
    assert dict(table["error_term"].iloc[:-1]) == case.values["error_term"]
    found = dict(result.variance_components["yield"])
    assert found == pytest.approx(case.values["variance_components"], rel=1e-5)


def test_listeria_table_matches_r():
    case = reference_case("ss_listeria")
    table, ss = ak.anova(case.fit()).table(), case.values["type3"]
    assert dict(table["ss"]) == pytest.approx(ss | {"Residuals": case.values["residual_ss"]})
    f = np.array([*ss.values()]) / (case.values["residual_ss"] / 8)
    np.testing.assert_allclose(table["p_value"].iloc[:3], stats.f.sf(f, 1, 8))


@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_unbalanced_split_plot_agrees_with_the_models_own_table(ss_type):
    data = ak.datasets.load_oats()
    model = ak.asca(data.responses, SPLIT_PLOT, data.design, ss_type=ss_type)
    model = model.refit(np.delete(np.arange(72), [0, 5, 6, 30, 41, 70]))
    result = ak.anova(model)
    np.testing.assert_allclose(result.f.iloc[0], model.table["f"].dropna())
    np.testing.assert_allclose(result.error_df.iloc[0], model.error_df)
    assert [*result.table()["error_term"]] == [*model.table["error_term"].iloc[:-1]]
    expected = np.array([*moment_estimates(model.design, model.decomposition).values()])
    np.testing.assert_allclose(result.variance_components, expected)


@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_gaps_give_least_squares_on_the_observed_rows(ss_type):
    y, design = factorial()
    y[:, 1:][np.random.default_rng(3).random((40, 5)) < 0.2] = np.nan
    y[(design["A"] == 0) & (design["B"] == 0), 2] = np.nan if ss_type != 3 else 1.0
    model = ak.asca(y, "x + A * B", design, ss_type=ss_type, missing="impute")
    result = ak.anova(model)

    def fit(terms, j):
        seen = ~np.isnan(y[:, j])
        x = np.hstack([np.ones((40, 1)), *(model.design.matrix(t) for t in terms)])[seen]
        solution, _, rank, _ = np.linalg.lstsq(x, y[seen, j], rcond=1e-9)
        return np.square(y[seen, j] - x @ solution).sum(), seen.sum() - rank

    for j in range(6):
        error, error_df = fit(model.design.terms, j)
        for term, before in model.design.space.adjusted_for.items():
            ss, df = np.subtract(fit(before, j), fit([*before, term], j))
            expected = stats.f.sf(ss / df / (error / error_df), df, error_df)
            assert result.p_value.loc[j, term] == pytest.approx(expected, rel=1e-8)


def test_gaps_in_repeated_measures_equal_a_fit_of_the_observed_rows():
    y, design = repeated()
    y[[1, 5, 20], 1] = y[[0, 1, 2, 7], 2] = y[[3, 4, 5], 3] = np.nan
    formula = "group * time + (1|subject)"
    result = ak.anova(ak.asca(y, formula, design, missing="impute"), None)
    for j in range(5):
        seen = ~np.isnan(y[:, j])
        alone = ak.anova(ak.asca(y[seen, j], formula, design[seen]), None)
        pd.testing.assert_frame_equal(result.table(j), alone.table())
        np.testing.assert_allclose(result.variance_components[j], alone.variance_components[0])
        both = (found.contrast("group", [1, -1]) for found in (result, alone))
        np.testing.assert_allclose(next(both).iloc[j], next(both).iloc[0])


def test_simultaneous_sums_of_squares_are_tested_as_type_three():
    y, design = factorial()
    one, other = (ak.anova(ak.asca(y, "A * B", design, ss_type=t)) for t in (3, "simultaneous"))
    pd.testing.assert_frame_equal(one.f, other.f)


@pytest.mark.parametrize("scale", [None, "auto"])
def test_constant_and_noiseless_variables(scale):
    y, design = factorial()
    y[:, 0], y[:, 1] = 0.1, 0.3 * design["A"]
    result = ak.anova(ak.asca(y, "A * B", design, scale=scale))
    assert result.p_adjusted.loc[0].tolist() == [1, 1, 1]
    assert result.p_value.loc[1].tolist() == [0, 1, 1]
    assert result.contrast("B", [1, -1])["p_value"].tolist()[:2] == [1, 1]


def test_split_plot_contrasts_take_the_textbook_errors(oats):
    ms = oats.table()["ms"]
    whole, sub = ms["block:variety"], ms["Residuals"]
    mixed = whole / 4 + 3 * sub / 4
    first, second = ("Victory", "0.0cwt"), ("Marvellous", "0.0cwt")
    for term, weights, variance, df in [
        ("variety", [1, -0.5, -0.5], 1.5 * whole / 24, 10),
        ("nitrogen", [-3, -1, 1, 3], 20 * sub / 18, 45),
        ("variety:nitrogen", {first: 1, ("Victory", "0.2cwt"): -1}, sub / 3, 45),
        (
            "variety:nitrogen",
            {first: 1, second: -1},
            mixed / 3,
            mixed**2 / ((whole / 4) ** 2 / 10 + (3 * sub / 4) ** 2 / 45),
        ),
    ]:
        row = oats.contrast(term, weights).iloc[0]
        assert (row["standard_error"] ** 2, row["df"]) == pytest.approx((variance, df))
        expected = stats.t.interval(0.95, df, row["estimate"], np.sqrt(variance))
        assert (row["low"], row["high"]) == pytest.approx(expected)


def test_adjustment_runs_over_variables_and_the_result_pickles():
    y, design = factorial()
    result = pickle.loads(pickle.dumps(ak.anova(ak.asca(y, "A * B", design))))
    np.testing.assert_allclose(result.p_adjusted, stats.false_discovery_control(result.p_value))
    assert "Benjamini" in repr(result)
    with pytest.raises(ValueError, match="Name one of the 6 variables"):
        result.table()


def test_bad_input_names_the_cause(oats):
    for term, weights, message in [
        ("variety", [1, 1, -1], "add up to zero"),
        ("variety", [1, -1], "each of the 3 levels"),
        ("variety", {"Victry": 1}, "Did you mean 'Victory'"),
        ("block", [1, -1], "is random"),
    ]:
        with pytest.raises(ValueError, match=message):
            oats.contrast(term, weights)
    y, design = factorial()
    with pytest.raises(ValueError, match="No error degrees of freedom"):
        ak.anova(ak.asca(y[:6], "A * B", design[:6]))
    with pytest.raises(ValueError, match="adjust='bh'"):
        ak.anova(ak.asca(y, "A", design), "bh")


def test_a_contrast_says_when_its_units_are_not_those_of_top():
    values, design = np.exp(np.sin(np.arange(24.0))).reshape(8, 3), {"g": [*"ab"] * 4}
    logged, plain = (ak.anova(ak.asca(values, "g", design, preprocess=s)) for s in ("log", ()))
    assert "preprocessed values" in repr(logged.contrast("g", [1, -1]))
    assert "preprocessed values" not in repr(logged.contrast("g", [1, -1], units="data"))
    assert "preprocessed values" not in repr(plain.contrast("g", [1, -1]))
