"""Effect sizes, against textbook formulas, the exact noncentral F and simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ascakit as ak
from ascakit import _structured
from small_models import factorial

SIX = {"A": ["a"] * 6 + ["b"] * 6}
SUBJECTS = "A * B + (1|S)"
VISITS = factorial(1, A=2, S=5, B=3).assign(S=lambda table: table["A"] + table["S"])
DROPOUT = VISITS.drop(index=[2, 4, 5, 12, 13, 14, 29]).reset_index(drop=True)


def noise(table, width, seed=0, subjects=0.0):
    rng, table = np.random.default_rng(seed), pd.DataFrame(table)
    values = rng.normal(size=(len(table), width))
    if subjects:
        values += subjects * rng.normal(size=values.shape)[pd.factorize(table["S"])[0]]
    return values


def shift(table, name):
    return pd.factorize(pd.DataFrame(table)[name])[0][:, None]


def sizes(*given, **options):
    return ak.effect_sizes(ak.asca(*given, **options)).table


def test_a_fixed_design_gives_omega_squared():
    table = factorial(3, A=2, B=3)
    model = ak.asca(noise(table, 7) + shift(table, "B"), "A * B", table)
    anova, found = model.table, pickle.loads(pickle.dumps(ak.effect_sizes(model))).table
    error = anova["ms"]["Residuals"]
    omega = (anova["ss"] - anova["df"] * error) / (anova["ss"]["Total"] + error)
    assert_allclose(found["unbiased_percent"], 100 * omega[:3])
    assert_allclose(found["percent"], anova["percent"][:3])


def test_subjects_give_the_generalised_omega_squared():
    model = ak.asca(noise(VISITS, 7, subjects=2) + shift(VISITS, "A"), SUBJECTS, VISITS)
    anova, found = model.table, ak.effect_sizes(model).table["unbiased_percent"]
    ms, (subject,) = anova["ms"], model.design.random_loadings
    total = anova["ss"]["Total"] + ms[subject]
    for name, error in {"A": subject, "B": "Residuals", "A:B": "Residuals"}.items():
        assert found[name] == pytest.approx(
            100 * anova["df"][name] * (ms[name] - ms[error]) / total
        )
    assert found[subject] == pytest.approx(100 * 10 * (ms[subject] - ms["Residuals"]) / total)


def test_unequal_groups_take_off_welchs_noise():
    table = {"A": ["a"] * 3 + ["b"] * 9}
    y = noise(table, 5) * (3 - 2 * shift(table, "A"))
    model = ak.asca(y, "A", table)
    welch = (y[:3].var(axis=0, ddof=1) / 3 + y[3:].var(axis=0, ddof=1) / 9).sum() / (1 / 3 + 1 / 9)
    total = model.table["ss"]["Total"] + model.table["ms"]["Residuals"]
    found = ak.effect_sizes(model).table["unbiased_percent"]["A"]
    assert found == pytest.approx(100 * (model.ss["A"] - welch) / total)


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_one_variable_or_its_copies_get_the_exact_noncentral_f(copies, confidence):
    table = {"A": np.repeat(list("abc"), 4)}
    y = np.tile([-1.0, -0.6, 0.5, 1.1], 3)[:, None] + 2 * shift(table, "A")
    model = ak.asca(y * np.arange(1, copies + 1), "A", table)
    limits = ak.effect_sizes(model, confidence=confidence).table.loc["A", ["low", "high"]] / 100
    below = stats.ncf.cdf(model.table["f"]["A"], 2, 9, (12 * limits / (1 - limits)).to_numpy())
    assert_allclose(below, [(1 + confidence) / 2, (1 - confidence) / 2], atol=1e-6)


WITH_X = DROPOUT.assign(x=np.arange(len(DROPOUT)) % 7 + 3.0 * shift(DROPOUT, "A")[:, 0])


@pytest.mark.parametrize(
    ("formula", "table", "options"),
    [
        ("A", SIX, {}),
        ("A", SIX, {"scale": "auto"}),
        ("A", SIX, {"scale": "residual"}),
        ("A * B", DROPOUT, {"ss_type": "simultaneous"}),
        ("A * B + x", WITH_X, {"covariates": "x", "ss_type": 2}),
        (SUBJECTS, DROPOUT, {}),
        (SUBJECTS, DROPOUT, {"ss_type": 1}),
        ("A", SIX, {"missing": "impute", "scale": "auto"}),
        ("A * B", factorial(3, A=2, B=2), {"missing": "impute"}),
        (SUBJECTS, VISITS, {"missing": "impute"}),
    ],
)
def test_noise_explains_nothing(formula, table, options):
    y = noise(table, 6000, subjects=formula == SUBJECTS)
    if "missing" in options:
        y[np.random.default_rng(1).random(y.shape) < 0.2] = np.nan
    found = sizes(y, formula, table, **options).filter(["A", "B", "A:B"], axis=0)
    assert (found["percent"] > 2).all()
    assert_allclose(found["unbiased_percent"], 0, atol=0.6)  # three to six standard errors


@pytest.mark.parametrize("formula", ["A * B", SUBJECTS])
def test_noise_explains_nothing_where_whole_cells_or_subjects_are_missing(formula):
    y = noise(VISITS, 6000, subjects=2 * (formula == SUBJECTS))
    y[:6] = np.nan
    y[(VISITS["A"] + VISITS["B"]).to_numpy() == "a1b2", ::2] = np.nan
    found = sizes(y, formula, VISITS, missing="impute").filter(["A", "B", "A:B"], axis=0)
    assert_allclose(found["unbiased_percent"], 0, atol=0.6)


@pytest.mark.parametrize("sd", [1e-2, 1e-4, 1e-6])
def test_a_nearly_perfect_fit_keeps_its_interval(sd):
    found = sizes(shift(SIX, "A") + sd * noise(SIX, 5), "A", SIX).loc["A"]
    assert 100 - 2000 * sd**2 < found["low"] <= found["unbiased_percent"] <= found["high"] <= 100


@pytest.mark.parametrize(("size", "scale"), [(0, None), (2, None), (1, "auto")])
def test_the_interval_covers_correlated_variables(size, scale):
    design, covered = ak.Design("A", SIX), []
    truth = 100 * size**2 / 4 / (size**2 / 4 + 2)
    for seed in range(500):
        y = noise(SIX, 31, seed)
        y = y[:, 1:] + y[:, :1] + size * shift(SIX, "A")
        low, high = sizes(y, design, scale=scale).loc["A", ["low", "high"]]
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= 0.99


def test_units_order_and_storage_change_nothing(monkeypatch):
    y = noise(DROPOUT, 9, subjects=1) + shift(DROPOUT, "B")
    plain = sizes(y, SUBJECTS, DROPOUT)
    for unit in (1e-60, 1e60):
        assert_allclose(sizes(unit * y[::-1], SUBJECTS, DROPOUT[::-1]), plain, atol=1e-7)
    mixed = ak.effect_sizes(ak.rm_asca(y, SUBJECTS, DROPOUT))
    assert_allclose(mixed.table, plain)
    assert "least squares" in repr(mixed)
    monkeypatch.setattr(_structured, "_LEAST_SIZE", 3)
    monkeypatch.setattr(_structured, "_SIZE_PER_RANK", 0)
    assert_allclose(sizes(y, SUBJECTS, DROPOUT), plain, atol=1e-7)


def test_without_noise_there_is_no_interval_and_without_error_df_no_size():
    exact = ak.effect_sizes(ak.asca(shift(SIX, "A") * [1.0, 2.0], "A", SIX))
    assert exact.table["unbiased_percent"]["A"] == pytest.approx(100)
    assert "no interval" in repr(exact)
    table = factorial(1, A=2, B=3)
    with pytest.raises(ValueError, match="No error degrees of freedom"):
        sizes(noise(table, 4), "A * B", table)
    with pytest.raises(ValueError, match="confidence"):
        ak.effect_sizes(ak.asca(noise(SIX, 3), "A", SIX), confidence=95)
    with pytest.raises(TypeError, match="takes a model"):
        ak.effect_sizes(noise(SIX, 3))
