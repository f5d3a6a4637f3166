"""Linear maps from a fit's coordinates to effects, coefficients, means and units."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._linalg import column_squares, row_squares, squared_norm
from ascakit._structured import Matrix, dense, exact_row_squares, low_rank_product, side_by_side
from ascakit._tolerances import OUTSIDE_SPAN
from ascakit._types import Floats, Ints
from ascakit.design import summary
from ascakit.design.coding import Coder
from ascakit.design.contrasts import Contrast
from ascakit.design.covariate_grid import CovariateGrid, Interpolation
from ascakit.design.effects import EffectMap, adjusted_effect, coefficients_of
from ascakit.design.empty_cells import EmptyCells
from ascakit.design.estimability import Estimands, is_estimable
from ascakit.design.space import Space
from ascakit.design.subspaces import Subspaces
from ascakit.design.terms import RESIDUALS
from ascakit.design.units import Units, reduce_to_units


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

    def _chosen_span(self, name: str) -> Matrix:
        space, coding = self.space, self.chosen_coder.spanning(name)
        if not space.absorbs(coding):
            outside = space.basis @ space.coordinates(coding) - coding
            if exact_row_squares(outside).sum() > OUTSIDE_SPAN * squared_norm(coding):
                raise InputError(
                    f"Reference coding of {name!r} needs its main effects in the formula. Add "
                    "them, or leave out coding= and reference=."
                )
        span = space.span_of(name, coding)
        if span.shape[1] != space.spans[name].shape[1]:
            raise InputError(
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
        self, name: str, adjusted_for: Sequence[str] | None = None, *, as_coded: bool = False
    ) -> EffectMap:
        """Return a term's effect adjusted for some others or all, as coded or else centred."""
        others = [t for t in (self.terms if adjusted_for is None else adjusted_for) if t != name]
        as_coded = as_coded and self.chosen_coder is not self.centred_coder
        key = (name, tuple(others), as_coded)
        if key not in self._effects:
            model = self._chosen_spans if as_coded else self.space.subspaces
            self._effects[key] = adjusted_effect(model, name, others, self.space.basis[0, 0])
        return self._effects[key]

    @cached_property
    def _confounded(self) -> bool:
        """Whether the terms have more parameters than the model has degrees of freedom."""
        return 1 + sum(span.shape[1] for span in self.space.spans.values()) > self.space.rank

    @cached_property
    def _empty_cells(self) -> list[EmptyCells]:
        return EmptyCells.of_fixed_terms(self.centred_coder)

    @cached_property
    def cause(self) -> str:
        """Why some functions are not estimable; empty if all are."""
        causes = [str(cells) for cells in self._empty_cells[:1]]
        if self._confounded and not causes:
            aliased = [name for name in self.terms if not self._is_identified(self.effect(name))]
            causes.append(f"{listing(aliased)} are partly confounded")
        return "".join(f"{cause}." for cause in causes)

    def null_part(self, effect: EffectMap) -> Floats:
        """Return the effect's null-space part, cells x any: how it can change in the same fit."""
        span = effect.span
        unidentified = dense(self.space.basis @ (span - span @ (effect.estimator @ span)))
        return np.asarray(unidentified * np.sqrt(self.space.n_rows))

    def _is_identified(self, effect: EffectMap) -> bool:
        return bool(is_estimable(row_squares(self.null_part(effect))).all())

    def coefficients(self) -> tuple[Estimands, list[str]]:
        """Return the coefficients of the labelled codings, and their names."""
        estimators, names, not_estimable = [], ["Intercept"], []
        for name in self.terms:
            effect = self.effect(name, as_coded=True)
            span = self.chosen_coder.coefficients(name, self.space.basis @ effect.span)
            estimators.append((span @ effect.estimator).T)
            names += self.chosen_coder.labels(name)
            if self._confounded:
                in_null_space = row_squares(span - estimators[-1].T @ effect.span)
                not_estimable += (~is_estimable(in_null_space, row_squares(span))).tolist()
        # The intercept is either estimable or wholly within the span of the terms.
        not_estimable = [effect.origin[0] < self.space.basis[0, 0] / 2, *not_estimable]
        aliased = self._dependent_on_empty_cells()
        if self._confounded:
            aliased |= set(compress(names, not_estimable))
        null_part = 1.0 * np.equal.outer(np.array(names), np.array(sorted(aliased), dtype=str))
        estimator = side_by_side(effect.origin[:, None], *estimators).T
        return Estimands(estimator, null_part, self.cause), names

    def _dependent_on_empty_cells(self) -> set[str]:
        """Name the coefficients that are functions of an empty cell's mean."""
        coder, names = self.chosen_coder, set[str]()
        for term in (cells.term for cells in self._empty_cells):
            if coder.by_complement(term):  # all are deviations from a mean of the cells
                names.update(["Intercept"], *map(coder.labels, [*term.contains, term.name]))
            else:
                unused = row_squares(coder.matrix(term.name).T) == 0
                names.update(compress(coder.labels(term.name), unused))
        return names

    def _summed_effects(self, names: list[str], cells: Ints) -> tuple[Matrix, Floats]:
        """Return the estimator and the null part of the intercept plus some effects."""
        space, basis = self.space, self.space.basis[cells]
        if self._confounded:  # the sum can be estimable although its terms are not
            span = space.span(names)
            others = [name for name in self.terms if name not in names]
            nuisance = space.subspaces.span(others, intercept=False) if others else span[:, :0]
            estimator = coefficients_of(span, nuisance)
            effect = EffectMap(span, estimator, np.zeros(space.rank))
            return basis @ span @ estimator, self.null_part(effect)[cells]
        origin = self.effect(next(iter(self.terms))).origin
        means = low_rank_product(np.ones((len(cells), 1)), origin[None])
        for effect in map(self.effect, names):
            means = means + low_rank_product(basis @ effect.span, effect.estimator)
        return means, np.empty((len(cells), 0))

    def _held_fixed(self, factors: Sequence[str]) -> set[str]:
        """Add, to some factors, those that they are nested in."""
        terms = self.terms
        parents = (p for t in terms.values() if t.variables <= {*factors} for p in t.contains)
        return {*factors, *(factor for name in parents for factor in terms[name].factors)}

    def means(self, factors: Sequence[str], rows: Ints) -> Estimands:
        """Return the marginal means of the factors' levels that some rows have.

        Each averages over the levels of other factors, in which the other terms' effects sum to
        zero. That fails only where the average includes an empty cell.
        """
        terms, cells, held_fixed = self.terms, self.space.cell[rows], self._held_fixed(factors)
        names = [name for name, term in terms.items() if term.variables <= held_fixed]
        estimator, *null_parts = self._summed_effects(names, cells)
        for empty in self._empty_cells:
            if not empty.term.covariates:
                shared = empty.shared(held_fixed)
                group = self.centred_coder.units(shared)[cells, None]
                null_parts.append(1.0 * (group == np.flatnonzero(empty.counts_by(shared))))
        return Estimands(estimator, np.hstack(null_parts), self.cause)

    def by_level(
        self, factors: Sequence[str], effect_of: str | None = None
    ) -> tuple[Estimands, pd.Index]:
        """Return the factors' marginal means, or a term's tested effect, and the levels' labels."""
        if factors and isinstance(grid := factors[-1], CovariateGrid):
            return self._means_along(factors[:-1], grid)
        if not factors and effect_of is not None:
            return self._tested_effect(effect_of, np.zeros(1, dtype=np.intp)), pd.Index(["slope"])
        chosen = [self.centred_coder.variables[name] for name in factors]
        rows = summary.sorted_level_rows(chosen)
        functions = (
            self.means(factors, rows) if effect_of is None else self._tested_effect(effect_of, rows)
        )
        return functions, summary.level_index(chosen, rows)

    def _tested_effect(self, name: str, rows: Ints) -> Estimands:
        """Return a term's effect as its test sees it, at the levels of some rows.

        That of a covariate is its slope. The effect is that slope times the centred covariate, so
        a regression recovers it exactly.
        """
        term, space, coder = self.terms[name], self.space, self.centred_coder
        x, level = np.ones(len(coder.rows)), coder.units(term.factors)
        for covariate in term.covariates:
            x *= coder.variables[covariate].centred[coder.rows, 0]
        weights = (level[space.cell[rows], None] == level) * x
        weights /= np.maximum(weights @ x, np.finfo(float).tiny)[:, None]
        effect = self.effect(name, space.adjusted_for.get(name))
        estimator = dense(weights @ space.basis @ effect.span @ effect.estimator)
        return Estimands(estimator, weights @ self.null_part(effect) * np.abs(x).max(), self.cause)

    def variance(self, name: str, coordinates: Floats) -> Floats:
        """Return the variance over the samples of a term's effect, whatever the chosen coding."""
        effect = self.effect(name, self.space.adjusted_for.get(name))
        centred = (effect.span @ (effect.estimator @ coordinates))[1:]  # the first is the mean
        return column_squares(centred) / (self.space.n_rows - 1)

    def _means_along(
        self, factors: Sequence[str], grid: CovariateGrid
    ) -> tuple[Estimands, pd.Index]:
        """Return each level's marginal mean at each point of a grid, and their labels."""
        chosen, count = [self.centred_coder.variables[name] for name in factors], len(grid.points)
        rows = summary.sorted_level_rows(chosen) if chosen else np.zeros(1, np.intp)
        held_fixed, cell = self._held_fixed(factors), self.space.cell
        # Under sum coding, the terms that are left out average to zero.
        weighted = any(c.kind == "weighted" for c in self.centred_coder.contrasts.values())
        names = [
            name
            for name, term in self.terms.items()
            if not term.random
            and (weighted or term.variables <= held_fixed or term.variables & {*grid.columns})
        ]
        at_grid = Interpolation.of(self.centred_coder, names, grid, cell[rows], held_fixed)
        estimator, null_part = self._summed_effects(names, np.arange(len(self.space.basis)))
        of_levels = self.means(factors, rows).null_part.repeat(count, axis=0)
        null_parts = [of_levels, at_grid(null_part), at_grid.null_part]
        labels = [summary.level_index([factor], rows.repeat(count)) for factor in chosen]
        labels.append(pd.Index(np.tile(grid.points, len(rows)), name=grid))
        means = Estimands(at_grid(estimator), np.hstack(null_parts), self.cause)
        return means, pd.MultiIndex.from_arrays(labels)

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
