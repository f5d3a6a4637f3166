"""RM-ASCA+ and LiMM-PCA, and the inference on them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ascakit as ak
from ascakit.factorize.mixed import MixedDesign, RandomTerm
from reference_cases import reference_case, reference_names

FORMULA = "group * week + (1|subject)"
TRIAL = {"baseline": {"week": 0}, "equal_baseline": "group"}
OATS = ak.datasets.load_oats()
SPLIT_PLOT = "variety * nitrogen + (1|block/variety)"


def trial(seed=0, subjects=20, width=6, dropout=True, slope=0.0):
    rng = np.random.default_rng(seed)
    subject, visit = np.divmod(np.arange(4 * subjects), 4)
    kept = ~((visit == 3) & (subject < 5) & dropout)
    subject, week = subject[kept], np.array([0, 1, 2, 4])[visit[kept]]
    design = pd.DataFrame({"subject": [f"S{s}" for s in subject], "week": week})
    design["group"] = np.where(subject % 2, "drug", "control")
    design["age"] = rng.normal(50, 9, subjects)[subject]
    Y = rng.normal(size=(len(week), width)) + rng.normal(size=(subjects, width))[subject]
    Y += slope * week[:, None] * rng.normal(size=(subjects, width))[subject]
    Y[:, 0] += week * (subject % 2)
    return pd.DataFrame(Y + 10).add_prefix("v"), design


@pytest.mark.parametrize("name", reference_names("lmer_*"))
def test_lme4s_answers(name):
    case = reference_case(name)
    Y = case.responses[list(case.values)]
    model, by_ml = (
        ak.rm_asca(Y, case.formula, case.design, reml=reml, **case.options)
        for reml in (True, False)
    )
    for variable, known in case.values.items():
        variances = known["variance_components"]
        assert model.variance_components[variable].to_dict() == pytest.approx(variances, 1e-4, 1e-6)
        assert model.log_likelihood[variable] == pytest.approx(known["reml_loglik"], abs=1e-5)
        assert by_ml.log_likelihood[variable] == pytest.approx(known["ml_loglik"], abs=1e-5)
        for ours, key in (
            (model.coefficients, "fixed_effects"),
            (model.standard_errors, "standard_errors"),
        ):
            assert_allclose(np.sort(ours[variable]), sorted(known[key].values()), 1e-4, 1e-5)
        means = model.marginal_means(list(model.layout.fixed)[-1])[variable]
        assert_allclose(np.sort(means), sorted(known["cell_means"].values()), 1e-4, 1e-5)
        alone = ak.limm_pca(Y[variable], case.formula, case.design, **case.options)
        assert alone.variance_components["PC1"].to_dict() == pytest.approx(variances, 1e-4, 1e-6)


@pytest.mark.parametrize("coding", ["sum", "reference"])
def test_complete_data_give_the_least_squares_effects(coding):
    Y, design = trial(dropout=False)
    mixed, plain = (fit(Y, FORMULA, design, coding=coding) for fit in (ak.rm_asca, ak.asca))
    for term in ("week", "group", "week + group:week"):
        assert_allclose(mixed.effect(term), plain.effect(term), atol=1e-9)
        assert_allclose(mixed.sca(term).scores, plain.sca(term).scores, atol=1e-8)
        assert_allclose(mixed.transform(Y, term), plain.transform(Y, term), atol=1e-8)
    assert_allclose(mixed.sca("group").augmented_scores, plain.sca("group").augmented_scores)


@pytest.mark.parametrize("formula", [FORMULA, "week + week:group + (1|subject)"])
def test_equal_baselines_match_a_hand_built_model(formula):
    Y, design = trial()
    model = ak.rm_asca(Y, formula + " + age", design, covariates="age", coding="reference", **TRIAL)
    later = (design[["week"]].to_numpy() == [1, 2, 4]) * 1.0
    treated = later * (design[["group"]] == "drug").to_numpy()
    X = np.column_stack([np.ones(len(Y)), later, treated, design["age"]])
    fit = MixedDesign(X, [RandomTerm(design["subject"].factorize()[0])]).fit(Y.to_numpy())
    assert_allclose(model.effect("group + group:week"), treated @ fit.coefficients[4:7], atol=1e-7)
    means = model.marginal_means("group:week").reorder_levels(["week", "group"]).loc[0]
    assert_allclose(means.loc["drug"], means.loc["control"])
    test = ak.permutation_test(model, n_permutations=99, rng=0)
    assert "group" not in test.p_values
    assert test.p_values[model.design.term("group:week").name] == 0.01
    with pytest.raises(ValueError, match="interaction with time"):
        ak.permutation_test(model, terms="group")


def test_baseline_scaling_and_centred_effects():
    Y, design = trial()
    model = ak.rm_asca(Y, FORMULA, design, scale="baseline", center_effects=True, **TRIAL)
    by_hand = ak.rm_asca(Y / Y[design["week"] == 0].std(), FORMULA, design, **TRIAL)
    effect = by_hand.effect("week")
    assert_allclose(model.effect("week"), effect, atol=1e-8)
    sca = model.sca("week")
    assert_allclose(sca.scores @ sca.loadings.T, effect - effect.mean(), atol=1e-8)


def test_each_variable_is_fitted_to_its_own_rows():
    Y, design = trial()
    Y = Y.mask(np.random.default_rng(1).random(Y.shape) < 0.1)
    model = ak.rm_asca(Y, FORMULA, design)
    seen = Y["v2"].notna()
    alone = ak.rm_asca(Y.loc[seen, ["v2"]], FORMULA, design[seen])
    assert_allclose(model.coefficients["v2"], alone.coefficients["v2"], atol=1e-6)
    assert_allclose(*(ak.mean_intervals(m, "week", "v2") for m in (model, alone)), rtol=1e-5)
    parts = model.effect("group * week + subject + Residuals") + model.coefficients.iloc[0]
    assert_allclose(parts.where(Y.notna()), Y)
    assert ak.permutation_test(model, n_permutations=99, rng=0).p_values["group:week"] == 0.01


def test_unfitted_variables_are_named_and_left_out():
    Y, design = trial()
    more = Y.assign(flat=3.0, late=Y["v0"].where(design["week"] > 0))
    with pytest.warns(UserWarning, match="'late'"):
        model = ak.rm_asca(more, FORMULA, design, scale="auto")
    assert list(model.unfitted.index) == ["late"]
    assert model.effect("week")["late"].isna().all()
    assert (model.variance_components["flat"] == 0).all()
    clean = ak.rm_asca(Y, FORMULA, design, scale="auto")
    assert_allclose(model.sca("week").scores, clean.sca("week").scores, atol=1e-8)
    assert ak.bootstrap(model, "week", 1, n_resamples=20, rng=0).n_discarded == 0


@pytest.mark.parametrize("covariates", [(), "week"])
def test_random_slopes(covariates):
    Y, design = trial(slope=0.7)
    design = design.rename(columns={"subject": "the id"})
    model = ak.rm_asca(Y, "group * week + (week|`the id`)", design, covariates=covariates)
    slope = np.column_stack([np.ones(len(Y)), design["week"]])
    term = RandomTerm(design["the id"].factorize()[0], slope)
    fit = MixedDesign(model.layout.matrix, [term]).fit(Y.to_numpy())
    assert_allclose(model.variance_components.loc[["the id", "the id:week"]], *fit.variances, 1e-5)
    assert model.random_correlations.shape == (1, 6)
    test = ak.permutation_test(model, n_permutations=99, rng=0)
    assert test.table.loc["week", "error_term"].count("the id:week") == bool(covariates)
    assert ak.bootstrap(model, "week", 1, n_resamples=20, rng=0).n_discarded == 0
    if not covariates:
        with pytest.raises(ValueError, match="ignore the random slopes"):
            ak.permutation_test(model, method="residual")


@pytest.mark.parametrize(
    ("fit", "formula", "options", "cause"),
    [
        (ak.asca, "week + (week|subject)", {}, "rm_asca"),
        (ak.rm_asca, "group * week", {}, "no random term"),
        (ak.rm_asca, "week + week:group + (1|subject)", {}, "equal_baseline='group'"),
        (ak.rm_asca, FORMULA, {"equal_baseline": "group"}, "first visit"),
        (ak.rm_asca, "group + week + (1|subject)", TRIAL, "group:week"),
        (ak.rm_asca, FORMULA, {"baseline": {"week": 7}}, "no level"),
        (ak.rm_asca, "week + (C(week)|subject)", {}, "cannot tell"),
        (ak.limm_pca, FORMULA, {"n_components": 7}, "too many"),
    ],
)
def test_refusals(fit, formula, options, cause):
    Y, design = trial()
    with pytest.raises(ValueError, match=cause):
        fit(Y, formula, design, **options)


@pytest.mark.parametrize("term", ["variety", "nitrogen", "variety:nitrogen"])
def test_balanced_intervals_are_those_of_the_anova(term):
    models = (fit(OATS.responses, SPLIT_PLOT, OATS.design) for fit in (ak.rm_asca, ak.asca))
    tables = (ak.mean_intervals(model, term, model.variables[0]) for model in models)
    pd.testing.assert_frame_equal(*tables, rtol=1e-5)


def test_limm_pca_follows_its_definition():
    Y, design = trial(dropout=False)
    model = ak.limm_pca(Y, FORMULA, design)
    assert_allclose(model.effect("week"), ak.asca(Y, FORMULA, design).effect("week"), atol=1e-9)
    between, within = model.variance_components.to_numpy()
    dimensions = model.effective_dimensions
    assert_allclose(dimensions.loc["subject"], 18 * 4 * between / (4 * between + within))
    assert_allclose(dimensions.sum(), len(Y) - 1)
    percent = model.table["percent"]
    assert percent.sum() == pytest.approx(100)
    assert percent["week"] / percent["Residuals"] == pytest.approx(
        model.effect("week").var().sum() / within.sum()
    )
    error, axes, sca = dimensions.loc["Residuals"], model.pca.loadings, model.sca("week")
    added = (model.residuals @ axes * np.sqrt(3 / error * stats.f.ppf(0.95, 3, error))) @ axes.T
    assert_allclose(sca.augmented_scores, (model.effect("week") + added) @ sca.loadings, atol=1e-9)
    assert repr(pickle.loads(pickle.dumps(model))) == repr(model)


def test_gllr_of_one_balanced_variable_is_the_f_test():
    Y, design = trial(3, dropout=False)
    test = ak.gllr_test(ak.limm_pca(Y["v1"], FORMULA, design), n_resamples=3999, rng=0)
    exact = ak.anova(ak.asca(Y["v1"], FORMULA, design)).p_value.iloc[0]
    assert test.table["published_p_value"].to_dict() == pytest.approx(exact.to_dict(), abs=0.03)


def test_gllr_does_not_take_a_small_noisy_group_for_an_effect():
    tables = []
    for seed in range(12):
        design = trial(subjects=24)[1]
        noisy = np.isin(design["subject"], [f"S{s}" for s in range(0, 24, 3)])
        Y = np.random.default_rng(seed).normal(size=(len(design), 50)) * (1 + noisy[:, None])
        model = ak.limm_pca(Y, FORMULA, design.assign(group=noisy))
        tables.append(ak.gllr_test(model, terms="group:week", n_resamples=39, rng=seed).table)
    table = pd.concat(tables)
    assert (table["published_p_value"] <= 0.05).sum() >= 7
    assert (table["p_value"] <= 0.05).sum() <= 2
    assert list(table["decided_by"] == "robust") == list(table.p_value > table.published_p_value)
    robust = ak.permutation_test(model, method="robust", n_permutations=39, rng=seed)
    assert table["robust_p_value"].iloc[-1] == robust.p_values["group:week"]


@pytest.mark.parametrize(("subjects", "random"), [(4, "(1|subject)"), (20, "(week|subject)")])
def test_gllr_says_where_no_robust_test_exists(subjects, random):
    Y, design = trial(subjects=subjects, width=2, dropout=False, slope=0.5)
    model = ak.limm_pca(Y, f"group * week + {random}", design)
    term = "group" if subjects == 4 else "subject"
    test = ak.gllr_test(model, terms=term, n_resamples=19, rng=0)
    assert test.p_values[term] == test.table.loc[term, "published_p_value"]
    assert f"no robust test of '{term}'" in repr(test)


def test_gllr_repeats_and_refuses():
    Y, design = trial(width=30)
    model = ak.limm_pca(Y, FORMULA, design, n_components=3)
    test = ak.gllr_test(model, n_resamples=49, rng=1)
    alone = ak.gllr_test(model, terms="week", n_resamples=49, rng=1)
    assert_allclose(alone.null_distribution["week"], test.null_distribution["week"])
    assert_allclose(test.by_score.sum(axis=1), test.table["gllr"])
    with pytest.raises(ValueError, match="too many"):
        ak.gllr_test(ak.limm_pca(Y, FORMULA, design, n_components=25))
    with pytest.raises(TypeError, match="limm_pca"):
        ak.gllr_test(ak.rm_asca(Y, FORMULA, design))


def test_jackknife_of_a_mean_change_is_the_paired_t_interval():
    Y, design = trial(subjects=10, dropout=False)
    rows = design["week"] < 2
    model = ak.rm_asca(Y["v1"][rows], "week + (1|subject)", design[rows], baseline={"week": 0})
    result, values = ak.jackknife(model, "week"), Y["v1"][rows].to_numpy()
    paired = stats.ttest_rel(values[1::2], values[::2]).confidence_interval()
    assert_allclose([result.scores_low.iloc[1, 0], result.scores_high.iloc[1, 0]], paired)


@pytest.mark.parametrize("fit", [ak.rm_asca, ak.limm_pca])
def test_results_can_be_drawn(fit):
    Y, design = trial()
    model, term = fit(Y, FORMULA, design), "week + group:week"
    test = ak.permutation_test(model, n_permutations=99, rng=0)
    assert "p = " in ak.viz.scores(model.sca(term), test=test).get_title()
    assert "Cross-validated" in ak.viz.scores(ak.cross_validated_scores(model, term)).get_title()
    assert "jackknife" in ak.viz.bootstrap(ak.jackknife(model, term, 1, folds=3)).get_title()
    assert ak.viz.interaction(model, "group:week", "v0").get_xlabel() == "week"
