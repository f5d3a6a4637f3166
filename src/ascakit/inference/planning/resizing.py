"""The same experiment with more or fewer replicates."""

import numpy as np

from ascakit._checks import InputError, listing
from ascakit._groups import combine, constant_within, first_rows
from ascakit._types import Ints
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS


def _factors(design: Design, *, random: bool) -> list[str]:
    """Return the factors that no fixed term uses, or else those that one does."""
    fixed = set(design.fixed_factors)
    variables = design.variables
    return [name for name in variables if variables[name].is_factor and (name in fixed) != random]


def replicated_unit(design: Design, unit: str | None) -> str:
    """Settle what a replicate is: a level of the outermost random factor, or else a sample."""
    random = set(_factors(design, random=True))
    candidates = {name: term for name, term in design.terms.items() if random & set(term.factors)}
    if unit is not None:
        name = unit if unit == RESIDUALS else design.term(unit).name
        if name not in (*candidates, RESIDUALS):
            raise InputError(
                f"unit={unit!r} is no random factor, so it cannot be replicated. Choose from "
                f"{listing([*candidates, RESIDUALS], 12)}."
            )
        return name
    outermost = [
        name
        for name, term in candidates.items()
        if not (term.covariates or term.contains & set(candidates))
    ]
    if len(outermost) > 1:
        raise InputError(
            f"The random terms {listing(outermost)} cross. Say with unit= which of them "
            "replicates= counts."
        )
    return outermost[0] if outermost else RESIDUALS


def _units_and_groups(design: Design, unit: str) -> tuple[Ints, Ints]:
    """Return each sample's unit, and each unit's combination of the factors above it."""
    n_rows, variables = len(design), design.variables
    above = _factors(design, random=False)
    if unit == RESIDUALS:
        units, above = np.arange(n_rows), above + _factors(design, random=True)
    else:
        term = design.terms[unit]
        units = design.levels(term.factors)
        above += [factor for outer in term.contains for factor in design.terms[outer].factors]
    codes = (variables[name].codes for name in above)
    groups = combine((code for code in codes if constant_within(code, units)), n_rows)
    return units, groups[first_rows(units)]


def resized(design: Design, unit: str, replicates: int) -> tuple[Design, Ints]:
    """Give every group that many units, by taking its own in turn. Also return the rows taken."""
    units, groups = _units_and_groups(design, unit)
    members = (np.flatnonzero(groups == group) for group in range(groups.max() + 1))
    chosen = np.concatenate([np.resize(of_group, replicates) for of_group in members])
    unit_rows = [np.flatnonzero(units == one) for one in chosen]
    rows = np.concatenate(unit_rows)
    copy = np.repeat(np.arange(len(unit_rows)), [len(of_unit) for of_unit in unit_rows])
    relabel = {}
    if unit != RESIDUALS:
        term, variables = design.terms[unit], design.variables
        outer = {factor for name in term.contains for factor in design.terms[name].factors}
        for name in _factors(design, random=True):
            codes = variables[name].codes
            # A copy is a new unit, and so is everything that lies within it.
            if name not in outer and (name in term.factors or constant_within(units, codes)):
                relabel[name] = combine([copy, codes[rows]], len(rows))
    return design.take(rows, relabel), rows
