"""Interaction plots: the marginal means of chosen variables."""

from collections.abc import Hashable, Iterable
from math import ceil, sqrt
from textwrap import fill as wrapped
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ascakit.factorize.effect_model import EffectModel
from ascakit.inference.follow_up.mean_intervals import mean_intervals
from ascakit.viz import style
from ascakit.viz.courses import Abscissa, Courses, chosen_along, draw_profiles, interval_key
from ascakit.viz.encoding import Encoding
from ascakit.viz.grid import Grid
from ascakit.viz.panel import Panel

_MOST_VARIABLES = 36
_LINE_LENGTH = 34
_VALUE_TITLE = "Mean after preprocessing"


def interaction(
    model: EffectModel,
    term: str,
    variables: Hashable | Iterable[Hashable],
    *,
    along: str | None = None,
    spacing: str = "auto",
    confidence: float = 0.95,
    color: str | None = None,
    marker: str | None = None,
    fill: str | None = None,
    ax: Axes | None = None,
) -> Axes | Figure:
    """Plot marginal means against one factor, with a line for each level of the others.

    Lines that are not parallel show an interaction. The means are in the units of the
    preprocessed data.

    Parameters
    ----------
    model : EffectModel
    term : str
        A fixed factor, an interaction or a sum of them.
    variables : label or list of labels
        A list, of at most 36, gets a new figure with a panel for each.
    along : str, optional
        The horizontal factor, chosen as in :func:`score_profile`.
    spacing : {"auto", "numeric", "even"}, default "auto"
        As in :func:`score_profile`.
    confidence : float, default 0.95
        Of each mean's interval. It includes the variance of blocks and subjects, so overlap of two
        intervals is no test of their difference.
    color, marker, fill : str, optional
        The factor of the term that each of these shows.
    ax : matplotlib.axes.Axes, optional
        Where to draw one variable. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes or matplotlib.figure.Figure
        The Axes for one label, and the Figure for a list.

    See Also
    --------
    pairwise : The differences between levels.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design)
    >>> ak.viz.interaction(model, "genotype:diet", model.variables[0]).get_xlabel()
    'diet'
    """
    # A tuple is one label, of a variable with several parts.
    several = isinstance(variables, Iterable) and not isinstance(variables, str | tuple)
    chosen: list[Any] = list(variables) if several else [variables]  # type: ignore[arg-type]
    if not 1 <= len(chosen) <= _MOST_VARIABLES:
        raise ValueError(f"Choose from 1 to {_MOST_VARIABLES} variables, not {len(chosen):,}.")
    if several and ax is not None:
        raise ValueError("ax holds one variable. Pass a single label, or leave out ax.")
    tables = [mean_intervals(model, term, name, confidence=confidence) for name in chosen]
    labels = _level_labels(model, tables[0].index)
    across = chosen_along(labels, along)
    axis, labels = Abscissa.of(across, spacing), labels.drop(columns=across.name)
    encoding = Encoding.choose(labels, color=color, marker=marker, fill=fill)
    courses = Courses.of([labels[name] for name in labels], axis.places)

    def draw(panel: Panel, table: pd.DataFrame) -> Panel:
        mean, low, high = (table[[column]].to_numpy() for column in ("mean", "low", "high"))
        draw_profiles(panel, courses, encoding, axis, mean, (low, high))
        encoding.explain(panel)
        if table["low"].notna().any():
            panel.explain([interval_key(confidence)])
        return panel

    missing_mask = "\nMeans that are not estimable are left out"
    missing_mask *= any(table["mean"].isna().any() for table in tables)
    if not several:
        title = style.label_text(variables) + missing_mask
        return draw(Panel(ax), tables[0]).finish(title, axis.title, _VALUE_TITLE)
    columns = min(len(chosen), max(ceil(sqrt(len(chosen))), 3) - (len(chosen) == 4))
    grid = Grid(ceil(len(chosen) / columns), columns, 3.4, 2.8)
    for i, (name, table) in enumerate(zip(chosen, tables, strict=True)):
        panel = draw(grid.panel(*divmod(i, columns)), table)
        title = wrapped(style.label_text(name), _LINE_LENGTH)
        grid.finish_panel(panel, title, axis.title, "" if i % columns else _VALUE_TITLE)
    return grid.finish(f"Marginal means of {' + '.join(model.design.resolve(term))}{missing_mask}")


def _level_labels(model: EffectModel, levels: pd.Index) -> pd.DataFrame:
    """Tabulate levels as factors that keep the design's order."""
    table = levels.to_frame(index=False)
    return table.astype(model.design.labels(list(table.columns)).dtypes.to_dict())
