"""Every sample's values along the variables, for a first look."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from ascakit._checks import InputError, counted
from ascakit._types import Floats
from ascakit.preprocess.quality import read_table
from ascakit.viz import style
from ascakit.viz.encoding import Channel, Encoding, annotation_labels, is_factor, wished
from ascakit.viz.options import check_switch
from ascakit.viz.panel import Panel
from ascakit.viz.variable_axis import (
    axis_title,
    break_at_gaps,
    is_peak_list,
    lay_out_axis,
    numeric_axis,
)

_MOST_NAMED, _MOST_VECTOR_POINTS = 30, 200_000


def profiles(
    responses: Any,
    design: Any = None,
    *,
    color: Channel = None,
    log: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw each sample as a line through its values, or as dots if the variables are picked peaks.

    Parameters
    ----------
    responses, design : table
        Matched as in :func:`ascakit.asca`. Pass ``model.preprocessed`` to see what the steps did.
    color : str or Series, optional
        A column of the design by name, or any column, matched to the samples by its index.
    log : bool, default False
        Use a logarithmic axis, which leaves out values that are not positive.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse("lipids")
    >>> ax = ak.viz.profiles(data.responses, data.design, color="diet")
    """
    check_switch("log", log)
    data, table = read_table(responses, design)
    values, variables = data.values, data.variables
    if len(variables) < 2:
        raise InputError("viz.profiles draws a line through the variables, and needs two or more.")
    if log and np.isnan(values := np.where(values > 0, values, np.nan)).all():
        raise InputError("log=True needs positive values, and the table has none.")
    column = None if color is None else wished(annotation_labels(table, color), "color", color)
    encoding = Encoding({} if column is None else {"color": column}, [])
    places = numeric_axis(variables)
    x = np.arange(len(variables), dtype=float) if places is None else places
    # A fixed shuffle, so that the table's last group does not hide the others.
    rows = np.argsort(np.arange(len(values)) * (np.sqrt(5) - 1) / 2 % 1)

    panel = Panel(ax)
    _draw(panel.ax, x, values[rows], encoding.colors(rows))
    panel.ax.set_yscale("log" if log else "linear")
    panel.ax.autoscale_view()
    lay_out_axis(panel, x, inset=is_peak_list(x))
    _explain(panel, encoding, column)
    if named := places is None and len(variables) <= _MOST_NAMED:
        panel.name_columns([style.label_text(label) for label in variables])
    title = f"Profiles of {counted(len(rows), 'sample')}"
    return panel.finish(title, "" if named else axis_title(variables, places), "Value")


def _draw(ax: Axes, places: Floats, values: Floats, colors: Floats) -> None:
    looks: dict[str, Any] = {
        "alpha": float(np.clip(6 / np.sqrt(len(values)), 0.15, 0.9)),
        "rasterized": values.size > _MOST_VECTOR_POINTS,
    }
    if is_peak_list(places):
        for sample, color in zip(values, colors, strict=True):
            ax.plot(places, sample, ".", color=tuple(color), markersize=2, mew=0, **looks)
        return
    x, curves = break_at_gaps(places, values.T)
    lines = [np.column_stack([x, curve]) for curve in curves.T]
    ax.add_collection(LineCollection(lines, colors=colors, linewidths=0.7, **looks))


def _explain(panel: Panel, encoding: Encoding, column: pd.Series | None) -> None:
    if column is None or not is_factor(column):
        encoding.explain(panel)
        return
    levels = column.cat.categories
    colors = style.level_colors(len(levels))
    keys = [
        (Line2D([], [], color=c), style.label_text(v)) for c, v in zip(colors, levels, strict=True)
    ]
    panel.explain(keys, str(column.name))
