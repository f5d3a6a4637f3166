"""Filling gaps by least squares on each variable's observed rows."""

import numpy as np

from ascakit._groups import spans
from ascakit._linalg import extension
from ascakit._structured import Matrix
from ascakit._types import Bools, Floats
from ascakit.design.space import Space
from ascakit.design.stored import MOST_BLOCK_ROWS
from ascakit.factorize.missing.downdates import Downdate, Downdates
from ascakit.factorize.missing.submodel import Submodel
from ascakit.factorize.weighted_least_squares import pseudo_inverse


def _layers(space: Space) -> list[Matrix]:
    """Split the model into what each term adds to those before it, last term first."""
    names = list(space.spans)
    return [extension(space.span(names[:i]), space.spans[n]) for i, n in enumerate(names)][::-1]


def _hierarchical_choice(
    downdate: Downdate, imputed: Floats, fit: Floats, space: Space, layers: list[Matrix]
) -> Floats:
    """Return the blind change of a fill that leaves least to the highest terms.

    `fit` holds the coordinates of the data with zeros in the gaps.
    """
    open_ = downdate.null_space.any(axis=(1, 2))
    null_space, fit = (
        downdate.null_space[open_],
        (fit.T[..., None] + downdate.along(space.basis, imputed))[open_],
    )
    directions, change = (
        downdate.along(space.basis, downdate.null_space)[open_],
        np.zeros_like(imputed),
    )
    for layer in layers:
        seen = layer.T @ directions
        inverse, rest = pseudo_inverse(seen.swapaxes(1, 2) @ seen)
        step = inverse @ (seen.swapaxes(1, 2) @ (layer.T @ fit))
        change[open_] -= null_space @ step
        fit, null_space, directions = fit - directions @ step, null_space @ rest, directions @ rest
    return change


def impute(values: Floats, missing_mask: Bools, space: Space) -> Floats:
    """Overwrite the gaps with the model's fit to the observed rows; return each residual df.

    Where that fit is not unique, an empty cell gets no interaction of its own, and a subject who
    was never measured is typical of the group.
    """
    np.copyto(values, 0, where=missing_mask)
    coordinates = np.zeros((space.rank, values.shape[1]))
    for rows in spans(len(values), MOST_BLOCK_ROWS):
        coordinates += space.rows(rows).T @ values[rows]
    df, layers = np.full(values.shape[1], float(space.residual_df)), None
    for downdate in Downdates(missing_mask, Submodel.of(space)):
        fit = coordinates[:, downdate.columns]
        imputed = downdate.solve(downdate.own(space.basis @ fit))
        if downdate.null_space.size:
            layers = layers or _layers(space)
            imputed += _hierarchical_choice(downdate, imputed, fit, space, layers)
        values[downdate.rows, downdate.columns[:, None]] = imputed[..., 0]
        df[downdate.columns] -= downdate.lost_df
    return df
