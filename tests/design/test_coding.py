from itertools import product

import numpy as np
import pandas as pd
import pytest

from ascakit import Design
from design_cases import crossed, effect, hypothesis, noise, recompressed

TABLE = recompressed(crossed(5, A=3, B=4), 14)
Y = noise(len(TABLE))


def test_sum_coding_and_its_labels():
    matrix = Design("A*B", crossed(1, A=3, B=2)).matrix()
    assert list(matrix) == ["Intercept", "A[A1]", "A[A2]", "B[B1]", "A[A1]:B[B1]", "A[A2]:B[B1]"]
    assert matrix["A[A1]"].tolist() == [1, 1, 0, 0, -1, -1]
    assert matrix["A[A2]:B[B1]"].tolist() == [0, 0, 1, -1, -1, 1]


def test_weighted_coding_follows_te_grotenhuis():
    matrix = Design("A*B", TABLE, coding="weighted").matrix()
    n = pd.crosstab(TABLE["A"], TABLE["B"])
    r, s = "A3", "B4"
    for i, j in product(n.index[:-1], n.columns[:-1]):
        main = {i: 1, r: -n.loc[i].sum() / n.loc[r].sum()}
        np.testing.assert_allclose(matrix[f"A[{i}]"], [main.get(a, 0) for a in TABLE["A"]])
        signs = {(i, j): 1, (r, j): -1, (i, s): -1, (r, s): 1}
        cells = zip(TABLE["A"], TABLE["B"], strict=True)
        expected = [signs.get(cell, 0) * n.loc[i, j] / n.loc[cell] for cell in cells]
        np.testing.assert_allclose(matrix[f"A[{i}]:B[{j}]"], expected)


@pytest.mark.parametrize("formula", ["A*B", "A*B*G", "A*x"])
def test_weighted_terms_are_orthogonal_to_their_margins(formula):
    table = recompressed(crossed(5, A=3, B=2, G=2), 10).assign(x=noise(50)[:, 0])
    design = Design(formula, table, coding="weighted")
    for name, term in design.terms.items():
        columns = design.matrix(name).to_numpy()
        np.testing.assert_allclose(columns.sum(axis=0), 0, atol=1e-12)
        for margin in term.contains:
            np.testing.assert_allclose(columns.T @ design.matrix(margin).to_numpy(), 0, atol=1e-12)


def test_weighted_coding_is_sum_coding_under_balance():
    table = crossed(A=3, B=2, G=2)
    weighted = Design("A*B*G", table, coding="weighted")
    pd.testing.assert_frame_equal(weighted.matrix(), Design("A*B*G", table).matrix())


@pytest.mark.parametrize("seed", range(3))
def test_reference_rows_have_no_effect_and_type_3_is_unchanged(seed):
    table = TABLE.sample(frac=1, random_state=seed)
    design = Design("A*B", table, coding="reference", reference="A2")
    np.testing.assert_allclose(effect(design, "A", Y)[table["A"] == "A2"], 0, atol=1e-12)
    expected = hypothesis(Design("A*B", table), "A")
    np.testing.assert_allclose(hypothesis(design, "A"), expected, atol=1e-12)


def test_coding_can_differ_by_factor():
    matrix = Design("A + B", TABLE, coding={"B": "reference"}).matrix()
    assert (matrix["A[A1]"].min(), matrix["B[B2]"].min()) == (-1, 0)


def test_an_empty_reference_cell_gives_no_effect():
    design = Design("A*B", crossed(A=3, B=3).iloc[2:], coding="reference", ss_type=2)
    with pytest.raises(ValueError, match="empty cell at a reference level"):
        design.effect_map(["A:B"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coding": "treatment"}, "Choose from"),
        ({"coding": {"Z": "sum"}}, "no factor"),
        ({"reference": "A1"}, "Add coding='reference'"),
        ({"coding": "reference", "reference": "Z"}, "Name the factor"),
        ({"coding": "reference", "reference": {"A": "a1"}}, "Did you mean 'A1'"),
        ({"ss_type": True}, "ss_type"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Design("A*B", TABLE, **options)
