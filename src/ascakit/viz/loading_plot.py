"""The loading plot."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from ascakit._checks import InputError, check_choice, check_count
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
from ascakit.viz.set_colors import Sets, memberships
from ascakit.viz.variable_axis import draw_variables, drawn_variables


def loadings(
    result: Components,
    top: int | None = None,
    *,
    components: ComponentChoice = 1,
    kind: str = "auto",
    sets: Sets | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the loadings of a component result, as a line, sticks or bars.

    Parameters
    ----------
    result : Components
        Such as ``model.sca(term)``.
    top : int, optional
        Draw bars for this many variables: those with the largest absolute loading on any of
        the chosen components. Without it, bars show at most 20.
    components : int, str or up to four of them, default 1
        Names such as ``"PC2"``, or numbers counting from 1.
    kind : {"auto", "line", "sticks", "bars"}, default "auto"
        ``"auto"`` draws a line if `top` is not given and the variables' labels are numbers that
        rise or fall, as in a spectrum or an unlabelled array. Text such as ``"4000.0"`` counts
        as a number, and the axis runs in the labels' direction. A line through other labels
        takes the variables in their order. Erratically spaced numbers, as in a list of mass peaks,
        get sticks.
    sets : mapping, optional
        Colours one component by sets of variables, such as ``{"lipids": [...], "genes": [...]}``.
        A variable in several sets has a stripe for each. Members that are not drawn are ignored.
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
    return draw_loadings(result, top, components, kind, ax, sets=sets)


def draw_loadings(
    result: Components,
    top: int | None,
    components: ComponentChoice,
    kind: str,
    ax: Axes | None,
    bounds: Sequence[pd.DataFrame] = (),
    bounds_name: str = "",
    sets: Sets | None = None,
) -> Axes:
    """Draw the loading plot, with intervals if their low and high `bounds` are given."""
    check_choice("kind", kind, ("auto", "line", "sticks", "bars"))
    require_loadings("loadings", result)
    names = chosen_components(result, components, most=len(style.LINE_STYLES))
    if top is not None:
        top = check_count("top", top)
        if kind in ("line", "sticks"):
            raise InputError(f"top chooses bars, and kind={kind!r} draws every variable. Drop one.")
    titles = [component_title(result, name) for name in names]
    title = result_title(result)
    value_title = f"Loading on {titles[0]}" if len(names) == 1 else "Loading"
    table, members = result.loadings[names].set_axis(titles, axis=1), None
    if sets is not None:
        if len(names) > 1:
            raise InputError(
                "Colour shows either sets or several components. Choose one component."
            )
        members = memberships(sets, table.index, drawn_variables(table, top, kind))

    panel = Panel(ax)
    chosen = [bound[names].to_numpy() for bound in bounds]
    keys, axis_titles = draw_variables(panel, table, value_title, top, kind, chosen, members)
    if len(keys) > 1 or members is not None:
        panel.explain(keys)
    return panel.finish(f"{title}\n{bounds_name}".strip(), *axis_titles)
