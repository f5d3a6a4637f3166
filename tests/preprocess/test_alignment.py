import numpy as np
import pandas as pd
import pytest

from ascakit.preprocess.intake import read_tables
from design_cases import crossed, noise

IDS = [f"s {i}" for i in range(12)]
DESIGN = crossed(4, A=3).set_axis(IDS)
Y = pd.DataFrame(noise(12), IDS, [*"xyz"])
SHUFFLED = DESIGN.sample(frac=1, random_state=0)


def labels(responses, design):
    return read_tables(responses, "A", design)[1].labels()["A"].tolist()


@pytest.mark.parametrize(
    "design", [SHUFFLED, SHUFFLED["A"], {"A": SHUFFLED["A"]}, SHUFFLED.rename(index=" {} ".format)]
)
@pytest.mark.parametrize("responses", [Y, Y["x"], {"x": Y["x"]}])
def test_labelled_rows_are_matched_by_label(responses, design):
    assert labels(responses, design) == DESIGN["A"].tolist()


def test_unlabelled_rows_are_matched_by_position():
    expected = SHUFFLED["A"].tolist()
    assert labels(Y.to_numpy(), SHUFFLED) == labels(Y, {"A": expected}) == expected


def test_index_levels_are_matched_by_name():
    index = pd.MultiIndex.from_product([range(3), range(3)], names=["subject", "time"])
    design = crossed(3, A=3).set_axis(index)
    assert labels(Y[:9].set_axis(index), design.swaplevel()) == design["A"].tolist()


def test_repeated_labels_in_the_same_order_are_accepted():
    assert labels(Y.set_axis([0] * 12), DESIGN.set_axis([0] * 12)) == DESIGN["A"].tolist()


def test_only_rows_that_are_empty_in_both_tables_are_dropped():
    longer = [*IDS, "blank"]
    assert len(labels(Y.reindex(longer), DESIGN.reindex(longer))) == 12
    assert len(labels(Y.reindex([*IDS, np.nan]), SHUFFLED)) == 12
    with pytest.raises(ValueError, match=r"missing.*'blank'"):
        labels(Y.reindex(longer, fill_value=1.5), DESIGN.reindex(longer))


@pytest.mark.parametrize(
    ("responses", "design", "message"),
    [
        (Y.T, DESIGN, r"3 x 12.*12 x 1.*responses\.T"),
        (Y.to_numpy().T, DESIGN, r"responses\.T"),
        (pd.DataFrame(noise(3, 12)), DESIGN.reset_index(drop=True), r"responses\.T"),
        (Y[:10], DESIGN, r"design\.loc\[responses\.index\]"),
        (pd.DataFrame(noise(10, 12), IDS[:10]), DESIGN, r"design\.loc\[responses\.index\]"),
        (Y, DESIGN[:10], r"responses\.loc\[design\.index\]"),
        (Y, DESIGN.reset_index(names="id"), r"design\.set_index\('id'\)"),
        (Y.rename(index=lambda s: s[2:].zfill(3)), DESIGN.reset_index(drop=True), r"'000'.*\(0, 1"),
        (Y.set_axis([*"ab"] * 6), DESIGN.set_axis([*"ba"] * 6), "repeat"),
        (Y, DESIGN.set_index("A", append=True, drop=False), "1 level"),
        (Y.to_numpy()[:10], DESIGN, "by position"),
    ],
)
def test_a_mismatch_names_its_cure(responses, design, message):
    with pytest.raises(ValueError, match=message):
        labels(responses, design)
