"""Exchangeable units: the levels of an error term, as a smaller design of their own."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add

from ascakit._groups import combine, constant_within, first_rows
from ascakit._structured import Matrix, low_rank_product, recompressed
from ascakit._types import Ints
from ascakit.design.coding import Coder
from ascakit.design.effects import EffectMap
from ascakit.design.space import Space
from ascakit.design.terms import RESIDUALS


@dataclass(frozen=True, eq=False)
class Units:
    """The units that are exchangeable when a term has no effect.

    Attributes
    ----------
    name : str
        The error term whose levels they are; ``"Residuals"`` if they are the samples.
    of_sample : ndarray
        The unit of each sample.
    space : Space
        The terms that are constant within units, with one row for each unit.
    means : ndarray or None
        Maps a fit's coordinates to each unit's mean, adjusted for the terms that vary within
        units. None if the units are the samples.

    See Also
    --------
    Design.units
    """

    name: str
    of_sample: Ints
    space: Space
    means: Matrix | None = None

    def __len__(self) -> int:
        return self.space.n_rows

    @property
    def description(self) -> str:
        """What the units are, in words."""
        return "samples" if self.name == RESIDUALS else f"levels of {self.name}"

    def lift(self, codes: Ints) -> Ints | None:
        """Return one code for each unit, or None if the samples' codes vary within a unit."""
        if self.means is None:
            return codes
        if not constant_within(codes, self.of_sample):
            return None
        return codes[first_rows(self.of_sample)]


def reduce_to_units(
    coder: Coder, space: Space, name: str, full_model: Mapping[str, EffectMap]
) -> Units:
    """Build the units of a random term, given the effects of it and of all that it contains."""
    term = coder.terms[name]
    between = [other for other in full_model if other != name]
    unit_of_cell = coder.units(term.factors)
    rows = coder.rows[first_rows(unit_of_cell)]

    unit_basis = coder.unit_coordinates(term, space.basis)
    means = unit_basis @ reduce(
        add, (low_rank_product(e.span, e.estimator) for e in full_model.values())
    )
    if not term.covariates:
        means = means + full_model[name].origin

    names = {v for other in between for v in coder.terms[other].variables} - {*term.covariates}
    cell = combine((coder.variables[v].codes[rows] for v in sorted(names)), len(rows))
    codings = {
        other: coder.unit_coordinates(term, coder.matrix(other))[first_rows(cell)]
        for other in between
    }
    adjusted_for = {
        other: [before for before in space.adjusted_for[other] if before in between]
        for other in between
    }
    # Among random slopes, the common slope is a term and takes the intercept's place.
    unit_space = Space(cell, codings, adjusted_for, intercept=not term.covariates)
    return Units(name, unit_of_cell[space.cell], unit_space, recompressed(means))
