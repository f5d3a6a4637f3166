import numpy as np
import pytest
from numpy.testing import assert_allclose

import ascakit as ak

NAMES = {"treatment": "drug", "time": "day"}
DESIGN = ak.datasets.factorial({"drug": 3, "rat": 4, "day": 5})
DRUG, RAT, DAY = np.unravel_index(np.arange(60), (3, 4, 5))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_courses_that_differ_by_an_offset_and_a_factor_coincide():
    values = np.array([1, 7, 0])[DRUG, None] * noise(5, 8)[DAY] + noise(3, 8, seed=1)[DRUG]
    result = ak.smart(values, DESIGN, **NAMES)
    curves, sizes = result.curves, result.magnitudes["size"]
    assert_allclose(curves.loc["drug1"], curves.loc["drug2"], atol=1e-10)
    assert np.linalg.norm(curves.loc["drug1"], axis=1).max() == pytest.approx(1)
    assert_allclose(sizes / sizes.iloc[0], [1, 7, 0])
    assert not curves.loc["drug3"].to_numpy().any()


def test_agrees_with_a_plain_version():
    values = noise(60, 20)
    cube = values.reshape(3, 4, 5, 20)
    aligned = cube - cube[:, :, 2:3].mean(axis=1, keepdims=True)
    aligned /= np.linalg.norm(aligned.mean(axis=1), axis=2).max(axis=1)[:, None, None, None]
    axes = np.linalg.svd(aligned.mean(axis=1).reshape(15, 20))[2][:3].T
    result = ak.smart(values, DESIGN, **NAMES, baseline="day3", n_components=3)
    assert_allclose(abs(result.augmented_scores), abs(aligned.reshape(60, 20) @ axes), atol=1e-10)
    assert "Within twice the noise" in repr(result)


def test_alignment_alone_leaves_the_residuals_of_asca():
    values = noise(60, 6)
    result = ak.smart(values, DESIGN, **NAMES, rescale=False)
    left = (result.augmented_scores - result.scores) @ result.loadings.T
    assert_allclose(left, ak.asca(values, "drug * day", DESIGN).residuals, atol=1e-10)


def test_a_subjects_own_baseline_removes_its_level():
    values, levels = noise(60, 6), 50 * noise(3, 4, 6, seed=1)[DRUG, RAT]
    one, other = (ak.smart(v, DESIGN, **NAMES, subject="rat") for v in (values, values + levels))
    assert_allclose(one.augmented_scores, other.augmented_scores, atol=1e-9)
    with pytest.raises(ValueError, match="'rat1' has no sample at the baseline"):
        ak.smart(values[1:], DESIGN[1:], **NAMES, subject="rat")


@pytest.mark.parametrize("subject", [None, "rat"])
def test_a_flat_course_is_as_large_as_its_noise(subject):
    table = ak.smart(noise(60, 2000), DESIGN, **NAMES, subject=subject).magnitudes
    assert_allclose(table["size"], table["noise"], rtol=0.06)
