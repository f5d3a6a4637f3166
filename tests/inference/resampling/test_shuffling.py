"""Each fast path against a plain loop that shuffles and refits, on the same permutations."""

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit import _structured
from ascakit._structured import dense
from ascakit.inference.resampling.draws import Permutations
from ascakit.inference.resampling.refit_basis import refit_basis
from ascakit.inference.resampling.shuffled_fit import shuffled_fit
from ascakit.inference.resampling.terms import plan_tests
from ascakit.inference.resampling.unit_data import UnitData
from random_designs import LAYOUTS, random_case, random_responses

SCHEMES = ["unconstrained", "constrained", "residual", "marginalized"]
DRAWS = 12


def projector(*blocks):
    columns = np.column_stack([*map(dense, blocks)])
    return columns @ np.linalg.pinv(columns, rcond=1e-10)


def drawn(scheme):
    return np.vstack(list(Permutations(scheme.arrangements, DRAWS, 7).batches(5)))


def fast(model, term, method, **options):
    test = ak.permutation_test(
        model, method=method, terms=term, n_permutations=DRAWS, rng=7, **options
    )
    return test.null_distribution[term]


def term_and_nuisance(model, term):
    """Projectors on the term's sum of squares, and on the rest of the model."""
    identity = np.eye(len(model.samples))
    space = model.design.space
    before = [np.ones(len(identity))]
    before += [space.codings[name][space.cell] for name in space.adjusted_for[term]]
    own = projector(*before, space.codings[term][space.cell]) - projector(*before)
    return own, projector(model.design.matrix().to_numpy()) - own


def marginalized_f(values, own, nuisance, permutation):
    reduced = np.eye(len(values)) - nuisance
    moved = np.empty_like(own)
    moved[permutation] = own
    tested = projector(reduced @ moved)
    df, ss = round(np.trace(tested)), np.sum((tested @ values) ** 2)
    error_df = round(np.trace(reduced)) - df
    return (ss / df) / ((np.sum((reduced @ values) ** 2) - ss) / error_df)


@pytest.mark.parametrize("method", SCHEMES)
@pytest.mark.parametrize("seed", range(2 * len(LAYOUTS)))
def test_samples_as_units(seed, method):
    formula, table, options = random_case(seed)
    if options["ss_type"] == "simultaneous":
        options |= {"coding": "sum", "ss_type": 2 if method == "marginalized" else "simultaneous"}
    if options["ss_type"] == 1 and ("|" in formula or "random" in options):
        options["ss_type"] = 2
    responses = random_responses(table, seed, n_variables=[3, 150][seed % 2])
    design = ak.Design(formula, table, **options)
    model, values = ak.asca(responses, design), responses.to_numpy()
    schemes = [s for s in plan_tests(design, method) if s.hypothesis.units.name == "Residuals"]
    assert schemes
    for scheme in schemes:
        term = scheme.hypothesis.term.name
        own, nuisance = term_and_nuisance(model, term)
        reduced_fit = nuisance @ values if scheme.method == "residual" else 0
        if scheme.method == "marginalized":
            plain = [marginalized_f(values, own, nuisance, order) for order in drawn(scheme)]
        else:
            shuffled = (reduced_fit + (values - reduced_fit)[order] for order in drawn(scheme))
            plain = [ak.asca(data, design).table.loc[term, "f"] for data in shuffled]
        np.testing.assert_allclose(fast(model, term, method), plain, rtol=1e-8)


