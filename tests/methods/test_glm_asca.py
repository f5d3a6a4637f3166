"""The fit of glm_asca, and what every other call makes of it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import ascakit as ak
from ascakit.factorize.glm import irls
from test_every_model import CALLS, SUBJECTS, TABLE, VALUES

OFFSET = np.array([8, -10, 2, -2, -2, -1, -8, -1, -3, 13, 1, -1, -1, -3, -4, -2, 2, -1]) / 10
DESIGN = pd.DataFrame({"A": list("a" * 8 + "b" * 10), "B": list("xyz" * 6), "o": OFFSET})
COUNTS = pd.DataFrame(
    {
        "rare": [0, 1, 1, 0, 0, 2, 0, 2, 3, 16, 0, 0, 8, 4, 1, 4, 2, 0],
        "common": [24, 2, 10, 15, 16, 9, 5, 4, 9, 61, 13, 30, 21, 27, 5, 13, 31, 13],
        "abundant": [
            *(968, 43, 295, 174, 32, 339, 104, 77, 243),
            *(2418, 2572, 472, 183, 443, 745, 807, 615, 426),
        ],
    }
)
# R 4.2.2, glm and MASS 7.3-58.2's glm.nb: sequential A * B + offset(o), and the residual deviance.
R_DEVIANCES = {
    "negative_binomial": [
        [3.60607, 0.79431, 11.80812, 21.03036],
        [5.95008, 1.14927, 1.12979, 18.292],
        [11.41866, 0.16491, 10.99857, 18.5964],
    ],
    "poisson": [
        [14.54042, 5.83735, 13.77659, 21.03036],
        [19.96245, 2.53567, 2.60052, 44.25668],
        [2286.42647, 366.43374, 1033.83688, 2874.22408],
    ],
    "binomial": [
        [1.90481, 0.76903, 6.12305, 15.05176],
        [0.14147, 3.227, 1.0449, 17.43528],
        [8.3592, 0.2723, 3.51712, 9.97438],
    ],
}


@pytest.mark.parametrize("family", R_DEVIANCES)
def test_deviances_are_those_of_r(family):
    y = COUNTS.gt(COUNTS.median()) if family == "binomial" else COUNTS
    model = ak.glm_asca(y, "A * B", DESIGN, family=family, offset="o", ss_type=1)
    np.testing.assert_allclose(model.deviances, R_DEVIANCES[family], atol=1e-4)
    np.testing.assert_allclose(model.table["deviance"], model.deviances.sum())
    assert model.table["df"].tolist() == [1, 2, 2, 12]


def test_dispersions_are_those_of_r():
    model = ak.glm_asca(COUNTS, "A * B", DESIGN, offset="o")
    np.testing.assert_allclose(model.dispersion, [0, 0.09965857, 0.23771572], atol=1e-4)


def test_type_2_takes_each_term_last():
    def deviances(formula, ss_type):
        return ak.glm_asca(COUNTS, formula, DESIGN, ss_type=ss_type).deviances

    np.testing.assert_allclose(deviances("A * B", 2)["A"], deviances("B + A", 1)["A"], atol=1e-6)


def test_effects_maximise_the_penalised_likelihood():
    y, x = np.array([0, 0, 0, 0, 3, 0, 5, 1]), np.repeat([-1, 1], 4)

    def loss(b):
        eta = b[0] + b[1] * x
        return np.sum(np.exp(eta) - y * eta) + b[1] ** 2 / (2 * 2.5**2)

    intercept, slope = minimize(loss, [0, 0], tol=1e-10).x
    model = ak.glm_asca(y[:, None], "A", {"A": list("aaaabbbb")}, family="poisson")
    np.testing.assert_allclose(model.effect("A")[0], slope * x, atol=1e-3)
    means = model.marginal_means("A", units="data")[0]
    np.testing.assert_allclose(means, np.exp([intercept - slope, intercept + slope]), rtol=1e-3)
    assert ak.anova(model).top("A")["estimate"].item() == pytest.approx(2 * slope / np.log(2), 1e-3)


def test_rare_species_do_not_take_over_the_components():
    rng, a = np.random.default_rng(0), np.repeat([0, 1], 10)
    responding = rng.negative_binomial(3, 3 / (3 + 20 * 3.0 ** a[:, None]), (20, 10))
    singletons = np.eye(20)[:, rng.integers(20, size=50)]
    model = ak.glm_asca(np.hstack([responding, singletons]), "A", {"A": a.astype(str)})
    squares = np.square(model.effect("A")).sum()
    assert squares[:10].sum() < 0.2 * squares.sum()
    sca = model.sca("A")
    assert set(sca.loadings["PC1"].abs().nlargest(10).index) == set(range(10))
    weighted = model.effect("A") * model.component_weights
    assert np.square(weighted).sum()[10:].max() < 1.5  # pure noise has 1 on average
    np.testing.assert_allclose(sca.scores @ sca.loadings.T, weighted, atol=1e-10)


def test_a_level_of_zeros_weighs_no_more_than_its_evidence():
    y = COUNTS.assign(patchy=COUNTS["abundant"] * (DESIGN["B"] == "x"))
    model = ak.glm_asca(y, "B", DESIGN)
    squares = np.square(model.effect("B") * model.component_weights).sum()
    assert squares["patchy"] == pytest.approx(model.deviances["B"]["patchy"] + 2)


def test_a_variable_that_was_never_seen_changes_nothing():
    plain, padded = (ak.glm_asca(y, "A", DESIGN, offset="o") for y in (COUNTS, COUNTS.assign(no=0)))
    pd.testing.assert_frame_equal(plain.table, padded.table)
    assert (padded.marginal_means("A", units="data")["no"] == 0).all()
    assert np.isnan(ak.anova(padded, rng=0).p_value["A"]["no"])
    assert "Never present" in repr(padded)


def test_offsets_are_matched_and_kept():
    depth = np.log(COUNTS.sum(axis=1))
    y, design = COUNTS.rename(index="s{}".format), DESIGN.rename(index="s{}".format)
    model = ak.glm_asca(y, "A", design[::-1], offset="depth")
    for offset in depth.to_numpy(), depth.set_axis(y.index)[::-1] + 7:
        pd.testing.assert_frame_equal(ak.glm_asca(y, "A", design, offset=offset).table, model.table)
    subset = ak.glm_asca(y[2:], "A", design[2:], offset="depth")
    pd.testing.assert_frame_equal(model.refit(slice(2, None)).table, subset.table)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).table, model.table)


def test_chunks_change_nothing(monkeypatch):
    whole = ak.glm_asca(COUNTS, "A + B", DESIGN)
    table, score = whole.table, ak.anova(whole, rng=0).score
    monkeypatch.setattr(irls, "_CHUNK_ENTRIES", 1)
    model = ak.glm_asca(COUNTS, "A + B", DESIGN)
    pd.testing.assert_frame_equal(model.table, table)
    pd.testing.assert_frame_equal(ak.anova(model, rng=0).score, score)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (COUNTS / 3, {}, "raw counts"),
        (-COUNTS, {}, "raw counts"),
        (COUNTS.mask(COUNTS == 16), {}, "A count of nothing is 0"),
        (0 * COUNTS, {}, "do not vary"),
        (COUNTS, {"family": "binomial"}, "counts > 0"),
        (COUNTS, {"family": "gamma"}, "family"),
        (COUNTS > 2, {"family": "binomial", "offset": "depth"}, "np.log"),
        (COUNTS[["rare"]], {"offset": "depth"}, "Nothing was counted"),
        (COUNTS, {"offset": COUNTS.sum(axis=1)}, "logarithm"),
        (COUNTS, {"offset": [1, 2]}, "one number for each"),
        (COUNTS, {"offset": "B"}, "no finite number"),
        (COUNTS, {"offset": "dept"}, "no design column"),
    ],
)
def test_bad_input_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        ak.glm_asca(y, "A", DESIGN, **options)


TAKEN = {
    *("table", "fitted", "without", "marginal_means", "limits", "permutation_test", "anova"),
    *("contributions", "viz.scores", "viz.mspc", "viz.overview", "viz.volcano", "viz.percent"),
    *("viz.contributions", "viz.heatmap", "viz.hasse", "viz.cell_counts"),
}
ALSO_TAKEN = {
    "max_t": lambda m: ak.anova(m, "max_t", rng=0).p_adjusted["B"],
    "viz.anova": lambda m: ak.viz.anova(ak.anova(m, rng=0)),
    "viz.loadings": lambda m: ak.viz.loadings(m.sca("A:B")),
    "viz.null": lambda m: ak.viz.null_distribution(ak.permutation_test(m, rng=0), "B"),
}


@pytest.fixture(scope="module")
def model():
    counts = np.random.default_rng(0).poisson(np.exp(VALUES / 2))
    return ak.glm_asca(counts, SUBJECTS, TABLE)


@pytest.mark.parametrize("call", CALLS | ALSO_TAKEN)
def test_a_call_takes_the_model_or_names_what_to_use(call, model):
    if call in TAKEN | set(ALSO_TAKEN):
        result = (CALLS | ALSO_TAKEN)[call](model)
        if isinstance(result, pd.DataFrame | pd.Series):
            assert np.isfinite(result).all(axis=None)
        assert "nan" not in repr(result).split()
        return
    if call == "parafasca":
        pytest.importorskip("tensorly")
    with pytest.raises((ValueError, TypeError), match="fit asca"):
        CALLS[call](model)


def test_a_plot_refuses_the_test_of_another_model(model):
    other = ak.glm_asca(model.responses.values + 1, SUBJECTS, TABLE)
    with pytest.raises(ValueError, match="another model"):
        ak.viz.scores(model.sca("B"), test=ak.permutation_test(other, n_permutations=9))
