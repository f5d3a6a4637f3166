"""The multilevel ANOVA, against quadrature, identities, published output and its own prior."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit.inference.bayes import Flat, HalfT, InvChiSquare, StudentT, layout
from figure_checks import assert_legible, legend_texts, row_names
from multilevel import SPLIT_PLOT, calibration_ranks, designs, uniformity
from reference_cases import reference_data

OATS = ak.datasets.load_oats()
YIELD = OATS.responses["yield"]


@pytest.fixture(scope="module")
def oats():
    return ak.multilevel_anova(YIELD, SPLIT_PLOT, OATS.design, rng=0)


def brief(y, formula, design, **options):
    """Fit with chains too short to mix, which must warn."""
    with pytest.warns(RuntimeWarning, match="have not mixed"):
        return ak.multilevel_anova(y, formula, design, n_draws=20, max_thinning=1, rng=0, **options)


def test_defaults_mix_and_the_summary_describes_the_draws(oats):
    summary = oats.summary
    assert summary["df"].to_dict() == oats.design.df
    assert summary["rhat"].max() <= 1.01
    assert summary["ess"].min() >= 400
    assert np.allclose(summary["s_high"], oats.s.quantile(0.975))
    assert np.allclose(summary["sigma"], oats.sigma.median())
    assert repr(pickle.loads(pickle.dumps(oats))) == repr(oats)


UNEVEN = [0, 0, 0, 1, 2, 3, 4, 4, 5, 6, 8]


def keep_sparse(monkeypatch):
    monkeypatch.setattr(layout, "_MANY_LEVELS", 0)
    monkeypatch.setattr(layout, "_SEVERAL", 0)


@pytest.mark.parametrize(("rows", "sparse"), [(range(9), False), (UNEVEN, False), (UNEVEN, True)])
def test_the_posterior_matches_quadrature(monkeypatch, rows, sparse):
    if sparse:
        keep_sparse(monkeypatch)
    design = pd.DataFrame([("abc"[i // 3], "xyz"[i % 3]) for i in rows], columns=["A", "B"])
    A, B = (pd.get_dummies(design[name]).to_numpy(float) for name in "AB")
    y = A @ [0, 1, 3] + B @ [0, 0.5, 0] + np.random.default_rng(1).normal(size=len(A))
    priors = {"Intercept": StudentT(np.inf, -1, 2)}
    fit = ak.multilevel_anova(y, "A + B", design, priors=priors, rng=0)

    axes = [np.linspace(-7, 4, 28)] * 2 + [np.linspace(-2.5, 2, 28)]
    sd = np.exp(np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3))
    parts = np.stack([A @ A.T, B @ B.T, np.eye(len(y))])
    covariance = 4 + np.tensordot(sd**2, parts, 1)
    solved = np.linalg.solve(covariance, (y + 1)[None, :, None])[..., 0]
    log_prior = (stats.t(3, scale=y.std(ddof=1)).logpdf(sd) + np.log(sd)).sum(axis=1)
    weight = np.exp(log_prior - (np.linalg.slogdet(covariance)[1] + solved @ (y + 1)) / 2)
    weight /= weight.sum()
    # The limits are about four Monte Carlo standard errors.
    assert np.allclose(np.log(fit.sigma).mean(), weight @ np.log(sd), atol=[0.08, 0.08, 0.03])
    first_cell = y[0] - weight @ (sd[:, 2] ** 2 * solved[:, 0])
    assert fit.cell_means["a", "x"].mean() == pytest.approx(first_cell, abs=0.03)


@pytest.mark.parametrize("formula", [SPLIT_PLOT, "variety * nitrogen", "variety * x + block", "x"])
def test_the_sparse_layout_is_the_dense_one_rotated(monkeypatch, formula):
    table = OATS.design.assign(x=np.random.default_rng(0).normal(size=72)).iloc[2:]
    design = ak.Design(formula, table, ss_type=2)
    dense = layout.Layout(design)
    keep_sparse(monkeypatch)
    sparse = layout.Layout(design)
    assert sparse.residual_df == dense.residual_df
    assert np.allclose(
        (sparse.basis @ sparse.design_matrix).toarray(), dense.basis @ dense.design_matrix
    )
    assert np.allclose(
        (sparse.whitened @ sparse.whitened.T).toarray(), np.eye(len(dense.design_matrix))
    )
    effects = np.random.default_rng(1).normal(size=(2, len(dense.owner)))
    effects = np.hstack([batch.cleared(effects[:, batch.place]) for batch in dense.batches])
    for each in (dense, sparse):
        assert np.allclose(each.least_squares(effects @ each.design_matrix.T), effects)


def test_without_shrinkage_s_squared_has_its_known_mean():
    priors = {"nitrogen": InvChiSquare(50, 1e5), "Residuals": InvChiSquare(1e6, 40)}
    fit = ak.multilevel_anova(YIELD, "nitrogen", OATS.design, priors=priors, n_draws=500, rng=0)
    mean_square = 18 * YIELD.groupby(OATS.design["nitrogen"], observed=True).mean().var()
    assert (fit.s["nitrogen"] ** 2).mean() == pytest.approx((mean_square + 40**2) / 18, rel=0.03)


def test_the_lectures_listeria_probabilities():
    y, design = reference_data("listeria")
    priors = {
        "Surface * Temp": InvChiSquare(1, on="sd"),
        "Residuals": HalfT(3, 2.5),
        "Intercept": StudentT(3, 7.1, 2.5),
    }
    formula = "(1|Surface) + (1|Temp) + (1|Surface:Temp)"
    fit = ak.multilevel_anova(y, formula, design, priors=priors, rng=0)
    assert np.allclose(fit.probability(below=7), [0.60, 0.33, 0.92, 0.26], atol=0.03, rtol=0)
    assert np.allclose(fit.summary["sigma_low"], [0.14, 0.14, 0.13, 0.30], atol=0.02, rtol=0)


def test_simulation_based_calibration_without_replicates():
    ranks = calibration_ranks(*designs()["6 x 4, unreplicated"], count=100, seed=0)
    assert uniformity(ranks).min() > 0.01 / ranks.shape[1]


def test_units_of_responses_and_covariates_do_not_matter():
    x = np.random.default_rng(0).normal(size=72)
    one = brief(YIELD, "variety * x", OATS.design.assign(x=x))
    other = brief(1e-9 * YIELD + 1e-5, "variety * x", OATS.design.assign(x=1e4 * x + 3))
    assert one.summary["df"].tolist() == [2, 1, 2, 66]
    assert np.allclose(one.s, 1e9 * other.s, rtol=1e-5)
    assert np.allclose(one.cell_means, 1e9 * (other.cell_means - 1e-5))


def test_classical_effects_and_shrinkage(oats):
    means = YIELD.groupby([OATS.design["variety"], OATS.design["nitrogen"]], observed=True).mean()
    table = means.unstack()
    interaction = table.sub(table.mean(axis=1), axis=0) - table.mean() + means.mean()
    effects = oats.effects("nitrogen:variety")
    assert np.allclose(effects["classical"].unstack(), interaction)
    assert effects["estimate"].std() < 0.3 * effects["classical"].std()
    assert np.allclose(oats.cell_means.mean().mean(), YIELD.mean(), atol=0.5)


def test_means_contrasts_and_probabilities_agree(oats):
    cells, means = oats.cell_means, oats.means("variety")
    assert np.allclose(means["Victory"], cells["Victory"].mean(axis=1))
    assert oats.means("block:variety").shape[1] == 18
    gap = means["Golden.rain"] - means["Marvellous"]
    pair = oats.contrasts("variety").iloc[0]
    assert (pair["level_1"], pair["level_2"]) == ("Golden.rain", "Marvellous")
    assert pair["probability_positive"] == (gap > 0).mean()
    weighted = oats.contrasts("variety", {"Golden.rain": 1, "Marvellous": -1})
    assert weighted["estimate"].item() == pytest.approx(gap.median())
    assert np.allclose(oats.probability(below=100) + oats.probability(above=100), 1)


def test_empty_cells_are_fitted_but_not_averaged_over():
    kept = (OATS.design["variety"] != "Victory") | (OATS.design["nitrogen"] != "0.0cwt")
    fit = brief(YIELD[kept], "variety * nitrogen", OATS.design[kept])
    assert fit.cell_means.shape[1] == 11
    with pytest.raises(ValueError, match="empty cells"):
        fit.means("variety")


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_several_responses_and_their_export(oats):
    pytest.importorskip("arviz")
    fit = brief(pd.DataFrame({"a": YIELD, "b": 100 * YIELD}), SPLIT_PLOT, OATS.design)
    b = fit.response("b")
    assert b.summary.equals(fit.summary.loc["b"])
    assert b.cell_means.equals(fit.cell_means["b"])
    assert b.summary.loc["Residuals", "s"] == pytest.approx(1290, rel=0.05)
    exported = fit.to_arviz().posterior["s"].sel(response="b", term="block")
    assert np.array_equal(exported.to_numpy().ravel(), b.s["block"])
    assert oats.to_arviz().posterior["effects[block]"].shape == (8, 1000, 6)
    with pytest.raises(ValueError, match="response="):
        ak.viz.anova_display(fit)


def test_short_chains_run_on_until_they_mix():
    fit = ak.multilevel_anova(YIELD, "variety", OATS.design, n_draws=100, rng=0)
    assert "sweeps apart" in repr(fit)
    assert fit.summary["ess"].min() >= 400


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (YIELD * 0, {}, "do not vary"),
        (YIELD.where(YIELD > 60), {}, "Drop those samples"),
        ((OATS.design["block"] == "I") * 1.5, {}, "exactly"),
        (YIELD, {"priors": Flat()}, "too few for a flat prior"),
        (YIELD, {"priors": {"blok": HalfT()}}, "Did you mean 'block'"),
        (YIELD, {"n_chains": 1}, "at least 2"),
    ],
)
def test_bad_input_is_explained(y, options, message):
    design = OATS.design.assign(side=["east", "west"] * 36)
    with pytest.raises(ValueError, match=message):
        ak.multilevel_anova(y.rename("y"), "block + side", design, **options)


def test_the_plots_show_the_tables(oats):
    ax = ak.viz.anova_display(oats, kind="sigma")
    assert row_names(ax)[0] == "variety (2 df)"
    assert np.array_equal(ax.lines[0].get_xdata(), oats.summary["sigma"])
    assert_legible(ax)
    ax = ak.viz.shrinkage(oats, "block")
    assert np.array_equal(
        ax.lines[0].get_xydata(), oats.effects("block")[["classical", "estimate"]]
    )
    assert "No shrinkage" in legend_texts(ax)


def test_pairs_of_many_levels_are_not_all_held_at_once():
    codes = np.repeat(np.arange(150), 2)
    fit = brief(np.random.default_rng(0).normal(size=300), "C(g)", {"g": codes})
    means = fit.means().to_numpy()
    tracemalloc.start()
    table = fit.contrasts()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    differences = means[:, table["level_1"]] - means[:, table["level_2"]]
    assert peak < differences.nbytes / 3
    assert np.allclose(table["estimate"], np.median(differences, axis=0))
