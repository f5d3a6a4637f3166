"""ANOSIM, the dispersion test and principal coordinates."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.stats import f_oneway, obrientransform, rankdata, ttest_rel

import ascakit as ak
from reference_cases import reference_case, reference_names
from small_models import assert_close, factorial

TABLE = factorial([4, 6, 9], A=3)
COUNTS = np.random.default_rng(0).poisson(2, (len(TABLE), 8)).astype(float)


@pytest.mark.parametrize("name", reference_names("anosim_*"))
def test_anosim_agrees_with_vegan(name):
    case = reference_case(name)
    found = ak.anosim(case.responses, case.formula, case.design, case.options["distance"], rng=0)
    assert found.statistic == pytest.approx(case.values["r"], rel=1e-10)
    assert found.p_value == pytest.approx(case.values["p_value"], abs=0.01)


def test_anosim_enumerates_as_a_plain_loop_does():
    ranks = rankdata(pdist(COUNTS[:8], "cityblock"))

    def clarke(chosen):
        between = pdist(np.isin(np.arange(8), chosen)[:, None] * 1.0) > 0
        return (ranks[between].mean() - ranks[~between].mean()) / (len(ranks) / 2)

    null = np.array([clarke(chosen) for chosen in combinations(range(8), 3)])
    # Tenths bring rounding errors, which must not break the ties.
    found = ak.anosim(0.1 * COUNTS[:8], "my group", {"my group": [1] * 3 + [2] * 5}, "cityblock")
    assert_close(np.sort(found.null_distribution), np.sort(null))
    assert found.p_value == np.mean(null >= null[0] - 1e-12)
    assert "all 56 arrangements" in str(found)


def test_dispersion_of_one_variable_is_obriens_test():
    values = np.random.default_rng(1).normal(size=len(TABLE))
    groups = [values[TABLE["A"] == level] for level in TABLE["A"].unique()]
    found = ak.dispersion(values, "A", TABLE, "cityblock", rng=0)
    assert found.table.loc["A", "f"] == pytest.approx(f_oneway(*obrientransform(*groups))[0])
    assert_close(found.groups["variance"], [group.var(ddof=1) for group in groups])
    assert_close(found.distances, np.concatenate([abs(g - g.mean()) for g in groups]))
    assert "mean_distance" in str(found)


def test_distances_to_centroids_subtract_the_imaginary_axes():
    squares = squareform(pdist(COUNTS, "braycurtis"))[:4, :4] ** 2
    found = ak.dispersion(COUNTS, "A", TABLE, "braycurtis", rng=0).distances[:4]
    assert_close(found**2, squares.mean(axis=1) - squares.mean() / 2)


def test_dispersion_sees_spread_and_not_location_or_group_size():
    rng, first = np.random.default_rng(2), (TABLE[["A"]] == "a0").to_numpy()

    def p_value(values):
        return ak.dispersion(values, "A", TABLE, n_permutations=99, rng=rng).p_value

    shifted = [p_value(rng.normal(size=(19, 300)) + 5 * first) for _ in range(100)]
    assert np.mean(np.array(shifted) <= 0.05) <= 0.11
    assert p_value(rng.normal(size=(19, 300)) * (1 + first)) <= 0.02
    with pytest.raises(ValueError, match="Drop or merge 'a0'"):
        ak.dispersion(COUNTS[2:], "A", TABLE[2:])


def repeated_measures(sizes, visits):
    rows = [
        (group, f"s{group}_{subject}")
        for group, size in enumerate(sizes)
        for subject in range(size)
        for _ in range(visits(subject))
    ]
    table = pd.DataFrame(rows, columns=["group", "id"])
    return table, table["id"].factorize()[0]


@pytest.mark.parametrize("given", [False, True], ids=["table", "distances"])
def test_dispersion_of_subjects_has_the_unbiased_variance(given):
    table, subject = repeated_measures((4, 6), lambda number: 1 + number % 3)
    values = np.random.default_rng(3).normal(size=(len(table), 3))
    data = (pdist(values), "precomputed") if given else (values, "euclidean")
    found = ak.dispersion(data[0], "group + (1|id)", table, data[1], rng=0)
    squares, weights = squareform(pdist(values)) ** 2, 1 / np.bincount(subject)[subject]
    for group, rows in table.groupby("group").indices.items():
        pairs = np.outer(weights, weights) * (subject[:, None] != subject)
        pairs = pairs[np.ix_(rows, rows)]
        expected = np.average(squares[np.ix_(rows, rows)], weights=pairs) / 2
        assert found.groups.loc[group, "variance"] == pytest.approx(expected)
    assert list(found.groups["n_subjects"]) == [4, 6]
    assert found.table.loc["Residuals", "df"] == 8
    assert_close(found.distances, ak.dispersion(values, "group", table).distances)


def test_copies_of_a_subjects_sample_add_nothing_to_its_dispersion():
    table, subject = repeated_measures((5, 7), lambda number: 1 + number % 4)
    values, once = np.random.default_rng(4).normal(size=(12, 6)), table.drop_duplicates()
    plain = ak.dispersion(values, "group", once, "cityblock", rng=0)
    distances = pdist(values[subject], "cityblock")
    found = ak.dispersion(distances, "group + Error(id)", table, "precomputed", rng=0)
    assert found.table.loc["group", "f"] == pytest.approx(plain.table.loc["group", "f"])
    assert found.p_value == plain.p_value


def test_dispersion_within_subjects_is_a_paired_test_of_obriens_values():
    table = pd.DataFrame({"time": [0, 1] * 9, "id": np.arange(18) // 2})
    values = np.random.default_rng(5).normal(size=18)
    found = ak.dispersion(values, "time + (1|id)", table, rng=0)
    paired = ttest_rel(*obrientransform(values[::2], values[1::2]))
    assert found.table.loc["time", "f"] == pytest.approx(paired.statistic**2)


def test_dispersion_of_subjects_holds_its_level():
    rng, (table, subject) = np.random.default_rng(6), repeated_measures((4, 12), lambda _: 4)

    def p_value(ratio):
        values = rng.normal(size=(16, 100))[subject] + rng.normal(size=(64, 100))
        values[:16] *= ratio
        return ak.dispersion(values, "group + (1|id)", table, n_permutations=99, rng=rng).p_value

    assert np.mean([p_value(1) <= 0.05 for _ in range(100)]) <= 0.11
    assert p_value(1.5) <= 0.02


def test_euclidean_coordinates_are_principal_components():
    from_table = ak.pcoa(COUNTS, "A", TABLE)
    left, singular, right = np.linalg.svd(COUNTS - COUNTS.mean(axis=0), full_matrices=False)
    assert_close(abs(from_table.loadings), abs(right.T))
    for found in (from_table, ak.pcoa(pdist(COUNTS), metric="precomputed")):
        assert_close(abs(found.scores), abs(left * singular))
        assert_close(found.explained_variance_ratio, singular**2 / (singular**2).sum())


def test_negative_eigenvalues_are_reported_and_have_no_axis():
    found = ak.pcoa(COUNTS, "A", TABLE, "braycurtis")
    assert found.eigenvalues.sum() == pytest.approx((pdist(COUNTS, "braycurtis") ** 2).sum() / 19)
    assert_close((found.scores**2).sum(), found.eigenvalues[found.eigenvalues > 0])
    assert "not Euclidean" in str(found)
    assert ak.pcoa(COUNTS, metric="braycurtis", n_components=2).scores.shape == (19, 2)
