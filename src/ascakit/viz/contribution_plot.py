"""The variables behind a sample's D or Q."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ascakit import inference
from ascakit._checks import InputError, check_choice, check_count, counted
from ascakit._types import Floats
from ascakit.design.terms import RESIDUALS
from ascakit.factorize import EffectModel
from ascakit.viz import style
from ascakit.viz.options import percent_text, top_title
from ascakit.viz.panel import Panel
from ascakit.viz.variable_axis import DEFAULT_BARS, draw_variables, numeric_axis

_MOST_OF_A_COMPONENT = 0.5


def contributions(
    model: EffectModel,
    sample: Hashable,
    term: str = RESIDUALS,
    n_components: int | None = None,
    *,
    statistic: str = "auto",
    top: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot what each variable adds to a sample's D or Q.

    Parameters
    ----------
    model : EffectModel
    sample : label
        A name that :func:`mspc` shows: a sample or, where the points are subjects, a subject.
    term : str, default "Residuals"
    n_components : int, optional
        As in ``model.sca(term, n_components)``.
    statistic : {"auto", "q", "d"}
        ``"auto"`` is Q, or D for an outlier that makes up most of a component of the residuals.
        Its fault then lies within the components, where Q does not see it.
    top : int, optional
        Draw bars for this many variables, coloured by whether the sample is high or low in them.
        Without it, bars show at most 20, and a spectrum is drawn as a line.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    mspc : Every sample's D and Q.

    Notes
    -----
    The parts of all variables add up to the statistic. ``ascakit.contributions`` tabulates them.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.contributions(model, "mouse07", top=5).get_ylabel()
    'Top 5 of 141 variables'
    """
    check_choice("statistic", statistic, ("auto", "q", "d"))
    count = DEFAULT_BARS if top is None else check_count("top", top)
    found = inference.contributions(model, sample, term, n_components)
    if statistic == "auto":
        has_component = found.term == RESIDUALS and found.table["d"].sum() > _MOST_OF_A_COMPONENT
        statistic = "d" if has_component else "q"
    table, letter = found.table, statistic.upper()
    parts, variables = table[statistic].to_numpy(), table.index
    source = f"SCA of {found.term}, {counted(found.n_components, 'component')}"
    if not parts.any():
        cure = " Use statistic='d', or fewer components." if statistic == "q" else ""
        raise InputError(f"{letter} is zero for {found.name} ({source}).{cure}")
    title = f"{letter} = {parts.sum():.3g} for {found.name}\n{source}"
    value_title = f"Contribution to {letter}"

    panel = Panel(ax)
    if top is None and numeric_axis(variables) is not None:
        return panel.finish(title, *draw_variables(panel, table[[statistic]], value_title, top)[1])
    shown = np.argsort(-np.abs(parts), kind="stable")[:count]
    signs = table["remainder" if statistic == "q" else "value"].to_numpy()
    _draw_bars(panel, variables[shown], parts[shown], signs[shown])
    if count < len(parts):
        value_title += f" (together {percent_text(100 * parts[shown].sum() / parts.sum())}%)"
    return panel.finish(title, value_title, top_title(count, len(parts)))


def _draw_bars(panel: Panel, variables: pd.Index, parts: Floats, signs: Floats) -> None:
    colors = np.where(signs > 0, style.ALERT, style.MAIN).tolist()
    panel.ax.barh(range(len(parts)), parts, 0.75, color=colors)
    style.zero_lines(panel.ax, x=True)
    pitch = float(np.clip(2 / len(parts), 0.18, 0.5))
    panel.name_rows([style.label_text(label) for label in variables], pitch)
    panel.explain([(Patch(color=style.ALERT), "High"), (Patch(color=style.MAIN), "Low")], "Value")
