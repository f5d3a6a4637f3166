"""Weights, against plain weighted regressions, and voom against limma."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit.factorize.voom import lowess
from small_models import assert_close, factorial

TABLE = factorial([3, 5, 4, 3, 6, 4], A=3, B=2)
RNG = np.random.default_rng(0)
TABLE["x"] = RNG.normal(size=len(TABLE))
VALUES = RNG.normal(size=(len(TABLE), 4)) + 10
WEIGHTS = {
    "samples": np.exp(RNG.normal(size=len(TABLE))),
    "values": np.exp(RNG.normal(size=VALUES.shape)) * [1e-12, 1, 50, 1e9],
    "zeros": np.exp(RNG.normal(size=VALUES.shape)) * (np.arange(100).reshape(25, 4) % 13 > 0),
}
FORMULA, DRAWS = "A * B + x", {"n_permutations": 199, "rng": 0}
# A deterministic table of 6 samples and 40 genes, of which 8 are four times as high in a1.
GENE, SAMPLE = np.meshgrid(np.arange(1, 41), np.arange(1, 7))
COUNTS = np.floor(
    (GENE * GENE * 7)
    % 97
    * (SAMPLE + 2)
    * (1 + (GENE <= 8) * (SAMPLE > 3) * 3)
    * (1 + (GENE * SAMPLE * 13) % 11 / 10)
    / 5
)


def by_value(weights):
    return np.broadcast_to(weights.reshape(len(TABLE), -1), VALUES.shape)


def regressions(design, terms, weights):
    """Return each variable's coefficients and weighted residual SS."""
    X = np.hstack([np.ones((len(TABLE), 1)), *(design.matrix(term) for term in terms)])
    roots = np.sqrt(by_value(weights)).T
    fits = [np.linalg.lstsq(X * r[:, None], y * r) for r, y in zip(roots, VALUES.T, strict=True)]
    return np.array([fit[0] for fit in fits]).T, np.array([fit[1][0] for fit in fits])


@pytest.mark.parametrize("ss_type", [1, 2, 3])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_fits_tables_and_f_tests_are_those_of_weighted_regressions(kind, ss_type):
    weights = WEIGHTS[kind]
    model = ak.asca(VALUES, FORMULA, TABLE, weights=weights, ss_type=ss_type)
    design, tests = model.design, ak.anova(model)
    coefficients, rss = regressions(design, design.terms, weights)
    df = np.count_nonzero(by_value(weights), axis=0) - 7
    assert_close(model.coefficients, coefficients)
    assert_close(model.fitted, design.matrix() @ coefficients)
    assert model.ss["Residuals"] == pytest.approx(rss.sum())
    assert model.table.loc["Total", "ss"] == pytest.approx(
        regressions(design, [], weights)[1].sum()
    )
    for term, before in design.space.adjusted_for.items():
        ss = (
            regressions(design, before, weights)[1]
            - regressions(design, [*before, term], weights)[1]
        )
        f = ss / design.df[term] / (rss / df)
        assert model.ss[term] == pytest.approx(ss.sum())
        np.testing.assert_allclose(tests.p_value[term], stats.f.sf(f, design.df[term], df), 1e-7)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_means_intervals_and_contrasts_are_weighted(kind):
    model, weights = ak.asca(VALUES, "A", TABLE, weights=WEIGHTS[kind]), by_value(WEIGHTS[kind])
    totals, sums = (pd.DataFrame(v).groupby(TABLE["A"]).sum() for v in (weights, weights * VALUES))
    means, variances = sums / totals, ak.anova(model).variance_components.loc["Residuals"]
    assert_close(model.marginal_means("A"), means)
    assert_close(ak.mean_intervals(model, "A", 2)["standard_error"] ** 2, variances[2] / totals[2])
    ss = (means.iloc[0] - means.iloc[1]) ** 2 / (1 / totals[:2]).sum()
    assert_close(ak.anova(model).contrast("A", [1, -1, 0])["t"] ** 2, ss / variances)
    assert ak.contrast_test(model, "A", [1, -1, 0], **DRAWS).table["ss"].item() == pytest.approx(
        ss.sum()
    )
    percent = ak.set_test(model, "A", {"all": range(4)}, **DRAWS).table["percent"].item()
    assert percent == pytest.approx(model.table.loc["A", "percent"])


def subjects():
    rng, table = np.random.default_rng(1), factorial(1, A=2, S=6, B=3)
    table["S"] = table["A"] + table["S"]
    values = rng.normal(size=(36, 30)) + rng.normal(size=(12, 30)).repeat(3, axis=0)
    return values + 1.2 * (table[["A", "B"]] == ["a0", "b0"]).sum(axis=1).to_numpy()[:, None], table


