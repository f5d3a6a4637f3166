"""What empty cells and missing values leave estimable, against a plain null-space check."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy.linalg import null_space

import ascakit as ak
from ascakit.datasets import factorial

FORMULAS = ["A * B + C", "A * B * C", "(A + B + C)**2", "A + B + C", "A * B + B * C + x"]
GRID = factorial({"A": 3, "B": 3, "C": 2}).astype(str)


def indicators(table, terms):
    """Return the overparameterised model matrix, with a column for every cell of the full grid."""
    columns = [np.ones((len(table), 1))]
    for term in terms.values():
        if term.covariates:
            columns.append(table[["x"]].to_numpy())
        else:
            cells = GRID[list(term.factors)].drop_duplicates().to_numpy()
            columns.append((table[list(term.factors)].to_numpy()[:, None] == cells).all(axis=2))
    return np.hstack(columns).astype(float)


def least_squares(functions, matrix, column):
    """Estimate rows of functions on the observed rows, with NaN outside the row space."""
    seen = ~np.isnan(column)
    values = functions @ np.linalg.lstsq(matrix[seen], column[seen], rcond=1e-10)[0]
    outside = np.abs(functions @ null_space(matrix[seen], rcond=1e-10)).max(axis=1, initial=0)
    return np.where(outside < 1e-8, values, np.nan)


def random_model(seed):
    """Empty some cells of the grid, and of each variable but the first."""
    rng = np.random.default_rng(seed)
    while True:
        kept = rng.random(len(GRID)) > rng.choice([0.1, 0.3, 0.5])
        table = GRID.loc[GRID.index.repeat(kept * rng.integers(2, 4, len(GRID)))]
        cell, table = table.index.to_numpy(), table.reset_index(drop=True)
        table["x"] = rng.normal(size=len(table))
        values = rng.normal(5, 1, (len(table), 4))
        values[:, 1:][(rng.random((len(GRID), 3)) < 0.15)[cell]] = np.nan
        values[:, 1:][rng.random((len(table), 3)) < 0.1] = np.nan
        formula = FORMULAS[seed % len(FORMULAS)]
        options = {"ss_type": 2, "missing": "impute", "covariates": ["x"] * ("x" in formula)}
        try:
            model = ak.asca(values, formula, table, **options)
        except ValueError:  # a term is left with no degrees of freedom
            continue
        whole = (table[list(GRID)].nunique() == GRID.nunique()).all()
        if whole and not any(term.nested for term in model.design.terms.values()):
            return model, table, values


@pytest.mark.parametrize("seed", range(40))
def test_means_and_pairs_agree_with_the_null_space_of_the_model_matrix(seed):
    model, table, values = random_model(seed)
    terms, tests = model.design.terms, ak.anova(model)
    matrix = indicators(table, terms)
    grid = pd.DataFrame(indicators(GRID.assign(x=table["x"].mean()), terms))
    for name in [name for name in terms if name in ("A", "B", "A:B")]:
        means = model.marginal_means(name)
        rows = grid.groupby([GRID[f] for f in terms[name].factors]).mean().loc[means.index]
        rows = rows.to_numpy()
        expected = np.column_stack([least_squares(rows, matrix, y) for y in values.T])
        np.testing.assert_allclose(means, expected, atol=1e-8)
        np.testing.assert_allclose(ak.mean_intervals(model, name, 2)["mean"], expected[:, 2])

        pairs = np.array([first - second for first, second in combinations(rows, 2)])
        expected = np.column_stack([least_squares(pairs, matrix, y) for y in values.T])
        found = ak.pairwise(model, name, method="lsd", variable=1).table
        np.testing.assert_allclose(found["difference"], expected[:, 1], atol=1e-8)
        first_two = np.r_[1, -1, np.zeros(len(rows) - 2)]
        np.testing.assert_allclose(tests.contrast(name, first_two)["estimate"], expected[0])
        if name == "A":
            found = ak.pairwise(model, name, n_permutations=19, rng=0).table
            distance = np.sqrt(pd.DataFrame(expected**2).sum(axis=1, min_count=1))
            np.testing.assert_allclose(found["distance"], distance)
            assert found["p_value"][distance.isna()].isna().all()


def with_control():
    cells = [(p, t) for p in "ABCD" for t in ("early", "mid", "late")] + [("control", "untimed")]
    table = pd.DataFrame(cells * 3, columns=["product", "timing"])
    noise = np.random.default_rng(0).normal(0, 0.5, (39, 4))
    return noise + 10 * (table[["product"]] != "control").to_numpy(), table


def with_baseline():
    """T0 has only controls, and equals T1."""
    cells = [("T0", "control")] + [(f"T{t}", g) for t in (1, 2, 3) for g in ("control", "treated")]
    table = pd.DataFrame(cells * 8, columns=["time", "group"])
    table["subject"] = table["group"] + (table.index // 7).astype(str)
    shift = np.tile([0, 0, 0, 0, 4, 0, 8], 8)[:, None]
    return np.random.default_rng(0).normal(0, 0.5, (56, 4)) + shift, table


def advised(values, formula, table):
    """Return the spelling that the error shows."""
    with pytest.raises(ValueError, match="empty cell") as error:
        ak.asca(values, formula, table)
    return str(error.value).split('"')[1], str(error.value)


def test_the_error_spells_out_a_factorial_with_a_control():
    values, table = with_control()
    formula, message = advised(values, "product * timing", table)
    assert "fixed=['product', 'timing']" in message
    model = ak.asca(values, formula, table, fixed=["product", "timing"])
    means = model.marginal_means("product")
    expected = pd.DataFrame(values).groupby(table["product"]).mean()
    np.testing.assert_allclose(means, expected.loc[means.index])
    factorial_part = table["product"] != "control"
    alone = ak.asca(values[factorial_part], "product * timing", table[factorial_part])
    for term in alone.design.terms:
        assert model.ss[term] == pytest.approx(alone.ss[term])


def test_the_error_spells_out_a_baseline_of_controls():
    values, table = with_baseline()
    formula, _ = advised(values, "time * group", table)
    assert formula == "time + time:group"
    cells = pd.DataFrame(values).groupby([table["time"], table["group"]]).mean()
    means = ak.asca(values, formula, table).marginal_means("time")
    np.testing.assert_allclose(means, cells.groupby("time").mean())


@pytest.mark.parametrize("fit", [ak.asca, ak.rm_asca])
def test_a_baseline_of_controls_with_subjects_is_set_apart(fit):
    values, table = with_baseline()
    formula, message = advised(values, "time * group + (1|subject)", table)
    assert "fixed=['time']" in message
    assert formula.endswith("(1|subject)")
    model = fit(values, formula, table, fixed=["time"])
    cells = pd.DataFrame(values).groupby([table["time"], table["group"]]).mean()
    np.testing.assert_allclose(model.marginal_means("time:group"), cells, atol=1e-6)
    assert model.marginal_means("time")[0].isna().tolist() == [True, False, False, False]


@pytest.mark.parametrize("fit", [ak.asca, ak.rm_asca])
def test_a_level_with_an_empty_cell_has_no_mean_and_no_point(fit):
    values, table = with_baseline()
    table["batch"] = (table.index // 7).astype(str)
    model = fit(values, "time * group + (1|batch)", table, ss_type=2)
    for found in model.marginal_means("time"), ak.mean_intervals(model, "time", 0):
        assert found.isna().all(axis=1).tolist() == [True, False, False, False]
        assert "time=T0, group=treated" in repr(found)
        assert "time=T0, group=treated" in found._repr_html_()
    effect = model.sca("time")
    assert (effect.scores["PC1"].isna() == (table["time"] == "T0")).all()
    assert "time=T0, group=treated" in " ".join(repr(effect).split())
    assert "Not estimable: 'T0'" in ak.viz.scores(effect).get_title()
    assert model.sca("time + group + time:group").scores.notna().all(axis=None)


@pytest.mark.parametrize(
    "options", [{}, {"method": "hsd", "variable": 0}, {"method": "lsd", "component": 1}]
)
def test_a_pair_over_an_empty_cell_is_not_tested(options):
    values, table = with_baseline()
    found = ak.pairwise(ak.asca(values, "time * group", table, ss_type=2), "time", rng=0, **options)
    assert found.table["p_value"].isna().tolist() == [True] * 3 + [False] * 3
    assert "not estimable: 'time:group' has 1 empty cell" in repr(found)
    assert "no replicates" not in repr(found)


def test_tukey_counts_only_the_levels_that_can_be_compared():
    from scipy.stats import studentized_range

    values, table = with_baseline()
    model = ak.asca(values % 1, "time * group", table, ss_type=2)
    found = ak.pairwise(model, "time", method="hsd", variable=0).table.dropna()
    expected = studentized_range.sf(np.sqrt(2) * found["t"].abs(), 3, 49)
    np.testing.assert_allclose(found["p_adjusted"], expected, rtol=1e-6)


def test_a_control_that_is_confounded_with_its_timing_is_not_put_among_the_products():
    values, table = with_control()
    model = ak.asca(values, "product + timing", table, ss_type=2)
    control = table["product"] == "control"
    for term in "product", "product + timing":
        assert (model.sca(term).scores["PC1"].isna() == control).all()
    pairs = ak.pairwise(model, "product", method="lsd", variable=0).table
    with_it = (pairs[["level_1", "level_2"]] == "control").any(axis=1)
    assert (pairs["difference"].isna() == with_it).all()
    assert model.coefficients.isna().all(axis=None)
    assert "partly confounded" in repr(model)


def test_a_variable_that_a_group_lacks_has_no_mean_there():
    values = np.random.default_rng(0).normal(10, 1, (12, 5))
    values[:4, 0] = np.nan
    model = ak.asca(values, "g", {"g": list("aaaabbbbcccc")}, missing="impute")
    means = model.marginal_means("g")
    np.testing.assert_allclose(means, pd.DataFrame(values).groupby(np.arange(12) // 4).mean())
    assert "a variable has no values" in repr(means)
    assert "leaves out up to 1 variable" in repr(ak.pairwise(model, "g", rng=0))


def test_a_lost_subject_leaves_its_group_the_mean_of_the_others():
    table = factorial({"S": 6, "B": 3}).assign(A=np.repeat(["a", "b"], 9)).drop(index=4)
    values = np.random.default_rng(0).normal(size=(17, 2))
    values[:3, 0] = np.nan
    model = ak.asca(values, "A * B + (1|S)", table.reset_index(), missing="impute")
    others = ak.asca(values[3:], "A * B + (1|S)", table[3:].reset_index())
    for term in "A", "B", "A:B":
        np.testing.assert_allclose(model.marginal_means(term)[0], others.marginal_means(term)[0])
    assert model.marginal_means("S")[0].isna().tolist() == [True] + [False] * 5


@pytest.mark.parametrize("coding", ["sum", "reference"])
def test_a_coefficient_that_moves_with_an_empty_cell_is_not_estimable(coding):
    values, table = with_baseline()
    table["x"] = np.random.default_rng(1).normal(size=56)
    options = {"formula": "time * group + x", "ss_type": 2, "coding": coding}
    if coding == "reference":
        options["reference"] = {"time": "T1"}
    found = ak.asca(values, design=table, **options).coefficients
    filled = pd.concat([table, table[:1].assign(group="treated", x=table["x"].mean())])
    low, high = (
        ak.asca(
            np.vstack([values, [mean] * 4]), design=filled.reset_index(), **options
        ).coefficients
        for mean in (0, 100)
    )
    fixed = low[np.isclose(low, high).all(axis=1)]
    assert len(fixed) == {"sum": 1, "reference": 8}[coding]
    pd.testing.assert_frame_equal(found.dropna(), fixed)


@pytest.mark.parametrize("resample", [ak.bootstrap, ak.jackknife, ak.cross_validated_scores])
def test_resampling_gives_no_score_that_is_not_estimable(resample):
    values, table = with_baseline()
    result = resample(ak.asca(values, "time * group", table, ss_type=2), "time")
    for name in ("scores", "scores_low", "scores_high", "augmented_scores"):
        if hasattr(result, name):
            assert (getattr(result, name).isna().all(axis=1) == (table["time"] == "T0")).all()


def test_plots_say_what_is_not_estimable():
    values, table = with_baseline()
    model = ak.asca(values, "time * group", table, ss_type=2)
    biplot = ak.viz.biplot(model.sca("time"))
    assert "Not estimable: 'T0'" in biplot.get_title()
    assert "nan" not in " ".join(text.get_text() for text in biplot.figure.findobj(Text))
    assert "not estimable" in ak.viz.interaction(model, "time", 0).get_title()


def test_the_advised_formula_keeps_its_other_terms_and_its_slopes():
    values, table = with_baseline()
    table["x"] = np.random.default_rng(1).normal(size=56)
    formula, _ = advised(values, "x + time * group", table)
    assert set(ak.Design(formula, table).terms) == {"x", "time", "time:group"}
    with pytest.raises(ValueError, match=r"\+ time \* group \+ \(x\|subject\)\", with fixed"):
        ak.rm_asca(values, "time * group + (x|subject)", table)


def test_a_factor_that_averages_over_different_levels_says_so():
    values, table = with_baseline()
    formula, message = advised(values, "time * group", table)
    assert "'time' then holds any effect of 'group' too" in message
    assert "an effect of group shows as one of time" in " ".join(
        repr(ak.asca(values, formula, table)).split()
    )
    later = table["time"] != "T0"
    assert not ak.Design(formula, table[later]).notes


def test_rebalancing_sends_an_empty_cell_to_asca():
    values, table = with_baseline()
    with pytest.raises(ValueError, match="cannot pad an empty cell, so use asca"):
        ak.rebalanced_asca(values, "time * group", table)


@pytest.mark.parametrize("relative", [ak.apca, ak.gasca, lambda m, term: ak.anova_pls(m, term, 1)])
def test_relatives_draw_no_level_that_is_not_estimable(relative):
    values, table = with_baseline()
    with pytest.raises(ValueError, match=r"not estimable.*Leave that interaction out"):
        relative(ak.asca(values, "time * group", table, ss_type=2), "time")
    assert relative(ak.asca(values, "time + group", table), "time").scores.notna().all(axis=None)


@pytest.mark.parametrize("ss_type", [2, 3])
def test_a_cell_with_no_values_is_no_filled_cell(ss_type):
    table = factorial({"A": 2, "B": 3}, 5)
    values = np.random.default_rng(0).normal(size=(30, 4))
    values[:5] = np.nan
    with pytest.raises(ValueError, match="leaves 'A:B' an empty level or cell"):
        ak.asca(values, "A * B", table, missing="impute", ss_type=ss_type)
    assert ak.asca(values, "A + B", table, missing="impute").table["df"].loc["B"] == 2


def test_a_term_that_missing_values_leave_no_df_has_no_p_value():
    table = factorial({"A": 2, "B": 3}, 5)
    values = np.random.default_rng(0).normal(size=(30, 2))
    values[:5, 0] = values[5:10, 1] = np.nan
    model = ak.asca(values, "A * B", table, missing="impute")
    assert model.table["df"].loc["A"] == 0
    assert list(ak.permutation_test(model, n_permutations=19).p_values) == ["B", "A:B"]
    assert "miss an effect of a level with an empty cell" in " ".join(repr(model).split())


def test_a_variable_that_lacks_a_subject_holds_the_covariate_where_the_model_does():
    table = factorial({"A": 2, "S": 4, "B": 3}).astype(str).assign(S=lambda t: t["A"] + t["S"])
    rng = np.random.default_rng(0)
    table["x"], values = rng.normal(size=24), rng.normal(size=(24, 2))
    values[:3, 0] = np.nan
    model = ak.asca(values, "A * B + x + (1|S)", table, missing="impute")
    np.testing.assert_allclose(
        ak.mean_intervals(model, "B", 0)["mean"], model.marginal_means("B")[0]
    )
