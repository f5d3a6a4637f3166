"""Spans and pseudo-inverses by blocks are those of the expanded matrix."""

import numpy as np
import pytest
from scipy.linalg import block_diag, orth
from scipy.sparse import csr_array

from ascakit._block_svd import BlockSVD, has_small_blocks
from ascakit._structured import Structured, dense, exact_row_squares, exceeds, one_in_each_row


def example(kind):
    """Shuffled blocks of all shapes and ranks, with a low-rank part that changes the rank."""
    rng = np.random.default_rng(0)
    shapes = rng.integers([1, 0, 1], [5, 4, 4], size=(120, 3))
    S = block_diag(*(rng.normal(size=(n, k)) @ rng.normal(size=(k, m)) / 3 for n, k, m in shapes))
    S = S[rng.permutation(len(S))][:, rng.permutation(S.shape[1])]
    L, R = rng.normal(size=(len(S), 3)) / 15, rng.normal(size=(3, S.shape[1])) / 15
    inside = orth(S @ R.T)
    L, R = {
        "none": (L[:, :0], R[:0]),
        "adds": (L, R),
        "removes": (-inside, inside.T @ S),
        "both": (np.hstack([-inside, L[:, :1]]), np.vstack([inside.T @ S, R[:1]])),
        "repeats": (np.hstack([L, L]), np.vstack([R, R])),
        "alone": (L, R),
    }[kind]
    return Structured(csr_array(S * (kind != "alone")), L, R)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("kind", ["none", "adds", "removes", "both", "repeats", "alone"])
def test_span_and_pseudo_inverse(kind, transpose):
    matrix = example(kind).T if transpose else example(kind)
    svd, expected = BlockSVD(matrix), np.linalg.pinv(dense(matrix), 1e-9)
    enclosing = dense(svd.columns.enclosing)
    excess = enclosing @ svd.columns.excess
    np.testing.assert_allclose(enclosing.T @ enclosing, np.eye(enclosing.shape[1]), atol=1e-13)
    projector = enclosing @ enclosing.T - excess @ excess.T
    np.testing.assert_allclose(projector, dense(matrix) @ expected, atol=1e-10)
    found = dense(svd.pseudo_inverse())
    np.testing.assert_allclose(found, expected, atol=1e-10 * np.abs(expected).max())


def test_crossed_levels_have_no_small_blocks():
    subject, batch = np.arange(800) // 4, np.random.default_rng(0).permutation(800) % 200
    subjects, periods, batches = (
        one_in_each_row(np.ones(800), codes, codes.max() + 1)
        for codes in (subject, np.arange(800) // 2, batch)
    )
    assert has_small_blocks(subjects, periods)
    assert not has_small_blocks(subjects, batches)
    assert not has_small_blocks(dense(subjects))


def test_parts_that_cancel_leave_the_digits_of_the_rest():
    large = np.zeros((200, 200))
    large[:3, :3] = np.random.default_rng(0).normal(size=(3, 3))
    matrix = Structured(csr_array(large + 1e-9 * np.eye(200)), -large[:, :3], np.eye(3, 200))
    np.testing.assert_allclose(exact_row_squares(matrix), 1e-18, rtol=1e-5)
    assert exceeds(matrix, 0.9e-9)
    assert not exceeds(matrix, 1.1e-9)
