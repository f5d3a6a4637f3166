"""Checks of what the plots are given, and the wording of their axes."""

from collections.abc import Iterable
from textwrap import fill
from types import UnionType
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, component_name, counted, listing
from ascakit.design import Design
from ascakit.design.covariates import covariates_of
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.components import Components
from ascakit.factorize.score_curves import covariates_in, in_own_units
from ascakit.methods.pca import PCA
from ascakit.methods.pcoa import PrincipalCoordinates
from ascakit.viz.encoding import annotation_labels

ComponentChoice = int | str | Iterable[int | str]

_ANY_COMPONENTS = "a component method, such as model.sca(term)"
_LONG_TERM, _LEGEND_LINE = 32, 24  # characters


def check_result(
    plot: str, result: object, kind: type | UnionType, maker: str = _ANY_COMPONENTS
) -> None:
    """Refuse anything but the kind of result that a plot draws, and name a call that makes one."""
    if not isinstance(result, kind):
        raise TypeError(f"viz.{plot} draws the result of {maker}, not {type(result).__name__}.")


def design_of(plot: str, given: object) -> Design:
    """Accept a design, or any result that has one."""
    design = getattr(given, "design", given)
    if not isinstance(design, Design):
        raise TypeError(
            f"viz.{plot} draws a Design or a model, such as Design(formula, table), "
            f"not {type(given).__name__}."
        )
    return design


def require_loadings(plot: str, result: Components) -> None:
    """Refuse a result that has no variables."""
    if result.loadings.empty:
        raise InputError(
            f"viz.{plot} needs variables, and this {result.method} was made from distances alone. "
            "Draw viz.scores or, for loadings, pass pcoa the table and a metric."
        )


def check_switch(name: str, value: object) -> None:
    """Refuse anything but True or False."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name}={value!r} must be True or False.")


def chosen_components(
    result: Components, choice: ComponentChoice | None, most: int, usual: int | None = None
) -> list[str]:
    """Return the names of components given by name, or by number counting from 1.

    None stands for the first `usual` components, or else the first `most`.
    """
    known = result.explained_variance_ratio.index
    if choice is None:
        choice = list(known[: usual or most])
    several = isinstance(choice, Iterable) and not isinstance(choice, str)
    given = list(choice) if several else [choice]  # type: ignore[arg-type]
    as_shown = {_shown_name(result, name): name for name in known}
    names = [as_shown.get(name, name) for name in map(component_name, given)]
    if any(name not in known for name in names):
        raise InputError(
            f"components={choice!r} is not available: {result.term!r} has "
            f"{counted(len(known), 'component')} ({listing(known)}). Numbers count from 1."
        )
    if not 1 <= len(names) <= most or len(set(names)) < len(names):
        raise InputError(f"components={choice!r} must name from 1 to {most} different components.")
    return names


def are_several(variables: object) -> bool:
    """Tell a list from one label. A tuple is one label, of a variable with several parts."""
    return isinstance(variables, Iterable) and not isinstance(variables, str | tuple)


def chosen_variables(variables: Any, most: int, noun: str = "variables") -> list[Any]:
    """Read one label or several as a list."""
    chosen = list(variables) if are_several(variables) else [variables]
    if not 1 <= len(chosen) <= most:
        raise InputError(f"Choose from 1 to {most} {noun}, not {len(chosen):,}.")
    return chosen


def design_labels(design: Design) -> pd.DataFrame:
    """Tabulate a design's variables, with the covariates in their own units."""
    return in_own_units(design.labels(), covariates_of(design, list(design.variables)))


def score_labels(result: Components, *asked: object) -> pd.DataFrame:
    """Return the labels, with the covariate in place of a spline that is not `asked` for."""
    if isinstance(result, PCA):
        return annotation_labels(result.annotations, *asked)
    labels, named = result.labels, {name for name in asked if isinstance(name, str)}
    curved = (
        covariate
        for covariate in covariates_in(result)
        if covariate.n_columns > 1 and not named.intersection(covariate.codes) - {covariate.name}
    )
    return in_own_units(labels, list(curved))


def percent_text(percent: float) -> str:
    """Write a percent to one decimal, without rounding a small one to zero."""
    return "<0.1" if percent < 0.05 else f"{percent:.1f}".replace("100.0", "100")


def component_title(result: Components, component: str) -> str:
    """Name a component with its percent, and say what that is a percent of."""
    shown = percent_text(100 * result.explained_variance_ratio[component])
    whole = result.explained_of
    if whole == f"the {result.term} effect" and len(result.term) > _LONG_TERM:
        whole = "this effect"  # the title names it
    return f"{_shown_name(result, component)} ({shown}% of {whole})"


def _shown_name(result: Components, component: str) -> str:
    return component.replace("PC", "PCo") if isinstance(result, PrincipalCoordinates) else component


def unit_text(error_terms: object) -> str:
    """Say what one point is, by the factors of its error terms: each once, in short lines."""
    factors = dict.fromkeys(str(error_terms).replace(" + ", ":").split(":"))
    if RESIDUALS in factors:
        return "Sample"
    text = f"One per {':'.join(factors)}"
    if len(text) <= _LEGEND_LINE:
        return text
    return fill(f"One per {', '.join(factors)}", _LEGEND_LINE, break_long_words=False)


def result_title(result: Components) -> str:
    """Name the method and the term."""
    title, unknown = f"{result.method} of {result.term}", result.not_estimable
    return f"{title}\nNot estimable: {listing(unknown, 3)}" if unknown else title


def short_titles(result: Components, names: list[str]) -> list[str]:
    """Name components with their percents, where the figure's title says what they are of."""
    shares = 100 * result.explained_variance_ratio
    return [f"{_shown_name(result, name)} ({percent_text(shares[name])}%)" for name in names]


def top_title(count: int, total: int, noun: str = "variables") -> str:
    """Say so if a plot shows only some of the variables."""
    return f"Top {count:,} of {total:,} {noun}" if count < total else ""


def require_two(plot: str, result: Components, names: list[str]) -> None:
    """Refuse a single component, for a plot that draws one against another."""
    if len(names) < 2:
        raise InputError(
            f"viz.{plot} needs two components, and got only {names[0]} of {result.term!r}. "
            "viz.scores and viz.loadings draw a single one."
        )
