"""Interaction plots: the marginal means of chosen variables."""

from collections.abc import Hashable, Iterable
from math import ceil, sqrt
from textwrap import fill as wrapped
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ascakit._checks import InputError, listing
from ascakit.design.covariates import covariates_of
from ascakit.factorize.effect_model import EffectModel, check_model
from ascakit.inference.follow_up.mean_intervals import mean_intervals
from ascakit.methods.time_courses import mean_curves
from ascakit.preprocess.data_units import UnitsOption
from ascakit.viz import style
from ascakit.viz.courses import Abscissa, Courses, chosen_along, draw_profiles, interval_key
from ascakit.viz.encoding import Encoding, is_factor
from ascakit.viz.grid import Grid
from ascakit.viz.options import are_several, chosen_variables
from ascakit.viz.panel import Panel

_MOST_VARIABLES = 36
_LINE_LENGTH = 34


def interaction(
    model: EffectModel,
    term: str,
    variables: Hashable | Iterable[Hashable],
    *,
    along: str | None = None,
    spacing: str = "auto",
    confidence: float = 0.95,
    units: UnitsOption = "preprocessed",
    color: str | None = None,
    marker: str | None = None,
    fill: str | None = None,
    ax: Axes | None = None,
) -> Axes | Figure:
    """Plot marginal means against a factor or a covariate, with a line for each group.

    Lines that are not parallel show an interaction.

    Parameters
    ----------
    model : EffectModel
    term : str
        A fixed factor, an interaction or a sum of them. If it has a covariate, a spline or a
        polynomial, each group gets the full model's curve over the range of its own samples, in a
        pointwise band. Other factors are averaged over, and other covariates held at their means.
    variables : label or list of labels
        A list, of at most 36, gets a new figure with a panel for each.
    along : str, optional
        The horizontal factor or covariate, chosen as in :func:`score_profile`.
    spacing : {"auto", "numeric", "even"}, default "auto"
        As in :func:`score_profile`.
    confidence : float, default 0.95
        Of each mean's interval. It includes the variance of blocks and subjects, so overlap of two
        intervals is no test of their difference.
    units : {"preprocessed", "data"}
        ``"data"`` undoes the scaling and any transform, as ``model.marginal_means`` does.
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
    several, chosen = are_several(variables), chosen_variables(variables, _MOST_VARIABLES)
    if several and ax is not None:
        raise InputError("ax holds one variable. Pass a single label, or leave out ax.")
    tables = _mean_tables(model, term, chosen, along, confidence=confidence, units=units)
    labels = _level_labels(model, tables[0].index)
    if not is_factor(labels.iloc[:, -1]):
        along, spacing = labels.columns[-1], "auto" if spacing == "even" else spacing
    across = chosen_along(labels, along)
    axis, labels = Abscissa.of(across, spacing), labels.drop(columns=across.name)
    encoding = Encoding.choose(labels, color=color, marker=marker, fill=fill)
    courses = Courses.of([labels[name] for name in labels], axis.places)

    def draw(panel: Panel, table: pd.DataFrame) -> Panel:
        mean, low, high = (table[[column]].to_numpy() for column in ("mean", "low", "high"))
        draw_profiles(panel, courses, encoding, axis, mean, (low, high))
        encoding.explain(panel)
        if table["low"].notna().any():
            panel.explain([interval_key(confidence, band=axis.continuous)])
        return panel

    remark = model._uncentred(np.zeros((1, len(model.variables))), units)[1]
    value_title = "Mean in the data's units" if units == "data" else "Mean after preprocessing"
    value_title += f"\n{wrapped(remark, _LINE_LENGTH)}" * bool(remark)
    left_out = "\nMeans that are not estimable are left out"
    left_out *= any(table["mean"].isna().any() for table in tables)
    if not several:
        title = style.label_text(variables) + left_out
        return draw(Panel(ax), tables[0]).finish(title, axis.title, value_title)
    columns = min(len(chosen), max(ceil(sqrt(len(chosen))), 3) - (len(chosen) == 4))
    grid = Grid(ceil(len(chosen) / columns), columns, 3.4, 2.8)
    for i, (name, table) in enumerate(zip(chosen, tables, strict=True)):
        panel = draw(grid.panel(*divmod(i, columns)), table)
        title = wrapped(style.label_text(name), _LINE_LENGTH)
        grid.finish_panel(panel, title, axis.title, "" if i % columns else value_title)
    return grid.finish(f"Marginal means of {' + '.join(model.design.resolve(term))}{left_out}")


def _mean_tables(
    model: EffectModel, term: str, variables: list[Any], along: str | None, **options: Any
) -> list[pd.DataFrame]:
    """Ask for each variable's means: of levels, or along a covariate if the term has one."""
    check_model("viz.interaction", model)
    design = model.design
    terms = [design.term(name) for name in design.resolve(term)]
    covariates = covariates_of(design, [name for own in terms for name in own.covariates])
    if not covariates:
        return [mean_intervals(model, term, name, **options) for name in variables]
    if random := [own.name for own in terms if own.random]:
        raise InputError(f"{listing(random)} is random, so it has no means. Name fixed terms.")
    wanted = [own for own in covariates if along in (None, own.name, *own.codes)]
    if not wanted:
        raise InputError(
            f"along={along!r} must be a covariate of {term!r}: "
            f"{listing(own.name for own in covariates)}."
        )
    factors = list(dict.fromkeys(name for own in terms for name in own.factors))
    return [mean_curves(model, factors, wanted[-1], name, **options) for name in variables]


def _level_labels(model: EffectModel, levels: pd.Index) -> pd.DataFrame:
    """Tabulate levels as factors that keep the design's order."""
    table = levels.to_frame(index=False)
    labels = model.design.labels()
    return table.astype({n: labels[n].dtype for n in table if n in labels and is_factor(labels[n])})
