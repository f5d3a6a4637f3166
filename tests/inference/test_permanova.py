import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import ascakit as ak
from ascakit._structured import dense
from ascakit.factorize.decomposition import InMemory
from ascakit.factorize.partition import GramPartition
from ascakit.factorize.variances import variance_components
from ascakit.inference.resampling.choice import METHODS
from ascakit.inference.resampling.reduction import unit_data
from random_designs import random_case, random_responses
from reference_cases import reference_case, reference_names
from small_models import assert_close, factorial

DRAWS = {"n_permutations": 99, "rng": 0}


def subjects():
    table = factorial(1, S=12, T=3).drop(index=[2, 4, 5, 20, 33]).reset_index(drop=True)
    table["G"] = np.where(table["S"].isin(["s0", "s1", "s2", "s3", "s4"]), "x", "y")
    return "G * T + (1|S)", table


def crossed():
    return "A + (1|B) + (1|C) + (1|A:B) + (1|A:C)", factorial(2, A=2, B=4, C=3).iloc[1:]


def counts(table, seed=0):
    return np.random.default_rng(seed).poisson(2, (len(table), 8)).astype(float)


@pytest.mark.parametrize("name", reference_names("adonis2_*"))
@pytest.mark.parametrize(("ss_type", "key"), [(1, "by_terms"), (2, "by_margin"), (3, "by_margin")])
def test_agrees_with_adonis2(name, ss_type, key):
    case = reference_case(name)
    inputs = case.responses, case.formula, case.design, case.options["distance"]
    table = ak.permanova(
        *inputs, covariates="A1", ss_type=ss_type, method="unconstrained", rng=0
    ).table
    expected, terms = pd.DataFrame(case.values[key]), case.values["terms"]
    assert_close(table.loc[terms, ["df", "ss", "f"]], expected[["df", "ss", "f"]], 1e-10)
    assert_close(table.loc[terms, "percent"], 100 * expected["r2"], 1e-10)
    assert table.loc["Residuals", "ss"] == pytest.approx(case.values["residual_ss"], rel=1e-10)
    p = table.loc[terms, "p_value"]
    assert (abs(p - expected["p_value"]) < 4 * np.sqrt(p * (1 - p) / 999) + 1e-3).all()


