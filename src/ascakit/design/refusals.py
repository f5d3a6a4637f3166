"""Designs that cannot be fitted, each refused with its cause."""

from collections.abc import Callable
from math import prod

from ascakit._checks import InputError, listing
from ascakit._linalg import extension
from ascakit.design.coding import Coder
from ascakit.design.empty_cells import EmptyCells
from ascakit.design.limits import id_question, model_fits, oversized_model
from ascakit.design.space import Space
from ascakit.design.terms import Term


class EmptyCellError(InputError):
    """An interaction lacks a cell that the type of sums of squares needs."""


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


def check_full_cells(coder: Coder, ss_type: int | str, advice: Callable[[EmptyCells], str]) -> None:
    """Refuse an empty cell in a crossed interaction, where Type III has no meaning."""
    for cells in EmptyCells.of_fixed_terms(coder):
        # A lost whole plot is an unseen level of a nested term, and no hypothesis needs it.
        if cells.term.within or not cells.term.nested:
            raise EmptyCellError(
                f"The interaction {cells}, so ss_type={ss_type!r} is not defined. {advice(cells)}"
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
        df, coded_df = hypothesis.shape[1], space.spans[name].shape[1]
        if df > 0 and (df == coded_df or not fully):
            continue
        others = space.adjusted_for[name]
        if coded_df == 0:
            others = tuple(other for other in terms if other in terms[name].contains)
        else:
            others = tuple(_overlapping(space, name, others))
        cells = [o for o in others if len(terms[o].factors) > 1 and not terms[o].random]
        if coded_df == 0 and terms[name].random and not terms[name].covariates and cells:
            finest = max(cells, key=lambda other: len(terms[other].factors))
            raise InputError(
                f"{name!r} is confounded with {listing(others, 8)}: its levels are too few to "
                f"replicate them all. Keep {name!r}, or the samples within its levels would count "
                f"as independent, and leave out the interaction {finest!r}."
            )
        if df == 0:
            as_factor = terms[name].covariates and any(terms[o].factors for o in others)
            raise InputError(
                f"{name!r} is confounded with {listing(others, 8)}: it has no degrees of freedom "
                "of its own. Remove one of them from the formula."
                + " If a factor among them is a number, name it in covariates=."
                * bool(as_factor)
            )
        raise InputError(
            f"{name!r} is partly confounded with {listing(others, 8)}: only {df} of its {coded_df} "
            "degrees of freedom are its own, so its effect is not defined. Use ss_type=2, or "
            "remove one of them from the formula."
        )
