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
