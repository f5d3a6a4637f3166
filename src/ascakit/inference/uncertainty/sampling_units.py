"""The independent units of a design, which are resampled or left out as wholes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ascakit._checks import InputError, check_count, listing
from ascakit._groups import combine, constant_within, first_rows
from ascakit._types import Ints
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS, Term

_MOST_AUTO_FOLDS = 20
MAKE_FIXED = "make it fixed: take it out of random= or (1|...), or if nested, name it in fixed="


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """Samples, subjects or blocks, in strata of units that were treated alike.

    Attributes
    ----------
    name : str
        The random term whose levels they are; ``"Residuals"`` if they are the samples.
    of_sample : ndarray
        The unit of each sample.
    stratum : ndarray
        The stratum of each unit.
    stratified_by : tuple of str
        The fixed factors that are constant within units.
    identities : dict
        The codes of the factors that name a unit or its parts, and so differ between its copies.
    """

    name: str
    of_sample: Ints
    stratum: Ints
    stratified_by: tuple[str, ...]
    identities: dict[str, Ints]

    @classmethod
    def of(cls, design: Design, terms: tuple[str, ...]) -> Self:
        """Find the units that replicate some fixed terms."""
        root, variables = _outermost_random_term(design, terms), design.variables
        unit = design.levels(root.factors) if root else np.arange(len(design))
        fixed = set(design.fixed_factors)
        factors = {name: v.codes for name, v in variables.items() if v.is_factor}
        between = tuple(f for f in factors if f in fixed and constant_within(factors[f], unit))
        identities = {
            name: codes
            for name, codes in factors.items()
            if root and name not in fixed and (name in root.factors or constant_within(unit, codes))
        }
        stratum = design.levels(between)[first_rows(unit)]
        return cls(root.name if root else RESIDUALS, unit, stratum, between, identities)

    def __len__(self) -> int:
        return len(self.stratum)

    def __str__(self) -> str:
        units = "samples" if self.name == RESIDUALS else f"whole levels of {self.name}"
        return f"{units} within {' x '.join(self.stratified_by)}" if self.stratified_by else units

    @cached_property
    def sizes(self) -> Ints:
        """The number of units in each stratum."""
        return np.bincount(self.stratum)

    @cached_property
    def place(self) -> Ints:
        """Each unit's position within its stratum."""
        return np.asarray(np.argsort(self._by_stratum) - self._starts[self.stratum])

    @cached_property
    def _starts(self) -> Ints:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def _by_stratum(self) -> Ints:
        return np.argsort(self.stratum, kind="stable")

    @cached_property
    def _rows(self) -> tuple[Ints, Ints, Ints]:
        """The rows in the order of their units, how many each unit has, and where they end."""
        counts = np.bincount(self.of_sample)
        return np.argsort(self.of_sample, kind="stable"), counts, counts.cumsum()

    def check_replicated(self) -> None:
        """Refuse units that are all alone in their strata."""
        if self.sizes.max() < 2:
            raise InputError(
                f"There is nothing to resample: of the {self}, each is alone in its cell. If a "
                "factor stands for blocks or subjects, make it random, as in 'A + (1|block)'. "
                "Otherwise leave a factor without effect out of the formula."
            )

    def resample(self, rng: np.random.Generator) -> tuple[Ints, dict[str, Ints]]:
        """Replace each unit by one drawn from its stratum. Return the arguments of ``refit``."""
        drawn = self._by_stratum[
            self._starts[self.stratum] + rng.integers(self.sizes[self.stratum])
        ]
        if self.name == RESIDUALS:
            return drawn, {}
        order, counts, ends = self._rows
        copy = np.repeat(np.arange(len(drawn)), counts[drawn])
        rows = order[np.arange(len(copy)) + (ends[drawn] - counts[drawn].cumsum())[copy]]
        named = self.identities.items()
        return rows, {name: combine([copy, codes[rows]], len(rows)) for name, codes in named}

    def folds(self, folds: int | str) -> Ints:
        """Give each sample a fold, dealing out each stratum's units in turn.

        ``"loo"`` gives each unit its own. ``"auto"`` puts one unit of each stratum in each fold,
        so that a balanced design stays balanced, but makes at most 20 folds.
        """
        if folds == "auto":
            count = min(self.sizes.max() if self.sizes.min() > 1 else len(self), _MOST_AUTO_FOLDS)
        elif folds == "loo":
            count = len(self)
        elif isinstance(folds, str) or check_count("folds", folds, 2) > len(self):
            raise InputError(
                f"folds={folds!r} must be 'auto', 'loo' or a number from 2 to {len(self):,}, the "
                f"number of units ({self})."
            )
        else:
            count = folds
        fold = np.empty(len(self), dtype=np.intp)
        fold[self._by_stratum] = np.arange(len(self)) % count
        return fold[self.of_sample]

    def balanced_folds(self) -> list[Ints]:
        """Return the rows of up to 20 folds, each of which takes its share of every stratum.

        A stratum with fewer units than there are folds gives its units again in turn. So all
        levels are projected on the same loadings. Units that are alone get folds of their own.
        """
        count, size = min(self.sizes.max(), _MOST_AUTO_FOLDS), self.sizes[self.stratum]
        period, alone = np.minimum(size, count), np.flatnonzero(size == 1)
        folds = [
            np.flatnonzero((size > 1) & ((self.place - k) % period == 0)) for k in range(count)
        ]
        folds += [alone[k::_MOST_AUTO_FOLDS] for k in range(_MOST_AUTO_FOLDS)]
        return [np.flatnonzero(np.isin(self.of_sample, units)) for units in folds if len(units)]

    def halves(self) -> tuple[Ints, Ints]:
        """Split the rows in two by unit. A stratum stays whole unless each half would get two."""
        small = self.sizes < 4
        side = np.where(small[self.stratum], small.cumsum()[self.stratum], self.place) % 2
        return np.flatnonzero(side[self.of_sample]), np.flatnonzero(1 - side[self.of_sample])


def _outermost_random_term(design: Design, terms: tuple[str, ...]) -> Term | None:
    """Choose the random term that holds the terms' errors, or else that has the most levels."""
    random = {name: term for name, term in design.terms.items() if term.random and term.factors}
    roots = [term for term in random.values() if not term.contains & random.keys()]
    errors = {unit for name in terms for unit in design.error_terms[name].units} & random.keys()
    holding = [r for r in roots if all(r.name in {e, *random[e].contains} for e in errors)]
    if roots and not holding:
        raise InputError(
            f"{' + '.join(terms)!r} is replicated by {listing(sorted(errors))}, which cross, so no "
            f"unit is independent of the others. Choose one of the random factors and "
            f"{MAKE_FIXED}. The result then holds for its observed levels."
        )
    return max(holding, key=lambda term: design.levels(term.factors).max(), default=None)
