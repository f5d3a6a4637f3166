"""Sums of squares of the observed rows, from the coordinates of a table whose gaps were filled."""

import numpy as np

from ascakit._linalg import joined, squared_norm, without
from ascakit._structured import Structured
from ascakit._types import Floats
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.missing.inverses import pseudo_inverse
from ascakit.factorize.missing.patches import Patches
from ascakit.factorize.missing.submodel import Submodel


def _effect_within(data: Decomposition, model: Floats, term: Floats) -> tuple[Floats, float]:
    """Fill the gaps from a part of the model; return a term's coordinates, and the residual df."""
    assert data.gaps is not None
    assert data.observed_df is not None
    space, effect = data.space, term.T @ data.coordinates
    if model.shape[1] == space.rank:
        return effect, float(data.observed_df.mean())
    basis, lost = space.basis @ term, 0.0
    for patch in Patches(data.gaps, Submodel.of(space, model), term.shape[1]):
        left_out = space.basis @ without(model, data.coordinates[:, patch.columns])
        effect[:, patch.columns] -= patch.along(basis, patch.solve(patch.own(left_out)))[..., 0].T
        lost += patch.lost_df.sum()
    return effect, space.n_rows - model.shape[1] - lost / data.shape[1]


def _by_covariance(patches: Patches, basis: Floats, effect: Floats) -> tuple[float, float]:
    """Weigh the effect by its covariance in the model that holds the term, as Wald's test does."""
    ss = df = 0.0
    for patch in patches:
        reach = patch.at_gaps(basis)
        free = reach.swapaxes(1, 2) @ patch.blind
        known = pseudo_inverse(free @ free.swapaxes(1, 2))[1]
        reach, own = reach @ known, known.swapaxes(1, 2) @ effect.T[patch.columns, :, None]
        covariance = np.eye(known.shape[2]) + reach.swapaxes(1, 2) @ patch.solve(reach)
        ss += float(np.vdot(own, np.linalg.solve(covariance, own)))
        df += round(squared_norm(known))
    return ss, df / effect.shape[1]


def observed_gain(data: Decomposition, before: Floats, added: Floats) -> tuple[float, float]:
    """Return the sum of squares that one subspace adds to another, and its mean df."""
    assert data.gaps is not None
    space, larger = data.space, joined([before, added])
    basis, (effect, df) = space.basis @ added, _effect_within(data, larger, added)
    # Without a term that lies between subjects, a model does not fit the subjects' means.
    if isinstance(before, Structured) and not isinstance(basis, Structured):
        patches = Patches(data.gaps, Submodel.of(space, larger), added.shape[1])
        ss, df = _by_covariance(patches, basis, effect)
        return data.above_rounding(ss), df
    ss, lost = squared_norm(effect), 0.0
    for patch in Patches(data.gaps, Submodel.of(space, before)):
        in_gaps = patch.own(basis @ effect[:, patch.columns])
        ss -= float(np.vdot(in_gaps, patch.solve(in_gaps)))
        lost += patch.lost_df.sum()
    df = space.n_rows - before.shape[1] - lost / data.shape[1] - df
    return (data.above_rounding(ss), df) if df > 0.5 / data.shape[1] else (0.0, 0.0)
