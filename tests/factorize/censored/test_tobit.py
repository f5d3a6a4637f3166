import numpy as np
import pytest
from scipy import optimize, stats

from ascakit.factorize.censored.tobit import WEAK_PRIOR, Censored, tobit


def problem(softness):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(np.column_stack([np.ones(30), rng.normal(size=(30, 2))]))[0]
    values = 3 * basis @ rng.normal(size=(3, 6)) + rng.normal(size=(30, 6))
    limits = rng.normal(-0.3, 0.3, size=(30, 1))
    values[values < limits + softness * rng.normal(size=values.shape)] = np.nan
    return Censored(values, limits, softness), basis


@pytest.mark.parametrize("softness", [0, 0.3, 2])
def test_the_fit_maximises_the_plain_likelihood(softness):
    data, basis = problem(softness)
    fit = tobit(data, basis)
    for j, y in enumerate(data.values.T):
        seen = ~np.isnan(y)

        def loss(point, y=y, seen=seen):
            mean, sd = basis @ point[:3], np.exp(point[3])
            below = stats.norm.logcdf(data.limits[~seen, 0], mean[~seen], np.hypot(sd, softness))
            return -stats.norm.logpdf(y[seen], mean[seen], sd).sum() - below.sum()

        best = optimize.minimize(loss, np.zeros(4), method="BFGS", jac="3-point", tol=1e-9)
        np.testing.assert_allclose(fit.coordinates[:, j], best.x[:3], atol=1e-5)
        assert fit.sd[j] == pytest.approx(np.exp(best.x[3]), rel=1e-5)
        constant = seen.sum() * np.log(2 * np.pi) / 2
        assert fit.log_likelihood[j] - constant == pytest.approx(-best.fun)


@pytest.mark.parametrize("softness", [0, 1])
def test_the_completed_table_is_a_fixed_point_of_em(softness):
    data, basis = problem(softness)
    fit = tobit(data, basis)
    means = basis @ fit.coordinates
    values, hidden = data.completed(basis, fit.coordinates, fit.sd)
    np.testing.assert_allclose(basis.T @ values, fit.coordinates, atol=1e-6)
    np.testing.assert_allclose((np.square(values - means).sum(0) + hidden) / 30, fit.sd**2, 1e-6)


@pytest.mark.parametrize("softness", [0, 0.7])
@pytest.mark.parametrize("limits_of", ["variables", "batches"])
def test_sufficient_statistics_give_the_fit_of_single_samples(softness, limits_of):
    rng, cell = np.random.default_rng(0), np.arange(36) % 3
    basis = np.eye(3)[cell] / 12**0.5
    values = rng.normal(size=(36, 40)) + rng.normal(0, 3, size=(3, 40))[cell]
    limits = rng.normal(size=(1, 40)) if limits_of == "variables" else np.arange(36)[:, None] % 2.0
    values[:, 0], values[:, 1] = 7.1, -9
    values[values < limits] = np.nan
    pooled = Censored(values, limits, softness)
    single = Censored(values, np.broadcast_to(limits, values.shape), softness)
    assert pooled.groups(basis).max() < 6 < single.groups(basis).max()
    ours, expected = tobit(pooled, basis), tobit(single, basis)
    assert ours.undetermined.any()
    for name, found in vars(ours).items():
        np.testing.assert_allclose(found, vars(expected)[name], atol=1e-8, err_msg=name)
    fills = (data.completed(basis, ours.coordinates, ours.sd) for data in (pooled, single))
    for found, plain in zip(*fills, strict=True):
        np.testing.assert_allclose(found, plain)


def test_units_and_origin_change_nothing():
    data, basis = problem(0.5)
    moved = Censored(1e9 + 1e4 * data.values, 1e9 + 1e4 * data.limits, 5e3)
    np.testing.assert_allclose(tobit(moved, basis).sd, 1e4 * tobit(data, basis).sd, rtol=1e-8)


def test_an_empty_cell_lies_where_the_prior_balances_the_likelihood():
    basis = np.kron(np.eye(2), np.full((3, 1), 3**-0.5))
    values = np.array([[5], [6], [7], [np.nan], [np.nan], [np.nan]])
    fit = tobit(Censored(values, np.ones((1, 1))), basis)
    a = optimize.brentq(lambda a: stats.norm.pdf(a) / stats.norm.cdf(a) - WEAK_PRIOR * a, 0, 5)
    assert a == pytest.approx(2.1, abs=0.05)  # as the docs and the model's notes say
    means = (basis @ fit.coordinates)[[0, 3], 0]
    np.testing.assert_allclose(means, [6, 1 - a * np.sqrt(2 / 3)], atol=1e-5)
    assert fit.undetermined.all()
