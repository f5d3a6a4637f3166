"""The random slopes of a mixed model, as lme4 reads ``(x|id)``, ``(x||id)`` and ``(0 + x|id)``."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import pandas as pd

from ascakit._checks import InputError
from ascakit._groups import indicator
from ascakit._types import Floats, Ints
from ascakit.design.formula import Codes, RandomPart, parse, requoted, respelled, term_text
from ascakit.design.variables import Variable, read_slope


class _Correlated(NamedTuple):
    """Effects of a random term's levels that may be correlated with each other, and no others."""

    intercept: bool
    slopes: Codes


_INTERCEPT = _Correlated(True, ())
Effects = Mapping[frozenset[str], list[_Correlated]]


def _correlated_sets(part: RandomPart) -> list[_Correlated]:
    if part.correlated:
        return [_Correlated(part.intercept, part.slopes)]
    return [_INTERCEPT] * part.intercept + [_Correlated(False, (code,)) for code in part.slopes]


def _merged(unit: frozenset[str], written: list[_Correlated]) -> list[_Correlated]:
    """Put the intercept first. ``(1|unit)`` adds nothing to ``(x|unit)``."""
    sets = sorted(dict.fromkeys(written), key=lambda group: not group.intercept)
    if any(group.intercept and group.slopes for group in sets):
        sets = [group for group in sets if group != _INTERCEPT]
    effects = [code for group in sets for code in ("1",) * group.intercept + group.slopes]
    if len(set(effects)) < len(effects):
        slopes = requoted(" + ".join(dict.fromkeys(code for code in effects if code != "1")))
        name = term_text(unit)
        raise InputError(
            f"Two brackets give {name} the same random effect. Write one: ({slopes}|{name}) for "
            f"correlated effects, or ({slopes}||{name}) for independent ones."
        )
    return sets


def split_slopes(formula: str) -> tuple[str, Effects]:
    """Write each random part as ``(1|unit)``. Also return the effects of units with slopes."""
    parts: list[RandomPart] = []

    def intercept_only(part: RandomPart) -> str:
        parts.append(part)
        return f"(1|{part.right})"

    plain = respelled(formula, intercept_only)
    sloped = {unit: list[_Correlated]() for part in parts if part.slopes for unit in part.units}
    if not sloped:
        return formula, {}
    for part in parts:
        head, bracket, tail = plain.partition(f"(1|{requoted(part.right)})")
        plain = head + bracket + tail.replace(f" + {bracket}", "")
        for unit in sloped.keys() & part.units:
            sloped[unit] += _correlated_sets(part)
    others = parse(respelled(formula, lambda _: "_random_"))
    for unit in sloped.keys() & map(frozenset, others.terms):
        if unit in others.barred:
            sloped[unit].append(_INTERCEPT)
        elif not any(group.intercept for group in sloped[unit]):
            name = term_text(unit)
            raise InputError(f"{name} has random slopes, so write its own term as (1|{name}).")
    return plain, {unit: _merged(unit, sets) for unit, sets in sloped.items()}


@dataclass(frozen=True, eq=False)
class Slope:
    """A random slope: the columns whose coefficients vary among the levels of a random term."""

    code: str
    names: tuple[str, ...]
    columns: Floats
    """Samples x names, not centred: the intercept's variance is that at zero, as in lme4."""
    group: int
    """Slopes of one group may be correlated. The intercept's group is 0."""

    def take(self, rows: Ints) -> Self:
        """Keep some rows."""
        return replace(self, columns=self.columns[rows])


def _slope(code: str, variable: Variable, group: int, *, has_constant: bool) -> Slope:
    """Code a factor against its first level, or, as in R, by all levels if there is no constant."""
    name = variable.name
    if variable.values is None:
        first = int(has_constant)
        names = tuple(f"{name}[{level}]" for level in variable.levels[first:])
        return Slope(code, names, indicator(variable.codes)[:, first:], group)
    width = variable.values.shape[1]
    names = (name,) if width == 1 else tuple(f"{name}[{i}]" for i in range(width))
    return Slope(code, names, variable.values, group)


def read_slopes(
    unit: frozenset[str], sets: list[_Correlated], table: pd.DataFrame, covariates: Codes
) -> tuple[Slope, ...]:
    """Read the slopes of one random term."""
    slopes, has_constant = [], sets[0].intercept
    for group, correlated in enumerate(sets, start=int(not has_constant)):
        for code in correlated.slopes:
            variable = read_slope(code, table, covariates, has_constant=has_constant)
            if variable.is_factor and has_constant and not correlated.intercept:
                name, factor = term_text(unit), requoted(code)
                raise InputError(
                    f"{variable.name!r} is a factor, so it has no independent slope. Write "
                    f"({factor}|{name}) for correlated effects of its levels, or "
                    f"(1|{name}/{factor}) for one variance."
                )
            slopes.append(_slope(code, variable, group, has_constant=has_constant))
            has_constant |= variable.is_factor
    return tuple(slopes)