@pytest.mark.parametrize("method", SCHEMES[:3])
@pytest.mark.parametrize("n_variables", [2, 30, 300], ids=["rows", "pairs", "wide"])
@pytest.mark.parametrize(("lost", "ss_type"), [(0, "simultaneous"), (25, 3), (25, 2)])
def test_many_levels_are_pooled(lost, ss_type, n_variables, method):
    table = ak.datasets.factorial({"S": 60, "B": 4})
    table["A"] = np.arange(240) // 4 % 3
    table = table.sample(240 - lost, random_state=0).reset_index(drop=True)
    design = ak.Design("A * B + (1|S)", table, ss_type=ss_type)
    values = random_responses(table, 0, n_variables).to_numpy()
    model, pooled = ak.asca(values, design), []
    for scheme in plan_tests(design, method, ["B", "S"]):
        term = scheme.hypothesis.term.name
        frame = refit_basis(scheme.hypothesis, scheme.strata, UnitData(model.decomposition))
        pooled += [term] * (frame.level is not None)
        reduced_fit = (
            term_and_nuisance(model, term)[1] @ values if scheme.method == "residual" else 0
        )
        shuffled = (reduced_fit + (values - reduced_fit)[order] for order in drawn(scheme))
        plain = [ak.asca(data, design).table.loc[term, "f"] for data in shuffled]
        np.testing.assert_allclose(fast(model, term, method), plain, rtol=1e-8)
    assert pooled == (["B", "S"] if method == "unconstrained" else ["S"])


def subjects(replicates, n_variables):
    table = ak.datasets.factorial({"A": 3, "B": 2, "S": 3, "T": 3})
    table["S"] = table["A"] + table["B"] + table["S"]
    table = table[~table["S"].isin(["A1B1S1", "A2B2S3"][: 3 - replicates])].reset_index(drop=True)
    return table, random_responses(table, 0, n_variables)


@pytest.mark.parametrize("method", SCHEMES)
@pytest.mark.parametrize("replicates", [3, 1], ids=["equal groups", "unequal groups"])
@pytest.mark.parametrize("n_variables", [2, 80])
def test_whole_subjects_as_units(method, replicates, n_variables):
    table, responses = subjects(replicates, n_variables)
    design = ak.Design("A * B + T + (1|S)", table)
    model, values = ak.asca(responses, design), responses.to_numpy()
    rows = np.arange(len(table)).reshape(-1, 3)
    for scheme in plan_tests(design, method, ["A", "B", "A:B"]):
        term = scheme.hypothesis.term.name
        orders = [rows[order].ravel() for order in drawn(scheme)]
        between = ak.asca(values, "A * B", table)
        _, nuisance = term_and_nuisance(between, term)
        if scheme.method == "marginalized":
            means = values.reshape(len(rows), 3, -1).mean(axis=1)
            unit_model = ak.asca(means, "A * B", table.iloc[rows[:, 0]])
            parts = term_and_nuisance(unit_model, term)
            plain = [marginalized_f(means, *parts, order) for order in drawn(scheme)]
        else:
            reduced_fit = nuisance @ values if scheme.method == "residual" else 0
            plain = [
                ak.asca(reduced_fit + (values - reduced_fit)[o], design).table.loc[term, "f"]
                for o in orders
            ]
        np.testing.assert_allclose(fast(model, term, method), plain, rtol=1e-8)


def test_subjects_of_unequal_size_give_the_exact_test_of_their_means():
    sizes = [1, 3, 4, 5, 5, 1, 3, 4]
    subject = np.repeat(np.arange(8), sizes)
    table = {"group": np.where(subject < 4, "a", "b"), "subject": subject}
    rng = np.random.default_rng(0)
    values = rng.normal(size=(8, 5))[subject] + rng.normal(size=(len(subject), 5))
    means = np.array([values[subject == i].mean(axis=0) for i in range(8)])
    test = ak.permutation_test(
        ak.asca(values, "group + (1|subject)", table), method="constrained", terms="group"
    )
    plain = ak.permutation_test(
        ak.asca(means, "group", {"group": list("aaaabbbb")}), method="constrained"
    )
    np.testing.assert_allclose(test.null_distribution["group"], plain.null_distribution["group"])
    assert test.p_values == plain.p_values


@pytest.mark.parametrize("method", SCHEMES)
def test_tall_data_by_cell_sums(method):
    data = ak.datasets.simulate("A * B", {"A": 4, "B": 4}, replicates=20, n_variables=3, rng=0)
    table, values = data.design[5:], data.responses.to_numpy()[5:]
    model = ak.asca(values, "A * B", table)
    (scheme,) = plan_tests(model.design, method, "A:B")
    own, nuisance = term_and_nuisance(model, "A:B")
    reduced_fit = nuisance @ values if scheme.method == "residual" else 0
    if method == "marginalized":
        plain = [marginalized_f(values, own, nuisance, order) for order in drawn(scheme)]
    else:
        shuffled = (reduced_fit + (values - reduced_fit)[order] for order in drawn(scheme))
        plain = [ak.asca(y, model.design).table.loc["A:B", "f"] for y in shuffled]
    np.testing.assert_allclose(fast(model, "A:B", method), plain, rtol=1e-8)


