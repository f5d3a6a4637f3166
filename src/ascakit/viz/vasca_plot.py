"""The plot of a variable selection."""

import numpy as np
from matplotlib.axes import Axes

from ascakit._checks import check_count
from ascakit.inference.follow_up.vasca import VASCA
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.options import check_result, top_title
from ascakit.viz.panel import Panel
from ascakit.viz.variable_axis import (
    MOST_NAMED,
    axis_title,
    is_peak_list,
    lay_out_axis,
    numeric_axis,
)

_LEAST_NAMED = 15
_RUNNERS_UP = 5


def vasca(result: VASCA, top: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the variables' F by rank or along their axis, and mark those that were selected.

    Parameters
    ----------
    result : VASCA
        From :func:`ascakit.vasca`.
    top : int, optional
        Name this many variables. The default names the selected ones and the next few, or, if
        they are more than 40, draws all variables without names. Variables that are labelled by
        their places, as in a spectrum, are all drawn along that axis unless `top` is given.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    anova : Each variable's classical F-test.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design)
    >>> ak.viz.vasca(ak.vasca(model, "diet", rng=0), top=20).get_ylabel()
    'Top 20 of 141 variables'
    """
    check_result("vasca", result, VASCA, "vasca")
    table = result.table
    total, count = len(table), int(table["selected"].sum())
    usual = max(count + _RUNNERS_UP, _LEAST_NAMED)
    axis = numeric_axis(result._variables) if top is None and total > MOST_NAMED else None
    named = axis is None and (top is not None or usual <= MOST_NAMED)
    if named:
        table = table.head(usual if top is None else check_count("top", top))
    f, places = table["f"].to_numpy(), np.arange(len(table))
    selected, alone = table["selected"].to_numpy(), table["p_familywise"].to_numpy() <= result.alpha
    # A variable with no residual variance has an infinite F.
    f = np.minimum(f, 2 * f[np.isfinite(f)].max(initial=1))
    kinds = [
        ("Selected, significant alone", selected & alone, style.ALERT, "o"),
        ("Selected as part of the set", selected & ~alone, style.MAIN, "D"),
        ("Not selected", ~selected, style.NEUTRAL, "."),
    ]
    on_axis = np.array([] if axis is None else [float(str(label)) for label in table.index])
    panel, keys = Panel(ax), list[Key]()
    for label, chosen, color, marker in kinds:
        if chosen.any():
            x, y = (f, places) if named else (places + 1 if axis is None else on_axis, f)
            looks = style.point_style(len(f))
            panel.ax.scatter(x[chosen], y[chosen], color=color, marker=marker, zorder=2, **looks)
            keys.append((style.marker_key(marker, color), label))
    panel.explain(keys)
    title = f"VASCA of {result.term}: {count:,} selected at alpha = {result.alpha:g}"
    if axis is not None:
        if is_peak_list(axis):
            panel.ax.vlines(on_axis, 0, f, color=style.FAINT, linewidth=0.8, zorder=1)
        lay_out_axis(panel, axis, inset=True)
        panel.ax.set_ylim(bottom=0)
        return panel.finish(title, axis_title(result._variables, axis), "F")
    if not named:
        panel.ax.set_xscale("log")
        panel.ax.xaxis.set_major_formatter("{x:,.0f}")
        panel.ax.set_ylim(bottom=0)
        return panel.finish(title, f"Rank among {total:,} variables", "F")
    panel.ax.hlines(places, 0, f, color=style.FAINT, linewidth=1, zorder=1)
    panel.ax.set_xlim(left=0)
    panel.name_rows([style.label_text(label) for label in table.index])
    return panel.finish(title, "F", top_title(len(f), total))
