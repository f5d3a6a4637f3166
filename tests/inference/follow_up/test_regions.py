"""Regions of a curve, and max-T, which has the same draws."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, stats

import ascakit as ak
from ascakit.inference.follow_up.max_t import StepDown, variable_test
from ascakit.inference.follow_up.tfce import tfce
from ascakit.inference.resampling.terms import FitUnderTest
from small_models import assert_close, factorial


def curves(rng, count, width=60):
    return 3 * ndimage.gaussian_filter1d(rng.normal(size=(count, width)), 2, mode="wrap")


def plain_masses(f, threshold):
    labels, count = ndimage.label(f > threshold)
    return [f[labels == label].sum() for label in range(1, count + 1)]


def plain_tfce(t):
    scores, below = np.zeros(len(t)), 0
    for height in np.unique(t):
        labels, _ = ndimage.label(t >= height)
        extents = np.bincount(labels)[labels] * (labels > 0)
        scores += np.sqrt(extents) * (height**3 - below**3) / 3
        below = height
    return scores


def plain_step_down(observed, null):
    order, p = np.argsort(-observed), np.empty(len(observed))
    raw = [
        np.mean(null[:, order[i:]].max(axis=1) >= observed[j] - 1e-9) for i, j in enumerate(order)
    ]
    p[order] = np.maximum.accumulate(raw)
    return p


@pytest.fixture(scope="module")
def four_and_four():
    """Return a model, its F, and the F of all 70 arrangements."""
    values = curves(np.random.default_rng(3), 8)
    values[:4, 20:35] += 6
    splits = [np.isin(range(8), chosen) for chosen in combinations(range(8), 4)]
    every = np.array([stats.f_oneway(values[s], values[~s]).statistic for s in splits])
    return ak.asca(values, "A", factorial(4, A=2)), every[0], every


@pytest.mark.parametrize("seed", range(12))
def test_tfce_equals_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    width = [1, 2, 3, 8, 33, 64][seed % 6]
    t = np.abs(
        np.vstack([curves(rng, 2, width), rng.normal(size=(2, width)).round(), np.ones(width)])
    )
    starts = np.unique([0, *rng.integers(width, size=seed // 4)])
    expected = [np.concatenate([*map(plain_tfce, np.split(row, starts[1:]))]) for row in t]
    assert_close(tfce(t, starts), expected)


def test_cluster_masses_and_p_values_equal_a_plain_enumeration(four_and_four):
    model, f, every = four_and_four
    result, threshold = ak.regions(model, "A"), stats.f.isf(0.05, 1, 6)
    masses = plain_masses(f, threshold)
    maxima = np.array([max(plain_masses(draw, threshold), default=0) for draw in every])
    assert_close(result.f, f)
    assert_close(result.table["mass"], masses)
    assert_close(result.table["p_value"], [np.mean(maxima >= mass - 1e-9) for mass in masses])
    assert (result.p_value[f <= threshold] == 1).all()
    assert "smallest that these draws allow" in repr(result)


def test_tfce_p_values_equal_a_plain_enumeration(four_and_four):
    model, _, every = four_and_four
    scores, result = (
        np.array([plain_tfce(np.sqrt(f)) for f in every]),
        ak.regions(model, "A", "tfce"),
    )
    p = (scores.max(axis=1)[:, None] >= scores[0] * (1 - 1e-9)).mean(axis=0)
    assert_close(result.p_value, p)
    assert result.table["n_variables"].sum() == (p <= 0.05).sum() > 0


def test_max_t_equals_a_plain_enumeration(four_and_four):
    model, f, every = four_and_four
    expected = np.maximum(plain_step_down(f, every), stats.f.sf(f, 1, 6))
    assert_close(ak.anova(model, "max_t").p_adjusted["A"], expected)


def test_random_draws_count_the_data_as_one_more():
    null = np.random.default_rng(0).normal(size=(600, 21))
    family = StepDown(2 * null[0])
    p = family.p_values(family.exceedances(null[1:]), exact=False)
    assert_close(p, plain_step_down(2 * null[0], np.vstack([2 * null[0], null[1:]])))


def test_paired_curves_agree_with_all_sign_flips_of_their_differences():
    rng, table = np.random.default_rng(1), factorial(1, S=9, A=2)
    values = curves(rng, 18) + 5 * curves(rng, 9).repeat(2, axis=0)
    values[::2, 10:20] += 1.2
    signs = np.array([*product([1, -1], repeat=9)])[..., None]
    every = stats.ttest_1samp(signs * (values[::2] - values[1::2]), 0, axis=1).statistic ** 2
    result = ak.regions(ak.asca(values, "A + (1|S)", table), "A", n_permutations=9999, rng=0)
    maxima = np.array([max(plain_masses(f, result.threshold), default=0) for f in every])
    exact = [np.mean(maxima >= mass - 1e-9) for mass in plain_masses(every[0], result.threshold)]
    np.testing.assert_allclose(result.table["p_value"], exact, atol=0.02)


def test_unbalanced_groups_get_welchs_statistic():
    values, table = curves(np.random.default_rng(0), 17), factorial([5, 12], A=2)
    welch = stats.ttest_ind(values[:5], values[5:], equal_var=False).statistic ** 2
    assert_close(ak.regions(ak.asca(values, "A", table), "A", n_permutations=9).f, welch)


@pytest.mark.parametrize("method", ["cluster", "tfce"])
def test_a_removed_band_splits_a_region(method):
    values = curves(np.random.default_rng(0), 20)
    values[:10] += 8
    names = [f"{1100 + 2 * i} nm" for i in [*range(25), *range(40, 75)]]
    model = ak.asca(pd.DataFrame(values, columns=names), "A", factorial(10, A=2))
    table = ak.regions(model, "A", method, n_permutations=99, rng=0).table
    assert table[["start", "end"]].to_numpy().tolist() == [names[:25:24], names[25::34]]


@pytest.mark.parametrize("fit", [ak.asca, ak.rm_asca])
def test_an_effect_is_found_beside_a_covariate_dropout_and_missing_values(fit):
    rng, table = np.random.default_rng(0), factorial(1, A=2, S=9, B=3)
    table["S"], table["x"] = table["A"] + table["S"], rng.normal(size=54)
    values = curves(rng, 54) + curves(rng, 18).repeat(3, axis=0)
    values[:, 5:15] += 50 * table[["x"]].to_numpy()
    values[(table["A"] == "a1") & (table["B"] == "b2"), 40:50] += 5
    values[rng.random(values.shape) < 0.08] = np.nan
    kept, options = np.arange(54) % 12 != 11, {"missing": "impute"} if fit is ak.asca else {}
    model = fit(values[kept], "A * B + x + (1|S)", table[kept], **options)
    for term, ends in ("A:B", [40, 49]), ("x", [5, 14]):
        found = ak.regions(model, term, n_permutations=199, rng=0).table.query("p_value <= 0.05")
        np.testing.assert_allclose(found[["start", "end"]], [ends], atol=2)


def test_imputed_values_carry_no_effect():
    values = curves(np.random.default_rng(0), 12)
    values[1:6, :30] = np.nan
    model = ak.asca(values, "A", factorial(6, A=2), missing="impute")
    f = ak.regions(model, "A", n_permutations=9).f
    completed = pd.DataFrame(values).fillna(pd.DataFrame(values).mean())
    assert_close(f, stats.f_oneway(completed[:6], completed[6:]).statistic)


@pytest.mark.parametrize("sizes", [[3, 3], [2, 3], [2, 2, 2]])
def test_small_groups_can_be_significant(sizes):
    values = curves(np.random.default_rng(0), sum(sizes))
    values[: sizes[0], 20:40] += 100
    model = ak.asca(values, "A", factorial(sizes, A=len(sizes)))
    assert ak.regions(model, "A", rng=0).p_value[30] < 0.01
    assert ak.anova(model, "max_t", True, rng=0).p_adjusted.loc[30, "A"] < 0.01


def test_moderated_max_t_ranks_by_the_moderated_f():
    from ascakit.inference.follow_up.moderation import Moderation

    rng = np.random.default_rng(0)
    values = rng.normal(size=(8, 200)) * np.sqrt(6 / rng.chisquare(6, 200))
    model = ak.asca(values, "A", factorial(4, A=2), scale="auto")
    test = variable_test(FitUnderTest.of(model), "A", 0.05, Moderation.of(model, True))
    assert_close(test.f(test.shares), ak.anova(model, moderate=True).f["A"])


@pytest.mark.parametrize("sizes", [[5, 15], [3, 6], [2, 4]])
def test_a_noisy_small_group_gives_no_regions(sizes):
    rng, table, found = np.random.default_rng(0), factorial(sizes, A=2), 0
    for seed in range(100):
        values = curves(rng, len(table), 200) * np.where(table[["A"]] == "a0", 3, 1)
        result = ak.regions(ak.asca(values, "A", table), "A", n_permutations=99, rng=seed)
        found += result.p_value.min() <= 0.05
    assert found <= 10


def test_no_cluster_is_an_empty_table(four_and_four):
    result = ak.regions(four_and_four[0], "A", threshold=1e6)
    assert result.table.empty
    assert "0 regions" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mass"}, "'tfce'"),
        ({"threshold": -1}, "positive F"),
        ({"method": "tfce", "threshold": 3}, "positive F"),
    ],
)
def test_bad_options_are_explained(four_and_four, options, message):
    with pytest.raises(ValueError, match=message):
        ak.regions(four_and_four[0], "A", **options)


PLACES = np.r_[0:25, 40:75]


@pytest.mark.parametrize(
    "labels",
    [
        pd.to_timedelta(PLACES, unit="min"),
        pd.to_datetime(PLACES, unit="D"),
        pd.IntervalIndex.from_arrays(PLACES, PLACES + 1),
        pd.MultiIndex.from_arrays([np.where(PLACES < 30, "x", "y"), range(60)]),
    ],
)
def test_times_bins_and_blocks_split_a_region_too(labels):
    values = curves(np.random.default_rng(0), 20) + np.repeat([[8], [0]], 10, axis=0)
    model = ak.asca(pd.DataFrame(values, columns=labels), "A", factorial(10, A=2))
    assert ak.regions(model, "A", n_permutations=9).table["n_variables"].tolist() == [25, 35]
