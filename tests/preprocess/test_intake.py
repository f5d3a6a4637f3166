import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import Design
from ascakit.preprocess.intake import read_new_samples, read_tables
from design_cases import crossed, noise

IDS = [*"abcdefgh"]
DESIGN = crossed(A=2, C=2).set_axis(IDS)
Y = pd.DataFrame(noise(8), IDS, [*"xyz"])
BOTH = DESIGN.join(Y)


@pytest.mark.parametrize(
    "table", [BOTH, BOTH.set_index(["A", "C"]), BOTH.set_index("A"), BOTH.to_dict("list")]
)
def test_one_table_may_hold_both(table):
    responses, design = read_tables(table, "A*C", None)
    np.testing.assert_array_equal(responses.values, Y)
    assert design.labels()["C"].tolist() == DESIGN["C"].tolist()


def test_an_array_needs_a_design():
    with pytest.raises(TypeError, match="design is needed"):
        read_tables(Y.to_numpy(), "A", None)


def test_a_design_column_among_the_responses_is_refused_but_a_namesake_is_not():
    with pytest.raises(ValueError, match=r"drop\(columns=\['C'\]\)"):
        read_tables(Y.assign(C=DESIGN["C"] == "C1"), "A*C", DESIGN)
    assert read_tables(Y.rename(columns={"x": "C"}), "A*C", DESIGN)[0].values.shape == (8, 3)


@pytest.mark.parametrize("responses", [Y, Y[::-1], Y.to_numpy()])
def test_a_ready_design_gets_the_rows_and_labels_of_the_responses(responses):
    ready = Design("A*C", DESIGN)
    expected = read_tables(responses, "A*C", DESIGN)[1].matrix()
    pd.testing.assert_frame_equal(
        read_tables(responses, ready, None, random=[])[1].matrix(), expected
    )
    assert ready.table.index.tolist() == IDS


@pytest.mark.parametrize(
    "options", [{"ss_type": 2}, {"random": np.array(["A", "C"])}, {"coding": {"A": "weighted"}}]
)
def test_a_ready_design_takes_no_options(options):
    with pytest.raises(TypeError, match=f"leave out '{next(iter(options))}'"):
        read_tables(Y, Design("A*C", DESIGN), None, **options)


def test_inputs_are_neither_changed_nor_followed():
    responses, table = Y.copy(), DESIGN.copy()
    taken, design = read_tables(responses, "A", table)
    pd.testing.assert_frame_equal(responses.join(table), Y.join(DESIGN))
    responses.iloc[0, 0], table.iloc[0, 0] = 99.0, "A2"
    responses.index.name = responses.columns.name = "renamed"
    pd.testing.assert_frame_equal(pd.DataFrame(taken.values, taken.samples, taken.variables), Y)
    pd.testing.assert_frame_equal(design.table, DESIGN)


def test_an_array_is_copied_and_stays_writable():
    array = noise(8)
    assert not np.shares_memory(read_tables(array, "A", DESIGN)[0].values, array)
    assert array.flags.writeable


@pytest.mark.parametrize(
    "new", [BOTH[:1].iloc[:, ::-1], Y.iloc[0][::-1], Y.iloc[0].to_dict(), Y.to_numpy()[0]]
)
def test_new_samples_are_matched_to_the_variables(new):
    np.testing.assert_array_equal(read_new_samples(new, Y.columns).values, Y[:1])


def test_numbered_variables_are_matched_by_number_or_else_by_position():
    numbered = pd.DataFrame(Y.to_numpy())
    for new in (numbered[[2, 0, 1]], Y):
        np.testing.assert_array_equal(read_new_samples(new, numbered.columns).values, Y)


@pytest.mark.parametrize(
    ("new", "message"),
    [(Y[["x", "y"]], "lack 1 variable.*'z'"), (noise(3, 8), "rows"), (Y[[*"xyzz"]], "repeat")],
)
def test_new_samples_with_other_variables_are_refused(new, message):
    with pytest.raises(ValueError, match=message):
        read_new_samples(new, Y.columns)


def test_an_accent_reads_the_same_as_one_character_or_two():
    one, two = "\u00e9", "e\u0301"
    values = np.random.default_rng(0).normal(size=(6, 2))
    design = pd.DataFrame({f"di{two}te": [one, two, one, "b", "b", "b"]})
    design.index = [f"{two}{i}" for i in range(6)]
    responses = pd.DataFrame(values, [f"{one}{i}" for i in range(6)])
    found = ak.asca(responses[::-1], f"`di{one}te`", design)
    expected = ak.asca(values, "A", {"A": list("aaabbb")})
    np.testing.assert_allclose(found.table["ss"], expected.table["ss"])
