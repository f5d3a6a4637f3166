import json
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

from ascakit.factorize.mixed import MixedDesign, RandomTerm, level_sums, newton, solver, stacks
from mixed_models import STRUCTURES, log_likelihoods, random_problem, random_terms
from reference_cases import reference_case

STORED = json.loads(Path(__file__).with_name("lme4_answers.json").read_text())
SUBJECT, TIME = np.divmod(np.arange(40), 4)
CELLS = np.eye(4)[TIME]
NOISE = np.random.default_rng(0).normal(size=(40, 6))


@pytest.mark.parametrize(
    ("name", "fixed", "groups"),
    [
        ("oats_unbalanced", ["variety", "nitrogen"], ["block", "block:variety"]),
        ("pyrifos_dropout", ["dose", "week"], ["ditch"]),
        ("candies_unbalanced", ["candy"], ["assessor", "candy:assessor"]),
    ],
)
def test_reference_cases(name, fixed, groups):
    case = reference_case(f"lmer_{name}")
    X = np.asarray(patsy.dmatrix("*".join(f"C({f}, Sum)" for f in fixed), case.design))
    terms = [RandomTerm(case.design.groupby(g.split(":")).ngroup().to_numpy()) for g in groups]
    design, Y = MixedDesign(X, terms), case.responses[list(case.values)].to_numpy()
    fit, ml = design.fit(Y, covariance=True), design.fit(Y, reml=False)
    for j, known in enumerate(case.values.values()):
        variances = [*(v[0, j] for v in fit.variances), fit.residual_variance[j]]
        expected = pd.Series(known["variance_components"])[[*groups, "Residuals"]]
        assert_allclose(variances, expected, rtol=1e-4, atol=1e-8)
        assert (min(variances) == 0) == known["singular"]
        assert_allclose(fit.coefficients[:, j], list(known["fixed_effects"].values()), atol=1e-4)
        errors = np.sqrt(fit.coefficient_covariance[..., j].diagonal())
        assert_allclose(errors, list(known["standard_errors"].values()), rtol=1e-4)
        assert fit.log_likelihood[j] == pytest.approx(known["reml_loglik"], abs=1e-6)
        assert ml.log_likelihood[j] == pytest.approx(known["ml_loglik"], abs=1e-6)


@pytest.mark.parametrize("problem", STORED, ids=lambda p: f"{p['random']}-{p['reml']}")
def test_never_worse_than_lme4(problem):
    design = MixedDesign(problem["X"], random_terms(problem))
    fit = design.fit(np.array(problem["Y"], float), reml=problem["reml"])
    assert fit.log_likelihood[0] > problem["lme4"] - 1e-6


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("seed", range(len(STRUCTURES) + 1))
def test_estimates_follow_from_the_dense_covariance(seed, reml):
    problem = random_problem(seed, 3)
    terms = random_terms(problem) if seed < len(STRUCTURES) else []
    Y = np.nan_to_num(problem["Y"])
    Y[0] = Y[5:9, 1] = Y[11, 2] = np.nan
    design = MixedDesign(problem["X"], terms)
    fit = design.fit(Y, reml=reml, covariance=True)
    for j, seen in enumerate(~np.isnan(Y.T)):
        X, y, parts = problem["X"][seen], Y[seen, j], []
        for term, G in zip(terms, fit.covariances, strict=True):
            Z = np.ones((len(Y), 1)) if term.columns is None else term.columns
            parts.append((Z @ G[..., j] @ Z.T * (term.codes == term.codes[:, None]))[seen][:, seen])
        parts.append(fit.residual_variance[j] * np.eye(len(y)))
        W = np.linalg.inv(sum(parts))
        covariance = np.linalg.inv(X.T @ W @ X)
        P = W - W @ X @ covariance @ X.T @ W
        deviance = (len(y) - reml * 4) * np.log(2 * np.pi) + y @ P @ y
        deviance -= np.linalg.slogdet(W)[1] + reml * np.linalg.slogdet(covariance)[1]
        assert fit.log_likelihood[j] == pytest.approx(-deviance / 2, abs=1e-7)
        assert_allclose(fit.coefficients[:, j], covariance @ X.T @ W @ y, atol=1e-7)
        assert_allclose(fit.coefficient_covariance[..., j], covariance, atol=1e-7)
        assert_allclose(fit.effective_dimensions[:, j], [np.sum(P * V) for V in parts], atol=1e-7)
        for index, blups in enumerate(fit.blups):
            effect = design.random_effect(index, blups)[seen, j]
            assert_allclose(effect, parts[index] @ P @ y, atol=1e-6)


