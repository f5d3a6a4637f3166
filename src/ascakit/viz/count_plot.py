"""The plot of the samples in a design's cells."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch

from ascakit._checks import counted
from ascakit.viz import style
from ascakit.viz.options import design_of
from ascakit.viz.panel import Panel

_MOST_SIDE, _MOST_CELLS = 60, 1000
_EMPTY = "#F5D3B8"
_SHADES = LinearSegmentedColormap.from_list("counts", ["#F2F7FB", "#7FB8D8"])


def cell_counts(design: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the number of samples in each combination of the crossed, fixed factors.

    Empty cells are marked in orange. Several factors share the rows or the columns, so that the
    table is as square as it can be.

    Parameters
    ----------
    design : Design, or a result that has one
        Such as a model or a test.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    hasse : The terms, with their degrees of freedom.

    Examples
    --------
    >>> import ascakit as ak
    >>> design = ak.Design("genotype * diet", ak.datasets.load_nutrimouse().design)
    >>> ak.viz.cell_counts(design).get_title()
    'Samples in each cell: 4'
    """
    counts = design_of("cell_counts", design).cell_counts
    table = _two_way(counts)
    values = table.to_numpy()
    panel = Panel(ax)
    ax = panel.ax
    shades = _SHADES.with_extremes(under=_EMPTY)
    ax.imshow(values, shades, vmin=0.5, vmax=values.max(), aspect="auto", interpolation="nearest")
    width = 0.2 + 0.09 * len(f"{values.max():,}")
    panel.width = float(np.clip(width * table.shape[1], 2.5, 12))
    if len(table) <= _MOST_SIDE:
        pitch = float(np.clip(2 / len(table), 0.22, 0.5))
        panel.name_rows([style.label_text(level) for level in table.index], pitch)
    else:
        ax.set_yticks([])
    ax.set_ylim(len(table) - 0.5, -0.5)
    if max(table.shape) <= _MOST_SIDE:
        ax.hlines(np.arange(1, len(table)) - 0.5, *ax.get_xlim(), color=style.paper())
        ax.vlines(np.arange(1, table.shape[1]) - 0.5, *ax.get_ylim(), color=style.paper())
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    panel.name_columns([style.label_text(c) for c in table.columns])
    if not values.all():
        empty = counted(int((values == 0).sum()), "empty cell")
        panel.explain([(Patch(color=_EMPTY), empty)])
    sizes = " to ".join(f"{size:,}" for size in np.unique([values.min(), values.max()]))
    titles = (
        ", ".join(str(name) for name in side.names if name) for side in (table.columns, table.index)
    )
    panel.finish(f"Samples in each cell: {sizes}", *titles)
    if max(table.shape) <= _MOST_SIDE and values.size <= _MOST_CELLS:
        room = np.array(ax.bbox.size) / ax.figure.dpi / table.shape[::-1] / (width - 0.12, 0.18)
        size = style.FONT_SIZE * min(*room, 1)
        for (row, column), count in np.ndenumerate(values):
            style.write_centred(ax, column, row, f"{count:,}", fontsize=size, color="black")
    return ax


def _two_way(counts: pd.Series) -> pd.DataFrame:
    """Deal the factors to rows and columns, the largest first, to whichever side is shorter."""
    index = counts.index
    if not isinstance(index, pd.MultiIndex):
        table = counts.to_frame("")
        return table if index.name else table.set_axis(["All samples"])
    sizes, n_rows, n_columns, across = index.levshape, 1, 1, []
    for level in sorted(range(len(sizes)), key=lambda level: -sizes[level]):
        if n_columns < n_rows:
            n_columns *= sizes[level]
            across.append(level)
        else:
            n_rows *= sizes[level]
    return pd.DataFrame(counts.unstack(sorted(across), fill_value=0))
