"""The plots of per-variable ANOVA: p-values, the volcano and shares of variance."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ascakit._checks import InputError, check_count, check_share, counted
from ascakit._types import Floats
from ascakit.inference.follow_up.anova import Anova
from ascakit.inference.glm.anova import GLMAnova
from ascakit.viz import style
from ascakit.viz.boxes import draw_boxes
from ascakit.viz.options import check_result, top_title
from ascakit.viz.p_axis import p_axis, p_places
from ascakit.viz.panel import Panel
from ascakit.viz.point_names import name_points
from ascakit.viz.variable_axis import (
    DEFAULT_BARS,
    MOST_NAMED,
    axis_title,
    break_at_gaps,
    is_peak_list,
    lay_out_axis,
    numeric_axis,
)

_TITLE = "ANOVA of each variable"


def anova(
    result: Anova | GLMAnova,
    term: str | None = None,
    *,
    top: int | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Plot the adjusted p-values of the variables with the strongest evidence.

    Parameters
    ----------
    result : Anova
        From :func:`ascakit.anova`.
    term : str, optional
        A term, or a sum of terms. The default is every fixed term, each with its own marker.
    top : int, optional
        How many variables to name; the terms take turns to choose their strongest. The default is
        20, or all variables along their axis if they are labelled by places, as in a spectrum.
    alpha : float, default 0.05
        Where to draw the line. Markers that pass it are filled.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    volcano : P-values against effect sizes.
    interaction : The means of chosen variables.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.anova(ak.anova(model), "diet").get_ylabel()
    'Top 20 of 141 variables'
    """
    check_result("anova", result, Anova | GLMAnova, "anova(model)")
    count, alpha = (
        check_count("top", DEFAULT_BARS if top is None else top),
        check_share("alpha", alpha),
    )
    design, variables = result.design, result.variables
    if term is None:
        terms = [name for name, own in design.terms.items() if not own.random] or [*design.terms]
        terms = [name for name in terms if name not in result._untestable] or terms
    else:
        terms = [design.term(name).name for name in design.resolve(term)]
    p = result.p_adjusted[terms].to_numpy()
    axis, p_title = numeric_axis(variables), "Adjusted p-value" if result.adjust else "p-value"
    if top is None and axis is not None and len(axis) > MOST_NAMED:
        panel = Panel(ax)
        _draw_along(panel, axis, p, terms, alpha)
        return panel.finish(_TITLE, axis_title(variables, axis), p_title)
    shown = _strongest(result.p_value[terms].to_numpy(), count)
    places = p_places(p[shown])

    panel, colors, keys = Panel(ax), style.level_colors(len(terms)), []
    for i, name in enumerate(terms):
        marker, passed = style.MARKERS[i % len(style.MARKERS)], p[:, i] <= alpha
        face, edge = style.face_and_edge(colors[[i] * len(shown)], passed[shown].astype(float))
        rows = np.arange(len(shown)) + 0.5 * (i - (len(terms) - 1) / 2) / len(terms)
        panel.ax.scatter(places[:, i], rows, 24, face, marker=marker, ec=edge, zorder=3)
        keys.append((style.marker_key(marker, colors[i]), f"{name}: {passed.sum():,}"))
    panel.name_rows([style.label_text(label) for label in variables[shown]], pitch=0.22)
    p_axis(panel, places, alpha)
    panel.explain(keys, f"Variables with p ≤ {alpha:g}")
    return panel.finish(_TITLE, p_title, top_title(len(shown), len(variables)))


def _draw_along(panel: Panel, axis: Floats, p: Floats, terms: list[str], alpha: float) -> None:
    """Draw each term's p-values over the variables' axis: as a line, or at peaks as points."""
    places, keys = p_places(p), []
    for i, (name, color) in enumerate(zip(terms, style.level_colors(len(terms)), strict=True)):
        looks: dict[str, Any] = {
            "linestyle": style.LINE_STYLES[i % len(style.LINE_STYLES)],
            "linewidth": 1,
        }
        if is_peak_list(axis):
            looks = {"linestyle": "", "marker": style.MARKERS[i % len(style.MARKERS)], "ms": 2.5}
        (line,) = panel.ax.plot(*break_at_gaps(axis, places[:, i]), color=color, **looks)
        keys.append((line, f"{name}: {(p[:, i] <= alpha).sum():,}"))
    p_axis(panel, places, alpha, vertical=True)
    lay_out_axis(panel, axis, inset=is_peak_list(axis))
    panel.explain(keys, "Variables above the line")


