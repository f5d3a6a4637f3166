"""The batched normal equations, against one variable at a time and against their downdates."""

import numpy as np
import pytest
from scipy.linalg import null_space

import ascakit as ak
from ascakit.factorize.weighted_least_squares import WeightedLeastSquares
from small_models import factorial

SPACE = ak.Design("A * B", factorial(3, A=3, B=2)).space
BASIS = SPACE.basis[SPACE.cell]


@pytest.mark.parametrize("count", [3, 200])
def test_each_variable_gets_its_own_weighted_fit(count):
    rng = np.random.default_rng(0)
    weights, values = (
        rng.random((count, 18)) * (rng.random((count, 18)) > 0.3),
        rng.normal(size=(count, 18)),
    )
    weights[0, :3] = 0
    fit = WeightedLeastSquares(BASIS, weights)
    coordinates, residuals = fit.regress(values[:, None])
    assert not fit.full_rank[0]
    for j, root in enumerate(np.sqrt(weights)):
        X = root[:, None] * BASIS
        expected = np.linalg.lstsq(X, root * values[j], rcond=1e-7)[0]
        np.testing.assert_allclose(coordinates[j, 0], expected, atol=1e-8)
        np.testing.assert_allclose(residuals[j, 0], root * values[j] - X @ expected, atol=1e-8)
        assert fit.full_rank[j] == (not null_space(X, 1e-7).size)
        half = fit.root[0][j]
        np.testing.assert_allclose(half.T @ half, X.T @ X, atol=1e-12)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_the_imputed_fit_has_the_residuals_of_zero_weights(share):
    rng = np.random.default_rng(1)
    values, missing = rng.normal(size=(18, 40)), rng.random((18, 40)) < share
    model = ak.asca(
        np.where(missing, np.nan, values), "A * B", factorial(3, A=3, B=2), missing="impute"
    )
    residuals = WeightedLeastSquares(BASIS, 1.0 * ~missing.T).regress(values.T[:, None])[1]
    np.testing.assert_allclose(model.residuals, residuals[:, 0].T, atol=1e-10)
