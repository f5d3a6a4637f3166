import numpy as np
import pytest
from scipy import stats

from ascakit.inference.diagnostics.shares import direction_tail, share_tail


@pytest.mark.parametrize("df", [8, 40, 5000])
@pytest.mark.parametrize("tail", [0.05, 1e-3, 1e-6])
def test_one_variable_follows_the_beta_distribution(df, tail):
    share = stats.beta.isf(tail, 0.5, (df - 1) / 2)
    assert direction_tail(share, np.ones(1), df) == pytest.approx(tail, rel=0.2)


def test_tails_match_random_rotations():
    spectrum = 1 / np.arange(1, 13)
    spectrum /= spectrum.sum()
    frames = np.linalg.qr(np.random.default_rng(0).normal(size=(40_000, 20, 4)))[0]
    shares = spectrum @ frames[:, :12] ** 2
    one = np.quantile(shares[:, 0], 0.99)
    several = np.quantile(shares @ [1, 1, 0.5, 0.2], 0.99)
    assert direction_tail(one, spectrum, 20) == pytest.approx(0.01, rel=0.2)
    traces = [np.sum(np.array([1, 1, 0.5, 0.2]) ** power) for power in (1, 2, 3)]
    assert share_tail(several, spectrum, 20, traces) == pytest.approx(0.01, rel=0.2)
