from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import ascakit as ak


def data(sizes, columns):
    cell = np.repeat(np.arange(len(sizes)), sizes)
    table = pd.DataFrame({"A": cell // columns, "B": cell % columns})
    return np.random.default_rng(0).normal(size=(len(cell), 6)), table, cell


def padded_effects(values, cell, columns):
    """Pad the cells with their means, and return each term's effect in each cell."""
    groups, size = [values[cell == c] for c in range(cell.max() + 1)], np.bincount(cell).max()
    padded = np.array([[*g, *[g.mean(axis=0)] * (size - len(g))] for g in groups])
    padded = padded.reshape(-1, columns, size, 6) - padded.mean(axis=(0, 1))
    a, b = padded.mean(axis=(1, 2))[:, None], padded.mean(axis=(0, 2))[None]
    both = padded.mean(axis=2) - a - b
    effects = {"A": a, "B": b, "A:B": both}
    return {term: np.broadcast_to(e, both.shape).reshape(-1, 6) for term, e in effects.items()}


@pytest.mark.parametrize("term", ["A", "B", "A:B"])
def test_it_matches_real_padding(term):
    values, table, cell = data([2, 7, 3, 4, 2, 9, 3, 2, 5], 3)
    effects = padded_effects(values, cell, 3)
    model = ak.rebalanced_asca(values, "A * B", table)
    sca, (_, singular, right) = model.sca(term, 2), np.linalg.svd(effects[term])
    np.testing.assert_allclose(model.effect(term), effects[term][cell], atol=1e-12)
    np.testing.assert_allclose(np.abs(right[:2] @ sca.loadings), np.eye(2), atol=1e-9)
    np.testing.assert_allclose(
        sca.explained_variance_ratio, singular[:2] ** 2 / (singular**2).sum()
    )
    augmented = (effects[term][cell] + model.residuals) @ sca.loadings.to_numpy()
    np.testing.assert_allclose(sca.augmented_scores, augmented, atol=1e-12)
    np.testing.assert_allclose(model.refit(slice(None)).sca(term, 2).loadings, sca.loadings)


def test_the_published_test_is_the_unconstrained_one():
    values, table, cell = data([1, 1, 1, 3], 2)
    orders = map(list, permutations(range(6)))
    ss = np.array([(padded_effects(values[o], cell, 2)["A"][cell] ** 2).sum() for o in orders])
    model = ak.rebalanced_asca(values, "A * B", table)
    test = ak.permutation_test(model, method="unconstrained", statistic="ss")
    assert model.ss["A"] == pytest.approx(ss[0])
    assert test.p_values["A"] == pytest.approx(np.mean(ss >= ss[0] * (1 - 1e-10)))


def test_it_needs_a_full_factorial():
    values, table, _ = data([2, 3, 4, 2], 2)
    with pytest.raises(ValueError, match="all their interactions"):
        ak.rebalanced_asca(values, "A + B", table)


@pytest.mark.parametrize("method", [ak.rebalanced_asca, ak.limm_pca])
def test_methods_that_set_their_own_options_want_a_formula_as_text(method):
    mice = ak.datasets.load_nutrimouse("lipids")
    with pytest.raises(TypeError, match="must be text"):
        method(mice.responses, ak.Design("diet", mice.design))
