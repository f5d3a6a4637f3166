import numpy as np
import pytest

from ascakit import Design
from design_cases import coordinates, crossed, dummies, effect, noise, recompressed, visits

TABLE = recompressed(crossed(5, A=3, B=4), 14).assign(x=noise(46, seed=1)[:, 0])
Y = noise(len(TABLE))


@pytest.mark.parametrize("coding", ["sum", "weighted", "reference"])
def test_coefficients_and_effects_are_those_of_least_squares(coding):
    design = Design("A*B + x", TABLE, coding=coding)
    X = design.matrix()
    B = np.linalg.lstsq(X.to_numpy(), Y, rcond=None)[0]
    functions, names = design.coefficient_map()
    mapping = functions.estimator
    assert names == list(X)
    np.testing.assert_allclose(mapping @ coordinates(design, Y), B, atol=1e-10)
    for term in design.terms:
        own = X.columns.isin(design.matrix(term).columns)
        np.testing.assert_allclose(effect(design, term, Y), X.loc[:, own] @ B[own], atol=1e-10)


def test_sequential_effects_add_up_to_the_fit():
    design = Design("A*B", TABLE, ss_type=1)
    fit = design.space.row_basis @ coordinates(design, Y)
    total = sum(effect(design, term, Y) for term in design.terms)
    np.testing.assert_allclose(total + Y.mean(axis=0), fit, atol=1e-12)


def test_a_type_2_effect_comes_from_the_model_without_its_interactions():
    expected = effect(Design("A + B", TABLE), "A", Y)
    np.testing.assert_allclose(
        effect(Design("A*B", TABLE, ss_type=2), "A", Y), expected, atol=1e-12
    )


@pytest.mark.parametrize("coding", ["sum", "reference"])
def test_marginal_means_are_means_of_cell_means(coding):
    design = Design("A*B", TABLE, coding=coding)
    cells = TABLE.assign(y=Y[:, 0]).groupby(["A", "B"])["y"].mean()
    for factors, expected in ((["A", "B"], cells), ("B", cells.groupby("B").mean())):
        functions, index = design.mean_map(factors)
        mapping = functions.estimator
        assert index.tolist() == expected.index.tolist()
        np.testing.assert_allclose(mapping @ coordinates(design, Y[:, 0]), expected)


def test_a_covariate_has_no_marginal_means():
    with pytest.raises(ValueError, match="'x' is no factor"):
        Design("A + x", TABLE).mean_map(["x"])


def test_units_are_subjects_with_their_means_adjusted_for_time():
    table = recompressed(visits(), 5)
    design, y = Design("group + time + (1|subject)", table), noise(25)
    units = design.units("subject")
    times = dummies(table, "time")
    subjects = np.eye(10)[units.of_sample]
    X = np.hstack([subjects, times[:, :-1] - times[:, -1:]])
    expected = np.linalg.lstsq(X, y, rcond=None)[0][:10]
    np.testing.assert_allclose(units.means @ coordinates(design, y), expected, atol=1e-12)
    assert (len(units), units.space.residual_df, list(units.space.hypotheses)) == (10, 8, ["group"])
    assert units.lift(design.levels(["time"])) is None
    groups = design.levels(["group"])
    np.testing.assert_array_equal(units.lift(groups)[units.of_sample], groups)


def test_the_units_of_random_slopes_are_each_subjects_slope():
    table = crossed(1, S=5, x=[0, 1, 2, 5])
    design, y = Design("x + (1|S) + S:x", table, covariates="x"), noise(20)[:, 0]
    slopes = np.polyfit([0, 1, 2, 5], y.reshape(5, 4).T, 1)[0]
    np.testing.assert_allclose(design.units("x:S").means @ coordinates(design, y), slopes)


def test_the_units_of_the_residuals_are_the_samples():
    design = Design("A", TABLE)
    units = design.units("Residuals")
    assert (len(units), units.means, units.space) == (len(TABLE), None, design.space)
