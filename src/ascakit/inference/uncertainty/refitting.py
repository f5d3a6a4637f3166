"""What bootstraps and cross-validation ask of a model, and how they compare its refits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from ascakit._checks import listing
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.stored import check_loadable
from ascakit.design.terms import RESIDUALS
from ascakit.factorize import ASCAModel
from ascakit.factorize.components import Components
from ascakit.preprocess.intake import Responses, StoredResponses

_ALL = slice(None)


@runtime_checkable
class Refittable(Protocol):
    """A fitted model that can repeat its fit, preprocessing included, on chosen rows."""

    @property
    def design(self) -> Design:
        """The design, in the order of the responses."""

    @property
    def responses(self) -> Responses:
        """The data as they were given."""

    def refit(self, rows: Any, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Fit the same model to some rows, which may repeat."""

    def sca(self, term: str, n_components: int | None = None) -> Components:
        """Return the components of an effect."""

    def transform(
        self, new_responses: Any, term: str, n_components: int | None = None, *, design: Any = None
    ) -> pd.DataFrame:
        """Project samples on the loadings of an effect."""


def fixed_terms(caller: str, model: object, term: str) -> tuple[str, ...]:
    """Find the terms that a text names, refusing those whose levels a refit does not keep."""
    if not isinstance(model, Refittable):
        raise TypeError(
            f"{caller} takes a fitted model, such as asca(...), not {type(model).__name__}."
        )
    names, terms = model.design.resolve(term), model.design.terms
    if random := [name for name in names if name == RESIDUALS or terms[name].random]:
        raise ValueError(
            f"{caller} needs fixed terms, whose levels recur in every refit, and "
            f"{listing(random)} is random. If its levels are of interest, name it in fixed=."
        )
    if isinstance(model.responses, StoredResponses):
        check_loadable(model.responses.table.shape, caller)  # a refit would blame the design
    return names


def procrustes(loadings: Floats, target: Floats) -> Floats:
    """Return the rotation or reflection that brings loadings closest to a target."""
    left, _, right = np.linalg.svd(loadings.T @ target)
    return np.asarray(left @ right)


def effect_weights(design: Design, terms: tuple[str, ...], cells: Ints | slice = _ALL) -> Floats:
    """Return the map from a fit's coordinates to the effect in each cell, or in some."""
    effect = design.effect_map(terms)
    return (design.space.basis @ effect.span)[cells] @ effect.estimator


def scores_and_loadings(model: Refittable, term: str, count: int) -> tuple[Floats, Floats]:
    """Return no more of a refit's components than is compared."""
    if isinstance(model, ASCAModel):
        return model.scores_and_loadings(model.design.resolve(term), count)
    found = model.sca(term, count)
    return found.scores.to_numpy(), found.loadings.to_numpy()


@dataclass(frozen=True, eq=False)
class Refits:
    """Repeats a component analysis on chosen rows, and matches it with that of all rows.

    `basis` is an orthonormal one of the fixed terms, with a row for each sample.
    """

    model: Refittable
    term: str
    loadings: Floats
    basis: Floats

    @classmethod
    def of(cls, model: Refittable, whole: Components) -> Self:
        """Prepare for the components of the whole model."""
        space, terms = model.design.space, model.design.terms
        fixed = space.span(name for name, term in terms.items() if not term.random)
        return cls(model, whole.term, whole.loadings.to_numpy(), (space.basis @ fixed)[space.cell])

    def aligned(
        self, rows: Ints, relabel: Mapping[str, Ints] | None = None
    ) -> tuple[Floats, Floats]:
        """Return a refit's turned loadings, and its scores as carried to all samples."""
        refit, basis = self.model.refit(rows, relabel), self.basis
        scores, loadings = scores_and_loadings(refit, self.term, self.loadings.shape[1])
        own = basis[rows]
        slopes, _, rank, _ = np.linalg.lstsq(own.T @ own, own.T @ scores, rcond=1e-12)
        if rank < basis.shape[1]:
            raise ValueError("The drawn units lack a level, or the spread of a covariate.")
        turn = procrustes(loadings, self.loadings)
        return loadings @ turn, basis @ (slopes @ turn)
