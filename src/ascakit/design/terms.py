"""Which terms are nested, which are random, and which contain which."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np

from ascakit._checks import InputError
from ascakit._groups import combine, constant_within
from ascakit._types import Ints
from ascakit.design.formula import Formula, quoted, requoted, spelling, term_text
from ascakit.design.variables import Variable, ambiguity

RESIDUALS = "Residuals"
TOTAL = "Total"

Variables = Mapping[str, Variable]


@dataclass(frozen=True)
class Term:
    """One row of the ANOVA table.

    Attributes
    ----------
    name : str
        The term as the formula spells it.
    factors, covariates : tuple of str
        The variables that it is made of.
    random : bool
        Whether its levels are a sample from a population.
    nested : bool
        Whether its levels are units that lie within the levels of other terms.
    within : tuple of str
        The factors within whose levels it varies: ``A`` for the ``A:B`` of ``A + A:B``.
    contains : frozenset of str
        The other terms that are margins or parents of it.

    See Also
    --------
    Design.term
    """

    name: str
    factors: tuple[str, ...]
    covariates: tuple[str, ...]
    random: bool = False
    nested: bool = False
    within: tuple[str, ...] = ()
    contains: frozenset[str] = frozenset()

    @cached_property
    def variables(self) -> frozenset[str]:
        """The names of its factors and covariates."""
        return frozenset(self.factors + self.covariates)

    @property
    def has_units(self) -> bool:
        """Whether it is coded as what its levels add to the terms that it contains."""
        return self.random or self.nested or (bool(self.within) and not self.covariates)


def level_codes(factors: tuple[str, ...], variables: Variables) -> Ints:
    """Give each sample the number of its combination of some variables' levels."""
    n_rows = len(next(iter(variables.values())).codes)
    return combine((variables[name].codes for name in factors), n_rows)


def check_variation(variables: Variables) -> None:
    """Refuse a variable that is the same in every sample."""
    for variable in variables.values():
        if not variable.codes.any():
            what = f"only the level {variable.levels[0]!r}" if variable.is_factor else "one value"
            raise InputError(
                f"The design column {variable.name!r} has {what} in all samples, so it cannot "
                "have an effect. Remove it from the formula."
            )


def find_parents(variables: Variables) -> dict[str, tuple[str, ...]]:
    """Map each factor to the factors in which the data show it to be nested."""
    factors = [variable for variable in variables.values() if variable.is_factor]
    parents: dict[str, tuple[str, ...]] = {factor.name: () for factor in factors}
    for outer, inner in permutations(factors, 2):
        if len(outer.levels) < len(inner.levels) and constant_within(outer.codes, inner.codes):
            parents[inner.name] += (outer.name,)
    return parents


def _refuse_renamed_factors(variables: Variables) -> None:
    factors = [variable for variable in variables.values() if variable.is_factor]
    for one, other in permutations(factors, 2):
        if len(one.levels) == len(other.levels) and constant_within(one.codes, other.codes):
            raise InputError(
                f"{one.name!r} and {other.name!r} are confounded: one only renames the levels of "
                "the other, so their effects cannot be told apart. Remove one from the formula."
            )


def _refuse_unit_level_numbers(terms: list[Term], variables: Variables) -> None:
    """Catch the ages of ten subjects, which look like a factor when each has several samples."""
    guessed = [variable for variable in variables.values() if variable.guessed]
    for term in (term for term in terms if guessed and term.random):
        units = level_codes(term.factors, variables)
        n_units = int(units.max()) + 1
        for variable in guessed:
            n_values = int(variable.codes.max()) + 1
            if (
                variable.name not in term.variables
                and 2 * n_values > n_units
                and constant_within(variable.codes, units)
            ):
                if n_values == n_units:
                    raise InputError(
                        f"The numeric column {variable.name!r} has one value for each level of "
                        f"{term.name!r}, so as a factor it would only rename them. Write "
                        f"covariates=[{variable.name!r}] for a slope."
                    )
                raise ambiguity(
                    variable.name,
                    f"It is constant within {term.name!r}, with {n_values} distinct values for "
                    f"{n_units} levels.",
                )


def _spelled(codes: frozenset[str]) -> frozenset[str]:
    return frozenset(map(spelling, codes))


def _plain_terms(formula: Formula, variables: Variables) -> list[Term]:
    terms: dict[frozenset[str], Term] = {}
    for codes in formula.terms:
        names = list(dict.fromkeys(map(spelling, codes)))
        factors = tuple(name for name in names if variables[name].is_factor)
        covariates = tuple(name for name in names if name not in factors)
        terms.setdefault(frozenset(names), Term(":".join(names), factors, covariates))
    row_names = {RESIDUALS, TOTAL, "Intercept"}
    for term in terms.values():
        if term.name in row_names:
            raise InputError(f"Two rows would be called {term.name!r}. Rename that column.")
        row_names.add(term.name)
    return list(terms.values())


def _without_residual_stratum(
    terms: list[Term], formula: Formula, variables: Variables
) -> list[Term]:
    """Drop a term of ``Error(...)`` that has one sample in each level: it is the residuals."""
    strata = set(map(_spelled, formula.strata))

    def is_residual(term: Term) -> bool:
        return (
            term.variables in strata
            and np.bincount(level_codes(term.factors, variables)).max() == 1
        )

    return [term for term in terms if not is_residual(term)] or terms


def _check_slopes(formula: Formula, variables: Variables) -> None:
    """Refuse the random slopes that only a mixed model can fit."""
    present = set(map(frozenset, formula.terms))
    for unit, code in formula.slopes:
        units, slope = term_text(unit), requoted(code)
        if variables[spelling(code)].is_factor:
            raise InputError(
                f"{spelling(code)!r} is a factor, so it has no slope. Write (1|{units}/{slope}) "
                f"for random effects of its levels, or covariates=[{spelling(code)!r}] if it is "
                "a number."
            )
        if unit not in present:
            raise InputError(
                f"Least squares centres {slope}, so its random slopes need intercepts: add "
                f"(1|{units}). rm_asca and limm_pca fit slopes that start from one point at zero."
            )


