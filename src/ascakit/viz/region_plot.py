"""Mean curves, with the regions in which a term acts."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ascakit._checks import check_choice
from ascakit.inference.follow_up.regions import Regions
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.options import check_result
from ascakit.viz.panel import Panel
from ascakit.viz.variable_axis import axis_title, break_at_gaps, lay_out_axis, numeric_axis

_MOST_LEVELS = 20


def regions(result: Regions, kind: str = "means", *, ax: Axes | None = None) -> Axes:
    """Plot the levels' mean curves, and shade the significant regions.

    Parameters
    ----------
    result : Regions
        From :func:`ascakit.regions`.
    kind : {"means", "effects", "f"}
        The marginal means; those less their average, which shows small differences between
        spectra; or each variable's F. A slope, a random term or more than 20 levels get ``"f"``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    anova : Each variable's own p-value along the axis.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.simulate("A", {"A": 2}, replicates=10, n_variables=50, rng=0)
    >>> model = ak.asca(data.responses, "A", data.design)
    >>> ak.viz.regions(ak.regions(model, "A", rng=0)).get_ylabel()
    'Mean'
    """
    check_result("regions", result, Regions, "regions(model, term)")
    check_choice("kind", kind, ("means", "effects", "f"))
    f, means = result.f, result.means
    places = numeric_axis(f.index)
    x = np.arange(len(f), dtype=float) if places is None else places
    panel, keys = Panel(ax), list[Key]()
    if kind == "f" or means is None or len(means) > _MOST_LEVELS:
        panel.ax.plot(*break_at_gaps(x, f.to_numpy()), color=style.MAIN, linewidth=1)
        if np.isfinite(result.threshold):
            line = panel.ax.axhline(result.threshold, color=style.NEUTRAL, lw=0.8, linestyle="--")
            keys.append((line, "Threshold"))
        value_title = "F"
    else:
        value_title = "Mean" if kind == "means" else "Mean less the levels' average"
        value_title += ", after preprocessing" * ("still" in means.attrs.get("note", ""))
        curves = means if kind == "means" else means - means.mean()
        for i, color in enumerate(style.level_colors(len(curves))):
            looks = {"color": color, "linestyle": style.LINE_STYLES[i % len(style.LINE_STYLES)]}
            (line,) = panel.ax.plot(*break_at_gaps(x, curves.iloc[i].to_numpy()), lw=1, **looks)
            keys.append((line, style.label_text(curves.index[i])))
    table = result.table
    shaded = table["p_value"].to_numpy() <= result.alpha
    half_step = np.median(np.abs(np.diff(x))) / 2 if len(x) > 1 else 0.5
    for ends in np.sort(x[result._ends[shaded]], axis=1):
        panel.ax.axvspan(
            ends[0] - half_step, ends[1] + half_step, color=style.FAINT, lw=0, zorder=0
        )
    panel.explain(keys, result.term if value_title != "F" else "")
    if shaded.any():
        panel.explain(
            [(Patch(color=style.FAINT, linewidth=0), f"Region with p ≤ {result.alpha:g}")]
        )
    lay_out_axis(panel, x)
    title = (
        f"Where {result.term} acts" if shaded.any() else f"No significant region of {result.term}"
    )
    return panel.finish(title, axis_title(f.index, places), value_title)
