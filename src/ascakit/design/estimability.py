"""Designs that cannot be fitted, each refused with its cause."""

from collections.abc import Iterator
from itertools import chain, islice, product
from math import prod

import numpy as np

from ascakit._checks import counted, listing
from ascakit._linalg import extension
from ascakit.design.coding import Coder
from ascakit.design.limits import id_question, model_fits, oversized_model
from ascakit.design.space import Space
from ascakit.design.terms import Term


def _width(coder: Coder, term: Term) -> int:
    covariates = (coder.variables[name].values for name in term.covariates)
    slopes = prod(values.shape[1] for values in covariates if values is not None)
    if coder.by_complement(term):
        return slopes * (int(coder.units(term.factors).max()) + 1)
    sizes = (len(coder.variables[f].levels) - (f not in term.within) for f in term.factors)
    return slopes * prod(sizes)


def check_size(coder: Coder) -> None:
    """Refuse a model that is too large, before any of it is built."""
    widths = {name: _width(coder, term) for name, term in coder.terms.items()}
    columns, cells, samples = sum(widths.values()), len(coder.rows), len(coder.cell)
    if not model_fits(samples, cells, columns):
        widest = max(widths, key=lambda name: widths[name])
        finest = max(coder.variables.values(), key=lambda variable: len(variable.levels))
        cause = f"{widest!r} alone has {widths[widest]:,} columns."
        question = id_question(finest.name, len(finest.levels))
        raise oversized_model(samples, columns, f"{cause} {question}")


def _empty_cells(coder: Coder, term: Term) -> tuple[int, Iterator[tuple[int, ...]]]:
    """Count and list the empty cells. Within a parent, only the levels that it has are crossed."""
    codes = {name: coder.variables[name].codes[coder.rows] for name in term.factors}
    parent = coder.units(term.within)
    seen = set(zip(*(column.tolist() for column in codes.values()), strict=True))
    grids = [
        [np.unique(column[parent == number]).tolist() for column in codes.values()]
        for number in range(int(parent.max()) + 1)
    ]
    every = chain.from_iterable(product(*grid) for grid in grids)
    possible = sum(prod(map(len, grid)) for grid in grids)
    return possible - len(seen), (cell for cell in every if cell not in seen)


def check_full_cells(coder: Coder, ss_type: int | str) -> None:
    """Refuse an empty cell in a crossed interaction, where Type III has no meaning."""
    for term in coder.terms.values():
        # A lost whole plot is an unseen level of a random term, and no hypothesis needs it.
        exempt = term.random or (term.nested and not term.within)
        if exempt or len(term.factors) - len(term.within) < 2 or not coder.empty_cells(term):
            continue
        n_empty, empty = _empty_cells(coder, term)
        if not n_empty:
            continue
        factors = [coder.variables[name] for name in term.factors]
        named = "; ".join(
            ", ".join(f"{f.name}={f.levels[i]}" for f, i in zip(factors, cell, strict=True))
            for cell in islice(empty, 3)
        )
        raise ValueError(
            f"The interaction {term.name!r} has {counted(n_empty, 'empty cell')} ({named}), so "
            f"ss_type={ss_type!r} is not defined. Use ss_type=2, or leave out the interaction."
        )


def _overlapping(space: Space, name: str, others: tuple[str, ...]) -> list[str]:
    """Find the terms without which this one would have more degrees of freedom."""
    df = space.hypotheses[name].shape[1]
    return [
        other
        for other in others
        if extension(space.span(set(others) - {other}), space.spans[name]).shape[1] > df
    ] or list(others)


def check_terms_distinct(space: Space, terms: dict[str, Term], *, fully: bool) -> None:
    """Refuse a term with no degrees of freedom or, if `fully`, with fewer than its coding has."""
    for name, hypothesis in reversed(space.hypotheses.items()):
        df, own = hypothesis.shape[1], space.spans[name].shape[1]
        if df > 0 and (df == own or not fully):
            continue
        others = space.adjusted_for[name]
        if own == 0:
            others = tuple(other for other in terms if other in terms[name].contains)
        else:
            others = tuple(_overlapping(space, name, others))
        cells = [o for o in others if len(terms[o].factors) > 1 and not terms[o].random]
        if own == 0 and terms[name].random and not terms[name].covariates and cells:
            finest = max(cells, key=lambda other: len(terms[other].factors))
            raise ValueError(
                f"{name!r} is confounded with {listing(others, 8)}: its levels are too few to "
                f"replicate them all. Keep {name!r}, or the samples within its levels would count "
                f"as independent, and leave out the interaction {finest!r}."
            )
        if df == 0:
            as_factor = terms[name].covariates and any(terms[o].factors for o in others)
            raise ValueError(
                f"{name!r} is confounded with {listing(others, 8)}: it has no degrees of freedom "
                "of its own. Remove one of them from the formula."
                + " If a factor among them is a number, name it in covariates=."
                * bool(as_factor)
            )
        raise ValueError(
            f"{name!r} is partly confounded with {listing(others, 8)}: only {df} of its {own} "
            "degrees of freedom are its own, so its effect is not defined. Use ss_type=2, or "
            "remove one of them from the formula."
        )
