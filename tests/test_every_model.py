"""Every follow-up call and plot takes every kind of model, or says what to use instead."""

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import _structured, viz
from ascakit._result import Result
from small_models import factorial

TABLE = factorial(1, A=2, S=6, B=3).assign(S=lambda table: table["A"] + table["S"])[:-1]
TABLE["day"] = pd.factorize(TABLE["B"])[0]
RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(35, 6)) + RNG.normal(size=(12, 6))[pd.factorize(TABLE["S"])[0]]
VALUES[:, :2] += 2 * TABLE[["day"]].to_numpy()
INCOMPLETE = np.where(np.arange(VALUES.size).reshape(VALUES.shape) % 23 == 4, np.nan, VALUES)
NON_DETECTS = np.where(VALUES < -1, np.nan, VALUES)
SUBJECTS, DRAWS = "A * B + (1|S)", {"n_permutations": 99, "rng": 0}

MODELS = {
    "least squares": lambda: ak.asca(VALUES, SUBJECTS, TABLE),
    "rebalanced": lambda: ak.rebalanced_asca(VALUES, "A * B", TABLE),
    "imputed": lambda: ak.asca(INCOMPLETE, SUBJECTS, TABLE, missing="impute"),
    "censored": lambda: ak.asca(NON_DETECTS, SUBJECTS, TABLE, missing="censored"),
    "weighted": lambda: ak.asca(VALUES, SUBJECTS, TABLE, weights=1 + np.arange(35) % 4),
    "weighted values": lambda: ak.asca(
        INCOMPLETE, SUBJECTS, TABLE, missing="impute", weights=np.exp(np.sin(9 * VALUES))
    ),
    "rm_asca": lambda: ak.rm_asca(VALUES, SUBJECTS, TABLE),
    "rm_asca, missing": lambda: ak.rm_asca(INCOMPLETE, SUBJECTS, TABLE),
    "rm_asca, slopes": lambda: ak.rm_asca(VALUES, "A * B + (day|S)", TABLE),
    "rm_asca, baseline": lambda: ak.rm_asca(
        VALUES, SUBJECTS, TABLE, baseline={"B": "b0"}, equal_baseline="A", center_effects=True
    ),
    "limm_pca": lambda: ak.limm_pca(VALUES, SUBJECTS, TABLE, n_components=4),
}
CALLS = {
    "table": lambda m: m.table,
    "fitted": lambda m: m.fitted,
    "without": lambda m: m.without("B"),
    "marginal_means": lambda m: m.marginal_means("B"),
    "transform": lambda m: m.transform(VALUES, "B"),
    "limits": lambda m: m.sca("B").limits(),
    "permutation_test": lambda m: ak.permutation_test(m, **DRAWS),
    "anova": ak.anova,
    "contrast": lambda m: ak.anova(m).contrast("B", [1, -1, 0]),
    "moderated": lambda m: ak.anova(m, moderate="trend").top("B").select_dtypes(float),
    "max_t": lambda m: ak.anova(m, "max_t", True, **DRAWS).p_adjusted["B"],
    "variance_shares": lambda m: ak.anova(m).variance_shares,
    "regions": lambda m: ak.regions(m, "B", "tfce", **DRAWS),
    "contrast_test": lambda m: ak.contrast_test(m, "B", "linear", **DRAWS),
    "joint test": lambda m: ak.contrast_test(m, "B + A:B", **DRAWS),
    "set_test": lambda m: ak.set_test(m, "B", {"first": [0, 1], "rest": [2, 3, 4]}, **DRAWS),
    "mean_intervals": lambda m: ak.mean_intervals(m, "B", 0),
    "pairwise": lambda m: ak.pairwise(m, "B", **DRAWS),
    "pairwise, by": lambda m: ak.pairwise(m, "A", by="B", **DRAWS),
    "hsd": lambda m: ak.pairwise(m, "B", method="hsd", variable=0),
    "component": lambda m: ak.pairwise(m, "B", method="lsd", component=1, **DRAWS),
    "vasca": lambda m: ak.vasca(m, "B", **DRAWS),
    "manova": lambda m: ak.manova(m, "auto", **DRAWS),
    "diagnose": ak.diagnose,
    "contributions": lambda m: ak.contributions(m, 3),
    "power_curve": lambda m: ak.power_curve(m, n_repetitions=2, **DRAWS),
    "bootstrap": lambda m: ak.bootstrap(m, "B", n_resamples=20, rng=0),
    "jackknife": lambda m: ak.jackknife(m, "B"),
    "effect_sizes": ak.effect_sizes,
    "cross_validate": lambda m: ak.cross_validate(m.sca("B"), 3),
    "cross_validated_scores": lambda m: ak.cross_validated_scores(m, "B"),
    "apca": lambda m: ak.apca(m, "B"),
    "anova_pls": lambda m: ak.anova_pls(m, "B", 1),
    "pc_anova": lambda m: ak.pc_anova(m, 2),
    "partial_rda": lambda m: ak.partial_rda(m, "B"),
    "gasca": lambda m: ak.gasca(m, "B", groups=[[0, 1]]),
    "parafasca": lambda m: ak.parafasca(m, "A:B", 1),
    "viz.scores": lambda m: viz.scores(m.sca("B"), test=ak.permutation_test(m, **DRAWS)),
    "viz.mspc": lambda m: viz.mspc(m.sca("Residuals")),
    "viz.overview": lambda m: viz.overview(m, test=ak.permutation_test(m, **DRAWS)),
    "viz.volcano": lambda m: viz.volcano(ak.anova(m), "B"),
    "viz.regions": lambda m: viz.regions(ak.regions(m, "B", **DRAWS)),
    "viz.percent": viz.percent,
    "viz.contributions": lambda m: viz.contributions(m, 3),
    "viz.interaction": lambda m: viz.interaction(m, "A:B", 0),
    "viz.heatmap": lambda m: viz.heatmap(m, [0, 4], without="A"),
    "viz.hasse": viz.hasse,
    "viz.cell_counts": viz.cell_counts,
}
MIXED = [kind for kind in MODELS if kind.startswith(("rm_asca", "limm_pca"))]
MISSING = ["imputed", "rm_asca, missing"]
RELATIVES = ["apca", "anova_pls", "pc_anova", "partial_rda", "gasca", "parafasca"]
WEIGHTED = ["weighted", "weighted values"]
UNWEIGHTED = [
    *RELATIVES,
    "manova",
    "power_curve",
    "component",
    "cross_validate",
]
NEED_MEASURED_VALUES = ["power_curve", "effect_sizes", "pc_anova"]
# What the error names instead.
REFUSED = {
    **{(call, kind): "model.least_squares" for call in RELATIVES for kind in MIXED},
    **{("cross_validate", kind): "model.least_squares" for kind in MIXED},
    **{("component", kind): "variable=" for kind in [*MIXED, "rebalanced", "imputed"]},
    **{("vasca", kind): r"anova\(model\)" for kind in [*MISSING, "weighted values"]},
    **{("manova", kind): "permutation_test" for kind in [*MISSING, "rm_asca, slopes"]},
    **{("power_curve", kind): "effects=" for kind in MISSING},
    **{(call, kind): "no weighted form" for call in UNWEIGHTED for kind in WEIGHTED},
    **{(call, "censored"): r"anova\(model\)" for call in NEED_MEASURED_VALUES},
    ("manova", "censored"): "permutation_test",
    ("component", "censored"): "variable=",
    ("pc_anova", "imputed"): r"anova\(model\)",
    ("power_curve", "rm_asca, slopes"): "covariates=",
}


