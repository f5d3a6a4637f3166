"""Checks of what the plots are given, and the wording of their axes."""

from collections.abc import Iterable
from types import UnionType

import numpy as np

from ascakit._checks import component_name, counted, listing
from ascakit.design import Design
from ascakit.factorize.components import Components

ComponentChoice = int | str | Iterable[int | str]

_ANY_COMPONENTS = "a component method, such as model.sca(term)"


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
        raise ValueError(
            f"viz.{plot} needs variables, and this {result.method} was made from distances alone. "
            "Pass the table and a metric, or draw viz.scores."
        )


def check_switch(name: str, value: object) -> None:
    """Refuse anything but True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}={value!r} must be True or False.")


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
    names = [component_name(one) for one in given]
    if any(name not in known for name in names):
        raise ValueError(
            f"components={choice!r} is not available: {result.term!r} has "
            f"{counted(len(known), 'component')} ({listing(known)}). Numbers count from 1."
        )
    if not 1 <= len(names) <= most or len(set(names)) < len(names):
        raise ValueError(f"components={choice!r} must name from 1 to {most} different components.")
    return names


def percent_text(percent: float) -> str:
    """Write a percent to one decimal, without rounding a small one to zero."""
    return "<0.1" if percent < 0.05 else f"{percent:.1f}".replace("100.0", "100")


def component_title(result: Components, component: str) -> str:
    """Name a component with its percent, and say what that is a percent of."""
    shown = percent_text(100 * result.explained_variance_ratio[component])
    return f"{component} ({shown}% of {result.explained_of})"


def result_title(result: Components) -> str:
    """Name the method and the term."""
    title, unknown = f"{result.method} of {result.term}", result.not_estimable
    return f"{title}\nNot estimable: {listing(unknown, 3)}" if unknown else title


def short_titles(result: Components, names: list[str]) -> list[str]:
    """Name components with their percents, where the figure's title says what they are of."""
    shares = 100 * result.explained_variance_ratio
    return [f"{name} ({percent_text(shares[name])}%)" for name in names]


def top_title(count: int, total: int, noun: str = "variables") -> str:
    """Say so if a plot shows only some of the variables."""
    return f"Top {count:,} of {total:,} {noun}" if count < total else ""


def require_two(plot: str, result: Components, names: list[str]) -> None:
    """Refuse a single component, for a plot that draws one against another."""
    if len(names) < 2:
        raise ValueError(
            f"viz.{plot} needs two components, and got only {names[0]} of {result.term!r}. "
            "viz.scores and viz.loadings draw a single one."
        )
