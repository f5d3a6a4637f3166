"""Every kind of downdate, against the pseudo-inverse of the whole residual projector's block."""

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from ascakit._structured import dense
from ascakit.factorize.missing.downdates import Downdates
from ascakit.factorize.missing.submodel import Submodel


def few_cells():
    space = ak.Design("A * B", ak.datasets.factorial({"A": 2, "B": 3}, 4)).space
    missing_mask = np.random.default_rng(0).random((24, 400)) < np.repeat([0.1, 0.6], [370, 30])
    missing_mask[space.cell == 0, :20] = True
    return space, missing_mask


def many_subjects():
    rows = [(s % 2, visit, s) for s in range(160) for visit in range(2 + (s % 5 > 0))]
    table = pd.DataFrame(rows, columns=["A", "B", "S"]).sample(frac=1, random_state=0)
    missing_mask = np.random.default_rng(0).random((len(table), 4)) < [0, 0.05, 0.4, 0.3]
    missing_mask[(table.A == 0) & (table.B == 1), 3] = True
    return ak.Design("A * B + (1|S)", table).space, missing_mask


@pytest.mark.parametrize("study", [few_cells, many_subjects])
@pytest.mark.parametrize("left_out", [None, "A:B"])
def test_a_downdate_is_the_pseudo_inverse(study, left_out):
    space, missing_mask = study()
    subspace = space.span(name for name in space.spans if name != left_out)
    model, basis = Submodel.of(space, subspace), dense(space.row_basis @ subspace)
    assert (model.group is not None) == (study is many_subjects)
    fit, seen = basis @ basis.T, []
    np.testing.assert_allclose(model.residuals(fit), 0, atol=1e-9)
    for downdate in Downdates(missing_mask, model):
        seen.extend(downdate.columns)
        rows, null_space, observed = (
            downdate.rows[0],
            downdate.null_space[0],
            ~missing_mask[:, downdate.columns[0]],
        )
        block = np.eye(len(rows)) - fit[np.ix_(rows, rows)]
        values, vectors = np.linalg.eigh(block)
        inverse = vectors / np.where(values > 1e-9, values, np.inf) @ vectors.T
        ones = np.ones((*downdate.rows.shape, 1))
        own = np.linalg.svd(basis[observed], full_matrices=False)
        pairs = [
            (downdate.matrix()[0], inverse),
            (downdate.solve(ones)[0, :, 0], inverse.sum(axis=1)),
            (downdate.trace()[0], inverse.trace()),
            (null_space @ null_space.T, np.eye(len(rows)) - inverse @ block),
            (downdate.fitted(ones)[space.cell, 0, 0], fit[:, rows].sum(axis=1)),
            (downdate.leverages()[space.cell[observed], 0], own.U**2 @ (own.S > 1e-7)),
        ]
        for found, expected in pairs:
            np.testing.assert_allclose(found, expected, atol=1e-8)
    assert sorted(seen) == list(range(missing_mask.shape[1]))
