"""Null data sets for a term, for statistics that need a whole analysis of each draw."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ascakit._checks import InputError, listing
from ascakit._interrupts import interruptibly
from ascakit._linalg import compressed, orthonormal_frames, without
from ascakit._types import Floats
from ascakit.factorize import ASCAModel
from ascakit.factorize.decomposition import InMemory
from ascakit.inference.resampling.draws import Arrangements, Draws, Permutations
from ascakit.inference.resampling.engine import NullDistribution, ResampledStatistic, Resampling
from ascakit.inference.resampling.hypothesis import Hypothesis, hypothesis_on
from ascakit.inference.resampling.rotation import Rotations
from ascakit.inference.resampling.terms import FitUnderTest

_ENOUGH_ARRANGEMENTS = 200


@dataclass(frozen=True, eq=False)
class Redrawn:
    """Some statistics of the data, and of each null draw along the first axis of `null`."""

    observed: Floats
    null: Floats
    exact: bool
    scheme: str

    def described(self, p: float) -> str:
        """Say how the draws were made, and whether this p-value is at their floor."""
        largest = self.null.reshape(len(self.null), -1).max(axis=1)
        floor = NullDistribution(np.nan, largest, self.exact).floor_remark(p)
        return self.scheme + (f" (p = {p:.3g}{floor})" if floor else "")


def _changes(
    hypothesis: Hypothesis, means: Floats, wanted: int, seed: int
) -> tuple[Draws, Callable[[np.ndarray], Floats], str]:
    """Return the draws, how a batch of them changes the units' means, and that in words."""
    space, strata, units = hypothesis.space, hypothesis.exact_strata, hypothesis.units.description
    if not hypothesis.is_margin and Arrangements(space.cell, strata.codes).count >= (
        _ENOUGH_ARRANGEMENTS
    ):
        # Folds tell the units of a cell apart, so their order within it counts too.
        orders = Arrangements(np.arange(space.n_rows), strata.codes)
        within = f" within {' x '.join(strata.names)}" if strata.names else ""
        draws = Permutations(orders, wanted, seed)
        return draws, lambda order: means[order] - means, f"permutations of {units}{within}"
    nuisance = space.row_basis @ hypothesis.nuisance()
    residuals = without(nuisance, means)
    rank = min(hypothesis.df + space.residual_df, residuals.shape[1])
    cost = residuals.size * residuals.shape[1]
    _, singular, right = interruptibly(lambda: np.linalg.svd(residuals, full_matrices=False), cost)
    core = singular[:rank, None] * right[:rank]

    def rotated(frames: Floats) -> Floats:
        return np.asarray(orthonormal_frames(without(nuisance, frames)) @ core - residuals)

    rotations = Rotations(space.n_rows, space.n_rows, rank, wanted, seed)
    return rotations, rotated, f"rotations of {units}, with the other terms held fixed"


def redraw(
    model: ASCAModel,
    term: str,
    statistics: Callable[[Floats], Floats],
    resampling: Resampling,
) -> Redrawn:
    """Compute statistics of the data, and of data sets in which a term has no effect.

    `statistics` takes a stack of tables, and may depend only on the inner products of their rows.
    The term's exchangeable units are permuted within the levels of the other terms where that is
    exact. Otherwise their residuals from the other terms are rotated, which is exact for any
    statistic under normal errors (Langsrud 2005). Either way the other effects stay in the data.
    """
    fit, design = FitUnderTest.of(model), model.design
    model.responses.refuse_missing(
        "Imputed values carry the effect that is tested. Drop those variables, or use "
        "permutation_test(model), which allows for them."
    )
    tested = design.term(term)
    errors = design.error_terms[tested.name].units
    hypothesis = hypothesis_on(design, tested, errors[0]) if len(errors) == 1 else None
    if hypothesis is None or not hypothesis.space.residual_df:
        raise InputError(
            f"This test needs one error term with degrees of freedom, and {tested.name!r} has "
            f"{listing(errors) or 'none'}. Use permutation_test(model), or simplify the formula."
        )
    values, units = compressed(fit.data.table.values()), hypothesis.units
    means = values
    if units.means is not None:
        means = units.means @ InMemory.of(values.copy(), design.space).coordinates
        if design.terms[units.name].covariates:
            raise InputError(
                f"{tested.name!r} is tested against random slopes. Use permutation_test(model)."
            )
    draws, change, description = _changes(
        hypothesis, means, resampling.n_permutations, resampling.seed
    )

    def analysed(batch: np.ndarray) -> Floats:
        return statistics(values + change(batch)[:, units.of_sample])

    test = ResampledStatistic(np.nan, draws, analysed, np.asarray, values.shape)
    (null,) = resampling.run([test])
    return Redrawn(statistics(values[None])[0], null, draws.exact, f"{draws.count:,} {description}")
