"""No test depends on the unit of the responses, though its statistic may square their squares."""

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit.inference.resampling.choice import METHODS
from small_models import factorial

DRAWS = {"n_permutations": 99, "rng": 0}
CALLS = {
    **{m: lambda fit, m=m: ak.permutation_test(fit, method=m, **DRAWS).table for m in METHODS},
    "pairwise": lambda fit: ak.pairwise(fit, "A", **DRAWS).table,
    "hsd": lambda fit: ak.pairwise(fit, "A", method="hsd", variable=0).table,
    "component": lambda fit: ak.pairwise(fit, "A", method="lsd", component=1, **DRAWS).table,
    "anova": lambda fit: ak.anova(fit).table(0),
    "vasca": lambda fit: ak.vasca(fit, "A", **DRAWS).table,
    "manova": lambda fit: ak.manova(fit, "auto", target="scalar", **DRAWS).table,
    "diagnose": lambda fit: ak.diagnose(fit).table,
}


def study(kind):
    rng = np.random.default_rng(1)
    if kind == "dropout":
        design = factorial(1, A=3, S=4, B=3).drop([2, 9, 16])
        design["S"] += design["A"]
    else:
        design = factorial({"balanced": 14, "unbalanced": [5, 9, 14, 14, 14, 14]}[kind], A=3, B=2)
    values = rng.normal(size=(len(design), 12)) * (1 + (design[["A"]] == "a0").to_numpy())
    values += 0.3 * (design[["A"]] == "a1").to_numpy()
    return values, "A * B" + " + (1|S)" * (kind == "dropout"), design


@pytest.mark.parametrize("kind", ["balanced", "unbalanced", "dropout"])
@pytest.mark.parametrize("name", CALLS)
def test_p_values_are_the_same_in_any_unit(name, kind):
    values, formula, design = study(kind)
    expected = CALLS[name](ak.asca(values, formula, design)).filter(regex="^p_")
    assert expected.size
    for unit in (1e-120, 1e-90, 1e90, 1e120):
        found = CALLS[name](ak.asca(unit * values, formula, design)).filter(regex="^p_")
        np.testing.assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_a_mixed_model_has_the_same_intervals_in_any_unit(unit):
    values, formula, design = study("dropout")
    values += np.random.default_rng(0).normal(size=(12, 1))[pd.factorize(design["S"])[0]]
    expected, found = (
        ak.mean_intervals(ak.rm_asca(y, formula, design), "A", 0) for y in (values, unit * values)
    )
    np.testing.assert_allclose(found / [unit, unit, 1, unit, unit], expected, rtol=1e-6)
