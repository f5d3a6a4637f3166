"""The robust test's sign flips against their definition, by every route."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.resampling.draws import Signs
from ascakit.inference.resampling.robust import column_sums, sign_flips, signed_sums, tiles
from ascakit.inference.resampling.robust.rows import Rows
from ascakit.inference.resampling.robust.unit_rows import UnitRows
from ascakit.inference.resampling.terms import plan_tests
from robust_by_definition import projectors, unbalanced, without_blocks

DRAWS = 20


def run(model, term, draws=DRAWS):
    test = ak.permutation_test(model, method="robust", terms=term, n_permutations=draws, rng=3)
    assert "flipped" in test.details.loc[term, "scheme"]
    unit = model.table.loc[term, "df"] * model.table.loc["Residuals", "ms"]
    return unit * test.details.loc[term, "observed"], unit * test.null_distribution[term]


def by_definition(model, values, term, subject=None, damping=1):
    """Return T and its draws."""
    H, R = projectors(model, term)
    cluster = np.arange(len(H)) if subject is None else subject
    same, members = cluster[:, None] == cluster, np.eye(cluster.max() + 1)[cluster]
    sizes = members.sum(axis=0) - (subject is not None)
    members, sizes = members[:, sizes > 0], sizes[sizes > 0]
    A, flipped = without_blocks(H, R, R, same)[0], (R - (1 - damping) * H) @ values
    W, r_diagonal = (
        without_blocks(flipped @ flipped.T, R, R, same)[0],
        R.diagonal() @ members / sizes,
    )
    numbers = members.T @ (A * W) @ members / np.sqrt(np.outer(r_diagonal, r_diagonal))
    shortfall = (
        3 * ((H * same) ** 2).sum(axis=0) @ members @ ((1 - r_diagonal) / r_diagonal**3) / H.trace()
    )
    signs = next(Signs(len(numbers), DRAWS, 3).batches(DRAWS))
    return np.trace(values.T @ A @ values), ((signs @ numbers) * signs).sum(1) / (
        1 - shortfall
    ) ** 0.5


def assert_same(found, expected):
    assert found[0] == pytest.approx(expected[0], rel=1e-7)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-7 * np.abs(expected[1]).max())


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_TILE_ROWS", 11)
    monkeypatch.setattr(tiles, "_CLUSTERED_TILE_ROWS", 5)


ROUTES = pytest.mark.parametrize(
    ("formula", "counts", "n_variables", "route"),
    [
        ("A * B", [20, 24, 30, 22, 25, 28], 200, "tile_kernel"),
        ("A * B", [20, 24, 30, 22, 25, 28], 3, "tile_kernel"),
        ("A * B", [50, 64, 70, 52, 55, 68], 3, "cell_kernel"),
        ("A * B + x", [60, 64, 70, 62, 65, 68], 2, "column_kernel"),
    ],
)


@pytest.fixture
def only_route(route, monkeypatch):
    for other in {"tile_kernel", "cell_kernel", "column_kernel"} - {route}:
        monkeypatch.delattr(sign_flips, other)


@ROUTES
@pytest.mark.usefixtures("only_route")
@pytest.mark.parametrize("ss_type", [2, 3])
def test_independent_samples(formula, counts, n_variables, ss_type):
    table = unbalanced(counts)
    values = np.random.default_rng(0).normal(size=(len(table), n_variables))
    model = ak.asca(values, formula, table, ss_type=ss_type)
    for term in ["A", "A:B"]:
        assert_same(run(model, term), by_definition(model, values, term))


@ROUTES
@pytest.mark.usefixtures("only_route")
def test_a_huge_effect_is_flipped_only_as_far_as_errors_could_give_it(formula, counts, n_variables):
    from scipy import stats

    table = unbalanced(counts)
    values = np.random.default_rng(0).normal(size=(len(table), n_variables))
    values += 5.0 * (table[["A"]] == "A1").to_numpy()
    model = ak.asca(values, formula, table)
    H, R = projectors(model, "A")
    robust = H.diagonal() / (R - H).diagonal() @ np.square((R - H) @ values).sum(axis=1)
    largest_ss = max(robust, model.table.loc["Residuals", "ms"]) * stats.f.isf(
        1e-6, 1, 1 / H.max() - 1
    )
    damping = np.sqrt(largest_ss / model.table.loc["A", "ss"])
    assert damping < 0.5
    assert_same(run(model, "A"), by_definition(model, values, "A", damping=damping))


@pytest.mark.parametrize("most_terms", [2, 8])
@pytest.mark.parametrize("route", ["column_kernel"])
@pytest.mark.usefixtures("only_route")
def test_terms_that_share_a_pass_over_rows_sorted_by_their_signs(most_terms, monkeypatch):
    monkeypatch.setattr(column_sums, "terms_and_draws_per_pass", lambda *_: (most_terms, 13))
    monkeypatch.setattr(column_sums, "_LONGEST_RUN", 50)
    monkeypatch.setattr(signed_sums, "_LEAST_ROWS_PER_PATTERN", 5)
    monkeypatch.setattr(signed_sums, "_LEAST_STEPS_PER_PATTERN", 1)
    table = unbalanced([60, 64, 70, 62, 65, 68])
    values = np.random.default_rng(0).normal(size=(len(table), 2))
    model = ak.asca(values, "A * B + x", table)
    test = ak.permutation_test(model, n_permutations=DRAWS, rng=3)
    for term in ["A", "B", "A:B", "x"]:
        unit = model.table.loc[term, "df"] * model.table.loc["Residuals", "ms"]
        found = unit * test.details.loc[term, "observed"], unit * test.null_distribution[term]
        assert_same(found, by_definition(model, values, term))


@pytest.mark.parametrize(("n_rows", "n_draws"), [(1, 1), (300, 200), (130, 7), (1100, 13)])
@pytest.mark.parametrize("width", [1, 400])
def test_signed_products_by_every_route(n_rows, n_draws, width):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], size=(n_rows, n_draws))
    signs[:, 1:2] = signs[:, :1]  # so that half of the patterns have no row
    weights, values = rng.normal(size=(n_rows, 6)), rng.normal(size=(n_rows, width))
    rows = rng.permutation(n_rows)
    expected = [weights.T @ (column[:, None] * values[rows]) for column in signs.T]
    for table in (values, rows), (np.asfortranarray(values), rows), (values[rows],):
        found = signed_sums.signed_products(signs, weights, *table)
        np.testing.assert_allclose(found.swapaxes(0, 1), expected, atol=1e-10)


def test_no_effect_is_too_concentrated_to_reach_the_floor(monkeypatch):
    table = unbalanced([8, 8, 200], a=3, b=1)
    values = np.random.default_rng(0).normal(size=(216, 5))
    values += 1e3 * np.repeat([1, -1, 0], [8, 8, 200])[:, None]
    model = ak.asca(values, "A", table)
    observed, null = run(model, "A", 200_000)
    assert observed > null.max()
    monkeypatch.setattr(sign_flips, "_plausible_share", lambda *_: 1.0)
    observed, null = run(model, "A", 200_000)
    assert observed < null.max()


def test_the_flips_have_the_variance_that_normal_theory_gives(monkeypatch):
    design, rng = ak.Design("A * B", unbalanced([4] * 12, a=4)), np.random.default_rng(0)
    models = [ak.asca(rng.normal(size=(48, 50)), design) for _ in range(150)]
    H, R = projectors(models[0], "A")
    expected = 2 * 50 * np.sum(without_blocks(H, R, R, np.eye(48, dtype=bool))[0] ** 2)

    def variance():
        return np.mean([np.mean(run(model, "A", 999)[1] ** 2) for model in models])

    assert variance() == pytest.approx(expected, rel=0.03)
    monkeypatch.setattr(sign_flips, "variance_shortfall", lambda _: 0.0)
    assert variance() < 0.97 * expected


@pytest.mark.parametrize("n_variables", [4, 100])
@pytest.mark.parametrize("most_thin_df", [0, 64])
@pytest.mark.usefixtures("small_tiles")
def test_many_tiles(n_variables, most_thin_df, monkeypatch):
    monkeypatch.setattr(tiles, "_MOST_THIN_DF", most_thin_df)
    table = unbalanced([10, 14, 12, 9, 15, 11])
    values = np.random.default_rng(0).normal(size=(len(table), n_variables))
    model = ak.asca(values, "A * B + x", table)
    for term in ["B", "x"]:
        assert_same(run(model, term), by_definition(model, values, term))


def test_a_term_adjusted_for_many_batches():
    table = ak.datasets.factorial({"batch": 160, "A": 3}, 2)
    values = np.random.default_rng(0).normal(size=(len(table), 5))
    model = ak.asca(values, "A + batch", table)
    assert_same(run(model, "A"), by_definition(model, values, "A"))


@pytest.mark.parametrize("ss_type", [2, 3])
def test_a_saturated_model_of_many_small_cells(ss_type):
    table = ak.datasets.factorial({"A": 2, "B": 5, "D": 4, "E": 4}, 3).drop(index=[0, 7, 200])
    values = np.random.default_rng(0).normal(size=(len(table), 5))
    model = ak.asca(values, "A * B * D * E", table, ss_type=ss_type)
    for term in ["A", "A:B"]:
        assert plan_tests(model.design, "robust", term)[0].form.rows.wide_nuisance_projector()
        assert_same(run(model, term), by_definition(model, values, term))


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("n_visits", [2, 4])
def test_subjects_with_dropout_and_a_single_visit(n_visits):
    table = ak.datasets.factorial({"subject": 40, "time": n_visits})
    table["group"] = np.repeat(["a", "b"], [18 * n_visits, 22 * n_visits])
    table = table.drop([3, 6, 7, 29, 30, 31, 63])
    values = np.random.default_rng(0).normal(size=(len(table), 5))
    model = ak.asca(values, "group * time + (1|subject)", table)
    for term in ["time", "group:time"]:
        expected = by_definition(model, values, term, pd.factorize(table["subject"])[0])
        assert_same(run(model, term), expected)
    scheme = ak.permutation_test(model, n_permutations=9).details.loc["time", "scheme"]
    assert "whole levels of subject" in scheme


@pytest.mark.parametrize("ridge", [0, 0.01])
def test_solving_by_cell_equals_solving_by_row(ridge):
    design = ak.Design("A * B", unbalanced([2, 5, 3, 9, 2, 4]))
    by_cell = UnitRows(plan_tests(design, "robust", "A")[0].hypothesis)
    by_row = Rows(
        by_cell.selection, by_cell.cluster, by_cell.term, by_cell.nuisance, by_cell.subject
    )
    variances = np.random.default_rng(0).uniform(size=25)
    np.testing.assert_allclose(by_cell.sandwich(variances), blocks := by_row.sandwich(variances))
    np.testing.assert_allclose(*(rows.solve(blocks, ridge=ridge) for rows in (by_cell, by_row)))


def test_in_a_balanced_design_the_statistic_rises_with_f():
    data = ak.datasets.simulate("A * B", {"A": 3, "B": 2}, replicates=8, rng=0)
    model = ak.asca(data.responses, "A * B", data.design)
    test = ak.permutation_test(model, method="robust", n_permutations=9)
    terms = model.table[:3]
    expected = (terms["f"] - 1) * 42 / (42 + terms["df"])
    np.testing.assert_allclose(test.details["observed"], expected)
    assert set(test.details["statistic"]) == {"cross-products"}
    assert "not based on f" in repr(test)


def test_tall_data_form_no_square_matrix():
    table = unbalanced([3000, 4000, 2000, 3500, 4500, 3000])
    model = ak.asca(np.random.default_rng(0).normal(size=(20_000, 5)), "A * B", table)
    tracemalloc.start()
    test = ak.permutation_test(model, n_permutations=99, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(test.table["method"][:3]) == {"robust"}
    assert peak < 20_000**2 / 4
