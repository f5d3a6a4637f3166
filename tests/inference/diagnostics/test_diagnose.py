import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.diagnostics.omissions import _grouping_ss
from ascakit.inference.diagnostics.strata import strata
from diagnostics import FAULTS, FORMULAS, clean, faulty, layout, named


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def finding(model, check, **options):
    table = ak.diagnose(model, **options).table
    return "".join(table.loc[table["check"] == check, "finding"])


def test_clean_data_seldom_raise_a_finding(rng):
    cases = list(product(FORMULAS, (1, 10, 200), (0, 1), range(3)))
    alarms = sum(bool(ak.diagnose(clean(rng, *case[:3]), order="run").findings) for case in cases)
    assert alarms <= 0.12 * len(cases)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named(rng, fault):
    assert named(faulty(rng, fault, 60), fault)


def test_an_outlier_is_the_only_finding_and_spares_its_neighbours(rng):
    design, values = layout(rng), rng.normal(size=(48, 500))
    values[[7, 20]] *= [[30], [4]]
    diagnosis = ak.diagnose(ak.asca(pd.DataFrame(values, design.index), "A * B", design))
    assert list(diagnosis.outliers) == ["s7", "s20"]
    assert len(diagnosis.findings) == 1
    assert "'s7', 's20'" in str(diagnosis)


def test_both_samples_of_a_cell_of_two_are_named(rng):
    values = rng.normal(size=(20, 50))
    values[4] *= 10
    model = ak.asca(values, "A", {"A": np.repeat(list("abcdefghij"), 2)})
    assert sorted(ak.diagnose(model).outliers) == [4, 5]


def test_a_noisy_group_is_not_a_list_of_outliers(rng):
    assert ak.diagnose(faulty(rng, "noisy level", 500)).outliers.empty


def test_a_log_cures_skew_with_scaling(rng):
    design = layout(rng)
    logs = rng.normal(size=(48, 100)) + (design["A"] == "a1").to_numpy()[:, None]
    before, after = (ak.asca(y, "A * B", design, scale="auto") for y in (np.exp(logs), logs))
    assert 'preprocess="log"' in finding(before, "skew with scaling")
    assert not finding(after, "skew with scaling")


@pytest.mark.parametrize(
    ("formula", "n_subjects", "factors"),
    [
        ("A * B", 10, ["S"]),
        ("A * B", 10, ["run"]),
        ("B + (1|S)", 160, ["S", "B"]),
        ("B + (1|S)", 160, ["S"]),
        ("B + (1|S)", 160, ["run"]),
    ],
)
def test_a_grouping_adds_what_least_squares_says(rng, formula, n_subjects, factors):
    design = ak.datasets.factorial({"S": n_subjects, "B": 2}, 2).iloc[1:]
    design["A"] = pd.factorize(design["S"])[0] % 2
    design["run"] = rng.integers(n_subjects - 7, size=len(design))
    groups = design.groupby(factors, observed=True).ngroup().to_numpy()
    model = ak.asca(rng.normal(size=(len(design), 70)), formula, design)
    wider = np.hstack([model.design.matrix(), pd.get_dummies(groups, dtype=float)])
    explained = wider @ np.linalg.lstsq(wider, model.residuals.to_numpy(), rcond=None)[0]
    ss, rank = _grouping_ss(next(strata(model)), groups)
    assert ss == pytest.approx((explained**2).sum())
    assert rank == np.linalg.matrix_rank(wider) - model.design.space.rank


def test_a_column_between_subjects_is_judged_among_subjects(rng):
    design = layout(rng)
    design["site"] = design["subject"].str[1:].astype(int) < 8
    values = rng.normal(size=(48, 30)) + design[["site"]].to_numpy() * rng.normal(size=30)
    table = ak.diagnose(ak.asca(values, FORMULAS["mixed"], design)).table
    flagged = table.query("flagged and check == 'omitted column'")
    assert flagged["level"].tolist() == ["subject"]


def test_drift_follows_the_named_order(rng):
    design, place = layout(rng), rng.permutation(48)
    design["run"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(place, unit="h")
    model = ak.asca(rng.normal(size=(48, 20)) + place[:, None] / 20, "A * B", design)
    assert "Drift over run" in finding(model, "drift", order="run")
    assert "'run'" in finding(model, "omitted column")
    with pytest.raises(ValueError, match="numbers or dates"):
        ak.diagnose(model, order="batch")
    with pytest.raises(ValueError, match="Did you mean 'run'"):
        ak.diagnose(model, order="Run")


def test_imbalance_and_confounding(rng):
    group = np.repeat(["a", "b"], [5, 25])
    design = {"A": group, "x": (group == "a") + rng.normal(0, 0.1, 30), "day": group == "a"}
    model = ak.asca(rng.normal(size=(30, 4)), "A + x", design)
    assert "from 5 to 25" in finding(model, "balance")
    assert "A is partly confounded with x" in finding(model, "confounding")
    assert "'day' groups the samples exactly as A" in finding(model, "confounding")


def test_it_is_repeatable_picklable_and_free_of_units(rng):
    design, values = layout(rng), rng.normal(size=(48, 9))
    values[:, 0], values[3, 2] = 5, np.nan
    first, second = (
        ak.diagnose(ak.asca(y, FORMULAS["mixed"], design, missing="impute"))
        for y in (values, 1e-9 * values)
    )
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(first)).table, second.table)


@pytest.mark.parametrize(("copies", "reason"), [(1, "0 df"), (4, "all zero")])
def test_it_says_when_there_is_nothing_to_check(rng, copies, reason):
    values = np.tile(rng.normal(size=(3, 5)), (copies, 1))
    diagnosis = ak.diagnose(ak.asca(values, "A", {"A": list("abc") * copies}))
    assert reason in diagnosis.notes[0]
    assert not diagnosis.residuals


def test_one_tank_in_each_cell_is_named_and_the_advice_works(rng):
    rows = [(a, b, a + b) for a, b, _ in product("abc", "xyz", range(3))]
    design, responses = pd.DataFrame(rows, columns=["A", "B", "tank"]), rng.normal(size=(27, 4))
    assert "replace A:B by (1|tank)" in finding(ak.asca(responses, "A * B", design), "confounding")
    with pytest.raises(ValueError, match=r"Keep 'tank'.*leave out the interaction 'A:B'"):
        ak.asca(responses, "A * B + (1|tank)", design)
    assert ak.asca(responses, "A + B + (1|tank)", design).table.loc["A", "error_term"] == "tank"
