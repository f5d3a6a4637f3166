import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ascakit as ak

IDS = np.repeat(np.arange(5), [1, 3, 4, 7, 9])
DESIGN = pd.DataFrame({"cow no.": IDS})
VALUES = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 6)) + IDS[:, None])


def test_the_levels_are_two_pcas_that_add_up_under_imbalance():
    result = pickle.loads(pickle.dumps(ak.msca(VALUES, DESIGN, subject="cow no.")))
    means = VALUES.groupby(IDS).transform("mean")
    assert result.table["ss"].sum() == pytest.approx(23 * VALUES.var().sum())
    for level, part in ((result.between, means - VALUES.mean()), (result.within, VALUES - means)):
        left, singular, _ = np.linalg.svd(part, full_matrices=False)
        assert_allclose(abs(level.scores), abs(left * singular)[:, : level.n_components], atol=1e-9)
    assert_allclose(result.scores.groupby(IDS).sum(), 0, atol=1e-10)
    assert "4 components between and 2 within" in repr(result)


def test_each_subject_has_its_own_fit():
    result = ak.msca(VALUES, DESIGN, subject="cow no.", n_within=3)
    own = VALUES[IDS == 3] - VALUES[IDS == 3].mean()
    held = np.linalg.norm(own @ result.loadings) / np.linalg.norm(own)
    assert result.within_fit[3] == pytest.approx(held**2)
    assert np.isnan(result.within_fit[0])


def test_subjects_without_repeats_are_refused():
    with pytest.raises(ValueError, match="has one sample"):
        ak.msca(VALUES, {"id": range(24)}, subject="id")
