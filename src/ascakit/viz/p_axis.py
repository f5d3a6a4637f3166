"""An axis of p-values, on which stronger evidence lies further right, or higher."""

import numpy as np

from ascakit._types import Floats
from ascakit.viz import style
from ascakit.viz.panel import Panel

_SMALLEST = 1e-100


def p_places(p_values: Floats) -> Floats:
    """Keep p-values that are zero, or nearly so, on a logarithmic axis."""
    return np.asarray(np.maximum(p_values, _SMALLEST))


def p_axis(panel: Panel, places: Floats, alpha: float | None, *, vertical: bool = False) -> None:
    """Scale the axis to the places, and draw a line at any `alpha`."""
    ax, least = panel.ax, float(np.nanmin(np.append(places, (alpha or 0.05) / 2)))
    name, axis, draw = ("y", ax.yaxis, ax.axhline) if vertical else ("x", ax.xaxis, ax.axvline)
    ax.set(**{f"{name}scale": "log"})
    ax.set(**{f"{name}lim": (least**-0.04, least**1.05)})
    if least > 1e-5:
        ticks = [tick for tick in (1, 0.1, 0.01, 0.001, 0.0001) if tick >= least**1.05]
        axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    if alpha is not None:
        draw(alpha, color=style.NEUTRAL, linewidth=0.8, linestyle="--", zorder=1)
    if not vertical:
        style.row_guides(ax)
