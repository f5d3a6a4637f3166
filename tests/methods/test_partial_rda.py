import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from reference_cases import reference_case

MICE = ak.datasets.load_nutrimouse(block="lipids")


def mice(rows=slice(None), **options):
    return ak.asca(MICE.responses[rows], "genotype * diet", MICE.design[rows], **options)


def test_agrees_with_vegan():
    case = reference_case("rda_dune_partial")
    model = ak.asca(case.responses, case.formula, case.design, covariates="A1")
    rda, known = ak.partial_rda(model, "Management"), case.values
    assert_allclose(rda.eigenvalues, known["eigenvalues"], rtol=1e-10)
    assert_allclose(rda.explained_variance_ratio, known["explained_variance_ratio"], rtol=1e-10)
    assert rda.inertia.to_dict() == pytest.approx(known["inertia"], rel=1e-10)
    ours = {
        "loading": rda.loadings,
        "fitted_scores": rda.scores,
        "sample_scores": rda.augmented_scores,
    }
    for name, table in ours.items():
        assert table["PC1"].to_dict() == pytest.approx(known[name], abs=1e-10)
    assert model.table["f"]["Management"] == pytest.approx(known["f"], rel=1e-10)
    assert ak.permutation_test(model, n_permutations=999, rng=0).p_values["Management"] < 0.02


@pytest.mark.parametrize("ss_type", [1, 2, 3])
@pytest.mark.parametrize("term", ["genotype", "diet", "diet:genotype"])
def test_the_constrained_part_is_the_terms_sum_of_squares(term, ss_type):
    model = mice(slice(7, None), ss_type=ss_type)
    rda = ak.partial_rda(model, term)
    assert np.square(rda.scores.to_numpy()).sum() == pytest.approx(model.ss[rda.term])
    assert rda.inertia.iloc[1:].sum() == pytest.approx(rda.inertia["total"])


@pytest.mark.parametrize("term", ["diet", "diet + genotype:diet"])
def test_under_balance_it_is_the_sca(term):
    model = mice()
    rda, sca = pickle.loads(pickle.dumps(ak.partial_rda(model, term, 3))), model.sca(term, 3)
    for name in ("scores", "loadings", "augmented_scores"):
        pd.testing.assert_frame_equal(getattr(rda, name), getattr(sca, name), atol=1e-8)
    assert "Conditioned on genotype" in repr(rda)


def test_bad_requests_are_refused():
    with pytest.raises(ValueError, match="has only 4 components"):
        ak.partial_rda(mice(), "diet", 5)
    with pytest.raises(ValueError, match=r"model\.sca"):
        ak.partial_rda(mice(), "Residuals")
    with pytest.raises(TypeError, match="takes a model"):
        ak.partial_rda(MICE.responses, "diet")


def distances(metric, formula="genotype + diet", rows=slice(5, None), **options):
    given = MICE.responses[rows], formula, MICE.design[rows], metric
    return ak.permanova(*given, n_permutations=19, rng=0, **options)


def test_of_distances_it_agrees_with_vegans_dbrda():
    # vegan 2.6.4: dbrda(y ~ diet + Condition(genotype), distance = "bray"), which reports sums of
    # squares, and scores for axes of unit length.
    rda = ak.partial_rda(distances("braycurtis"), "diet")
    ss = [0.64442716970364, 0.28363677284352, 0.08571178276169, 0.01111309957164]
    assert_allclose(34 * rda.eigenvalues, ss, rtol=1e-10)
    inertia = [1.4934604453356, 0.2636788239213, 1.0248888248805, 0.2048927965338]
    assert_allclose(34 * rda.inertia, inertia, rtol=1e-10)
    fitted = [[0.2763346065246, -0.0506711665172], [-0.1474025764298, -0.2242801336082]]
    samples = [[0.2178971859577, -0.0125658146277], [-0.1283321510335, -0.2559094865617]]
    assert_allclose((rda.scores / np.sqrt(ss)).iloc[:2, :2], fitted, rtol=1e-9)
    assert_allclose((rda.augmented_scores / np.sqrt(ss)).iloc[:2, :2], samples, rtol=1e-9)
    assert rda.scores.index.equals(MICE.responses.index[5:])


@pytest.mark.parametrize("metric", ["euclidean", "minkowski"])  # as points, and as distances
@pytest.mark.parametrize(("term", "ss_type"), [("genotype", 1), ("diet", 2), ("genotype:diet", 3)])
def test_of_euclidean_distances_it_is_the_rda(metric, term, ss_type):
    found = ak.partial_rda(distances(metric, "genotype * diet", ss_type=ss_type), term)
    expected = ak.partial_rda(mice(slice(5, None), ss_type=ss_type), term)
    sign = np.sign((found.scores * expected.scores).sum())
    assert_allclose(found.scores * sign, expected.scores, atol=1e-8)
    assert_allclose(found.augmented_scores * sign, expected.augmented_scores, atol=1e-8)
    assert_allclose(found.inertia, expected.inertia)


def test_negative_eigenvalues_count_in_the_inertia_and_have_no_axis():
    rda = ak.partial_rda(distances("sqeuclidean", "genotype * diet"), "diet + genotype:diet")
    assert rda.n_components < 8
    assert rda.eigenvalues.sum() > rda.inertia["constrained"]
    assert rda.explained_variance_ratio.sum() == pytest.approx(1)
    assert "positive eigenvalues" in repr(rda)
    with pytest.raises(ValueError, match="has only 4 components"):
        ak.partial_rda(distances("braycurtis"), "diet", 5)
    with pytest.raises(ValueError, match="pcoa"):
        ak.partial_rda(distances("braycurtis"), "Residuals")


@pytest.mark.parametrize("term", ["diet", "genotype:diet"])
def test_a_level_that_an_empty_cell_hides_has_no_scores(term):
    kept = ~((MICE.design["diet"] == "fish") & (MICE.design["genotype"] == "wt")).to_numpy()
    model = mice(kept, ss_type=2)
    hidden = MICE.design["diet"][kept] == "fish"
    for source in (model, distances("braycurtis", "genotype * diet", kept, ss_type=2)):
        rda = ak.partial_rda(source, term)
        assert rda.scores["PC1"].isna().tolist() == hidden.tolist()
        assert rda.augmented_scores["PC1"].isna().tolist() == hidden.tolist()
        assert "not estimable" in repr(rda)
