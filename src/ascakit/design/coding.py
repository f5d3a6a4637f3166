"""Coding matrices: one row for each cell of the design, and the columns of one term."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from ascakit._checks import InputError
from ascakit._groups import combine, first_rows, indicator
from ascakit._linalg import column_squares, complement, orthonormal, without
from ascakit._structured import Matrix, dense, one_in_each_row, side_by_side, structure_pays
from ascakit._types import Floats, Ints
from ascakit.design.contrasts import Contrast
from ascakit.design.level_coding import level_coding
from ascakit.design.subspaces import column_span
from ascakit.design.terms import Term, Variables


def interaction_columns(codings: list[Floats], n_rows: int) -> Floats:
    """Return the row-wise Kronecker (Khatri-Rao) product of some codings."""

    def pair(left: Floats, right: Floats) -> Floats:
        return (left[:, :, None] * right[:, None, :]).reshape(n_rows, -1)

    return reduce(pair, codings, np.ones((n_rows, 1)))


@dataclass(eq=False)
class Coder:
    """Builds each term's coding on the cells: the distinct rows of the design."""

    terms: Mapping[str, Term]
    variables: Variables
    contrasts: Mapping[str, Contrast]
    cell: Ints
    _built: dict[str, Matrix] = field(default_factory=dict)
    _units: dict[tuple[str, ...], Ints] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rows = first_rows(self.cell)
        self.counts = np.bincount(self.cell)

    def units(self, factors: tuple[str, ...]) -> Ints:
        """Give each cell the number of its combination of the factors' levels."""
        if factors not in self._units:
            codes = (self.variables[name].codes[self.rows] for name in factors)
            self._units[factors] = combine(codes, len(self.rows))
        return self._units[factors]

    def empty_cells(self, term: Term) -> int:
        """Count the combinations of the term's levels that no sample has."""
        possible = prod(len(self.variables[name].levels) for name in term.factors)
        return possible - int(self.units(term.factors).max()) - 1

    def _slopes(self, term: Term) -> Floats:
        centred = [self.variables[name].centred[self.rows] for name in term.covariates]
        return interaction_columns(centred, len(self.rows))

    def indicators(self, term: Term) -> Matrix:
        """Return an indicator for each level, times any covariates: Z, if the term is random."""
        units, slopes = self.units(term.factors), self._slopes(term)
        if slopes.shape[1] == 1:
            return one_in_each_row(slopes[:, 0], units, int(units.max()) + 1)
        return interaction_columns([indicator(units), slopes], len(self.rows))

    def _all_coded(self, term: Term, kind: str) -> bool:
        return bool(term.factors) and all(self.contrasts[f].kind == kind for f in term.factors)

    def by_complement(self, term: Term) -> bool:
        """Tell whether the term is coded as what its levels add to the terms that it contains."""
        if term.random or term.nested:
            return True
        varying = [name for name in term.factors if name not in term.within]
        if term.covariates or any(self.contrasts[name].kind == "reference" for name in varying):
            return False
        return bool(term.within) or (bool(term.contains) and self.empty_cells(term) > 0)

    def _margins(self, term: Term, *, same_slopes: bool) -> Matrix:
        margins = [
            self.matrix(name)
            for name, other in self.terms.items()
            if name in term.contains
            and (not same_slopes or set(term.covariates) <= other.variables)
        ]
        intercept = [] if same_slopes and term.covariates else [np.ones((len(self.rows), 1))]
        return side_by_side(np.empty((len(self.rows), 0)), *intercept, *margins)

    def unit_coordinates(self, term: Term, columns: Matrix) -> Matrix:
        """Regress columns on the term's `indicators` Z: ``diag(Z'Z)⁻¹ Z' columns``."""
        Z = self.indicators(term)
        lengths = column_squares(Z)
        coordinates: Matrix = Z.T @ columns / np.where(lengths > 0, lengths, 1)[:, None]
        return coordinates

    def _estimable_units(self, term: Term) -> Ints:
        """List the term's levels, less those whose slope is aliased with their intercept."""
        units = self.units(term.factors)
        intercepts = (self.terms[name].variables == {*term.factors} for name in term.contains)
        if not (term.covariates and any(intercepts)):
            return np.arange(int(units.max()) + 1)
        slope = self._slopes(term)[:, 0]
        return np.unique(units[slope != slope[first_rows(units)][units]])

    def _complement(self, term: Term) -> Matrix:
        """Code a term by the contrasts of its levels that are orthogonal to its margins."""
        if term.covariates and self._slopes(term).shape[1] > 1:
            raise InputError(
                f"The nested or random term {term.name!r} has a covariate of several columns. "
                "Give it one slope a term, as in (x + I(x**2)||unit), or write it before a bar in "
                "rm_asca, as in (poly(x, 2)|unit)."
            )
        margins = self.unit_coordinates(term, self._margins(term, same_slopes=True))
        if self._all_coded(term, "weighted"):
            margins = margins * np.bincount(self.units(term.factors), self.counts)[:, None]
        if not term.covariates:
            return level_coding(self.units(term.factors), column_span(margins))
        coded = self._estimable_units(term)
        return self.indicators(term)[:, coded] @ complement(column_span(margins[coded]))

    def _product(self, term: Term) -> Floats:
        """Code a term by the products of its factors' contrasts and its centred covariates."""
        if len(term.factors) > 1 and not term.covariates and self._all_coded(term, "weighted"):
            return self._weighted_interaction(term)
        codings = []
        for name in term.factors:
            factor = self.variables[name]
            full = name in term.within
            matrix = np.eye(len(factor.levels)) if full else self.contrasts[name].matrix(factor)
            codings.append(matrix[factor.codes[self.rows]])
        columns = interaction_columns([*codings, self._slopes(term)], len(self.rows))
        if len(term.variables) == 1 or not self._all_coded(term, "weighted"):
            return columns
        weights = np.sqrt(self.counts)[:, None]
        margins = orthonormal(weights * self._margins(term, same_slopes=False))
        weighted: Floats = without(margins, weights * columns) / weights
        return weighted

    def _weighted_interaction(self, term: Term) -> Floats:
        """Code as te Grotenhuis et al. (2017) do: 1 in a column's own cell, balanced by counts."""
        factors = [self.variables[name] for name in term.factors]
        codings = [Contrast().matrix(factor)[factor.codes[self.rows]] for factor in factors]
        signs = interaction_columns(codings, len(self.rows))
        in_cell = interaction_columns([np.maximum(c, 0) for c in codings], len(self.rows))
        units = self.units(term.factors)
        sizes = np.bincount(units, self.counts)[units]
        weighted: Floats = signs * np.maximum(self.counts @ in_cell, 1) / sizes[:, None]
        return weighted

    def matrix(self, name: str) -> Matrix:
        """Return the term's cells x columns coding."""
        if name not in self._built:
            term = self.terms[name]
            build = self._complement if self.by_complement(term) else self._product
            self._built[name] = build(term)
        return self._built[name]

    def spanning(self, name: str) -> Matrix:
        """Return columns that span the term's coding, in a form that a `Space` can absorb."""
        term = self.terms[name]
        if len(term.variables) > 1 or term.covariates or self.by_complement(term):
            return self.matrix(name)
        factor, level = self.variables[term.factors[0]], self.units(term.factors)
        if not structure_pays(len(factor.levels), 1):
            return self.matrix(name)
        weights = self.contrasts[factor.name].weights(factor)
        in_order = weights[factor.codes[self.rows[first_rows(level)]], None]
        return level_coding(level, orthonormal(in_order))

    def labelled(self, name: str) -> Matrix:
        """Return a coding whose columns have names. A complement gets a column for each level."""
        term = self.terms[name]
        return self.indicators(term) if self.by_complement(term) else self.matrix(name)

    def coefficients(self, name: str, effects: Matrix) -> Matrix:
        """Express columns that lie in a term's span as multiples of its labelled columns."""
        term = self.terms[name]
        if self.by_complement(term):
            return self.unit_coordinates(term, effects)
        if len(term.variables) == len(term.factors) == 1:
            factor = self.variables[term.factors[0]]
            cells = self.cell[first_rows(factor.codes)]
            return effects[np.delete(cells, self.contrasts[factor.name].omitted(factor))]
        lengths = np.linalg.norm(columns := dense(self.matrix(name)), axis=0)
        lengths[lengths == 0] = 1
        multiples = np.linalg.lstsq(columns / lengths, dense(effects), rcond=None)[0]
        return np.asarray(multiples / lengths[:, None])

    def labels(self, name: str) -> list[str]:
        """Name the columns of `labelled`."""
        term = self.terms[name]
        if self.by_complement(term):
            rows = self.rows[first_rows(self.units(term.factors))]
            factors = [self.variables[factor] for factor in term.factors]
            cells = ([f"{f.name}[{f.levels[f.codes[row]]}]" for f in factors] for row in rows)
            return [":".join([*cell, *term.covariates]) for cell in cells]
        by_variable = [self._column_names(term, v) for v in term.factors + term.covariates]
        return [":".join(names) for names in product(*by_variable)]

    def _column_names(self, term: Term, name: str) -> list[str]:
        variable = self.variables[name]
        if variable.values is not None:
            width = variable.values.shape[1]
            return [name] if width == 1 else [f"{name}[{i}]" for i in range(width)]
        omitted = None if name in term.within else self.contrasts[name].omitted(variable)
        return [f"{name}[{level}]" for i, level in enumerate(variable.levels) if i != omitted]
