"""Limits, degrees of freedom and the relatives of ASCA do not depend on the data's unit."""

import numpy as np
import pytest

import ascakit as ak
from small_models import factorial

DESIGN = factorial(2, A=3, B=3, S=3)
Y = np.random.default_rng(0).normal(size=(54, 6))
FIGURES = {
    "error_df": lambda y: ak.asca(y, "A * B * S", DESIGN, random=["B", "S"]).error_df,
    "q_limit": lambda y: (sca := ak.asca(y, "A", DESIGN).sca("A")).q_limit / sca.q.mean(),
    "anova_pls": lambda y: ak.anova_pls(ak.asca(y, "A", DESIGN), "A").vip,
    "pcoa": lambda y: ak.pcoa(y, metric="cityblock", n_components=2).loadings,
    "dispersion": lambda y: ak.dispersion(y, "A", DESIGN, n_permutations=99, rng=0).p_value,
}


@pytest.mark.parametrize("unit", [1e-120, 1e120])
@pytest.mark.parametrize("name", FIGURES)
def test_the_figure_is_the_same_in_any_unit(name, unit):
    np.testing.assert_allclose(FIGURES[name](unit * Y), FIGURES[name](Y), rtol=1e-8)