def _strongest(p_values: Floats, count: int) -> list[int]:
    """Let the terms choose variables in turn, and list each term's choices together."""
    chooser: dict[int, int] = {}
    for turn in np.argsort(p_values, axis=0, kind="stable")[:count]:
        for term, variable in enumerate(turn.tolist()):
            if len(chooser) < count:
                chooser.setdefault(variable, term)
    return sorted(chooser, key=lambda variable: chooser[variable])


def volcano(
    result: Anova | GLMAnova,
    term: str,
    *,
    top: int = 8,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Plot each variable's p-value against the size of its effect.

    Parameters
    ----------
    result : Anova
        From :func:`ascakit.anova`. The points are the rows of its ``top(term)``.
    term : str
    top : int, default 8
        How many of the significant variables to name.
    alpha : float, default 0.05
        Variables whose adjusted p-value is at most this are coloured.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    heatmap : The values of chosen variables.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses.iloc[:, :120], "genotype * diet", data.design)
    >>> ak.viz.volcano(ak.anova(model, moderate=True), "genotype").get_xlabel()
    'Difference, wt - ppar'
    """
    check_result("volcano", result, Anova | GLMAnova, "anova(model)")
    top, alpha = check_count("top", top, 0), check_share("alpha", alpha)
    table, name = (
        result.top(term).dropna(subset=["estimate", "p_value"]),
        result.design.term(term).name,
    )
    if table.empty:
        raise InputError(
            f"{name!r} has no single estimate to draw, as for a spline. Use viz.anova."
        )
    x, y = table["estimate"].to_numpy(), p_places(table["p_value"].to_numpy())
    passed = table["p_adjusted"].to_numpy() <= alpha
    kinds = [
        ("Higher", passed & (x > 0), style.ALERT, "^"),
        ("Lower", passed & (x <= 0), style.MAIN, "v"),
        ("Not significant", ~passed, style.NEUTRAL, "."),
    ]
    panel = Panel(ax)
    for _, chosen, color, marker in kinds[::-1]:
        looks = style.point_style(4 * int(chosen.sum()))
        panel.ax.scatter(x[chosen], y[chosen], c=color, marker=marker, **looks)
    keys = [(style.marker_key(m, c), f"{label}: {chosen.sum():,}") for label, chosen, c, m in kinds]
    panel.explain(keys, f"{'Adjusted p' if result.adjust else 'p'} ≤ {alpha:g}")
    if undrawn := int(result.p_value[name].count()) - len(table):
        panel.explain([], f"Without an estimate: {undrawn:,}")
    p_axis(panel, y, None, vertical=True)
    style.zero_lines(panel.ax, x=True)
    reach = 1.15 * (np.abs(x).max() or 1)
    panel.ax.set_xlim(-reach, reach)
    points, named = np.column_stack([x, y]), np.flatnonzero(passed)[:top]
    name_points(panel.ax, points[named], [*map(style.label_text, table.index[named])], points)
    measure, comparisons = " or ".join(table["measure"].unique()), table["comparison"].unique()
    compared = comparisons[0] if len(comparisons) == 1 else "each variable's largest comparison"
    measure = measure if measure.startswith("log") else measure[0].upper() + measure[1:]
    return panel.finish(f"Effect of {name}", f"{measure}, {compared}", "p-value")


def variance_shares(result: Anova, *, ax: Axes | None = None) -> Axes:
    """Plot how each term's share of the variance is distributed over the variables.

    Parameters
    ----------
    result : Anova
        From :func:`ascakit.anova`. The points are its ``variance_shares``, in percent.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    percent : Each term's share of all variables together.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design)
    >>> ak.viz.variance_shares(ak.anova(model)).get_title()
    'Variance of each of 141 variables'
    """
    check_result("variance_shares", result, Anova, "anova of a linear model")
    shares = 100 * result.variance_shares.dropna()
    if shares.empty:
        raise InputError("No variable has an estimate of every variance component.")
    terms = pd.Categorical(shares.columns.repeat(len(shares)), shares.columns)
    panel = Panel(ax)
    places, box = draw_boxes(panel, shares.to_numpy().T.ravel(), terms)
    opacity = float(np.clip(30 / np.sqrt(len(shares)), 0.15, 0.8))
    looks: dict[str, Any] = style.point_style(len(places)) | {
        "alpha": opacity,
        "linewidths": 0,
        "zorder": 0.9,
    }
    panel.ax.scatter(places[:, 0], places[:, 1], c=style.MAIN, **looks)
    panel.ax.set_xlim(-1, 101)
    panel.height *= 1.5
    panel.explain([(style.marker_key(color=style.MAIN), "Variable"), box])
    return panel.finish(
        f"Variance of each of {counted(len(shares), 'variable')}",
        "Percent of the variable's variance",
        "",
    )
