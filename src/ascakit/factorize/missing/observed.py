"""Sums of squares of the observed rows, from the coordinates of an imputed table."""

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
    """Impute from a submodel; return a term's coordinates, and the residual df."""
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


def _wald(downdate: Downdate, at_missing: Floats, effect: Floats) -> Floats:
    """Return Wald's sum of squares for the estimable part of a hypothesis, and its df.

    It is ``z' inv(I + A' S A) z``, where A (`at_missing`) holds the missing rows of the
    hypothesis's orthonormal basis, and z (`effect`) its coordinates.
    """
    in_null_space = at_missing.swapaxes(1, 2) @ downdate.null_space
    estimable = pseudo_inverse(in_null_space @ in_null_space.swapaxes(1, 2))[1]
    at_missing, z = at_missing @ estimable, estimable.swapaxes(1, 2) @ effect
    covariance = np.eye(estimable.shape[2]) + at_missing.swapaxes(1, 2) @ downdate.solve(at_missing)
    return np.array([np.vdot(z, np.linalg.solve(covariance, z)), round(squared_norm(estimable))])


def ss_over_observed_levels(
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


def extra_ss(data: Decomposition, reduced: Matrix, added: Matrix) -> tuple[float, float]:
    """Return ``RSS(reduced) - RSS(reduced + added)`` on the observed rows, and its mean df."""
    assert data.missing_mask is not None
    space, full = data.space, joined([reduced, added])
    basis, (effect, df) = space.basis @ added, _effect_within(data, full, added)
    # Without a term that lies between subjects, a model does not fit the subjects' means.
    if isinstance(reduced, Structured) and not isinstance(basis, Structured):
        total = np.zeros(2)
        for downdate in Downdates(data.missing_mask, Submodel.of(space, full), added.shape[1]):
            total += _wald(
                downdate, downdate.at_missing(basis), effect.T[downdate.columns, :, None]
            )
        return data.above_rounding(total[0]), total[1] / data.shape[1]
    ss, lost = squared_norm(effect), 0.0
    for downdate in Downdates(data.missing_mask, Submodel.of(space, reduced)):
        at_imputed = downdate.own(basis @ effect[:, downdate.columns])
        ss -= float(np.vdot(at_imputed, downdate.solve(at_imputed)))
        lost += downdate.lost_df.sum()
    df = space.n_rows - reduced.shape[1] - lost / data.shape[1] - df
    return (data.above_rounding(ss), df) if df > 0.5 / data.shape[1] else (0.0, 0.0)
