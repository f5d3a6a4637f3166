"""The plot of a power study."""

from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ascakit.inference.planning.power import PowerCurve
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.options import check_result
from ascakit.viz.panel import Panel


def power_curve(result: PowerCurve, *, ax: Axes | None = None) -> Axes:
    """Plot each term's power with its 95% interval, against replicates or effect size.

    Parameters
    ----------
    result : PowerCurve
        From :func:`ascakit.power_curve`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import ascakit as ak
    >>> curve = ak.power_curve("A", {"A": 2}, effects={"A": 0.2}, n_repetitions=20, rng=0)
    >>> ak.viz.power_curve(curve).get_xlabel()
    'Samples per cell'
    """
    check_result("power_curve", result, PowerCurve, "power_curve")
    panel, keys = Panel(ax), list[Key]()
    ax, curves = panel.ax, result.table.groupby("term", sort=False)
    looks = zip(style.level_colors(len(curves)), cycle(style.MARKERS))
    for (term, rows), (color, marker) in zip(curves, looks, strict=True):
        x = rows[result.against].to_numpy(float)
        ax.vlines(x, rows["power_low"], rows["power_high"], color=color, linewidth=1)
        (line,) = ax.plot(x, rows["power"], color=color, marker=marker, markersize=4, linewidth=1.2)
        keys.append((line, str(term)))
    panel.explain(keys, "Term (95% interval)")
    guides = [(result.target, "--", "Target"), (result.alpha, ":", "Level of the test")]
    panel.explain(
        [
            (
                ax.axhline(y, color=style.NEUTRAL, linestyle=dashes, linewidth=0.9, zorder=1),
                f"{name}, {100 * y:g}%",
            )
            for y, dashes, name in guides
        ]
    )
    ax.set_ylim(0, 1.03)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    xlabel = "Effect size (root mean square)"
    if result.against == "replicates":
        style.whole_number_ticks(ax)
        xlabel = result.unit[0].upper() + result.unit[1:]
    return panel.finish(f"Power for {result.formula}", xlabel, "Power")
