"""Confidence and data ellipses around the levels of an effect, from cross-validated scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ascakit._checks import InputError
from ascakit._groups import first_rows
from ascakit._linalg import row_squares
from ascakit._structured import dense
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS
from ascakit.design.whitened import WhitenedDesign
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.effects import Effect, error_terms_of, error_variances
from ascakit.factorize.whitening import whitened_data
from ascakit.inference.uncertainty.refitting import effect_weights

KINDS = ("confidence", "data")


@dataclass(frozen=True, eq=False)
class Ellipse:
    """The points x with ``(x - center) @ inv(shape) @ (x - center) <= 1``.

    Attributes
    ----------
    row : int
        The position of a sample that has this level.
    center : ndarray
    shape : ndarray
        Components x components. The roots of its diagonal are the half-widths along the axes.
    """

    row: int
    center: Floats
    shape: Floats

    def outline(self, n_points: int = 121) -> Floats:
        """Return points on the boundary in two dimensions, or the two ends in one."""
        squares, axes = np.linalg.eigh(self.shape)
        angles = np.linspace(0, 2 * np.pi, n_points)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        sphere = circle if len(squares) == 2 else np.array([[-1.0], [1.0]])
        return np.asarray(self.center + (sphere * np.sqrt(np.maximum(squares, 0))) @ axes.T)


@dataclass(frozen=True, eq=False)
class LevelCovariances:
    """The covariances of each level's mean score, and of single units about it.

    Both are levels x components x components, on `df` degrees of freedom. `rows` has a sample of
    each level.
    """

    rows: Ints
    of_means: Floats
    of_units: Floats
    df: int

    @classmethod
    def of(
        cls,
        design: Design,
        scores: Decomposition,
        terms: tuple[str, ...],
        shared: Callable[[Floats, int], Floats],
        weights: Floats | None = None,
    ) -> Self:
        """Estimate both from the error terms of cross-validated scores.

        `shared` takes the variances of the samples' levels and their df, as `shared_deviations`.
        With the samples' `weights`, a single unit is one of the mean weight.
        """
        if weights is not None:
            design = WhitenedDesign(design, weights)
            scores = whitened_data(scores, design)
        level = design.levels([f for name in terms for f in design.terms[name].factors])
        rows, errors, cell = first_rows(level), error_terms_of(design, terms), design.space.cell
        pooled, ratios = _scatter(design, scores, errors)
        # A level of larger variance than the rest gets wider regions; none gets narrower ones.
        influence = dense(effect_weights(design, terms, cell[rows]) @ design.space.basis.T) ** 2
        in_mean = _excess(influence @ np.bincount(cell, ratios), influence @ design.space.counts)
        in_level = _excess(np.bincount(level, ratios), np.bincount(level))
        of_means = in_mean * _pooled_covariances(design, scores, terms, rows)
        if weights is not None:  # the whitened effect has the root of each row's weight in it
            of_means /= weights[rows, None, None]
        df = min(design.df[name] for name in errors)
        deviations = shared(np.einsum("lcc->lc", of_means)[level], df)[rows]
        of_means += deviations[:, :, None] * deviations[:, None]
        return cls(rows, of_means, in_level * pooled, df)

    def shapes(self, kind: str, confidence: float) -> Floats:
        """Scale the covariances by Hotelling's ``T² = df k / (df - k + 1) F``, for k components."""
        from scipy.special import fdtri

        count, df = self.of_units.shape[-1], self.df
        if df < count:
            raise InputError(
                f"Ellipses in {count} components need as many error degrees of freedom, and there "
                f"are {df}. Ask for n_components={df}."
            )
        limit = df * count / (df - count + 1) * fdtri(count, df - count + 1, confidence)
        return np.asarray(limit * (self.of_means + (self.of_units if kind == "data" else 0)))


def _scatter(
    design: Design, scores: Decomposition, errors: tuple[str, ...]
) -> tuple[Floats, Floats]:
    """Return the covariance of a new unit, and each sample's variance as a multiple of it."""
    scatter = Effect.of(design, scores, errors).matrix()
    variances = error_variances(design, errors) / len(errors)
    pooled = scatter.T @ scatter / variances.sum()
    squares = (scatter @ np.linalg.pinv(pooled) * scatter).mean(axis=1)
    has_residual = variances > RANK_TOLERANCE  # a sample that is fitted exactly has no residual
    return pooled, np.divide(squares, variances, out=np.ones_like(squares), where=has_residual)


def _excess(observed: Floats | Ints, expected: Floats | Ints) -> Floats:
    ratio = observed / np.where(expected > 0, expected, np.inf)
    return np.maximum(ratio, 1)[:, None, None]


def _pooled_covariances(
    design: Design, scores: Decomposition, terms: tuple[str, ...], rows: Ints
) -> Floats:
    """Return the covariance of the effect at some rows, from the mean squares of its errors."""
    by_term, covariances = design.error_terms, []
    for error in error_terms_of(design, terms):
        tested = tuple(name for name in terms if by_term[name].main == error)
        factors = row_squares(effect_weights(design, tested, design.space.cell[rows]))
        # A negative part could make the matrix indefinite; without it the region is wider.
        weights = [(name, w) for name, w in by_term[tested[0]].weights.items() if w > 0]
        mean_square = sum(w * _mean_square(design, scores, name) for name, w in weights)
        covariances.append(factors[:, None, None] * mean_square)
    return np.asarray(sum(covariances))


def _mean_square(design: Design, scores: Decomposition, name: str) -> Floats:
    by_term = design.space.hypotheses
    deviations = scores.residuals if name == RESIDUALS else by_term[name].T @ scores.coordinates
    return deviations.T @ deviations / design.df[name]
