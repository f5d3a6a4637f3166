"""Stored tables give the numbers that the same tables give in memory."""

import os
import pickle
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from ascakit.design import stored
from ascakit.factorize.streamed import Streamed
from local_cluster import local_cluster

WIDE, TALL = (48, 700), (720, 9)
METHODS = ["auto", "unconstrained", "constrained", "residual", "marginalized", "rotation", "robust"]


@pytest.fixture
def small_blocks(monkeypatch):
    """Make small tables count as large: they are cut into blocks, and may not be loaded."""
    monkeypatch.setattr(import_module("ascakit.factorize.asca"), "MOST_COPIED_ENTRIES", 0)
    monkeypatch.setattr(stored, "CHUNK_ENTRIES", 1500)
    monkeypatch.setattr(stored, "MOST_LOADED_ENTRIES", 0)


@pytest.fixture
def on_disk(tmp_path):
    def save(values, mode="r"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, values)
        return np.load(path, mmap_mode=mode)

    return save


def experiment(shape, *, balanced=False):
    rng, rows = np.random.default_rng(1), np.arange(shape[0])
    subject = rows // 3 if shape[0] < 100 else rows // 30
    design = pd.DataFrame(
        {
            "A": np.array(["a", "b"])[subject % 2],
            "B": np.array(["u", "v", "w"])[rows % 3],
            "S": [f"s{s}" for s in subject],
            "x": rng.normal(size=len(rows)),
        }
    )
    values = rng.normal(size=shape) * rng.uniform(0.2, 5, shape[1]) * (1 + subject % 2)[:, None]
    values += 0.2 * rng.normal(size=(subject.max() + 1, shape[1]))[subject] + 100
    values[:, 3] = 7.1
    order = rng.permutation(len(rows))[: None if balanced else -2]
    return values[order], design.iloc[order].reset_index(drop=True)


def assert_same_test(found, expected, **options):
    ours, theirs = (
        ak.permutation_test(model, n_permutations=99, rng=3, **options)
        for model in (found, expected)
    )
    pd.testing.assert_frame_equal(ours.table, theirs.table, rtol=1e-9)
    assert ours.p_values == theirs.p_values
    assert_allclose(ours.details["observed"], theirs.details["observed"], rtol=1e-8, atol=1e-10)
    for term, null in theirs.null_distribution.items():
        assert_allclose(ours.null_distribution[term], null, rtol=1e-8, atol=1e-10)


def assert_same_components(found, expected, term):
    ours, theirs = found.sca(term), expected.sca(term)
    for name in ("scores", "loadings", "augmented_scores", "explained_variance_ratio", "d", "q"):
        wanted = getattr(theirs, name)
        assert_allclose(getattr(ours, name), wanted, atol=1e-9 * np.abs(wanted).max(axis=None))
    assert_allclose(ours.limits(), theirs.limits(), rtol=1e-7)


def both(values, table, formula, design, **options):
    found = ak.asca(table, formula, design, **options)
    assert isinstance(found.decomposition, Streamed)
    return found, ak.asca(values, formula, design, **options)