@pytest.mark.parametrize("formula", ["A * B", "A * B + (1|S)"])
def test_equal_weights_change_no_test_or_interval(formula):
    values, table = subjects()
    plain, weighted = (ak.asca(values, formula, table, weights=w) for w in (None, np.full(36, 7.0)))
    assert_close(weighted.table["ss"], 7 * plain.table["ss"])
    assert_close(ak.anova(weighted, moderate=True).p_value, ak.anova(plain, moderate=True).p_value)
    assert (
        ak.permutation_test(weighted, **DRAWS).p_values
        == ak.permutation_test(plain, **DRAWS).p_values
    )
    assert_close(ak.jackknife(weighted, "B").scores_low, ak.jackknife(plain, "B").scores_low)


@pytest.mark.parametrize("formula", ["A * B", "A * B + (1|S)"])
def test_a_sample_of_negligible_weight_has_no_say(formula):
    values, table = subjects()
    spoilt, weights = values.copy(), np.r_[1e-14, np.ones(35)]
    spoilt[0] += 1000
    clean, model = (ak.asca(v, formula, table, weights=weights) for v in (values, spoilt))
    assert ak.asca(spoilt, formula, table).ss["B"] > 100 * model.ss["B"]
    assert_close(model.sca("B").loadings, clean.sca("B").loadings, 1e-6)
    assert_close(ak.jackknife(model, "B").scores_low, ak.jackknife(clean, "B").scores_low, 1e-3)
    for call in (
        lambda m: [*ak.permutation_test(m, terms=["A", "B"], **DRAWS).p_values.values()],
        lambda m: ak.pairwise(m, "B", **DRAWS).table["p_value"],
        lambda m: ak.contrast_test(m, "A + A:B", **DRAWS).table["p_value"],
        lambda m: ak.regions(m, "B", **DRAWS).p_value,
    ):
        np.testing.assert_allclose(call(model), call(clean), atol=0.011)
        assert min(call(model)) <= 0.05


def test_the_rotation_test_of_one_variable_is_the_weighted_f_test():
    model = ak.asca(VALUES[:, :1], FORMULA, TABLE, weights=WEIGHTS["samples"])
    test, classical = ak.permutation_test(model, method="rotation", rng=0), ak.anova(model)
    assert_close(test.details["observed"], classical.f.iloc[0])
    np.testing.assert_allclose([*test.p_values.values()], classical.p_value.iloc[0], atol=0.02)


def test_a_sample_of_weight_zero_is_left_out():
    weights = np.r_[0, WEIGHTS["samples"][1:]]
    with_zero = ak.asca(VALUES, "A * B", TABLE, weights=weights)
    without = ak.asca(VALUES[1:], "A * B", TABLE[1:], weights=weights[1:])
    assert_close(with_zero.table[["ss", "df"]], without.table[["ss", "df"]])
    assert_close(ak.anova(with_zero).p_value, ak.anova(without).p_value)


def test_labelled_weights_are_matched_and_follow_a_refit():
    names = [f"s{i}" for i in range(len(TABLE))]
    values, table = pd.DataFrame(VALUES, names, [*"pqrs"]), TABLE.set_axis(names)
    each = pd.DataFrame(WEIGHTS["values"], names, [*"pqrs"])
    table["w"] = WEIGHTS["samples"]
    for given, kind in (
        (each.iloc[::-1, ::-1], "values"),
        (table["w"][::-1], "samples"),
        ("w", "samples"),
    ):
        model = ak.asca(values, "A", table, weights=given)
        assert_close(model.weights.squeeze(), WEIGHTS[kind])
        assert_close(model.refit(np.arange(2, 25)).weights.squeeze(), WEIGHTS[kind][2:])
    with pytest.raises(ValueError, match="row labels are not those"):
        ak.asca(values, "A", table, weights=table["w"].rename(str.upper))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": -WEIGHTS["samples"]}, "0 or more"),
        ({"weights": np.r_[np.nan, np.ones(24)]}, "finite"),
        ({"weights": np.ones(4)}, "25 x 4, and the weights 4 x 1"),
        ({"weights": "vom"}, "a design column"),
        ({"weights": 1.0 * (TABLE["A"] != "a0")}, "empty level"),
        ({"weights": "voom"}, "takes raw counts"),
        ({"weights": "voom", "preprocess": "logcpm"}, "10 or more variables"),
    ],
)
def test_bad_weights_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        ak.asca(VALUES, "A", TABLE, **options)


def test_shuffles_are_refused():
    model = ak.asca(VALUES, "A", TABLE, weights=WEIGHTS["samples"])
    for call in ak.permutation_test, lambda m, method: ak.pairwise(m, "A", method=method):
        with pytest.raises(ValueError, match="would ignore their weights"):
            call(model, method="residual")