@pytest.fixture(scope="module", params=MODELS)
def kind_and_model(request):
    return request.param, MODELS[request.param]()


@pytest.mark.parametrize("call", CALLS)
def test_a_call_takes_the_model_or_names_what_to_use(call, kind_and_model):
    kind, model = kind_and_model
    if call == "parafasca":
        pytest.importorskip("tensorly")
    if (call, kind) in REFUSED:
        with pytest.raises((ValueError, TypeError), match=REFUSED[call, kind]):
            CALLS[call](model)
        return
    result = CALLS[call](model)
    if isinstance(result, pd.DataFrame | pd.Series) and call != "table":
        assert np.isfinite(result).all(axis=None)
    assert "nan" not in repr(result).split()
    if isinstance(result, Result):
        assert max(map(len, repr(result).splitlines())) <= 100


@pytest.mark.parametrize("kind", ["least squares", "imputed", "rm_asca, missing"])
def test_structured_matrices_change_no_call(kind, monkeypatch):
    def results():
        model = MODELS[kind]()
        calls = (call for call in CALLS if not call.startswith(("viz", "parafasca")))
        return {call: CALLS[call](model) for call in calls if (call, kind) not in REFUSED}

    plain = results()
    monkeypatch.setattr(_structured, "_LEAST_SIZE", 3)
    monkeypatch.setattr(_structured, "_SIZE_PER_RANK", 0)
    for call, result in results().items():
        for part in ("f", "scores", "coefficients"):
            if isinstance(found := getattr(result, part, None), pd.DataFrame):
                pd.testing.assert_frame_equal(found, getattr(plain[call], part), obj=call)
        if isinstance(result, pd.DataFrame):
            pd.testing.assert_frame_equal(result, plain[call], obj=call)


