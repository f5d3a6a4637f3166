import numpy as np
import pytest

import ascakit as ak
from ascakit.inference.permutation import check_test_of

DESIGN = {"A": [*"aaaaabbbbbbb"], "B": [*"xxyyyxxxxyyy"]}
VALUES = np.random.default_rng(0).normal(size=(12, 4))


def fit(responses=VALUES, formula="A * B", **options):
    return ak.asca(responses, formula, DESIGN, **options)


def results(model):
    intervals = ak.bootstrap(model, "A", n_resamples=20, rng=0)
    return [model, model.sca("A"), ak.cross_validated_scores(model, "A"), intervals]


@pytest.mark.parametrize(
    "other",
    [
        {"scale": "auto"},
        {"formula": "A + B"},
        {"ss_type": 2},
        {"coding": "weighted"},
        {"responses": VALUES + (np.arange(12) < 5)[:, None]},  # the same residuals
    ],
)
def test_a_test_of_another_model_is_refused(other):
    test = ak.permutation_test(fit(**other), n_permutations=19, rng=0)
    for result in results(fit()):
        with pytest.raises(ValueError, match="another model"):
            check_test_of(result, test)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "residual"},
        {"responses": np.where(np.eye(12, 4), np.nan, VALUES), "missing": "impute"},
    ],
)
def test_the_models_own_test_is_accepted(options):
    model = fit(**options)
    test = ak.permutation_test(model, n_permutations=19, rng=0)
    for result in results(model):
        assert check_test_of(result, test) is None
