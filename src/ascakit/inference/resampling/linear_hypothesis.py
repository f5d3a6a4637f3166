"""General linear hypotheses, stated so that a term's test can take them.

A contrast is a row that maps a fit's coordinates to its estimate. Several rows are tested jointly.
"""

from collections.abc import Mapping

import numpy as np

from ascakit._groups import constant_within
from ascakit._linalg import complement, joined, orthonormal, squared_norm
from ascakit._structured import Matrix, dense
from ascakit._tolerances import OUTSIDE_SPAN, RANK_TOLERANCE
from ascakit._types import Floats
from ascakit.design import Design, Term, Units
from ascakit.design.memo import once_per_design
from ascakit.design.space import Space
from ascakit.design.terms import RESIDUALS
from ascakit.inference.resampling.choice import Scheme, choose
from ascakit.inference.resampling.hypothesis import Hypothesis, Strata, hypothesis_on
from ascakit.inference.resampling.robust.form import form_on_clusters

# Stands for the model's directions outside a contrast. No term can have this name.
_REST = "Total"


def exact_solution(system: Floats, target: Floats) -> Floats | None:
    """Return the shortest solution of a linear system, or None if it has none."""
    solution = np.asarray(np.linalg.lstsq(system, target, rcond=RANK_TOLERANCE)[0])
    solved = squared_norm(system @ solution - target) < OUTSIDE_SPAN * squared_norm(target)
    return solution if solved else None


@once_per_design
def fixed_span(design: Design, *random: str) -> Matrix:
    """Return orthonormal coordinates of the intercept, the fixed terms and these random ones."""
    terms = design.terms.items()
    return design.space.span(name for name, term in terms if not term.random or name in random)


def replicating_terms(design: Design, contrast: Floats) -> list[str]:
    """Name the coarsest random terms whose effects do not cancel from a contrast."""
    z_of = {n: design.space.coordinates(z) for n, z in design.random_loadings.items()}
    least = OUTSIDE_SPAN * squared_norm(contrast)
    active = [n for n, z in z_of.items() if squared_norm(contrast @ z) > least * squared_norm(z)]
    return [name for name in active if not design.terms[name].contains & {*active}] or [RESIDUALS]


def unit_contrast(design: Design, units: Units, contrast: Floats) -> Floats | None:
    """Restate a contrast in the coordinates of the units' own model, if it lies in that."""
    if units.means is None:
        return contrast
    span = fixed_span(design, *units.space.spans)
    solution = exact_solution(
        dense(span.T @ units.means.T @ units.space.row_basis), (contrast @ span).T
    )
    return None if solution is None else solution.T


def _restated(
    whole: Hypothesis, codings: Mapping[str, Matrix], others: dict[str, Term], *, intercept: bool
) -> Hypothesis:
    """Test the last of some codings, which has the term's name, adjusted for all the others."""
    *adjusted_for, name = codings
    space = Space(whole.space.cell, codings, {name: adjusted_for}, intercept=intercept)
    levels = {n: whole.levels[n] for n in (*others, name)} | {_REST: space.cell}
    basis = space.hypotheses[name]
    return Hypothesis(
        whole.term, whole.units, space, basis, basis, tuple(adjusted_for), levels, others
    )


def _contrast_on(design: Design, term: Term, contrast: Floats, error: str) -> Hypothesis | None:
    """State a contrast as a hypothesis that is adjusted for the rest of the units' model."""
    units = design.units(error)
    space, on_units = units.space, unit_contrast(design, units, contrast)
    if on_units is None or not space.residual_df or term.name not in space.spans:
        return None
    whole, direction = hypothesis_on(design, term, error), orthonormal(np.atleast_2d(on_units).T)
    others = {
        name: other
        for name, other in whole.others.items()
        if squared_norm(direction.T @ space.spans[name]) < OUTSIDE_SPAN
    }
    codings = {name: space.codings[name] for name in others}
    rest = complement(joined([space.span(others), direction]))
    codings |= {_REST: space.basis @ rest, term.name: space.basis @ direction}
    return _restated(whole, codings, others, intercept=space.intercept)


def leading_term(design: Design, factors: tuple[str, ...], contrast: Floats) -> Term | None:
    """Find the term that a contrast of some factors' levels bears on, with the most of them."""
    fixed = (t for t in design.terms.values() if not (t.random or t.covariates))
    involved = (
        t for t in fixed if squared_norm(contrast @ design.space.spans[t.name]) > OUTSIDE_SPAN
    )
    return max(involved, key=lambda term: len({*term.factors} & {*factors}), default=None)


def contrast_hypotheses(design: Design, term: Term | None, contrast: Floats) -> list[Hypothesis]:
    """State a contrast, with its `leading_term`, on each set of units that replicates it.

    There are none if it is no function of those units' means, or if they leave no error.
    """
    if term is None:
        return []
    hypotheses = [
        _contrast_on(design, term, contrast, name) for name in replicating_terms(design, contrast)
    ]
    return [] if None in hypotheses else [hypothesis for hypothesis in hypotheses if hypothesis]


def choose_each(
    hypotheses: list[Hypothesis], method: str, strata: Strata, exchangeable: bool
) -> list[Scheme]:
    """Choose a scheme for each hypothesis; none if any of them lacks degrees of freedom."""
    if not all(hypothesis.space.residual_df and hypothesis.df for hypothesis in hypotheses):
        return []
    return [choose(h, method, strata, exchangeable=exchangeable) for h in hypotheses]


def across_strata(design: Design, term: Term, contrast: Floats) -> list[Scheme]:
    """Plan the robust test of a contrast that lies both between and within subjects.

    It is estimated from the fixed terms alone, and the subjects are independent clusters (Liang &
    Zeger 1986). There is no scheme if they are too few, or if random terms are crossed.
    """
    whole = hypothesis_on(design, term, RESIDUALS)
    random = {name: whole.levels[name] for name, other in design.terms.items() if other.random}
    outermost = [
        n for n, own in random.items() if all(constant_within(own, c) for c in random.values())
    ]
    if not outermost:
        return []
    fixed, space = dense(fixed_span(design)), design.space
    direction = orthonormal((contrast @ fixed).T)
    codings = {
        _REST: space.basis @ fixed @ complement(direction),
        term.name: space.basis @ fixed @ direction,
    }
    others = {n: other for n, other in design.terms.items() if n != term.name}
    others = {n: other for n, other in others.items() if n in outermost[:1] or not other.random}
    hypothesis = _restated(whole, codings, others, intercept=True)
    form = form_on_clusters(hypothesis, random[outermost[0]])
    unblocked = Strata.none(len(design))
    return (
        [Scheme(hypothesis, "robust", unblocked, form=form, clusters=outermost[0])] if form else []
    )