def test_the_report_takes_every_model(kind_and_model, tmp_path):
    pytest.importorskip("jinja2")
    _, model = kind_and_model
    test = ak.permutation_test(model, terms="B", **DRAWS)
    page = ak.report(model, tmp_path / "report.html", test).read_text()
    assert model.formula in page
    assert "The scores of B were cross-validated" in page


def test_the_fit_and_the_residuals_are_the_data(kind_and_model):
    kind, model = kind_and_model
    data = model.preprocessed
    observed = ~np.isnan(model.responses.values)
    np.testing.assert_allclose(data.to_numpy()[observed], VALUES[observed])
    np.testing.assert_allclose(model.without("B") + model.effect("B"), data, atol=1e-12)
    left = (data - model.fitted - model.residuals).to_numpy()
    # LiMM-PCA models the leading components alone.
    np.testing.assert_allclose(left @ model.axes if kind == "limm_pca" else left, 0, atol=1e-12)


@pytest.mark.parametrize("term", ["Residuals", "B", "A:B + Residuals"])
def test_contributions_add_up_to_d_and_q(kind_and_model, term):
    _, model = kind_and_model
    sca, parts = model.sca(term, 1), ak.contributions(model, 3, term, 1).table
    assert parts[["d", "q"]].sum().tolist() == pytest.approx([sca.d.iloc[3], sca.q.iloc[3]])


@pytest.mark.parametrize("fit", [ak.rm_asca, ak.limm_pca])
def test_a_mixed_model_shows_its_outlier_and_little_else(fit):
    rng, table = np.random.default_rng(1), factorial(1, A=2, S=25, B=4)
    table["S"] = table["A"] + table["S"]
    values = rng.normal(size=(200, 10)) + rng.normal(size=(50, 10)).repeat(4, axis=0)
    values[7] += 4 * rng.normal(size=10)
    sca = fit(values, SUBJECTS, table).sca("Residuals")
    assert sca.d.idxmax() == 7
    assert 0.01 <= (sca.q > sca.q_limit).mean() <= 0.1


@pytest.mark.parametrize("call", ["permutation_test", "anova", "pairwise", "vasca", "diagnose"])
def test_anything_but_a_model_is_refused(call):
    with pytest.raises(TypeError, match="takes a model from asca"):
        CALLS[call](VALUES)
