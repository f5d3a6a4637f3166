"""Curves along a covariate are the model's own predictions."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import patsy
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from scipy import stats

import ascakit as ak
from ascakit.design.covariates import covariates_of
from ascakit.methods.time_courses import mean_curves
from figure_checks import assert_legible, legend_texts

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "g": np.repeat(["b", "a"], [25, 35]),
        "s": np.repeat([f"s{i}" for i in range(12)], 5),
        "h": RNG.choice(["u", "v", "w"], 60),
        "x": RNG.uniform(1, 30, 60),
        "z": RNG.normal(5, 1, 60),
    }
)
Y = RNG.normal(size=(60, 4)) + np.sin(TABLE[["x"]].to_numpy() / 5) * [3, 1, 0, -2]
Y += 2 * RNG.normal(size=(12, 4)).repeat(5, axis=0)
# Each basis, and the same span in patsy's words.
BASES = {
    "x": "x",
    "cr(x, df=4)": "cr(x, df=3, constraints='center')",
    "bs(x, df=5)": "bs(x, df=5)",
    "poly(x, 3)": "(x + I(x**2) + I(x**3))",
    "(x + I(x**2))": "(x + I(x**2))",
    "(x + I(x**3))": f"(x + I((x - {TABLE['x'].mean()})**3))",
    "np.log(x)": "np.log(x)",
}


def curves(ax):
    return next(c for c in ax.collections if isinstance(c, LineCollection)).get_segments()


def new_rows(X, group, x):
    """Rows of a patsy matrix, averaged over h and with z at its mean."""
    tables = (pd.DataFrame({"g": group, "x": x, "h": h, "z": TABLE["z"].mean()}) for h in "uvw")
    return np.mean([patsy.dmatrix(X.design_info, table) for table in tables], axis=0)


@pytest.mark.parametrize("basis", BASES)
def test_a_profile_is_the_least_squares_prediction_on_the_loadings(basis):
    model = ak.asca(Y, f"g * {basis}", TABLE)
    sca = model.sca(" + ".join(model.design.terms))
    X = patsy.dmatrix(f"g * {BASES[basis]}", TABLE)
    coefficients = np.linalg.lstsq(X, Y, rcond=None)[0]
    origin = model.coefficients.iloc[0].to_numpy()
    ax = ak.viz.score_profile(sca)
    paths = curves(ak.viz.trajectories(sca))
    for group, curve, path in zip("ab", curves(ax), paths, strict=True):
        x, own = curve[:, 0], TABLE["x"][TABLE["g"] == group]
        expected = (new_rows(X, group, x) @ coefficients - origin) @ sca.loadings.to_numpy()
        np.testing.assert_allclose(curve[:, 1], expected[:, 0], atol=1e-8)
        np.testing.assert_allclose(path, expected[:, :2], atol=1e-8)
        assert (x[0], x[-1]) == (own.min(), own.max())
        assert np.diff(x).max() < 0.4
    assert ax.get_xlabel() == "x"
    assert legend_texts(ax) == ["g", "a", "b", "Sample"]
    assert_legible(ax)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("ss_type", [1, 3])
def test_mean_curves_and_their_bands_are_those_of_a_plain_regression(basis, ss_type):
    values = Y.copy()
    values[[3, 40], 1] = np.nan
    formula = "z + h * {0} + g * {0}"
    model = ak.asca(values, formula.format(basis), TABLE, missing="impute", ss_type=ss_type)
    X = patsy.dmatrix(formula.format(BASES[basis]), TABLE)
    (covariate,) = covariates_of(model.design, [n for n in model.design.variables if n != "z"])
    for column in (0, 1):
        seen = ~np.isnan(values[:, column])
        inverse, df = np.linalg.pinv(X[seen]), seen.sum() - X.shape[1]
        b = inverse @ values[seen, column]
        sd = np.linalg.norm(values[seen, column] - X[seen] @ b) / np.sqrt(df)
        table = mean_curves(model, ["g"], covariate, column, confidence=0.9).reset_index()
        rows = new_rows(X, table["g"].astype(str), table["x"])
        margin = stats.t.ppf(0.95, df) * sd * np.linalg.norm(rows @ inverse, axis=1)
        np.testing.assert_allclose(table["mean"], rows @ b, atol=1e-7)
        np.testing.assert_allclose(table["high"], rows @ b + margin, atol=1e-7)


@pytest.mark.parametrize("random", ["(1|s)", "(x|s)"])
def test_a_mixed_model_draws_its_generalised_least_squares_curve(random):
    model = ak.rm_asca(Y, f"g * bs(x, df=4) + {random}", TABLE)
    X = patsy.dmatrix("g * bs(x, df=4)", TABLE)
    fixed = " + ".join(name for name in model.design.terms if name != "s")
    fit = (model.fitted - model.effect("s")).to_numpy()
    coefficients = np.linalg.lstsq(X, fit, rcond=None)[0]
    sca, origin = model.sca(fixed), fit[0] - model.effect(fixed).iloc[0].to_numpy()
    means = ak.viz.interaction(model, "g:bs(x, df=4)", 0)
    for group, mean, score in zip(
        "ab", curves(means), curves(ak.viz.score_profile(sca)), strict=True
    ):
        expected = new_rows(X, group, mean[:, 0]) @ coefficients[:, 0]
        np.testing.assert_allclose(mean[:, 1], expected, atol=1e-6)
        expected = (new_rows(X, group, score[:, 0]) @ coefficients - origin) @ sca.loadings["PC1"]
        np.testing.assert_allclose(score[:, 1], expected, atol=1e-8)
    assert means.get_xlabel() == "x"
    assert legend_texts(means)[-1] == "95% pointwise band"


def test_least_squares_with_subjects_counts_each_subject_equally():
    model = ak.asca(Y[2:], "g * poly(x, 2) + (1|s)", TABLE[2:].reset_index(drop=True))
    table = TABLE[2:]
    X = patsy.dmatrix("0 + s + g:x + g:I(x**2)", table)
    b = np.linalg.lstsq(X, Y[2:, 0], rcond=None)[0]
    for group, curve in zip(
        "ab", curves(ak.viz.interaction(model, "g:poly(x, 2)", 0)), strict=True
    ):
        subjects = table["s"][table["g"] == group].unique()
        tables = (pd.DataFrame({"s": s, "g": group, "x": curve[:, 0]}) for s in subjects)
        expected = np.mean([patsy.dmatrix(X.design_info, t) @ b for t in tables], axis=0)
        np.testing.assert_allclose(curve[:, 1], expected, atol=1e-8)


@pytest.mark.parametrize("basis", ["cr(x, df=4)", "poly(x, 3)"])
def test_a_refit_keeps_the_knots_of_its_model(basis):
    model = ak.asca(Y, basis, TABLE).refit(np.arange(30))
    X = patsy.dmatrix(BASES[basis], TABLE)
    (curve,) = curves(ak.viz.interaction(model, basis, 0))
    b = np.linalg.lstsq(X[:30], Y[:30, 0], rcond=None)[0]
    np.testing.assert_allclose(curve[:, 1], new_rows(X, "a", curve[:, 0]) @ b, atol=1e-8)


def test_a_bootstrap_band_passes_through_its_intervals():
    model = ak.asca(Y, "cr(x, df=4)", TABLE.assign(x=np.tile([0.0, 1, 3, 7, 10], 12)))
    result = ak.bootstrap(model, "cr(x, df=4)", 1, n_resamples=20, rng=0)
    ax = ak.viz.score_profile(result)
    (band,) = (c.get_paths()[0].vertices for c in ax.collections if isinstance(c, PolyCollection))
    for row, x in [(0, 0), (4, 10)]:
        ends = band[band[:, 0] == x, 1]
        expected = result.scores_low.iloc[row, 0], result.scores_high.iloc[row, 0]
        assert (ends.min(), ends.max()) == pytest.approx(expected)
    assert len(curves(ax)[0]) > 50


def test_an_expression_can_be_asked_for_as_the_axis():
    sca = ak.asca(Y, "np.log(x)", TABLE).sca("np.log(x)")
    (curve,) = curves(ak.viz.score_profile(sca, "np.log(x)"))
    np.testing.assert_allclose(curve[:, 0], np.sort(np.log(TABLE["x"])))


def test_scores_that_lie_on_no_curve_are_joined_at_the_samples():
    sca = ak.asca(Y, "z + poly(x, 2)", TABLE, ss_type=1).sca("poly(x, 2)")
    (curve,) = curves(ak.viz.score_profile(sca))
    expected = np.column_stack([TABLE["x"], sca.scores["PC1"]])[TABLE["x"].argsort()]
    np.testing.assert_allclose(curve, expected)


@pytest.mark.parametrize(
    ("formula", "term", "along", "message"),
    [
        ("x + z + I(x * z)", "x", None, "cannot be held fixed"),
        ("g * x", "g:x", "g", "must be a covariate"),
        ("I(x.rank())", "I(x.rank())", None, "between the samples"),
    ],
)
def test_a_curve_that_is_not_defined_is_refused(formula, term, along, message):
    with pytest.raises(ValueError, match=message):
        ak.viz.interaction(ak.asca(Y, formula, TABLE), term, 0, along=along)
    assert not plt.get_fignums()


def test_weighted_coding_averages_over_the_other_levels_by_their_sizes():
    model = ak.asca(Y, "g * h * x + g * z", TABLE, coding="weighted")
    X = patsy.dmatrix("g * h * x + g * z", TABLE)
    b = np.linalg.lstsq(X, Y[:, 0], rcond=None)[0]
    x, drawn = curves(ak.viz.interaction(model, "g:x", 0))[0].T
    table = pd.DataFrame({"g": "a", "x": x, "z": TABLE["z"].mean()})
    shares = TABLE["h"].value_counts(normalize=True).items()
    expected = sum(w * (patsy.dmatrix(X.design_info, table.assign(h=h)) @ b) for h, w in shares)
    np.testing.assert_allclose(drawn, expected, atol=1e-8)


@pytest.mark.parametrize("term", ["g", "g:x"])
@pytest.mark.parametrize("fit", [ak.rm_asca, ak.limm_pca])
def test_data_units_undo_a_logarithm_and_the_scaling(fit, term):
    model = fit(np.exp(Y), "g * x + (1|s)", TABLE, preprocess="log", scale="auto")
    ax = ak.viz.interaction(model, term, 1, units="data")
    plain = curves(ak.viz.interaction(ak.rm_asca(Y, "g * x + (1|s)", TABLE), term, 1))
    np.testing.assert_allclose(np.log(curves(ax)[0][:, 1]), plain[0][:, 1], atol=1e-5)
    assert ax.get_ylabel() == "Mean in the data's units"
