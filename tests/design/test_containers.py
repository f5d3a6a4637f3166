import datetime as dt
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import ascakit as ak
from ascakit.design import stored
from design_cases import crossed, noise

IDS = [f"s{i}" for i in range(12)]
DESIGN = crossed(A=3, B=2).set_axis(IDS)
Y = pd.DataFrame(np.maximum(noise(12), 0), IDS, [*"xyz"])
MODEL = ak.asca(Y, "A*B", DESIGN)


def polars(table):
    return pl.DataFrame(table.to_dict("list"))


def annotated(X):
    anndata = pytest.importorskip("anndata")
    return anndata.AnnData(X, obs=DESIGN.copy(), var=pd.DataFrame(index=Y.columns))


def assert_same(model):
    pd.testing.assert_frame_equal(model.table, MODEL.table)


@pytest.mark.parametrize(
    ("responses", "design"),
    [
        (polars(Y), polars(DESIGN)),
        (polars(Y).lazy(), DESIGN),
        (Y, polars(DESIGN)),
        (polars(DESIGN.join(Y)), None),
        (Y.astype(pd.SparseDtype(float, 0.0)), DESIGN),
        *((kind(Y), DESIGN) for kind in (sparse.csr_matrix, sparse.csc_array, sparse.coo_array)),
    ],
)
def test_every_container_gives_the_same_model(responses, design):
    assert_same(ak.asca(responses, "A*B", design))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix])
def test_anndata_brings_its_design_and_is_matched_by_label(kind):
    adata = annotated(kind(Y))
    assert_same(ak.asca(adata, "A*B"))
    assert_same(ak.asca(adata[np.roll(np.arange(12), 1)], "A*B"))
    assert_same(ak.asca(adata, "A*B", DESIGN.sample(frac=1, random_state=0)))
    assert_same(ak.asca(adata, ak.Design("A*B", adata)))
    assert ak.asca(adata, "A").design.table.columns.tolist() == ["A", "B"]
    pd.testing.assert_frame_equal(MODEL.transform(adata[:, ::-1], "A"), MODEL.transform(Y, "A"))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix])
def test_anndata_may_stay_on_disk(kind, tmp_path):
    data, anndata = annotated(kind(Y)), sys.modules["anndata"]
    with anndata.settings.override(allow_write_nullable_strings=True):  # the text of pandas 3
        data.write_h5ad(tmp_path / "data.h5ad")
    backed = anndata.read_h5ad(tmp_path / "data.h5ad", backed="r")
    assert_same(ak.asca(backed, "A*B"))
    backed.file.close()


@pytest.mark.parametrize(
    "kind", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array, sparse.coo_array]
)
@pytest.mark.parametrize("chunks", [(5, 3), (5, 2)])
def test_dask_chunks_may_be_sparse(kind, chunks, monkeypatch):
    da = pytest.importorskip("dask.array")
    chunked = da.from_array(Y.to_numpy(), chunks).map_blocks(kind, meta=kind((0, 0)))
    # An AnnData is loaded, so it has the limit of a sparse matrix and not that of a stored table.
    monkeypatch.setattr(stored, "MOST_LOADED_ENTRIES", 0)
    monkeypatch.setattr(stored, "CHUNK_ENTRIES", 21)
    assert_same(ak.asca(annotated(chunked), "A*B"))
    monkeypatch.setattr(sys.modules["ascakit.factorize.asca"], "MOST_COPIED_ENTRIES", 0)
    assert_same(ak.asca(chunked, "A*B", DESIGN))


def dask(table):
    return pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=2, sort=False)


def xarray(table):
    return pytest.importorskip("xarray").DataArray(table)


def dataset(table):
    return pytest.importorskip("xarray").Dataset(table).assign_coords(age=("dim_0", range(12)))


def arrow(table):
    return pytest.importorskip("pyarrow").Table.from_pandas(table)


def columns_of(kind):
    return lambda table: {name: kind(column) for name, column in table.items()}


@pytest.mark.parametrize(
    "kind", [dask, xarray, dataset, arrow, columns_of(dask), columns_of(xarray)]
)
def test_other_libraries_row_labels_are_matched(kind):
    responses, design = (t.sample(frac=1, random_state=i) for i, t in enumerate([Y, DESIGN]))
    model = ak.asca(kind(responses), "A*B", DESIGN)
    assert_same(model)
    assert model.samples.tolist() == responses.index.tolist()
    assert model.variables.tolist() == [*"xyz"]
    assert_same(ak.asca(Y, "A*B", kind(design)))
    assert_same(ak.asca(kind(design.join(Y)), "A*B"))
    scores = MODEL.transform(kind(responses[[*"zxy"]]), "A")
    np.testing.assert_allclose(scores.loc[IDS], MODEL.transform(Y, "A"))


