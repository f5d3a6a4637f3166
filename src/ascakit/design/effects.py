"""Linear maps from a fit's coordinates to its effects, which depend on the design alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ascakit._linalg import joined, without
from ascakit._structured import Matrix, Structured, dense, thin_product
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats
from ascakit.design.space import Space
from ascakit.design.subspaces import Subspaces


@dataclass(frozen=True, eq=False)
class EffectMap:
    """The effect of data with coordinates Z has the coordinates ``span @ (estimator @ Z)``."""

    span: Matrix
    """Rank x k, orthonormal."""
    estimator: Matrix
    """k x rank."""
    origin: Floats
    """Gives the intercept that the effect deviates from, as ``origin @ Z``."""

    def __add__(self, other: "EffectMap") -> "EffectMap":
        span = joined([self.span, other.span])
        parts = [thin_product(span.T @ part.span, part.estimator) for part in (self, other)]
        return EffectMap(span, parts[0] + parts[1], other.origin)


def coefficients_of(span: Matrix, others: Matrix) -> Matrix:
    """Estimate the coefficients of one orthonormal span beside another."""
    if isinstance(span, Structured):
        # All but a few of its directions are orthogonal to the others, and are just projected on.
        axes = np.linalg.qr(dense(span.T @ others))[0]
        few = span @ axes
        return span.T + thin_product(axes, coefficients_of(few, others) - few.T)
    left, singular, right = np.linalg.svd(without(others, span), full_matrices=False)
    kept = singular > RANK_TOLERANCE
    estimator: Floats = (right[kept].T / singular[kept]) @ left[:, kept].T
    return estimator


def sequential_effect(space: Space, name: str) -> EffectMap:
    """Project on what the term adds to those before it."""
    hypothesis = space.hypotheses[name]
    return EffectMap(hypothesis, hypothesis.T, np.eye(1, space.rank)[0] * space.basis[0, 0])


def adjusted_effect(model: Subspaces, name: str, others: Sequence[str], level: float) -> EffectMap:
    """Take the term's coding times its coefficients, in the model of it and some other terms.

    `level` is the height of the basis's constant first column.
    """
    span = model.terms[name]
    origin = (
        level * coefficients_of(model.intercept, model.span([name, *others], intercept=False))[0]
    )
    return EffectMap(span, coefficients_of(span, model.span(others)), origin)


def regression_effect(spans: dict[str, Matrix], name: str, level: float) -> EffectMap:
    """Do as `adjusted_effect` does, in the model of an intercept and all of the given spans."""
    model = Subspaces(np.eye(len(spans[name]), 1), spans)
    return adjusted_effect(model, name, [other for other in spans if other != name], level)
