"""The steps for peak tables, and the projection of their QCs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from ascakit import preprocess as pp

DESIGN, RNG = {"g": [*"abc"] * 8}, np.random.default_rng(0)
PEAKS = pd.DataFrame(RNG.lognormal(size=(24, 9)), columns=[*"rstuvwxyz"])


def fit(steps, values=PEAKS, **options):
    return ak.asca(values, "g", DESIGN, preprocess=steps, **options)


def test_the_base_changes_neither_means_nor_fold_changes():
    ten, natural = fit(pp.Log(1, base=10)), fit(pp.Log(1))
    assert_allclose(ten.preprocessed, np.log10(PEAKS + 1))
    assert_allclose(*(m.marginal_means("g", units="data") for m in (ten, natural)))
    pd.testing.assert_frame_equal(*(ak.anova(m).top("g") for m in (ten, natural)))
    with pytest.raises(ValueError, match="above 1"):
        pp.Log(base=1)


def test_glog_has_its_formula_and_inverse():
    values, step = PEAKS - 1, pp.GLog(2)
    result = fit(step, values).preprocessed
    assert_allclose(result, np.log((values + np.sqrt(values**2 + 4)) / 2))
    assert_allclose(step.inverse(result.to_numpy(), None), values)


def test_glog_finds_where_additive_noise_gives_way():
    noise = RNG.normal(size=(2, 24, 400))
    values = np.geomspace(1, 1e5, 400) * np.exp(0.1 * noise[0]) + 20 * noise[1]
    values[::5, ::7] = np.nan
    ((_, transition),) = fit("glog", values, missing="impute").preprocessing.steps
    assert transition == pytest.approx(20 / 0.1, rel=0.1)


def test_pqn_takes_its_reference_from_the_qcs():
    profile = PEAKS.iloc[0]
    qcs = pd.DataFrame([profile / 2, profile, profile * 3]).iloc[:, ::-1]
    expected = PEAKS.div((PEAKS / profile).median(axis=1), axis=0)
    assert_allclose(fit(pp.PQN(qcs)).preprocessed, expected)
    with pytest.raises(ValueError, match="reference first"):
        fit(["sqrt", pp.PQN(qcs)])
    with pytest.raises(ValueError, match="the samples themselves"):
        pp.PQN(PEAKS["r"] > 1)


def test_an_incomplete_sample_in_the_plane_of_the_components_keeps_its_scores():
    model = fit((), PEAKS.mask(PEAKS > 6), missing="impute")
    sample = model.marginal_means("g")[:1]
    assert_allclose(model.transform(sample.assign(r=np.nan), "g"), model.transform(sample, "g"))
    with pytest.raises(ValueError, match="cannot be projected"):
        model.transform(sample * np.nan, "g")
