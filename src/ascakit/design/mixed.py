"""A design as the fixed and random columns of a mixed model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ascakit._checks import as_names
from ascakit._groups import first_rows
from ascakit._linalg import orthonormal, without
from ascakit._structured import dense
from ascakit._types import Bools, Floats, Ints
from ascakit.design import summary
from ascakit.design.coding import Coder
from ascakit.design.contrasts import Contrast, centred_contrasts, read_contrasts
from ascakit.design.design import Design
from ascakit.design.estimability import Estimands, largest_set
from ascakit.design.estimation import Estimation
from ascakit.design.formula import parse, requoted, spelling
from ascakit.design.slopes import Effects, Slope, read_slopes
from ascakit.design.space import Space
from ascakit.design.variables import column_labels, named_columns


class RandomColumns(NamedTuple):
    """A random term's design matrix Z in compact form: each sample's level and entries."""

    codes: Ints
    columns: Floats
    names: list[str]
    groups: tuple[int, ...]
    """For each column, its group. Only the effects of one group may be correlated."""


@dataclass(frozen=True, eq=False)
class MixedLayout:
    """The columns of a mixed model.

    Attributes
    ----------
    formula : str
        As it was written.
    design : Design
        The same without random slopes.
    options : mapping
        The keywords that `design` was read with.
    contrasts : dict
        Each factor's coding.
    slopes : dict
        The slopes of each random term that has any.
    no_intercept : frozenset of str
        The random terms that have only slopes.
    absent : tuple of str
        The fixed terms that are held at zero.
    """

    formula: str
    design: Design
    options: Mapping[str, Any]
    contrasts: dict[str, Contrast]
    slopes: dict[str, tuple[Slope, ...]]
    no_intercept: frozenset[str]
    absent: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        formula: str,
        design: Design,
        options: Mapping[str, Any],
        slopes: Effects,
    ) -> Self:
        """Join a design with the slopes that were split from its formula."""
        names = {term.variables: name for name, term in design.terms.items()}
        covariates = named_columns(as_names(options.get("covariates")), design.table)
        by_term, no_intercept = {}, frozenset[str]()
        for unit, sets in slopes.items():
            name = names[frozenset(map(spelling, unit))]
            by_term[name] = read_slopes(unit, sets, design.table, covariates)
            no_intercept |= set() if sets[0].intercept else {name}
        coding, reference = options.get("coding", "sum"), options.get("reference")
        contrasts = read_contrasts(coding, reference, design.variables)
        return cls(formula.strip(), design, options, contrasts, by_term, no_intercept)

    def take(self, rows: Ints, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Return the layout of some rows; see :meth:`Design.take`."""
        slopes = {name: tuple(s.take(rows) for s in group) for name, group in self.slopes.items()}
        return replace(self, design=self.design.take(rows, relabel), slopes=slopes)

    @cached_property
    def _coder(self) -> Coder:
        design = self.design
        terms = {name: term for name, term in design.terms.items() if not term.random}
        return Coder(terms, design.variables, self.contrasts, design.space.cell)

    @cached_property
    def fixed(self) -> dict[str, Floats]:
        """Each fixed term's samples x columns coding. An absent term has no columns."""
        coder = self._coder
        return {
            name: dense(coder.matrix(name))[coder.cell, : 0 if name in self.absent else None]
            for name in coder.terms
        }

    @cached_property
    def matrix(self) -> Floats:
        """The fixed-effects design matrix X, with the intercept first."""
        return np.hstack([np.ones((len(self.design), 1)), *self.fixed.values()])

    def positions(self, terms: Sequence[str]) -> Ints:
        """Find the columns of some terms in `matrix`. A random term has none."""
        owners = ["", *(name for name, coding in self.fixed.items() for _ in coding.T)]
        return np.flatnonzero([owner in terms for owner in owners])

    def has_fixed_coding(self, terms: Sequence[str]) -> bool:
        """Tell whether rows of `matrix` give some terms the effect that their own layout would.

        A covariate is centred anew, which moves only the intercept unless it interacts.
        """
        coder = self._coder
        return all(contrast.kind != "weighted" for contrast in self.contrasts.values()) and not any(
            coder.by_complement(term)
            or (term.covariates and (name in terms or len(term.variables) > 1))
            for name, term in coder.terms.items()
        )

    @property
    def column_names(self) -> list[str]:
        """The names of the columns of `matrix`."""
        coder, names = self._coder, ["Intercept"]
        for name, coding in self.fixed.items():
            numbered = [f"{name}[{i}]" for i in range(coding.shape[1])]
            unnamed = name in self.absent or coder.by_complement(coder.terms[name])
            names += numbered if unnamed else coder.labels(name)
        return names

    @cached_property
    def random(self) -> dict[str, RandomColumns]:
        """Each random term's levels and columns."""
        design, by_term = self.design, {}
        for name, term in design.terms.items():
            if not term.random:
                continue
            base = np.ones((len(design), 1))
            for covariate in term.covariates:
                base = base * design.variables[covariate].centred
            slopes, present = self.slopes.get(name, ()), slice(name in self.no_intercept, None)
            by_term[name] = RandomColumns(
                design.levels(term.factors),
                np.hstack([base, *(slope.columns for slope in slopes)][present]),
                [name, *(f"{name}:{label}" for slope in slopes for label in slope.names)][present],
                (0, *(slope.group for slope in slopes for _ in slope.names))[present],
            )
        return by_term

    @cached_property
    def _estimation(self) -> Estimation:
        """Of the fixed terms alone, in centred coding."""
        centred = centred_contrasts(self.contrasts)
        coder = replace(self._coder, contrasts=centred, _built={})
        space = Space(coder.cell, {name: coder.matrix(name) for name in coder.terms}, {})
        return Estimation(space, coder, centred)

    def comparable(self, terms: Sequence[str]) -> Bools:
        """Do as :meth:`Design.comparable` does, for the fixed terms."""
        design = self.design
        factors = [f for name in terms if name in self.fixed for f in design.terms[name].factors]
        if design.ss_type not in (1, 2) or not (factors and self._estimation.cause):
            return np.ones(len(design), dtype=bool)
        level = design.levels(factors)
        return largest_set(self._estimation.means(factors, first_rows(level)).null_part)[level]

    def mean_map(
        self, factors: Sequence[str], effect_of: str | None = None
    ) -> tuple[Estimands, pd.Index]:
        """Return the map from the coefficients to marginal means or an effect, and the levels."""
        means, levels = self._estimation.by_level(factors, effect_of)
        estimator = means.estimator @ (self._estimation.space.row_basis.T @ self.matrix)
        return replace(means, estimator=estimator), levels

    def hypothesis(self, name: str) -> Floats | None:
        """Return the rows L of a fixed term's Type III hypothesis ``L b = 0``, if it is estimable.

        They are differences from each factor's first level, as in lmerTest. F does not depend on
        that choice, but its approximate df do, slightly.
        """
        estimation, term = self._estimation, self.design.terms[name]
        rows = first_rows(self.design.levels(term.factors))
        if term.factors and not estimation.means(term.factors, rows).estimable.all():
            return None
        space, effect, variables = estimation.space, estimation.effect(name), self.design.variables
        functions = np.asarray(effect.estimator @ (space.row_basis.T @ self.matrix))
        treatment = {f: Contrast("reference", variables[f].levels[0]) for f in self.contrasts}
        coder = replace(self._coder, contrasts=treatment, _built={})
        if term.within or coder.matrix(name).shape[1] != len(functions):
            return functions
        margins = [
            np.ones((len(space.basis), 1)),
            *(dense(coder.matrix(other)) for other in term.contains),
        ]
        adjusted = without(orthonormal(np.hstack(margins)), dense(coder.matrix(name)))
        effects = space.basis @ effect.span @ functions
        return np.asarray(np.linalg.lstsq(adjusted, effects, rcond=None)[0])

    def _is_covariate(self, slope: Slope) -> bool:
        variable = self.design.variables.get(spelling(slope.code))
        return variable is not None and not variable.is_factor and len(slope.names) == 1

    @property
    def hidden_slopes(self) -> list[str]:
        """The random terms with a slope that is no term of `least_squares_design`."""
        return [name for name, s in self.slopes.items() if not all(map(self._is_covariate, s))]

    @cached_property
    def least_squares_design(self) -> Design:
        """The design with a term for each random slope of a covariate, which is its error."""
        design, added = self.design, []
        table, codes = design.table, {spelling(c): c for c in parse(design.formula).codes}
        for name, slopes in self.slopes.items():
            factors = design.terms[name].factors
            for slope in filter(self._is_covariate, slopes):
                added.append(":".join(map(requoted, [*(codes[f] for f in factors), slope.code])))
            for factor in (design.variables[f] for f in factors):
                if factor.column is not None:  # a refit may have relabelled it
                    table[column_labels(table)[factor.column]] = summary.sample_labels(factor)
        if not added:
            return design
        return Design(" + ".join([design.formula, *added]), table, **self.options)
