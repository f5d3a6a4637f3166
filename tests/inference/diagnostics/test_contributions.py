import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.diagnostics.contributions import contributions

DESIGN = pd.DataFrame(
    [("abc"[s % 3], f"s{s}", f"t{t}") for s in range(12) for t in range(4)][1:],
    columns=["g", "s", "t"],
).rename(index="row{}".format)
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(47, 9)), DESIGN.index)


def fit(data=DATA, **options):
    return ak.asca(data, "g * t + (1|s)", DESIGN, **options)


@pytest.mark.parametrize("ss_type", [1, 3])
@pytest.mark.parametrize("term", ["Residuals", "g", "t", "g + g:t", "t + Residuals"])
@pytest.mark.parametrize("n_components", [1, None])
def test_the_parts_add_up_to_d_and_q(ss_type, term, n_components):
    model = fit(ss_type=ss_type)
    sca, table = (
        model.sca(term, n_components),
        contributions(model, "row9", term, n_components).table,
    )
    np.testing.assert_allclose(table[["d", "q"]].sum(), [sca.d["row9"], sca.q["row9"]])


def test_a_spike_is_traced_to_its_variable():
    data = DATA.copy()
    data.loc["row9", 4] -= 30
    found = contributions(fit(data), "row9")
    assert found.table["d"].idxmax() == 4
    assert found.table["value"][4] < -10
    assert "sample row9" in repr(found)


def test_a_subject_is_found_by_its_name():
    model = fit()
    found, rows = contributions(model, "s5", "g"), DESIGN["s"] == "s5"
    assert found.name == "s s5"
    np.testing.assert_allclose(model.sca("g").q[rows], found.table["q"].sum())


def test_an_unknown_sample_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'row9'"):
        contributions(fit(), "Row9")
