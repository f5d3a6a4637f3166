"""Linear maps from a fit's coordinates to effects, coefficients, means and units."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ascakit._groups import constant_within
from ascakit._linalg import squared_norm
from ascakit._structured import side_by_side, thin_product
from ascakit._types import Floats, Ints
from ascakit.design.coding import Coder
from ascakit.design.contrasts import Contrast
from ascakit.design.effects import EffectMap, adjusted_effect
from ascakit.design.space import Space
from ascakit.design.subspaces import Subspaces
from ascakit.design.terms import RESIDUALS, level_codes
from ascakit.design.units import Units, reduce_to_units

_OUTSIDE_THE_MODEL = 1e-14


class Estimation:
    """Builds the maps of one design, and keeps those that are asked for again.

    Parameters
    ----------
    space : Space
        The model.
    coder : Coder
        The centred coding that `space` was built from.
    contrasts : mapping
        Each factor's coding as the user chose it, which may be by a reference level.
    """

    def __init__(self, space: Space, coder: Coder, contrasts: Mapping[str, Contrast]) -> None:
        self.space = space
        self.terms = coder.terms
        self.centred_coder = coder
        self.chosen_coder = (
            coder
            if contrasts == coder.contrasts
            else Coder(coder.terms, coder.variables, contrasts, coder.cell)
        )
        self._effects: dict[tuple[str, tuple[str, ...], bool], EffectMap] = {}
        self._units = {RESIDUALS: Units(RESIDUALS, np.arange(space.n_rows), space)}

    def _chosen_span(self, name: str) -> Floats:
        space, coding = self.space, self.chosen_coder.spanning(name)
        if not space.absorbs(coding):
            outside = np.asarray(space.basis @ space.coordinates(coding) - coding)
            if squared_norm(outside) > _OUTSIDE_THE_MODEL * squared_norm(coding):
                raise ValueError(
                    f"Reference coding of {name!r} needs its main effects in the formula. Add "
                    "them, or leave out coding= and reference=."
                )
        span = space.span_of(coding)
        if span.shape[1] != space.spans[name].shape[1]:
            raise ValueError(
                f"{name!r} has an empty cell at a reference level, so its effect has nothing to "
                "be compared with. Choose another reference=, or leave out coding= and "
                "reference=."
            )
        return span

    @cached_property
    def _chosen_spans(self) -> Subspaces:
        spans = {name: self._chosen_span(name) for name in self.terms}
        return Subspaces(self.space.subspaces.intercept, spans)

    def effect(
        self, name: str, beside: Sequence[str] | None = None, *, as_coded: bool = False
    ) -> EffectMap:
        """Return a term's effect beside some others or all, as coded or else centred."""
        others = [other for other in (self.terms if beside is None else beside) if other != name]
        as_coded = as_coded and self.chosen_coder is not self.centred_coder
        key = (name, tuple(others), as_coded)
        if key not in self._effects:
            model = self._chosen_spans if as_coded else self.space.subspaces
            self._effects[key] = adjusted_effect(model, name, others, self.space.basis[0, 0])
        return self._effects[key]

    def coefficients(self) -> tuple[Floats, list[str]]:
        """Return the map to the coefficients of the labelled codings, and their names."""
        blocks, names = [], ["Intercept"]
        for name in self.terms:
            effect = self.effect(name, as_coded=True)
            span = self.chosen_coder.coefficients(name, self.space.basis @ effect.span)
            blocks.append((span @ effect.estimator).T)
            names += self.chosen_coder.labels(name)
        return side_by_side(effect.origin[:, None], *blocks).T, names

    def means(self, factors: Sequence[str], rows: Ints) -> Floats:
        """Return the map to the marginal means of the factors' levels that some rows have."""
        variables = self.centred_coder.variables
        groups = level_codes(tuple(factors), variables)
        settled = {
            name
            for name, variable in variables.items()
            if variable.is_factor and constant_within(variable.codes, groups)
        }
        basis = self.space.basis[self.space.cell[rows]]
        origin = self.effect(next(iter(self.terms))).origin
        means = thin_product(np.ones((len(rows), 1)), origin[None])
        for name, term in self.terms.items():
            if term.variables <= settled:
                effect = self.effect(name)
                means = means + thin_product(basis @ effect.span, effect.estimator)
        return means

    def units(self, error_term: str) -> Units:
        """Return the levels of a random term, or the samples, as a design of their own."""
        if error_term not in self._units:
            term = self.terms[error_term]
            effects = {
                name: self.effect(name)
                for name, other in self.terms.items()
                if name == error_term
                or (name in term.contains and set(term.covariates) <= other.variables)
            }
            self._units[error_term] = reduce_to_units(
                self.centred_coder, self.space, error_term, effects
            )
        return self._units[error_term]
