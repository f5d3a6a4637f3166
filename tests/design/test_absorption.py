"""A model with many levels gives the numbers of the same model in plain arrays."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import _structured
from ascakit._structured import Structured


def cohort(n_subjects, *, dropout=True, n_variables=4):
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(3 * n_subjects), 3)
    visits = rng.choice([1, 2, 3, 3, 3], n_subjects) if dropout else np.full(n_subjects, 3)
    design = pd.DataFrame(
        {
            "S": [f"s{i}" for i in subject],
            "site": [f"c{i % 12}" for i in subject],
            "A": [f"g{i % 3}" for i in subject],
            "B": [f"t{i}" for i in visit],
            "age": rng.normal(50, 10, n_subjects)[subject],
            "x": 1e-6 * rng.normal(size=len(subject)),
        }
    )
    values = rng.normal(size=(len(subject), n_variables))
    values += rng.normal(size=(n_subjects, n_variables))[subject]
    kept = rng.permutation(np.flatnonzero(visit < visits[subject]))
    return values[kept], design.iloc[kept].reset_index(drop=True)


def figures(responses, formula, design, options, test_options):
    model = ak.asca(responses, formula, design, **options)
    test = ak.permutation_test(model, n_permutations=20, rng=0, **test_options)
    found = [model.table[["ss", "df", "f"]], model.design.ems, model.coefficients]
    found += [model.effect(term) for term in [*model.design.terms, "B + S"]]
    found += [model.marginal_means("B"), model.sca("S", 2).augmented_scores, model.sca("B").q]
    found += [test.details["observed"], *test.null_distribution.values()]
    return model, test.details["scheme"].tolist(), found


@pytest.mark.parametrize(
    ("formula", "dropout", "options", "test_options"),
    [
        ("A * B + (1|S)", True, {}, {}),
        ("A * B + (1|S)", False, {"scale": "auto"}, {}),
        ("A * B + (1|S)", True, {"coding": "reference"}, {"method": "residual"}),
        ("A * B + (1|S)", True, {"coding": "weighted"}, {"method": "unconstrained"}),
        ("A * B + (1|S)", True, {"ss_type": "simultaneous"}, {"method": "constrained"}),
        ("B * A + age + x + (1|S)", True, {"ss_type": 1, "covariates": "age"}, {}),
        ("A * B + age + x + (1|site) + (1|S)", True, {"ss_type": 2, "covariates": "age"}, {}),
        ("S + B", True, {"coding": "reference"}, {}),
        ("S + B + x", True, {"coding": "weighted"}, {"blocks": "A"}),
    ],
)
def test_absorbed_levels_change_nothing(formula, dropout, options, test_options, monkeypatch):
    responses, design = cohort(180, dropout=dropout)
    model, schemes, found = figures(responses, formula, design, options, test_options)
    monkeypatch.setattr(_structured, "_LEAST_SIZE", np.inf)
    plain, plain_schemes, expected = figures(responses, formula, design, options, test_options)
    assert isinstance(model.design.space.basis, Structured)
    assert isinstance(plain.design.space.basis, np.ndarray)
    assert schemes == plain_schemes
    for one, other in zip(found, expected, strict=True):
        size = np.nanmax(np.abs(other))
        np.testing.assert_allclose(one, other, rtol=1e-8, atol=1e-9 * size)


def test_a_tiny_effect_survives_beside_huge_subjects():
    responses, design = cohort(180)
    subjects = 1e7 * np.random.default_rng(1).normal(size=(180, 4))[pd.factorize(design["S"])[0]]
    plain, huge = (
        ak.asca(y, "A * B + (1|S)", design).table for y in (responses, responses + subjects)
    )
    rows = ["B", "A:B", "Residuals"]
    np.testing.assert_allclose(huge.loc[rows, "ss"], plain.loc[rows, "ss"], rtol=1e-7)


def test_a_fit_holds_nothing_of_the_size_of_subjects_squared():
    responses, design = cohort(4000)
    ak.Design("A * B + (1|S)", cohort(180)[1])  # so that imports are not counted
    tracemalloc.start()
    try:
        model = ak.asca(responses, "A * B + (1|S)", design)
        assert model.table.loc["S", "df"] == 3997
        assert tracemalloc.get_traced_memory()[1] < 4000**2
    finally:
        tracemalloc.stop()


def test_response_curves_with_many_blocks(monkeypatch):
    design = ak.datasets.factorial({"block": 160, "dose": 2, "week": 2})
    design["plot"] = design["block"] + design["dose"]
    values = np.random.default_rng(0).normal(size=(640, 3))
    options = {"treatment": "dose", "time": "week", "subject": "plot", "blocks": "block", "rng": 0}
    found = ak.prc(values, design, n_permutations=49, **options)
    monkeypatch.setattr(_structured, "_LEAST_SIZE", np.inf)
    plain = ak.prc(values, design, n_permutations=49, **options)
    assert 0 < found.robust_p_value == plain.robust_p_value


def follow_up_study(n_subjects, *, dropout):
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(4 * n_subjects), 4)
    design = pd.DataFrame({"S": subject, "A": subject % 2, "B": visit // 2, "site": subject % 5})
    design["x"] = 1e4 * (visit + rng.uniform(-0.3, 0.3, len(visit)))
    design["date"] = rng.uniform(0, 3000, n_subjects)[subject] + visit
    values = rng.normal(size=(len(subject), 4)) + rng.normal(size=(n_subjects, 4))[subject]
    values += 0.3 * rng.normal(size=(n_subjects, 4))[subject] * visit[:, None]
    kept = rng.permutation(np.flatnonzero(visit < rng.choice(dropout, n_subjects)[subject]))
    return values[kept], design.iloc[kept].reset_index(drop=True)


@pytest.mark.parametrize(
    ("formula", "dropout", "options", "terms"),
    [
        ("A * x + (x||S)", [4], {}, None),
        ("A * x + B + (x||S)", [1, 2, 4, 4], {"ss_type": 2}, ["A", "B", "A:x"]),
        ("A * x + (x||S) + (1|site)", [3, 4], {"ss_type": 1}, ["A", "x"]),
        ("A + date + (date||S)", [3, 4], {}, ["A", "date"]),
        ("A * B + (1|S/B)", [2, 3, 4, 4], {"coding": "weighted"}, None),
        ("A * B + (1|S/B)", [3, 4], {"coding": "reference", "missing": "impute"}, ["B", "A:B"]),
    ],
)
def test_several_terms_of_each_subject_change_nothing(
    formula, dropout, options, terms, monkeypatch
):
    responses, design = follow_up_study(60, dropout=dropout)
    if "missing" in options:
        responses[::23, 0] = np.nan

    def numbers(least_size):
        monkeypatch.setattr(_structured, "_LEAST_SIZE", least_size)
        monkeypatch.setattr(_structured, "_SIZE_PER_RANK", 0)
        model = ak.asca(responses, formula, design, **options)
        test = ak.permutation_test(model, n_permutations=20, rng=0, terms=terms)
        found = [model.table[["ss", "df", "f"]], model.design.ems, model.coefficients]
        found += [*map(model.effect, model.design.terms), model.marginal_means("A")]
        found += [test.details["observed"], *test.null_distribution.values()]
        return model.design.space.basis, found

    (basis, found), (_, expected) = numbers(40), numbers(np.inf)
    assert isinstance(basis, Structured)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-7, atol=1e-8 * np.nanmax(np.abs(other)))


@pytest.mark.parametrize("formula", ["A * x + (x||S)", "A * B + (1|S/B)"])
def test_slopes_and_nested_levels_hold_nothing_of_the_size_of_subjects_squared(formula):
    responses, design = follow_up_study(2500, dropout=[3, 4])
    ak.Design(formula, follow_up_study(180, dropout=[4])[1])  # so that imports are not counted
    tracemalloc.start()
    try:
        assert ak.asca(responses, formula, design).table.loc["S", "df"] == 2498
        assert tracemalloc.get_traced_memory()[1] < 8 * 2500**2
    finally:
        tracemalloc.stop()
