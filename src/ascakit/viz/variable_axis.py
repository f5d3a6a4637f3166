"""A value for each variable: lines over a spectrum, or bars for the largest."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ascakit._types import Floats
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.options import top_title
from ascakit.viz.panel import Panel

DEFAULT_BARS = 20
_MOST_DOTTED = 40
_GAP_IN_STEPS = 5


def draw_variables(
    panel: Panel,
    table: pd.DataFrame,
    value_title: str,
    top: int | None,
    kind: str = "auto",
    bounds: Sequence[Floats] = (),
) -> tuple[list[Key], tuple[str, str]]:
    """Draw each column, within any low and high `bounds`. Return the keys and the axis titles."""
    variables, values, names = table.index, table.to_numpy(), list(table.columns)
    places = numeric_axis(variables)
    if kind == "line" or (kind == "auto" and top is None and places is not None):
        keys = _draw_lines(panel, places, values, np.array(bounds), names)
        return keys, (_line_title(variables, places), value_title)
    count = min(top or DEFAULT_BARS, len(variables))
    keys = _draw_bars(panel, variables, values, np.array(bounds), names, count)
    return keys, (value_title, top_title(count, len(variables)))


def _line_title(variables: pd.Index, places: Floats | None) -> str:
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
    missing_mask = np.flatnonzero((steps > _GAP_IN_STEPS * high) & (high < 2 * low)) + 1
    return np.insert(places, missing_mask, np.nan), np.insert(values, missing_mask, np.nan, axis=0)


def _draw_lines(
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


def _draw_bars(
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