def _refuse_lost_parents(
    terms: list[Term],
    slashed: list[tuple[frozenset[str], frozenset[str]]],
    parents: Mapping[str, tuple[str, ...]],
) -> None:
    """Catch ``A/S + S:x`` where S's labels restart, which would pool different subjects."""
    present = {term.variables for term in terms}
    for names, inner in slashed:
        outer = names - inner - {parent for name in inner for parent in parents[name]}
        for term in terms:
            if inner not in present and inner < term.variables and not outer <= term.variables:
                omitted, nested = sorted(outer - term.variables), sorted(inner)
                full_term = ":".join(map(quoted, [*omitted, *term.factors, *term.covariates]))
                raise InputError(
                    f"The labels of {':'.join(nested)!r} restart within {':'.join(omitted)!r}, so "
                    f"{term.name!r} would pool different units. Write {full_term}, or add the term "
                    f"{':'.join(map(quoted, nested))} if its labels mean the same throughout."
                )


def _classify(
    terms: list[Term], formula: Formula, variables: Variables, random: set[str], fixed: set[str]
) -> list[Term]:
    parents = find_parents(variables)
    inner_factors = {name for name, outer in parents.items() if outer}
    barred = {_spelled(codes) for codes in formula.barred}
    slashed = [
        (_spelled(codes), _spelled(inner))
        for codes, inner in formula.slashed
        if all(variables[name].is_factor for name in _spelled(codes))
    ]
    if clash := [name for name in fixed if frozenset([name]) in barred]:
        raise InputError(f"{clash[0]!r} is in fixed=, but the formula makes it random. Keep one.")
    _refuse_lost_parents(terms, slashed, parents)
    random_roots = [
        *barred,
        *(_spelled(unit | {code}) for unit, code in formula.slopes),
        *(frozenset([name]) for name in random | (inner_factors - fixed)),
        *(names for names, inner in slashed if not inner <= fixed),
    ]
    nested_roots = [
        *(names for names in barred if len(names) > 1),
        *(frozenset([name]) for name in inner_factors),
        *(names for names, _ in slashed),
    ]
    present = {frozenset[str](), *(term.variables for term in terms)}
    classified = []
    for term in terms:
        absent = [name for name in term.variables if term.variables - {name} not in present]
        # With no margin at all there is nothing to be within, and the term stays pure.
        within = () if len(absent) == len(term.variables) else absent
        classified.append(
            replace(
                term,
                random=any(root <= term.variables for root in random_roots),
                nested=any(root <= term.variables for root in nested_roots),
                within=tuple(name for name in term.factors if name in within),
            )
        )
    return classified


def _contained(term: Term, terms: list[Term], variables: Variables) -> frozenset[str]:
    covered, slopes = set(term.variables), set(term.covariates)
    if term.has_units:
        units = level_codes(term.factors, variables)
        covered |= {name for name, v in variables.items() if constant_within(v.codes, units)}
    return frozenset(
        other.name
        for other in terms
        if other.variables < term.variables
        or (slopes <= other.variables <= covered and not term.variables <= other.variables)
    )


def _refuse_repeated_units(terms: list[Term], variables: Variables) -> None:
    with_units = [term for term in terms if term.has_units]
    for one, other in permutations(with_units, 2):
        if one.covariates == other.covariates and one.name in other.contains:
            finer = level_codes(other.factors, variables)
            if finer.max() == level_codes(one.factors, variables).max():
                raise InputError(
                    f"{one.name!r} and {other.name!r} are confounded: they divide the samples "
                    "into the same groups. A nested factor has no interaction with its parent: "
                    "write 'A/S' or 'A + S', not 'A * S'. Otherwise remove one of the two."
                )


def derive_terms(
    formula: Formula, variables: Variables, random: tuple[str, ...], fixed: tuple[str, ...]
) -> tuple[Term, ...]:
    """Return the formula's terms, in the written order."""
    check_variation(variables)

    def named(names: tuple[str, ...]) -> set[str]:
        return {v.name for v in variables.values() if v.is_factor and {v.name, v.column} & {*names}}

    _check_slopes(formula, variables)
    terms = _without_residual_stratum(_plain_terms(formula, variables), formula, variables)
    terms = _classify(terms, formula, variables, named(random), named(fixed))
    _refuse_unit_level_numbers(terms, variables)
    _refuse_renamed_factors(variables)
    terms = [replace(term, contains=_contained(term, terms, variables)) for term in terms]
    _refuse_repeated_units(terms, variables)
    return tuple(terms)


def sequential_order(terms: tuple[Term, ...], formula: Formula) -> tuple[Term, ...]:
    """Sort the terms by degree, as R does, and then as they are written.

    The strata of ``Error(...)`` come first, as in ``aov``. A nested or random term waits for all
    that it contains.
    """
    by_degree = sorted(terms, key=lambda term: len(term.variables))
    strata = [t for t in by_degree if t.variables in set(map(_spelled, formula.strata))]

    def stratum(term: Term) -> int:
        places = (i for i, unit in enumerate(strata) if term is unit or term.name in unit.contains)
        return next(places, len(strata))

    waiting, placed = sorted(by_degree, key=stratum), list[Term]()
    while waiting:
        names = {term.name for term in placed}
        ready = (term for term in waiting if not term.has_units or term.contains <= names)
        placed.append(next(ready, waiting[0]))
        waiting.remove(placed[-1])
    return tuple(placed)