def assert_same_as_asca(responses, formula, table, options, **test):
    model = ak.asca(responses, formula, table, **options)
    expected = ak.permutation_test(model, **test, **DRAWS)
    for given, metric in ((responses, "euclidean"), (pdist(responses), "precomputed")):
        found = ak.permanova(given, formula, table, metric, **options, **test, **DRAWS)
        pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_euclidean_distances_give_the_permutation_test(seed):
    case = random_case(seed)
    responses = random_responses(case.table, seed, 6)
    assert_same_as_asca(responses, case.formula, case.table, case.options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", [subjects, crossed])
def test_every_method_with_random_terms(method, layout):
    formula, table = layout()
    responses = np.random.default_rng(1).normal(size=(len(table), 60))
    assert_same_as_asca(responses, formula, table, {}, method=method)


@pytest.mark.parametrize("formula", ["G * T", "G * T + (1|S)"])
def test_many_samples_whose_residual_weights_stay_unexpanded(formula):
    table = factorial(1, S=160, T=3).drop(index=[2, 4, 20]).reset_index(drop=True)
    table["G"] = table["S"].factorize()[0] % 3
    responses = np.random.default_rng(1).normal(size=(len(table), 500))
    assert_same_as_asca(responses, formula, table, {})
    test = ak.permanova(pdist(responses), formula, table, "precomputed", **DRAWS)
    found, expected = (
        ak.pairwise(fit, "G", **DRAWS).table for fit in (test, ak.asca(responses, formula, table))
    )
    assert_close(found[["distance", "p_value"]], expected[["distance", "p_value"]])


@pytest.mark.parametrize("formula", ["A", "B + A:B"])
def test_pairs_within_many_groups_give_the_draws_of_a_table(formula):
    table = factorial(np.arange(16) % 3 + 8, A=8, B=2).sample(frac=1, random_state=0)
    responses, options = counts(table), {"method": "constrained", **DRAWS}
    expected = ak.permanova(responses, formula, table, **options).null_distribution
    found = ak.permanova(pdist(responses), formula, table, "precomputed", **options)
    for term, null in found.null_distribution.items():
        assert_close(null, expected[term])


def test_blocks_reach_the_test_and_its_pairs():
    table = factorial([4, 5, 8], A=3).assign(day=lambda t: np.arange(len(t)) % 2)
    responses = counts(table)
    assert_same_as_asca(responses, "A", table, {}, blocks="day")
    test = ak.permanova(pdist(responses), "A", table, "precomputed", blocks="day", **DRAWS)
    expected = ak.pairwise(ak.asca(responses, "A", table), "A", blocks="day", **DRAWS)
    # Distances do not show the variables' ties.
    found = ak.pairwise(test, "A", **DRAWS).table.assign(corrections="ties")
    pd.testing.assert_frame_equal(found, expected.table)


def test_pairs_are_permanovas_of_two_groups():
    table = factorial(6, A=3)
    responses = counts(table)
    test = ak.permanova(responses, "A", table, "braycurtis", **DRAWS)
    for row in ak.pairwise(test, "A", rng=0).table.itertuples():
        own = table["A"].isin([row.level_1, row.level_2]).to_numpy()
        alone = ak.permanova(responses[own], "A", table[own], "braycurtis", rng=0)
        assert row.p_value == alone.p_values["A"]
        assert row.distance**2 * 3 == pytest.approx(alone.table.loc["A", "ss"])
    with pytest.raises(ValueError, match="distances have none"):
        ak.pairwise(test, "A", method="lsd")


def test_the_negative_part_reaches_unit_means_and_variances():
    formula, table = subjects()
    design, rng = ak.Design(formula, table), np.random.default_rng(2)
    plus, minus = rng.normal(size=(2, len(table), 40))
    plus = 3 * plus[:, :5] + 4 * rng.normal(size=(12, 5))[design.levels("S")]
    minus = 0.3 * minus + 0.3 * rng.normal(size=(12, 40))[design.levels("S")]
    signed = GramPartition(design.space, plus @ plus.T - minus @ minus.T)
    assert np.linalg.eigvalsh(signed.gram)[0] < -1

    def linear_parts(data):
        means = unit_data(design, data, design.units("S"))
        gram = means.gram(np.eye(means.data.space.rank))
        return np.r_[[*variance_components(design, data).values()], dense(gram).ravel()]

    positive, negative = (linear_parts(InMemory.of(v, design.space)) for v in (plus, minus))
    assert_close(linear_parts(signed), positive - negative)


def test_a_negative_sum_of_squares_is_kept_and_explained():
    test = ak.permanova([9, 1, 1, 1, 1, 9], "g", {"g": list("aabb")}, "precomputed")
    assert test.table.loc["g", "ss"] == pytest.approx(166 / 4 - 81)
    assert test.p_values["g"] == 1
    assert "is negative" in str(pickle.loads(pickle.dumps(test)))


def test_small_case_by_hand():
    distances = [3, 7, 2, 1, 5, 4, 1, 2, 6, 2]
    row = ak.permanova(
        distances, "g", {"g": list("aabcc")}, "precomputed", method="constrained"
    ).table.loc["g"]
    assert row["f"] == pytest.approx(3.584615, abs=1e-6)
    assert row["p_value"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("size", [1e-8, 1, 1e8])
@pytest.mark.parametrize("gap", [30, 1e5])
def test_distant_groups_tie_only_with_their_mirror(size, gap):
    table = factorial(4, A=2)
    responses = size * (counts(table) + gap * (table[["A"]] == "a0").to_numpy())
    test = ak.permanova(responses, "A", table, "cityblock", method="constrained")
    assert test.p_values["A"] == pytest.approx(2 / 70)


def test_every_form_of_distances_gives_the_same_result():
    table = factorial([4, 5, 7], A=3).rename(index="s{}".format)
    responses = pd.DataFrame(counts(table), table.index)
    expected = ak.permanova(responses, "A", table, "braycurtis", **DRAWS).table
    square = squareform(pdist(responses, "braycurtis"))
    labelled = pd.DataFrame(square, table.index, table.index)
    for given, design in [
        (squareform(square), table),
        (square + 1e-10 * np.tri(len(square), k=-1), table),
        (labelled.iloc[:, ::-1], table.iloc[::-1]),
        (np.tril(square), table),
        (np.triu(square), table),
        (labelled.where(np.tri(16, k=-1, dtype=bool)), table.iloc[::-1]),
        (labelled.where(np.tri(16, dtype=bool).T), table),
        (sparse.csr_array(np.triu(square)), table),
    ]:
        found = ak.permanova(given, "A", design, "precomputed", **DRAWS).table
        pd.testing.assert_frame_equal(found, expected, rtol=1e-7)


@pytest.mark.parametrize("padding", [0, np.nan])
def test_a_triangle_may_hold_zeros_and_be_reordered(padding):
    table, order = factorial(4, A=2), [5, 2, 7, 0, 3, 6, 1, 4]
    responses = counts(table)[[0, 0, *range(2, 8)]]
    triangle = np.where(np.tri(8, k=-1), squareform(pdist(responses)), padding)
    given = triangle[np.ix_(order, order)]
    found = ak.permanova(given, "A", table.iloc[order], "precomputed", **DRAWS).table
    assert found.loc["A", "f"] == pytest.approx(ak.asca(responses, "A", table).table.loc["A", "f"])
    np.testing.assert_array_equal(given, triangle[np.ix_(order, order)])


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("test", "options", "copies"),
    [
        (ak.permanova, {}, 4.2),
        (ak.permanova, {"method": "constrained"}, 3.2),
        (ak.anosim, {}, 2.3),
        (ak.dispersion, {}, 1.7),
    ],
)
def test_few_copies_of_the_matrix_are_held(test, options, copies):
    table = factorial(1250, A=2)
    square = squareform(pdist(counts(table), "cityblock"))
    call = partial(test, square, "A", table, "precomputed", n_permutations=9, **options)
    assert peak_bytes(call) < copies * square.nbytes


def test_too_many_samples_are_refused_before_a_matrix_is_formed():
    table = pd.DataFrame({"A": np.arange(20_002) % 2})
    responses = counts(table) + 1

    def refuse_all():
        for test, given, metric in [
            (ak.permanova, responses, "braycurtis"),
            (ak.anosim, responses, "euclidean"),
            (ak.pcoa, np.broadcast_to(1.0, (20_002, 20_002)), "precomputed"),
            (ak.permanova, sparse.csr_array((20_002, 20_002)), "precomputed"),
            (ak.dispersion, np.broadcast_to(1.0, 20_002 * 20_001 // 2), "precomputed"),
        ]:
            with pytest.raises(ValueError, match=r"3\.2 GB.*limit is 20,000 samples"):
                test(given, "A", table, metric)

    assert peak_bytes(refuse_all) < 2e7
    for test in (ak.permanova, ak.dispersion):
        assert len(test(responses, "A", table, preprocess=["sum", "sqrt"], **DRAWS).table)
    assert len(ak.pcoa(responses, "A", table, preprocess=["sum", "sqrt"]).scores) == 20_002


def test_agrees_with_scikit_bio_and_takes_its_matrix():
    peer = pytest.importorskip("skbio.stats.distance")
    table = factorial([4, 5, 7], A=3).rename(index="s{}".format)
    matrix = peer.DistanceMatrix(pdist(counts(table), "braycurtis"), table.index)
    f = ak.permanova(matrix, "A", table.iloc[::-1], **DRAWS).table.loc["A", "f"]
    assert f == pytest.approx(peer.permanova(matrix, table, "A", 0)["test statistic"])
    r = ak.anosim(matrix, "A", table.iloc[::-1], **DRAWS).statistic
    assert r == pytest.approx(peer.anosim(matrix, table, "A", 0)["test statistic"])


def test_preprocessing_comes_before_the_distances():
    table = factorial(4, A=2)
    responses = counts(table)
    hellinger = np.sqrt(responses / responses.sum(axis=1, keepdims=True))
    found = ak.permanova(responses, "A", table, preprocess=["sum", "sqrt"]).table
    assert found.loc["A", "f"] == pytest.approx(ak.asca(hellinger, "A", table).table.loc["A", "f"])


def changed(matrix, place, value):
    matrix = matrix.copy()
    matrix[place] = value
    return matrix


VALUES = counts(range(6))
SQUARE = squareform(pdist(VALUES))
LOWER = np.where(np.tri(6), SQUARE, np.nan)


@pytest.mark.parametrize(
    ("given", "metric", "message"),
    [
        (changed(VALUES, [1, 4], 0), "braycurtis", "all zero: 's1', 's4'"),
        (changed(VALUES, (2, 0), -1), "braycurtis", "negative value.*'s2'"),
        (changed(VALUES, 3, 1), "correlation", "'s0' and 's3' is NaN"),
        (changed(VALUES, (0, 0), np.nan), "euclidean", "missing value"),
        (VALUES, "bray", "braycurtis"),
        (VALUES, "precomputed", "square"),
        (VALUES * 0 + 1, "cityblock", "do not differ"),
        (SQUARE, "euclidean", "metric='precomputed'"),
        (changed(SQUARE, (1, 3), np.nan), "precomputed", "'s1' and 's3' is NaN"),
        (changed(SQUARE, (1, 3), 99), "precomputed", "not symmetric.*'s1' and 's3'"),
        (changed(np.tril(SQUARE), (3, 1), np.nan), "precomputed", "'s1' and 's3' is NaN"),
        (changed(LOWER, (5, 4), np.nan), "precomputed", "'s4' and 's5' is NaN"),
        (changed(SQUARE, (1, 3), 0), "precomputed", "not symmetric.*'s1' and 's3'"),
        (1 - SQUARE, "precomputed", "diagonal"),
        (-SQUARE, "precomputed", "negative"),
        (np.ones(14), "precomputed", "Condensed"),
    ],
)
def test_bad_distances_are_explained(given, metric, message):
    table = factorial(3, A=2).rename(index="s{}".format)
    given = pd.DataFrame(given, table.index) if given.ndim == 2 else given
    with pytest.raises(ValueError, match=message):
        ak.permanova(given, "A", table, metric)
