"""Marginal means of one variable under a mixed model, with Satterthwaite's df."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import check_share
from ascakit._result import noted
from ascakit._types import Bools, Floats
from ascakit.design.mixed import MixedLayout
from ascakit.factorize.mixed.effects import engine
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.factorize.mixed.model import MixedFit
from ascakit.inference.follow_up.contrasts import Estimates, compared_factors, label_position


def _random_part(layout: MixedLayout, fit: MixedFit) -> tuple[Any, Any, list[Any]]:
    """Return Z, the effects' covariance G, and G's derivative by each of its parameters.

    All are sparse.
    """
    from scipy.sparse import csr_array

    terms = list(layout.random.values())
    sizes = [len(term.names) * (int(term.codes.max()) + 1) for term in terms]
    n_rows, size, derivatives = len(layout.matrix), sum(sizes), []
    Z, G = csr_array((n_rows, size)), csr_array((size, size))
    for term, covariance, end in zip(terms, fit.covariances, np.cumsum(sizes), strict=True):
        width = len(term.names)
        firsts = np.arange(end - width * (term.codes.max() + 1), end, width)
        for i in range(width):
            places = np.arange(n_rows), firsts[term.codes] + i
            Z = Z + csr_array((term.columns[:, i], places), shape=Z.shape)
            for j in (j for j in range(i + 1) if term.groups[j] == term.groups[i]):
                half = csr_array((np.ones(len(firsts)), (firsts + i, firsts + j)), shape=G.shape)
                derivatives.append(half if i == j else half + half.T)
                G = G + covariance[i, j, 0] * derivatives[-1]
    return Z, G, derivatives


def _information(ZZ: Any, ZX: Floats, C: Floats, derivatives: list[Any], df: int) -> Floats:
    """Return the traces of ``P D`` and ``P D P D``, for ``P = ZZ - ZX C ZX'`` and each D."""
    information = np.full((len(derivatives) + 1,) * 2, float(df))
    parts = [(ZZ @ d, d @ ZX, C @ ZX.T @ (d @ ZX)) for d in derivatives]
    for i, (full, moved, thin) in enumerate(parts, start=1):
        information[0, i] = information[i, 0] = full.trace() - thin.trace()
        information[i, 1:] = [
            full.multiply(other.T).sum() - 2 * np.vdot(moved @ C, other @ ZX) + np.vdot(thin.T, own)
            for other, _, own in parts
        ]
    return information


def _estimates(layout: MixedLayout, fit: MixedFit, seen: Bools, weights: Floats) -> Estimates:
    """Estimate ``weights @ coefficients``, with df from the expected information.

    The overall scale stands in for the residual variance, which needs no n x n matrix.
    """
    from scipy.sparse import csc_array, identity
    from scipy.sparse.linalg import inv

    # In units of the residual variance, whose square could overflow or underflow.
    noise = fit.residual_variance[0]
    Z, G, derivatives = _random_part(layout, fit)
    C, G = np.asarray(fit.coefficient_covariance)[..., 0] / noise, G / noise
    X, Z = layout.matrix[seen], Z[np.flatnonzero(seen)]
    # Z'V⁻¹X and Z'V⁻¹Z, by Woodbury's identity.
    inner = csc_array(identity(G.shape[0]) + Z.T @ Z @ G)
    inverse = inv(inner) if derivatives else inner
    ZX, ZZ = inverse @ (Z.T @ X), inverse @ (Z.T @ Z)
    variance, pull = (weights @ C * weights).sum(axis=1), ZX @ C @ weights.T
    gradient = np.array([variance, *((pull * (d @ pull)).sum(axis=0) for d in derivatives)])
    information = _information(ZZ, ZX, C, derivatives, len(X) - X.shape[1])
    df = variance**2 / (gradient * np.linalg.solve(information, gradient)).sum(axis=0)
    return Estimates(weights @ fit.coefficients[:, 0], np.sqrt(variance * noise), df)


def mixed_mean_intervals(
    model: MixedModel, term: str, variable: Hashable, confidence: float
) -> pd.DataFrame:
    """Do what ``mean_intervals`` does, from the variable's own REML fit."""
    confidence, layout = check_share("confidence", confidence), model.layout
    column = label_position(model.variables, variable, "variable")
    means, levels = layout.mean_map(compared_factors(model.design, term))
    values = model.preprocessing.apply(model.responses)[:, [column]]
    fit = engine(layout).fit(values, covariance=True)
    if not fit.fitted[0]:
        raise ValueError(f"{variable!r} is constant or has no fit, so it has no intervals.")
    found = _estimates(layout, fit, ~np.isnan(values[:, 0]), means.estimator)
    table = pd.DataFrame(found.columns("mean", found.critical(confidence)), levels)
    table[["mean", "low", "high"]] += model.preprocessing.offset[column]
    table.loc[unknown := ~means.estimable] = np.nan
    return noted(table.drop(columns="t"), means.note(unknown, unknown))