@pytest.mark.parametrize("kind", [dask, xarray])
def test_a_mask_of_rows_is_matched_by_label(kind):
    mask = pd.Series(np.arange(12) > 0, IDS)
    assert MODEL.refit(kind(mask[::-1])).samples.tolist() == IDS[1:]


def test_an_xarray_without_coordinates_is_matched_by_position():
    assert_same(ak.asca(xarray(Y.to_numpy()), "A*B", DESIGN))
    assert_same(ak.asca(xarray(Y).drop_vars("dim_0"), "A*B", DESIGN))


def test_the_row_numbers_of_a_file_that_dask_reads_run_through_its_partitions(tmp_path):
    Y.to_csv(tmp_path / "y.csv", index=False)
    table = pytest.importorskip("dask.dataframe").read_csv(tmp_path / "y.csv", blocksize=120)
    assert table.npartitions > 1
    assert_same(ak.asca(table, "A*B", DESIGN.reset_index(drop=True)))


def test_anndata_without_x_points_to_its_layers():
    with pytest.raises(ValueError, match=r"to_df\(layer\)"):
        ak.asca(annotated(None), "A")


def test_new_polars_samples_are_matched_by_column_name():
    np.testing.assert_allclose(MODEL.transform(polars(Y[[*"zxy"]]), "A"), MODEL.transform(Y, "A"))


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (pl.Series(["lo", "hi"], dtype=pl.Enum(["lo", "mid", "hi"])), ("lo", "hi")),
        (pl.Series(["T10", "T2"], dtype=pl.Categorical), ("T2", "T10")),
        (pl.Series([True, False]), (False, True)),
        (pl.Series([2**60 + 1, 2**60]), (2**60, 2**60 + 1)),
        (pl.Series(days := [dt.date(2020, 1, day) for day in (2, 10)]), tuple(days)),
    ],
)
def test_polars_columns_keep_their_levels_and_their_gaps(column, levels):
    column = column.rename("A")
    assert ak.Design("C(A)", column).factor("A").levels == levels
    with pytest.raises(ValueError, match="'A' is missing"):
        ak.Design("C(A)", column.extend_constant(None, 1))


def test_a_polars_null_is_a_missing_response():
    with pytest.raises(ValueError, match=r"1 missing value.*'n'"):
        ak.asca(polars(Y).with_columns(n=pl.Series([None, *range(11)])), "A", DESIGN)


def test_a_long_table_is_pivoted_and_keeps_its_other_descriptors():
    long = DESIGN.join(Y).reset_index(names="sample").melt(["sample", "A", "B"])
    with pytest.raises(ValueError, match="pivot"):
        ak.asca(long, "A*B")
    wide = long.pivot(index=["sample", "A", "B"], columns="variable", values="value")
    assert_same(ak.asca(wide, "A*B"))
    assert ak.asca(wide, "A").design.factor("B").levels == ("B1", "B2")


@pytest.mark.parametrize(
    ("columns", "message"),
    [(["id;A;x"], "sep=';'"), (["Study 1", "Unnamed: 1", "Unnamed: 2"], "skiprows=")],
)
def test_a_misread_header_is_recognised(columns, message):
    with pytest.raises(ValueError, match=message):
        ak.asca(pd.DataFrame(1, IDS, columns), "A")


def test_importing_and_fitting_load_neither_matplotlib_nor_an_extra():
    script = (
        "import sys, ascakit as ak, ascakit.methods\n"
        "ak.asca([1.0, 2, 4, 7], 'A', {'A': [*'aabb']})\n"
        "print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    loaded = set(run.stdout.split())
    assert "ascakit" in loaded
    assert not loaded & {"matplotlib", "anndata", "polars", "sklearn", "jinja2", "xarray"}


def test_ids_in_a_coordinate_of_an_xarray_pair_its_rows():
    xarray, rng = pytest.importorskip("xarray"), np.random.default_rng(0)
    design = pd.DataFrame({"g": list("ab") * 6}, [f"s{i}" for i in range(12)])
    values, order = rng.normal(size=(12, 3)), rng.permutation(12)
    ids = {"sample": ("obs", design.index.to_numpy(str)[order])}
    shuffled = xarray.DataArray(values[order], dims=["obs", "variable"], coords=ids)
    assert ak.asca(shuffled, "g", design).ss == pytest.approx(ak.asca(values, "g", design).ss)
