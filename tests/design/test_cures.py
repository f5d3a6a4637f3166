"""Every cure that an error about a formula or a design names is carried out."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import Design
from design_cases import crossed, noise, visits

TABLE = crossed(A=2, B=3, S=2).assign(x=noise(24)[:, 0], z=noise(24)[:, 1], dose=[1, 2, 4] * 8)
ODD = TABLE.rename(columns={"A": "the A", "B": "B-1", "S": "2nd", "x": "m^2", "z": "pH (z)"})
VISITS = visits(8, 4).assign(day=[0, 1, 3, 7] * 8, x=noise(32)[:, 0])
HOLED = crossed(A=3, B=3).iloc[2:]


def used(formula, table, **options):
    """Go as far as a refusal can come: some wait until an effect is asked for."""
    model = ak.asca(noise(len(table)), formula, table, **options)
    return repr(model), model.coefficients


def refusal(formula, table, **options):
    with pytest.raises(ValueError, match=r"\w") as error:
        used(formula, table, **options)
    return str(error.value)


@pytest.mark.parametrize(
    ("formula", "table", "advice", "cured"),
    [
        ("y ~ `the A` + dose", ODD, r"write '(.*)'", "{}"),
        ("B-c", TABLE.rename(columns={"S": "B-c"}), r"backticks: (.*)\.", "{}"),
        ("2nd", ODD, "in (backticks)", "`2nd`"),
        ("dose + m^2", ODD, r"(\^) in backticks", "dose + `m{}2`"),
        ("pH (z)", ODD, "in (backticks)", "`pH (z)`"),
        ("x + x^2", TABLE, r"write (I\(.*?\))", "x + {}"),
        ("doses", TABLE, "Did you mean '(.*)'", "{}"),
        ("dose + 1|`the A`", ODD, r"brackets: (.*)\.", "dose + {}"),
        ("A + (0|S)", TABLE, r"Write (.*)\.", "A + {}"),
        ("A - 1", TABLE, "Leave out the '0' or '(- 1)'", "A"),
        ("1", TABLE, "such as '(.*)'", "{}"),
        ("x + (x|S)", TABLE, r"Write (\S+) for random slopes", "x + {}"),
        ("A + (A|S)", TABLE, r"or (\S+) for random effects", "A + {}"),
        ("B + (B||`2nd`)", ODD.assign(B=TABLE["B"]), r"Write (\S+) for", "B + {}"),
        ("x + (0 + x|S)", TABLE, r"add (\S+)\. ", "x + (0 + x|S) + {}"),
        ("poly(x, 2) + (poly(x, 2)||S)", TABLE, r"as in (.*?\|)unit", "x + I(x**2) + {}S)"),
        ("poly(dose, 3)", TABLE, r"from 1 to (\d)", "poly(dose, {})"),
        ("`the A`/`2nd` + `2nd`:`m^2`", ODD, r"Write (.*), or", "`the A`/`2nd` + {}"),
        ("`the A`/`2nd` + `2nd`:`m^2`", ODD, r"the term (\S+)", "`the A`/`2nd` + `2nd`:`m^2` + {}"),
        ("A * S", TABLE.assign(S=TABLE["A"] + TABLE["S"]), "write '(A/S)'", "{}"),
        ("A * S", TABLE.assign(S=TABLE["A"] + TABLE["S"]), r"or '(A \+ S)'", "{}"),
        ("A * B", HOLED, "leave out the (interaction)", "A + B"),
        (
            "A * B + (1|tank)",
            TABLE.assign(tank=TABLE["A"] + TABLE["B"]),
            "leave out the interaction '(.*)'",
            "A * B + (1|tank) - {}",
        ),
        (
            "*".join("ABCDEFGHIJK"),
            crossed(A=2, B=2, C=2),
            "as in '(.*)'",
            "{}",
        ),
    ],
)
def test_the_formula_that_an_error_spells_works(formula, table, advice, cured):
    used(cured.format(re.search(advice, refusal(formula, table))[1]), table)


@pytest.mark.parametrize(
    ("formula", "table", "options", "advice", "cured"),
    [
        ("A * B", HOLED, {}, "ss_type=2", {"ss_type": 2}),
        ("dose + I(dose**2)", TABLE, {}, "name it in covariates=", {"covariates": "dose"}),
        (
            "dose + (dose||S)",
            TABLE.astype({"dose": str}),
            {},
            "covariates=['dose']",
            {"covariates": "dose"},
        ),
        ("time + age + (1|subject)", VISITS, {}, "Write covariates=['age']", {"covariates": "age"}),
        (
            "A + B",
            TABLE,
            {"reference": "A2"},
            "coding={'A': 'reference'}",
            {"reference": "A2", "coding": {"A": "reference"}},
        ),
        (
            "A + B",
            TABLE,
            {"reference": "A2"},
            "coding='reference'",
            {"reference": "A2", "coding": "reference"},
        ),
        (
            "A + S",
            TABLE.replace({"S2": "A2"}),
            {"reference": "A2", "coding": "reference"},
            "reference={'factor': 'level'}",
            {"reference": {"S": "A2"}, "coding": "reference"},
        ),
        (
            "A:B",
            TABLE,
            {"coding": "reference", "reference": "A2"},
            "leave out coding= and reference=",
            {},
        ),
        (
            "A * B",
            HOLED,
            {"coding": "reference", "ss_type": 2},
            "leave out coding= and reference=",
            {"ss_type": 2},
        ),
        (
            "A * B",
            HOLED,
            {"coding": "reference", "ss_type": 2},
            "another reference=",
            {"coding": "reference", "ss_type": 2, "reference": {"A": "A2", "B": "B2"}},
        ),
        ("A + S", TABLE, {"fixed": "S", "random": "S"}, "Keep one", {"random": "S"}),
    ],
)
def test_the_options_that_an_error_names_work(formula, table, options, advice, cured):
    assert advice in refusal(formula, table, **options)
    used(formula, table, **cured)


@pytest.mark.parametrize(
    ("formula", "table"),
    [
        ("group + {}", VISITS.assign(age=np.arange(32) // 2 % 13)),
        ("time + {} + (1|subject)", VISITS.assign(age=VISITS["age"].clip(upper=35))),
    ],
)
def test_every_reading_of_an_ambiguous_number_works(formula, table):
    message = refusal(formula.format("age"), table)
    assert "C(age)" in message
    used(formula.format("C(age)"), table)
    for option in ("fixed", "random", "covariates"):
        assert f"{option}=['age']" in message
        used(formula.format("age"), table, **{option: ["age"]})


@pytest.mark.parametrize("values", [["wt", "WT"], [["wt", 1], ["wt", 2]]], ids=["twins", "lists"])
def test_the_conversion_that_an_error_spells_works(values):
    design = pd.DataFrame({"strain ": values * 4})
    conversion = re.search(r"design\.astype\(.*\)", refusal("strain", design))[0]
    assert Design("strain", eval(conversion, {"design": design})).df["strain"] == 1


@pytest.mark.parametrize(
    ("text", "first", "advice", "cure"),
    [
        (TABLE.to_csv(sep=";", index=False), {}, "sep=';'", {"sep": ";"}),
        ("Study 7,,,,,\n" + TABLE.to_csv(index=False), {}, "skiprows=", {"skiprows": 1}),
        (
            TABLE.replace("A1", "None").to_csv(),
            {},
            "keep_default_na=False",
            {"keep_default_na": False},
        ),
        (TABLE.to_csv(sep=";", decimal=","), {"sep": ";"}, "decimal=','", {"decimal": ","}),
    ],
    ids=["separator", "title", "None", "commas"],
)
def test_the_file_can_be_read_as_an_error_says(text, first, advice, cure):
    assert advice in refusal("A + x", pd.read_csv(io.StringIO(text), **first))
    assert Design("A + x", pd.read_csv(io.StringIO(text), **first, **cure)).df["x"] == 1


def test_dates_can_be_made_a_covariate():
    days = pd.Series(pd.date_range("2020-01-01", periods=24))
    assert "days since the start" in refusal("day", pd.DataFrame({"day": days}), covariates="day")
    used("day", pd.DataFrame({"day": (days - days[0]).dt.days}), covariates="day")


def test_both_nested_spellings_in_the_note_on_recurring_labels_work():
    (note,) = Design("`the A` + (1|`2nd`)", ODD).notes
    bar, slash = re.search(r"write (.*), or use a slash, as in (.*)\.", note).groups()
    for formula in (f"`the A` + {bar}", slash):
        assert str(Design(formula, ODD).error_terms["the A"]) == "the A:2nd"