@pytest.mark.parametrize("scale", [None, "auto"])
def test_tmm_and_voom_equal_edger_and_limma(scale):
    model = ak.asca(
        COUNTS, "A", factorial(3, A=2), preprocess=["tmm", "logcpm"], weights="voom", scale=scale
    )
    # edgeR 3.40 and limma 3.54: calcNormFactors, voom, lmFit and eBayes.
    factors = [
        1.195160945593,
        1.175141604116,
        1.214218529308,
        0.829362737174,
        0.854963572551,
        0.826978880627,
    ]
    weights = [
        [9.94718156155, 15.6149573851],
        [23.65020990102, 18.6838914566],
        [10.61786306280, 25.3220435319],
    ]
    sizes, genes = (COUNTS.sum(axis=1) * factors)[:, None], [0, 19, 39]
    assert_close(
        ak.asca(COUNTS, "A", model.design.table, preprocess="tmm").preprocessed,
        1e6 * COUNTS / sizes,
    )
    if scale is None:
        assert_close(model.preprocessed, np.log2(1e6 * (COUNTS + 0.5) / (sizes + 1)))
    np.testing.assert_allclose(model.weights[np.ix_([0, 5], genes)].T, weights, 1e-5)
    top = ak.anova(model, moderate=True).top("A").loc[genes]
    np.testing.assert_allclose(
        top["p_value"], [0.000307392877427, 0.499473292572569, 0.163330921123596], 1e-4
    )
    assert set(top["measure"]) == {"log2 fold change"}


def test_a_new_sample_is_normalised_as_it_was_in_training():
    model = ak.asca(COUNTS, "A", factorial(3, A=2), preprocess=["tmm", "logcpm"])
    assert_close(model.transform(COUNTS[4:], "A"), model.transform(COUNTS, "A")[4:])


def test_lowess_follows_a_line_past_outliers_and_ties():
    x = np.r_[np.linspace(0, 9, 200), np.full(30, 4.5)]
    y = 2 * x + 1e-3 * np.sin(50 * np.arange(230)) + 40 * (np.arange(230) % 50 == 7)
    at, fit = lowess(x, y)
    assert at[[0, -1]] == pytest.approx([0, 9])
    np.testing.assert_allclose(fit, 2 * at, atol=2e-3)


@pytest.mark.parametrize(
    ("counts", "message"),
    [(COUNTS - 5, "logarithms already"), (COUNTS * (SAMPLE > 1), "no counts")],
)
def test_what_is_not_counts_is_refused(counts, message):
    with pytest.raises(ValueError, match=message):
        ak.asca(counts, "A", factorial(3, A=2), preprocess=["tmm", "logcpm"])


def test_default_labels_match_weights_as_they_do_the_design():
    values, each = pd.DataFrame(VALUES), pd.DataFrame(WEIGHTS["values"])
    for given, kind in (
        (each.iloc[::-1, [2, 0, 3, 1]], "values"),
        (pd.Series(WEIGHTS["samples"]).sort_values(), "samples"),
    ):
        assert_close(ak.asca(values, "A", TABLE, weights=given).weights.squeeze(), WEIGHTS[kind])
    # An array has no labels, so the design and its columns go by position.
    table = TABLE.assign(w=WEIGHTS["samples"]).sort_values("w")
    assert_close(ak.asca(VALUES, "A", table, weights=table["w"]).weights[:, 0], table["w"])


@pytest.mark.parametrize("kind", ["samples", "zeros"])
def test_a_weight_that_drowns_the_others_is_refused(kind):
    weights = WEIGHTS[kind].copy()
    weights[1] *= 1e12
    with pytest.raises(ValueError, match="lost in rounding"):
        ak.asca(VALUES, "A * B", TABLE, weights=weights)


def test_a_tiny_weight_that_the_model_can_spare_is_fitted():
    weights = WEIGHTS["samples"] * np.r_[1e-15, np.ones(24)]
    model = ak.asca(VALUES, "A * B", TABLE, weights=weights)
    expected = regressions(model.design, ["A", "B", "A:B"], weights)[1].sum()
    assert_close(model.squares.ss["Residuals"], expected)


