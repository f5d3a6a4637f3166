import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit.inference.uncertainty.effect_estimator import EffectEstimator
from ascakit.inference.uncertainty.score_intervals import AxisByAxis, Sandwich, ScoreIntervals
from ascakit.inference.uncertainty.shared_training import inverse_dimensions, shared_deviations
from small_models import assert_close, factorial, unbalanced_fit

FORMULA, TERM = "G * T + (1|S)", "G + G:T"


def trial(seed, size, width, effect=0.0):
    """The groups differ in 20 variables, at the last of three visits only."""
    table, rng = factorial(1, G=2, S=size, T=3), np.random.default_rng(seed)
    table["S"] = table["G"] + table["S"]
    values = rng.normal(size=(6 * size, width)) + rng.normal(size=(2 * size, width)).repeat(3, 0)
    values += np.tile(3 * rng.normal(size=(3, width)), (2 * size, 1))
    values[3 * size + 2 :: 3, :20] += effect
    return values, table


def intervals(model, term, count=1):
    return ScoreIntervals.of(model, model.sca(term, count), 0.95, False, None)


def optimism_left(model, term):
    """The score in the direction of the ordinary one, as a share of the margin."""
    found, usual = intervals(model, term), model.sca(term, 1).scores.to_numpy()
    return np.mean(np.sign(usual) * found.scores / found.margins)


@pytest.mark.parametrize("fit", [ak.asca, ak.rm_asca])
def test_visits_at_which_groups_are_equal_hold_zero_and_the_other_does_not(fit):
    wrong = []
    for seed in range(12):
        values, table = trial(seed, 8, 200, effect=4)
        result = ak.jackknife(fit(values, FORMULA, table, scale="auto"), TERM, 1, folds=2)
        clear, last = (result.scores_low * result.scores_high > 0)["PC1"], table["T"] == "t2"
        assert clear[last].all()
        wrong.append(clear[~last].mean())
    assert np.mean(wrong) <= 0.17


def test_two_groups_match_a_plain_loop_in_both_calls():
    values = np.random.default_rng(0).normal(size=(2, 5, 40))
    model = ak.asca(values.reshape(10, 40), "A", factorial(5, A=2), scale="auto")
    target, halves = model.sca("A").loadings["PC1"], []
    for k in range(5):
        rest = np.delete(values, k, axis=1)
        sd = rest.reshape(8, 40).std(axis=0, ddof=1)
        axis = (rest[0] - rest[1]).mean(axis=0) / sd
        axis *= np.sign(axis @ target) / np.linalg.norm(axis)
        halves.append((values[0, k] - values[1, k]) / sd @ axis / 2)
    drawn, deleted = ak.bootstrap(model, "A", n_resamples=20, rng=0), ak.jackknife(model, "A")
    assert_close(drawn.scores["PC1"], np.repeat([1, -1], 5) * np.mean(halves))
    assert drawn.scores_low.equals(deleted.scores_low)
    assert drawn.loadings.equals(model.sca("A").loadings)
    assert "cross-validated in 5 folds" in repr(drawn)


def test_folds_that_train_on_each_other_get_their_whole_variance():
    """In wide noise the true variance is twice 1/6, that of half a difference of two means."""
    table, scores, variances = factorial(3, A=2), [], []
    for seed in range(300):
        model = ak.asca(np.random.default_rng(seed).normal(size=(6, 300)), "A", table)
        found = intervals(model, "A")
        scores.append(found.scores[0, 0])
        variances.append((found.margins[0, 0] / stats.t.ppf(0.975, 4)) ** 2)
    assert np.mean(np.square(scores)) == pytest.approx(1 / 3, rel=0.2)
    assert np.mean(variances) == pytest.approx(1 / 3, rel=0.06)


@pytest.mark.parametrize("dimensions", [4, 400])
def test_noise_dimensions_are_counted_whatever_the_size_of_each_unit(dimensions):
    rng = np.random.default_rng(0)
    values = np.zeros((60, 401))
    values[:, :dimensions] = rng.normal(size=(60, dimensions)) * rng.lognormal(0, 0.3, (60, 1))
    values[:30, -1] = 100
    model = ak.asca(values, "A", factorial(30, A=2))
    found = inverse_dimensions(AxisByAxis.of(model, model.sca("A")))
    assert 1 / found[0] == pytest.approx(dimensions, rel=0.2)


def test_three_subjects_are_too_few_to_count_dimensions_so_the_variance_is_doubled():
    model = ak.asca(
        np.random.default_rng(0).normal(size=(6, 9)), "T + (1|S)", factorial(1, S=3, T=2)
    )
    fitting = AxisByAxis.of(model, model.sca("T"))
    fitted = fitting.run(fitting.estimator.units.balanced_folds(), False, None)
    assert_close(
        shared_deviations(fitting, fitted, np.full((6, 1), 4.0), 2) ** 2, np.full((6, 1), 4)
    )


def test_the_first_component_does_not_depend_on_how_many_are_asked_for():
    """Rotating the folds to all of the model's axes would let the left-out units choose it."""
    model = ak.asca(np.random.default_rng(0).normal(size=(20, 80)), "A", factorial(4, A=5))
    assert_close(intervals(model, "A", 4).scores[:, :1], intervals(model, "A").scores)


def test_a_small_noisy_group_is_not_pushed_either_way():
    table, found = factorial([3, 7], A=2), []
    for seed in range(40):
        values = np.random.default_rng(seed).normal(size=(10, 3000))
        values[:3] *= 3
        found.append(optimism_left(ak.asca(values, "A", table), "A"))
    assert abs(np.mean(found)) < 0.12


