"""Models of many terms, whose spans come from one factorisation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from ascakit import Design
from ascakit.design.subspaces import are_orthogonal
from design_cases import crossed, effect, hypothesis, noise, projector, recompressed

FACTORS = {"A": 3, "B": 3, "C": 3, "D": 3, "E": 2}
TERMS = ["A", "E", "A:B", "B:D:E", "A:B:C:D", "A:B:C:D:E"]


def ones(design):
    return np.ones(len(design))


def unbalanced():
    table = crossed(**FACTORS)
    return table.drop(index=table.index[:80:4])


def assert_adjusted(design, name, others):
    reduced = [ones(design), *(design.matrix(other) for other in others)]
    expected = projector(*reduced, design.matrix(name)) - projector(*reduced)
    assert_allclose(hypothesis(design, name), expected, atol=1e-9)


@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_hypotheses_are_those_of_refitting(ss_type):
    design = Design("A*B*C*D*E", unbalanced(), ss_type=ss_type)
    for name in TERMS:
        assert_adjusted(design, name, design.space.adjusted_for[name])


@pytest.mark.parametrize("coding", ["sum", "weighted", "reference"])
def test_effects_and_coefficients_are_those_of_least_squares(coding):
    design = Design("A*B*C*D*E", unbalanced(), coding=coding)
    values, matrix = noise(len(design)), design.matrix()
    expected = ak.asca(values, design).coefficients
    assert_allclose(expected, np.linalg.lstsq(matrix, values, rcond=None)[0], atol=1e-9)
    for name in TERMS:
        own = design.matrix(name)
        assert_allclose(effect(design, name, values), own @ expected.loc[own.columns], atol=1e-9)


def test_terms_that_overlap_keep_only_their_own_degrees_of_freedom():
    table = recompressed(crossed(3, **FACTORS), 20)
    table["G"] = np.where(table["A"] == "A1", "first", np.where(noise(len(table))[:, 0] > 0, *"pq"))
    design = Design("A*B*C*D*E + G", table, ss_type=2)
    assert design.df["G"] == 1
    for name in ["G", "A:B:C:D", "A:B:C:D:E"]:
        assert_adjusted(design, name, design.space.adjusted_for[name])


@pytest.mark.parametrize("ss_type", [1, 3])
def test_ten_crossed_factors_need_few_large_factorisations(ss_type, monkeypatch):
    sizes, qr = [], np.linalg.qr

    def counted(matrix, mode="reduced"):
        sizes.append(min(matrix.shape))
        return qr(matrix, mode)

    monkeypatch.setattr(np.linalg, "qr", counted)
    table, values = crossed(**dict.fromkeys("ABCDEFGHIJ", 2)), noise(2048)
    model = ak.asca(values, "*".join(table), table, ss_type=ss_type)
    signs = np.where(table == table.iloc[0], 1, -1)
    for name, own in {"A": signs[:, 0], ":".join(table): signs.prod(axis=1)}.items():
        assert model.ss[name] == pytest.approx(np.square(own @ values).sum() / 2048)
    assert len(model.coefficients) == 1024
    assert model.design.balanced
    assert sum(size > 100 for size in sizes) == 1


@pytest.mark.parametrize(("one", "other"), [(0, 1), (0, 4), (3, 4)])
def test_any_two_bases_that_overlap_are_found(one, other):
    bases = np.hsplit(np.eye(5), 5)
    assert are_orthogonal(bases)
    bases[one] = bases[one] + 1e-6 * bases[other]
    assert not are_orthogonal(bases)