@pytest.mark.parametrize("scale", [None, "auto"])
@pytest.mark.parametrize("lost", ["nothing", "visits", "values"])
def test_a_negligible_sample_has_no_say_between_incomplete_subjects_or_in_sizes(lost, scale):
    values, table = subjects()
    kept = np.delete(np.arange(36), [5, 10, 11, 29] if lost == "visits" else [])
    if lost == "values":
        values[np.arange(values.size).reshape(values.shape) % 23 == 7] = np.nan
        values[0] = np.nan_to_num(values[0])
    spoilt, weights = values.copy(), np.r_[1e-8, 1 + np.arange(35) % 3]
    spoilt[0] += 30 * np.cos(np.arange(30))
    options = {"weights": weights[kept], "missing": "impute", "scale": scale}
    clean, model = (
        ak.asca(v[kept], "A * B + (1|S)", table.iloc[kept], **options) for v in (values, spoilt)
    )
    for call in (
        lambda m: ak.permutation_test(m, terms="A", **DRAWS).details["observed"],
        lambda m: ak.effect_sizes(m).table.loc[["A", "B"]],
        lambda m: m.sca("B").loadings,
        lambda m: m.sca("B").q,
    ):
        np.testing.assert_allclose(call(model), call(clean), rtol=0.01, atol=1e-3)


@pytest.mark.parametrize("scale", [None, "auto", "pareto"])
@pytest.mark.parametrize("term", ["A", "A + A:B", "Residuals"])
def test_components_under_whole_weights_are_those_of_repeated_samples(term, scale):
    counts = 1 + np.arange(len(TABLE)) ** 2 % 7
    rows = np.arange(len(TABLE)).repeat(counts)
    weighted = ak.asca(VALUES, "A * B", TABLE, weights=counts, scale=scale).sca(term)
    table = TABLE.iloc[rows].reset_index(drop=True)
    repeated = ak.asca(VALUES[rows], "A * B", table, scale=scale).sca(term)
    assert_close(weighted.loadings, repeated.loadings)
    assert_close(weighted.explained_variance_ratio, repeated.explained_variance_ratio)


def test_q_takes_pearson_residuals_and_its_contributions_add_up():
    weights = WEIGHTS["samples"]
    model = ak.asca(VALUES, "A * B", TABLE, weights=weights)
    sca = model.sca("Residuals")
    pearson = model.residuals.mul(np.sqrt(weights / weights.mean()), axis=0)
    outside = pearson - pearson @ sca.loadings @ sca.loadings.T
    assert_close(sca.q, np.square(outside).sum(axis=1))
    for term in "Residuals", "A":
        parts, sca = ak.contributions(model, 3, term).table, model.sca(term)
        assert_close(parts[["d", "q"]].sum(), [sca.d[3], sca.q[3]])


@pytest.mark.parametrize("formula", ["A * B", "A * B + (1|S)"])
def test_effect_sizes_are_shares_of_the_weighted_table(formula):
    values, table = subjects()
    model = ak.asca(values, formula, table, weights=1 + np.arange(36) % 5, scale="auto")
    sizes = ak.effect_sizes(model).table
    assert_close(sizes["percent"], model.table["percent"][sizes.index])


def test_a_cell_of_two_subjects_leaves_the_test_between_subjects_unweighted_and_says_so():
    (values, table), kept = subjects(), np.delete(np.arange(36), [2, 5, 8, 11])
    weights = 1 + np.arange(32) % 5
    plain, weighted = (
        ak.permutation_test(
            ak.asca(values[kept], "A * B + (1|S)", table.iloc[kept], weights=w), **DRAWS
        )
        for w in (None, weights / weights.mean())
    )
    assert_close(weighted.null_distribution["A"], plain.null_distribution["A"])
    assert weighted.details.loc["B", "observed"] != plain.details.loc["B", "observed"]
    assert "only two subjects" in weighted.details.loc["A", "scheme"]


def test_a_single_table_gives_its_column_of_weights():
    responses, weights = pd.DataFrame(VALUES, columns=[*"wxyz"]), WEIGHTS["samples"]
    model = ak.asca(responses.assign(A=TABLE["A"], n=weights), "A", weights="n")
    assert model.variables.tolist() == [*"wxyz"]
    assert_close(model.table["ss"], ak.asca(VALUES, "A", TABLE, weights=weights).table["ss"])


def test_a_weight_of_zero_is_named_where_a_step_needs_complete_data():
    with pytest.raises(ValueError, match="A weight of zero makes a value missing, and SNV"):
        ak.asca(VALUES, "A", TABLE, weights=np.r_[0, np.ones(24)], preprocess="snv")


@pytest.mark.parametrize("formula", ["A * B", "A * B + (1|S)"])
def test_diagnose_judges_each_residual_by_its_weight(formula):
    values, table = subjects()
    noisy = values.copy()
    noisy[4] += 20 * np.random.default_rng(3).normal(size=30)
    weights = np.where(np.arange(36) == 4, 1 / 400, 1)
    assert 4 in ak.diagnose(ak.asca(noisy, formula, table)).outliers
    assert ak.diagnose(ak.asca(noisy, formula, table, weights=weights)).outliers.empty
    overrated = ak.asca(values, formula, table, weights=np.where(table["S"] == "a0s0", 50, 1))
    assert len(ak.diagnose(overrated).findings)
