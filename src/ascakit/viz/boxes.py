"""A row for each group, with a box for the quartiles of its distances."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from ascakit._types import Floats
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.panel import Panel
from ascakit.viz.places import jitter

_QUARTILES = np.array([0.25, 0.5, 0.75])


def draw_boxes(
    panel: Panel, distances: Floats, groups: "pd.Categorical[Any]"
) -> tuple[Floats, Key]:
    """Draw and name the rows. Return a place for each distance, and the key of the boxes."""
    rows, names = groups.codes, [style.label_text(level) for level in groups.categories]
    low, middle, high = (
        pd.Series(distances).groupby(rows).quantile(_QUARTILES).unstack().to_numpy().T
    )
    ax, heights, ink = panel.ax, np.arange(len(names)), style.ink()
    ax.barh(heights, high - low, 0.7, low, color=style.FAINT, zorder=1)
    ax.vlines(middle, heights - 0.35, heights + 0.35, [ink], linewidth=1.2, zorder=2.7)
    ax.set_xlim(0, 1.08 * distances.max())
    panel.name_rows(names, pitch=max(0.25, 1.6 / len(names)))
    box = Line2D([], [], color=style.FAINT, lw=8, marker="|", mec=ink, markersize=8)
    return np.column_stack([distances, rows + jitter(np.arange(len(rows)))]), (box, "Quartiles")
