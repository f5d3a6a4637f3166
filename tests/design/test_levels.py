import numpy as np
import pandas as pd
import pytest

from ascakit import Design


def levels(values):
    column = pd.concat([pd.Series(values)] * 2, ignore_index=True)
    return Design("A", column.rename("A")).variables["A"].levels


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(["b", "a"], dtype=str),
        pd.Series(["b", "a"], dtype="string"),
        pd.Series(["b", "a"], dtype=object),
        pd.Series([10, 2], dtype="Int64"),
        pd.Series([2.5, 0.5], dtype="Float64"),
        pd.Series([10, 2], dtype=object),
        pd.Series([True, False], dtype="boolean"),
        pd.Series([True, False]),
        pd.Series(pd.to_datetime(["2021-01-01", "2020-01-01"]).tz_localize("UTC")),
        pd.Series(pd.to_timedelta([10, 2], unit="h")),
    ],
    ids=lambda values: str(values.dtype),
)
def test_every_dtype_gives_sorted_levels_and_refuses_a_gap(values):
    assert levels(values) == (values[1], values[0])
    column = pd.concat([values] * 2).set_axis([*"pqrs"]).reindex([*"pqrst"])
    with pytest.raises(ValueError, match=r"'A' is missing.*'t'"):
        Design("A", column.rename("A"))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["T10", "T2", " T1 ", "T1"], ("T1", "T2", "T10")),
        (["day 1", "day -4", "day -10"], ("day -10", "day -4", "day 1")),
        (pd.Categorical(["a", "z"], categories=["z", "m", "a"]), ("z", "a")),
        (pd.Categorical(["AA", "Aa", "aa"]), ("AA", "Aa", "aa")),
        ([0.3, 0.1 + 0.2, 1], (0.3, 1)),
        (np.float32([0.1, 0.3]), (0.1, 0.3)),
        ([1, "1", "b"], ("1", "b")),
        (["inf", "ctrl", "None"], ("ctrl", "inf", "None")),
        ([("wt", 10), ("wt", 2), ("ko", 1)], (("ko", 1), ("wt", 2), ("wt", 10))),
        (["1", "01"], ("01", "1")),
        (["01", "1"], ("01", "1")),
    ],
)
def test_levels_are_tidied_and_ordered(values, expected):
    assert levels(values) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["Ctrl", "ctrl", "x"], "'Ctrl', 'ctrl'.*category"),
        (["\u00b5g", "\u03bcg", "x"], "encoding"),
        (["a", " ", "b"], "missing"),
        (["a", "nan", "b"], "missing"),
        ([1.0, np.inf, 2.0], "infinite"),
        (pd.Categorical([1.0, np.inf, 2.0]), "infinite"),
        (["a", "a"], "'A' has only the level 'a'"),
    ],
)
def test_doubtful_labels_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        levels(values)
