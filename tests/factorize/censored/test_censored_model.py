import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit.factorize.censored.evidence import low_values_are_missing
from ascakit.inference.follow_up.censored_df import error_df
from small_models import factorial

ROWS = np.arange(24)
DESIGN = pd.DataFrame({"A": [f"a{i // 12}" for i in ROWS], "B": [f"b{i % 3}" for i in ROWS]})
Y = np.round(2 * np.sin(7 * ROWS**2) + (ROWS >= 12) + 0.5 * (ROWS % 3 == 2), 2)
ONE = pd.DataFrame({"y": np.where(Y < -0.5, np.nan, Y)})
SUBJECTS = DESIGN.assign(S=[f"s{i // 3}" for i in ROWS])
DRAWS = {"n_permutations": 99, "rng": 0}


def censored(values, formula="A * B", design=DESIGN, **options):
    return ak.asca(values, formula, design, missing="censored", **options)


def table(kind, width=300, seed=0, effect=0.0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(24, width)) + 2 * rng.normal(size=width) + effect
    if kind == "random":
        return np.where(rng.random(values.shape) < 0.3, np.nan, values)
    limits = np.quantile(values, 0.3, axis=0 if kind == "variable" else None)
    limits = limits + (kind == "soft") * rng.normal(size=values.shape)
    return np.where(values < limits, np.nan, values)


def test_coefficients_ratios_and_errors_are_those_of_survreg():
    """survival 3.5-3; the likelihood ratio and the standard error at the fixed scale s."""
    model = censored(ONE, "A + B", limit=-0.5, coding="reference")
    expected = [0.1812483947054, 1.5813724169371, 0.4726068969503, 0.0283998744701]
    np.testing.assert_allclose(model.coefficients["y"], expected, atol=1e-7)
    assert model.ss["Residuals"] / 24 == pytest.approx(1.35961732259**2)
    tests = ak.anova(model)
    assert tests.f["A"].item() == pytest.approx(6.40273162182)
    contrast = tests.contrast("A", [-1, 1])
    assert contrast["t"].item() ** 2 == pytest.approx(6.40273162182)
    assert contrast["p_value"].item() == pytest.approx(tests.p_value["A"].item())


@pytest.mark.parametrize("scale", [None, "auto"])
def test_complete_variables_keep_their_classical_tests(scale):
    values = np.column_stack([Y, ONE["y"]])[1:]
    ours = ak.anova(censored(values, design=DESIGN[1:], scale=scale, ss_type=2))
    plain = ak.anova(ak.asca(values[:, :1], "A * B", DESIGN[1:], scale=scale, ss_type=2))
    pd.testing.assert_frame_equal(ours.table(0).iloc[:, :-1], plain.table(0).iloc[:, :-1])
    pd.testing.assert_frame_equal(
        ours.contrast("B", [1, -1, 0]).iloc[:1, :-1], plain.contrast("B", [1, -1, 0]).iloc[:, :-1]
    )


@pytest.mark.parametrize(("share", "df"), [(0.1, 2), (0.5, 5), (0.8, 30)])
def test_the_error_df_give_the_p_value_averaged_over_the_variance(share, df):
    ratio = np.array([9.0])
    found = error_df(ratio, ratio / (1 + 3 * share), 2, np.array([float(df)]))
    expected = stats.chi2(df).expect(lambda u: stats.chi2.sf(9 / (1 - share + share * df / u), 2))
    assert stats.f.sf(4.5, 2, found[0]) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize(
    ("kind", "words"),
    [("variable", "variable's lowest"), ("hard", "sample's lowest"), ("soft", "soft limit")],
)
def test_the_table_shows_its_limits_and_a_shift_is_unbiased(kind, words):
    effect = 1.5 * np.outer(ROWS >= 12, np.arange(1000) < 500)
    values = table(kind, 1000, effect=effect)
    model, lacking = censored(values, "A"), np.isnan(values).mean(axis=0)
    assert words in repr(model)
    assert model.limits.softness == pytest.approx(float(kind == "soft"), abs=0.2)
    shifts = np.diff(model.marginal_means("A"), axis=0)[0, :500]
    assert shifts[(lacking[:500] > 0.1) & (lacking[:500] < 0.5)].mean() == pytest.approx(1.5, 0.1)


def test_limits_of_variables_are_told_from_a_soft_limit_and_from_batches():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(24, 200)) + rng.normal(1, 2, size=200)
    own = censored(np.where(values < rng.normal(size=200), np.nan, values))
    assert "variable's lowest" in str(own.limits)
    values = rng.normal(size=(24, 200))
    batches = censored(np.where(values < -(ROWS[:, None] % 2), np.nan, values))
    assert "sample's lowest" in str(batches.limits)


