"""Imputation by least squares on each variable's observed rows."""

import numpy as np

from ascakit._groups import spans
from ascakit._linalg import extension
from ascakit._structured import Matrix
from ascakit._types import Bools, Floats
from ascakit.design.space import Space
from ascakit.design.stored import MOST_CHUNK_ROWS
from ascakit.factorize.missing.downdates import Downdate, Downdates
from ascakit.factorize.missing.submodel import Submodel
from ascakit.factorize.weighted_least_squares import pseudo_inverse


def _sequential_subspaces(space: Space) -> list[Matrix]:
    """Split the model into what each term adds to those before it, last term first."""
    names = list(space.spans)
    return [extension(space.span(names[:i]), space.spans[n]) for i, n in enumerate(names)][::-1]


def _hierarchical_choice(
    downdate: Downdate, imputed: Floats, fit: Floats, space: Space, subspaces: list[Matrix]
) -> Floats:
    """Return the shift of the imputed values, within their null space, that makes them unique.

    It minimises the last term's sequential sum of squares, then that of the term before it, and so
    on. `fit` holds the coordinates of the data with zeros for the missing values.
    """
    deficient = downdate.null_space.any(axis=(1, 2))
    null_space, change = downdate.null_space[deficient], np.zeros_like(imputed)
    fit = (fit.T[..., None] + downdate.along(space.basis, imputed))[deficient]
    directions = downdate.along(space.basis, downdate.null_space)[deficient]
    for subspace in subspaces:
        projected = subspace.T @ directions
        inverse, free = pseudo_inverse(projected.swapaxes(1, 2) @ projected)
        step = inverse @ (projected.swapaxes(1, 2) @ (subspace.T @ fit))
        change[deficient] -= null_space @ step
        fit, null_space, directions = fit - directions @ step, null_space @ free, directions @ free
    return change


def impute(values: Floats, missing_mask: Bools, space: Space) -> Floats:
    """Overwrite missing values with the fit to the observed rows; return each residual df.

    Where that fit is not unique, an empty cell gets no interaction of its own, and a subject who
    was never measured is typical of the group.
    """
    np.copyto(values, 0, where=missing_mask)
    coordinates = np.zeros((space.rank, values.shape[1]))
    for rows in spans(len(values), MOST_CHUNK_ROWS):
        coordinates += space.rows(rows).T @ values[rows]
    df, subspaces = np.full(values.shape[1], float(space.residual_df)), None
    for downdate in Downdates(missing_mask, Submodel.of(space)):
        fit = coordinates[:, downdate.columns]
        imputed = downdate.solve(downdate.own(space.basis @ fit))
        if downdate.null_space.size:
            subspaces = subspaces or _sequential_subspaces(space)
            imputed += _hierarchical_choice(downdate, imputed, fit, space, subspaces)
        values[downdate.rows, downdate.columns[:, None]] = imputed[..., 0]
        df[downdate.columns] -= downdate.lost_df
    return df