def test_a_shuffled_basis_that_loses_directions_loses_degrees_of_freedom():
    table = ak.datasets.factorial({"A": 3, "B": 2})
    values = random_responses(table, 1).to_numpy()
    model = ak.asca(values, "A + B", table)
    for term in ["A", "B"]:
        (scheme,) = plan_tests(model.design, "marginalized", term)
        own, nuisance = term_and_nuisance(model, term)
        orders = scheme.arrangements.every()
        null = ak.permutation_test(model, method="marginalized").null_distribution[term]
        plain = [marginalized_f(values, own, nuisance, order) for order in orders]
        np.testing.assert_allclose(null, plain, rtol=1e-8)


def test_the_ss_statistic_is_the_refitted_sum_of_squares():
    formula, table, _ = random_case(2)
    responses = random_responses(table, 2)
    model = ak.asca(responses, formula, table)
    (scheme,) = plan_tests(model.design, "unconstrained", "A")
    plain = [ak.asca(responses.to_numpy()[o], model.design).ss["A"] for o in drawn(scheme)]
    np.testing.assert_allclose(fast(model, "A", "unconstrained", statistic="ss"), plain, rtol=1e-9)


@pytest.mark.parametrize("structured", [False, True])
@pytest.mark.parametrize("n_variables", [3, 200])
@pytest.mark.parametrize("jitter", [0, 0.2])
def test_subjects_and_their_slopes_under_dropout(jitter, n_variables, structured, monkeypatch):
    if structured:
        monkeypatch.setattr(_structured, "_LEAST_SIZE", 20)
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(240), 4)
    day = visit + rng.uniform(-jitter, jitter, 240)
    table = pd.DataFrame({"subject": subject, "group": subject % 2, "day": day})
    table = table[visit <= np.tile([1, 1, 3], 20)[subject]].reset_index(drop=True)
    values = rng.normal(size=(len(table), n_variables))
    model = ak.asca(values, "group * day + (day||subject)", table, covariates=["day"])
    for scheme in plan_tests(model.design, "marginalized", ["subject", "subject:day"]):
        term = scheme.hypothesis.term.name
        parts = term_and_nuisance(model, term)
        plain = [marginalized_f(values, *parts, order) for order in drawn(scheme)[:4]]
        np.testing.assert_allclose(fast(model, term, "marginalized")[:4], plain, rtol=1e-8)


@pytest.mark.parametrize("width", [0, 1, 2, 3])
@pytest.mark.parametrize("corrected", [False, True])
def test_single_draws_find_the_directions_that_a_shuffle_loses(width, corrected):
    """The term is two rows and the nuisance some others, so a shuffle loses none, one or both."""
    model = ak.asca(
        np.random.default_rng(0).normal(size=(7, 2)), "A", pd.DataFrame({"A": list("aaabbbb")})
    )
    units, basis = UnitData(model.decomposition), np.eye(2)
    if corrected:
        units = units.corrected(-np.eye(7))
    gram, rows = units.gram(basis), np.eye(7)
    # Rounding must not pass for a direction.
    term, nuisance = rows[:, :2] * (1 - 1e-15), rows[:, 7 - width :]
    kept = np.arange(7) < 7 - width
    units = units.corrected(np.outer(kept, kept) * gram - gram)
    orders = np.array([np.roll(np.arange(7), shift) for shift in range(7)])
    total, fits = shuffled_fit(term, nuisance, units, basis)
    ss, df = fits(orders)
    assert total == pytest.approx(gram.diagonal() @ kept)
    np.testing.assert_array_equal(df, kept[orders[:, :2]].sum(axis=1))
    np.testing.assert_allclose(ss, (kept * gram.diagonal())[orders[:, :2]].sum(axis=1), atol=1e-12)
