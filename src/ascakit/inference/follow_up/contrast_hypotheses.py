"""A contrast of the whole model, stated as a hypothesis for the resampling engine."""

from dataclasses import replace

import numpy as np

from ascakit._linalg import RANK_TOLERANCE, complement, joined, squared_norm
from ascakit._types import Floats
from ascakit.design import Design, Term, Units
from ascakit.design.memo import once_per_design
from ascakit.design.space import Space
from ascakit.design.terms import RESIDUALS
from ascakit.inference.resampling.hypothesis import Hypothesis, hypothesis_on

# Of a squared length.
_NEGLIGIBLE = 1e-14
# No term can have this name.
_REST = "Total"


def exact_solution(system: Floats, target: Floats) -> Floats | None:
    """Return the shortest solution of a linear system, or None if it has none."""
    solution = np.asarray(np.linalg.lstsq(system, target, rcond=RANK_TOLERANCE)[0])
    solved = squared_norm(system @ solution - target) < _NEGLIGIBLE * squared_norm(target)
    return solution if solved else None


@once_per_design
def fixed_span(design: Design, *beside: str) -> Floats:
    """Return orthonormal coordinates of the intercept, the fixed terms and some others."""
    terms = design.terms.items()
    return design.space.span(name for name, term in terms if not term.random or name in beside)


def replicating_terms(design: Design, contrast: Floats) -> list[str]:
    """Name the coarsest random terms whose effects do not cancel from a contrast."""
    spreads = {n: design.space.coordinates(part) for n, part in design.random_loadings.items()}
    least = _NEGLIGIBLE * squared_norm(contrast)
    felt = [n for n, s in spreads.items() if squared_norm(contrast @ s) > least * squared_norm(s)]
    return [name for name in felt if not design.terms[name].contains & {*felt}] or [RESIDUALS]


def unit_contrast(design: Design, units: Units, contrast: Floats) -> Floats | None:
    """Restate a contrast in the coordinates of the units' own model, if it lies in that."""
    if units.means is None:
        return contrast
    span = fixed_span(design, *units.space.spans)
    return exact_solution(span.T @ units.means.T @ units.space.row_basis, contrast @ span)


def _contrast_on(design: Design, term: Term, contrast: Floats, error: str) -> Hypothesis | None:
    space, found = design.units(error).space, unit_contrast(design, design.units(error), contrast)
    if found is None or not space.residual_df or term.name not in space.spans:
        return None
    whole, direction = hypothesis_on(design, term, error), found[:, None] / np.linalg.norm(found)
    others = {
        name: other
        for name, other in whole.others.items()
        if squared_norm(direction.T @ space.spans[name]) < _NEGLIGIBLE
    }
    codings = {name: space.codings[name] for name in others}
    rest = complement(joined([space.span(others), direction]))
    codings |= {_REST: space.basis @ rest, term.name: space.basis @ direction}
    adjusted_for = (*others, _REST)
    split = Space(space.cell, codings, {term.name: adjusted_for}, intercept=space.intercept)
    levels = {n: whole.levels[n] for n in (*others, term.name)} | {_REST: space.cell}
    basis = split.hypotheses[term.name]
    return replace(
        whole,
        space=split,
        basis=basis,
        directions=basis,
        adjusted_for=adjusted_for,
        levels=levels,
        others=others,
    )


def contrast_hypotheses(
    design: Design, factors: tuple[str, ...], contrast: Floats
) -> list[Hypothesis]:
    """State a contrast of some factors' levels on each set of units that replicates it.

    There are none if it is no function of those units' means, or if they leave no error.
    """
    fixed = (t for t in design.terms.values() if not (t.random or t.covariates))
    moving = [t for t in fixed if squared_norm(contrast @ design.space.spans[t.name]) > _NEGLIGIBLE]
    if not moving:
        return []
    term = max(moving, key=lambda term: len({*term.factors} & {*factors}))
    stated = [
        _contrast_on(design, term, contrast, name) for name in replicating_terms(design, contrast)
    ]
    return [] if None in stated else [hypothesis for hypothesis in stated if hypothesis]
