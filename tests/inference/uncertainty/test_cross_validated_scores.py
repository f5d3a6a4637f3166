import pickle

import numpy as np
import pytest
from scipy import stats

import ascakit as ak
from small_models import assert_close, factorial, unbalanced_fit


def noise_model(seed, sizes, n_variables, lost_share=0.0, **options):
    table, rng = factorial(sizes, A=len(sizes)), np.random.default_rng(seed)
    values = rng.normal(size=(len(table), n_variables))
    values[rng.random(values.shape) < lost_share] = np.nan
    return ak.asca(values, "A", table, missing="impute", **options)


def test_two_groups_match_a_plain_loop():
    model = noise_model(0, [5, 7], 30, scale="auto")
    values, first = model.responses.values, np.arange(12) < 5
    target, expected = model.sca("A").loadings["PC1"], []
    for i in range(12):
        rest = np.arange(12) != i
        scaled = (values - values.mean(axis=0)) / values[rest].std(axis=0, ddof=1)
        axis = scaled[rest & first].mean(axis=0) - scaled[rest & ~first].mean(axis=0)
        expected.append(scaled[i] @ axis / np.linalg.norm(axis) * np.sign(axis @ target))
    expected = np.array(expected)
    expected -= (expected[first].mean() + expected[~first].mean()) / 2
    validated = ak.cross_validated_scores(model, "A", folds="loo")
    assert_close(validated.augmented_scores["PC1"], expected)


@pytest.mark.parametrize(
    ("sizes", "folds", "lost_share"), [([10, 10], "auto", 0), ([4, 4], "loo", 0), ([3, 7], 3, 0.1)]
)
def test_noise_separates_in_neither_direction(sizes, folds, lost_share):
    gaps_in_sd, held = [], []
    for seed in range(30):
        model = noise_model(seed, sizes, 2000 if not lost_share else 500, lost_share)
        validated = ak.cross_validated_scores(model, "A", folds=folds)
        side = np.sign(model.sca("A").scores.iloc[0, 0])
        gaps_in_sd.append(2 * side * validated.scores.iloc[0, 0])
        region = validated.ellipses()["a0",]
        held.append(region.center[0] ** 2 <= region.shape[0, 0])
    assert abs(stats.ttest_1samp(gaps_in_sd, 0).statistic) < 3
    assert np.mean(held) >= 0.85


@pytest.mark.parametrize("options", [{}, {"ss_type": 1}, {"ss_type": 2}, {"coding": "reference"}])
@pytest.mark.parametrize("term", ["A", "A:B", "A + A:B"])
def test_with_one_variable_nothing_is_chosen_and_the_scores_are_the_usual(term, options):
    model = unbalanced_fit(1, **options)[2]
    validated, usual = ak.cross_validated_scores(model, term), model.sca(term)
    assert_close(validated.scores, usual.scores)
    assert_close(validated.augmented_scores, usual.augmented_scores)


def test_one_variable_gives_the_t_interval_of_the_right_stratum():
    oats = ak.datasets.load_oats()
    model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    validated, ms = ak.cross_validated_scores(model, "variety"), model.table["ms"]["block:variety"]
    of_mean, t = ms * (1 / 24 - 1 / 72), stats.t.ppf(0.95, 10)
    for kind, variance in [("confidence", of_mean), ("data", of_mean + ms / 4)]:
        regions = pickle.loads(pickle.dumps(validated)).ellipses(kind, 0.9)
        assert_close(min(e.shape[0, 0] for e in regions.values()), t**2 * variance)
    assert validated.folds.groupby(oats.design["block"]).nunique().max() == 1


def test_a_small_noisy_group_gets_about_its_own_variance():
    values = np.random.default_rng(0).normal(size=400) * np.repeat([3, 1], [100, 300])
    validated = ak.cross_validated_scores(ak.asca(values, "A", factorial([100, 300], A=2)), "A")
    welch = (values[:100].var(ddof=1) / 100 + values[100:].var(ddof=1) / 300) / 4
    limit = stats.t.ppf(0.975, 398) ** 2
    assert_close(validated.ellipses()["a0",].shape, [[limit * welch]])
    assert_close(
        validated.ellipses("data")["a0",].shape, [[limit * (welch + values[:100].var(ddof=1))]]
    )


def test_what_cannot_be_cross_validated_is_explained():
    table, values = factorial([1, 3, 3, 3], A=2, B=2), np.random.default_rng(0).normal(size=(10, 4))
    model = ak.asca(values, "A * B", table)
    with pytest.raises(ValueError, match="does not fit without the samples 0"):
        ak.cross_validated_scores(model, "A")
    with pytest.raises(ValueError, match="needs fixed terms"):
        ak.cross_validated_scores(model, "Residuals")
    with pytest.raises(TypeError, match="takes a model from asca"):
        ak.cross_validated_scores(model.sca("A"), "A")
    with pytest.raises(ValueError, match="no error term"):
        ak.cross_validated_scores(ak.asca(values[:4], "A * B", factorial(1, A=2, B=2)), "A")
    slope = ak.asca(values, "x", {"x": np.arange(10)}, covariates="x")
    with pytest.raises(ValueError, match="has a covariate"):
        ak.cross_validated_scores(slope, "x").ellipses()
