"""Functions and scikit-learn transformers as steps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ascakit as ak

sk = pytest.importorskip("sklearn.preprocessing")

DESIGN = {"g": [*"aaaaabbbbbbbcccccc"]}
VALUES = pd.DataFrame(np.random.default_rng(0).lognormal(size=(18, 8)), columns=[*"stuvwxyz"])


def fit(steps=(), values=VALUES, **options):
    return ak.asca(values, "g", DESIGN, preprocess=steps, **options)


@pytest.mark.parametrize(
    ("own", "named"),
    [
        (np.log, "log"),
        ([lambda x: x.div(x.sum(axis=1), axis=0), "log"], ["sum", "log"]),
        (sk.Normalizer("l1"), "sum"),
    ],
)
def test_a_function_equals_the_named_step(own, named):
    model, expected = fit(own), fit(named)
    assert_allclose(model.preprocessed, expected.preprocessed)
    assert_allclose(model.transform(VALUES[:1], "g"), expected.transform(VALUES[:1], "g"))
    assert not model.test_notes


def test_a_transformer_is_refitted_in_each_fold():
    scaler = sk.MinMaxScaler()
    model, expected = fit(scaler), fit(scale="range")
    assert not hasattr(scaler, "scale_")
    assert_allclose(*(ak.cross_validated_scores(m, "g").scores for m in (model, expected)))


def test_no_fold_is_fitted_to_a_sample_that_it_predicts():
    pairs = []

    class Spy:
        def fit(self, x):
            self.seen = {*x[:, 0]}

        def transform(self, x):
            pairs.append((self.seen, {*x[:, 0]}))
            return x

    model = fit(Spy())
    pairs.clear()
    ak.cross_validate(ak.anova_pls(model, "g", 1), 3, rng=0)
    held_out = [rows for seen, rows in pairs if len(seen) < 18 and not rows <= seen]
    assert sorted(value for rows in held_out for value in rows) == sorted(VALUES["s"])


@pytest.mark.parametrize("scaler", [sk.MinMaxScaler(), sk.StandardScaler(), sk.RobustScaler()])
def test_tests_autoscale_after_a_scaler(scaler):
    tests = (ak.permutation_test(m, rng=0) for m in (fit(scaler), fit(scale="auto")))
    assert next(tests).p_values == next(tests).p_values


def test_tests_say_what_they_cannot_allow_for():
    model = fit(sk.QuantileTransformer(n_quantiles=9))
    assert "QuantileTransformer as given" in repr(ak.permutation_test(model, rng=0))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: x - x.mean(), "depends on the other samples"),
        (sk.FunctionTransformer(lambda x: x / x.max()), "depends on the other samples"),
        (np.diff, "must keep the samples and the variables"),
        (lambda x: x.iloc[:, ::-1], "changed the labels"),
        (lambda x: x.where(x > 1), "no finite result"),
        (sk.PolynomialFeatures(), "changes the variables"),
        (sk.StandardScaler, "no known step"),
    ],
)
def test_what_cannot_be_a_step_is_refused(step, message):
    with pytest.raises(ValueError, match=message):
        fit(step)


def test_a_step_may_not_pass_fills_off_as_measurements():
    with pytest.raises(ValueError, match="fills in missing values"):
        fit(lambda x: x.fillna(0), VALUES.mask(VALUES > 5), missing="impute")
