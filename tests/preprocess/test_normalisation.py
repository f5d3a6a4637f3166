"""Dilution is taken out, also with missing values, and filters keep to the bands of a spectrum."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import savgol_filter

import ascakit as ak
from ascakit import preprocess as pp

GROUPS = {"g": [*"aaaaabbbbb"]}


def amounts(seed=0, width=1500):
    rng = np.random.default_rng(seed)
    return rng.lognormal(12, 1.5, width) * rng.lognormal(0, 0.25, (10, width))


def prepared(values, step):
    return ak.asca(values, "g", GROUPS, preprocess=step, missing="impute").preprocessed.to_numpy()


@pytest.mark.parametrize("step", ["pqn", "median"])
@pytest.mark.parametrize("missing", [0, 0.15])
def test_dilution_changes_only_the_unit(step, missing):
    rng, values = np.random.default_rng(1), amounts(width=60)
    values[rng.random(values.shape) < missing] = np.nan
    ratios = prepared(values * rng.lognormal(size=(10, 1)), step) / prepared(values, step)
    np.testing.assert_allclose(ratios, ratios[0, 0], rtol=1e-8)


def test_pqn_keeps_the_units_so_that_an_offset_keeps_its_meaning():
    values = amounts()
    assert np.median(prepared(values, "pqn") / values) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("step", ["pqn", "median"])
@pytest.mark.parametrize("censored", [False, True])
def test_no_dilution_is_left_by_missing_values(step, censored):
    """With a detection limit, the median of the observed values leaves half of the dilution."""
    left = []
    for seed in range(8):
        true = amounts(seed)
        values = true * np.repeat([1, 3], 5)[:, None]
        chance = values if censored else np.random.default_rng(seed).random(values.shape)
        values[chance < np.quantile(chance, 0.3)] = np.nan
        seen = ~np.isnan(values).all(axis=0)
        factors = prepared(values[:, seen], step) / true[:, seen]
        logs = np.log(np.nanmean(np.where(np.isnan(values[:, seen]), np.nan, factors), axis=1))
        left.append(logs[5:].mean() - logs[:5].mean())
    assert abs(np.mean(left)) < 0.01


def test_a_complete_sample_is_divided_by_its_plain_median():
    values = amounts(width=31)
    values[0, :9] = np.nan
    expected = values[1:] / np.median(values[1:], axis=1, keepdims=True)
    np.testing.assert_allclose(prepared(values, "median")[1:], expected)


@pytest.mark.parametrize("step", ["pqn", "median"])
def test_samples_with_few_values_or_none_are_kept_also_in_folds(step):
    values = amounts(width=20)
    values[0] = values[1, 3:] = values[2:5, :3] = np.nan
    assert np.isfinite(prepared(values, step)).all()
    values = amounts(width=20)
    values[0, 0] = np.nan
    model = ak.asca(values, "g", GROUPS, preprocess=step, missing="impute")
    assert np.isfinite(ak.cross_validated_scores(model, "g", folds=5).scores).all(axis=None)


AXIS = np.r_[900:1000:2, 1200:1260:2, 1262:1300:2]
SPECTRA = amounts(width=len(AXIS))
FILTER = pp.SavitzkyGolay(7, 2, 1)
BY_BAND = np.hstack([savgol_filter(band, 7, 2, 1) for band in np.split(SPECTRA, [50, 80], axis=1)])


@pytest.mark.parametrize(
    "labels",
    [
        AXIS,
        -AXIS,
        1e7 / AXIS,
        AXIS.astype(str),
        [f"X{place / 10}" for place in AXIS],
        [f"{place} cm-1" for place in AXIS],
        pd.MultiIndex.from_product([["nir"], AXIS]),
        np.r_[:50, :30, 100:119],
    ],
)
def test_each_band_is_filtered_on_its_own(labels):
    found = prepared(pd.DataFrame(SPECTRA, columns=labels), FILTER)
    np.testing.assert_allclose(found, BY_BAND, atol=1e-6)


@pytest.mark.parametrize(
    "labels",
    [
        np.geomspace(400, 2500, 99),
        *(np.round(400 + step * np.arange(99)) for step in (0.6, 1.2, 1.5, 1.8, 2.5)),
        [f"{'ab'[i % 2]}{i**2}" for i in range(99)],
    ],
)
def test_drifting_rounded_or_other_labels_are_one_band(labels):
    found = prepared(pd.DataFrame(SPECTRA, columns=labels), FILTER)
    np.testing.assert_allclose(found, savgol_filter(SPECTRA, 7, 2, 1), atol=1e-6)


def test_chosen_variables_are_filtered_by_band():
    found = prepared(SPECTRA, pp.SavitzkyGolay(7, 2, 1, variables=np.r_[:50, 80:99]))
    np.testing.assert_allclose(found[:, :50], BY_BAND[:, :50], atol=1e-6)
    np.testing.assert_allclose(found[:, 80:], BY_BAND[:, 80:], atol=1e-6)


def test_a_baseline_spans_a_removed_band():
    curves = SPECTRA[:, :3] @ np.vander(AXIS / 1000, 3).T
    found, plain = (
        prepared(pd.DataFrame(values, columns=AXIS), "baseline")
        for values in (SPECTRA + curves, SPECTRA)
    )
    np.testing.assert_allclose(found, plain, atol=1e-5)
