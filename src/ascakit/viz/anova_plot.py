"""The plot of per-variable ANOVA."""

import numpy as np
from matplotlib.axes import Axes

from ascakit._checks import check_count, check_share
from ascakit._types import Floats
from ascakit.inference.follow_up.anova import Anova
from ascakit.viz import style
from ascakit.viz.options import check_result, top_title
from ascakit.viz.p_axis import p_axis, p_places
from ascakit.viz.panel import Panel


def anova(
    result: Anova,
    term: str | None = None,
    *,
    top: int = 20,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Plot the adjusted p-values of the variables with the strongest evidence.

    Parameters
    ----------
    result : Anova
        From :func:`ascakit.anova`.
    term : str, optional
        A term, or a sum of terms. The default is every fixed term, each with its own marker.
    top : int, default 20
        How many variables to draw. The terms take turns to choose their strongest.
    alpha : float, default 0.05
        Where to draw the line. Markers that pass it are filled.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    interaction : The means of chosen variables.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.anova(ak.anova(model), "diet").get_ylabel()
    'Top 20 of 141 variables'
    """
    check_result("anova", result, Anova, "anova(model)")
    top, alpha = check_count("top", top), check_share("alpha", alpha)
    design, variables = result.design, result.variables
    if term is None:
        terms = [name for name, own in design.terms.items() if not own.random] or [*design.terms]
    else:
        terms = [design.term(name).name for name in design.resolve(term)]
    p = result.p_adjusted[terms].to_numpy()
    shown = _strongest(result.p_value[terms].to_numpy(), top)
    places = p_places(p[shown])

    panel, colors, keys = Panel(ax), style.level_colors(len(terms)), []
    for i, name in enumerate(terms):
        marker, passed = style.MARKERS[i % len(style.MARKERS)], p[:, i] <= alpha
        face, edge = style.face_and_edge(colors[[i] * len(shown)], passed[shown].astype(float))
        rows = np.arange(len(shown)) + 0.5 * (i - (len(terms) - 1) / 2) / len(terms)
        panel.ax.scatter(places[:, i], rows, 24, face, marker=marker, ec=edge, zorder=3)
        keys.append((style.marker_key(marker, colors[i]), f"{name}: {passed.sum():,}"))
    panel.name_rows([style.label_text(label) for label in variables[shown]], pitch=0.22)
    p_axis(panel, places, alpha)
    panel.explain(keys, f"Variables with p ≤ {alpha:g}")
    return panel.finish(
        "ANOVA of each variable",
        "Adjusted p-value" if result.adjust else "p-value",
        top_title(len(shown), len(variables)),
    )


def _strongest(p_values: Floats, count: int) -> list[int]:
    """Let the terms choose variables in turn, and list each term's choices together."""
    chooser: dict[int, int] = {}
    for turn in np.argsort(p_values, axis=0, kind="stable")[:count]:
        for term, variable in enumerate(turn.tolist()):
            if len(chooser) < count:
                chooser.setdefault(variable, term)
    return sorted(chooser, key=lambda variable: chooser[variable])
