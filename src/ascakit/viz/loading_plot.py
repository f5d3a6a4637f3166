"""The loading plot."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ascakit._checks import check_choice, check_count
from ascakit._types import Floats
from ascakit.factorize.components import Components
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.options import (
    ComponentChoice,
    check_result,
    chosen_components,
    component_title,
    require_loadings,
    result_title,
    top_title,
)
from ascakit.viz.panel import Panel

DEFAULT_BARS = 20
_MOST_DOTTED = 40
_GAP_IN_STEPS = 5


def loadings(
    result: Components,
    top: int | None = None,
    *,
    components: ComponentChoice = 1,
    kind: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Plot the loadings of a component result, as a line or as bars.

    Parameters
    ----------
    result : Components
        Such as ``model.sca(term)``.
    top : int, optional
        Draw bars for this many variables: those with the largest absolute loading on any of
        the chosen components. Without it, bars show at most 20.
    components : int, str or up to four of them, default 1
        Names such as ``"PC2"``, or numbers counting from 1.
    kind : {"auto", "line", "bars"}, default "auto"
        ``"auto"`` draws a line if `top` is not given and the variables' labels are numbers that
        rise or fall, as in a spectrum or an unlabelled array. Text such as ``"4000.0"`` counts
        as a number, and the axis runs in the labels' direction. A line through other labels
        takes the variables in their order.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.loadings(model.sca("diet"), top=13).get_ylabel()
    'Top 13 of 141 variables'
    """
    check_result("loadings", result, Components)
    return draw_loadings(result, top, components, kind, ax)


def draw_loadings(
    result: Components,
    top: int | None,
    components: ComponentChoice,
    kind: str,
    ax: Axes | None,
    bounds: Sequence[pd.DataFrame] = (),
    bounds_name: str = "",
) -> Axes:
    """Draw the loading plot, with intervals if their low and high `bounds` are given."""
    check_choice("kind", kind, ("auto", "line", "bars"))
    require_loadings("loadings", result)
    names = chosen_components(result, components, most=len(style.LINE_STYLES))
    if top is not None:
        top = check_count("top", top)
        if kind == "line":
            raise ValueError("top chooses bars, and kind='line' draws every variable. Drop one.")
    table = result.loadings
    values, variables = table[names].to_numpy(), table.index
    places = numeric_axis(variables)
    chosen = np.array([bound[names].to_numpy() for bound in bounds])
    titles = [component_title(result, name) for name in names]
    title = result_title(result)
    value_title = f"Loading on {titles[0]}" if len(names) == 1 else "Loading"

    panel = Panel(ax)
    if kind == "line" or (kind == "auto" and top is None and places is not None):
        keys = draw_lines(panel, places, values, chosen, titles)
        axis_titles = line_title(variables, places), value_title
    else:
        count = min(top or DEFAULT_BARS, len(variables))
        keys = draw_bars(panel, variables, values, chosen, titles, count)
        axis_titles = value_title, top_title(count, len(variables))
    if len(keys) > 1:
        panel.explain(keys)
    return panel.finish(f"{title}\n{bounds_name}".strip(), *axis_titles)


def line_title(variables: pd.Index, places: Floats | None) -> str:
    """Name the axis along which a line runs through the variables."""
    numbered = places is None or variables.equals(pd.RangeIndex(len(variables)))
    return "Variable number" if numbered else str(variables.name or "Variable")


def numeric_axis(variables: pd.Index) -> Floats | None:
    """Read labels as places on an axis. Numbers in no order are identifiers, not places."""
    numbers = isinstance(variables.dtype, np.dtype) and variables.dtype.kind in "iuf"
    try:
        places = np.array(variables if numbers else [float(str(v)) for v in variables], float)
    except ValueError:
        return None
    if not np.isfinite(places).all() or places[0] == places[-1]:
        return None
    steps = np.diff(places)
    return places if (steps >= 0).all() or (steps <= 0).all() else None


def _break_at_gaps(places: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Lift the pen where a region was cut out of an evenly spaced spectrum."""
    steps = np.abs(np.diff(places))
    if len(steps) < _MOST_DOTTED:
        return places, values
    low, high = np.quantile(steps, [0.05, 0.95])
    gaps = np.flatnonzero((steps > _GAP_IN_STEPS * high) & (high < 2 * low)) + 1
    return np.insert(places, gaps, np.nan), np.insert(values, gaps, np.nan, axis=0)


def draw_lines(
    panel: Panel, places: Floats | None, values: Floats, bounds: Floats, names: list[str]
) -> list[Key]:
    """Draw each column of `values` as a line over the variables."""
    ax, keys = panel.ax, list[Key]()
    if places is None:
        places = np.arange(len(values), dtype=float)
    x, curves = _break_at_gaps(places, values)
    few = len(places) <= _MOST_DOTTED
    for i, name in enumerate(names):
        (line,) = ax.plot(
            x,
            curves[:, i],
            color=style.PALETTE[i],
            linestyle=style.LINE_STYLES[i],
            linewidth=1,
            marker=style.MARKERS[i] if few else "",
            markersize=4,
        )
        keys.append((line, name))
        if len(bounds):
            low, high = _break_at_gaps(places, bounds[:, :, i].T)[1].T
            ax.fill_between(x, low, high, color=style.PALETTE[i], alpha=0.3, linewidth=0)
    style.zero_lines(ax, y=True)
    ax.margins(x=0.03 if few else 0)
    ax.xaxis.set_inverted(bool(places[0] > places[-1]))
    if (places == np.round(places)).all():
        style.whole_number_ticks(ax)
    panel.width, panel.height = 6.0, 3.0
    return keys


def draw_bars(
    panel: Panel, variables: pd.Index, values: Floats, bounds: Floats, names: list[str], count: int
) -> list[Key]:
    """Draw the largest loadings as horizontal bars, and return the legend's keys."""
    largest = np.argsort(-np.abs(values).max(axis=1), kind="stable")[:count]
    shown = largest[np.argsort(-values[largest, 0], kind="stable")]
    thickness, keys = 0.75 / len(names), list[Key]()
    for i, name in enumerate(names):
        rows = np.arange(count) + (i - (len(names) - 1) / 2) * thickness
        bars = panel.ax.barh(rows, values[shown, i], thickness, color=style.PALETTE[i], zorder=2)
        keys.append((bars[0], name))
        if len(bounds):
            panel.ax.hlines(rows, *bounds[:, shown, i], color="black", linewidth=1, zorder=4)
    panel.ax.axvline(0, color=style.NEUTRAL, linewidth=0.8, zorder=3)
    panel.ax.grid(axis="y", color=style.FAINT, linewidth=0.5, linestyle=":")
    labels = [style.label_text(label) for label in variables[shown]]
    panel.name_rows(labels, pitch=max(0.12 + 0.06 * len(names), min(2 / count, 0.5)))
    return keys
