import numpy as np
import pytest

from ascakit import Design
from design_cases import crossed, dummies, errors, hypothesis, projector, recompressed, visits


def assert_ems(design, rows):
    np.testing.assert_allclose(design.ems.loc[list(rows)], list(rows.values()), atol=1e-10)


def test_nested():
    design = Design("A/S", crossed(5, A=3, S=4))
    assert list(design.df.values()) == [2, 9, 48]
    assert_ems(design, {"A": [5, 1], "A:S": [5, 1], "Residuals": [0, 1]})
    assert errors(design) == {"A": "A:S", "A:S": "Residuals"}


def test_split_plot():
    design = Design("A*B + (1|block/A)", crossed(1, block=6, A=3, B=4))
    assert_ems(design, {"block": [12, 4, 1], "A": [0, 4, 1], "B": [0, 0, 1], "A:B": [0, 0, 1]})
    assert list(errors(design).values()) == [
        "block:A",
        "Residuals",
        "Residuals",
        "block:A",
        "Residuals",
    ]


def test_crossed_random_factors():
    design = Design("A*B", crossed(2, A=3, B=4), random=["A", "B"])
    assert_ems(design, {"A": [8, 0, 2, 1], "B": [0, 6, 2, 1], "A:B": [0, 0, 2, 1]})
    assert errors(design) == {"A": "A:B", "B": "A:B", "A:B": "Residuals"}


def test_three_way_mixed_model_has_a_quasi_f():
    design = Design("A*B*C", crossed(2, A=2, B=3, C=4), random=["B", "C"])
    assert list(design.ems) == ["B", "A:B", "C", "A:C", "B:C", "A:B:C", "Residuals"]
    assert_ems(design, {"A": [0, 8, 0, 6, 0, 2, 1], "B": [16, 8, 0, 0, 4, 2, 1]})
    error = design.error_terms["A"]
    assert (str(error), error.main) == ("A:B + A:C - A:B:C", "A:B")
    assert error.units == ("A:B", "A:C")
    squares = {"A:B": 5.0, "A:C": 3.0, "A:B:C": 2.0}
    assert error.mean_square(squares) == 6
    assert error.df(squares, design.df) == pytest.approx(36 / (25 / 2 + 9 / 3 + 4 / 6))


def test_random_slopes_are_the_error_of_the_common_slope():
    table = crossed(1, S=6, x=[0, 1000, 2000, 3000])
    design = Design("x + (1|S) + S:x", table, covariates="x")
    assert errors(design) == {"x": "S:x", "S": "Residuals", "S:x": "Residuals"}
    assert design.ems.loc["x", "S:x"] == pytest.approx(5e6)


def sum_coded(table, name):
    columns = dummies(table, name)
    return columns[:, :-1] - columns[:, -1:]


def products(left, right):
    return np.einsum("ij,ik->ijk", left, right).reshape(len(left), -1)


@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_imbalance_matches_a_dense_hartley_synthesis(ss_type):
    table = recompressed(crossed(2, A=2, S=4, B=3), 5, seed=3)
    A, S, B = (sum_coded(table, name) for name in "ASB")
    nested = products(dummies(table, "A"), S)
    blocks = {"A": A, "A:S": nested, "B": B, "A:B": products(A, B), "A:S:B": products(nested, B)}
    if ss_type == 1:
        blocks = {name: blocks[name] for name in ("A", "B", "A:S", "A:B", "A:S:B")}
    design = Design("(A/S)*B", table, ss_type=ss_type)
    assert list(design.terms) == list(blocks)
    for position, name in enumerate(blocks):
        others = {
            1: list(blocks)[:position],
            2: [t for t in blocks if not set(name.split(":")) <= set(t.split(":"))],
            3: [t for t in blocks if t != name],
        }[ss_type]
        reduced = [np.ones(len(table)), *(blocks[other] for other in others)]
        H = projector(*reduced, blocks[name]) - projector(*reduced)
        np.testing.assert_allclose(hypothesis(design, name), H, atol=1e-10)
        for source in ("A:S", "A:S:B"):
            Z = dummies(table, *source.split(":"))
            expected = np.trace(Z.T @ H @ Z) / np.trace(H)
            assert design.ems.loc[name, source] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_an_error_term_expects_what_its_term_does_without_an_effect(ss_type):
    design = Design("group*time + (1|subject)", recompressed(visits(12, 4), 9), ss_type=ss_type)
    ems = design.ems
    for name, error in design.error_terms.items():
        combined = sum(weight * ems.loc[row] for row, weight in error.weights.items())
        null = ems.loc[name].where(ems.columns != name, 0)
        np.testing.assert_allclose(combined, null, atol=1e-10)
