"""Counters, distances and copied samples are known by their values, and real data are not."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist, squareform

import ascakit as ak
from ascakit.preprocess.copies import copied_rows
from ascakit.preprocess.lookalikes import refuse_counters, refuse_distances

RNG = np.random.default_rng(0)
IDS = [f"s{i}" for i in range(24)]
DESIGN = pd.DataFrame({"g": [*"ab"] * 12}, IDS)
Y = pd.DataFrame(RNG.normal(size=(24, 100)), IDS).add_prefix("v")
COUNTS = pd.DataFrame(RNG.poisson(4, (24, 100)), IDS).add_prefix("v")
SQUARE = pd.DataFrame(squareform(pdist(Y)), IDS, IDS)
TAKING_TABLES = [
    lambda table: ak.asca(table, "g", DESIGN),
    lambda table: ak.asca(table.to_numpy(), "g", DESIGN, missing="impute"),
    lambda table: ak.permanova(table, "g", DESIGN, "cityblock"),
    ak.pcoa,
]


def inserted(table, column, place=0):
    table = table.copy()
    table.insert(place, "n", column)
    return table


@pytest.mark.parametrize("call", TAKING_TABLES)
@pytest.mark.parametrize(
    "table",
    [
        inserted(Y, range(24)),
        inserted(COUNTS, range(1, 25), 50),
        inserted(Y, np.arange(124.0, 100, -1), 100),
        inserted(COUNTS, RNG.permutation(24) + 1),
        inserted(Y, np.delete(np.arange(27), [3, 4, 17])),
        inserted(Y[["v0"]], range(24)),
    ],
)
def test_a_row_counter_is_refused(call, table):
    with pytest.raises(ValueError, match="row counter"):
        call(table)


def test_a_counter_is_found_beside_three_and_three_samples():
    with pytest.raises(ValueError, match="row counter"):
        ak.asca(inserted(Y[:6], range(1, 7)), "g", DESIGN[:6])


@pytest.mark.parametrize(
    "values",
    [
        np.arange(24.0),
        inserted(Y, np.arange(24) ** 2),
        inserted(Y, np.arange(24) // 2),
        stats.rankdata(inserted(Y, range(24)), axis=0),
        stats.rankdata(inserted(COUNTS, range(24)), axis=0),
        stats.rankdata(Y, axis=0)[:-2],
    ],
)
def test_ranks_a_trend_and_a_lone_variable_are_measurements(values):
    ak.asca(np.asarray(values), "g", DESIGN[: len(values)])


@pytest.mark.parametrize("call", TAKING_TABLES)
@pytest.mark.parametrize(
    "table",
    [
        SQUARE,
        SQUARE * np.tri(24),
        SQUARE.where(np.tri(24, k=-1, dtype=bool).T),
        SQUARE + 1e-9 * RNG.random((24, 24)),
        SQUARE.iloc[:, ::-1],
        SQUARE.iloc[:, :20],
        pd.DataFrame(squareform(pdist(RNG.normal(size=(30, 3))))[3:27], IDS),
        Y.T.corr(),
    ],
)
def test_distances_are_not_taken_for_variables(call, table):
    with pytest.raises(ValueError, match=r"between the samples.*metric='precomputed'"):
        call(table)


@pytest.mark.parametrize("n_samples", [4, 6, 8, 12, 30])
@pytest.mark.parametrize("width", [1, 3, 12, 30, 500])
def test_counts_raise_no_false_alarm(n_samples, width):
    rng = np.random.default_rng([n_samples, width])
    for _ in range(100):
        means = rng.lognormal(rng.uniform(-3, 3), 1, width) * rng.lognormal(0, 1, (n_samples, 1))
        counts = rng.poisson(means).astype(float)
        for values in (counts, np.log1p(counts) - np.log1p(counts).mean(axis=1, keepdims=True)):
            refuse_counters(values, pd.RangeIndex(width))
            refuse_distances(values, values.shape)
            assert not copied_rows(values)


def with_copy(table):
    table = table.copy()
    table.loc["s7"] = table.loc["s2"]
    return table


@pytest.mark.parametrize(
    "table",
    [Y, Y.iloc[:, :4], COUNTS, Y.mask(Y > 1), Y.mask(Y < 1, 0), Y.astype("float32").round(2)],
)
def test_a_copied_sample_is_named(table):
    assert "identical" not in str(ak.asca(table, "g", DESIGN, missing="impute"))
    model = ak.asca(with_copy(table), "g", DESIGN, missing="impute", scale="auto")
    assert "identical: 's2', 's7'." in str(model)


def test_results_of_distances_name_a_copy():
    table, draws = with_copy(Y), {"n_permutations": 9}
    distances = pd.DataFrame(squareform(pdist(table)), IDS, IDS)
    for test in (ak.permanova, ak.anosim):
        for given, metric in ((table, "cityblock"), (distances, "precomputed")):
            assert "'s2', 's7'" in " ".join(repr(test(given, "g", DESIGN, metric, **draws)).split())


def test_a_table_that_was_joined_to_itself_is_named():
    twice = ak.asca(pd.concat([Y, Y]), "g", pd.concat([DESIGN, DESIGN]))
    assert "'s0', 's0'; 's1', 's1'" in str(twice)
    assert "and 19 more sets" in " ".join(repr(twice).split())


def test_a_resample_has_no_copies_but_a_subset_keeps_them():
    model = ak.asca(Y, "g", DESIGN).refit([0, 0, 1, 2, 3, 3])
    assert "identical" not in str(model) + str(model.refit(slice(5)))
    assert "'s2', 's7'" in str(ak.asca(with_copy(Y), "g", DESIGN).refit(slice(10)))


def test_blanks_and_values_at_a_limit_are_no_copies():
    values = np.exp(Y.to_numpy())
    values[:2], values[2:4], values[4:6] = 0, np.nan, np.where(np.arange(100) == 5, 1, 0.01)
    assert not copied_rows(values)
    assert not copied_rows(with_copy(Y)[["v0"]].to_numpy())


@pytest.mark.parametrize("shape", [(24, 50_000), (1100, 1100), (3000, 400)])
def test_a_stored_table_is_checked_too(tmp_path, shape):
    def fit(values):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", values)
        return ak.asca(np.load(path, mmap_mode="r"), "g", {"g": np.arange(len(values)) % 2})

    values = np.random.default_rng(0).normal(size=shape)
    values[7], values[9, :-1] = values[2], values[3, :-1]
    assert "identical: 2, 7." in str(fit(values))
    with pytest.raises(ValueError, match="row counter"):
        fit(np.column_stack([np.arange(len(values)), values]))
    if shape[0] == shape[1]:
        with pytest.raises(ValueError, match="distances"):
            fit(squareform(pdist(values[:, :3])))


@pytest.mark.parametrize("ids", [np.arange(101, 125), np.arange(24) ** 2])
def test_ids_that_both_tables_hold_are_matched_and_not_dropped(ids):
    design = pd.DataFrame({"nr": ids, "g": list("ab") * 12})
    responses = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 4)) + 3 * (ids % 2)[:, None])
    clean = ak.asca(responses, "g", design)
    responses.insert(0, "nr", ids)
    design = design.sample(frac=1, random_state=1).reset_index(drop=True)
    with pytest.raises(ValueError, match=r"responses.set_index\('nr'\) and design.set_index"):
        ak.asca(responses, "g", design)
    assert ak.asca(responses.set_index("nr"), "g", design.set_index("nr")).ss == pytest.approx(
        clean.ss
    )


@pytest.mark.parametrize(
    "analyse",
    [
        lambda y, table: ak.rm_asca(y, "A * B + (1|S)", table),
        lambda y, table: ak.permutation_test(ak.asca(y, "A * B", table), n_permutations=9),
        lambda y, table: ak.diagnose(ak.asca(y, "A * B", table)),
        lambda y, table: ak.dispersion(y, "A", table, n_permutations=9),
        lambda y, table: ak.prc(y, table, treatment="A", time="B", subject="S", n_permutations=9),
    ],
)
def test_a_copied_sample_is_named_wherever_it_counts(analyse):
    table = ak.datasets.factorial({"A": 2, "S": 4, "B": 3}).astype(str)
    table["S"] = table["A"] + table["S"]
    values = np.random.default_rng(0).normal(size=(24, 8))
    values[3] = values[0]
    (note,) = ak.asca(values, "A", table).responses.notes
    assert note in " ".join(repr(analyse(values, table)).split())
