import pickle
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from ascakit.methods.gasca import find_groups


@pytest.fixture(scope="module")
def model():
    mice = ak.datasets.load_nutrimouse(block="lipids")
    return ak.asca(mice.responses.assign(flat=0.1), "genotype * diet", mice.design, scale="auto")


def plain_groups(size, threshold):
    groups = [{a} for a in range(len(size))]
    for a, b in sorted(combinations(range(len(size)), 2), key=lambda pair: -size[pair]):
        if size[a, b] < threshold:
            break
        for one, other in ((a, b), (b, a)):
            for group in groups:
                if one in group and all(size[m, other] >= size[a, b] for m in group):
                    group.add(other)
        if not any({a, b} <= group for group in groups):
            groups.append({a, b})
    return {frozenset(g) for g in groups if len(g) > 1 and not any(g < h for h in groups)}


@pytest.mark.parametrize("threshold", [0.2, 0.5, 0.8])
@pytest.mark.parametrize("seed", range(3))
def test_groups_are_those_of_visiting_one_pair_at_a_time(seed, threshold):
    columns = np.random.default_rng(seed).normal(size=(5, 30))
    columns /= np.linalg.norm(columns, axis=0)
    size = np.abs(columns.T @ columns)
    found = {frozenset(group.tolist()) for group in find_groups(columns, threshold, False)}
    assert found == plain_groups(np.maximum(size, size.T), threshold)


def test_one_group_of_all_variables_gives_the_sca(model):
    sca = model.sca("diet")
    for options in ({"threshold": 0}, {"groups": [model.variables]}):
        result = ak.gasca(model, "diet", **options)
        for name in ("scores", "augmented_scores", "loadings", "explained_variance_ratio"):
            assert_allclose(getattr(result, name), getattr(sca, name), atol=1e-9)


def test_components_match_a_plain_deflation_and_are_zero_outside_one_group(model):
    result = pickle.loads(pickle.dumps(ak.gasca(model, "diet", 6, threshold=0.5)))
    left, metric = model.effect("diet").to_numpy(), np.eye(22)
    for name, members in result.members.items():
        axes = [np.linalg.svd(left * model.variables.isin(g))[2][0] for g in result.groups]
        axis = max(axes, key=lambda v: np.sum((left @ v) ** 2) / (v @ metric @ v))
        assert_allclose(abs(result.loadings[name]), abs(axis), atol=1e-9)
        assert_allclose(abs(result.scores[name]), abs(left @ axis), atol=1e-9)
        assert not result.loadings[name].drop(members).any()
        q = metric @ axis / np.sqrt(axis @ metric @ axis)
        left, metric = left - np.outer(left @ q, q), metric - np.outer(metric @ q, q)
    unexplained = np.sum(left**2) / model.ss["diet"]
    assert result.explained_variance_ratio.sum() == pytest.approx(1 - unexplained)


def test_two_levels_do_not_make_all_variables_one_group(model):
    result = ak.gasca(model, "genotype")
    correlations = (model.effect("genotype") + model.residuals).corr().abs()
    assert all(correlations.loc[g, g].to_numpy().min() >= 0.7 for g in result.groups)
    assert "with |r| of 0.7" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 1}, "the strongest pair has"),
        ({"threshold": 70}, "from 0 to 1"),
        ({"min_size": 20}, "No group has 20"),
        ({"groups": [["nothing"]]}, "'nothing'"),
    ],
)
def test_bad_requests_are_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        ak.gasca(model, "diet", **options)


@pytest.mark.parametrize(("count", "message"), [(10_001, "limit is 10,000"), (4000, "very long")])
def test_a_map_that_is_too_large_is_refused(count, message):
    wide = ak.asca(np.random.default_rng(0).normal(size=(4, count)), "g", {"g": list("aabb")})
    with pytest.raises(ValueError, match=message):
        ak.gasca(wide, "g")