@pytest.mark.usefixtures("small_blocks")
class TestInBlocks:
    @pytest.mark.parametrize("shape", [WIDE, TALL])
    @pytest.mark.parametrize(
        ("formula", "scale"), [("A * B", None), ("A * B", "pareto"), ("A * B + x", "auto")]
    )
    def test_fit_test_and_components(self, on_disk, shape, scale, formula):
        values, design = experiment(shape)
        covariates = ["x"] if "x" in formula else []
        models = both(values, on_disk(values), formula, design, scale=scale, covariates=covariates)
        assert_same_test(*models)
        for term in ("B", "A + A:B", "Residuals", "B + Residuals"):
            assert_same_components(*models, term)
        assert_allclose(*(m.transform(values[:3], "Residuals") for m in models), atol=1e-8)

    @pytest.mark.parametrize("shape", [WIDE, TALL])
    @pytest.mark.parametrize("method", METHODS)
    def test_every_method(self, on_disk, shape, method):
        values, design = experiment(shape)
        assert_same_test(*both(values, on_disk(values), "A * B", design), method=method)

    @pytest.mark.parametrize(
        ("formula", "options", "balanced"),
        [
            ("A * B + (1|S)", {}, False),
            ("A * B + (1|S)", {"ss_type": 2}, True),
            ("A * B + (1|S)", {"random": "B"}, True),
            ("A + B", {"ss_type": "simultaneous", "preprocess": "log"}, False),
            ("A * B", {"scale": "range"}, False),
        ],
    )
    def test_wide_designs(self, on_disk, formula, options, balanced):
        values, design = experiment(WIDE, balanced=balanced)
        models = both(values, on_disk(values), formula, design, **{"scale": "auto"} | options)
        assert_same_test(*models)
        assert_same_components(*models, "A")

    def test_wide_with_blocks(self, on_disk):
        values, design = experiment(WIDE)
        models = both(values, on_disk(values), "B", design, scale="auto")
        assert_same_test(*models, blocks="A", method="robust")

    def test_tall_subjects(self, on_disk):
        values, design = experiment(TALL, balanced=True)
        models = both(values, on_disk(values), "A/S", design, scale="auto")
        assert_same_test(*models)
        assert_same_components(*models, "A")

    def test_tall_with_a_lone_sample(self, on_disk):
        values, design = experiment(TALL)
        design.loc[5, "B"] = "lone"
        assert_same_test(*both(values, on_disk(values), "A + B", design))

    @pytest.mark.parametrize("shape", [WIDE, TALL])
    def test_tiny_effect_beside_a_huge_one(self, on_disk, shape):
        values, design = experiment(shape)
        plain = ak.asca(values, "A * B", design)
        values = values + 1e8 * (design[["B"]] == "v").to_numpy()
        found = ak.asca(on_disk(values), "A * B", design)
        for term in ("A", "A:B", "Residuals"):
            assert found.ss[term] == pytest.approx(plain.ss[term], rel=1e-6)

    @pytest.mark.parametrize("shape", [WIDE, TALL])
    @pytest.mark.parametrize("layout", ["float32", "int16", ">f8", "fortran", "view"])
    def test_layouts_and_pickles(self, on_disk, shape, layout):
        values, design = experiment(shape)
        if layout == "view":
            table = on_disk(np.repeat(values[::-1], 2, axis=1))[::-1, 1::2]
        else:
            values = np.asfortranarray(values) if layout == "fortran" else values.astype(layout)
            table = on_disk(values)
        found, expected = both(values, table, "A * B", design)
        assert len(pickle.dumps(found.responses.stored)) < 1000
        assert_same_components(pickle.loads(pickle.dumps(found)), expected, "B")

    @pytest.mark.parametrize("shape", [WIDE, TALL])
    def test_dask(self, shape):
        da = pytest.importorskip("dask.array")
        values, design = experiment(shape)
        models = both(values, da.from_array(values, (31, 250)), "A * B", design, scale="auto")
        assert_same_test(*models)
        assert_same_components(*models, "Residuals")

    @pytest.mark.parametrize("shape", [WIDE, TALL])
    @pytest.mark.parametrize("mode", ["r+", "c"])
    def test_edits_count_before_a_fit_and_are_noticed_after(self, on_disk, shape, mode):
        values, design = experiment(shape)
        table = on_disk(values, mode)
        table[4] = values[4] = 90
        found, expected = both(values, table, "A * B", design)
        assert_same_components(found, expected, "B")
        table[[0, 1]] = table[[1, 0]]
        with pytest.raises(ValueError, match="have changed since"):
            found.sca("B")

    @pytest.mark.parametrize("shape", [WIDE, TALL])
    def test_refusals(self, on_disk, shape):
        values, design = experiment(shape)
        table = on_disk(values, "r+")
        model = ak.asca(table, "A * B", design)
        for call in (
            lambda: model.effect("A"),
            lambda: model.fitted,
            lambda: model.refit(slice(40)),
            lambda: ak.asca(table, "A", design, preprocess="pqn"),
            lambda: ak.asca(table, "A", design, missing="impute"),
            lambda: ak.permanova(table, "A", design),
        ):
            with pytest.raises(ValueError, match="needs a whole table"):
                call()
        with pytest.raises(ValueError, match=r"Pass responses\.T"):
            ak.asca(table.T, "A", design)
        for bad, words in ((np.nan, "1 missing value"), (np.inf, "1 infinite value")):
            table[-1, -1] = bad
            with pytest.raises(ValueError, match=f"{words}.*{shape[1] - 1}.*{len(table) - 1}"):
                ak.asca(table, "A", design)

    @pytest.mark.parametrize("shape", [WIDE, TALL])
    def test_other_functions_load_a_table_that_fits(self, on_disk, monkeypatch, shape):
        monkeypatch.setattr(stored, "MOST_LOADED_ENTRIES", 10**6)
        values, design = experiment(shape)
        models = both(values, on_disk(values), "A * B", design, scale="auto")
        for result in (
            lambda model: model.effect("A"),
            lambda model: model.preprocessed,
            lambda model: model.coefficients,
            lambda model: model.marginal_means("B"),
            lambda model: model.refit(slice(40)).table["ss"],
            lambda model: ak.apca(model, "B").scores,
        ):
            assert_allclose(*map(result, models), atol=1e-8)

    def test_cluster_that_loses_a_worker(self, tmp_path, monkeypatch):
        da = pytest.importorskip("dask.array")
        monkeypatch.setattr(stored, "CHUNK_ENTRIES", 4000)
        mark = tmp_path / "ended"

        def end_one_worker(block):
            with suppress(FileExistsError):
                mark.touch(exist_ok=False)
                os._exit(1)
            return block

        with local_cluster():
            for shape in (TALL, WIDE):
                values, design = experiment(shape)
                table = da.from_array(values, (200, 200))
                if shape == WIDE:
                    table = table.map_blocks(end_one_worker, meta=values[:0, :0])
                models = both(values, table, "A * B", design, scale="auto")
                assert_same_test(*models, terms="B")
                assert_same_components(*models, "B")
        assert mark.exists()


