"""Estimates for a variable that was never observed in some levels of a random term.

The effects of subjects sum to zero in their group, so one unobserved subject would leave the
group's mean unknown. Random levels are a sample, and the mean is that of the observed ones. That is
the side condition ``C b = 0``, where C gives the effects of the unobserved levels. With N for the
null space of the observed rows, a function ``L b`` of the fit then becomes::

    L (I - N pinv(C N) C) b
"""

from collections.abc import Iterable

import numpy as np

from ascakit._groups import first_rows, group_sums
from ascakit._structured import Matrix
from ascakit._types import Bools, Floats
from ascakit.design import Design
from ascakit.factorize.missing.downdates import Downdate, in_cells
from ascakit.factorize.weighted_least_squares import pseudo_inverse


def lost_rows(design: Design, missing_mask: Bools, name: str) -> Bools:
    """Mark the missing values in the levels of a random term whose effect is not estimable.

    An intercept needs one observed value, and a slope with it needs two, at different points.
    """
    term = design.terms[name]
    level, point = design.levels(term.factors), design.levels(term.factors + term.covariates)
    intercepts = (design.terms[other].variables == {*term.factors} for other in term.contains)
    needed = 2 if term.covariates and any(intercepts) else 1
    observed = np.sign(group_sums((~missing_mask).astype(float), point))
    return np.asarray(
        missing_mask & (group_sums(observed, level[first_rows(point)]) < needed)[level]
    )


class LostLevels:
    """The side conditions of some random terms, for each variable."""

    def __init__(self, design: Design, missing_mask: Bools, terms: Iterable[str]) -> None:
        self._design = design
        lost = {name: lost_rows(design, missing_mask, name) for name in terms}
        self._lost = {name: marks for name, marks in lost.items() if marks.any()}

    def __bool__(self) -> bool:
        return bool(self._lost)

    def constrained(self, downdate: Downdate, functions: Floats) -> Floats:
        """Apply the side condition to rank x k functions; return variables x rank x k."""
        result = np.broadcast_to(functions, (len(downdate.columns), *functions.shape))
        if not (self and downdate.null_space.size):
            return result
        null = downdate.along(self._design.space.basis, downdate.null_space)
        conditions = self._conditions(downdate, null)
        multipliers = _inverse(conditions) @ (null.swapaxes(1, 2) @ functions)
        return result - sum(downdate.along(C, CN @ multipliers) for C, CN in conditions)

    def solved(self, downdate: Downdate, fit: Floats) -> tuple[Floats, Floats]:
        """Apply the side condition to variables x rank x 1 fits; also give the null space left."""
        null = downdate.along(self._design.space.basis, downdate.null_space)
        if not self:
            return fit, null
        both = np.concatenate([fit, null], axis=2)
        conditions = self._conditions(downdate, both)
        on_null = [(C, values[..., 1:]) for C, values in conditions]
        violation = sum(values[..., 1:].swapaxes(1, 2) @ values for _, values in conditions)
        both = both - null @ (_inverse(on_null) @ violation)
        return both[..., :1], both[..., 1:]

    def _conditions(self, downdate: Downdate, columns: Floats) -> list[tuple[Matrix, Floats]]:
        """Return each term's effect map on the cells, and C times some coordinates."""
        conditions = []
        for name, lost in self._lost.items():
            effect = self._design.full_model_effect(name)
            to_cells = self._design.space.basis @ effect.span @ effect.estimator
            values = in_cells(to_cells, columns)[downdate.cells, downdate.owner]
            conditions.append(
                (to_cells, values * lost[downdate.rows, downdate.columns[:, None], None])
            )
        return conditions


def _inverse(conditions: list[tuple[Matrix, Floats]]) -> Floats:
    return pseudo_inverse(np.sum([CN.swapaxes(1, 2) @ CN for _, CN in conditions], axis=0))[0]
