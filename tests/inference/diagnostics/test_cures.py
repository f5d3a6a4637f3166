"""Each cure that a finding names is carried out, as it is written."""

import re

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.preprocess import Log, WithinLevels
from small_models import factorial

DESIGN = factorial(8, A=3, B=2)
FIRST = (DESIGN["A"] == "a0").to_numpy()[:, None]
STEPS = {'"log"': "log", '"sqrt"': "sqrt", '"rank"': "rank"}
STEPS["ascakit.preprocess.Log(offset=1)"] = Log(offset=1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def findings(model, **options):
    table = ak.diagnose(model, **options).table.query("flagged")
    return table.groupby("check")["finding"].agg(" ".join).to_dict()


def advised_steps(found):
    return {step for text, step in STEPS.items() if text in " ".join(found.values())}


def of_levels(rng, column):
    return 2 * rng.normal(size=(len(column), 30))[pd.factorize(column)[0]]


def skewed(rng, kind):
    noise = rng.normal(size=(48, 30))
    values = {
        "positive": np.exp(0.7 * noise),
        "counts": rng.poisson(np.exp(2 + 0.9 * noise)),
        "small with zeros": 1e-3 * rng.poisson(np.exp(1.5 + 0.6 * noise)),
        "negative": np.exp(0.7 * noise) - 2,
        "left": 50 - np.exp(0.7 * noise),
        "offset": 1000 + np.exp(0.7 * noise),
        "long tails": rng.standard_t(3, noise.shape),
    }
    return values[kind]


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        ("positive", "log"),
        ("counts", Log(offset=1)),
        ("small with zeros", "sqrt"),
        *((kind, "rank") for kind in ("negative", "left", "offset", "long tails")),
    ],
)
def test_the_advised_transform_applies_and_cures(rng, kind, step):
    values = skewed(rng, kind)
    before = findings(ak.asca(values, "A * B", DESIGN, scale="auto"))
    assert advised_steps(before) == {step}
    after = findings(ak.asca(values, "A * B", DESIGN, preprocess=step, scale="auto"))
    assert not after.keys() & {"normality", "skew with scaling"}


@pytest.mark.parametrize("first", ["log", "clr", ["pqn", "log"]])
def test_no_power_is_advised_after_a_power(rng, first):
    logs = np.exp(0.7 * rng.normal(size=(48, 30)))
    values = np.exp(logs * (1 + 2 * FIRST))
    found = findings(ak.asca(values, "A * B", DESIGN, preprocess=first))
    assert "equal spread" in found
    assert not re.search(r"\blog|sqrt", " ".join(found.values()), re.IGNORECASE)


def test_a_step_is_put_where_the_pipeline_takes_it(rng):
    values, centring = skewed(rng, "positive"), WithinLevels("B")
    found = findings(ak.asca(values, "A", DESIGN, preprocess=centring))
    assert 'Add "log" to preprocess, just before WithinLevels' in found["normality"]
    assert "normality" not in findings(ak.asca(values, "A", DESIGN, preprocess=["log", centring]))
    found = findings(ak.asca(values, "A", DESIGN, preprocess="sum"))
    assert 'Add "log" to preprocess, as the last step' in found["normality"]
    assert "normality" not in findings(ak.asca(values, "A", DESIGN, preprocess=["sum", "log"]))


def test_no_transform_is_advised_that_the_data_refuse(rng):
    values = skewed(rng, "negative")
    values[0, 0] = np.nan
    found = findings(ak.asca(values, "A * B", DESIGN, missing="impute", scale="auto"))
    assert not advised_steps(found)
    assert "Rely on permutation_test" in found["normality"]
    assert "scale=None" in found["skew with scaling"]
    unscaled = ak.asca(values, "A * B", DESIGN, missing="impute")
    assert "skew with scaling" not in findings(unscaled)
    assert min(ak.permutation_test(unscaled, n_permutations=99, rng=0).p_values.values()) > 0.05


