"""The weights of contrasts: those that a user plans, and those that sum up a term."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from ascakit._checks import InputError, as_names, check_choice, listing
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats
from ascakit.design import Design, Term
from ascakit.design.estimability import Estimands
from ascakit.inference.follow_up.contrasts import compared_factors, label_position
from ascakit.preprocess.spectral_axis import positions

Cell: TypeAlias = tuple[object, ...]

_DEGREES = {"linear": 1, "quadratic": 2}
# In "day-1" and "T.5" the sign may be a separator, or a part of the number.
_AMBIGUOUS = re.compile(r"[^\W\d]-\d|(?<!\d)\.\d")


def read_by(design: Design, term: str, by: Any) -> tuple[str, ...]:
    """Read the option ``by``: the fixed factors within whose levels a term's are compared."""
    columns = dict.fromkeys(design.factor(name).name for name in as_names(by))
    within = tuple(factor.name for factor in design._formula_factors([*columns]))
    factors = compared_factors(design, term)
    fixed = set(design.fixed_factors)
    for name in within:
        if name in factors or name not in fixed:
            why = f"part of {term!r}" if name in factors else "random"
            raise InputError(f"by={name!r} is {why}. Name another fixed factor of the formula.")
    return within


def _vector(weights: Any, levels: pd.Index) -> Floats:
    """Read a contrast given as a weight for some named levels, or for every level in order."""
    if isinstance(weights, Mapping | pd.Series):
        vector = np.zeros(len(levels))
        for level, weight in weights.items():
            vector[label_position(levels, level, "level")] += weight
    else:
        vector = np.asarray(weights, dtype=float)
    if vector.shape != (len(levels),):
        raise InputError(
            f"weights needs a number for each of the {len(levels)} levels ({listing(levels, 12)}), "
            "or a mapping from levels to numbers."
        )
    if not abs(vector.sum()) < NEGLIGIBLE * np.abs(vector).sum():
        raise InputError(
            "The weights of a contrast must add up to zero, and not all be zero; these add up to "
            f"{vector.sum():g}. For one level against the mean of three, use 1, -1/3, -1/3, -1/3."
        )
    return vector


def _trend(kind: str, levels: pd.Index) -> Floats:
    """Return the weights of the leading coefficient of a polynomial through the levels' means."""
    check_choice("contrast", kind, _DEGREES)
    x, degree = positions(levels) if levels.nlevels == 1 else None, _DEGREES[kind]
    if x is None or len(np.unique(x)) <= degree:
        raise InputError(
            f"A {kind} trend needs {degree + 1} or more levels of one factor that are numbers in "
            f"the same unit, such as 0, 2, 8 or 'day 0', 'day 2', 'day 8'; got {listing(levels)}. "
            "Give a weight for each level instead."
        )
    if unclear := [
        level for level in levels if isinstance(level, str) and _AMBIGUOUS.search(level)
    ]:
        raise InputError(
            f"The number in {listing(unclear, 2)} is ambiguous. Write levels such as 'day 1', "
            "'day -1' or '0.5', or give a weight for each level."
        )
    size = np.ptp(x)
    return np.asarray(
        np.linalg.pinv(np.vander((x - x.mean()) / size, degree + 1))[0] / size**degree
    )


def read_weights(weights: Any, levels: pd.Index) -> Floats:
    """Read a trend, one contrast, or several as rows. Return contrasts x levels."""
    if isinstance(weights, pd.DataFrame):
        weights = [row for _, row in weights.fillna(0).iterrows()]
    several = (
        isinstance(weights, list | tuple | np.ndarray)
        and len(weights) > 0
        and all(isinstance(row, str) or pd.api.types.is_list_like(row) for row in weights)
    )
    rows = weights if several else [weights]
    return np.array([(_trend if isinstance(row, str) else _vector)(row, levels) for row in rows])


