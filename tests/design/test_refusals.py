import numpy as np
import pytest

from ascakit import Design
from design_cases import crossed, errors, hypothesis, noise, visits


@pytest.mark.parametrize("ss_type", [3, "simultaneous"])
def test_an_empty_cell_is_named_and_type_2_works(ss_type):
    table = crossed(A=3, B=3).iloc[2:]
    with pytest.raises(ValueError, match=r"A=A1, B=B1.*ss_type=2"):
        Design("A*B", table, ss_type=ss_type)
    assert list(Design("A*B", table, ss_type=2).df.values()) == [2, 2, 3, 8]


@pytest.mark.parametrize(
    ("formula", "random"), [("block*A + B + A:B", "block"), ("A*B + (1|block) + (1|plot)", ())]
)
def test_a_lost_whole_plot_is_fitted_however_it_is_spelled(formula, random):
    table = crossed(1, block=4, A=3, B=2).iloc[2:]
    table = table.assign(plot=table["block"] + table["A"])
    design, expected = Design(formula, table, random=random), Design("A*B + (1|block/A)", table)
    assert design.df[design.error_terms["A"].main] == 5
    np.testing.assert_allclose(hypothesis(design, "A"), hypothesis(expected, "A"), atol=1e-12)


def test_subjects_with_one_visit_are_kept():
    table = visits(8, 5).drop(index=[1, 2, 3, 4, 8, 9, 14])
    design = Design("group*time + (1|subject)", table)
    assert list(design.df.values()) == [1, 4, 4, 6, 17]
    assert design.error_terms["group"].main == "subject"


def test_a_latin_square():
    table = crossed(1, row=[0, 1, 2, 3], column=[0, 1, 2, 3])
    table["A"] = (table["row"] + table["column"]) % 4
    design = Design("row + column + A", table, random=["row", "column"])
    assert list(design.df.values()) == [3, 3, 3, 6]
    assert design.balanced
    assert set(errors(design).values()) == {"Residuals"}


def test_a_saturated_model_has_no_error_term():
    design = Design("A*B", crossed(1, A=2, B=3))
    assert design.df["Residuals"] == 0
    assert not any(design.error_terms.values())


def test_collinear_covariates_are_both_named():
    x = noise(20)[:, 0]
    with pytest.raises(ValueError, match="'z' is confounded with 'x'"):
        Design("x + z", {"x": x, "z": 2 * x + 1})


def test_partial_confounding_points_to_type_2():
    table = {"A": [*"aabbaabbcc"], "B": [*"ppppqqqqrr"]}
    with pytest.raises(ValueError, match=r"partly confounded.*ss_type=2"):
        Design("A + B", table)
    assert Design("A + B", table, ss_type=2).df["A"] == 1


def test_an_id_in_the_formula_is_refused_before_memory_runs_out():
    with pytest.raises(ValueError, match="a sample id"):
        Design("id", crossed(1, id=10_002))


def test_factors_that_are_crossed_within_a_parent_need_full_cells_too():
    table = crossed(G=2, A=3, B=2)
    options = {"formula": "G/(A*B)", "fixed": ["A", "B"]}
    with pytest.raises(ValueError, match=r"1 empty cell \(G=G1, A=A1, B=B1\)"):
        Design(table=table.iloc[2:], **options)
    assert Design(table=table.iloc[4:], **options).df["G:A:B"] == 3


def test_a_subject_with_one_visit_does_not_stand_in_the_way_of_random_slopes():
    table = crossed(1, S=6, x=[0, 1, 2, 4]).iloc[3:]
    design = Design("x + (1|S) + S:x", table, covariates="x")
    assert list(design.df.values()) == [1, 5, 4, 10]
    assert design.error_terms["x"].main == "S:x"
    others = Design("x + (1|S) + S:x", table.iloc[1:], covariates="x")
    np.testing.assert_allclose(hypothesis(design, "x")[1:, 1:], hypothesis(others, "x"), atol=1e-12)


def test_slopes_of_a_covariate_that_is_constant_within_subjects_are_confounded():
    with pytest.raises(ValueError, match="'subject:age' is confounded"):
        Design("age + (1|subject) + subject:age", visits(), covariates="age")
