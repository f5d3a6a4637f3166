from fractions import Fraction

import numpy as np
import pytest

from ascakit.preprocess.columns import centre, medians
from ascakit.preprocess.convex import minimise


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("n_plain", [0, 200])
def test_centring_is_exact_for_constants_and_accurate_under_an_offset(order, missing, n_plain):
    rng = np.random.default_rng(0)
    constants = np.tile([0.1, 1 / 3, -7e15 / 3, 0], (49, 1))
    noise = rng.normal(size=(49, 2 + n_plain))
    noise[:, :2] += [1e8, -1e13]
    values = np.array(np.hstack([constants, noise]), order=order)
    missing_mask = rng.random(values.shape) < missing
    values[missing_mask] = np.nan
    centred = centre(values, missing_mask if missing else None)[0]
    assert not centred[:, :4].any()
    assert not centred[missing_mask].any()
    for column in range(4, min(8, values.shape[1])):
        seen = ~missing_mask[:, column]
        exact = np.array([Fraction(value) for value in values[seen, column]])
        expected = (exact - exact.mean()).astype(float)
        np.testing.assert_allclose(centred[seen, column], expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("shape", [(7, 9000), (1500, 30)])
def test_medians_skip_gaps_in_short_and_long_columns(shape):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape)
    values[1:][rng.random(shape)[1:] < 0.2] = np.nan
    values[1:, 1] = values[:, 0] = np.nan
    found = medians(values)
    assert np.isnan(found[0])
    np.testing.assert_array_equal(found[1:], np.nanmedian(values[:, 1:], axis=0))


@pytest.mark.parametrize("shape", [np.square, np.abs, lambda x: np.logaddexp(30 * x, -30 * x)])
def test_minima_are_found_inside_and_at_the_bounds_whatever_the_shape(shape):
    places = np.linspace(-7, 7, 101)
    found = minimise(lambda own: lambda x: shape(x - places[own]), 0 * places, 5)
    np.testing.assert_allclose(found, places.clip(-5, 5), atol=5e-6)
