import numpy as np
import pandas as pd
import pytest

from ascakit import Design
from ascakit.datasets.simulation import factorial, simulate
from design_cases import effect, recompressed, visits

LEVELS = {"A": 3, "B": 4}


def test_a_factorial_has_every_cell_equally_often():
    table = factorial({"A": 2, "time": ["early", "late"]}, replicates=3)
    assert table.value_counts().to_dict() == {
        (a, time): 3 for a in ("A1", "A2") for time in ("early", "late")
    }


@pytest.mark.parametrize(
    ("levels", "message"), [({"A": "xy"}, "'A'"), ({"A": 2.5}, "'A'"), ({"A": ["x", "x"]}, "'A'")]
)
def test_levels_are_a_count_or_distinct_labels(levels, message):
    with pytest.raises(ValueError, match=message):
        factorial(levels)


def test_a_seed_fixes_the_data():
    one, same, other = (simulate("A*B", LEVELS, effects={"A": 1}, rng=seed) for seed in (0, 0, 1))
    pd.testing.assert_frame_equal(one.responses, same.responses)
    assert not one.responses.equals(other.responses)


def test_a_fixed_effect_has_its_size_and_stays_in_its_term():
    table = recompressed(factorial(LEVELS, 4), 6)
    data = simulate("A*B", table, effects={"B:A": 2}, noise=0, rng=0)
    values = data.responses.to_numpy()
    assert data.responses.index.equals(table.index)
    assert np.sqrt(np.mean(values**2)) == pytest.approx(2)
    np.testing.assert_allclose(effect(Design("A*B", table), "A:B", values), values, atol=1e-12)


def test_a_random_effect_has_its_standard_deviation():
    design = Design("group + (1|subject)", visits())
    data = simulate(design, effects={"subject": 3}, noise=0, n_variables=2000, rng=0)
    values = data.responses.to_numpy()
    np.testing.assert_array_equal(values[::3], values[1::3])
    assert values.std() == pytest.approx(3, rel=0.02)


def test_noise_has_its_size_and_correlation():
    data = simulate("A", {"A": 2}, replicates=5000, n_variables=2, noise=2, correlation=0.5, rng=0)
    np.testing.assert_allclose(data.responses.cov(), [[4, 2], [2, 4]], atol=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": {"Z": 1}}, "no term 'Z'"),
        ({"effects": {"A": -1}}, "standard deviation"),
        ({"effects": {"A:B": 1, "B:A": 2}}, "'A:B' twice"),
        ({"noise": np.nan}, "standard deviation"),
        ({"correlation": 2}, "between 0 and 1"),
        ({"correlation": "high"}, "between 0 and 1"),
        ({"n_variables": 0}, "n_variables"),
        ({"replicates": 0}, "replicates"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        simulate("A*B", LEVELS, **options)


def test_a_whole_float_counts_the_variables_of_an_effect():
    data = simulate("A", {"A": 2}, effects={"A": 1}, n_variables=1e1, rng=0)
    assert data.responses.shape[1] == 10
