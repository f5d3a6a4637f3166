import numpy as np
import pandas as pd
import pytest

from ascakit.preprocess.intake import read_tables
from design_cases import crossed

DESIGN = crossed(A=2)
Y = pd.DataFrame({"x": [1.0, 2, 3, 100], "y": [4.0, 0, 7, 9]})


def taken(responses):
    return read_tables(responses, "A", DESIGN)[0]


@pytest.mark.parametrize("dtype", [object, str, "float32", "int8", "Int64", "Float64"])
def test_numbers_of_any_type_become_doubles(dtype):
    values = taken(Y.astype(dtype)).values
    assert values.dtype == np.float64
    np.testing.assert_array_equal(values, Y)


@pytest.mark.parametrize(
    "responses",
    [
        Y.where(Y != 7),
        Y.where(Y != 7).astype("Int64"),
        Y.where(Y != 7).astype({"y": "Float64"}),
        Y.astype(object).where(Y != 7, " "),
        np.ma.masked_equal(Y.to_numpy(), 7),
    ],
)
def test_gaps_of_any_kind_are_found(responses):
    with pytest.raises(ValueError, match=r"1 missing value of 8.*1 sample \(2\)"):
        taken(responses).refuse_missing("")


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        (Y.assign(y=["1,5", "2", "3,1", "4"]), "'y'.*'1,5'.*decimal=','"),
        (Y.assign(y=["1", "<LOD", "3", "4"]), r"'y'.*na_values=\['<LOD'\]"),
        (Y.assign(name=[*"abcd"]), "columns of labels.*'name'"),
        (pd.DataFrame([["mg", "g"], [1, 2], [3, 4], [5, 6]]), "rows of labels.*'mg'"),
        (Y.assign(sample_id=range(4)), "look like ids.*'sample_id'"),
        (Y.assign(day=pd.Timestamp("2020-01-01")), "dates.*'day'"),
        (Y.replace(7, -np.inf), r"1 infinite value.*'y'.*\(2\)"),
        (Y * 1e160, "overflow"),
        (Y[[]], "no columns"),
        (np.zeros((4, 2, 2)), "3 dimensions"),
    ],
)
def test_what_is_no_measurement_is_named(responses, message):
    with pytest.raises(ValueError, match=message):
        taken(responses)


def test_repeated_variable_names_are_all_kept():
    assert taken(Y.set_axis(["x", "x"], axis=1)).variables.tolist() == ["x", "x"]


@pytest.mark.parametrize("responses", [Y["x"], Y["x"].to_numpy(), Y["x"].tolist()])
def test_one_response_is_one_column(responses):
    np.testing.assert_array_equal(taken(responses).values, Y[["x"]])
