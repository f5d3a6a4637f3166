"""What is loaded is what was saved, to the last digit."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import _structured
from ascakit.storage import fits, models
from random_designs import random_case, random_responses
from small_models import assert_close, factorial
from storage_cases import DRAWS, assert_identical, everything, study
from test_every_model import CALLS, MODELS, REFUSED

Y, TABLE = study()


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(result):
        ak.save(result, tmp_path / "file")
        return ak.load(tmp_path / "file")

    return save_and_load


def test_every_kind_of_result_comes_back(reloaded):
    results = everything()
    loaded = reloaded(results)
    assert_identical(results, loaded)
    assert loaded["sca"]._model is loaded["asca"]
    for call in [
        lambda r: r["manova"].canonical("B"),
        lambda r: r["anova_pls"].predict(Y + 1, design=TABLE),
        lambda r: r["weighted anova"].contrast("B", [1, -1, 0]),
        lambda r: r["censored anova"].top("B"),
        lambda r: r["mixed anova"].table("λ"),
        lambda r: r["glm anova"].top("B"),
        lambda r: ak.pairwise(r["euclidean"], "B", **DRAWS),
        lambda r: ak.pairwise(r["permanova"], "A", **DRAWS),
        lambda r: ak.cross_validate(r["apca"], 3, rng=0),
        lambda r: ak.mean_intervals(r["curve"], "A", "λ"),
        lambda r: pickle.loads(pickle.dumps(r["anova"])).top("B"),
    ]:
        assert_identical(call(results), call(loaded))


def random_model(kind, seed):
    """Fit a random design with random preprocessing. Also return new samples."""
    rng, case = np.random.default_rng([seed, 2]), random_case(seed)
    formula, table, options = case.formula, case.table, dict(case.options)
    if kind in ("rm_asca", "limm_pca"):
        table = factorial(1, A=2, S=rng.integers(4, 7), B=rng.integers(3, 5))[: -1 - seed % 2]
        table = table.assign(S=table["A"] + table["S"], day=pd.factorize(table["B"])[0])
        formula, options = rng.choice(["A * B + (1|S)", "A * B + (day|S)"]).item(), {}
    if kind == "rebalanced":
        table, formula, options = factorial(rng.integers(2, 5, 6), A=3, B=2), "A * B", {}
    values = np.exp(random_responses(table, seed, rng.integers(10, 14)) / 9)
    counts = pd.DataFrame(rng.poisson(30 * values), *values.axes)
    if kind in ("weighted", "voom", "glm"):
        options["ss_type"] = int(rng.integers(1, 4))
    if kind == "glm":
        family = ["negative_binomial", "poisson", "binomial"][seed % 3]
        options.pop("coding")
        counts = (counts > counts.median()) * 1 if family == "binomial" else counts
        return ak.glm_asca(counts, formula, table, family=family, **options), None
    if kind == "voom":
        options |= {"preprocess": ["tmm", "logcpm"], "weights": "voom"}
        return ak.asca(counts, formula, table, **options), counts + 1
    steps = [(), "log", ["pqn", "glog"], "boxcox"]
    options["preprocess"] = steps[rng.integers(2 if kind == "censored" else 4)]
    options["scale"] = [None, "auto", "pareto", "range"][rng.integers(4)]
    new = values[:3] * 1.1
    if kind in ("imputed", "rm_asca"):
        lost = np.zeros(values.shape, dtype=bool)
        lost[rng.choice(len(values), 3, replace=False), [0, 1, 2]] = True
        values, options["missing"] = values.mask(lost), "impute"
    if kind == "censored":
        values, options["missing"] = values.mask(values < values.quantile(0.15)), "censored"
    if kind == "weighted":
        options["weights"] = rng.uniform(1, 3, values.shape if seed % 2 else len(values))
    fit = {"rebalanced": ak.rebalanced_asca, "rm_asca": ak.rm_asca, "limm_pca": ak.limm_pca}
    return fit.get(kind, ak.asca)(values, formula, table, **options), new


def outcome(call, model):
    try:
        return call(model)
    except ValueError as error:  # some random designs have no such test
        return str(error)


KINDS = ["plain", "rebalanced", "imputed", "censored", "weighted", "voom", "glm"]
KINDS += ["rm_asca", "limm_pca"]


@pytest.mark.parametrize("seed", range(4 * len(KINDS)))
def test_a_random_model_comes_back_and_a_damaged_file_never_loads(seed, tmp_path):
    (model, new), path = random_model(KINDS[seed % len(KINDS)], seed), tmp_path / "model"
    ak.save(model, path)
    loaded, term = ak.load(path), next(iter(model.design.terms))
    assert_identical(model, loaded)
    assert_identical(model.sca(term), loaded.sca(term))
    if new is not None:
        assert_identical(model.transform(new, term), loaded.transform(new, term))
    for call in [
        lambda m: ak.permutation_test(m, terms=term, **DRAWS),
        lambda m: ak.anova(m, **DRAWS).p_value,
        lambda m: m.refit(slice(1, None)).table,
    ]:
        assert_identical(outcome(call, model), outcome(call, loaded))

    whole, rng = path.read_bytes(), np.random.default_rng(seed)
    ends = [0, 30, len(whole) - 1, len(whole) - 70, len(whole) - 100]
    for place in [*ends, *rng.integers(len(whole), size=8)]:
        flipped = bytes([whole[place] ^ 1 << rng.integers(8)])
        head, tail = whole[:place], whole[place + 1 :]
        for damaged in (head, head + flipped + tail, head + tail, whole + flipped):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="Cannot load"):
                ak.load(path)


@pytest.mark.parametrize("kind", MODELS)
def test_a_loaded_model_takes_the_calls(kind, reloaded):
    """The plain model takes every call, and each other kind a seeded choice of them."""
    model, place = MODELS[kind](), list(MODELS).index(kind)
    names = [
        c for c in CALLS if not c.startswith(("viz", "parafasca")) and (c, kind) not in REFUSED
    ]
    names = [name for name in names if name != "cross_validate"]  # its folds have no seed here
    names = np.random.default_rng(place).choice(names, 4, replace=False) if place else names
    results = {"model": model} | {str(name): CALLS[name](model) for name in names}
    loaded = reloaded(results)
    assert_identical(results, loaded)
    for name in names:
        assert_identical(results[name], CALLS[name](loaded["model"]), name)


@pytest.mark.parametrize("kind", ["imputed", "censored", "weighted values", "rm_asca, missing"])
@pytest.mark.parametrize("with_basis", [True, False])
def test_a_file_does_not_depend_on_the_basis(kind, with_basis, tmp_path, monkeypatch):
    monkeypatch.setattr(fits, "_SMALL_BASIS", 10**6 * with_basis)
    model = MODELS[kind]()
    expected = model.effect("B"), model.marginal_means("A:B"), ak.anova(model).f["B"]
    ak.save(model, tmp_path / "file")
    basis = model.design.space.basis
    monkeypatch.setattr(_structured, "_LEAST_SIZE", 3)
    monkeypatch.setattr(_structured, "_SIZE_PER_RANK", 0)
    loaded = ak.load(tmp_path / "file")
    assert not np.allclose(_structured.dense(loaded.design.space.basis), basis)
    found = loaded.effect("B"), loaded.marginal_means("A:B"), ak.anova(loaded).f["B"]
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)


def test_loading_fits_nothing_by_iteration_and_learns_no_step(tmp_path, monkeypatch):
    lost = Y.mask(Y < 19)
    results = [
        ak.asca(lost, "A + B", TABLE, missing="censored"),
        ak.asca(lost, "A + B", TABLE, missing="impute", preprocess="boxcox"),
        ak.rm_asca(Y, "A + B + (1|S)", TABLE),
        ak.glm_asca(Y.round(), "A + B", TABLE),
    ]
    results += [ak.anova(results[0]), ak.anova(results[2])]
    ak.save(results, tmp_path / "file")
    called = set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_name))
    try:
        ak.load(tmp_path / "file")
    finally:
        sys.setprofile(None)
    assert "_build" in called
    assert not called & {"tobit", "impute", "fit", "learn", "evaluate"}


def test_an_anova_keeps_its_own_model_among_similar_ones(reloaded):
    fitted = [ak.asca(Y, "A * B", TABLE, weights=w) for w in (None, 1 + np.arange(24) % 4)]
    loaded = reloaded(fitted)
    again = reloaded([*loaded, ak.anova(loaded[1])])
    assert_identical(ak.anova(fitted[1]).top("B"), again[2].top("B"))
    assert_identical(ak.anova(fitted[1]).top("B"), reloaded(again[2]).top("B"))
    with pytest.raises(ValueError, match="'tests': it holds an anova without the model"):
        reloaded({"other": fitted[0], "tests": ak.anova(fitted[1])})


@pytest.mark.parametrize("shape", [(24, 300), (600, 12)])
@pytest.mark.parametrize("options", [{"scale": "auto"}, {"preprocess": "log"}])
@pytest.mark.parametrize("kind", ["memmap", "dask"])
def test_stored_data_are_copied_into_the_file(shape, options, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules["ascakit.factorize.asca"], "MOST_COPIED_ENTRIES", 0)
    values = np.random.default_rng(0).uniform(1, 2, shape)
    if kind == "dask":
        table = pytest.importorskip("dask.array").from_array(values, chunks=100)
    else:
        np.save(tmp_path / "data.npy", values)
        table = np.load(tmp_path / "data.npy", mmap_mode="r")
    model = ak.asca(table, "A * B", factorial(shape[0] // 6, A=2, B=3), **options)
    assert bool(model.responses.stored) == (shape[0] < shape[1] or "scale" in options)
    ak.save({"model": model, "anova": ak.anova(model)}, tmp_path / "file")
    loaded = ak.load(tmp_path / "file")["model"]
    assert loaded.responses.stored is None
    assert_identical(loaded.responses.values, values)
    assert_identical(loaded.table, model.table)
    assert_close(loaded.sca("B").augmented_scores, model.sca("B").augmented_scores)
    assert_close(loaded.transform(values[:2], "B"), model.transform(values[:2], "B"))


def test_stored_data_that_are_too_large_are_refused(tmp_path, monkeypatch, reloaded):
    monkeypatch.setattr(sys.modules["ascakit.factorize.asca"], "MOST_COPIED_ENTRIES", 0)
    monkeypatch.setattr(models, "MOST_LOADED_ENTRIES", 100)
    np.save(tmp_path / "data.npy", np.random.default_rng(0).normal(size=(24, 50)))
    model = ak.asca(np.load(tmp_path / "data.npy", mmap_mode="r"), "A * B", TABLE)
    with pytest.raises(ValueError, match=r"memmap or Dask array of 1,200 values.*Save its tests"):
        reloaded(model)
    results = [ak.permutation_test(model, **DRAWS), model.sca("B"), model.table]
    assert_identical(results, reloaded(results))


@pytest.mark.parametrize(("steps", "most"), [((), 1.5), ("log", 2.5)])
def test_a_file_is_about_as_large_as_the_data(steps, most, tmp_path):
    values = np.random.default_rng(0).uniform(1, 2, (60, 2000))
    model = ak.asca(values, "A * B", factorial(10, A=2, B=3), preprocess=steps, scale="auto")
    ak.save({"model": model, "again": model, "sca": model.sca("B")}, tmp_path / "file")
    assert (tmp_path / "file").stat().st_size < most * values.nbytes


def test_another_process_projects_new_samples(tmp_path):
    model = ak.asca(Y, "A * B", TABLE, preprocess=["pqn", "log"], scale="auto")
    ak.save({"model": model, "new": Y[:2] + 1}, tmp_path / "file")
    code = (
        "import ascakit as ak; saved = ak.load('file');"
        "ak.save(saved['model'].transform(saved['new'], 'B'), 'scores')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_close(ak.load(tmp_path / "scores"), model.transform(Y[:2] + 1, "B"), 1e-12)
