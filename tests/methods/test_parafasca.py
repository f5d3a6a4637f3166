import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from ascakit.methods.parafasca import core_consistency, least_congruence

pytest.importorskip("tensorly")


def planted(shape, rank, noise=0.0, size=1.0):
    rng = np.random.default_rng(0)
    profiles = [rng.normal(size=(levels, rank)) for levels in shape]
    profiles = [profile - profile.mean(axis=0) for profile in profiles]
    loadings, names = rng.normal(size=(40, rank)), "ABG"[: len(shape)]
    design = ak.datasets.factorial(dict(zip(names, shape, strict=True)), replicates=2)
    codes = np.unravel_index(np.arange(len(design)) // 2, shape)
    scores = np.prod([p[c] for p, c in zip(profiles, codes, strict=True)], axis=0)
    values = scores @ loadings.T + noise * rng.normal(size=(len(design), 40))
    return ak.asca(size * values, "*".join(names), design), [*profiles, loadings]


@pytest.mark.parametrize(
    ("shape", "rank", "size"), [((5, 6), 3, 1), ((4, 4), 2, 1e-9), ((3, 4, 4), 2, 1e9)]
)
def test_an_exact_array_is_recovered(shape, rank, size):
    model, truth = planted(shape, rank, size=size)
    term = ":".join("ABG"[: len(shape)])
    result = pickle.loads(pickle.dumps(ak.parafasca(model, term, rank, n_starts=3, rng=0)))
    assert result.core_consistency == pytest.approx(100, abs=1e-4)
    assert result.converged
    assert not result.notes
    for found, true in zip([*result.modes.values(), result.loadings], truth, strict=True):
        cosines = (found / np.linalg.norm(found, axis=0)).T @ (true / np.linalg.norm(true, axis=0))
        assert_allclose(abs(cosines).max(axis=0), 1, atol=1e-7)
    assert_allclose(result.scores @ result.loadings.T, model.effect(term), atol=1e-4 * size)
    assert_allclose(result.augmented_scores, result.scores, atol=1e-4 * size)
    assert result.explained_variance_ratio.is_monotonic_decreasing


def test_one_component_is_always_consistent():
    result = ak.parafasca(planted((4, 5), 3, noise=1)[0], "A + A:B", 1, n_starts=2, rng=0)
    assert result.core_consistency == pytest.approx(100)
    assert result.fit == pytest.approx(result.explained_variance_ratio.iloc[0], rel=1e-5)


def test_a_centred_factor_of_two_levels_gives_the_pca_and_says_so():
    model = planted((2, 5), 3, noise=1)[0]
    result, sca = ak.parafasca(model, "A:B", 2), model.sca("A:B", 2)
    assert_allclose(result.loadings, sca.loadings, atol=1e-9)
    assert_allclose(result.augmented_scores, sca.augmented_scores, atol=1e-9)
    assert np.isnan(result.core_consistency)
    assert "not unique" in " ".join(repr(result).split())


def test_the_checks_of_a_solution_match_hand_calculations():
    core = np.zeros((2, 2, 2))
    core[0, 0, 0], core[1, 1, 1], core[0, 1, 0] = 1, 1, 0.5
    assert core_consistency(core, [np.eye(2)] * 3) == pytest.approx(87.5)
    alike = np.array([[1, 0.8], [0, 0.6]])
    assert least_congruence([alike * [1, -1], alike, alike]) == pytest.approx(-0.512)


def test_the_core_consistency_shares_a_components_size_equally_among_the_modes():
    core = np.zeros((2, 2, 2))
    core[0, 0, 0], core[1, 1, 1], core[0, 1, 0] = 8, 1, 2
    for carrier in range(3):
        modes = [np.diag([8.0, 1]) if mode == carrier else np.eye(2) for mode in range(3)]
        # The stray entry is 2 / (2 * 1 * 2).
        assert core_consistency(core, modes) == pytest.approx(87.5)


def test_the_order_of_the_factors_does_not_change_the_core_consistency():
    model = planted((5, 6), 2, noise=1.5)[0]
    turned = ak.asca(model.preprocessed, "B*A", model.design.table)
    one, other = (ak.parafasca(m, "A:B", 3, rng=0) for m in (model, turned))
    assert one.core_consistency < 99
    assert one.core_consistency == pytest.approx(other.core_consistency, abs=0.01)


def test_bad_requests_are_refused():
    model = planted((3, 3), 1, noise=1)[0]
    with pytest.raises(ValueError, match="two crossed factors"):
        ak.parafasca(model, "A", 1)
    with pytest.raises(ValueError, match="only 4 components"):
        ak.parafasca(model, "A:B", 5)
    holed = ak.asca(model.preprocessed[2:], "A*B", model.design.table[2:], ss_type=2)
    with pytest.raises(ValueError, match="1 of 9 have no sample"):
        ak.parafasca(holed, "A:B", 1)
