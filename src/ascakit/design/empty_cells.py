"""The combinations of an interaction's levels that no sample has."""

from collections.abc import Callable, Collection, Iterator
from itertools import compress, islice, product
from math import prod
from typing import Any

import numpy as np

from ascakit._checks import counted, listing
from ascakit._groups import first_rows
from ascakit._types import Bools, Floats
from ascakit.design.coding import Coder
from ascakit.design.formula import parse, quoted, requoted, spelling
from ascakit.design.terms import Term, find_parents
from ascakit.design.variables import Variable

_NAMED_CELLS = 3


class EmptyCells:
    """The empty cells of a term's reference grid, where nested levels stay with their parent."""

    def __init__(self, coder: Coder, term: Term) -> None:
        self._coder, self.term = coder, term
        parents = find_parents(coder.variables)
        outer = tuple(dict.fromkeys([*term.within, *(p for f in term.factors for p in parents[f])]))
        self._factors = tuple(dict.fromkeys([*outer, *term.factors]))
        self._codes = {name: coder.variables[name].codes[coder.rows] for name in self._factors}
        of_parent = first_rows(coder.units(outer))
        self._has: dict[str, Bools] = {}
        """For each factor, parents x levels: whether the level occurs under that parent."""
        for name, codes in self._codes.items():
            nest = coder.units(outer if name in outer else (*term.within, *parents[name]))
            has = np.zeros((nest.max() + 1, codes.max() + 1), dtype=bool)
            has[nest, codes] = True
            self._has[name] = has[nest[of_parent]]
        self.count = int(self.counts_by(())[0])

    @classmethod
    def of_fixed_terms(cls, coder: Coder) -> list["EmptyCells"]:
        """List those of the fixed interactions of factors that have any."""
        fixed = (term for term in coder.terms.values() if not term.random)
        crossed = (term for term in fixed if len(term.factors) - len(term.within) > 1)
        candidates = (cls(coder, term) for term in crossed if coder.empty_cells(term))
        return [cells for cells in candidates if cells.count]

    def shared(self, factors: Collection[str]) -> tuple[str, ...]:
        """Return those of some factors that the term's cells determine."""
        return tuple(name for name in self._factors if name in factors)

    def counts_by(self, factors: tuple[str, ...]) -> Floats:
        """Count, for each combination of some of the factors' levels, its empty cells."""
        group = self._coder.units(factors)
        rows, possible = first_rows(group), np.ones(1)
        for name, has in self._has.items():
            fixed = name in factors
            possible = possible * (has.T[self._codes[name][rows]] if fixed else has.sum(axis=1))
        n_observed = np.bincount(group[first_rows(self._coder.units(self._factors))])
        return np.asarray(possible.sum(axis=-1) - n_observed)

    def _listed(self) -> Iterator[dict[str, int]]:
        observed = set(zip(*(codes.tolist() for codes in self._codes.values()), strict=True))
        for of_parent in zip(*self._has.values(), strict=True):
            for cell in product(*(np.flatnonzero(has).tolist() for has in of_parent)):
                if cell not in observed:
                    yield dict(zip(self._factors, cell, strict=True))

    def __str__(self) -> str:
        factors = [self._coder.variables[name] for name in self.term.factors]
        named = "; ".join(
            ", ".join(f"{factor.name}={factor.levels[cell[factor.name]]}" for factor in factors)
            for cell in islice(self._listed(), _NAMED_CELLS)
        )
        return f"{self.term.name!r} has {counted(self.count, 'empty cell')} ({named})"

    def _separate_level(self) -> tuple[Variable, Any, list[Variable]] | None:
        """Find a level without which the rest is complete, and the factors that it sets apart."""
        factors = [self._coder.variables[name] for name in self.term.factors]
        cells = first_rows(self._coder.units(self.term.factors))
        codes = np.array([self._codes[factor.name][cells] for factor in factors])
        for factor, factor_codes in zip(factors, codes, strict=True):
            level = int(np.bincount(factor_codes).argmin())
            rest, apart = codes[:, factor_codes != level], codes[:, factor_codes == level]
            if prod(len(np.unique(row)) for row in rest) == rest.shape[1]:
                disjoint = (not np.isin(*both).any() for both in zip(apart, rest, strict=True))
                return factor, factor.levels[level], list(compress(factors, disjoint))
        return None

    def _respellings(self, formula: str) -> list[tuple[str, list[str], str]]:
        """List formulas that may have no empty cell, with their fixed factors and the advice."""
        variables, term = self._coder.variables, self.term
        written = {spelling(code): requoted(code) for code in parse(formula).codes}
        # The factor with the fewest levels is usually the treatment, and the other the time.
        inner = min(reversed(term.factors), key=lambda name: len(variables[name].levels))
        outer = [name for name in term.factors if name != inner]
        terms = (t for t in self._coder.terms.values() if inner in t.factors and not t.random)
        margins = [t.factors + t.covariates for t in terms if not {*outer} <= t.variables]
        dropped = [":".join(written[name] for name in margin) for margin in margins]
        parent = ":".join(written[name] for name in outer)
        reduced = " - ".join([formula, *dropped])
        plain = all(other.variables <= term.variables for other in self._coder.terms.values())
        shown = f"{parent} + {parent}:{written[inner]}" if plain else reduced
        advice = (
            f"To compare the levels of {inner!r} wherever they occur together, leave out "
            f'{listing(dropped)}, as in "{shown}". '
            f"The term {parent!r} then holds any effect of {inner!r} too."
        )
        options: list[tuple[str, list[str], str]] = [(reduced, [], advice)]
        if (separate := self._separate_level()) and separate[0].column:
            factor, level, nested = separate
            flag = f"I({quoted(str(factor.column))} == {level!r})"
            fixed = [other.column or other.name for other in nested]
            advice = (
                f"To set {level!r} apart from the factorial, add a term for it, as in "
                f'"{flag} + {formula}", with {fixed=}.'
            )
            options.insert(len(nested) < len(term.factors), (f"{flag} + {formula}", fixed, advice))
        return options

    def advice(self, formula: str, fits: Callable[[str, list[str]], bool]) -> str:
        """Show another way to write the model. `fits` tries a formula with more fixed factors."""
        working = (text for other, fixed, text in self._respellings(formula) if fits(other, fixed))
        return next((f"{text} Otherwise leave" for text in working), "Leave") + (
            " out the interaction, or use ss_type=2, which tests the terms but has no means over "
            "an empty cell."
        )
