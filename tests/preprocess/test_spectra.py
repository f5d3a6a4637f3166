"""Scatter correction, and ranges followed through every kind of model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from ascakit import preprocess as pp
from small_models import factorial

TABLE = factorial(1, A=2, S=5, B=3).assign(S=lambda table: table["A"] + table["S"])
RNG, AXIS = np.random.default_rng(0), np.arange(1100, 1220, 4)
NOISE = RNG.normal(size=(30, 30)) + RNG.normal(size=(10, 30))[pd.factorize(TABLE["S"])[0]]
NOISE += np.outer(pd.factorize(TABLE["B"])[0], RNG.normal(size=30))
SPECTRA = pd.DataFrame(3 + np.sin(AXIS / 9) + 0.05 * NOISE, columns=AXIS)
RANGES, KEPT = pp.Ranges([(1140, 1120), (1180, 1200)]), [*AXIS[5:11], *AXIS[20:26]]
SLOPE, DRAWS = pp.SavitzkyGolay(5, 2, 1), {"n_permutations": 49, "rng": 0}
SLOPES = ak.asca(SPECTRA, "B", TABLE, preprocess=SLOPE).preprocessed[KEPT]


def test_msc_is_that_of_r():
    i, j = np.arange(1, 5)[:, None], np.arange(1, 7)
    spectra = (1 + i / 5) * np.sin(j / 2) + i + np.cos(i * j) / 10
    model = ak.asca(spectra, "g", {"g": [*"aabb"]}, preprocess="msc")
    by_pls = [3.2515745218, 3.7547287476, 3.9475558458, 3.8403309272, 3.4256121032, 2.7110408935]
    assert_allclose(model.preprocessed.iloc[0], by_pls)


def test_emsc_regresses_new_spectra_on_the_training_mean():
    model = ak.asca(SPECTRA[:24], "B", TABLE[:24], preprocess="emsc")
    basis = np.column_stack([SPECTRA[:24].mean(), np.vander(AXIS - 1160.0, 3)])
    fit = np.linalg.lstsq(basis, SPECTRA.T, rcond=None)[0]
    expected = ((SPECTRA.T.to_numpy() - basis[:, 1:] @ fit[1:]) / fit[0]).T
    assert_allclose(model.preprocessed, expected[:24])
    scores = (expected[24:] - expected[:24].mean(axis=0)) @ model.sca("B").loadings
    assert_allclose(model.transform(SPECTRA[24:], "B"), scores)


def test_scatter_correction_needs_a_common_shape():
    with pytest.raises(ValueError, match="mean spectrum with peaks"):
        ak.asca(SPECTRA - SPECTRA.mean(), "B", TABLE, preprocess="msc")
    with pytest.raises(ValueError, match="do not rise"):
        ak.asca(SPECTRA.mul([-1] + [1] * 29, axis=0), "B", TABLE, preprocess="emsc")


FITS = {
    "asca": lambda y, **o: ak.asca(y, "A * B + (1|S)", TABLE, scale="auto", **o),
    "rebalanced": lambda y, **o: ak.rebalanced_asca(y, "A * B", TABLE, **o),
    "rm_asca": lambda y, **o: ak.rm_asca(y, "A * B + (1|S)", TABLE, **o),
    "limm_pca": lambda y, **o: ak.limm_pca(y, "A * B + (1|S)", TABLE, n_components=3, **o),
}
CALLS = [
    lambda m: m.preprocessed,
    lambda m: m.sca("B").loadings,
    lambda m: m.refit(np.arange(27)).effect("B"),
    lambda m: m.marginal_means("B", units="data"),
    lambda m: ak.permutation_test(m, **DRAWS).table,
    lambda m: ak.anova(m, moderate="trend").p_adjusted,
    lambda m: ak.cross_validated_scores(m, "B").scores,
    lambda m: ak.apca(m.least_squares, "B").loadings,
    lambda m: ak.anova_pls(m.least_squares, "B", 1).loadings,
    lambda m: ak.pc_anova(m.least_squares, 2).loadings,
]


@pytest.mark.parametrize("kind", FITS)
def test_ranges_after_a_derivative_equal_columns_chosen_by_hand(kind):
    model, by_hand = FITS[kind](SPECTRA, preprocess=[SLOPE, RANGES]), FITS[kind](SLOPES)
    assert list(model.variables) == KEPT
    for call in CALLS:
        pd.testing.assert_frame_equal(call(model), call(by_hand), rtol=1e-5, atol=1e-9)
    assert_allclose(model.transform(SPECTRA[:2], "B"), by_hand.transform(SLOPES[:2], "B"), 1e-5)


def test_steps_on_either_side_of_ranges_are_undone():
    def fit(spectra, steps):
        return ak.asca(spectra, "B", TABLE, preprocess=steps, scale="auto")

    late = pp.Log(base=10, variables=[1124])
    model = fit(SPECTRA, [pp.BoxCox(variables=[1100, 1180]), RANGES, late])
    by_hand = fit(SPECTRA[KEPT], [pp.BoxCox(variables=[1180]), late])
    assert_allclose(*(m.marginal_means("B", units="data") for m in (model, by_hand)))
    tops = (ak.anova(m).top("B").replace(r" \(.*", "", regex=True) for m in (model, by_hand))
    pd.testing.assert_frame_equal(*tops)


def test_bad_ranges_are_refused():
    with pytest.raises(ValueError, match="pairs of numbers"):
        pp.Ranges([1, 2, 3])
    with pytest.raises(ValueError, match="run from 1100 to 1216"):
        ak.asca(SPECTRA, "B", TABLE, preprocess=pp.Ranges((1, 2)))
    with pytest.raises(ValueError, match="places on an axis"):
        ak.asca(SPECTRA.rename(columns={1100: "fat"}), "B", TABLE, preprocess=RANGES)
    with pytest.raises(ValueError, match="complete spectra"):
        ak.asca(SPECTRA.mask(NOISE > 3), "B", TABLE, preprocess=RANGES, missing="impute")
