"""Scores and loadings in one plane."""

from textwrap import wrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ascakit._checks import check_count
from ascakit.factorize.components import Components
from ascakit.viz import style
from ascakit.viz.encoding import Channel, Encoding
from ascakit.viz.options import (
    ComponentChoice,
    check_result,
    check_switch,
    chosen_components,
    component_title,
    require_loadings,
    require_two,
    result_title,
    score_labels,
    top_title,
)
from ascakit.viz.panel import Panel
from ascakit.viz.point_names import name_points
from ascakit.viz.score_plot import ScoreView, draw_plane

_LINE_LENGTH = 24


def biplot(
    result: Components,
    top: int = 8,
    *,
    augmented: bool = True,
    components: ComponentChoice | None = None,
    color: Channel = None,
    marker: Channel = None,
    fill: Channel = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot scores, with an arrow for each of the variables that load most on their plane.

    A level is high in a variable if it lies far along that arrow. So that this holds, both axes
    have the same unit, and all loadings are stretched by one number, which the legend gives.

    Parameters
    ----------
    result : Components
        Such as ``model.sca(term)``, with two components or more.
    top : int, default 8
        The number of arrows.
    augmented : bool, default True
        Scatter the samples around their level means.
    components : pair of int or str, optional
        Names such as ``"PC3"``, or numbers counting from 1. The default is the first two.
    color, marker, fill : str or Series, optional
        As in :func:`scores`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    scores, loadings : Each on its own.

    References
    ----------
    Gabriel (1971). The biplot graphic display of matrices with application to principal component
    analysis. Biometrika 58, 453-467.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> len(ak.viz.biplot(model.sca("diet"), top=5).texts)
    5
    """
    check_result("biplot", result, Components)
    check_switch("augmented", augmented)
    top = check_count("top", top)
    require_loadings("biplot", result)
    names = chosen_components(result, components, most=2)
    require_two("biplot", result, names)
    view = ScoreView.of(result, names, augmented, [])
    labels = score_labels(result, color, marker, fill)
    encoding = Encoding.choose(labels, color=color, marker=marker, fill=fill)
    loadings = result.loadings[names]
    lengths = np.hypot(*loadings.to_numpy().T)
    shown = loadings.iloc[np.argsort(-lengths, kind="stable")[:top]]
    reach = np.nan_to_num(np.hypot(*view.observed.T)).max() or 1
    stretch = float(f"{0.8 * reach / lengths.max():.2g}")
    tips = stretch * shown.to_numpy()

    panel = Panel(ax)
    panel.width, panel.height = 5.0, 4.5
    draw_plane(panel, view, encoding)
    style.draw_arrows(panel.ax, np.zeros_like(tips), tips, style.ink())
    panel.ax.margins(0.14)
    panel.ax.set_aspect("equal", adjustable="datalim")
    # The limits settle only as the figure is drawn, when a tick such as 7.5 would find no room.
    panel.ax.locator_params(steps=[1, 2, 5, 10])
    texts = ["\n".join(wrap(style.label_text(name), _LINE_LENGTH)) for name in shown.index]
    shafts = np.vstack([share * tips for share in np.linspace(0, 1, 12)])
    name_points(panel.ax, tips, texts, np.vstack([view.observed, shafts]))
    key = Line2D([], [], color=style.ink(), linewidth=1), f"Loading x {stretch:g}"
    panel.explain([key], top_title(top, len(loadings)))
    titles = (component_title(result, name) for name in names)
    return panel.finish(result_title(result), *titles)
