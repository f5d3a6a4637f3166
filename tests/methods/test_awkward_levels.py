"""Levels that are tuples, or whose joined names collide."""

import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.diagnostics.size_checks import groupings
from design_cases import crossed, noise

STRAINS = [("ko", 1), ("wt", 1), ("wt", 2)]


def test_a_tuple_is_one_level_in_the_relatives():
    table = pd.DataFrame({"A": STRAINS * 8, "time": [0] * 12 + [1] * 12})
    values = noise(24)
    assert list(ak.msca(values, table, subject="A").within_fit.index) == STRAINS
    assert "('wt', 2)" in repr(ak.smart(values, table, treatment="A", time="time"))
    assert repr(ak.cross_validate(ak.anova_pls(ak.asca(values, "A", table), "A"), rng=0))


@pytest.mark.parametrize("sign", [":", ", "])
def test_cells_whose_joined_names_collide_stay_apart(sign):
    table = crossed(3, A=["a", f"a{sign}b", "d"], B=[f"b{sign}c", "c"])
    model = ak.asca(noise(18), "A*B", table)
    assert repr(ak.anova_pls(model, "A:B"))
    assert len(set(groupings(model.design)[-1].levels)) == 6