@pytest.mark.parametrize("reml", [True, False])
def test_the_two_solvers_agree_in_any_chunks(monkeypatch, reml):
    problem = random_problem(0, 200)
    Y = np.nan_to_num(problem["Y"])
    spectral = MixedDesign(problem["X"], random_terms(problem)).fit(Y, reml=reml)
    monkeypatch.setattr(solver, "MOST_LEVELS", 0)
    monkeypatch.setattr(solver, "_CHUNK_ENTRIES", 5000)
    general = MixedDesign(problem["X"], random_terms(problem)).fit(Y, reml=reml)
    assert (spectral.variances[0] == 0).any()
    assert_allclose(general.variances[0], spectral.variances[0], rtol=1e-4, equal_nan=False)


@pytest.mark.parametrize("seed", [1, 4, 11])
def test_tables_by_kind_and_stacked_inverses_change_nothing(monkeypatch, seed):
    problem = random_problem(seed, 70)
    problem["Y"] = np.nan_to_num(problem["Y"])
    quick = log_likelihoods(problem)
    monkeypatch.setattr(level_sums, "_MOST_TABULATED", 0)
    monkeypatch.setattr(stacks, "_LARGEST_HALVED", 0)
    assert_allclose(quick, log_likelihoods(problem), atol=1e-6, rtol=0, equal_nan=False)


def test_units_do_not_matter():
    problem = random_problem(3, 5)
    (term,) = random_terms(problem)
    fit = MixedDesign(problem["X"], [term]).fit(problem["Y"])
    rescaled = RandomTerm(term.codes, term.columns * [1, 1e6])
    other = MixedDesign(problem["X"] * 1e5, [rescaled]).fit((problem["Y"] + 1e5) * 1e-9)
    assert_allclose(other.residual_variance * 1e18, fit.residual_variance, rtol=1e-5)
    assert_allclose(other.correlations[0], fit.correlations[0], atol=1e-4)


@pytest.mark.parametrize("groups", [[SUBJECT], [SUBJECT, np.arange(40) % 3]])
def test_unusable_variables_are_flagged_and_blank(groups):
    Y = np.column_stack([NOISE, NOISE[SUBJECT, 0], TIME])
    Y[:, 1] = 7
    Y[:, 2] = np.nan
    Y[TIME == 3, 3] = np.nan  # an empty cell
    Y[TIME != SUBJECT % 4, 4] = np.nan  # one sample for each subject
    Y[SUBJECT == 9, 5] = np.nan
    fit = MixedDesign(CELLS, [RandomTerm(codes) for codes in groups]).fit(Y)
    assert np.flatnonzero(fit.constant).tolist() == [1]
    assert np.flatnonzero(fit.fitted).tolist() == [0, 5]
    assert fit.inestimable[[2, 3, 4, 7]].all()
    assert (np.isnan(fit.coefficients).all(axis=0) == ~fit.fitted).all()
    assert fit.blups[0][9, 0, 5] == 0


def test_a_search_cut_short_is_flagged(monkeypatch):
    monkeypatch.setattr(newton, "_MOST_STEPS", 1)
    problem = random_problem(3, 4)
    fit = MixedDesign(problem["X"], random_terms(problem)).fit(problem["Y"])
    assert fit.unconverged.all()
    assert np.isnan(fit.log_likelihood).all()


@pytest.mark.parametrize("groups", [[TIME], [np.arange(40)], [SUBJECT, 9 - SUBJECT], [0 * TIME]])
def test_confounded_terms_are_not_identified(groups):
    design = MixedDesign(CELLS, [RandomTerm(codes) for codes in groups])
    assert not design.identified
    assert design.fit(NOISE).inestimable.all()


def test_bad_input():
    with pytest.raises(ValueError, match="independent columns"):
        MixedDesign(CELLS[:, [0, 0]], [])
    with pytest.raises(ValueError, match="40 integers"):
        MixedDesign(CELLS, [RandomTerm(SUBJECT - 1)])
    with pytest.raises(ValueError, match="40 rows"):
        MixedDesign(CELLS, []).fit(NOISE[1:])
    with pytest.raises(ValueError, match="infinite"):
        MixedDesign(CELLS, []).fit(NOISE * np.inf)
