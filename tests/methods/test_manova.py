import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import eigh

import ascakit as ak
from reference_cases import reference_case, reference_names
from small_models import assert_close, factorial, unbalanced_fit

STATISTICS = ["wilks", "pillai", "hotelling_lawley", "roy"]


@pytest.mark.parametrize("name", reference_names("manova_*"))
def test_agrees_with_car(name):
    case = reference_case(name)
    responses = case.responses[case.values["variables"]]
    result = ak.manova(ak.asca(responses, case.formula, case.design, **case.options))
    for term, expected in case.values["terms"].items():
        assert_close(result.eigenvalues[term], expected["eigenvalues"], 1e-10)
        for key in STATISTICS:
            found = result.approximations.loc[term, key].to_dict()
            assert found == pytest.approx(expected[key], rel=1e-8, abs=0)
            assert result.table.loc[term, key] == found["statistic"]
        assert result.table.loc[term, "p_value"] == pytest.approx(
            expected["wilks"]["p_value"], rel=1e-8, abs=0
        )


def plain_weight(residuals):
    z = residuals / residuals.std(axis=0)
    u = (z[:, :, None] * z[:, None, :])[:, ~np.eye(z.shape[1], dtype=bool)]
    return min(u.var(axis=0).sum() / ((len(z) - 1) * (u.mean(axis=0) ** 2).sum()), 1)


@pytest.mark.parametrize("target", ["diagonal", "scalar"])
@pytest.mark.parametrize(("width", "shrinkage"), [(5, 0), (5, "auto"), (40, 0.3), (40, "auto")])
def test_agrees_with_full_matrices(width, shrinkage, target):
    responses, table, _ = unbalanced_fit(width)
    mixing = np.eye(width) + np.random.default_rng(0).uniform(size=width)
    model = ak.asca(np.asarray(responses) @ mixing, "A * B", table)
    result = ak.manova(model, shrinkage, target=target, n_permutations=9)
    error, others = model.residuals.to_numpy(), model.design.matrix().filter(regex="Inter|B")
    effect = model.fitted - others.to_numpy() @ np.linalg.lstsq(others, model.fitted, rcond=None)[0]
    weight = plain_weight(error) if shrinkage == "auto" else shrinkage
    variances = (error**2).sum(axis=0)
    goal = np.diag(variances) if target == "diagonal" else variances.mean() * np.eye(width)
    values, vectors = eigh(effect.T @ effect, (1 - weight) * error.T @ error + weight * goal)
    assert_close(result.eigenvalues["A"], values[:-3:-1])
    scores = (effect + error) @ vectors[:, :-3:-1] * np.sqrt(18)
    assert_close(abs(result.canonical("A").scores), abs(scores))
    assert "A:B" in str(pickle.loads(pickle.dumps(result)))


def test_full_shrinkage_to_a_scalar_is_asca():
    model = ak.asca(np.random.default_rng(0).normal(size=(18, 50)), "A*B", factorial(3, A=3, B=2))
    options = {"method": "marginalized", "n_permutations": 199, "rng": 0}
    result = ak.manova(model, 1, target="scalar", statistic="hotelling_lawley", **options)
    ratio = 50 * model.ss["A"] / model.ss["Residuals"]
    assert result.table.loc["A", "hotelling_lawley"] == pytest.approx(ratio)
    weights = result.canonical("A").loadings
    assert_close(weights / np.linalg.norm(weights, axis=0), model.sca("A").loadings)
    assert result.table["p_value"].to_dict() == ak.permutation_test(model, **options).p_values


@pytest.mark.parametrize("gap", [0.5, 1e4])
def test_each_arrangement_is_a_refit_with_its_own_weight(gap):
    rng = np.random.default_rng(3)
    values = rng.normal(size=(8, 12)) + rng.normal(size=(8, 1)) + gap * (np.arange(8) < 4)[:, None]
    z = (values - values.mean(axis=0)) / values.std(axis=0)

    def root(chosen):
        inside = np.isin(np.arange(8), chosen)[:, None]
        effect = np.where(inside, 1, -1) * z[list(chosen)].mean(axis=0)
        w = (z - effect).T @ (z - effect)
        trace, norm = w.trace(), (w**2).sum()
        weight = min((4 / 6 * norm + trace**2) / (8 * (norm - trace**2 / 12)), 1)
        return eigh(effect.T @ effect, (1 - weight) * w + weight * trace / 12 * np.eye(12))[0][-1]

    null = np.array([root(chosen) for chosen in combinations(range(8), 4)])
    found = ak.manova(ak.asca(values, "A", factorial(4, A=2)), "auto").table.loc["A", "p_value"]
    assert found == pytest.approx(np.mean(null >= null[0] * (1 - 1e-6)))


