"""The plot of a PARAFASCA model's modes."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ascakit._checks import check_choice, check_count
from ascakit.methods.parafasca import Parafasca
from ascakit.viz import style
from ascakit.viz.courses import Abscissa
from ascakit.viz.grid import Grid
from ascakit.viz.options import (
    ComponentChoice,
    check_result,
    chosen_components,
    percent_text,
    result_title,
    short_titles,
)
from ascakit.viz.panel import Panel
from ascakit.viz.variable_axis import draw_variables

_WIDTH, _HEIGHT = 3.2, 3.6  # inches


def modes(
    result: Parafasca,
    *,
    components: ComponentChoice | None = None,
    top: int | None = None,
    spacing: str = "auto",
) -> Figure:
    """Plot the components of a PARAFASCA: a panel for each factor, and one for the variables.

    Parameters
    ----------
    result : Parafasca
        From :func:`ascakit.parafasca`.
    components : int, str or up to four of them, optional
        Names such as ``"PC2"``, or numbers counting from 1. The default is the first four.
    top : int, optional
        Draw bars for this many variables, as in :func:`loadings`.
    spacing : {"auto", "even"}
        Whether numeric levels may be placed at their values.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.simulate("dose * day", {"dose": 4, "day": 5}, rng=0)
    >>> model = ak.asca(data.responses, "dose * day", data.design)
    >>> figure = ak.viz.modes(ak.parafasca(model, "dose:day", 1, rng=0))
    >>> figure.axes[1].get_xlabel()
    'day'
    """
    check_result("modes", result, Parafasca, "parafasca")
    check_choice("spacing", spacing, ("auto", "even"))
    names, profiles = chosen_components(result, components, len(style.LINE_STYLES)), result.modes
    top = None if top is None else check_count("top", top)
    titles = short_titles(result, names)

    grid = Grid(1, len(profiles) + 1, _WIDTH, _HEIGHT)
    for place, profile in enumerate(profiles.values()):
        panel = grid.panel(0, place)
        xlabel = _draw_profile(panel, profile[names], spacing)
        grid.finish_panel(panel, "", xlabel, "Loading" if place else "Score")
    panel = grid.panel(0, len(profiles))
    table = result.loadings[names].set_axis(titles, axis=1)
    keys, axis_titles = draw_variables(panel, table, "Loading", top)
    panel.explain(keys)
    grid.finish_panel(panel, "", *axis_titles)
    summary = f"{percent_text(100 * result.fit)}% of the effect"
    if not np.isnan(result.core_consistency):
        summary += f", core consistency {result.core_consistency:.0f}"
    return grid.finish(f"{result_title(result)}: {summary}")


def _draw_profile(panel: Panel, profile: pd.DataFrame, spacing: str) -> str:
    """Draw a factor's levels in the colours of the loading plot, and return the axis title."""
    levels = profile.index
    axis = Abscissa.of(pd.Series(pd.Categorical(levels, levels), name=levels.name), spacing)
    for i, name in enumerate(profile):
        panel.ax.plot(
            axis.places,
            profile[name].to_numpy(),
            color=style.PALETTE[i],
            linestyle=style.LINE_STYLES[i],
            marker=style.MARKERS[i],
            markersize=5,
        )
    style.zero_lines(panel.ax, y=True)
    axis.label(panel)
    return axis.title
