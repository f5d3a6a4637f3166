"""The loading plot."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from ascakit._checks import check_choice, check_count
from ascakit.factorize.components import Components
from ascakit.viz import style
from ascakit.viz.options import (
    ComponentChoice,
    check_result,
    chosen_components,
    component_title,
    require_loadings,
    result_title,
)
from ascakit.viz.panel import Panel
from ascakit.viz.variable_axis import draw_variables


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

    See Also
    --------
    bootstrap : The loadings with intervals.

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
    titles = [component_title(result, name) for name in names]
    title = result_title(result)
    value_title = f"Loading on {titles[0]}" if len(names) == 1 else "Loading"

    panel = Panel(ax)
    table = result.loadings[names].set_axis(titles, axis=1)
    chosen = [bound[names].to_numpy() for bound in bounds]
    keys, axis_titles = draw_variables(panel, table, value_title, top, kind, chosen)
    if len(keys) > 1:
        panel.explain(keys)
    return panel.finish(f"{title}\n{bounds_name}".strip(), *axis_titles)
