"""Plots of a diagnosis: the residuals' quantiles, their dispersion, and their drift."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ascakit._checks import InputError, check_choice
from ascakit._types import Floats
from ascakit.design.terms import RESIDUALS
from ascakit.inference.diagnostics.diagnose import ROW_ORDER, Diagnosis, ResidualSummary
from ascakit.viz import style
from ascakit.viz.boxes import draw_boxes
from ascakit.viz.options import check_result
from ascakit.viz.panel import Panel
from ascakit.viz.point_names import name_points

_MOST_NAMED, _MOST_ROWS = 8, 30


def _summary(plot: str, diagnosis: Diagnosis, level: str) -> ResidualSummary:
    check_result(plot, diagnosis, Diagnosis, "diagnose(model)")
    summaries = diagnosis.residuals
    if not summaries:
        raise InputError(f"There are no residuals to draw. {' '.join(diagnosis.notes)}")
    check_choice("level", level, summaries)
    return summaries[level]


def _draw_units(panel: Panel, units: pd.DataFrame, places: Floats) -> None:
    """Scatter the units, and name the outliers."""
    outlying, points = units["outlier"].to_numpy(), style.point_style(len(units))
    x, y = places.T
    panel.ax.scatter(x[~outlying], y[~outlying], color=style.MAIN, alpha=0.75, zorder=2.5, **points)
    if outlying.any():
        panel.ax.scatter(x[outlying], y[outlying], color=style.ALERT, marker="D", s=26, zorder=3)
        worst = np.argsort(-units["distance"].to_numpy() * outlying)
        worst = worst[: min(int(outlying.sum()), _MOST_NAMED)]
        names = [style.label_text(label) for label in units.index[worst]]
        name_points(panel.ax, places[worst], names, places)
        panel.explain([(style.marker_key("D", style.ALERT), "Outlier")])


def qq(diagnosis: Diagnosis, *, level: str = RESIDUALS, ax: Axes | None = None) -> Axes:
    """Plot the quantiles of the studentized residuals against those of normal errors.

    The variables are pooled. A bow shows skew, and ends that leave the line show long tails.

    Parameters
    ----------
    diagnosis : Diagnosis
        From :func:`ascakit.diagnose`.
    level : str, default "Residuals"
        Or a random term, such as the subjects, whose residuals to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    spread, drift : The other plots of a diagnosis.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.qq(ak.diagnose(model)).get_title()
    'Q-Q plot of the samples'
    """
    summary = _summary("qq", diagnosis, level)
    quantiles, panel = summary.quantiles, Panel(ax)
    panel.ax.axline((0, 0), slope=1, color=style.NEUTRAL, linewidth=0.8, zorder=1)
    points = style.point_style(len(quantiles))
    panel.ax.scatter(quantiles["expected"], quantiles["observed"], color=style.MAIN, **points)
    title = f"Q-Q plot of the {summary.noun}"
    return panel.finish(title, "Expected of normal errors", "Studentized residual")


def spread(
    diagnosis: Diagnosis, by: str | None = None, *, level: str = RESIDUALS, ax: Axes | None = None
) -> Axes:
    """Plot the size of each unit's residual, with a box for each group.

    Parameters
    ----------
    diagnosis : Diagnosis
        From :func:`ascakit.diagnose`.
    by : str, optional
        A fixed factor, or a covariate, which is cut at its median. The default is the cells, or
        the last factor if there are more than 30.
    level : str, default "Residuals"
        Or a random term, such as the subjects, whose residuals to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    qq, drift : The other plots of a diagnosis.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.spread(ak.diagnose(model), "diet").get_ylabel()
    'diet'
    """
    summary = _summary("spread", diagnosis, level)
    units, groups = summary.units, summary.groups
    check_choice("by", by, [None, *groups])
    if by is None:
        few = [str(name) for name in groups if groups[name].nunique() <= _MOST_ROWS]
        by = few[-1] if few else ""
    labels = (pd.Categorical(groups[by] if by else ["all"] * len(units))).remove_unused_categories()
    panel = Panel(ax)
    places, box = draw_boxes(panel, units["distance"].to_numpy(), labels)
    _draw_units(panel, units, places)
    panel.explain([box])
    return panel.finish(f"Spread of the {summary.noun}", "Residual size (1 is typical)", by)


def drift(diagnosis: Diagnosis, *, level: str = RESIDUALS, ax: Axes | None = None) -> Axes:
    """Plot the residuals' first principal component against the run order.

    Parameters
    ----------
    diagnosis : Diagnosis
        From :func:`ascakit.diagnose`, whose ``order`` gives the horizontal axis. Without one, the
        axis is the order of the rows.
    level : str, default "Residuals"
        Or a random term, such as the subjects. Each is drawn at its samples' mean place.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    qq, spread : The other plots of a diagnosis.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.drift(ak.diagnose(model)).get_xlabel()
    'Place in the order of the rows'
    """
    summary = _summary("drift", diagnosis, level)
    units, panel = summary.units, Panel(ax)
    panel.width, panel.height = 5.0, 2.8
    style.zero_lines(panel.ax, y=True)
    _draw_units(panel, units, units[["order", "score"]].to_numpy())
    style.whole_number_ticks(panel.ax)
    title = f"{'Row' if diagnosis.order == ROW_ORDER else 'Run'} order of the {summary.noun}"
    return panel.finish(title, f"Place in {diagnosis.order}", "PC1 of the residuals (SDs)")
