"""Linear maps from a fit's coordinates to its effects, which depend on the design alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ascakit._block_svd import BlockSVD, has_small_blocks
from ascakit._linalg import joined, without
from ascakit._structured import Matrix, Structured, dense, low_rank_product, recompressed
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats
from ascakit.design.space import Space
from ascakit.design.subspaces import Subspaces


@dataclass(frozen=True, eq=False)
class EffectMap:
    """The effect in data with coordinates C = Q'Y has the coordinates ``span @ estimator @ C``."""

    span: Matrix
    """Rank x k, orthonormal."""
    estimator: Matrix
    """k x rank."""
    origin: Floats
    """Gives the intercept that the effect deviates from, as ``origin @ C``."""

    def __add__(self, other: "EffectMap") -> "EffectMap":
        span = joined([self.span, other.span])
        estimators = [low_rank_product(span.T @ e.span, e.estimator) for e in (self, other)]
        return EffectMap(span, estimators[0] + estimators[1], other.origin)


def coefficients_of(span: Matrix, others: Matrix) -> Matrix:
    """Return the least-squares estimator of the coefficients of `span`, adjusted for `others`.

    Both are orthonormal. By Frisch-Waugh-Lovell it is ``pinv((I - others others') span)``.
    """
    if isinstance(span, Structured) and isinstance(others, Structured):
        adjusted = recompressed(without(others, span))
        if isinstance(adjusted, Structured) and has_small_blocks(adjusted):
            return BlockSVD(adjusted).pseudo_inverse()
        span = dense(span)
    if isinstance(span, Structured):
        # All but a few of its directions are orthogonal to the others, and are just projected on.
        axes = np.linalg.qr(dense(span.T @ others))[0]
        overlapping = span @ axes
        return span.T + low_rank_product(axes, coefficients_of(overlapping, others) - overlapping.T)
    left, singular, right = np.linalg.svd(without(others, span), full_matrices=False)
    nonzero = singular > RANK_TOLERANCE
    estimator: Floats = (right[nonzero].T / singular[nonzero]) @ left[:, nonzero].T
    return estimator


def sequential_effect(space: Space, name: str) -> EffectMap:
    """Return the Type I effect: the projection on what the term adds to those before it."""
    hypothesis = space.hypotheses[name]
    return EffectMap(hypothesis, hypothesis.T, np.eye(1, space.rank)[0] * space.basis[0, 0])


def adjusted_effect(
    model: Subspaces, name: str, others: Sequence[str], constant: float
) -> EffectMap:
    """Take the term's coding times its coefficients, in the model of it and some other terms.

    `constant` is the value in the basis's first column: 1 / sqrt(samples).
    """
    span = model.terms[name]
    origin = (
        constant * coefficients_of(model.intercept, model.span([name, *others], intercept=False))[0]
    )
    return EffectMap(span, coefficients_of(span, model.span(others)), origin)


def regression_effect(spans: dict[str, Matrix], name: str, constant: float) -> EffectMap:
    """Do as `adjusted_effect` does, in the model of an intercept and all of the given spans."""
    model = Subspaces(np.eye(len(spans[name]), 1), spans)
    return adjusted_effect(model, name, [other for other in spans if other != name], constant)
