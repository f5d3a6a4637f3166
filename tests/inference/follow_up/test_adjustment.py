import numpy as np
import pytest
from scipy import stats

from ascakit.inference.follow_up.adjustment import adjusted
from ascakit.inference.follow_up.studentized_range import range_quantile, range_tail


@pytest.mark.parametrize("method", ["bh", "by"])
def test_false_discovery_rates_match_scipy(method):
    p = np.random.default_rng(0).random(200).round(2) ** 3
    expected = stats.false_discovery_control(p, method=method)
    np.testing.assert_allclose(adjusted(p, f"fdr_{method}"), expected)


def test_family_wise_methods_by_hand_and_nan_is_no_test():
    p = np.array([0.04, np.nan, 0.01, 0.03, 0.6])
    np.testing.assert_allclose(adjusted(p, "holm"), [0.09, np.nan, 0.04, 0.09, 0.6])
    np.testing.assert_allclose(adjusted(p, "bonferroni"), [0.16, np.nan, 0.04, 0.12, 1])


@pytest.mark.parametrize(("n_means", "df"), [(3, 1), (5, 7.3), (12, 78), (60, 2), (40, 5000)])
def test_studentized_range_matches_scipy(n_means, df):
    q = np.array([0, 2.0, 4.0, 7.0, range_quantile(0.95, n_means, np.array([df], float))[0]])
    expected = stats.studentized_range.sf(q, n_means, df)
    np.testing.assert_allclose(range_tail(q, n_means, np.array(df, float)), expected, atol=1e-7)
    assert expected[-1] == pytest.approx(0.05, abs=1e-7)


@pytest.mark.parametrize("df", [1.0, 10.0, 300.0])
def test_the_range_of_two_is_students_t_far_into_the_tail(df):
    t = np.array([0.5, 3, 10, 25])
    found = range_tail(np.sqrt(2) * t, 2, np.array(df))
    np.testing.assert_allclose(found, 2 * stats.t.sf(t, df), rtol=1e-6)


@pytest.mark.parametrize("n_means", [3, 1000])
@pytest.mark.parametrize(("least_df", "most_df"), [(1, 1.3), (7, 7), (1500, 2000)])
def test_many_studentized_ranges_at_once_are_those_of_a_few(n_means, least_df, most_df):
    rng = np.random.default_rng(0)
    q = np.r_[0, np.inf, np.nan, rng.uniform(0, 40, 20_000)]
    df = rng.uniform(least_df, most_df, len(q))
    tails, quantiles = range_tail(q, n_means, df), range_quantile(0.95, n_means, df)
    np.testing.assert_allclose(tails[:200], range_tail(q[:200], n_means, df[:200]), rtol=1e-7)
    np.testing.assert_allclose(quantiles[:3], range_quantile(0.95, n_means, df[:3]), rtol=1e-8)
