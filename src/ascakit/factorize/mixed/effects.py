"""The effect matrices of a fitted mixed model, and their principal axes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._checks import InputError, listing
from ascakit._linalg import orthonormal, squared_norm
from ascakit._tolerances import ZERO_SS_AFTER_STEPS
from ascakit._types import Bools, Floats
from ascakit.design.mixed import MixedLayout
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.effects import Effect, error_terms_of
from ascakit.factorize.mixed.layout import RandomTerm
from ascakit.factorize.mixed.model import MixedDesign, MixedFit
from ascakit.factorize.sca import RESIDUAL_COMPONENTS
from ascakit.factorize.svd import Axes, leading_axes


def engine(layout: MixedLayout, without: str | None = None) -> MixedDesign:
    """Build the mixed model of a layout, or of the same without one term."""
    X = np.delete(layout.matrix, layout.positions([without] if without else []), axis=1)
    if orthonormal(X).shape[1] < X.shape[1]:
        raise InputError(
            f"The fixed terms ({listing(layout.fixed, 12)}) are partly confounded, so their "
            "effects are not defined. Remove one. If a cell is empty, leave out coding=, "
            "reference= and baseline= instead."
        )
    random = {name: term for name, term in layout.random.items() if name != without}
    for name, term in random.items():
        if orthonormal(term.columns).shape[1] < len(term.names):
            raise InputError(f"A random slope of {name!r} is constant or repeated. Remove it.")
    design = MixedDesign(X, [RandomTerm(t.codes, t.columns, t.groups) for t in random.values()])
    if not design.identified:
        raise InputError(
            f"The samples cannot tell the variances of {listing([*random, RESIDUALS], 12)} apart. "
            "A random term needs more samples in a level than it has effects, and a slope must "
            "vary within levels. Remove the finest random term, or a slope."
        )
    return design


@dataclass(frozen=True, eq=False)
class MixedEffects:
    """Centred columns with NaN for missing values, and their fit.

    A column that is constant, or that has no fit, is zero in every effect.
    """

    layout: MixedLayout
    values: Floats
    fit: MixedFit
    reml: bool
    centred: bool
    """Whether an effect is centred before its components are taken."""
    left_out: Bools | None = None
    """Columns that count as failed although they have a fit."""

    @classmethod
    def of(cls, layout: MixedLayout, values: Floats, *, reml: bool, centred: bool = False) -> Self:
        """Fit the columns."""
        fit = engine(layout).fit(values, reml=reml)
        if fit.constant.all():
            raise InputError("The responses do not vary: every variable is the same throughout.")
        return cls(layout, values, fit, reml, centred)

    @cached_property
    def failed(self) -> Bools:
        """Marks the columns that vary but have no fit."""
        failed = self.fit.inestimable | self.fit.unconverged
        return failed if self.left_out is None else failed | self.left_out

    def _zero_if_unfitted(self, estimates: Floats) -> Floats:
        return np.where(self.failed | self.fit.constant, 0.0, estimates)

    @cached_property
    def coefficients(self) -> Floats:
        """The fixed effects."""
        return self._zero_if_unfitted(self.fit.coefficients)

    @cached_property
    def dimensions(self) -> dict[str, Floats]:
        """The effective dimensions of each term and of the residuals."""
        layout, width = self.layout, self.values.shape[1]
        by_term = {name: np.full(width, float(X.shape[1])) for name, X in layout.fixed.items()}
        by_term |= zip([*layout.random, RESIDUALS], self.fit.effective_dimensions, strict=True)
        return {
            name: self._zero_if_unfitted(by_term[name])
            for name in [*layout.design.terms, RESIDUALS]
        }

    @cached_property
    def _residuals(self) -> Floats:
        fitted = self.coefficients[0] + self.matrix(tuple(self.layout.design.terms))
        return self._zero_if_unfitted(np.where(np.isnan(self.values), 0.0, self.values - fitted))

    def matrix(self, terms: tuple[str, ...]) -> Floats:
        """Return the sum of some effects, samples x columns, in a new array."""
        layout = self.layout
        positions = layout.positions(terms)
        matrix: Floats = layout.matrix[:, positions] @ self.coefficients[positions]
        for (name, term), blups in zip(layout.random.items(), self.fit.blups, strict=True):
            if name in terms:
                matrix += np.einsum(
                    "nq,nqv->nv", term.columns, self._zero_if_unfitted(blups)[term.codes]
                )
        if RESIDUALS in terms:
            matrix += self._residuals
        return matrix

    def term_variances(self) -> dict[str, Floats]:
        """Return the variance of each fixed effect, and each random term's mean over samples."""
        layout, fit = self.layout, self.fit
        by_term = {name: self.matrix((name,)).var(axis=0, ddof=1) for name in layout.fixed}
        for (name, term), G in zip(layout.random.items(), fit.covariances, strict=True):
            by_term[name] = np.tensordot(term.columns.T @ term.columns / len(term.codes), G)
        return by_term | {RESIDUALS: fit.residual_variance}

    def effect(self, terms: tuple[str, ...]) -> Effect:
        """Return a sum of effects as its components see it: `centred`, if they are."""
        layout = self.layout
        if not set(terms) <= layout.fixed.keys():
            matrix = self.matrix(terms)
            return Effect.of_matrix(matrix - self.centred * matrix.mean(axis=0))
        positions = layout.positions(terms)
        columns = layout.matrix[:, positions]
        basis, triangle = np.linalg.qr(columns - self.centred * columns.mean(axis=0))
        return Effect(basis, triangle @ self.coefficients[positions], None)

    def origin(self, terms: tuple[str, ...]) -> Floats:
        """Return the point from which the scores of an effect are measured."""
        return np.asarray(self.coefficients[0] + self.centred * self.matrix(terms).mean(axis=0))

    def errors(self, terms: tuple[str, ...]) -> tuple[str, ...]:
        """Name the error terms of an effect."""
        present = tuple(name for name in terms if name not in self.layout.absent)
        return error_terms_of(self.layout.design, present)

    def axes(self, terms: tuple[str, ...], n_components: int | None) -> Axes:
        """Return the principal axes of an effect."""
        what = repr(" + ".join(terms))
        if set(terms) <= set(self.layout.absent):
            raise InputError(
                f"{what} is zero in every variable with equal baselines, so it has no components."
            )
        default = RESIDUAL_COMPONENTS if RESIDUALS in terms else None
        return leading_axes(
            self.effect(terms).core,
            n_components,
            what,
            ZERO_SS_AFTER_STEPS * self.total_ss,
            default,
        )

    @cached_property
    def total_ss(self) -> float:
        """The sum of squares of the columns that have a fit."""
        return squared_norm(np.nan_to_num(self.values[:, ~self.failed], copy=False))
