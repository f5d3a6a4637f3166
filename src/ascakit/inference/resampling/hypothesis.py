"""What a term's test compares, on which units, as far as the design alone decides it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ascakit._groups import combine, constant_within, first_rows
from ascakit._linalg import complement, extension, joined, row_squares, squared_norm
from ascakit._structured import Matrix
from ascakit._tolerances import GRAM_RESOLUTION, NEGLIGIBLE
from ascakit._types import Ints
from ascakit.design import Design, Term, Units
from ascakit.design.level_coding import coding_rows, level_coding
from ascakit.design.memo import once_per_design
from ascakit.design.space import Space
from ascakit.factorize.table import ss_directions

# The key of the blocks among the model's terms. No term can have this name.
_BLOCKS = "Residuals"


@dataclass(frozen=True, eq=False)
class Strata:
    """Permutation strata: groups of units, and the names of the design columns that make them."""

    codes: Ints
    names: tuple[str, ...] = ()

    @classmethod
    def none(cls, n_units: int) -> "Strata":
        """Put all units in one group, which takes no memory."""
        return cls(np.broadcast_to(np.intp(0), n_units))

    def __and__(self, other: "Strata") -> "Strata":
        if not other.names:
            return self
        names = tuple(dict.fromkeys(self.names + other.names))
        return Strata(combine([self.codes, other.codes], len(self.codes)), names)


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """That a term has no effect, as a subspace of the model of its exchangeable units.

    Attributes
    ----------
    term : Term
    units : Units
    space : Space
        The model, with one row for each unit.
    basis : ndarray
        Orthonormal coordinates of what the term adds to the terms that it is adjusted for.
    directions : ndarray
        The coordinates along which its sum of squares is taken: `basis`, or a weighting of it.
    adjusted_for : tuple of str
    levels : dict
        For each term of the model, the level of each unit.
    others : dict
        The terms of the model that do not contain this one.
    """

    term: Term
    units: Units
    space: Space
    basis: Matrix
    directions: Matrix
    adjusted_for: tuple[str, ...]
    levels: dict[str, Ints]
    others: dict[str, Term]

    @property
    def df(self) -> int:
        """The term's degrees of freedom."""
        return int(self.basis.shape[1])

    @property
    def is_margin(self) -> bool:
        """Whether another term of the units' model contains this one."""
        return len(self.others) < len(self.levels) - 1

    @property
    def equal_leverages(self) -> bool:
        """Whether every unit has the same leverage, in the model and in the term."""
        in_term = row_squares(self.space.basis @ self.basis)
        return bool(
            np.ptp(in_term) < NEGLIGIBLE * in_term.max()
            and np.ptp(self.space.leverages) < NEGLIGIBLE
        )

    def varies_within(self, strata: Strata) -> bool:
        """Tell whether shuffling within strata can move the term's levels."""
        return not constant_within(self.levels[self.term.name], strata.codes)

    def _strata(self, names: list[str]) -> Strata:
        if not names:
            return Strata.none(len(self.units))
        covered = {inner for name in names for inner in self.others[name].contains}
        codes = combine((self.levels[name] for name in names), len(self.units))
        return Strata(codes, tuple(name for name in names if name not in covered))

    @property
    def exact_strata(self) -> Strata:
        """The levels of the other terms, within which units differ in nothing but this one."""
        return self._strata(list(self.others))

    @cached_property
    def random_strata(self) -> Strata:
        """The finest random term within whose levels this one varies, such as the subjects."""
        choices = (self._strata([name]) for name, term in self.others.items() if term.random)
        return max(
            (strata for strata in choices if self.varies_within(strata)),
            key=lambda strata: int(strata.codes.max()),
            default=self._strata([]),
        )

    @property
    def has_series(self) -> bool:
        """Whether subjects have three units or more, which need not be equally correlated."""
        subjects = self.random_strata
        return bool(subjects.names) and bool(np.bincount(subjects.codes).max() > 2)

    def invariant(self, strata: Strata) -> Matrix:
        """Return the coordinates of the nuisance terms that are invariant within strata."""
        names = (n for n in self.adjusted_for if constant_within(self.levels[n], strata.codes))
        return self.space.span(names)

    def permuted(self, strata: Strata) -> Matrix:
        """Return the orthogonal complement of `invariant` in the model."""
        return complement(self.invariant(strata))

    def nuisance(self, strata: Strata | None = None) -> Matrix:
        """Return the term's orthogonal complement in the model; with strata, in `permuted`."""
        return complement(
            self.basis if strata is None else joined([self.invariant(strata), self.basis])
        )

    @property
    def groups(self) -> Ints:
        """The units' combinations of the fixed factors."""
        terms = [self.term, *self.others.values()]
        fixed = (term.name for term in terms if not (term.random or term.covariates))
        return combine((self.levels[name] for name in fixed), len(self.units))

    def with_blocks(self, blocks: Strata) -> "Hypothesis":
        """Return the hypothesis in a model that also fits the blocks' means."""
        if not blocks.names or any(
            constant_within(blocks.codes, self.levels[name])
            for name in self.adjusted_for
            if name in self.others and not self.others[name].covariates
        ):
            return self
        space, name = self.space, self.term.name
        cell = combine([space.cell, blocks.codes], space.n_rows)
        rows = first_rows(cell)
        codings = {n: coding_rows(coding, space.cell[rows]) for n, coding in space.codings.items()}
        unconstrained = np.empty((int(blocks.codes.max()) + 1, 0))
        codings[_BLOCKS] = level_coding(blocks.codes[rows], unconstrained)
        adjusted_for = (*self.adjusted_for, _BLOCKS)
        blocked = Space(cell, codings, {name: adjusted_for}, intercept=space.intercept)
        basis, levels = blocked.hypotheses[name], self.levels | {_BLOCKS: blocks.codes}
        return Hypothesis(
            self.term, self.units, blocked, basis, basis, adjusted_for, levels, self.others
        )


