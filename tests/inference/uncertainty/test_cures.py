"""Each cure that an error names is carried out."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest

import ascakit as ak
from small_models import factorial

bootstrap = partial(ak.bootstrap, n_resamples=40, rng=0)
VISITS = factorial(1, G=2, S=3, T=3).assign(S=lambda table: table["G"] + table["S"])


def fit(formula, table, method=ak.asca, **options):
    return method(np.random.default_rng(0).normal(size=(len(table), 6)), formula, table, **options)


def refused(text):
    return pytest.raises(ValueError, match=text)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("call", [bootstrap, ak.jackknife, ak.cross_validated_scores, ak.anova_pls])
@pytest.mark.parametrize(
    ("term", "random", "fixed"),
    [
        ("S", {"formula": "A + (1|S)"}, {"formula": "A + S"}),
        ("S", {"formula": "A + S", "random": "S"}, {"formula": "A + S"}),
        ("A:S", {"formula": "A/S"}, {"formula": "A/S", "fixed": "S"}),
        ("A", *({"formula": "A * S * B", "random": names} for names in (["S", "B"], "S"))),
    ],
)
def test_a_random_factor_is_made_fixed(call, term, random, fixed):
    table = factorial(2, A=2, S=3, B=3)
    with refused("make it fixed"):
        result = call(fit(table=table, **random), term)
        ak.cross_validate(result)  # ANOVA-PLS needs its units only here
    call(fit(table=table, **fixed), term)


@pytest.mark.parametrize("call", [bootstrap, ak.jackknife])
def test_cells_of_one_sample_get_random_blocks_or_lose_a_factor(call):
    table = factorial(1, A=2, B=4)
    with refused("make it random.*leave a factor"):
        call(fit("A * B", table), "A")
    for formula in ("A + (1|B)", "A"):
        call(fit(formula, table), "A")


def test_a_saturated_model_loses_its_interaction():
    table = factorial(1, A=3, B=4)
    with refused("Remove the highest interaction"):
        ak.cross_validated_scores(fit("A * B", table), "A")
    ak.cross_validated_scores(fit("A + B", table), "A")


def test_the_bootstrap_takes_the_lone_sample_that_the_jackknife_cannot():
    model = fit("A * B", factorial([1, 3, 3, 3], A=2, B=2), scale="residual")
    with refused("Use bootstrap"):
        ak.jackknife(model, "A")
    assert np.isfinite(bootstrap(model, "A").scores_low).all(axis=None)


@pytest.mark.parametrize("method", [ak.asca, ak.rm_asca])
def test_a_visit_with_one_subject_a_group_is_dropped(method):
    table = VISITS.drop(index=[5, 8, 14, 17]).reset_index(drop=True)
    with refused("Nothing replicates the samples 2, 9. Drop all samples of their level"):
        ak.jackknife(fit("G * T + (1|S)", table, method), "G")
    ak.jackknife(fit("G * T + (1|S)", table[table["T"] != "t2"].reset_index(), method), "G")
    ak.jackknife(fit("G + T + (1|S)", table, method), "G")


def test_draws_that_keep_losing_cells_need_a_simpler_formula():
    table = factorial(1, G=2, S=6, T=7).assign(S=lambda table: table["G"] + table["S"])
    subject, visit = np.divmod(np.arange(len(table)), 7)
    table = table[(visit == 6) | ((subject - visit) % 6 < 2)].reset_index(drop=True)
    with refused("Simplify the formula"):
        bootstrap(fit("G * T + (1|S)", table), "G")
    bootstrap(fit("G + (1|S)", table), "G")


def test_pairs_are_autoscaled_where_no_residual_would_remain():
    table = factorial(2, A=2, B=2)
    with refused("Use scale='auto'"):
        bootstrap(fit("A * B", table, scale="residual"), "A")
    bootstrap(fit("A * B", table, scale="auto"), "A")


def test_ellipses_get_fewer_components_and_a_covariate_intervals():
    table = factorial(1, A=3, B=3).iloc[1:].reset_index().assign(x=[3.0, 1, 4, 1, 5, 9, 2, 6])
    model = fit("A + B", table)
    with refused("n_components=3"):
        ak.cross_validated_scores(model, "A + B", 4).ellipses()
    ak.cross_validated_scores(model, "A + B", 3).ellipses()
    model = fit("A + x", table, covariates="x")
    with refused("bootstrap"):
        ak.cross_validated_scores(model, "x").ellipses()
    bootstrap(model, "x")


def test_plots_advise_intervals_only_where_they_exist():
    model = fit("G * T + (1|S)", VISITS)
    with refused(r"cross_validated_scores\(model, 'T'\)"):
        ak.viz.scores(model.sca("T"), ellipses="data")
    ak.viz.scores(ak.cross_validated_scores(model, "T"), ellipses="data")
    with refused(r"bootstrap\(model, 'T', confidence=0.8\)"):
        ak.viz.score_profile(model.sca("T"), confidence=0.8)
    ak.viz.score_profile(bootstrap(model, "T", confidence=0.8), confidence=0.8)
    for term in ("S", "Residuals"):
        with refused(r"Leave out ellipses=\.$"):
            ak.viz.scores(model.sca(term), ellipses="data")
        with refused(r"Leave it out\.$"):
            ak.viz.score_profile(model.sca(term), confidence=0.8)
        ak.viz.scores(model.sca(term))
        ak.viz.score_profile(model.sca(term))


def test_subjects_are_drawn_from_the_ordinary_components():
    model = fit("G * T + (1|S)", VISITS)
    result = bootstrap(model, "T")
    with refused(r"model\.sca\(term\), or leave out subject="):
        ak.viz.trajectories(result, subject=VISITS["S"])
    ak.viz.trajectories(model.sca("T"), subject=VISITS["S"])
    ak.viz.trajectories(result)
    with refused("Drop one"):
        ak.viz.bootstrap(result, top=3, kind="scores")
    ak.viz.bootstrap(result, top=3)
    assert "Cross-validated" in ak.viz.bootstrap(result, kind="scores").get_title()


def test_new_samples_are_predicted_without_the_levels_that_are_unknown():
    table, new = factorial(3, A=2, B=2), np.zeros((1, 6))
    pls = ak.anova_pls(fit("A + B", table), "A", 1)
    with refused("leave design= out"):
        pls.predict(new, design={"B": ["other"]})
    pls.predict(new)
    with refused("Add it"):
        pls.predict(new, design={"A": ["a0"]})
    pls.predict(new, design={"A": ["a0"], "B": ["b0"]})
