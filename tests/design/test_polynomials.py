import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ascakit as ak
from ascakit import Design
from design_cases import crossed, noise, projector

TABLE = pd.DataFrame(10 + noise(30, 2), columns=["x", "z"])
X, Z = (TABLE[name] - TABLE[name].mean() for name in "xz")
LOG = np.log(TABLE["x"]) - np.log(TABLE["x"]).mean()


def last_column(formula, table=TABLE):
    return Design(formula, table).matrix().iloc[:, -1]


@pytest.mark.parametrize("ss_type", [1, 2, 3, "simultaneous"])
def test_a_square_leaves_its_covariate_the_linear_effect(ss_type):
    x = np.repeat([19.0, 20.0, 21.0], 6)
    values = 4 * x[:, None] + noise(18)
    alone, beside = (
        ak.asca(values, formula, {"x": x}, covariates="x", ss_type=ss_type).ss["x"]
        for formula in ("x", "I(x**2) + x")
    )
    assert beside == pytest.approx(alone)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x + I(x**2)", X**2),
        ("x + I(x^2.0)", X**2),
        ("x + I(x*x)", X**2),
        ("x + np.square(x)", X**2),
        ("x + I(-3 * x**2 / 100)", -0.03 * X**2),
        ("x + I((x/10)**2)", X**2 / 100),
        ("scale(x) + I(x**2)", X**2),
        ("x + I(x**2) + np.power(x, 3)", X**3),
        ("x + z + I(x*z)", X * Z),
        ("x + z + np.multiply(x, z)", X * Z),
        ("x * z + I(x**2) + I(x**2 * z)", X**2 * Z),
        ("log(x) + I(np.log(x)**2)", LOG**2),
    ],
)
def test_powers_and_products_of_the_formulas_covariates_are_centred(formula, expected):
    assert_allclose(last_column(formula), expected - expected.mean(), atol=1e-10)
    assert Design(formula, TABLE).factors["because"].iloc[-1] == "product of centred values"


@pytest.mark.parametrize(
    ("others", "expression"),
    [
        ("z", "x**2"),
        ("x", "x * z"),
        ("x", "(x - 5)**2"),
        ("x", "x**0.5"),
        ("x", "x**-1"),
        ("x + z", "x / z**2"),
        ("np.log(x)", "x**2"),
    ],
)
def test_other_expressions_are_quantities_of_their_own(others, expression):
    expected = TABLE.eval(expression)
    assert_allclose(last_column(f"{others} + I({expression})"), expected - expected.mean())


def test_a_product_of_numeric_factors_is_their_interaction():
    table, values = crossed(3, a=[10, 20], b=[50, 70]), noise(12)
    product, crossing = (ak.asca(values, f, table).table["ss"] for f in ("a + b + I(a*b)", "a*b"))
    assert_allclose(product, crossing)


def test_a_refit_centres_on_its_own_samples():
    model, rows = ak.asca(noise(30), "x + I(x**2)", TABLE), np.flatnonzero(X < 0.5)
    expected = ak.asca(noise(30)[rows], "x + I(x**2)", TABLE.iloc[rows].reset_index(drop=True))
    pd.testing.assert_frame_equal(model.refit(rows).table, expected.table)


def test_poly_is_accurate_far_from_zero():
    years = np.arange(2000.0, 2030)
    matrix = Design("poly(year, 12)", {"year": years}).matrix().to_numpy()
    exact = np.polynomial.legendre.legvander(np.linspace(-1, 1, 30), 12)
    assert_allclose(projector(matrix), projector(exact), atol=1e-10)


@pytest.mark.parametrize(
    "spline", ["cr(day, df=4)", "cc(day, df=4)", "bs(day, df=4, include_intercept=True)"]
)
def test_a_spline_that_spans_the_constant_is_fitted_by_both_models(spline):
    table = crossed(1, group=2, id=4, day=[0, 1, 2, 4, 7, 9])
    formula, values = f"group * {spline} + (1|group:id)", noise(48)
    mixed, plain = (fit(values, formula, table) for fit in (ak.rm_asca, ak.asca))
    assert plain.table["df"].iloc[1] == 3
    for term in (spline, f"group:{spline}"):
        assert_allclose(mixed.effect(term), plain.effect(term), atol=1e-9)
    assert ak.permutation_test(mixed, n_permutations=19, rng=0).p_values
