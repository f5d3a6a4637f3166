import pickle

import numpy as np
import pytest
from scipy import stats

import ascakit as ak
from ascakit.inference.planning.populations import Covariance, Pilot
from ascakit.inference.planning.resizing import replicated_unit, resized


@pytest.mark.parametrize(("width", "size"), [(1, 0.6), (50, 0.18)])
def test_power_is_that_of_the_noncentral_f(width, size):
    options = {"n_variables": width, "n_repetitions": 300, "replicates": 8, "rng": 0}
    curve = ak.power_curve("A", {"A": 3}, effects={"A": size}, effect_scales=[0, 1], **options)
    df = 2 * width, 21 * width
    exact = stats.ncf.sf(stats.f.isf(0.05, *df), *df, 24 * width * size**2)
    for found, expected in zip(curve.table["power"], [0.05, exact], strict=True):
        assert abs(found - expected) < 3 * np.sqrt(expected * (1 - expected) / 300)
    row = curve.table.iloc[1]
    wilson = stats.binomtest(round(300 * row["power"]), 300).proportion_ci(method="wilson")
    np.testing.assert_allclose([row["power_low"], row["power_high"]], wilson)


def test_a_point_does_not_depend_on_the_others():
    options = {"effects": {"A": 0.2}, "n_repetitions": 30, "rng": 1}
    curve = ak.power_curve("A", {"A": 2}, replicates=[30, 6], **options)
    alone = ak.power_curve("A", {"A": 2}, replicates=[6], **options)
    assert curve.table.iloc[0].equals(alone.table.iloc[0])
    assert pickle.loads(pickle.dumps(curve)).required == {"A": 30}
    assert alone.required == {"A": None}
    assert "with 30 samples per cell" in repr(curve)


@pytest.mark.parametrize(
    ("formula", "unique", "df"),
    [
        ("A/S", False, {"A": 1, "A:S": 8, "Residuals": 20}),
        ("A * T + (1|S)", True, {"A": 1, "T": 2, "A:T": 2, "S": 8, "Residuals": 16}),
        ("A * T", False, {"A": 1, "T": 2, "A:T": 2, "Residuals": 24}),
        ("A + (1|S/A)", False, {"A": 1, "S": 4, "S:A": 4, "Residuals": 20}),
    ],
)
def test_resizing_adds_whole_units(formula, unique, df):
    table = ak.datasets.factorial({"A": 2, "S": 3, "T": 3})
    design = ak.Design(formula, table.assign(S=table["A"] + table["S"]) if unique else table)
    assert resized(design, replicated_unit(design, None), 5)[0].df == df


def test_a_pilots_sizes_are_unbiased():
    design = ak.Design("A * B + (1|A:S)", ak.datasets.factorial({"A": 2, "S": 4, "B": 3}))
    effects = {"A": 0.5, "B": 0.3, "A:S": 0.8}
    data = ak.datasets.simulate(design, effects=effects, n_variables=5000, rng=0)
    sizes = Pilot.of(ak.asca(data.responses, design)).sizes
    for term, size in (effects | {"A:B": 0, "Residuals": 1}).items():
        assert sizes[term] ** 2 == pytest.approx(size**2, rel=0.06, abs=0.005)


@pytest.mark.parametrize("correlation", [0, 0.3])
def test_a_pilots_correlations_are_not_inflated(correlation):
    rng, found = np.random.default_rng(0), []
    true = (1 - correlation) * np.eye(100) + correlation
    for _ in range(100):
        estimate = Covariance.estimate(
            rng.normal(size=(15, 100)) @ np.linalg.cholesky(true).T, 15, 100
        )
        found.append(
            np.square(estimate.root.T @ estimate.root + np.diag(estimate.unique_sds**2)).sum()
        )
    # The sample covariance gives 7.7 times and 1.7 times the truth.
    assert np.mean(found) == pytest.approx(np.square(true).sum(), rel=0.25)


def test_a_pilot_predicts_the_power_of_its_population():
    stated = {"effects": {"A": 0.1}, "n_variables": 1000}
    data = ak.datasets.simulate("A", {"A": 2}, replicates=30, rng=0, **stated)
    pilot = ak.asca(data.responses, "A", data.design)
    options = {"replicates": [5], "n_repetitions": 150, "rng": 0}
    predicted = ak.power_curve(pilot, **options).table["power"][0]
    assert predicted == pytest.approx(
        ak.power_curve("A", {"A": 2}, **stated, **options).table["power"][0], abs=0.17
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": None}, "State the sizes"),
        ({"replicates": [1]}, "With replicates=1"),
        ({"replicates": [3, 4], "effect_scales": [1, 2]}, "either"),
        ({"replicates": []}, "either"),
        ({"unit": "A"}, "no random factor"),
        ({"noise": 0}, "nothing to test"),
        ({"n_permutations": 10}, "at least 19"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ak.power_curve("A", {"A": 2}, **{"effects": {"A": 1}} | options)


def test_a_pilot_takes_no_stated_sizes():
    oats = ak.datasets.load_oats()
    with pytest.raises(TypeError, match="'noise'"):
        ak.power_curve(ak.asca(oats.responses, "variety", oats.design), noise=2)
