import pickle

import numpy as np
import pytest
from scipy import stats

import ascakit as ak
from ascakit.inference.uncertainty.refitting import procrustes
from small_models import assert_close, factorial, unbalanced_fit


def half_widths(result):
    return ((result.scores_high - result.scores_low) / 2)["PC1"]


def test_turned_loadings_align_back_exactly():
    rng = np.random.default_rng(0)
    loadings, turn = (np.linalg.qr(rng.normal(size=(rows, 3)))[0] for rows in (9, 3))
    assert_close(loadings @ turn @ procrustes(loadings @ turn, loadings), loadings)


def test_subjects_give_the_t_interval_of_their_means():
    table, rng = factorial(4, A=2, S=3), np.random.default_rng(0)
    values = 5 * rng.normal(size=6).repeat(4) + rng.normal(size=24)
    result = ak.bootstrap(ak.asca(values, "A/S", table), "A", n_resamples=400, rng=0)
    error = np.sqrt(values.reshape(2, 3, 4).mean(axis=2).var(axis=1, ddof=1).sum() / 3) / 2
    assert_close(half_widths(result), np.full(24, stats.t.ppf(0.975, 4) * error), 0.1)


def test_a_covariate_gives_about_the_interval_of_its_slope():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    result = ak.bootstrap(ak.asca(0.1 * x + noise, "x", {"x": x}), "x", rng=0)
    far, error = np.abs(x).argmax(), stats.linregress(x, noise).stderr
    assert half_widths(result)[far] == pytest.approx(1.97 * error * abs(x[far]), rel=0.2)


def test_loadings_are_covered_in_small_cells_with_many_variables():
    table, truth = factorial(4, A=2), np.repeat([1.0, 0.0], [20, 180])
    held = []
    for seed in range(10):
        values = np.random.default_rng(seed).normal(size=(8, 200))
        values[:4] += 3 * truth
        result = ak.bootstrap(ak.asca(values, "A", table), "A", n_resamples=50, rng=seed)
        true = truth / np.linalg.norm(truth)
        held.append((result.loadings_low["PC1"] <= true) & (true <= result.loadings_high["PC1"]))
    assert np.mean(held, axis=0)[:20].mean() > 0.9
    assert 0.92 < np.mean(held, axis=0)[20:].mean() < 0.98


def test_the_seed_repeats_the_result_also_with_gaps():
    responses, table, _ = unbalanced_fit()
    values = np.array(responses)
    values[[0, 1, 9], [0, 0, 3]] = np.nan
    model = ak.asca(values, "A * B", table, scale="auto", missing="impute")
    first = pickle.loads(pickle.dumps(ak.bootstrap(model, "A + A:B", 2, n_resamples=20, rng=1)))
    again, other = (ak.bootstrap(model, "A + A:B", 2, n_resamples=20, rng=s) for s in (1, 2))
    assert first.loadings_low.equals(again.loadings_low)
    assert not first.loadings_low.equals(other.loadings_low)
    assert (first.loadings_low < first.loadings).all(axis=None)
    assert (first.scores < first.scores_high).all(axis=None)


def test_draws_that_lose_a_cell_are_counted():
    table = factorial(1, A=2, S=2, B=2).drop(index=1)
    values = np.random.default_rng(0).normal(size=(7, 3))
    values[:3, 0] = 1
    model = ak.asca(values, "A/S + A * B", table, scale="auto")
    result = ak.bootstrap(model, "A", n_resamples=100, rng=0)
    assert 12 < result.n_discarded < 38  # a quarter draw the incomplete subject twice
    assert f"{result.n_discarded} discarded" in " ".join(repr(result).split())
    assert np.isfinite(result.loadings_low).all(axis=None)


def test_bad_requests_are_explained():
    model = ak.asca(np.random.default_rng(0).normal(size=(6, 3)), "A + B", factorial(1, A=2, B=3))
    with pytest.raises(ValueError, match="nothing to resample"):
        ak.bootstrap(model, "A")
    with pytest.raises(ValueError, match="at least 20"):
        ak.bootstrap(model, "A", n_resamples=5)
    with pytest.raises(ValueError, match="between 0 and 1"):
        ak.bootstrap(model, "A", confidence=95)
