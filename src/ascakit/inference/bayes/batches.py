"""A design's terms as batches of effects (Gelman 2005), with an effect for every level."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._groups import constant_within
from ascakit._linalg import orthonormal
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.summary import level_index, sorted_level_rows
from ascakit.design.terms import Term
from ascakit.inference.bayes.priors import INTERCEPT


@dataclass(frozen=True, eq=False)
class Batch:
    """The effects of one term, or the intercept."""

    term: Term
    place: slice
    """Where its effects lie among all effects."""
    rows: Ints
    """A sample of each level."""
    labels: pd.Index
    margins: Floats
    """An orthonormal basis of the effects that its margins and parents can imitate."""

    @property
    def size(self) -> int:
        """The number of its effects."""
        return len(self.margins)

    @property
    def df(self) -> int:
        """The number of its effects less the constraints on them."""
        return self.size - int(self.margins.shape[1])

    def cleared(self, effects: Floats) -> Floats:
        """Take the margins out of its effects, which lie along the last axis."""
        return effects - (effects @ self.margins) @ self.margins.T


def _levels(design: Design, factors: Sequence[str]) -> tuple[Ints, pd.Index]:
    if not factors:
        return np.zeros(1, dtype=np.intp), pd.Index(["all"])
    variables = [design.variables[name] for name in factors]
    rows = sorted_level_rows(variables)
    return rows, level_index(variables, rows)


def _crossed(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ik->ijk", left, right)).reshape(len(left), -1)


def level_places(design: Design, factors: Sequence[str]) -> Ints:
    """Return the place of each sample's level among the sorted levels of some factors."""
    codes = design.levels(factors)
    return np.argsort(codes[_levels(design, factors)[0]])[codes]


def columns(design: Design, factors: Sequence[str], slopes: Sequence[str], rows: Ints) -> Floats:
    """Return, for some rows, level indicators times covariates in standard units."""
    places = level_places(design, factors)
    members = 1.0 * (places[rows, None] == np.arange(places.max() + 1))
    values = (design.variables[name].values for name in slopes)
    standard = [standardised(x)[rows] for x in values if x is not None]
    return reduce(_crossed, standard, members)


def standardised(values: Floats) -> Floats:
    """Give columns a mean of 0 and an SD of 1."""
    sd = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0, ddof=1), 1)
    # Chains amplify the last digits, which would make a seed's draws depend on the units.
    return np.asarray(np.round((values - values.mean(axis=0)) / sd, 10))


def _batch(design: Design, term: Term, start: int) -> Batch:
    rows, labels = _levels(design, term.factors)
    margins = [np.ones((len(rows), int(bool(term.factors) and not term.covariates)))]
    for other in design.terms.values():
        if other.name in term.contains and set(term.covariates) <= other.variables:
            further = [name for name in other.covariates if name not in term.covariates]
            margins.append(columns(design, other.factors, further, rows))
    slopes = columns(design, (), term.covariates, rows[:1]).size
    basis, width = np.kron(orthonormal(np.hstack(margins)), np.eye(slopes)), slopes * len(rows)
    if slopes > 1:
        table = labels.repeat(slopes).to_frame(index=False)
        table.insert(table.shape[1], "slope", np.arange(width) % slopes, allow_duplicates=True)
        labels = pd.MultiIndex.from_frame(table)
    return Batch(term, slice(start, start + width), rows, labels, np.asarray(basis))


def batches_of(design: Design) -> list[Batch]:
    """Return the intercept, then the terms."""
    batches = [_batch(design, Term(INTERCEPT, (), ()), 0)]
    for term in design.terms.values():
        batches.append(_batch(design, term, batches[-1].place.stop))
    return batches


def mean_map(
    design: Design, batches: Sequence[Batch], factors: Sequence[str]
) -> tuple[Floats, pd.Index]:
    """Return the cells x effects map to the means of some factors' levels, and their labels.

    Other fixed factors are averaged over. Other random terms, and covariates, are at zero.
    """
    rows, labels = _levels(design, factors)
    settled = _settled_by(design, factors)
    weights = np.zeros((len(rows), batches[-1].place.stop))
    for batch in batches:
        term = batch.term
        if not term.covariates and (not term.random or set(term.factors) <= settled):
            weights[:, batch.place] = _averaging(design, batch, rows, settled)
    return weights, labels


def _settled_by(design: Design, factors: Sequence[str]) -> set[str]:
    """Name the factors whose level is known once the levels of `factors` are."""
    units, variables = design.levels(factors), design.variables.values()
    return {v.name for v in variables if v.is_factor and constant_within(v.codes, units)}


def _averaging(design: Design, batch: Batch, rows: Ints, settled: set[str]) -> Floats:
    term, variables = batch.term, design.variables
    shared = _settled_by(design, term.factors) if term.nested else set(term.factors)
    codes = design.levels(sorted(shared & settled))
    agree = codes[rows, None] == codes[batch.rows]
    counts = agree.sum(axis=1, keepdims=True)
    averaged = [name for name in term.factors if name not in settled]
    if not term.nested and (counts < prod(len(variables[f].levels) for f in averaged)).any():
        raise InputError(
            f"{term.name!r} has empty cells, so there is no average over {listing(averaged)}. "
            f"Ask for the means of the factors {list(term.factors)!r} together."
        )
    return np.asarray(agree / counts)
