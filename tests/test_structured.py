"""Matrices that are sparse plus thin behave as the arrays that they stand for."""

import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array

from ascakit import _linalg as linalg
from ascakit import _structured
from ascakit._structured import Structured, dense, exceeds, recompressed, side_by_side, structured

ROWS, COLUMNS = 230, 170
RNG = np.random.default_rng(0)
VECTOR, ROW, COLUMN = (RNG.normal(size=s) for s in [COLUMNS, (1, COLUMNS), (ROWS, 1)])
WHOLE, STACK = RNG.normal(size=(ROWS, COLUMNS)), RNG.normal(size=(2, COLUMNS, 3))
PICKED = RNG.integers(COLUMNS, size=200)


def example(seed):
    rng = np.random.default_rng(seed)
    sparse = rng.normal(size=(ROWS, COLUMNS)) * (rng.random((ROWS, COLUMNS)) < 0.01)
    left, right = rng.normal(size=(ROWS, 3)), rng.normal(size=(3, COLUMNS))
    return structured(csr_array(sparse), left, right), sparse + left @ right


def in_place(a, b):
    total = a * 1.0
    total += b
    return total


KEEP_THE_FORM = [
    lambda a, b: a.T @ b,
    lambda a, b: a - 2 * b,
    lambda a, b: sum([a, -b]),
    lambda a, b: a + VECTOR + COLUMN - 1,
    lambda a, b: COLUMN * a / ROW,
    lambda a, b: a[PICKED],
    lambda a, b: a[10:, 5:],
    lambda a, b: a[COLUMN[:, 0] > -1],
    lambda a, b: side_by_side(COLUMN, a, b),
    lambda a, b: recompressed(a + a - b),
    lambda a, b: linalg.without(linalg.orthonormal(COLUMN), a),
    lambda a, b: pickle.loads(pickle.dumps(a)),
    in_place,
]
GIVE_ARRAYS = [
    lambda a, b: a @ VECTOR,
    lambda a, b: COLUMN[:, 0] @ a,
    lambda a, b: WHOLE.T @ a,
    lambda a, b: a @ STACK,
    lambda a, b: STACK.swapaxes(1, 2) @ a.T,
    lambda a, b: a @ np.empty((COLUMNS, 0)),
    lambda a, b: a * b + WHOLE - a * WHOLE,
    lambda a, b: WHOLE - a,
    lambda a, b: a[3, 4] + a[-1] + dense(a[:COLUMNS, 2:3])[:, 0],
    lambda a, b: a[PICKED, PICKED[::-1]],
    lambda a, b: a[PICKED[:0], PICKED[:0]],
    lambda a, b: _structured.squares_times(a)(VECTOR),
    lambda a, b: _structured.tile_of(a, slice(3, 200), slice(9, 20)),
    lambda a, b: a[:5],
    lambda a, b: a.diagonal() + a.trace(),
    lambda a, b: linalg.row_squares(a) + linalg.squared_norm(b),
    lambda a, b: linalg.trace_of_square(a @ b.T),
    lambda a, b: [exceeds(a, np.abs(dense(a)).max() * share) for share in (0.999, 1.001)],
]


@pytest.mark.parametrize("operation", KEEP_THE_FORM + GIVE_ARRAYS)
def test_an_operation_gives_what_it_gives_for_arrays(operation):
    (a, dense_a), (b, dense_b) = example(1), example(2)
    found, expected = operation(a, b), operation(dense_a, dense_b)
    assert isinstance(found, Structured) == (operation in KEEP_THE_FORM)
    assert np.shape(dense(found)) == np.shape(expected)
    np.testing.assert_allclose(dense(found), expected, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(dense(a), dense_a, atol=1e-14)


@pytest.mark.parametrize(
    "misuse",
    [
        np.asarray,
        np.abs,
        np.sum,
        lambda a: np.hstack([a, a]),
        lambda a: in_place(WHOLE, a),
        lambda a: 1 / a,
    ],
)
def test_nothing_but_dense_expands_a_matrix(misuse):
    with pytest.raises(TypeError):
        misuse(example(1)[0])


def test_thinning_leaves_the_rank():
    a, _ = example(1)
    assert len(recompressed(a + a + a).right) == 3


@pytest.mark.parametrize(
    "operation",
    [
        lambda large, few, other: large,
        lambda large, few, other: linalg.complement(large),
        lambda large, few, other: linalg.joined([few, large]),
        lambda large, few, other: linalg.joined([large, other]),
        lambda large, few, other: linalg.extension(large, few),
        lambda large, few, other: linalg.extension(few, large),
        lambda large, few, other: linalg.extension(other, large),
    ],
)
def test_subspaces_of_a_large_complement(operation, monkeypatch):
    columns = np.random.default_rng(3).normal(size=(ROWS, 7))
    columns[:, 0] = np.eye(ROWS)[0]  # needs no reflection

    def found():
        ruled_out = linalg.orthonormal(columns[:, :5])
        large = linalg.complement(ruled_out)
        few = linalg.orthonormal(
            np.column_stack([columns[:, 4:], linalg.without(ruled_out, COLUMN)])
        )
        return large, operation(large, few, linalg.complement(linalg.orthonormal(columns[:, 3:])))

    large, basis = found()
    monkeypatch.setattr(_structured, "_LEAST_SIZE", np.inf)
    plain, expected = found()
    assert isinstance(large, Structured)
    assert isinstance(plain, np.ndarray)
    basis = dense(basis)
    np.testing.assert_allclose(basis.T @ basis, np.eye(expected.shape[1]), atol=1e-13)
    np.testing.assert_allclose(basis @ basis.T, expected @ expected.T, atol=1e-12)


def test_the_squares_of_a_matrix_of_high_rank_are_those_of_its_array():
    from scipy.sparse import eye_array

    left, right, vector = np.random.default_rng(0).normal(size=(3, 200, 50))
    matrix = Structured(eye_array(200, format="csr"), left, right.T)
    expected = np.square(np.eye(200) + left @ right.T) @ vector[:, 0]
    np.testing.assert_allclose(_structured.squares_times(matrix)(vector[:, 0]), expected)
