"""The robust test against its definition, written with plain n x n matrices."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.resampling import heavy_pairs, tiles
from ascakit.inference.resampling.draws import Signs
from ascakit.inference.resampling.rows import Rows, UnitRows
from ascakit.inference.resampling.terms import plan_tests

DRAWS = 20


def unbalanced(counts, a=2, b=3):
    cells = ak.datasets.factorial({"A": a, "B": b})
    table = cells.loc[cells.index.repeat(counts)].reset_index(drop=True)
    return table.assign(x=np.random.default_rng(5).uniform(size=len(table)))


def hollow(matrix, reduced, same_cluster):
    """Project on the matrices R X R whose entries within clusters are zero."""
    first, second = np.nonzero(same_cluster)
    system = reduced[np.ix_(first, first)] * reduced[np.ix_(second, second)]
    blocks = np.zeros_like(matrix)
    blocks[first, second] = np.linalg.lstsq(system, matrix[first, second], rcond=1e-10)[0]
    return matrix - reduced @ blocks @ reduced


def projectors(model, term):
    space = model.design.space
    own = space.row_basis @ space.hypotheses[term]
    own = own @ own.T
    return own, own + np.eye(len(own)) - space.row_basis @ space.row_basis.T


def run(model, term):
    test = ak.permutation_test(model, method="robust", n_permutations=DRAWS, rng=3)
    unit = model.table.loc[term, "df"] * model.table.loc["Residuals", "ms"]
    return unit * test.details.loc[term, "observed"], unit * test.null_distribution[term]


def signs(n_rows):
    return next(Signs(n_rows, 0, DRAWS, 3).batches(DRAWS))[0]


def flipped(numbers, error_df):
    flips = signs(len(numbers))
    return np.sqrt(1 + 1 / error_df) * ((flips @ numbers) * flips).sum(axis=1)


def by_definition(model, values, term, *, exact_shares=True):
    """Return the statistic, its null draws, and how many pairs of samples were heavy."""
    own, reduced = projectors(model, term)
    same, kept = np.eye(len(own), dtype=bool), reduced.diagonal()
    form, gram = hollow(own, reduced, same), reduced @ values @ values.T @ reduced
    shares = np.outer(kept, kept)
    shares = np.maximum(shares - exact_shares * reduced**2, shares / 4)
    products = hollow(gram, reduced, same) / np.sqrt(shares)
    noise = np.outer(gram.diagonal() / kept, gram.diagonal() / kept) * ~same
    cosine = np.sqrt(np.sum(products**2) / noise.sum())
    predicted, by_sign = cosine * np.sqrt(noise) * np.sign(products), min(cosine, 1)
    heavy, error_df = form**2 > 0.01 * np.sum(form**2), model.table.loc["Residuals", "df"]
    null = flipped(form * np.where(heavy, np.sqrt(by_sign) * predicted, products), error_df)
    radius, angle = next(Signs(len(own), 2, DRAWS, 3).batches(DRAWS))[1].T
    normal = np.sqrt(-2 * np.log(1 - radius)) * np.cos(2 * np.pi * angle)
    variance = 2 * (1 - by_sign) * np.sum((form * predicted)[heavy] ** 2)
    null += np.sqrt((1 + 1 / error_df) * variance) * normal
    return np.trace(values.T @ form @ values), null, heavy.sum()


def assert_same(found, expected):
    assert found[0] == pytest.approx(expected[0], rel=1e-7)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-7 * np.abs(expected[1]).max())


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_TILE_ROWS", 11)
    monkeypatch.setattr(tiles, "_CLUSTERED_TILE_ROWS", 5)


@pytest.mark.parametrize(
    ("formula", "counts", "n_variables", "exact_shares"),
    [
        ("A * B", [20, 24, 30, 22, 25, 28], 200, True),
        ("A * B", [20, 24, 30, 22, 25, 28], 3, True),
        ("A * B", [50, 64, 70, 52, 55, 68], 3, True),
        ("A * B + x", [60, 64, 70, 62, 65, 68], 2, False),
    ],
    ids=["wide", "narrow", "sums by cell", "sums by column"],
)
@pytest.mark.parametrize("ss_type", [2, 3])
def test_independent_samples(formula, counts, n_variables, exact_shares, ss_type):
    table = unbalanced(counts)
    values = np.random.default_rng(0).normal(size=(len(table), n_variables))
    model = ak.asca(values, formula, table, ss_type=ss_type)
    for term in ["A", "A:B"]:
        expected = by_definition(model, values, term, exact_shares=exact_shares)
        assert_same(run(model, term), expected)


@pytest.mark.parametrize("n_variables", [4, 100])
@pytest.mark.parametrize("most_thin_df", [0, 64])
@pytest.mark.usefixtures("small_tiles")
def test_heavy_pairs_in_many_tiles(n_variables, most_thin_df, monkeypatch):
    monkeypatch.setattr(tiles, "_MOST_THIN_DF", most_thin_df)
    table = unbalanced([10, 14, 12, 9, 15, 11])
    table.loc[[2, 5, 30, 69], "x"] = [3, -2, 2.5, 3.5]
    values = np.random.default_rng(0).normal(size=(len(table), n_variables))
    model = ak.asca(values, "A * B + x", table)
    assert by_definition(model, values, "x")[2] >= 12
    for term in ["B", "x"]:
        assert_same(run(model, term), by_definition(model, values, term))


@pytest.mark.parametrize(
    ("formula", "exact_shares"), [("A", True), ("A + x", False)], ids=["by cell", "by column"]
)
def test_a_rare_group_among_many_samples(formula, exact_shares):
    table = unbalanced([3, 500], a=2, b=1)
    values = np.random.default_rng(0).normal(size=(503, 6))
    model = ak.asca(values, formula, table)
    observed, null, n_heavy = by_definition(model, values, "A", exact_shares=exact_shares)
    found = run(model, "A")
    assert n_heavy == 6
    assert found[0] == pytest.approx(observed, rel=1e-7)
    # The typical product is taken without hollowing, which moves it by about one part in n.
    np.testing.assert_allclose(found[1], null, atol=2 / 503 * np.abs(null).max())
    values[:3] += 3
    shuffled = table.sample(frac=1, random_state=0)
    model = ak.asca(values[shuffled.index], formula, shuffled)
    assert ak.permutation_test(model, n_permutations=999, rng=0).p_values["A"] == 0.001


def test_the_term_of_many_subjects():
    table = ak.datasets.factorial({"subject": 160, "time": 3})
    values = np.random.default_rng(0).normal(size=(len(table), 5))
    model = ak.asca(values, "time + (1|subject)", table)
    assert_same(run(model, "subject"), by_definition(model, values, "subject"))


@pytest.mark.usefixtures("small_tiles")
def test_subjects_with_dropout_and_a_single_visit():
    table = ak.datasets.factorial({"subject": 16, "time": 4})
    table["group"] = np.repeat(["a", "b"], [24, 40])
    table = table.drop([3, 6, 7, 29, 30, 31, 63])
    values = np.random.default_rng(0).normal(size=(len(table), 5))
    model = ak.asca(values, "group * time + (1|subject)", table)
    subject = pd.factorize(table["subject"])[0]
    same, members = subject[:, None] == subject, np.eye(16)[subject]
    members = members[:, members.sum(axis=0) > 1]
    sizes = members.sum(axis=0) - 1
    for term in ["time", "group:time"]:
        own, reduced = projectors(model, term)
        form = hollow(own, reduced, same)
        assert np.abs(form[same]).max() < 1e-9
        products = hollow(reduced @ values @ values.T @ reduced, reduced, same)
        kept = reduced.diagonal() @ members / sizes
        overlap = members.T @ (reduced * ~same) ** 2 @ members / np.sqrt(np.outer(sizes, sizes))
        numbers = members.T @ (form * products) @ members / np.sqrt(np.outer(kept, kept) - overlap)
        null = flipped(numbers, model.table.loc["Residuals", "df"] / sizes.mean())
        assert_same(run(model, term), (np.trace(values.T @ form @ values), null))
    scheme = ak.permutation_test(model, n_permutations=9).details.loc["time", "scheme"]
    assert "whole levels of subject" in scheme


@pytest.mark.parametrize("n_subjects", [14, 60])
def test_rounding_decides_nothing_where_a_subjects_slope_leaves_little(n_subjects):
    rng = np.random.default_rng(1)
    visits = rng.choice([2, 3, 4, 4], n_subjects)
    table = pd.DataFrame([(f"s{s}", f"t{t}") for s, n in enumerate(visits) for t in range(n)])
    table = table.set_axis(["S", "B"], axis=1).assign(x=rng.normal(size=len(table)))
    # The slope fits all but a millionth of this subject's third sample.
    table.loc[table["S"] == f"s{np.argmax(visits == 3)}", "x"] = [0, 0.001, 1]
    values = rng.normal(size=(len(table), 4))
    first, second = (
        ak.permutation_test(
            ak.asca(factor * values, "B + x + (1|S) + S:x", table), n_permutations=DRAWS, rng=0
        )
        for factor in (1, 7)
    )
    for term, null in first.null_distribution.items():
        np.testing.assert_allclose(second.null_distribution[term], null, atol=1e-5)


@pytest.mark.parametrize("ridge", [0, 0.01])
def test_solving_by_cell_equals_solving_by_row(ridge):
    design = ak.Design("A * B", unbalanced([2, 5, 3, 9, 2, 4]))
    by_cell = UnitRows(plan_tests(design, "robust", "A")[0].hypothesis)
    by_row = Rows(by_cell.selection, by_cell.cluster, by_cell.term, by_cell.nuisance)
    noise = np.random.default_rng(0).uniform(size=25)
    np.testing.assert_allclose(by_cell.reach(noise), blocks := by_row.reach(noise))
    np.testing.assert_allclose(*(rows.solve(blocks, ridge=ridge) for rows in (by_cell, by_row)))


@pytest.mark.parametrize("seed", range(4))
def test_dropout_that_leaves_one_subject_in_a_cell(seed):
    visits = [(g, f"{g}{last}", t) for g in "abc" for last in (4, 3, 2) for t in range(last)]
    table = pd.DataFrame(visits, columns=["group", "subject", "time"])
    values = np.random.default_rng(seed).normal(size=(len(table), 200))
    moved = values + 3.0 * (table["time"] == 0).to_numpy()[:, None]
    first, second = (
        ak.permutation_test(
            ak.asca(data, "group * time + (1|subject)", table), terms="group", rng=0
        ).details.loc["group", "observed"]
        for data in (values, moved)
    )
    assert first == pytest.approx(second, rel=1e-8)


def test_in_a_balanced_design_the_statistic_rises_with_f():
    data = ak.datasets.simulate("A * B", {"A": 3, "B": 2}, replicates=4, rng=0)
    model = ak.asca(data.responses, "A * B", data.design)
    test = ak.permutation_test(model, method="robust", n_permutations=9)
    terms = model.table[:3]
    expected = (terms["f"] - 1) * 18 / (18 + terms["df"])
    np.testing.assert_allclose(test.details["observed"], expected)
    assert set(test.details["statistic"]) == {"cross-products"}
    assert "its own statistic" in repr(test)


def test_a_large_effect_is_found_beside_cells_of_one_sample():
    table = unbalanced([1, 4, 4, 1, 4, 4], a=3, b=2)
    data = ak.datasets.simulate("A * B", table, effects={"A": 1}, rng=0)
    test = ak.permutation_test(ak.asca(data.responses, "A * B", table), n_permutations=999, rng=0)
    assert test.table.loc["A", ["method", "p_value"]].tolist() == ["robust", 0.001]
    assert "the noise of 2 with no replicate" in test.details.loc["A", "scheme"]


def test_too_few_degrees_of_freedom_are_refused():
    table = unbalanced([2, 2, 2, 2, 2, 3])
    model = ak.asca(np.random.default_rng(0).normal(size=(13, 4)), "A * B", table)
    with pytest.raises(ValueError, match="8 error degrees of freedom"):
        ak.permutation_test(model, method="robust")
    test = ak.permutation_test(model, n_permutations=9)
    assert set(test.table["method"][:3]) == {"marginalized"}
    assert "too few replicates to allow for unequal noise" in repr(test)


@pytest.mark.parametrize("method", ["robust", "rotation"])
def test_blocks_are_fitted_as_if_they_were_in_the_formula(method):
    table = unbalanced([5, 7, 4, 6, 8, 5])
    values = ak.datasets.simulate("A + B", table, effects={"B": 5}, rng=0).responses
    options = {"method": method, "terms": "A", "n_permutations": 99, "rng": 0}
    blocked = ak.permutation_test(ak.asca(values, "A", table), blocks="B", **options)
    fitted = ak.permutation_test(ak.asca(values, "A + B", table), **options)
    np.testing.assert_allclose(blocked.null_distribution["A"], fitted.null_distribution["A"])
    assert blocked.p_values == fitted.p_values
    assert "adjusted for B" in blocked.details.loc["A", "scheme"]


def test_tall_data_form_no_square_matrix():
    table = unbalanced([3000, 4000, 2000, 3500, 4500, 3000])
    model = ak.asca(np.random.default_rng(0).normal(size=(20_000, 5)), "A * B", table)
    tracemalloc.start()
    test = ak.permutation_test(model, n_permutations=99, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(test.table["method"][:3]) == {"robust"}
    assert peak < 20_000**2 / 4


@pytest.mark.parametrize(
    ("formula", "counts", "expected"),
    [
        ("A", [4] * 6, ["constrained"]),
        ("A + B", [4] * 6, ["constrained"] * 2),
        ("A * B", [4] * 6, ["robust"] * 3),
        ("A + B", [4, 5, 3, 4, 4, 6], ["robust"] * 2),
        ("A + x", [4] * 6, ["robust"] * 2),
        ("A * B", [2] * 6, ["marginalized"] * 3),
    ],
)
def test_auto_chooses_from_the_design(formula, counts, expected):
    design = ak.Design(formula, unbalanced(counts))
    assert [scheme.method for scheme in plan_tests(design, "auto")] == expected


@pytest.mark.parametrize(("sizes", "n_variables"), [([2, 30], 20), ([3, 400], 3), ([3, 400], 1)])
def test_a_huge_effect_in_a_tiny_group_does_not_pass_for_noise(sizes, n_variables):
    table = unbalanced(sizes, a=2, b=1)
    values = np.random.default_rng(0).normal(size=(len(table), n_variables))
    values[: sizes[0]] += 100
    test = ak.permutation_test(ak.asca(values, "A", table), n_permutations=999, rng=0)
    assert test.p_values["A"] == 0.001


def test_one_level_among_many_is_found():
    table = ak.datasets.factorial({"A": 30, "B": 2}, 2)
    values = np.random.default_rng(0).normal(size=(120, 20))
    values[table["A"] == "A1"] += 3
    test = ak.permutation_test(ak.asca(values, "A * B", table), n_permutations=999, rng=0)
    assert test.table.loc["A", ["method", "p_value"]].tolist() == ["robust", 0.001]


def test_a_small_group_with_a_direction_of_its_own_keeps_its_products(monkeypatch):
    table, rng = unbalanced([6, 30], a=2, b=1), np.random.default_rng(0)
    values = rng.normal(size=(36, 100))
    values[:6] += np.array([[-1.5, 1, 0.3, -0.4, 1.2, -1]]).T
    model = ak.asca(values, "A", table)
    found, (_, steadied, n_heavy) = run(model, "A"), by_definition(model, values, "A")
    assert n_heavy == 30
    assert found[1].std() > 1.5 * steadied.std()
    monkeypatch.setattr(heavy_pairs, "_HEAVY", 1)
    assert_same(found, run(model, "A"))


def visits(n_subjects, n_visits, lost, seed=1):
    rng = np.random.default_rng(seed)
    subject, visit = np.divmod(np.arange(n_subjects * n_visits), n_visits)
    table = pd.DataFrame({"S": subject, "G": subject % 2, "T": visit}).astype(str)
    return table.assign(x=rng.normal(size=len(table)))[rng.random(len(table)) >= lost]


@pytest.mark.parametrize(("formula", "lost"), [("G * T + S", 0.1), ("G + x + S", 0)])
def test_an_effect_between_fixed_pairs_is_not_left_to_rounding(formula, lost):
    table = visits(30, 2, lost)
    responses = np.random.default_rng(0).normal(size=(len(table), 5))
    responses[table["G"] == "1"] += 1
    model = ak.asca(responses, formula, table, fixed=["S"])
    test = ak.permutation_test(model, terms=["G"], n_permutations=99, rng=0)
    assert test.table.loc["G", "p_value"] == 0.01
    assert test.null_distribution["G"].std() > 0.1
    with pytest.raises(ValueError, match="unequal noise cannot mimic"):
        ak.permutation_test(model, method="robust", terms=["G"])


def test_noise_that_the_design_hardly_determines_does_not_stop_the_test():
    table = visits(160, 2, 0.1)
    responses = np.random.default_rng(0).normal(size=(len(table), 5)) + 20 * table[["x"]].to_numpy()
    model = ak.asca(responses, "x + S:x", table)
    test = ak.permutation_test(model, terms=["x"], n_permutations=99, rng=0)
    assert test.table.loc["x", "method"] == "robust"
    assert test.table.loc["x", "p_value"] == 0.01


@pytest.mark.parametrize("sizes", [[3, 12], [5, 400]])
@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_heavy_pairs_do_not_depend_on_the_unit(sizes, unit):
    table = unbalanced(sizes, a=2, b=1)
    values = np.random.default_rng(0).normal(size=(len(table), 6))
    plain, scaled = (
        ak.permutation_test(ak.asca(y, "A", table), n_permutations=DRAWS, rng=0)
        for y in (values, unit * values)
    )
    np.testing.assert_allclose(scaled.null_distribution["A"], plain.null_distribution["A"], 1e-9)
