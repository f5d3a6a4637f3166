"""Every cure that an error names is carried out, and must give the right result."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

import ascakit as ak
from ascakit import preprocess as pp
from ascakit.design import stored

IDS = [f"m-{i}" for i in range(1, 13)]
DESIGN = pd.DataFrame({"g": [*"aaaabbbbcccc"], "batch": [*"xy"] * 6}, IDS)
RNG = np.random.default_rng(0)
Y = pd.DataFrame(RNG.lognormal(size=(12, 5)).round(3), IDS, [*"vwxyz"])
Y = Y + 2 * (DESIGN[["g"]] == "a").to_numpy()
MIXED = [5, 0, 9, 2, 7, 11, 4, 1, 10, 6, 3, 8]
IMPUTE = {"missing": "impute"}
NUMBERS = dict(zip(IDS, range(1, 13), strict=True))


def f_value(responses=Y, design=DESIGN, **options):
    return ak.asca(responses, "g", design, **options).table.loc["g", "f"]


def f_of_distances(responses, design, metric="precomputed", **options):
    test = ak.permanova(responses, "g", design, metric, n_permutations=9, **options)
    return test.table.loc["g", "f"]


def advice(call, *arguments, **options):
    with pytest.raises((ValueError, TypeError)) as error:
        call(*arguments, **options)
    return str(error.value)


def named(pattern, message, **names):
    """Run the code that a message holds."""
    return eval(re.search(pattern, message)[0], {"ascakit": ak, "numpy": np, "pandas": pd, **names})


def followed(call, responses, design):
    """Replace the tables by every expression that the error says to pass, and call again."""
    message, tables = advice(call, responses, design), {"responses": responses, "design": design}
    for name, code in re.findall(r"Here (\w+) stands for (\S+\))\.", message):
        tables[name] = eval(code, dict(tables))
    steps = re.findall(r"[pP]ass ((?:responses|design)\..*?)(?:\. |\.$|, or )", message)
    assert steps, message
    for step in steps:
        tables |= {code.split(".")[0]: eval(code, dict(tables)) for code in step.split(" and ")}
    return call(tables["responses"], tables["design"])


def peak_areas(table):
    return table.rename(index="{}.mzML Peak area".format)


@pytest.mark.parametrize(
    ("responses", "design"),
    [
        (peak_areas(Y), DESIGN.rename(index="{}.mzML".format)),
        (Y.rename(index="LFQ intensity {}".format), DESIGN),
        (Y, DESIGN.rename(index="raw/{}.d".format)),
        (Y.rename(index=lambda name: f"X{NUMBERS[name]}"), DESIGN.rename(index=NUMBERS)),
        (Y.rename(index=lambda name: name.replace("-", ".")), DESIGN),
        (Y.rename(index=str.upper), DESIGN),
        (Y.rename(index=lambda name: f"{NUMBERS[name]:03}"), DESIGN.rename(index=NUMBERS)),
        (Y, DESIGN.reset_index(names="id")),
        (Y.reset_index(names="id"), DESIGN),
        (Y, DESIGN.set_index("batch", append=True)),
        (Y.set_index(DESIGN["batch"], append=True).swaplevel(), DESIGN),
    ],
)
def test_ids_that_differ(responses, design):
    assert followed(f_value, responses.iloc[MIXED], design) == pytest.approx(f_value())


TURNED = Y.iloc[MIXED].T
LABELLED = pd.concat([DESIGN[["g"]].T, TURNED])


@pytest.mark.parametrize(
    ("responses", "design"),
    [
        (TURNED, DESIGN),
        (TURNED.reset_index(names="name"), DESIGN),
        (peak_areas(Y.iloc[MIXED]).T, DESIGN),
        (TURNED.assign(mz=101.5, rt=2.5), DESIGN),
        (Y.to_numpy().T, DESIGN),
        (LABELLED, DESIGN),
        (LABELLED, None),
        (LABELLED.astype(str).reset_index(names="name"), None),
    ],
)
def test_samples_in_columns(responses, design):
    assert followed(f_value, responses, design) == pytest.approx(f_value())


@pytest.mark.parametrize(
    ("responses", "design"),
    [
        (Y[1:-1], DESIGN),
        (Y, DESIGN[1:-1]),
        (Y[1:], DESIGN[:-1]),
        (peak_areas(Y[1:-1]), DESIGN),
        (Y[1:-1].rename(index="{} ".format), DESIGN),
        (Y[1:-1].reindex([*IDS[1:-1], np.nan]), DESIGN),
        (Y[1:-1].T, DESIGN),
    ],
)
def test_samples_that_one_table_lacks(responses, design):
    assert followed(f_value, responses[::-1], design) == pytest.approx(
        f_value(Y[1:-1], DESIGN[1:-1])
    )


@pytest.mark.parametrize("kind", ["anndata", "xarray", "dask.dataframe", "pyarrow"])
def test_advice_for_other_libraries_tables(kind):
    library = pytest.importorskip(kind)
    make = {
        "anndata": lambda table: library.AnnData(X=table),
        "xarray": lambda table: library.DataArray(data=table),
        "dask.dataframe": lambda table: library.from_pandas(table, npartitions=2),
        "pyarrow": lambda table: library.Table.from_pandas(table, preserve_index=True),
    }[kind]
    assert followed(f_value, make(Y), DESIGN[1:]) == pytest.approx(f_value(Y[1:], DESIGN[1:]))
    assert followed(f_value, make(Y[1:]), DESIGN) == pytest.approx(f_value(Y[1:], DESIGN[1:]))


def test_position_is_advised_only_for_a_table_without_ids():
    assert followed(f_value, Y, DESIGN.reset_index(drop=True)) == pytest.approx(f_value())
    assert followed(f_value, Y.reset_index(drop=True), DESIGN) == pytest.approx(f_value())


@pytest.mark.parametrize(
    ("responses", "design"),
    [
        (Y.drop("m-3").reset_index(drop=True), DESIGN.reset_index(drop=True)),
        (Y.rename(index="A{}".format), DESIGN.rename(index="B{}".format)),
        (Y.rename(index=lambda name: f"{NUMBERS[name]}")[:9], DESIGN.reset_index(drop=True)),
        (Y.iloc[[0, 0, 1, 4, 5, 8, 9]], DESIGN),
    ],
)
def test_no_call_is_advised_where_it_could_pair_rows_wrongly(responses, design):
    message = advice(f_value, responses, design)
    assert "set_index" in message
    assert not re.search(r"(responses|design)\.\w", message)


@pytest.mark.parametrize(
    "extra",
    [
        {"g": DESIGN["g"]},
        {"Unnamed: 0": 7},
        {"No.": range(1, 13)},
        {"injected": np.add(MIXED, 101)},
    ],
)
def test_columns_that_are_no_measurements(extra):
    assert followed(f_value, Y.assign(**extra), DESIGN) == pytest.approx(f_value())


def test_a_counter_in_an_array_is_deleted_or_kept():
    values = np.column_stack([Y, np.arange(12)])
    fewer = named(r"numpy\.delete.*axis=1\)", advice(f_value, values), responses=values)
    assert f_value(fewer) == pytest.approx(f_value())
    assert f_value(values + np.eye(6)[5] / 2) == pytest.approx(f_value(values * 1.01))


@pytest.mark.parametrize("responses", [Y.assign(u=np.nan), Y.assign(u=np.nan).to_numpy()])
def test_an_empty_variable(responses):
    message = advice(f_value, responses, missing="impute")
    fewer = named(r"pandas\.\S+ how='all'\)", message, responses=responses)
    assert f_value(fewer.to_numpy()) == pytest.approx(f_value())


LARGE = Y * 1000 + 0.25
GAPPY = LARGE.mask(np.eye(12, 5, dtype=bool) & (np.arange(5) < 2))


@pytest.mark.parametrize("table", [LARGE, GAPPY])
@pytest.mark.parametrize(
    ("decimal", "thousands"), [(",", ""), (",", "."), (",", " "), (".", ","), (".", "'")]
)
def test_numbers_that_are_read_as_text(table, decimal, thousands):
    marks = str.maketrans({".": decimal, ",": thousands})
    cells = table.map(lambda value: f"{value:,.2f}".translate(marks))
    text = cells.to_csv(sep=";").replace("nan", "<LOD", 1).replace("nan", "n.d.")

    def read(**options):
        return f_value(pd.read_csv(io.StringIO(text), sep=";", index_col=0, **options), **IMPUTE)

    options = re.search(r"the file with (.*?['\"\]])\.( |$)", advice(read))[1]
    assert read(**eval(f"dict({options})")) == pytest.approx(f_value(table, **IMPUTE))


def test_labels_are_not_taken_for_marks_of_missing_values():
    table = Y.astype(object).assign(name=IDS)
    table.iloc[0, 0] = "<LOD"
    assert "columns of labels, not numbers: 'name'" in advice(f_value, table)
    units = np.vstack([["mg"] * 6, Y.assign(spare=np.nan)[1:].to_numpy(dtype=object)])
    assert "rows of labels, not numbers: 0" in advice(f_value, units)


COUNTS = pd.DataFrame(RNG.poisson(RNG.lognormal(2, 1.5, 200), (12, 200)) * 1.0, IDS)


@pytest.mark.parametrize("before", [[], ["sum"], ["pqn"], ["median"]])
@pytest.mark.parametrize("step", ["log", "clr", "boxcox"])
def test_the_offset_for_zeros_keeps_the_logarithm(before, step):
    message = advice(f_value, COUNTS, preprocess=[*before, step])
    advised = named(r"ascakit\.preprocess\.\w+\(offset=\S+\)", message)
    amounts = ak.asca(COUNTS, "g", DESIGN, preprocess=before).preprocessed.to_numpy()
    assert advised.offset == pytest.approx(amounts[COUNTS > 0].min() / 2, rel=0.05)
    assert np.isfinite(f_value(COUNTS, preprocess=[*before, advised]))
    assert "yeojohnson" not in message  # it adds 1
    assert ("impute" in message) == (step != "clr")


@pytest.mark.parametrize("steps", [["log"], ["pqn", "log"], ["median", "boxcox"]])
def test_zeros_as_missing_values(steps):
    zeros = Y.mask(np.eye(12, 5, dtype=bool), 0)
    assert "'pqn' or 'median'" in advice(f_value, zeros, preprocess=steps)
    assert np.isfinite(f_value(zeros.replace(0, np.nan), preprocess=steps, **IMPUTE))


@pytest.mark.parametrize(
    ("responses", "wrong", "words", "cures"),
    [
        (Y - 1, {"preprocess": "log"}, "'yeojohnson'", [{"preprocess": "yeojohnson"}]),
        (Y - 1, {"preprocess": "sqrt"}, "Sqrt(offset", [{"preprocess": pp.Sqrt(offset=1)}]),
        (GAPPY, {}, 'missing="impute"', [IMPUTE]),
        (
            GAPPY,
            {"preprocess": "sum", **IMPUTE},
            "variables=, or choose a step that takes missing values, such as 'pqn', 'median' or",
            [
                {"preprocess": step, **IMPUTE}
                for step in (pp.TotalSum(variables=[*"xyz"]), "pqn", "median", "log")
            ],
        ),
        (GAPPY, {"scale": "residual", **IMPUTE}, "'auto'", [{"scale": "auto", **IMPUTE}]),
        (Y / 9, {"preprocess": ["log", "sum"]}, "before a log", [{"preprocess": ["sum", "log"]}]),
        (Y, {"preprocess": ["rank", "log"]}, "after the other", [{"preprocess": ["log", "rank"]}]),
        (Y, {"preprocess": "savgol"}, "odd window", [{"preprocess": pp.SavitzkyGolay(5)}]),
        (
            Y.assign(u=(DESIGN["g"] == "a") * 0.5),
            {"scale": "residual"},
            "scale='auto'",
            [{"scale": "auto"}],
        ),
    ],
)
def test_other_options(responses, wrong, words, cures):
    assert words in advice(f_value, responses, **wrong)
    for options in cures:
        assert np.isfinite(f_value(responses, **options))


def test_a_mask_of_variables():
    mask = np.arange(5) < 2
    message = advice(f_value, preprocess=pp.Log(variables=mask))
    step = pp.Log(variables=named(r"responses\.columns\[mask\]", message, responses=Y, mask=mask))
    assert f_value(preprocess=step) == pytest.approx(f_value(Y.assign(**np.log(Y[[*"vw"]]))))


def test_a_short_band():
    spectra, step = COUNTS.set_axis(np.r_[:197, 300:303], axis=1), {"preprocess": "savgol"}
    message = advice(f_value, spectra, **step)
    assert "3 variables (300, 301, 302)" in message
    assert np.isfinite(f_value(spectra.drop(columns=[300, 301, 302]), **step))
    renamed = named(r"responses\.set_axis.*axis=1\)", message, responses=spectra)
    assert f_value(renamed, **step) == pytest.approx(f_value(COUNTS, **step))


def test_centring_within_a_factor():
    step = {"preprocess": pp.WithinLevels("batch")}
    assert "first in the formula" in advice(ak.asca, Y, ak.Design("g", DESIGN), **step)
    model = ak.asca(Y, ak.Design("batch + g", DESIGN), **step)
    assert "design=" in advice(model.transform, Y, "g")
    assert model.transform(Y, "g", design=DESIGN[::-1]).shape == (12, 2)


def test_rows_for_a_refit():
    model, labels = ak.asca(Y, "g", DESIGN), [*IDS[1:-1], "unknown"]
    rows = named(r"model\.samples\S+\)", advice(model.refit, labels), model=model, labels=labels)
    assert model.refit(rows).samples.tolist() == IDS[1:-1]
    mask = pd.Series(rows)
    rows = named(r"mask\.to_numpy\(\)", advice(model.refit, mask), mask=mask)
    assert model.refit(rows).samples.tolist() == IDS[1:-1]


def test_a_design_without_a_name_and_groups_without_a_design():
    design = DESIGN["g"].rename(None)
    renamed = named(r"design\.rename\S+\)", advice(ak.asca, Y, "A", design), design=design)
    assert ak.asca(Y, "A", renamed).table.loc["A", "f"] == pytest.approx(f_value())
    labels = DESIGN["g"].tolist()
    given = named(r"'group', \{.*\}", advice(ak.anosim, Y, labels), labels=labels)
    assert ak.anosim(Y, *given).statistic == ak.anosim(Y, "g", DESIGN).statistic


def test_containers():
    anndata, xarray, da = map(pytest.importorskip, ["anndata", "xarray", "dask.array"])
    adata = anndata.AnnData(obs=DESIGN.copy(), layers={"raw": Y.to_numpy()})
    layer = named(r"adata\.to_df\(layer\)", advice(ak.asca, adata, "g"), adata=adata, layer="raw")
    assert f_value(layer, adata.obs) == pytest.approx(f_value())
    dataset = xarray.Dataset({"area": Y})
    array = named(r"dataset\[.*\]", advice(f_value, dataset), dataset=dataset)
    assert f_value(array) == pytest.approx(f_value())
    chunked = da.from_array(Y.to_numpy(), 4)
    chunked = chunked[chunked[:, 0] > 0]
    sized = named(r"responses\.\w+\(\)", advice(f_value, chunked), responses=chunked)
    assert f_value(sized) == pytest.approx(f_value())


def test_a_stored_table_that_is_too_large_to_load(monkeypatch, tmp_path):
    da = pytest.importorskip("dask.array")
    monkeypatch.setattr(stored, "MOST_LOADED_ENTRIES", 0)
    np.save(tmp_path / "y.npy", Y)
    mapped, chunked = np.load(tmp_path / "y.npy", mmap_mode="r"), da.from_array(Y.to_numpy())
    assert "numpy.array of a memmap or the compute()" in advice(f_value, mapped)
    for loaded in (np.array(mapped), chunked.compute()):
        assert f_value(loaded) == pytest.approx(f_value())


SQUARE = pd.DataFrame(squareform(pdist(Y)), IDS, IDS)
LOWER = SQUARE.where(np.tri(12, k=-1, dtype=bool))
NUMBERED = SQUARE.rename(index=NUMBERS, columns=lambda name: str(NUMBERS[name]))


@pytest.mark.parametrize(
    ("distances", "design"),
    [
        (SQUARE, DESIGN[1:-1]),
        (SQUARE.iloc[:, MIXED], DESIGN[1:-1]),
        (LOWER, DESIGN[1:-1]),
        (NUMBERED, DESIGN[1:-1].rename(index=NUMBERS)),
        (SQUARE.iloc[1:-1, 1:-1], DESIGN),
        (SQUARE.iloc[1:, 1:], DESIGN[:-1]),
        (peak_areas(peak_areas(SQUARE).T), DESIGN[1:-1]),
    ],
)
def test_distances_of_other_samples_than_the_design_lists(distances, design):
    found = followed(f_of_distances, distances, design.sample(frac=1, random_state=0))
    assert found == pytest.approx(f_value(Y[1:-1], DESIGN[1:-1]))


def test_a_subset_of_the_matrix_of_scikit_bio():
    matrix = pytest.importorskip("skbio").DistanceMatrix(pdist(Y), IDS)
    assert followed(f_of_distances, matrix, DESIGN[1:]) == pytest.approx(f_value(Y[1:], DESIGN[1:]))


def test_distances_and_similarities_as_variables():
    assert "metric='precomputed'" in advice(f_value, LOWER)
    assert "metric='precomputed'" in advice(f_of_distances, SQUARE, DESIGN, preprocess="log")
    assert f_of_distances(LOWER, DESIGN) == pytest.approx(f_value())
    similar = 100 - SQUARE
    turned = named(r"\S+ - responses", advice(f_value, similar), responses=similar)
    assert f_of_distances(turned, DESIGN) == pytest.approx(f_value())


def test_empty_samples_under_bray_curtis():
    counts = COUNTS.mul(np.arange(12) > 1, axis=0)
    assert "same small amount" in advice(f_of_distances, counts, DESIGN, "braycurtis")
    assert np.isfinite(f_of_distances(counts.assign(dummy=0.1), DESIGN, "braycurtis"))
    assert np.isfinite(f_of_distances(counts[2:], DESIGN[2:], "braycurtis"))
