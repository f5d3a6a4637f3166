"""The plot of a test of dispersion."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ascakit.methods.dispersion import Dispersion
from ascakit.viz import style
from ascakit.viz.boxes import draw_boxes
from ascakit.viz.options import check_result
from ascakit.viz.panel import Panel


def dispersion(result: Dispersion, *, ax: Axes | None = None) -> Axes:
    """Plot each sample's distance from its group's centroid, with a box for each group.

    Parameters
    ----------
    result : Dispersion
        From :func:`ascakit.dispersion`. Its p-value is written under the title.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    spread : The same for the residuals of a model.

    Notes
    -----
    A small group lies closer to its own centroid than a large one does. The test allows for that,
    and the plot does not, so each row gives its size.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse("lipids")
    >>> result = ak.dispersion(data.responses, "diet", data.design, "braycurtis", rng=0)
    >>> ak.viz.dispersion(result).get_ylabel()
    'diet'
    """
    check_result("dispersion", result, Dispersion, "dispersion")
    sizes, labels = result.groups["n"], result.labels
    names = [f"{style.label_text(level)} (n = {size:,})" for level, size in sizes.items()]
    rows = sizes.index.get_indexer(pd.Index(labels))
    groups = pd.Categorical.from_codes(rows, pd.Index(names))
    panel = Panel(ax)
    places, box = draw_boxes(panel, result.distances.to_numpy(), groups)
    colors = style.level_colors(len(names))[np.asarray(rows)]
    panel.ax.scatter(*places.T, color=colors, alpha=0.8, zorder=2.5, **style.point_style(len(rows)))
    panel.explain([(style.marker_key(markersize=4.5), "Sample"), box])
    title = f"Dispersion of {labels.name}\np = {result.p_value:.3g}"
    return panel.finish(title, "Distance from the group's centroid", str(labels.name))