@once_per_design
def _unit_levels(design: Design, error: str) -> dict[str, Ints]:
    """Give each of an error term's units its level of each term of their model."""
    units, terms = design.units(error), design.terms
    slopes = set(terms[error].covariates) if error in terms else set()
    lifted = {
        name: units.lift(design.levels(sorted(terms[name].variables - slopes)))
        for name in units.space.spans
    }
    return {name: codes for name, codes in lifted.items() if codes is not None}


def hypothesis_on(design: Design, term: Term, error: str) -> Hypothesis:
    """State a term's hypothesis on the levels of one of its error terms."""
    units, terms = design.units(error), design.terms
    space, name = units.space, term.name
    others = {n: terms[n] for n in space.spans if n != name and name not in terms[n].contains}
    # Under Type I a random term may come later, but its variance must stay out of the test.
    random = {n for r, term in others.items() if term.random for n in (r, *term.contains)}
    late = [n for n in others if n in random and n not in space.adjusted_for[name]]
    adjusted_for = (*space.adjusted_for[name], *late)
    basis = space.hypotheses[name]
    if late:
        adjusted = extension(space.span(adjusted_for), space.spans[name])
        basis = (
            basis
            if squared_norm(adjusted.T @ basis) > basis.shape[1] - GRAM_RESOLUTION
            else adjusted
        )
    directions = basis
    if design.ss_type == "simultaneous" and units.means is None:
        weighted = ss_directions(design, name)
        # Under balance no direction is stretched. Reference coding stretches others than the
        # term's, which would test simple effects.
        if (
            basis.shape[1]
            < (1 - GRAM_RESOLUTION) * squared_norm(weighted)
            < squared_norm(basis.T @ weighted)
        ):
            directions = weighted
    levels = _unit_levels(design, error)
    return Hypothesis(term, units, space, basis, directions, adjusted_for, levels, others)
