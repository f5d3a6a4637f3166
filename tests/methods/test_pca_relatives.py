"""APCA, REP-ASCA and PC-ANOVA."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import f_oneway
from sklearn.decomposition import PCA

import ascakit as ak

DESIGN = pd.DataFrame({"A": np.repeat(list("xyz"), 8), "B": list("uv") * 12})
LEVELS = pd.factorize(DESIGN["A"])[0]


def noise(seed=0, rows=24):
    return np.random.default_rng(seed).normal(size=(rows, 30))


@pytest.mark.parametrize("reduce", [0, 3])
def test_apca_is_a_pca_of_the_effect_plus_reduced_residuals(reduce):
    model = ak.asca(noise(), "A * B", DESIGN)
    left, singular, right = np.linalg.svd(model.residuals, full_matrices=False)
    rest, effect = (left * singular)[:, reduce:] @ right[reduce:], model.effect("A").to_numpy()
    pca = PCA(2).fit(effect + rest)
    found = ak.apca(model, "A", reduce, n_permutations=9, rng=0)
    assert_allclose(found.explained_variance_ratio, pca.explained_variance_ratio_)
    assert_allclose(found.scores, pca.transform(effect + rest), atol=1e-9)
    share = np.square(effect @ pca.components_.T).sum() / np.square(pca.singular_values_).sum()
    assert found.table["separation"][reduce] == pytest.approx(share)


def test_apca_without_any_residual_is_asca():
    model = ak.asca(noise()[2:], "A * B", DESIGN[2:])
    assert_allclose(ak.apca(model, "A", 16).scores, model.sca("A").scores, atol=1e-9)
    with pytest.raises(ValueError, match="the error has 16 components"):
        ak.apca(model, "A", 17)


def test_reduction_uncovers_an_effect_and_the_search_holds_its_level():
    def tested(y, seed):
        return ak.apca(ak.asca(y, "A + B", DESIGN), "A", 3, n_permutations=39, rng=seed)

    y = noise() + 1.5 * noise(1, 3)[LEVELS]
    y[:, :2] += 7 * noise(2)[:, :2]
    assert tested(y, 0).smallest_reduction in (1, 2)
    other = 30 * np.tile(noise(99, 2), (12, 1))
    tables = [tested(noise(seed) + other, seed).table for seed in range(25)]
    assert all((table["p_adjusted"] >= table["p_value"]).all() for table in tables)
    assert sum(table["p_adjusted"].min() <= 0.05 for table in tables) <= 4


@pytest.mark.parametrize("scale", [None, "auto"])
def test_rep_asca_ignores_anything_along_the_error(scale):
    again, ids = noise(1, 12), np.repeat(list("pqrs"), 3)

    def fit(y, reduce):
        return ak.rep_asca(
            y, "A * B", DESIGN, repeats=again, sample=ids, reduce=reduce, scale=scale
        )

    y = noise()
    assert_allclose(fit(y, 0).table["ss"], ak.asca(y, "A * B", DESIGN, scale=scale).table["ss"])
    axes = np.linalg.svd(again - pd.DataFrame(again).groupby(ids).transform("mean"))[2][:2]
    wanted = ak.asca(y - y @ axes.T @ axes, "A * B", DESIGN, scale=scale).table
    for data in (y, y + 50 * noise(2)[:, :2] @ axes):
        found = pickle.loads(pickle.dumps(fit(data, 2)))
        assert_allclose(found.table["ss"], wanted["ss"])
        assert_allclose(found.percent.loc[2], wanted["percent"][:-1])
    with pytest.raises(ValueError, match="have 8 components"):
        fit(y, 9)


def test_rep_asca_preprocesses_both_tables_and_needs_repeats():
    y, again = np.exp(noise()), pd.DataFrame(np.exp(noise(1, 12)), list("pqrs") * 3)
    logged = ak.rep_asca(y, "A", DESIGN, repeats=again, reduce=2, preprocess="log")
    by_hand = ak.rep_asca(np.log(y), "A", DESIGN, repeats=np.log(again), reduce=2)
    assert_allclose(logged.table["ss"], by_hand.table["ss"])
    with pytest.raises(ValueError, match="No sample occurs twice"):
        ak.rep_asca(y, "A", DESIGN, repeats=again.to_numpy(), reduce=1)


def test_pc_anova_is_an_anova_of_pca_scores():
    found, scores = ak.pc_anova(ak.asca(noise(), "A", DESIGN), 3), PCA(3).fit_transform(noise())
    wanted = f_oneway(*(scores[level == LEVELS] for level in range(3)))
    assert_allclose(found.scores, scores, atol=1e-9)
    assert_allclose(found.anova.p_value["A"], wanted.pvalue)
    assert found.table.loc[("PC2", "A"), "f"] == pytest.approx(wanted.statistic[1])
