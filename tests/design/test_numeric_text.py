import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import Design
from design_cases import noise, visits


def measured(count, digits=1):
    return pd.Series(7 + noise(count)[:, 0]).round(digits)


def same_matrix(one, other):
    pd.testing.assert_frame_equal(one.matrix(), other.matrix())


@pytest.mark.parametrize("dtype", [object, "string", "string[pyarrow]"])
@pytest.mark.parametrize(
    "numbers",
    [measured(8, 2), measured(48), measured(600), (30 * measured(20)).round().astype(int)],
    ids=["few", "some ties", "many ties", "whole"],
)
def test_measurements_as_text_are_refused_and_both_cures_work(numbers, dtype):
    if "pyarrow" in str(dtype):
        pytest.importorskip("pyarrow")
    text = {"ph": numbers.map(" {}".format).astype(dtype)}
    with pytest.raises(
        ValueError, match=r"'ph' is text.*C\(ph\).*covariates=\['ph'\] for a slope.$"
    ):
        Design("ph", text)
    assert Design("C(ph)", text).df["C(ph)"] == numbers.nunique() - 1
    for formula in ("ph", "ph + I(ph**2)", "np.log(ph)"):
        same_matrix(*(Design(formula, t, covariates="ph") for t in (text, {"ph": numbers})))


def test_text_is_not_repeated_by_a_product():
    with pytest.raises(ValueError, match="'ph' is text"):
        Design("I(2 * ph)", {"ph": measured(48).astype(str)})


@pytest.mark.parametrize(
    ("spoil", "cure"),
    [
        (lambda text: text.str.replace(".", ","), "decimal=','"),
        (lambda text: text.mask(text.index == 3, "n.d."), "Replace 'n.d.' by numbers"),
    ],
)
@pytest.mark.parametrize("covariates", [(), "ph"])
def test_what_made_the_column_text_is_named(spoil, cure, covariates):
    with pytest.raises(ValueError, match=cure):
        Design("ph", {"ph": spoil(measured(48).astype(str))}, covariates=covariates)


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "2", "2", "3"],
        np.repeat(np.arange(1, 31) / 4, 2)[1:].astype(str),
        np.repeat(np.arange(101, 131), np.arange(30) % 5 + 1).astype(str),
        [f"s{number}" for number in range(30)],
        pd.Categorical(measured(48).astype(str)),
    ],
    ids=["codes", "doses with a lost sample", "ids with dropout", "words", "categorical"],
)
def test_replicated_or_confirmed_labels_stay_a_factor(labels):
    assert Design("x", {"x": labels}).variables["x"].is_factor


def test_text_that_describes_subjects_needs_to_be_declared():
    table = visits().assign(age=lambda table: table["age"].clip(upper=41).astype(str))
    with pytest.raises(ValueError, match=r"'age'.*constant within 'subject'"):
        Design("time + age + (1|subject)", table)
    assert Design("time + age + (1|subject)", table, covariates="age").df["age"] == 1
    assert Design("time + C(age) + (1|subject)", table).df["C(age)"] == 7


@pytest.mark.parametrize("unit", [" kg", "%"])
def test_measurements_with_a_unit_are_no_factor(unit):
    weights = np.random.default_rng(0).uniform(40, 90, 24)
    table = pd.DataFrame({"w": [f"{w:.1f}{unit}" for w in weights[np.arange(24) % 20]]})
    with pytest.raises(ValueError, match=r"look like measurements.*Replace"):
        ak.Design("w", table)
    doses = pd.DataFrame({"w": [f"{dose}{unit}" for dose in range(8)] * 3})
    assert ak.Design("w", doses).df["w"] == 7


def test_measurements_that_anndata_saved_as_categories_are_no_factor():
    anndata, rng = pytest.importorskip("anndata"), np.random.default_rng(0)
    ph = rng.uniform(4, 9, 20).round(2).astype(str)[np.arange(24) % 20]
    obs = pd.DataFrame({"ph": pd.Categorical(ph)}, np.arange(24).astype(str))
    data = anndata.AnnData(rng.normal(size=(24, 3)), obs=obs)
    with pytest.raises(ValueError, match="look like measurements"):
        ak.asca(data, "ph")
    assert ak.asca(data, "ph", covariates="ph").design.df["ph"] == 1