def test_one_variable_gives_the_anova_of_a_split_plot():
    oats = ak.datasets.load_oats()
    model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    assert_close(ak.manova(model).table["p_value"], ak.anova(model).p_value.iloc[0])


def test_a_between_subject_term_is_tested_on_subject_means():
    table = factorial(1, G=2, S=6, T=3)
    responses = pd.DataFrame(np.random.default_rng(0).normal(size=(36, 3)))
    found = ak.manova(ak.asca(responses, "G * T + (1|G:S)", table)).table.loc["G"]
    means = responses.groupby([table["G"], table["S"]]).mean()
    expected = ak.manova(ak.asca(means.to_numpy(), "G", factorial(6, G=2))).table.loc["G"]
    assert_close(found[[*STATISTICS, "p_value"]], expected[[*STATISTICS, "p_value"]])


def test_rotation_agrees_with_an_exact_f():
    model = ak.asca(np.random.default_rng(0).normal(size=(18, 4)), "A*B", factorial(3, A=3, B=2))
    exact, drawn = (ak.manova(model, method=m, rng=0).table["p_value"] for m in ("f", "rotation"))
    assert np.abs(exact - drawn).max() < 0.02
    assert set(ak.manova(model, statistic="roy", n_permutations=9).table["method"]) == {"rotation"}


def test_constant_and_redundant_variables_count_for_nothing():
    responses, table, model = unbalanced_fit(4)
    values = np.asarray(responses)
    padded = np.column_stack([values * [1e-6, 1, 1e6, 1], np.ones(24), 100 - values.sum(axis=1)])
    pd.testing.assert_frame_equal(
        ak.manova(ak.asca(padded, "A * B", table)).table, ak.manova(model).table
    )


@pytest.mark.parametrize(("sizes", "noisier"), [(3, 0), ([3, 4, 6, 7], 0.6)])
def test_level_on_wide_data_beside_a_large_effect(sizes, noisier):
    table, rng = factorial(sizes, A=2, B=2), np.random.default_rng(0)
    design, first = ak.Design("A * B", table), (table == ["a0", "b0"]).to_numpy()

    def p_value():
        values = rng.normal(size=(len(table), 500)) * (1 + noisier * first[:, :1])
        model = ak.asca(values + 20 * first[:, 1:] * rng.normal(size=500), design)
        return ak.manova(model, "auto", terms="A", n_permutations=99, rng=rng).table["p_value"]

    assert np.mean([p_value() <= 0.05 for _ in range(100)]) <= 0.11


def test_refusals_name_the_cure():
    with pytest.raises(ValueError, match=r"singular.*shrinkage='auto'"):
        ak.manova(unbalanced_fit(19)[2])
    model = unbalanced_fit(3)[2]
    with pytest.raises(ValueError, match="from 0 to 1"):
        ak.manova(model, 2)
    with pytest.raises(ValueError, match="No F approximation"):
        ak.manova(model, "auto", method="f")
    table = factorial(2, A=2, B=4, C=4)
    values = np.random.default_rng(0).normal(size=(64, 2))
    result = ak.manova(ak.asca(values, "A * B * C", table, random=["B", "C"]))
    assert np.isnan(result.table.loc["A", "p_value"])
    assert "A was not tested: its error combines crossed random terms" in str(result)


@pytest.mark.parametrize("shape", [(30, 34_000), (21_000, 50)], ids=["wide", "tall"])
def test_stored_data_give_the_table_of_data_in_memory(tmp_path, shape):
    design = factorial(np.array([1, 2, 3, 4]) * shape[0] // 10, A=2, B=2)
    values = np.random.default_rng(0).normal(size=shape)
    values[design["A"] == "a0"] *= 2
    np.save(tmp_path / "y.npy", values)
    stored, in_memory = (
        ak.manova(ak.asca(y, "A * B", design), "auto", terms="A", n_permutations=19, rng=0)
        for y in (np.load(tmp_path / "y.npy", mmap_mode="r"), values)
    )
    assert "below the robust test's" in " ".join(repr(stored).split())
    pd.testing.assert_frame_equal(stored.table, in_memory.table, rtol=1e-8)
