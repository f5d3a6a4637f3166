import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.uncertainty.sampling_units import SamplingUnits
from small_models import factorial

SPLIT = factorial(1, A=2, S=4, B=3)
UNIQUE = SPLIT.assign(S=SPLIT["A"] + SPLIT["S"])


@pytest.mark.parametrize(
    ("formula", "table", "scheme"),
    [
        ("A * B", SPLIT, "samples within A x B"),
        ("A * B + (1|S)", UNIQUE, "whole levels of S within A"),
        ("A/S + A * B", SPLIT, "whole levels of A:S within A"),
        ("A * B + (1|S/A)", SPLIT, "whole levels of S"),
        ("A * B + (1|S) + (1|plot)", SPLIT.assign(plot=UNIQUE["S"]), "whole levels of S"),
    ],
)
def test_a_draw_is_a_design_like_the_original(formula, table, scheme):
    design = ak.Design(formula, table)
    units = SamplingUnits.of(design, ("A",))
    assert str(units) == scheme
    for seed in range(3):
        rows, relabel = units.resample(np.random.default_rng(seed))
        drawn = design.take(rows, relabel)
        assert len(set(rows)) < len(rows)
        assert drawn.df == design.df
        assert drawn.balanced


def test_folds_keep_subjects_whole_and_groups_balanced():
    units = SamplingUnits.of(ak.Design("A * B + (1|S)", UNIQUE), ("B",))
    folds = pd.Series(units.folds("auto"))
    assert (folds.groupby(UNIQUE["S"]).nunique() == 1).all()
    assert (pd.crosstab(folds, UNIQUE["A"]) == 3).all(axis=None)
    assert [units.folds(choice).max() + 1 for choice in ("loo", 3)] == [8, 3]
    for bad in (1, 9, "all", 2.5):
        with pytest.raises(ValueError, match="folds="):
            units.folds(bad)


def test_crossed_replicates_are_refused():
    design = ak.Design("A * S * B", factorial(2, A=2, S=3, B=3), random=["S", "B"])
    with pytest.raises(ValueError, match="which cross"):
        SamplingUnits.of(design, ("A",))


def test_rows_from_the_same_cells_reuse_the_space_but_not_the_table():
    design = ak.Design("A", factorial(2, A=2).assign(note=list("wxyz")))
    taken = design.take([1, 1, 3, 2])
    assert taken.space is design.space
    assert list(taken.table["note"]) == list("xxzy")
    assert design.take([2, 1, 0, 3]).space is not design.space
