import numpy as np
import pytest

from ascakit import Design
from design_cases import crossed, noise

NAMES = ["Factor Value[dose ]", "time.point", "dose-mg", "2nd", "class", "µg", "a|b ~ c", "id no"]


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("A*B*C", ["A", "B", "A:B", "C", "A:C", "B:C", "A:B:C"]),
        (" ~ B + A + B:A", ["B", "A", "B:A"]),
        ("A*B - A:B", ["A", "B"]),
        ("(A + B + C)**2", ["A", "B", "C", "A:B", "A:C", "B:C"]),
        ("(A + B + C)^2 - A:B", ["A", "B", "C", "A:C", "B:C"]),
        ("A + (1||B)", ["A", "B"]),
        ("A + Error (B/A)", ["A", "B", "B:A"]),
        ("A/B", ["A", "A:B"]),
        ("A +\n( 1 | B/C )", ["A", "B", "B:C"]),
        ("C(C) + A", ["C(C)", "A"]),
    ],
)
def test_terms_keep_their_spelling_and_order(formula, terms):
    assert list(Design(formula, crossed(A=2, B=2, C=2)).terms) == terms


@pytest.mark.parametrize("name", [*NAMES, "C", "I", "Q", "np"])
@pytest.mark.parametrize("quote", ["`{}`", 'Q("{}")'])
def test_any_name_works_as_factor_random_factor_and_in_an_expression(name, quote):
    table = crossed(A=2, **{name: [1, 2, 4]})
    spelled = quote.format(name)
    assert Design(f"A * {spelled}", table).df[f"A:{name}"] == 2
    assert Design(f"A + (1|{spelled})", table).terms[name].random
    assert list(Design(f"I({spelled}**2)", table).df.values()) == [1, 10]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ A", "left-hand side.*'A'"),
        ("A - 1", "removes the intercept"),
        ("", "no terms"),
        ("A + `B", "backtick"),
        ("A +", "Cannot read"),
        ("A + (B|A)", r"rm_asca.*\(B\|\|A\)"),
        ("A + (0|B)", "no effect"),
        ("A + 1|B", "in brackets"),
        ("doses", "Did you mean 'dose'"),
        ("C(A, Sum)", "coding="),
        ("open(A)", "cannot call 'open'"),
        ("np.log(A)", "Cannot evaluate"),
        ("dose + dose^2", r"I\(dose\^2\)"),
        ("dose + dose**2", "is just dose"),
        ("poly(dose, 2)", "degree from 1 to 1"),
        (f"({'+'.join('ABCDEFGHIJKLMNOPQRSTUVWXYZ')})^13", "limit"),
        ("A + dose-mg", "`dose-mg`"),
        ("*".join("ABCDEFGHIJKL"), "limit"),
    ],
)
def test_a_bad_formula_names_its_cure(formula, message):
    table = crossed(A=2, B=2, dose=[1, 2]).assign(**{"dose-mg": noise(16)[:, 0]})
    with pytest.raises(ValueError, match=message):
        Design(formula, table)


def test_a_caret_in_a_name_or_a_label_is_no_power():
    table = crossed(unit=["m^2", "m**2", "ha"], **{"a^2": 2})
    design = Design("I(unit == 'm^2') + `a^2`", table)
    assert list(design.labels().iloc[:, 0]) == list(table["unit"] == "m^2")
    assert design.df["a^2"] == 1


def test_names_never_come_from_the_caller():
    outside = np.arange(4.0)
    with pytest.raises(ValueError, match="no column 'outside'"):
        Design("A + np.sqrt(outside)", crossed(A=len(outside) // 2))


def test_swapped_arguments_are_explained():
    with pytest.raises(TypeError, match="order of the arguments"):
        Design(crossed(A=2), "A")
