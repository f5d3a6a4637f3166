"""Labels, columns and single values come back with their types."""

import datetime as dt
from decimal import Decimal
from enum import Enum

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from storage_cases import assert_identical

DAYS = pd.date_range("2024-10-26", periods=3)
COLUMNS = {
    "numbers and text": np.array([1, "1", 1.5], dtype=object),
    "awkward text": np.array(["µ\0", "😀", ""], dtype=object),
    "not finite": np.array([np.nan, np.inf, -0.0]),
    "not finite objects": np.array([np.nan, -np.inf, None], dtype=object),
    "large": np.array([2**70, -(2**63), 2**53 + 1], dtype=object),
    "small types": np.array([1, 2, 3], np.uint8),
    "float32": np.array([0.1, 2, 3], np.float32),
    "truth": np.array([True, False, True]),
    "tuples": pd.Series([(1, "a"), (2, ("b",)), ()]).to_numpy(),
    "NumPy's": pd.Series([np.int16(1), np.float32(0.1), np.datetime64("2024-01")], dtype=object),
    "categories": pd.Categorical(["b", None, "a"], ["z", "b", "a"], ordered=True),
    "numbered categories": pd.Categorical([10, 2, 2], [10, 2]),
    "bins": pd.cut([1, 5, 9], 2),
    "dates": DAYS,
    "seconds": DAYS.as_unit("s"),
    "zoned": pd.date_range("2024-10-27 01:30", periods=3, freq="60min", tz="Europe/Oslo"),
    "offset": DAYS.tz_localize(dt.timezone(dt.timedelta(hours=-3, minutes=-30))),
    "durations": pd.to_timedelta([1, None, 3], "D"),
    "months": pd.period_range("2024-01", periods=3, freq="M"),
    "Python's dates": [dt.date(2024, 1, 2), dt.time(3, 4), dt.datetime(2024, 1, 2, 3, 4, 5, 6)],
    "pandas' times": [pd.Timestamp("2024-01-02 03:04:05.123456789"), pd.Timedelta(5), pd.NaT],
    "others": [Decimal("1.10"), b"\xff", dt.timedelta(3, 2, 1)],
    "undecoded": ["\udcb5", 1, None],
    "nullable": pd.array([1, None, 2**60 + 1], "Int64"),
    "nullable truth": pd.array([True, None, False], "boolean"),
    "strings": pd.array(["a", None, "1"], "string"),
    "range": pd.RangeIndex(9, 0, -3),
}


def reloaded(value, folder):
    ak.save(value, folder / "file")
    return ak.load(folder / "file")


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_comes_back_as_values_and_as_labels(name, tmp_path):
    column = COLUMNS[name]
    index = pd.Index(column, name=name, tupleize_cols=False)
    table = pd.DataFrame({0: column, "0": range(3)}).set_axis(index)
    nested = pd.MultiIndex.from_arrays([index, ["x", "y", "x"]], names=[name, None])
    values = [
        table,
        table[[0]],
        table[0],
        table[[]],
        table.iloc[:0],
        pd.DataFrame(np.eye(3), nested, index),
    ]
    loaded = reloaded(values, tmp_path)
    assert_identical(values, loaded)
    assert repr(loaded[2].tolist()) == repr(table[0].tolist())


def test_columns_of_arrow_come_back_or_are_refused_by_name(tmp_path):
    pa = pytest.importorskip("pyarrow")
    table = pd.DataFrame(
        {
            "text": pd.array(["a", None], pd.ArrowDtype(pa.string())),
            "strings": pd.array(["a", None], "string[pyarrow]"),
            "numbers": pd.array([1, None], "int32[pyarrow]"),
        }
    )
    assert_identical(table, reloaded(table, tmp_path))
    lists = pd.Series([[1], [2]], dtype=pd.ArrowDtype(pa.list_(pa.int8())))
    with pytest.raises(ValueError, match="a column of type list"):
        reloaded(lists, tmp_path)


@pytest.mark.parametrize(
    "levels",
    [
        [3, 10, 2],
        ["3", "10", "2"],
        [True, False],
        DAYS,
        DAYS.date,
        COLUMNS["zoned"],
        COLUMNS["months"],
    ],
)
def test_a_model_keeps_its_levels_and_labels(levels, tmp_path):
    samples = pd.MultiIndex.from_product([["å", "b"], range(6)], names=["plate", "well"])
    variables = pd.MultiIndex.from_tuples([("NMR", 1.5), ("NMR", np.inf), ("MS", 7.0)])
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)), samples, variables)
    table = pd.DataFrame({"visit µ": pd.Index(levels).repeat(12 // len(levels))}, samples)
    model = ak.asca(values, "C(`visit µ`)", table, coding="reference", reference=levels[1])
    loaded, term = reloaded(model, tmp_path), "C(visit µ)"
    assert_identical(model, loaded)
    assert_identical(model.marginal_means(term), loaded.marginal_means(term))


def test_loaded_tables_share_nothing(tmp_path):
    table = pd.DataFrame({"a": [1.0, 2.0], "b": pd.Categorical(["x", "y"]), "c": ["u", "v"]})
    table["d"] = pd.array([1, 2], "Int64")
    first, second = reloaded([table, table.copy()], tmp_path)
    first.loc[0], first.index.name = [9, "y", "w", 9], "row"
    assert_identical(table, second)


def test_other_objects_are_refused_by_name(tmp_path):
    Colour = Enum("Colour", ["RED"])
    with pytest.raises(ValueError, match="entry 'notes': it holds an object of type Colour"):
        reloaded({"a": 1, "notes": pd.DataFrame({"colour": [Colour.RED]})}, tmp_path)
    assert not list(tmp_path.iterdir())
