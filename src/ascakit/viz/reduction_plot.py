"""The plot from which REP-ASCA's number of components is chosen."""

from matplotlib.axes import Axes

from ascakit.design.terms import RESIDUALS
from ascakit.methods.rep_asca import RepASCA
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.options import check_result
from ascakit.viz.panel import Panel


def reduction(result: RepASCA, *, ax: Axes | None = None) -> Axes:
    """Plot each term's percent against the components of repeatability error that are taken out.

    Parameters
    ----------
    result : RepASCA
        From :func:`ascakit.rep_asca`. A line marks its own ``reduce``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    scree, loadings : The components of that error.

    Examples
    --------
    >>> import numpy as np
    >>> import ascakit as ak
    >>> rng = np.random.default_rng(0)
    >>> y, again = (rng.normal(size=(12, 30)) + 5 * rng.normal(size=(12, 1)) for _ in range(2))
    >>> design, ids = {"group": list("ab") * 6}, list("wxyz") * 3
    >>> fit = ak.rep_asca(y, "group", design, repeats=again, sample=ids, reduce=1)
    >>> ak.viz.reduction(fit).get_xlabel()
    'Components of repeatability error taken out'
    """
    check_result("reduction", result, RepASCA, "rep_asca")
    percent, panel, keys = result.percent, Panel(ax), list[Key]()
    colors = style.level_colors(percent.shape[1])
    for i, term in enumerate(percent):
        color = style.NEUTRAL if term == RESIDUALS else tuple(colors[i])
        marker = style.MARKERS[i % len(style.MARKERS)]
        (line,) = panel.ax.plot(percent[term], color=color, marker=marker, markersize=4, lw=1.2)
        keys.append((line, str(term)))
    chosen = panel.ax.axvline(result.reduce, color=style.NEUTRAL, linewidth=0.8, linestyle="--")
    panel.explain([*keys, (chosen, f"reduce = {result.reduce}")])
    panel.ax.set_ylim(bottom=0)
    style.whole_number_ticks(panel.ax)
    across = "Components of repeatability error taken out"
    return panel.finish("REP-ASCA", across, "Percent of the corrected data")
