"""The studentised statistic and its rotations, whole and partial, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ascakit as ak
from ascakit import _structured
from ascakit.inference.resampling.robust import resampler, rows, strips
from ascakit.inference.resampling.robust.studentised import Statistic
from ascakit.inference.resampling.rotation import HaarFrames
from ascakit.inference.resampling.terms import plan_tests
from robust_by_definition import projectors, studentised, unbalanced

DRAWS = 5


def run(model, term, draws=DRAWS):
    test = ak.permutation_test(model, method="robust", terms=term, n_permutations=draws, rng=3)
    assert test.details.loc[term, "statistic"] == "studentised"
    return test.details.loc[term, "observed"], test.null_distribution[term]


@pytest.fixture(params=["dense", "strips", "structured strips"])
def _any_route(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr(resampler, "MOST_ROTATED_ROWS", 0)
        monkeypatch.setattr(strips, "_STRIP_ENTRIES", 100)
    if request.param == "structured strips":
        monkeypatch.setattr(_structured, "_LEAST_SIZE", 1)


@pytest.mark.usefixtures("_any_route")
@pytest.mark.parametrize("n_variables", [1, 4, 60])
@pytest.mark.parametrize(
    ("formula", "counts"),
    [
        ("A * B", [2, 3, 7, 4, 2, 6]),
        ("A * B + x", [3, 3, 7, 4, 5, 6]),
        ("A * B", [2, 2, 2, 2, 9, 9]),
    ],
)
def test_independent_samples(formula, counts, n_variables):
    table = unbalanced(counts)
    values = np.random.default_rng(0).normal(size=(len(table), n_variables))
    model = ak.asca(values, formula, table)
    for term in ["A", "A:B"]:
        H, R = projectors(model, term)
        expected = studentised(R @ values @ values.T @ R, H, R, np.arange(len(R)))
        assert run(model, term)[0] == pytest.approx(expected, rel=1e-7)


@pytest.mark.usefixtures("_any_route")
def test_subjects_with_dropout():
    table = ak.datasets.factorial({"subject": 10, "time": 4})
    table = table.assign(group=np.repeat(["a", "b"], [16, 24])).drop([3, 6, 29, 30, 39])
    values = np.random.default_rng(0).normal(size=(len(table), 5))
    model = ak.asca(values, "group * time + (1|subject)", table)
    subject = pd.factorize(table["subject"])[0]
    for term in ["time", "group:time"]:
        H, R = projectors(model, term)
        expected = studentised(R @ values @ values.T @ R, H, R, subject, np.bincount(subject) - 1)
        assert run(model, term)[0] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("n_variables", [2, 40])
def test_each_draw_is_the_statistic_of_rotated_data(n_variables):
    table = unbalanced([2, 3, 2, 4, 2, 3])
    values = np.random.default_rng(0).normal(size=(16, n_variables))
    model = ak.asca(values, "A * B", table)
    H, R = projectors(model, "B")
    q, r = np.linalg.qr(R @ np.random.default_rng(3).standard_normal((16, 12)))
    eigenvalues = np.linalg.svd(R @ values, compute_uv=False)[:12] ** 2
    every_q = (
        q * np.sign(r.diagonal()) @ next(HaarFrames(12, len(eigenvalues), DRAWS, 3).batches(DRAWS))
    )
    expected = [studentised(Q * eigenvalues @ Q.T, H, R, np.arange(16)) for Q in every_q]
    np.testing.assert_allclose(run(model, "B")[1], expected, rtol=1e-7)


@pytest.mark.parametrize("columns", [2, 5])
def test_frames_are_orthonormal_and_uniform(columns):
    frames = next(HaarFrames(5, columns, 4000, 0).batches(4000))
    np.testing.assert_allclose(frames.swapaxes(1, 2) @ frames - np.eye(columns), 0, atol=1e-13)
    for row, column in np.ndindex(5, columns):
        assert stats.kstest(frames[:, row, column] ** 2, stats.beta(0.5, 2).cdf).pvalue > 1e-4


@pytest.mark.parametrize("n_variables", [1, 100])
@pytest.mark.parametrize(
    ("a", "b", "counts"),
    [(2, 1, [3, 37]), (2, 1, [1, 39]), (3, 1, [2, 5, 33]), (20, 1, 2), (2, 10, 2)],
)
def test_partial_rotations_have_the_tail_of_whole_ones(a, b, counts, n_variables, monkeypatch):
    table, term = unbalanced(counts, a, b), "A:B" if b > 1 else "A"
    values = np.random.default_rng(0).normal(size=(40, n_variables))
    model = ak.asca(values, "A * B" if b > 1 else "A", table)
    observed, whole = run(model, term, 8000)
    monkeypatch.setattr(resampler, "MOST_ROTATED_ROWS", 0)
    same, partial = run(model, term, 8000)
    assert same == pytest.approx(observed, rel=1e-8)
    # Three standard errors of the two samples, and half a point for so small a design.
    assert np.mean(whole >= np.quantile(partial, 0.95)) == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("formula", ["group * time", "group * time + (1|subject)"])
def test_a_pilot_rotation_has_the_root_of_its_whole_matrix(formula, monkeypatch):
    monkeypatch.setattr(rows, "_CHUNK_ENTRIES", 0)
    monkeypatch.setattr(strips, "_STRIP_ENTRIES", 300)
    table = ak.datasets.factorial({"subject": 12, "time": 4})
    table = table.assign(group=np.repeat(["a", "b"], [16, 32])).drop([3, 6, 29, 30, 39])
    (scheme,) = plan_tests(ak.Design(formula, table), "robust", "time")
    whole, by_strips = Statistic.of(scheme.form), strips.StripStatistic(scheme.form)
    Q = whole.R @ np.random.default_rng(0).normal(size=(len(whole.R), 20))
    eigenvalues = np.linspace(1, -0.2, 20)
    expected = whole.t_and_square(Q * eigenvalues @ Q.T)[1]
    (square,), _ = by_strips.roots([by_strips.cross_products(Q, eigenvalues)])
    assert square == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("counts", [[3, 500, 497], [4] * 250])
def test_a_sample_of_the_strips_estimates_the_root(counts, monkeypatch):
    table = unbalanced(counts, len(counts), 1)
    model = ak.asca(np.random.default_rng(0).normal(size=(1000, 20)), "A", table)
    monkeypatch.setattr(strips, "_STRIP_ENTRIES", 8000)
    whole = run(model, "A")[0]
    monkeypatch.setattr(strips, "_MOST_ENTRIES", 300_000)
    sampled = run(model, "A")[0]
    assert sampled != whole
    assert sampled == pytest.approx(whole, rel=0.05)


@pytest.mark.parametrize("sizes", [[3, 12], [5, 100]])
@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_the_unit_changes_nothing(sizes, unit):
    table = unbalanced(sizes, a=2, b=1)
    values = np.random.default_rng(0).normal(size=(len(table), 6))
    plain, scaled = (run(ak.asca(y, "A", table), "A") for y in (values, unit * values))
    np.testing.assert_allclose(np.hstack(scaled), np.hstack(plain), rtol=1e-7)


def test_a_pair_against_a_group_without_variance_is_judged_by_its_own_difference():
    test = ak.permutation_test(ak.asca([3.0, 5, 0, 0, 0, 0], "A", unbalanced([2, 4], b=1)), rng=0)
    assert test.p_values["A"] > 0.05
