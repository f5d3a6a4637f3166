"""Effect matrices as products of thin factors, expanded only when asked."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from ascakit._groups import spans
from ascakit._linalg import row_squares, subtract_product
from ascakit._structured import Matrix, side_by_side
from ascakit._types import Floats
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.decomposition import Decomposition

_CHUNK_ENTRIES = 1 << 17
_LEAST_CHUNK_SIDE = 32


def _squares(right: Floats, left: Matrix, residuals: Floats) -> Floats:
    """Return the squared length of each row of ``left @ right + residuals``."""
    squares = np.empty(len(left))
    for rows in spans(len(left), max(_CHUNK_ENTRIES // right.shape[1], _LEAST_CHUNK_SIDE)):
        chunk = left[rows] @ right
        chunk += residuals[rows]
        squares[rows] = row_squares(chunk)
    return squares


@dataclass(frozen=True, eq=False)
class Effect:
    """A sum of effects: ``basis @ core``, plus the residuals if they are among them.

    `basis` is samples x k and orthonormal, and `core` is k x variables.
    """

    basis: Matrix
    core: Floats
    residuals_of: Decomposition | None

    @classmethod
    def of(cls, design: Design, data: Decomposition, terms: tuple[str, ...]) -> Self:
        """Add up some terms, of which there may be none."""
        residuals = data if RESIDUALS in terms else None
        if not (effects := [name for name in terms if name != RESIDUALS]):
            return cls(np.empty((data.shape[0], 0)), np.empty((0, data.shape[1])), residuals)
        effect = design.effect_map(effects)
        return cls(data.rows(effect.span), effect.estimator @ data.coordinates, residuals)

    @classmethod
    def of_matrix(cls, matrix: Floats) -> Self:
        """Take any matrix as an effect."""
        if len(matrix) <= matrix.shape[1]:
            return cls(np.eye(len(matrix)), matrix, None)
        return cls(*np.linalg.qr(matrix), None)

    def row(self, row: int) -> Floats:
        """Return one sample's row."""
        fit, data = self.basis[row] @ self.core, self.residuals_of
        return np.asarray(fit if data is None else fit + data.residuals[row])

    @property
    def residuals(self) -> Floats | None:
        """The residuals, if they are part of the sum."""
        return None if self.residuals_of is None else self.residuals_of.residuals

    def matrix(self) -> Floats:
        """Return the samples x variables matrix, in a new array."""
        if self.residuals is None:
            return self.basis @ self.core
        matrix = self.residuals.copy(order="K")
        if len(self.core):
            subtract_product(matrix, -self.basis, self.core)
        return matrix

    def times(self, columns: Floats) -> Floats:
        """Multiply by a variables x k matrix."""
        product = self.basis @ (self.core @ columns)
        data = self.residuals_of
        return product if data is None else product + data.residuals_times(columns)

    def squares_outside(self, scores: Floats, loadings: Floats) -> Floats:
        """Return the squared length of each row, less its part ``scores @ loadings.T``."""
        # Subtracting before squaring keeps a small remainder exact.
        left, right = side_by_side(self.basis, -scores), np.vstack([self.core, loadings.T])
        if self.residuals_of is None:
            chunks = spans(right.shape[1], max(_CHUNK_ENTRIES // len(left), _LEAST_CHUNK_SIDE))
            return np.asarray(sum(row_squares(left @ right[:, part]) for part in chunks))
        return self.residuals_of.by_row(lambda rows: partial(_squares, right, left[rows]))


def variables_of(design: Design, terms: tuple[str, ...]) -> list[str]:
    """Name the factors and covariates of some terms."""
    chosen = (design.terms[name] for name in terms)
    return list(dict.fromkeys(v for term in chosen for v in term.factors + term.covariates))


def error_terms_of(design: Design, terms: tuple[str, ...]) -> tuple[str, ...]:
    """Name the error terms that augment an effect: those that its terms are tested against."""
    errors = design.error_terms
    mains = (errors[name].main for name in terms if errors.get(name))
    return tuple(dict.fromkeys(main for main in mains if main not in terms))


def error_variances(design: Design, errors: tuple[str, ...]) -> Floats:
    """Return each sample's variance in a sum of error terms, if each term's own variance is 1."""
    space = design.space
    variances = np.zeros(len(space.basis))
    for name in errors:
        if name == RESIDUALS:
            variances += np.maximum(1 - space.leverages, 0) if space.residual_df else 0
        else:
            effect, Z = design.effect_map([name]), design.random_loadings[name]
            estimates = effect.estimator @ space.coordinates(Z)
            variances += row_squares(space.basis @ effect.span @ estimates)
    return variances[space.cell]


def errors_and_residuals(design: Design, terms: tuple[str, ...]) -> tuple[str, ...]:
    """Name an effect's random error terms and, last, the residuals."""
    return tuple(dict.fromkeys([*error_terms_of(design, terms), RESIDUALS]))
