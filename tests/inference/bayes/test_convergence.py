"""R-hat and ESS, against ArviZ and against theory."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ascakit.inference.bayes import ess, rhat


def autoregressive(memory, shape):
    return lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=shape))


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
@pytest.mark.parametrize("memory", [-0.3, 0, 0.6, 0.95])
@pytest.mark.parametrize("shift", [0, 2])
def test_both_match_arviz(memory, shift):
    arviz = pytest.importorskip("arviz")
    draws = np.exp(autoregressive(memory, (4, 501)) + shift * np.eye(4, 1))
    assert rhat(draws) == pytest.approx(arviz.rhat(draws), rel=1e-9)
    expected = min(
        arviz.ess(draws, method="bulk"), arviz.ess(draws, method="tail", prob=(0.05, 0.95))
    )
    assert ess(draws) == pytest.approx(expected, rel=1e-6)


def test_ess_of_an_autoregression_is_known():
    assert ess(autoregressive(0.6, (3, 4, 5000))) == pytest.approx([5000] * 3, rel=0.12)


def test_rhat_sees_a_chain_that_differs_only_in_spread():
    assert rhat(autoregressive(0, (4, 500)) * [[1], [1], [1], [3]]) > 1.05


def test_a_single_series_is_refused():
    with pytest.raises(ValueError, match="last two axes"):
        ess(np.arange(100))
