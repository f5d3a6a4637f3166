"""Sums of squares of the observed rows, from the coordinates of a table whose gaps were filled."""

import numpy as np

from ascakit._linalg import joined, squared_norm, without
from ascakit._structured import Matrix, Structured, dense
from ascakit._types import Floats
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.missing.downdates import Downdate, Downdates, in_cells
from ascakit.factorize.missing.lost_levels import LostLevels
from ascakit.factorize.missing.submodel import Submodel
from ascakit.factorize.weighted_least_squares import pseudo_inverse


def _effect_within(data: Decomposition, model: Matrix, term: Matrix) -> tuple[Floats, float]:
    """Fill the gaps from a part of the model; return a term's coordinates, and the residual df."""
    assert data.missing_mask is not None
    assert data.observed_df is not None
    space, effect = data.space, term.T @ data.coordinates
    if model.shape[1] == space.rank:
        return effect, float(data.observed_df.mean())
    basis, lost = space.basis @ term, 0.0
    for downdate in Downdates(data.missing_mask, Submodel.of(space, model), term.shape[1]):
        left_out = space.basis @ without(model, data.coordinates[:, downdate.columns])
        effect[:, downdate.columns] -= downdate.along(
            basis, downdate.solve(downdate.own(left_out))
        )[..., 0].T
        lost += downdate.lost_df.sum()
    return effect, space.n_rows - model.shape[1] - lost / data.shape[1]


def _wald(downdate: Downdate, reach: Floats, effect: Floats) -> Floats:
    """Return Wald's sum of squares for the estimable part of a hypothesis, and its df.

    `reach` holds the hypothesis's orthonormal basis at the gaps, and `effect` its coordinates.
    """
    free = reach.swapaxes(1, 2) @ downdate.null_space
    known = pseudo_inverse(free @ free.swapaxes(1, 2))[1]
    reach, own = reach @ known, known.swapaxes(1, 2) @ effect
    covariance = np.eye(known.shape[2]) + reach.swapaxes(1, 2) @ downdate.solve(reach)
    return np.array([np.vdot(own, np.linalg.solve(covariance, own)), round(squared_norm(known))])


def gain_over_observed_levels(
    data: Decomposition, hypothesis: Matrix, lost: LostLevels
) -> tuple[float, float]:
    """Return a Type III sum of squares over the random levels that each variable has, and df."""
    assert data.missing_mask is not None
    total, space, hypothesis = np.zeros(2), data.space, dense(hypothesis)
    for downdate in Downdates(data.missing_mask, Submodel.of(space), hypothesis.shape[1]):
        basis = np.linalg.qr(lost.constrained(downdate, hypothesis))[0]
        effect = basis.swapaxes(1, 2) @ data.coordinates.T[downdate.columns, :, None]
        total += _wald(
            downdate, in_cells(space.basis, basis)[downdate.cells, downdate.owner], effect
        )
    return data.above_rounding(total[0]), total[1] / data.shape[1]


def observed_gain(data: Decomposition, before: Matrix, added: Matrix) -> tuple[float, float]:
    """Return the sum of squares that one subspace adds to another, and its mean df."""
    assert data.missing_mask is not None
    space, larger = data.space, joined([before, added])
    basis, (effect, df) = space.basis @ added, _effect_within(data, larger, added)
    # Without a term that lies between subjects, a model does not fit the subjects' means.
    if isinstance(before, Structured) and not isinstance(basis, Structured):
        total = np.zeros(2)
        for downdate in Downdates(data.missing_mask, Submodel.of(space, larger), added.shape[1]):
            total += _wald(
                downdate, downdate.at_missing(basis), effect.T[downdate.columns, :, None]
            )
        return data.above_rounding(total[0]), total[1] / data.shape[1]
    ss, lost = squared_norm(effect), 0.0
    for downdate in Downdates(data.missing_mask, Submodel.of(space, before)):
        at_imputed = downdate.own(basis @ effect[:, downdate.columns])
        ss -= float(np.vdot(at_imputed, downdate.solve(at_imputed)))
        lost += downdate.lost_df.sum()
    df = space.n_rows - before.shape[1] - lost / data.shape[1] - df
    return (data.above_rounding(ss), df) if df > 0.5 / data.shape[1] else (0.0, 0.0)