def test_a_spread_that_follows_the_mean_gets_a_log(rng):
    values = np.exp(0.1 * rng.normal(size=(48, 30)) + FIRST)
    assert 'preprocess="log"' in findings(ak.asca(values, "A * B", DESIGN))["equal spread"]
    assert not findings(ak.asca(values, "A * B", DESIGN, preprocess="log"))


@pytest.mark.parametrize(
    ("sizes", "default", "words"),
    [
        ([14, 14], "constrained", """Test 'A' with method="robust\""""),
        ([6, 14], "robust", "The default permutation_test allows for it in 'A'"),
    ],
)
def test_the_robust_test_is_advised_only_where_it_is_not_the_default(rng, sizes, default, words):
    values = 50 + rng.normal(size=(sum(sizes), 30)) * np.repeat([3, 1], sizes)[:, None]
    model = ak.asca(values, "A", factorial(sizes, A=2))
    found = findings(model)
    assert words in found["equal spread"]
    assert ('method="robust"' in found["equal spread"]) == (default != "robust")
    assert not advised_steps({"": found["equal spread"]})
    for method, used in (("auto", default), ("robust", "robust")):
        test = ak.permutation_test(model, method=method, n_permutations=99)
        assert test.table.loc["A", "method"] == used


def test_the_robust_test_is_not_advised_where_it_cannot_run(rng):
    design = factorial([2, 2, 2, 2, 6, 6], B=3, A=2).replace({"A": {"a0": "x", "a1": "y"}})
    design.loc[design["B"] == "b0", "A"] = ["p", "p", "q", "q"]
    design.loc[design["B"] != "b0", "A"] = "p"
    values = rng.normal(size=(20, 200)) * (1 + 3 * (design["B"] == "b1")).to_numpy()[:, None]
    model = ak.asca(values, "B + B:A", design, fixed="A")
    assert "No test of 'B:A' can allow for it" in findings(model)["equal spread"]
    with pytest.raises(ValueError, match="robust test needs"):
        ak.permutation_test(model, method="robust", terms="B:A")


def test_autoscaling_is_advised_only_before_it_is_done(rng):
    values = rng.normal(size=(48, 12))
    loud = values * np.r_[30, np.ones(11)]
    assert 'scale="auto"' in findings(ak.asca(loud, "A * B", DESIGN))["dominant variables"]
    for table in (loud, values + 30 * FIRST * np.r_[0, np.ones(11)]):
        assert not findings(ak.asca(table, "A * B", DESIGN, scale="auto"))


def follow(finding, values, formula, design, **options):
    """Yield the fit with each term that the first sentences of a finding say to add."""
    advice = finding.split("%. ")[1].split(" explains ")[0]
    additions = re.findall(r"(?:Add|or else) (.+?)(?: to the formula|;)", advice)
    assert additions
    options["covariates"] = re.findall(r"'(.+?)' to covariates=", advice)
    if "ss_type=2" in advice:
        with pytest.raises(ValueError, match=r"confounded|empty cell"):
            ak.asca(values, f"{formula} + {additions[0]}", design, **options)
        options["ss_type"] = 2
    for term in additions:
        yield ak.asca(values, f"{formula} + {term}", design, **options)


@pytest.mark.parametrize("kind", ["batch", "partly confounded", "number", "gaps", "date"])
def test_an_omitted_column_can_be_added(rng, kind):
    numbers, batch = rng.permutation(48), rng.choice(list("xyz"), 48)
    ready = {"batch": batch, "partly confounded": np.where(FIRST[:, 0], "w", batch)}
    column = pd.Series(ready.get(kind, numbers))
    effect = of_levels(rng, column) if kind in ready else numbers[:, None] / 10
    values = rng.normal(size=(48, 30)) + effect
    given, step = {
        "gaps": (column.mask(column == 24), "Fill in its missing values."),
        "date": (pd.Timestamp("2020") + pd.to_timedelta(numbers, "D"), "Convert it to days"),
    }.get(kind, (column, ""))
    found = findings(ak.asca(values, "A * B", DESIGN.assign(**{"my note": given})))
    assert step in found["omitted column"]
    prepared = DESIGN.assign(**{"my note": column})
    for model in follow(found["omitted column"], values, "A * B", prepared):
        assert "omitted column" not in findings(model)


