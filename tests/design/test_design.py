import pickle

import numpy as np
import pandas as pd
import pytest

from ascakit import Design
from ascakit._structured import dense
from design_cases import crossed, errors, hypothesis, recompressed, visits

FORMULA = "group*time + (1|subject)"


def test_terms_are_found_however_they_are_written():
    design = Design("C(A) * `b-c`", crossed(A=2, **{"b-c": 2}))
    assert design.resolve("b-c:A") == design.resolve("`b-c`:C(A)") == ("C(A):b-c",)
    assert design.resolve("A + A:b-c") == ("C(A)", "C(A):b-c")
    with pytest.raises(ValueError, match="no term 'Z'"):
        design.resolve("Z")
    with pytest.raises(ValueError, match="One term"):
        design.term("A + b-c")


def test_any_column_can_be_read_as_a_factor():
    design = Design("time", visits())
    assert design.factor("group").levels == ("control", "treated")
    with pytest.raises(ValueError, match="Did you mean 'group'"):
        design.factor("grop")


def test_take_equals_a_design_of_those_rows():
    rows = np.random.default_rng(0).permutation(np.arange(4, 30))
    taken, expected = Design(FORMULA, visits()).take(rows), Design(FORMULA, visits().iloc[rows])
    pd.testing.assert_frame_equal(taken.matrix(), expected.matrix())
    pd.testing.assert_frame_equal(taken.ems, expected.ems)


def test_take_keeps_the_reading_of_a_column():
    taken = Design("dose", crossed(dose=[1, 2, 3])).take([0, 1, 2])
    assert taken.variables["dose"].levels == (1, 2)


def test_a_subject_drawn_twice_can_get_two_identities():
    design, rows = Design(FORMULA, visits()), np.r_[0:12, 0:3]
    assert design.take(rows).df["subject"] == 2
    assert design.take(rows, {"subject": np.arange(15) // 3}).df["subject"] == 3
    with pytest.raises(ValueError, match="each of 15 rows"):
        design.take(rows, {"subject": np.arange(5)})


@pytest.mark.parametrize("coding", ["sum", "weighted"])
@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_row_order_and_labels_change_no_hypothesis(ss_type, coding):
    table = recompressed(visits(), 5)
    order = np.random.default_rng(1).permutation(25)
    other = table.iloc[order].replace({"control": "z", "time1": "z", "subject2": "a b"})
    one, two = (Design(FORMULA, t, ss_type=ss_type, coding=coding) for t in (table, other))
    for term in one.terms:
        expected = hypothesis(one, term)[np.ix_(order, order)]
        np.testing.assert_allclose(hypothesis(two, term), expected, atol=1e-12)


def test_a_used_design_survives_pickling():
    design = Design(FORMULA + " + np.log(age)", recompressed(visits(), 3), coding="reference")
    means = design.units("subject").means
    loaded = pickle.loads(pickle.dumps(design))
    assert (repr(loaded), errors(loaded)) == (repr(design), errors(design))
    np.testing.assert_array_equal(dense(loaded.units("subject").means), dense(means))


def test_a_design_neither_changes_nor_follows_its_table():
    table = visits().astype({"age": float})
    before = table.copy()
    design = Design("time + age", table, covariates="age")
    pd.testing.assert_frame_equal(table, before)
    matrix = design.matrix()
    for edited in (table, design.table):
        edited.loc[0, "age"] = -1.0
        edited.index.name = "renamed"
    design.terms.clear()
    pd.testing.assert_frame_equal(design.table, before)
    pd.testing.assert_frame_equal(design.matrix(), matrix)
    with pytest.raises(AttributeError, match="cannot be changed"):
        design.formula = "time"


def test_labels_are_those_asked_for_or_else_all():
    design = Design("A + B", {"A": list("aabb"), "B": list("xyxy")})
    assert list(design.labels()) == ["A", "B"]
    assert list(design.labels(["B"])) == ["B"]
    assert design.labels([]).shape == (4, 0)
