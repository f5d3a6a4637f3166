"""filter_variables."""

import numpy as np
import pandas as pd
import pytest

from ascakit.preprocess import filter_variables

ROW, COLUMN = np.arange(1, 31)[:, None], np.arange(1, 61)
COUNTS = (ROW * ROW * 7 + COLUMN * 13 + ROW * COLUMN * 5) % 11 * COLUMN * (1 + ROW % 3) // 25
DESIGN = pd.DataFrame({"kind": [*"aaabbb", "qc", "qc", "qc", "blank"]})
QC, BLANK = DESIGN["kind"] == "qc", DESIGN["kind"] == "blank"
PEAKS = pd.DataFrame(
    {
        "good": [9, 8, 9, 7, 8, 9, 9, 10, 11, np.nan],
        "only in a": [9, 8, 9, 0, np.nan, 0, 4, 4, 4, 0],
        "rare": [9, 0, np.nan, 0, 0, 7, 5, 5, 5, 0],
        "noisy": [9, 8, 9, 7, 8, 9, 5, 10, 15, 1],
        "not in QCs": [9, 8, 9, 7, 8, 9, 9, 9, np.nan, 1],
        "solvent": [9, 8, 9, 7, 8, 30, 9, 10, 11, 5],
    },
    dtype=float,
)


@pytest.mark.parametrize(
    ("n_groups", "dropped"),
    [  # by filterByExpr of edgeR 3.40, counting from 1
        (10, [*range(1, 13), 17]),
        (2, [*range(1, 22), 28, 31]),
        (1, [*range(1, 26), *range(27, 33), 34, 36, *range(38, 44), *range(49, 55), 60]),
    ],
)
def test_low_counts_are_those_of_edger(n_groups, dropped):
    kept = filter_variables(COUNTS, {"g": ROW[:, 0] % n_groups}, min_count=10, group="g")
    assert sorted({*COLUMN} - {*(kept.columns + 1)}) == dropped
    np.testing.assert_array_equal(kept, COUNTS[:, kept.columns])


@pytest.mark.parametrize(
    ("rule", "dropped"),
    [
        ({"min_detected": 0.8, "group": "kind"}, ["rare"]),
        ({"min_detected": 0.8}, ["only in a", "rare"]),
        ({"max_rsd": 10.01}, ["noisy", "not in QCs"]),
        ({"max_rsd": 9.99}, ["good", "noisy", "not in QCs", "solvent"]),
        ({"min_blank_ratio": 3, "group": "kind"}, ["solvent"]),
    ],
)
def test_each_rule_drops_its_own(rule, dropped):
    kept = filter_variables(PEAKS, DESIGN[::-1], qc=QC[::-1], blank=BLANK, **rule)
    pd.testing.assert_frame_equal(pd.DataFrame(kept), PEAKS.drop(columns=dropped))
    assert f"Kept {6 - len(dropped)} of 6 variables" in repr(kept)


@pytest.mark.parametrize("unit", [0.5, 1000])
def test_the_zeros_of_intensities_come_back_missing_and_those_of_counts_do_not(unit):
    peaks = unit * PEAKS
    kept = filter_variables(peaks, min_detected=0.1)
    pd.testing.assert_frame_equal(pd.DataFrame(kept), peaks.mask(peaks == 0))
    assert 'missing="censored"' in kept.attrs["note"]
    counts = filter_variables(COUNTS, min_detected=0.1)
    np.testing.assert_array_equal(counts, COUNTS[:, counts.columns])


def test_logarithms_are_judged_as_intensities():
    logs = np.log2(PEAKS.where(PEAKS > 0))
    kept = filter_variables(logs, qc=QC, max_rsd=30, log_base=2)
    np.testing.assert_array_equal(kept, logs.drop(columns=["noisy", "not in QCs"]))


def test_relabelling_the_samples_changes_nothing():
    rng = np.random.default_rng(0)
    counts, groups = rng.negative_binomial(0.3, 0.02, (9, 300)), np.array([*"aaaabbbbb"])
    first, *others = (
        filter_variables(counts, {"g": g}, group="g", min_count=10, min_detected=1).columns
        for g in (groups, *(rng.permutation(groups) for _ in range(5)))
    )
    assert 30 < len(first) < 270
    assert all(first.equals(other) for other in others)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give a rule"),
        ({"min_detected": 80}, "at most 1"),
        ({"max_rsd": 30}, "three QC"),
        ({"min_blank_ratio": 3}, "needs blanks"),
        ({"min_count": 10}, "needs counts"),
        ({"max_rsd": 30, "qc": "qc"}, "True or False"),
        ({"max_rsd": 30, "qc": QC & BLANK}, "marks no sample"),
        ({"min_detected": 1, "group": "knid"}, "no column"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        filter_variables(PEAKS, DESIGN, **options)