@pytest.mark.parametrize("first_row", [0, 8], ids=["full", "empty cell"])
@pytest.mark.parametrize("formula", ["`the A` + B", "C(`the A`) + B"])
def test_an_omitted_interaction_can_be_added(rng, formula, first_row):
    design = DESIGN.rename(columns={"A": "the A"}).iloc[first_row:]
    values = rng.normal(size=(len(design), 30)) + of_levels(rng, design["the A"] + design["B"])
    found = findings(ak.asca(values, formula, design))["omitted term"]
    assert ("ss_type=2" in found) == bool(first_row)
    (model,) = follow(found, values, formula, design)
    assert "omitted term" not in findings(model)
    assert ("empty cell" in findings(model).get("balance", "")) == bool(first_row)


@pytest.mark.parametrize(("formula", "undo"), [("`my dose`", np.array), ("log(`my dose`)", np.exp)])
def test_an_omitted_square_can_be_added(rng, formula, undo):
    dose = rng.uniform(1, 2, 48)
    design = DESIGN.assign(**{"my dose": undo(dose)})
    values = rng.normal(size=(48, 30)) + 12 * (dose[:, None] - 1.5) ** 2
    (model,) = follow(
        findings(ak.asca(values, formula, design))["omitted term"], values, formula, design
    )
    assert "omitted term" not in findings(model)


@pytest.mark.parametrize("shape", [lambda t: 3 * t, lambda t: 1.5 * np.cos(2 * np.pi * t)])
def test_drift_can_be_fitted(rng, shape):
    design = DESIGN.assign(run=rng.permutation(48))
    values = rng.normal(size=(48, 30)) + shape(design[["run"]].to_numpy() / 47)
    found = findings(ak.asca(values, "A * B", design), order="run")["drift"]
    (model,) = follow(found, values, "A * B", design)
    assert "drift" not in findings(model, order="run")


def test_a_slope_that_leaves_a_wave_is_replaced(rng):
    design = DESIGN.assign(run=rng.permutation(48))
    values = rng.normal(size=(48, 30)) + np.cos(design[["run"]].to_numpy() / 7)
    found = findings(ak.asca(values, "A + run", design, covariates="run"), order="run")["drift"]
    spline = re.search("Replace run by (.+) in the formula", found)[1]
    model = ak.asca(values, f"A + {spline}", design, covariates="run")
    assert "drift" not in findings(model, order="run")


def test_rows_are_no_run_order_unless_a_column_says_so(rng):
    values = rng.normal(size=(48, 30)) + np.linspace(0, 9, 48)[:, None] % 3
    diagnosis = ak.diagnose(ak.asca(values, "A * B", DESIGN))
    assert "drift" not in diagnosis.table["check"].tolist()
    assert "Drift was not checked" in str(diagnosis)
    values = rng.normal(size=(48, 30)) + np.linspace(0, 9, 48)[:, None]
    assert "drift" in findings(ak.asca(values, "B", DESIGN.assign(run=range(48))), order="run")


def test_outliers_can_be_dropped_and_a_cluster_can_be_added(rng):
    values, hidden = rng.normal(size=(48, 30)), rng.random(48) < 0.4
    values[5] *= 8
    kept = DESIGN.index.drop(ak.diagnose(ak.asca(values, "A * B", DESIGN)).outliers)
    assert len(kept) == 47
    assert not findings(ak.asca(values[kept], "A * B", DESIGN.loc[kept]))
    values = rng.normal(size=(48, 30)) + 4 * hidden[:, None]
    assert "add it to the formula" in findings(ak.asca(values, "A * B", DESIGN))["structure"]
    assert not findings(ak.asca(values, "A * B + day", DESIGN.assign(day=hidden)))
