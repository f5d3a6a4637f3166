import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ascakit as ak
from ascakit.methods.sklearn import ASCATransformer

MICE = ak.datasets.load_nutrimouse("lipids")
X, DESIGN = MICE.responses, MICE.design


def test_it_passes_check_estimator():
    results = check_estimator(ASCATransformer(), on_skip=None)
    unpassed = {result["check_name"] for result in results if result["status"] != "passed"}
    assert len(results) > 40
    assert unpassed <= {"check_array_api_input"}  # skipped unless SciPy is started in that mode


def test_scores_are_projections_on_the_axes_of_the_group_means():
    step = ASCATransformer("genotype * diet", term="diet", n_components=2, scale="auto")
    scores = step.fit(X, DESIGN[::-1]).transform(X)
    scaled = (X - X.mean()) / X.std()
    axes = np.linalg.svd(scaled.groupby(DESIGN["diet"]).mean())[2][:2]
    np.testing.assert_allclose(np.abs(scores), np.abs(scaled @ axes.T), atol=1e-10)


@pytest.mark.parametrize(
    ("y", "n_components"),
    [
        (DESIGN["diet"].rename("the diet"), 4),
        (DESIGN["diet"].tolist(), 4),
        (np.arange(40) % 20, 19),
        (np.linspace(0, 1, 40), 1),
    ],
)
def test_a_lone_target_is_classes_unless_it_holds_fractions(y, n_components):
    assert ASCATransformer().fit_transform(X, y).shape == (40, n_components)


def test_the_default_effect_is_all_fixed_terms_and_labels_can_be_kept():
    step = ASCATransformer("genotype + (1|diet)").set_output(transform="pandas")
    scores = step.fit_transform(X, DESIGN)
    assert step.term_ == "genotype"
    pd.testing.assert_index_equal(scores.index, X.index)


@pytest.mark.parametrize(("formula", "message"), [(None, "formula is"), ("(1|diet)", "term=")])
def test_an_unclear_request_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        ASCATransformer(formula).fit(X, DESIGN)


SHUFFLED = DESIGN["diet"].set_axis(np.random.default_rng(0).permutation(40))


def f_value(responses, y, output="default"):
    pipeline = make_pipeline(StandardScaler(), ASCATransformer()).set_output(transform=output)
    return pipeline.fit(responses, y)[1].model_.table["f"].iloc[0]


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
@pytest.mark.parametrize("responses", [X.to_numpy(), X.reset_index(drop=True), X])
@pytest.mark.parametrize("y", [SHUFFLED, DESIGN["diet"]])
def test_row_numbers_pair_by_position_whatever_the_output(output, responses, y):
    expected = f_value(X.to_numpy(), y.to_numpy())
    assert f_value(responses, y, output) == pytest.approx(expected)
    part, _, labels, _ = train_test_split(responses, y, random_state=0)
    expected = f_value(np.asarray(part), labels.to_numpy())
    assert f_value(part, labels, output) == pytest.approx(expected)


def test_the_same_row_numbers_in_two_orders_are_refused_with_both_cures():
    responses, diet = X.set_axis(SHUFFLED.index), DESIGN["diet"]
    with pytest.raises(ValueError, match=r"y\.loc\[X\.index\].*y\.set_axis\(X\.index\)"):
        f_value(responses, SHUFFLED.sort_index(), "pandas")
    for y in (SHUFFLED.sort_index().loc[responses.index], diet.set_axis(responses.index)):
        assert f_value(responses, y, "pandas") == pytest.approx(f_value(X, diet))


def test_cross_validation_finds_an_effect_and_none_in_noise():
    pipeline = make_pipeline(ASCATransformer(scale="auto"), LinearDiscriminantAnalysis())
    noise = np.random.default_rng(0).normal(size=(40, 500))
    assert cross_val_score(pipeline, X, DESIGN["diet"], cv=4).mean() > 0.9
    assert cross_val_score(pipeline, noise, DESIGN["diet"], cv=4).mean() < 0.4