def test_a_small_memmap_is_copied(on_disk):
    values, design = experiment(WIDE)
    values[2, 5] = np.nan
    found, expected = (
        ak.asca(table, "A * B", design, preprocess="pqn", missing="impute")
        for table in (on_disk(values), values)
    )
    assert_same_test(found, expected)


@pytest.mark.parametrize("method", METHODS)
def test_large_tall_data_in_memory_give_what_one_block_gives(monkeypatch, method):
    values, design = experiment(TALL)
    model = ak.asca(values, "A * B", design)
    expected = ak.permutation_test(model, method=method, n_permutations=300, rng=0)
    monkeypatch.setattr("ascakit.factorize.decomposition._ONE_CHUNK_ENTRIES", 0)
    monkeypatch.setattr("ascakit.factorize.decomposition._CHUNK_ENTRIES", 1000)
    found = ak.permutation_test(model, method=method, n_permutations=300, rng=0)
    assert found.p_values == expected.p_values
    for term, null in expected.null_distribution.items():
        assert_allclose(found.null_distribution[term], null, rtol=1e-8, atol=1e-10)


# With few variables or a covariate, what the design holds for each sample counts too.
@pytest.mark.parametrize(
    ("shape", "formula", "method", "copies"),
    [
        ((120, 20_000), "A * B", "auto", 2.5),
        ((3000, 1200), "A * B", "auto", 2.5),
        ((24_000, 150), "A * B", "auto", 2.5),
        ((100_000, 50), "A * B", "auto", 2.5),
        ((12_000, 200), "A * B + x", "auto", 2.6),
        ((120, 20_000), "A * B", "constrained", 2.5),
        ((3000, 1200), "A * B", "constrained", 2.5),
        ((24_000, 150), "A * B", "constrained", 2.5),
    ],
)
def test_peak_memory(shape, formula, method, copies):
    values, design = experiment(shape)
    import_module("scipy.sparse.linalg")
    tracemalloc.start()
    try:
        model = ak.asca(values, formula, design, scale="auto")
        ak.permutation_test(model, method=method, n_permutations=19, rng=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= copies * values.nbytes


def test_importing_leaves_dask_unloaded():
    code = "import sys, ascakit; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