@dataclass(frozen=True, eq=False)
class PlannedContrasts:
    """Contrasts of a term's levels, within each level of the factors ``by``.

    Attributes
    ----------
    levels : Index
        The combinations of ``by`` and the term's factors that occur.
    means : Estimands
        Their marginal means.
    weights : ndarray
        Levels of ``by`` x contrasts x `levels`.
    within : Index or None
        The levels of ``by``.
    written : DataFrame
        Contrasts x the term's own levels.
    """

    levels: pd.Index
    means: Estimands
    weights: Floats
    within: pd.Index | None
    written: pd.DataFrame

    @classmethod
    def of(cls, design: Design, term: str, weights: Any, by: Any) -> Self:
        """Read the arguments of a public call. No `weights` stand for all differences."""
        factors, outer = compared_factors(design, term), read_by(design, term, by)
        means, own = design.mean_map(factors)
        rows = np.diff(np.eye(len(own)), axis=0) if weights is None else read_weights(weights, own)
        written = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="contrast"), own)
        if not outer:
            return cls(own, means, rows[None], None, written)
        means, levels = design.mean_map([*outer, *factors])
        of_outer = levels.droplevel([*range(len(outer), levels.nlevels)])
        within = of_outer.unique()
        family = within.get_indexer(of_outer)
        spread = rows.take(own.get_indexer(levels.droplevel([*range(len(outer))])), axis=1)
        blocks = spread * (family == np.arange(len(within))[:, None])[:, None]
        if (lacking := (np.count_nonzero(blocks, axis=2) < np.count_nonzero(rows, axis=1))).any():
            raise InputError(
                f"The contrast needs levels of {term!r} that have no samples at "
                f"{listing(within[lacking.any(axis=1)])}. Compare the cells of the interaction "
                "that do have samples, without by=."
            )
        return cls(levels, means, blocks, within, written)


def _is_differenced(design: Design, term: Term, factor: str) -> bool:
    """Tell whether the model has the term's margin over a factor, which the term then excludes."""
    margin = term.variables - {factor}
    return not margin or any(other.variables == margin for other in design.terms.values())


def _against(
    cells: list[Cell], differenced: list[bool], chosen: Cell
) -> Iterator[tuple[Floats, str]]:
    """Yield each cell's contrast with the `chosen` base, or else the first, and its name."""
    place, by_parent = {cell: i for i, cell in enumerate(cells)}, dict[Cell, list[Cell]]()
    for cell in cells:
        parent = tuple(level for level, d in zip(cell, differenced, strict=True) if not d)
        by_parent.setdefault(parent, []).append(cell)
    for family in by_parent.values():
        present = zip(*family, strict=True)
        base = [ref if ref in own else own[0] for ref, own in zip(chosen, present, strict=True)]
        for cell in family:
            ends = [(a, b)[: 1 + d] for a, b, d in zip(cell, base, differenced, strict=True)]
            corners, weights = [*product(*ends)], np.zeros(len(cells))
            if len({*corners}) < len(corners) or not all(corner in place for corner in corners):
                continue
            for corner in corners:
                weights[place[corner]] = (-1) ** sum(
                    a != b for a, b in zip(corner, cell, strict=True)
                )
            parts = [" - ".join(map(str, pair)) for pair in ends]
            yield weights, parts[0] if len(parts) == 1 else " x ".join(f"({p})" for p in parts)


def treatment_contrasts(
    design: Design, term: Term, levels: pd.Index
) -> Iterator[tuple[Floats, list[str]]]:
    """Yield contrasts x levels and their names: against the reference, then against each level.

    A main effect gives differences from that base. An interaction gives differences of those, and a
    nested term gives them within each of its parent's levels.
    """
    per_unit = "".join(f", per unit of {covariate}" for covariate in term.covariates)
    if not term.factors:
        yield np.ones((1, 1)), [f"per unit of {term.name}"]
        return
    cells = [cell if levels.nlevels > 1 else (cell,) for cell in levels.tolist()]
    differenced = [_is_differenced(design, term, factor) for factor in term.factors]
    for base in [tuple(design._contrasts[factor].reference for factor in term.factors), *cells]:
        if contrasts := [*_against(cells, differenced, base)]:
            yield (
                np.array([row for row, _ in contrasts]),
                [name + per_unit for _, name in contrasts],
            )
