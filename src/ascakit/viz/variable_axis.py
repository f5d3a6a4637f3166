"""A value for each variable: lines over a spectrum, sticks at peaks, or bars for the largest."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from ascakit._types import Floats, Ints
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.options import top_title
from ascakit.viz.panel import Panel
from ascakit.viz.set_colors import set_keys, stripes

DEFAULT_BARS = 20
# More variables than this are drawn without their names.
MOST_NAMED = 40
_MOST_DOTTED = 40
_GAP_IN_STEPS = 5
_FEWEST_PEAKS = 8


def draw_variables(
    panel: Panel,
    table: pd.DataFrame,
    value_title: str,
    top: int | None,
    kind: str = "auto",
    bounds: Sequence[Floats] = (),
    members: pd.DataFrame | None = None,
) -> tuple[list[Key], tuple[str, str]]:
    """Draw each column, within any low and high `bounds`. Return the keys and the axis titles.

    With `members`, which marks the sets of the `drawn_variables`, one column gets their colours.
    """
    variables, values, names = table.index, table.to_numpy(), list(table.columns)
    places = numeric_axis(variables)
    if not _has_axis(places, top, kind):
        shown = drawn_variables(table, top, kind)
        keys = _draw_bars(panel, table.iloc[shown], np.array([b[shown] for b in bounds]), members)
        return keys, (value_title, top_title(len(shown), len(variables)))
    x = np.arange(len(values), dtype=float) if places is None else places
    sticks = kind == "sticks" or (kind == "auto" and is_peak_list(x))
    if members is not None:
        keys = _draw_sets(panel, x, values, members, sticks=sticks)
    else:
        keys = (_draw_sticks if sticks else _draw_lines)(panel, x, values, np.array(bounds), names)
    style.zero_lines(panel.ax, y=True)
    lay_out_axis(panel, x, inset=sticks)
    return keys, (axis_title(variables, places), value_title)


def _has_axis(places: Floats | None, top: int | None, kind: str) -> bool:
    return kind in ("line", "sticks") or (kind == "auto" and top is None and places is not None)


def drawn_variables(table: pd.DataFrame, top: int | None, kind: str) -> Ints:
    """Return the positions of all variables along an axis, or of the bars from the top down."""
    values = table.to_numpy()
    if _has_axis(numeric_axis(table.index), top, kind):
        return np.arange(len(values))
    largest = np.argsort(-np.abs(values).max(axis=1), kind="stable")[: top or DEFAULT_BARS]
    return np.asarray(largest[np.argsort(-values[largest, 0], kind="stable")])


def is_peak_list(places: Floats) -> bool:
    """Tell picked peaks, whose spacing is erratic, from the smoothly spaced points of a spectrum.

    Of peaks at random places, half of the neighbouring steps differ more than threefold.
    """
    steps = np.abs(np.diff(places))
    small, large = np.sort([steps[:-1], steps[1:]], axis=0)
    return len(steps) >= _FEWEST_PEAKS and bool(np.mean(large > 3 * small) > 0.25)


def lay_out_axis(panel: Panel, places: Floats, *, inset: bool = False) -> None:
    """Run the horizontal axis over the variables, in their direction."""
    panel.ax.margins(x=0.03 if len(places) <= _MOST_DOTTED else 0.01 * inset)
    panel.ax.xaxis.set_inverted(bool(places[0] > places[-1]))
    if (places == np.round(places)).all():
        style.whole_number_ticks(panel.ax)
    panel.width, panel.height = 6.0, 3.0


def axis_title(variables: pd.Index, places: Floats | None) -> str:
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


def break_at_gaps(places: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Lift the pen where a region was cut out of an evenly spaced spectrum."""
    steps = np.abs(np.diff(places))
    if len(steps) < _MOST_DOTTED:
        return places, values
    low, high = np.quantile(steps, [0.05, 0.95])
    missing_mask = np.flatnonzero((steps > _GAP_IN_STEPS * high) & (high < 2 * low)) + 1
    return np.insert(places, missing_mask, np.nan), np.insert(values, missing_mask, np.nan, axis=0)


def _draw_lines(
    panel: Panel, places: Floats, values: Floats, bounds: Floats, names: list[str]
) -> list[Key]:
    """Draw each column of `values` as a line over the variables."""
    ax, keys = panel.ax, list[Key]()
    x, curves = break_at_gaps(places, values)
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
            low, high = break_at_gaps(places, bounds[:, :, i].T)[1].T
            ax.fill_between(x, low, high, color=style.PALETTE[i], alpha=0.3, linewidth=0)
    return keys


def _draw_sticks(
    panel: Panel, places: Floats, values: Floats, bounds: Floats, names: list[str]
) -> list[Key]:
    """Draw each value as a stick from zero, over any interval as a pale and wider one."""
    keys = list[Key]()
    for i, name in enumerate(names):
        color, opacity = style.PALETTE[i], 1 if len(names) == 1 else 0.7
        panel.ax.vlines(places, 0, values[:, i], color, linewidth=0.8, alpha=opacity, zorder=2)
        keys.append((Line2D([], [], color=color), name))
        if len(bounds):
            low, high = bounds[:, :, i]
            panel.ax.vlines(places, low, high, color, linewidth=2.5, alpha=0.25, zorder=1)
    return keys


def _draw_sets(
    panel: Panel, places: Floats, values: Floats, members: pd.DataFrame, *, sticks: bool
) -> list[Key]:
    """Draw sticks in the colours of their sets. Under a line, only the members get one."""
    if not sticks:
        panel.ax.plot(*break_at_gaps(places, values), color=style.NEUTRAL, linewidth=0.8)
    variable, start, end, colors = stripes(members, values[:, 0])
    own = sticks | members.any(axis=1).to_numpy(bool)[variable]
    width = 1.0 if sticks else float(np.clip(600 / len(places), 1, 4))
    panel.ax.vlines(places[variable[own]], start[own], end[own], colors[own].tolist(), lw=width)
    return set_keys(members)


def _draw_bars(
    panel: Panel, table: pd.DataFrame, bounds: Floats, members: pd.DataFrame | None
) -> list[Key]:
    """Draw each row as horizontal bars, and return the legend's keys."""
    values, names, count = table.to_numpy(), list(table.columns), len(table)
    thickness, keys = 0.75 / len(names), list[Key]()
    for i, name in enumerate(names):
        rows = np.arange(count) + (i - (len(names) - 1) / 2) * thickness
        if members is None:
            bars = panel.ax.barh(rows, values[:, i], thickness, color=style.PALETTE[i], zorder=2)
            keys.append((bars[0], name))
        else:
            variable, start, end, colors = stripes(members, values[:, i])
            panel.ax.barh(variable, end - start, thickness, start, color=colors, zorder=2)
            panel.ax.use_sticky_edges = False
            keys += set_keys(members)
        if len(bounds):
            panel.ax.hlines(rows, *bounds[:, :, i], color=style.ink(), linewidth=1, zorder=4)
    panel.ax.axvline(0, color=style.NEUTRAL, linewidth=0.8, zorder=3)
    style.row_guides(panel.ax)
    labels = [style.label_text(label) for label in table.index]
    panel.name_rows(labels, pitch=max(0.12 + 0.06 * len(names), min(2 / count, 0.5)))
    return keys
