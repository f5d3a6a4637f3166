"""Loadings and level scores with their intervals."""

import numpy as np
from matplotlib.axes import Axes

from ascakit._checks import InputError, check_choice
from ascakit._groups import first_rows
from ascakit.inference.uncertainty.intervals import Intervals
from ascakit.viz import style
from ascakit.viz.encoding import is_factor
from ascakit.viz.legend import Key
from ascakit.viz.loading_plot import draw_loadings
from ascakit.viz.options import (
    ComponentChoice,
    check_result,
    chosen_components,
    component_title,
)
from ascakit.viz.panel import Panel
from ascakit.viz.places import cells, distinct_rows
from ascakit.viz.score_evidence import scores_title


def bootstrap(
    result: Intervals,
    top: int | None = None,
    *,
    components: ComponentChoice = 1,
    kind: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Plot loadings, or the cross-validated scores of levels, with their intervals.

    Parameters
    ----------
    result : Bootstrap or Jackknife
        From ``bootstrap(model, term)`` or ``jackknife(model, term)``.
    top : int, optional
        Draw bars for this many variables, as :func:`loadings` does.
    components : int, str or up to four of them, default 1
        Names such as ``"PC2"``, or numbers counting from 1.
    kind : {"auto", "line", "sticks", "bars", "scores"}, default "auto"
        ``"scores"`` draws a row for each level. The others draw the loadings, as in
        :func:`loadings`: a line in a band, or bars with whiskers.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    loadings, scores : The same without intervals.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.bootstrap(ak.bootstrap(model, "diet", rng=0), top=13).get_ylabel()
    'Top 13 of 141 variables'
    """
    check_result("bootstrap", result, Intervals, "bootstrap(model, term)")
    check_choice("kind", kind, ("auto", "line", "sticks", "bars", "scores"))
    if kind != "scores":
        note = f"{100 * result.confidence:g}% {type(result).__name__.lower()} intervals"
        bounds = result.loadings_low, result.loadings_high
        return draw_loadings(result, top, components, kind, ax, bounds, note)
    if top is not None:
        raise InputError("top chooses variables, and kind='scores' draws levels. Drop one.")
    names = chosen_components(result, components, most=len(style.LINE_STYLES))
    return _level_scores(result, names, ax)


def _level_scores(result: Intervals, names: list[str], ax: Axes | None) -> Axes:
    labels = result.labels
    factors = [labels[name] for name in labels]
    if not all(map(is_factor, factors)):
        raise InputError(
            f"{result.term!r} has a covariate, so it has no levels to draw. Its intervals are in "
            "scores_low and scores_high."
        )
    tables = result.scores, result.scores_low, result.scores_high
    # Under Type I a level's score can differ between its cells; each then gets its own mark.
    level = cells(factors, len(labels))
    first = first_rows(level)
    panel, keys = Panel(ax), list[Key]()
    for i, name in enumerate(names):
        marks = np.column_stack([table[name] for table in tables])
        shown = sorted(distinct_rows(marks, level), key=level.__getitem__)
        score, low, high = marks[shown].T
        row = level[shown] + (i - (len(names) - 1) / 2) * 0.5 / len(names)
        color, marker = style.PALETTE[i], style.MARKERS[i]
        panel.ax.hlines(row, low, high, color=color, linewidth=1.5)
        panel.ax.scatter(score, row, color=color, marker=marker, s=25, zorder=3)
        keys.append((style.marker_key(marker, color), component_title(result, name)))
    levels = labels.iloc[first].itertuples(index=False)
    panel.name_rows([style.label_text(one) for one in levels], pitch=max(2 / len(first), 0.3))
    style.zero_lines(panel.ax, x=True)
    if len(keys) > 1:
        panel.explain(keys)
    value_title = f"Score on {keys[0][1]}" if len(keys) == 1 else "Score"
    title = f"{scores_title(result)}\n{100 * result.confidence:g}% intervals"
    return panel.finish(title, value_title, ", ".join(map(str, labels)))
