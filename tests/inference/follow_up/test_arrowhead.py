import numpy as np
import pytest

from ascakit.inference.follow_up.component_pairs import arrowhead_vectors


@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
@pytest.mark.parametrize("lengths", [[], [2], [3, 2, 1, 0], [1e4, 2, 1]])
@pytest.mark.parametrize("overlap", [1, 1e-17, 0])
def test_eigenvectors_equal_those_of_a_decomposition(lengths, overlap, unit):
    count = len(lengths)
    moving = 2 * unit * np.random.default_rng(0).normal(size=(50, count + 1))
    moving[:, :1] *= overlap if count else 1
    fixed = unit * np.eye(count, count + 1) * np.array(lengths)[:, None]
    rows = np.concatenate([moving[:, None], np.broadcast_to(fixed, (50, *fixed.shape))], axis=1)
    gram, expected = rows @ rows.swapaxes(1, 2), np.linalg.svd(rows)[0]
    for number in range(np.count_nonzero(lengths) + 1):
        found = arrowhead_vectors(gram[:, 0, 0], gram[:, 1:, 0].T, gram[0].diagonal()[1:], number)
        signs = np.sign((found.T * expected[..., number]).sum(axis=1, keepdims=True))
        np.testing.assert_allclose(found.T * signs, expected[..., number], atol=1e-7)
