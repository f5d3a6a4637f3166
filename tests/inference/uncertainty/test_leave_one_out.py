"""Leave-one-out gives the numbers of plain refits, at a cost that grows with the table alone."""

import tracemalloc
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.design import Design
from ascakit.inference.uncertainty import rotated_folds
from small_models import assert_close, factorial

CALLS = {
    "scores": lambda model: ak.cross_validated_scores(model, "A", folds="loo"),
    "pls": lambda model: ak.cross_validate(ak.anova_pls(model, "A", 2)),
}


def tall(n_rows, width, formula="A * B", **options):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"A": rng.choice(list("abc"), n_rows), "B": rng.choice(list("xy"), n_rows)}
    )
    table["x"] = rng.normal(size=n_rows)
    values = (
        rng.normal(size=(n_rows, width))
        + 0.7 * rng.normal(size=(3, width))[table["A"].factorize()[0]]
    )
    values[3, 0], values[:, 1], values[:, 2] = 1e4, np.arange(n_rows) == 5, 7
    return ak.asca(values, formula, table, **options)


def peak_megabytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options", [{}, {"scale": "auto", "ss_type": 1}, {"scale": "pareto", "coding": "weighted"}]
)
def test_downdates_give_the_numbers_of_refits(options, monkeypatch):
    def numbers():
        model = tall(45, 6, **options)
        scores = CALLS["scores"](model)
        checked = ak.cross_validate(ak.anova_pls(model, "A", 3), n_permutations=19, rng=0)
        regions = [region.shape for region in scores.ellipses().values()]
        tables = checked.table, checked.confusion, checked.null_distribution
        return scores.augmented_scores, regions, *tables

    downdated = numbers()
    for module in (import_module("ascakit.methods.validation.shortcuts"), rotated_folds):
        monkeypatch.setattr(module, "downdating_pays", lambda *_: False)
    for found, expected in zip(downdated, numbers(), strict=True):
        assert_close(found, expected, 1e-7)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_tall_table_needs_few_refits_and_little_memory(call, monkeypatch):
    model, take, taken = tall(20_000, 20, scale="auto"), Design.take, []
    monkeypatch.setattr(Design, "take", lambda *given: taken.append(1) or take(*given))
    assert peak_megabytes(lambda: call(model)) < 100
    assert len(taken) < 50


def test_the_maps_of_a_covariate_are_not_all_kept():
    model = tall(150, 4, "A + x")
    assert peak_megabytes(lambda: CALLS["pls"](model)) < 1.5


@pytest.mark.parametrize(
    "validate",
    [
        lambda model, folds: ak.cross_validated_scores(model, "A", folds=folds),
        lambda model, folds: ak.cross_validate(ak.anova_pls(model, "A", 1), folds),
    ],
)
def test_the_cures_for_a_fold_that_does_not_fit_work(validate):
    rng = np.random.default_rng(0)
    table, values = factorial([1, 3, 3, 3], A=2, B=2), rng.normal(size=(10, 4))
    with pytest.raises(ValueError, match=r"Nothing replicates the samples 0.*interaction") as error:
        validate(ak.asca(values, "A * B", table), 2)
    assert "loo" not in str(error.value)
    validate(ak.asca(values, "A + B", table), 2)

    table = factorial([1, 4, 5], A=3)
    with pytest.raises(ValueError, match=r"Nothing replicates the samples 0.*Drop all"):
        validate(ak.asca(values, "A", table), "loo")
    validate(ak.asca(values[1:], "A", table[1:]), "loo")

    table = factorial(1, S=4, B=3).assign(A=list("xyzxyyxyzxyy"))  # z is in subjects 0 and 2
    model = ak.asca(rng.normal(size=(12, 4)), "A + (1|S)", table)
    with pytest.raises(ValueError, match="Use folds='loo'"):
        validate(model, 2)
    validate(model, "loo")
