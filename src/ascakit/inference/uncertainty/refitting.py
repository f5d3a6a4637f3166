"""What bootstraps and cross-validation ask of a model, and how they compare its refits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ascakit._checks import InputError, listing
from ascakit._linalg import transposed
from ascakit._structured import Matrix, dense
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.components import Components
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.inference.uncertainty.intercept_refits import InterceptRefits
from ascakit.inference.uncertainty.sampling_units import MAKE_FIXED

_ALL = slice(None)


def fixed_terms(caller: str, model: EffectModel, term: str) -> tuple[str, ...]:
    """Find the terms that a text names, refusing those whose levels a refit does not keep."""
    check_model(caller, model)
    names, terms = model.design.resolve(term), model.design.terms
    if RESIDUALS in names:
        raise InputError(f"{caller} needs fixed terms. For the residuals, use model.sca(term).")
    if random := [name for name in names if terms[name].random]:
        raise InputError(
            f"{caller} needs fixed terms, whose levels recur in every refit, and "
            f"{listing(random)} is random. If its levels are of interest, {MAKE_FIXED}."
        )
    model.responses.check_loadable(caller)  # a refit would blame the design
    return names


def procrustes(loadings: Floats, target: Floats) -> Floats:
    """Return the rotation or reflection that brings loadings, or a stack, closest to a target."""
    left, _, right = np.linalg.svd(transposed(loadings) @ target)
    return np.asarray(left @ right)


def effect_weights(design: Design, terms: tuple[str, ...], cells: Ints | slice = _ALL) -> Matrix:
    """Return the map from a fit's coordinates to the effect in each cell, or in some."""
    effect = design.effect_map(terms)
    return (design.space.basis @ effect.span)[cells] @ effect.estimator


def fixed_basis(design: Design) -> Floats:
    """Return an orthonormal basis of the intercept and the fixed terms, samples x rank."""
    space = design.space
    span = space.span(name for name, term in design.terms.items() if not term.random)
    return dense(space.basis @ span)[space.cell]


@dataclass(frozen=True, eq=False)
class Refits:
    """Repeats a component analysis on chosen rows, and matches it with that of all rows.

    `basis` is an orthonormal basis of the fixed terms, with a row for each sample. `direct` is a
    quicker route to the same loadings, where there is one.
    """

    model: EffectModel
    term: str
    loadings: Floats
    basis: Floats
    direct: InterceptRefits | None

    @classmethod
    def of(cls, model: EffectModel, sca: Components) -> Self:
        """Prepare for the components of the whole model."""
        basis = fixed_basis(model.design)
        direct = InterceptRefits.of(model, model.design.resolve(sca.term), basis)
        return cls(model, sca.term, sca.loadings.to_numpy(), basis, direct)

    def aligned(self, rows: Ints, relabel: Mapping[str, Ints] | None = None) -> Floats:
        """Return a refit's loadings, after Procrustes rotation."""
        count = self.loadings.shape[1]
        loadings = self.direct.loadings(rows, relabel or {}, count) if self.direct else None
        if loadings is None:
            loadings = self._refitted_loadings(rows, relabel)
        return loadings @ procrustes(loadings, self.loadings)

    def _refitted_loadings(self, rows: Ints, relabel: Mapping[str, Ints] | None) -> Floats:
        loadings = self.model._resampled(rows, relabel)._loadings(
            self.model.design.resolve(self.term), self.loadings.shape[1]
        )
        basis = self.basis[rows]
        if np.linalg.matrix_rank(basis.T @ basis, 1e-12, hermitian=True) < basis.shape[1]:
            raise InputError("The drawn units lack a level, or any variation in a covariate.")
        return loadings