@pytest.mark.parametrize("fault", ["missing values", "a lone last visit"])
def test_incomplete_small_trials_leave_no_optimism(fault):
    found = []
    for seed in range(25):
        values, table = trial(seed, 3, 1000)
        kept = np.ones(18, bool)
        if fault == "missing values":
            values[np.random.default_rng(seed).random(values.shape) < 0.1] = np.nan
        else:
            kept[[2, 5]] = False
        model = ak.asca(values[kept], FORMULA, table[kept], missing="impute")
        found.append(optimism_left(model, TERM))
    assert abs(np.mean(found)) < 0.15


def test_missing_values_do_not_shrink_an_effect():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(20, 100)) + np.repeat([5, -5], 10)[:, None]
    values[rng.random(values.shape) < 0.25] = np.nan
    model = ak.asca(values, "A", factorial(10, A=2), missing="impute")
    assert intervals(model, "A").scores[0, 0] == pytest.approx(50, rel=0.02)
    assert ak.cross_validated_scores(model, "A").scores.iloc[0, 0] == pytest.approx(50, rel=0.02)


@pytest.mark.parametrize("fit", [ak.asca, ak.rm_asca])
def test_a_visit_with_no_values_counts_as_absent(fit):
    values, table = trial(0, 4, 30, effect=4)
    values[2], kept = np.nan, np.arange(24) != 2
    blank = intervals(fit(values, FORMULA, table, missing="impute"), TERM)
    absent = intervals(fit(values[kept], FORMULA, table[kept]), TERM)
    assert_close(np.abs(blank.scores[kept]), np.abs(absent.scores))
    # The blank row has a say in the whole model's loadings, beside which the noise is measured.
    assert_close(blank.margins[2], absent.margins[4], 1e-3)


@pytest.mark.parametrize("options", [{}, {"ss_type": 1}, {"ss_type": 2}, {"coding": "reference"}])
def test_with_one_variable_the_scores_are_the_usual(options):
    model = unbalanced_fit(1, **options)[2]
    for term in ("A", "A + A:B"):
        assert_close(intervals(model, term).scores, model.sca(term).scores)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"baseline": {"T": "t0"}, "equal_baseline": "G"}),
        (FORMULA, {"center_effects": True, "coding": "reference"}),
        ("G * T + (day|S)", {}),
    ],
)
def test_with_one_variable_a_mixed_model_keeps_its_own_estimate(formula, options):
    values, table = trial(1, 8, 1)
    table["day"] = np.tile([0.0, 1, 3], 16)
    values += np.random.default_rng(0).normal(size=(16, 1)).repeat(3, 0) * table[["day"]].to_numpy()
    kept = np.delete(np.arange(48), [2, 4, 5, 29])
    model = ak.rm_asca(values[kept], formula, table.iloc[kept], **options)
    np.testing.assert_allclose(intervals(model, TERM).scores, model.sca(TERM).scores, atol=1e-8)


def test_the_sandwich_is_welch_s_variance_and_a_lone_sample_takes_the_pooled_one():
    values, sizes = np.random.default_rng(0).normal(size=(11, 1)), [1, 4, 6]
    table = factorial(sizes, A=3)
    model = ak.asca(values, "A", table, coding="reference", reference="a1")
    found = Sandwich.of(EffectEstimator.of(model, ("A",)), values)
    of_four, of_six = values[1:5].var(ddof=1), values[5:].var(ddof=1)
    pooled = (3 * of_four + 5 * of_six) / 8
    assert_close(found.variance[[0, 1, 5], 0], [pooled + of_four / 4, 0, of_four / 4 + of_six / 6])
    assert found.df[5, 0] == pytest.approx((1 / 4 + 1 / 6) ** 2 / (1 / 48 + 1 / 180))


def test_a_batch_that_crosses_the_subjects_is_no_part_of_the_error():
    values, table = trial(0, 6, 1)
    table["batch"] = np.random.default_rng(0).choice(list("xyz"), 36)
    shifted = values + 50 * pd.factorize(table["batch"])[0][:, None]
    for fit in (ak.asca, ak.rm_asca):
        found = [
            intervals(fit(y, f"{FORMULA} + (1|batch)", table), "G:T") for y in (values, shifted)
        ]
        np.testing.assert_allclose(found[0].margins, found[1].margins, rtol=0.02)


def sparse_trial(unit=1.0):
    """Three subjects a group come to the last visit, where one alone has the first variable."""
    rows = [(f"{g}{i}", g, f"t{t}") for g in "ct" for i in range(5) for t in range(3 + (i > 1))]
    table, rng = pd.DataFrame(rows, columns=["subject", "group", "time"]), np.random.default_rng(1)
    values = unit * rng.normal(size=(len(table), 60))
    values[
        (rng.random(values.shape) < 0.1) & (table["subject"].str[1] != "4").to_numpy()[:, None]
    ] = np.nan
    values[table["subject"].isin(["c2", "c3"]) & (table["time"] == "t3"), 0] = np.nan
    return ak.rm_asca(values, "group * time + (1|subject)", table)


@pytest.mark.parametrize("resample", [ak.bootstrap, ak.jackknife, ak.cross_validated_scores])
def test_a_variable_that_a_refit_loses_discards_no_refit(resample):
    model = sparse_trial()
    with pytest.raises(ValueError, match="too few to fit"):
        model.refit(model.design.table["subject"] != "c4")
    options = {"n_resamples": 20, "rng": 0} if resample is ak.bootstrap else {}
    result = resample(model, "time", **options)
    assert result.scores.notna().all(axis=None)
    assert getattr(result, "n_discarded", 0) < 5


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_score_intervals_keep_the_unit_of_the_data(unit):
    plain, scaled = (ak.jackknife(sparse_trial(own), "time", 1) for own in (1, unit))
    np.testing.assert_allclose(scaled.scores_low / unit, plain.scores_low, rtol=1e-5)