def test_a_variable_that_one_group_lacks_is_a_finding():
    values = table("hard", 50)
    values[:, 0], values[:, 1] = np.where(ROWS < 12, np.nan, 5 + Y), np.nan
    model = censored(values, "A")
    contrast = ak.anova(model, moderate=True).contrast("A", [-1, 1])
    assert contrast["p_adjusted"][0] < 1e-4
    assert contrast["low"][0] > 3
    assert np.isnan(contrast["p_value"][1])
    assert not model.effect("A")[1].any()


def test_main_effects_that_push_cells_below_the_limit_are_no_interaction():
    rng, found = np.random.default_rng(1), []
    for seed in range(20):
        effect = np.column_stack([ROWS // 12, ROWS % 3 / 2]) @ rng.normal(0, 4, size=(2, 100))
        model = censored(table("variable", 100, seed, effect))
        tests, p = ak.anova(model), ak.permutation_test(model, **DRAWS).p_values
        contrast = tests.contrast("A:B", [1, 0, -1, -1, 0, 1])["p_value"]
        assert p["A"] == p["B"] == 0.01
        found.append(
            [(x <= 0.05).mean() for x in (np.array(p["A:B"]), tests.p_value["A:B"], contrast)]
        )
    assert (np.mean(found, axis=0) <= 0.075).all()


def test_the_fill_of_a_test_does_not_depend_on_the_tested_labels():
    values, shuffled = table("soft"), DESIGN.sample(frac=1, random_state=0, ignore_index=True)
    fills = [
        censored(values, "A", d).without_effect(["A"]).preprocessed for d in (DESIGN, shuffled)
    ]
    pd.testing.assert_frame_equal(*fills)


def test_given_limits_follow_the_steps_and_the_labels():
    logs = pd.DataFrame(table("variable", 8), columns=[*"stuvwxyz"])
    limits = logs.min() - 0.1
    expected = censored(logs, limit=limits.to_numpy()).effect("A")
    model = censored(np.exp(logs), preprocess="log", limit=np.exp(limits)[::-1])
    pd.testing.assert_frame_equal(model.effect("A"), expected)
    dilution = np.exp(Y)[:, None]
    options = {"preprocess": [ak.preprocess.InternalStandard("ref"), "log"]}
    diluted = np.exp(logs.assign(ref=0)) * dilution
    model = censored(diluted, limit=np.append(np.exp(limits), 0.5) * dilution, **options)
    pd.testing.assert_frame_equal(model.effect("A")[logs.columns], expected)


def test_a_refit_takes_its_samples_limits():
    values = table("hard", 30)
    limits = np.nanmin(values, axis=1) - 0.1
    model = pickle.loads(pickle.dumps(censored(values, limit=limits)))
    alone = censored(values[2:], design=DESIGN[2:], limit=limits[2:])
    np.testing.assert_allclose(model.refit(ROWS[2:]).effect("A"), alone.effect("A"))


def test_transform_gives_a_non_detect_its_expectation_among_all_samples():
    model = censored(ONE, "A", limit=-0.5)
    mean, sd = model.preprocessed["y"].mean(), np.sqrt(model.table["ss"]["Total"] / 24)
    filled = stats.truncnorm.mean(-np.inf, (-0.5 - mean) / sd, mean, sd)
    scores = model.transform(pd.DataFrame({"y": [np.nan, filled]}), "A")
    assert scores.iloc[0, 0] == pytest.approx(scores.iloc[1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 3}, "below the limit"),
        ({"limit": [-1, -1]}, "one number, or one for each"),
        ({"limit": np.nan}, "not a finite number"),
        ({"limit": "lowest"}, "'variable'"),
        ({"limit": pd.Series({"x": -1})}, "name every variable"),
        ({"preprocess": "rank"}, "no detection limit"),
        ({"weights": np.ones(24)}, "no weights"),
        ({"missing": "impute", "limit": -1}, 'needs missing="censored"'),
        ({"missing": "raise"}, 'too low to detect.*"censored".*unrelated to their size.*"impute"'),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ak.asca(ONE, "A", DESIGN, **{"missing": "censored"} | options)


@pytest.mark.parametrize("kind", ["variable", "hard", "soft", "random"])
def test_rm_asca_and_diagnose_recognise_non_detects(kind):
    design = factorial(1, S=8, B=3)
    values = table(kind, 60, effect=np.outer(pd.factorize(design["B"])[0], np.ones(60)))
    values = values[:, np.isnan(values).mean(axis=0) < 0.5]
    findings = ak.diagnose(ak.asca(values, "B", design, missing="impute")).findings
    assert any('missing="censored"' in finding for finding in findings) == (kind != "random")
    if kind == "random":
        assert ak.rm_asca(values, "B + (1|S)", design).responses.incomplete
        return
    with pytest.raises(ValueError, match=r'look like non-detects.*missing="censored"'):
        ak.rm_asca(values, "B + (1|S)", design)
    assert ak.rm_asca(values, "B + (1|S)", design, missing="impute").responses.incomplete


def test_dropout_does_not_pass_for_non_detects():
    values = np.random.default_rng(0).normal(size=(24, 40)) - ROWS[:, None] % 3
    values[[2, 5, 14]] = np.nan
    assert ak.rm_asca(values, "B + (1|S)", SUBJECTS).responses.incomplete


@pytest.mark.parametrize("lost", [0, 0.03])
@pytest.mark.parametrize("block", [slice(8), slice(20, 50), slice(10, 60)])
def test_a_block_that_some_samples_lack_does_not_pass_for_non_detects(block, lost):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(24, 60)) - 2 * (ROWS[:, None] % 3)
    values[:, block] -= 10
    values[[2, 5, 14, 20], block] = np.nan
    values[rng.random(values.shape) < lost] = np.nan
    assert ak.rm_asca(values, "B + (1|S)", SUBJECTS).responses.incomplete


@pytest.mark.parametrize("width", [40, 1000])
@pytest.mark.parametrize("kind", ["hard", "soft"])
def test_non_detects_show_in_a_table_that_is_sorted_by_intensity(kind, width):
    values = table(kind, width)
    values = values[:, np.argsort(np.fmax.reduce(values))]
    assert "the lower a variable is" in low_values_are_missing(values, ak.Design("B", DESIGN))[1]


def test_a_trend_must_be_both_significant_and_large():
    rng, design = np.random.default_rng(0), ak.Design("A", DESIGN)
    means = np.linspace(-3, 3, 5000)
    values = rng.normal(size=(24, 5000)) + means
    slight = np.where(rng.random(values.shape) < 0.2 - 0.005 * means, np.nan, values)
    p_value, evidence = low_values_are_missing(slight, design)
    assert p_value < 1e-6
    assert not evidence
    few = means[::500] + 0 * ROWS[:, None]
    few[ROWS[:, None] < [5, 7, 3, 6, 4, 1, 5, 2, 3, 0]] = np.nan
    p_value, evidence = low_values_are_missing(few, design)
    assert 0.002 < p_value < 0.05
    assert not evidence


def test_least_values_do_not_pass_for_limits():
    rng = np.random.default_rng(0)
    tall = rng.normal(size=(300, 20))
    tall = censored(np.where(tall < -0.5, np.nan, tall), "A", {"A": ["a", "b"] * 150})
    assert "variable's lowest" in str(tall.limits)
    few = censored(table("soft")[9:15], "A", DESIGN[9:15])
    assert "soft limit" in str(few.limits)
    assert "moderate=True" in repr(ak.anova(few))


def test_the_fill_of_a_main_effect_keeps_only_a_clear_interaction():
    crossing = np.where(ROWS < 12, 1, -1) * (ROWS % 3 - 1)
    values = np.column_stack([Y + 0.8 * crossing, Y + 4 * crossing])
    values[[0, 3, 14, 17]] = np.nan
    model = censored(values)
    assert 0.002 < ak.anova(model).p_value["A:B"][0] < 0.05
    fills = [model.without_effect(["A"], margins=m).preprocessed for m in (True, False)]
    assert ((fills[0] - fills[1]).abs().max() > 1e-9).tolist() == [False, True]


@pytest.mark.parametrize("moderate", [False, True])
def test_an_interval_between_subjects_agrees_with_the_test(moderate):
    rng = np.random.default_rng(0)
    effect = rng.normal(size=(8, 200))[ROWS // 3] + 2.5 * (ROWS[:, None] >= 12)
    model = censored(table("variable", 200, effect=effect), "A * B + (1|S)", SUBJECTS)
    tests = ak.anova(model, moderate=moderate)
    p, contrast = tests.p_value["A"], tests.contrast("A", [-1, 1])
    np.testing.assert_allclose(contrast["p_value"][p < 0.9], p[p < 0.9], rtol=1e-5)
    for sizes in (contrast, tests.top("A").sort_index()):
        np.testing.assert_array_equal(sizes["low"] * sizes["high"] > 0, p < 0.05)
    assert 0.3 < (p < 0.05).mean() < 0.9
    assert ((contrast["low"] < 2.5) & (contrast["high"] > 2.5)).mean() > 0.92


@pytest.mark.parametrize("call", [ak.bootstrap, ak.jackknife])
def test_loadings_get_no_intervals_if_the_effects_are_mostly_bounds(call):
    values = table("variable", 6, effect=np.outer(ROWS >= 12, np.ones(6)))
    values[:, 0] = np.where(ROWS < 12, np.nan, Y + 5)
    with pytest.raises(ValueError, match="some group lacks altogether: 0"):
        call(censored(values, "A"), "A")


def test_a_small_effect_that_is_a_bound_leaves_the_intervals():
    values = table("variable", 6, effect=np.outer(ROWS >= 12, np.ones(6)))
    values[:, 0] = np.where(ROWS < 12, np.nan, Y / 10)
    assert ak.jackknife(censored(values, "A"), "A").loadings_low.notna().all(axis=None)


def test_a_limit_of_zero_has_no_logarithm():
    with pytest.raises(ValueError, match=r"not the limit, which is as low as 0\..*leave limit out"):
        censored(np.exp(ONE), limit=0, preprocess="log")


def test_limits_with_default_labels_go_to_the_axis_of_their_length():
    values, limits = table("variable", 8), np.linspace(-12, -9, 24)
    labelled = censored(values, limit=pd.Series(limits)[::-1])
    np.testing.assert_array_equal(labelled.censored.limits, limits[:, None])
    with pytest.raises(ValueError, match="both the variables and the samples"):
        censored(table("variable", 24), limit=pd.Series(limits))


@pytest.mark.parametrize("spread", [0, 0.1])
def test_new_samples_get_the_median_of_the_limits_of_each_value(spread):
    values = table("variable", 8) + 10 * np.arange(8)
    medians = np.nanmin(values, axis=0) - 0.1
    # The limits of detected values do not enter the fit.
    limits = medians - spread * (~np.isnan(values) & (ROWS[:, None] < 6))
    ours, expected = (censored(values, limit=x).transform(values, "A") for x in (limits, medians))
    np.testing.assert_allclose(ours, expected, atol=1e-9)


def test_an_empty_sample_has_no_normalised_limit():
    values = np.exp(table("variable", 8))
    values[3] = np.nan
    with pytest.raises(ValueError, match="Nothing was detected in 3, so PQN"):
        censored(values, limit=1e-6, preprocess=["pqn", "log"])


def test_non_detects_do_not_pass_for_faults_of_the_residuals():
    effect = np.outer(ROWS >= 12, np.ones(100))
    models = (censored(table("variable", 100, seed, effect), "A") for seed in range(10))
    assert sum(bool(ak.diagnose(model).findings) for model in models) <= 2


@pytest.mark.parametrize("formula", ["A * B", "A * B + (1|S)"])
def test_the_contrast_that_is_a_whole_term_has_that_terms_test(formula):
    model = censored(table("variable", 30, effect=0.2 * (ROWS[:, None] >= 12)), formula, SUBJECTS)
    expected = ak.permutation_test(model, terms="A", **DRAWS).p_values["A"]
    assert 0.01 < expected < 1
    for weights in (None, [-1, 1]):
        test = ak.contrast_test(model, "A", weights, **DRAWS)
        assert test.table["p_value"].item() == pytest.approx(expected, abs=0.03)


def test_a_contrast_is_filled_as_if_its_levels_were_one():
    values = table("variable", 30, effect=np.outer(ROWS % 3, np.ones(30)))
    model = censored(values, "B", limit="variable")
    basis = np.asarray(model.design.space.row_basis)
    null = model.without_effect(["B"], contrast=basis[:1] - basis[2:3])
    merged = DESIGN.assign(middle=DESIGN["B"] == "b1")
    expected = censored(values, "A + middle", merged, limit="variable").without_effect(["A"])
    np.testing.assert_allclose(null.preprocessed, expected.preprocessed, atol=1e-5)
    assert ak.contrast_test(model, "B", [1, 0, -1], **DRAWS).table["p_value"].item() == 0.01


def test_the_fill_makes_no_contrast_significant():
    models = (censored(table("variable", 100, seed), "B", limit="variable") for seed in range(12))
    tests = (ak.contrast_test(model, "B", [1, 0, -1], **DRAWS) for model in models)
    assert 0.3 < np.mean([test.table["p_value"].item() for test in tests]) < 0.7


@pytest.mark.parametrize("call", [ak.bootstrap, ak.jackknife])
def test_loadings_get_no_intervals_under_the_samples_own_limits(call):
    model = censored(table("sample", 30), "A", limit="sample")
    with pytest.raises(ValueError, match="a limit for each sample"):
        call(model, "A")


def test_a_limit_that_is_vaguer_than_the_table_is_not_taken_unasked():
    rng = np.random.default_rng(0)
    values = 0.3 * rng.normal(size=(24, 600)) + rng.normal(size=600)
    values[values < -3.5 + 2.5 * rng.normal(size=values.shape)] = np.nan
    assert censored(values, limit="sample").limits.softness > np.nanstd(values)
    model = censored(values)
    assert "each variable's lowest detected value" in repr(model).replace("\n ", "")
