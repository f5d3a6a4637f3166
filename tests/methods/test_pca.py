"""pca."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ascakit as ak

MICE = ak.datasets.load_nutrimouse("lipids")


def test_it_is_the_svd_of_the_scaled_table():
    result, y = ak.pca(MICE.responses, n_components=3, scale="auto"), MICE.responses
    left, values, right = np.linalg.svd((y - y.mean()) / y.std(), full_matrices=False)
    sign = np.sign(np.sum(result.loadings.to_numpy() * right[:3].T, axis=0))
    assert_allclose(result.scores, left[:, :3] * values[:3] * sign)
    assert_allclose(result.explained_variance_ratio, values[:3] ** 2 / np.sum(values**2))
    assert result.loadings.index.equals(y.columns)


def test_a_missing_value_counts_as_the_mean_and_that_is_said():
    y = MICE.responses.copy()
    y.iloc[3, 2] = np.nan
    result = ak.pca(y, n_components=2)
    assert_allclose(result.scores, ak.pca(y.fillna(y.mean()), n_components=2).scores)
    assert "1 missing value counted as" in repr(result)


def test_the_design_is_matched_by_label_and_serves_a_reference_group():
    scale = ak.preprocess.ReferenceSD({"genotype": MICE.design["genotype"].iloc[0]})
    result = ak.pca(MICE.responses, MICE.design[::-1], scale=scale)
    assert result.annotations.equals(MICE.design)
    data = ak.asca(MICE.responses, "genotype", MICE.design, scale=scale).preprocessed
    assert_allclose(result.scores.iloc[:, :2], ak.pca(data, n_components=2).scores)


def test_what_has_no_components_or_needs_a_model_is_refused():
    with pytest.raises(ValueError, match="no components"):
        ak.pca(np.full((4, 3), 0.1))
    with pytest.raises(ValueError, match="fits no model"):
        ak.pca(MICE.responses, MICE.design, scale="residual")
