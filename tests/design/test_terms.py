import numpy as np
import pytest

from ascakit import Design
from design_cases import crossed, errors, hypothesis, noise, random_terms, recompressed, visits

RESTARTING = crossed(5, A=3, S=4)
UNIQUE = RESTARTING.assign(S=RESTARTING["A"] + RESTARTING["S"])


@pytest.mark.parametrize("ss_type", [1, 2, 3])
@pytest.mark.parametrize(
    "formula", ["A/S", "A + S", "S + A", "A + A:S", "A + (1|S)", "(1|A:S) + A"]
)
def test_every_spelling_of_nesting_gives_one_model(formula, ss_type):
    expected = Design("A/S", recompressed(RESTARTING, 9), ss_type=ss_type)
    design = Design(formula, recompressed(UNIQUE, 9), ss_type=ss_type)
    (inner,) = random_terms(design)
    assert design.df == {"A": 2, inner: 9, "Residuals": 39}
    assert design.error_terms["A"].main == inner
    np.testing.assert_allclose(hypothesis(design, "A"), hypothesis(expected, "A"), atol=1e-12)
    np.testing.assert_allclose(hypothesis(design, inner), hypothesis(expected, "A:S"), atol=1e-12)


@pytest.mark.parametrize(("formula", "table"), [("A/S", RESTARTING), ("A + S", UNIQUE)])
def test_a_nested_factor_can_be_declared_fixed(formula, table):
    assert errors(Design(formula, table, fixed="S"))["A"] == "Residuals"


def test_shared_labels_within_a_factor_are_random_only_if_declared():
    design = Design("A + A:S", RESTARTING)
    assert (design.df["A:S"], random_terms(design)) == (9, [])
    assert random_terms(Design("A + A:S", RESTARTING, random="S")) == ["A:S"]


def test_an_interaction_does_not_absorb_absent_main_effects():
    assert Design("A:S", RESTARTING).df["A:S"] == 6


def test_a_random_factor_spreads_to_its_interactions_and_a_bar_does_not():
    assert random_terms(Design("A*S", RESTARTING, random="S")) == ["S", "A:S"]
    assert random_terms(Design("A + S + (1|S:A)", RESTARTING)) == ["S:A"]


def test_three_levels_of_nesting():
    design = Design("A/B/S", crossed(A=2, B=3, S=2))
    assert list(design.df.values()) == [1, 4, 6, 12]
    assert errors(design) == {"A": "A:B", "A:B": "A:B:S", "A:B:S": "Residuals"}


def test_containment_is_by_sets_of_factors():
    design = Design("F1*F11*G", recompressed(crossed(3, F1=2, F11=2, G=2), 2), ss_type=2)
    assert design.space.adjusted_for["F11"] == ("F1", "G", "F1:G")
    assert design.space.adjusted_for["F1"] == ("F11", "G", "F11:G")


def test_type_1_keeps_a_covariate_first():
    design = Design("x + A", RESTARTING.assign(x=noise(60)[:, 0]), ss_type=1)
    assert design.space.adjusted_for == {"x": (), "A": ("x",)}


def test_a_subject_level_covariate_keeps_its_df_and_is_tested_against_subjects():
    design = Design("group*time + age + (1|subject)", visits(), covariates="age")
    assert (design.df["age"], design.df["subject"]) == (1, 7)
    assert errors(design)["age"] == "subject"


def test_slopes_within_subjects_need_the_parent_of_restarting_labels():
    table = crossed(1, A=2, S=3, x=[0, 1, 2, 3])
    with pytest.raises(ValueError, match=r"restart within 'A'.*A:S:x"):
        Design("A/S + x + S:x", table, covariates="x")
    assert Design("A/S + x + A:S:x", table, covariates="x").df["A:S:x"] == 5


def test_confounded_factors_are_both_named():
    with pytest.raises(ValueError, match="'A' and 'B' are confounded"):
        Design("A*B", RESTARTING.assign(B=RESTARTING["A"] + "x"))
    with pytest.raises(ValueError, match="write 'A/S'"):
        Design("A*S", UNIQUE)


def test_a_term_cannot_take_the_name_of_a_row_of_the_table():
    with pytest.raises(ValueError, match="Rename"):
        Design("Total", crossed(Total=2))
