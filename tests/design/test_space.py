import numpy as np
import pytest

from ascakit import Design
from design_cases import crossed, dummies, hypothesis, noise, projector, recompressed

FORMULAS = [
    "A*B*S",
    "A/B/S",
    "A/S + A*B",
    "A + A:B + A:S + A:B:S",
    "A*B + (1|S/A)",
    "A*x + B",
    "A + A:x",
    "A*B + x + (1|S) + S:x",
    "A/S + A*x + A:S:x",
]


def overparameterised(design, table, name):
    term = design.terms[name]
    columns = dummies(table, *term.factors) if term.factors else np.ones((len(table), 1))
    return columns * table[["x"]].to_numpy() if term.covariates else columns


@pytest.mark.parametrize("coding", ["sum", "weighted", "reference"])
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("seed", range(3))
def test_type_2_equals_refitting_with_indicators_despite_empty_cells(formula, coding, seed):
    table = recompressed(crossed(A=3, B=3, S=4), 22, seed)
    table = table.assign(x=noise(len(table), seed=seed)[:, 0])
    design = Design(formula, table, ss_type=2, coding=coding)
    blocks = {name: overparameterised(design, table, name) for name in design.terms}
    for name, others in design.space.adjusted_for.items():
        reduced = [np.ones(len(table)), *(blocks[other] for other in others)]
        expected = projector(*reduced, blocks[name]) - projector(*reduced)
        np.testing.assert_allclose(hypothesis(design, name), expected, atol=1e-9)
    full = projector(np.ones(len(table)), *blocks.values())
    np.testing.assert_allclose(design.space.leverages[design.space.cell], np.diag(full))


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e6)])
def test_the_units_of_a_covariate_change_no_hypothesis(scale, shift):
    table = crossed(8, A=3).assign(x=noise(24)[:, 0])
    plain, moved = Design("A*x", table), Design("A*x", table.assign(x=table["x"] * scale + shift))
    for term in plain.terms:
        np.testing.assert_allclose(hypothesis(moved, term), hypothesis(plain, term), atol=1e-9)
