import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import Design
from design_cases import crossed, noise, recompressed, visits


def test_the_printed_design_says_how_it_was_read():
    text = " ".join(repr(Design("group*time + (1|subject)", visits())).split())
    assert "30 samples, balanced: 6 cells of 5 samples each." in text
    assert "subject random factor" in text
    assert "group 1 3 1 + Q(group) subject" in text
    assert "crossed" not in text


def test_recurring_labels_are_pointed_out_with_each_nested_spelling():
    (note,) = Design("time*group + (1|S)", crossed(1, time=2, group=2, S=3)).notes
    assert "crossed" in note
    assert "(1|group:S)" in note


def test_cell_counts_show_empty_cells():
    design = Design("A + B", crossed(A=2, B=3).iloc[3:])
    assert design.cell_counts.tolist() == [0, 1, 2, 2, 2, 2]
    assert "unbalanced: 6 cells of 0 to 2 samples, 1 of them empty" in repr(design)


def test_a_sequential_mean_square_shows_the_later_effects_that_it_holds():
    table = recompressed(crossed(3, A=2, B=3), 2)
    assert "Q(A, B)" in repr(Design("A + B", table, ss_type=1))
    assert "Q(A, B)" not in repr(Design("A + B", table))


@pytest.mark.parametrize("formula", ["x", "(1|A)", "A*B*G", "A*x", "A/B/G"])
def test_every_kind_of_design_prints_without_nan(formula):
    design = Design(formula, crossed(1, A=2, B=3, G=3).assign(x=noise(18)[:, 0]))
    assert "nan" not in (repr(design) + design._repr_html_()).lower()


def test_html_shows_labels_as_typed():
    table = crossed(**{"<i>": ["$5 <b>", "_ctrl"], "<u>": ["<s>", "x"]})
    html = Design("`<i>` * `<u>` + (1|S)", table.assign(S=[*"ab"] * 4))._repr_html_()
    assert "$5 &lt;b&gt;" in html
    assert not [tag for tag in ("<b>", "<i>", "<u>", "<s>") if tag in html]


@pytest.mark.parametrize(
    ("lost", "ss_type", "coding", "warns"),
    [
        (0, "simultaneous", "sum", False),
        (1, "simultaneous", "sum", True),
        (0, "simultaneous", "reference", True),
        (1, 3, "reference", False),
    ],
)
def test_overlapping_sums_of_squares_are_pointed_out(lost, ss_type, coding, warns):
    design = Design("A*B", crossed(3, A=2, B=2).iloc[lost:], ss_type=ss_type, coding=coding)
    assert ("overlap" in repr(design)) == warns


def test_type_1_says_that_its_effects_ignore_the_reference():
    table = crossed(3, A=2, B=2)
    assert "only the coefficients" in repr(Design("A*B", table, ss_type=1, coding="reference"))
    assert not Design("A*B", table, ss_type=1).notes


def test_a_tuple_is_one_level():
    strains = [("ko", 1), ("wt", 1), ("wt", 2)]
    table = pd.DataFrame({"A": strains * 4, "B": [*"ppppppqqqqqq"]})
    model = ak.asca(noise(12), "A*B", table, coding="reference", reference={"A": ("wt", 1)})
    assert "('wt', 2)" in repr(model.design)
    assert list(model.marginal_means("A").index) == strains
    assert model.marginal_means("A:B").index[1] == (("ko", 1), "q")
    assert list(model.sca("A").labels["A"]) == list(table["A"])
    assert np.abs(model.effect("A").iloc[1]).max() < 1e-12


def test_units_whose_joined_names_collide_stay_apart():
    design = Design("A + B + (1|A:B)", crossed(A=["a", "a, b"], B=["b, c", "c"]))
    assert list(design.unit_labels("A:B").unique()[[0, 3]]) == ["'a', 'b, c'", "'a, b', 'c'"]
    assert Design("(1|A:B)", crossed(A=2, B=2)).unit_labels("A:B").iloc[0] == "A1, B1"
