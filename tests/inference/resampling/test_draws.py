from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from ascakit.inference.resampling.draws import Arrangements, Permutations
from ascakit.inference.resampling.engine import p_value


def assignment(cells, order):
    moved = np.empty_like(cells)
    moved[np.asarray(order)] = cells
    return tuple(moved)


@pytest.mark.parametrize("seed", range(10))
def test_enumeration_gives_each_arrangement_once(seed):
    rng = np.random.default_rng(seed)
    cells, strata = rng.integers(0, 3, 6), rng.integers(0, 1 + seed % 3, 6)
    allowed = [order for order in permutations(range(6)) if (strata[list(order)] == strata).all()]
    expected = {assignment(cells, order) for order in allowed}
    arrangements = Arrangements(cells, strata)
    found = [assignment(cells, order) for order in arrangements.every()]
    assert arrangements.count == len(expected)
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize("most_sorted", [0, 25], ids=["swapped", "sorted"])
def test_random_permutations_are_uniform_within_strata(most_sorted, monkeypatch):
    monkeypatch.setattr("ascakit.inference.resampling.draws._MOST_SORTED_ROWS", most_sorted)
    strata = np.array([1, 0, 1, 0, 0, *[2] * 20])
    draws = Permutations(Arrangements(np.arange(25), strata), 6000, 0)
    orders = np.vstack(list(draws.batches(512)))
    assert (np.sort(orders, axis=1) == np.arange(25)).all()
    assert (orders == np.vstack(list(draws.batches(777)))).all()
    assert (strata[orders] == strata).all()
    counts = Counter(map(tuple, orders[:, :5]))
    assert len(counts) == 12
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


def test_p_value_counts_ties_and_the_observed_draw():
    null = np.array([0.1, 0.3, 0.5])
    assert p_value(0.1 + 0.2, null) == 3 / 4
    assert p_value(0.1 + 0.2, null, exact=True) == 2 / 3
    assert p_value(-0.3, -null) == 3 / 4
    assert p_value(np.inf, null) == 1 / 4


def test_a_statistic_that_is_no_number_never_becomes_a_p_value():
    with pytest.raises(FloatingPointError):
        p_value(np.nan, np.ones(3))
    with pytest.raises(FloatingPointError):
        p_value(1.0, np.array([np.nan]))
