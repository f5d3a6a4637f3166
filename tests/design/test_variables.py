from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import Design
from design_cases import crossed, noise, visits


def is_factor(values, formula="x", **options):
    return Design(formula, {"x": values}, **options).variables[formula].is_factor


def test_few_repeated_numbers_are_a_factor_and_measurements_a_covariate():
    assert is_factor(np.repeat(np.arange(12), 2))
    assert not is_factor(np.arange(13) + 0.5)


@pytest.mark.parametrize(
    "values",
    [np.repeat(np.arange(13), 2), np.arange(20), np.repeat(np.arange(13) / 2, 2), [1, 1, 2]],
)
def test_other_numbers_need_to_be_declared(values):
    with pytest.raises(ValueError, match=r"C\(x\).*covariates=\['x'\]"):
        is_factor(values)
    assert is_factor(values, "C(x)")
    assert is_factor(values, fixed="x")
    assert is_factor(values, random="x")
    assert not is_factor(values, covariates="x")


def test_numbers_that_describe_subjects_need_to_be_declared():
    with pytest.raises(ValueError, match=r"'age'.*each level of 'subject'"):
        Design("time + age + (1|subject)", visits())


def test_an_expression_is_a_centred_covariate():
    dose = np.array([1, 1, 10, 10, 100, 100], dtype=np.int8)
    matrix = Design("np.log(dose) + I(dose**2)", {"dose": dose}).matrix()
    expected = np.column_stack([np.log(dose.astype(float)), dose.astype(float) ** 2])
    np.testing.assert_allclose(matrix.iloc[:, 1:], expected - expected.mean(axis=0), atol=1e-12)


def test_a_spline_has_several_degrees_of_freedom_and_a_comparison_is_a_factor():
    values = np.linspace(0, 1, 20)
    assert list(Design("bs(x, df=4)", {"x": values}).df.values()) == [4, 15]
    assert is_factor(values, "I(x > 0.5)")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("A", {"random": "x"}, "does not use"),
        ("A + x", {"random": "x", "fixed": "x"}, "both"),
        ("A + (1|x)", {"fixed": "x"}, "makes it random"),
        ("C(x)", {"covariates": "x"}, "makes it a factor"),
        ("A", {"covariates": "A"}, "not numeric"),
        ("np.log(x)", {}, "missing or infinite for 4 samples"),
        ("day", {"covariates": "day"}, "days since"),
        ("np.mean(x)", {}, "one value for each sample"),
    ],
)
def test_contradictions_are_refused(formula, options, message):
    table = crossed(A=2, x=[0, 1]).assign(day=pd.date_range("2020-01-01", periods=8))
    with pytest.raises(ValueError, match=message):
        Design(formula, table, **options)


def test_a_repeated_column_is_refused():
    with pytest.raises(ValueError, match="several columns"):
        Design("A", crossed(A=2, B=2).set_axis(["A", "A"], axis=1))


def test_a_gap_is_not_compared_as_if_it_were_a_number():
    with pytest.raises(ValueError, match="'x' is missing or infinite for 1 sample: 2"):
        Design("I(x > 1)", {"x": [1, 2, np.nan, 2, 1]})


def test_arrow_columns_are_read_as_their_pandas_twins():
    pa = pytest.importorskip("pyarrow")
    weights = [Decimal(f"{weight:.2f}") for weight in 25 + noise(24)[:, 0]]
    diets = pd.Categorical(["ref", "coc", "fish"] * 8, ["ref", "unused", "coc", "fish"], True)
    doses = [Decimal("10"), Decimal("2.5")] * 12
    plain = pd.DataFrame({"weight": weights, "diet": diets, "dose": doses}, np.arange(24) + 7)
    halves = [pa.Table.from_pandas(plain[part], preserve_index=True) for part in np.s_[:9, 9:]]
    arrow = pa.concat_tables(halves).to_pandas(types_mapper=pd.ArrowDtype)
    for options in ({}, {"covariates": ["dose", "weight"], "coding": "reference"}):
        found, expected = (Design("diet * dose + weight", t, **options) for t in (arrow, plain))
        pd.testing.assert_frame_equal(found.factors, expected.factors)
        np.testing.assert_array_equal(found.matrix(), expected.matrix())
    assert found.variables["diet"].levels == ("ref", "coc", "fish")
    assert Design("weight + np.log(dose)", arrow).df["weight"] == 1
    with pytest.raises(ValueError, match="'diet' is missing"):
        Design("diet", arrow.reindex(range(6, 31)))


@pytest.mark.parametrize("covariates", ["Age", "age"])
def test_a_name_finds_the_one_column_that_differs_in_letter_case(covariates):
    table, values = visits(), noise(30)
    formula = "Group * C(TIME) + Age + I(Age**2) + (1|Subject)"
    found = ak.asca(values, formula, table, covariates=covariates)
    expected = ak.asca(
        values, "group * time + age + I(age**2) + (1|subject)", table, covariates="age"
    )
    np.testing.assert_allclose(found.table["f"], expected.table["f"])
    assert found.effect("Group").equals(found.effect("group"))
    assert "Group is read from the column 'group'." in repr(found)
    assert "is read from" not in repr(expected)
    joined = table.join(pd.DataFrame(values, table.index))
    assert list(ak.asca(joined, formula, covariates=covariates).variables) == [0, 1, 2]


def test_an_exact_name_comes_first_and_two_others_are_not_chosen_between():
    table = crossed(ph=2, pH=3)
    assert Design("ph + pH", table).df == {"ph": 1, "pH": 2, "Residuals": 8}
    with pytest.raises(ValueError, match="no column 'PH'"):
        Design("PH", table)
