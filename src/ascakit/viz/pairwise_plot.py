"""The plot of pairwise comparisons."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ascakit._checks import check_count, check_share
from ascakit.inference.follow_up.pairwise import Pairwise
from ascakit.viz import style
from ascakit.viz.options import check_result, top_title
from ascakit.viz.p_axis import p_axis, p_places
from ascakit.viz.panel import Panel


def pairwise(
    result: Pairwise, *, top: int = 45, alpha: float | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each pair's difference with its interval or, for permutation tests, its p-value.

    Parameters
    ----------
    result : Pairwise
        From :func:`ascakit.pairwise`.
    top : int, default 45
        The most pairs to draw: those with the smallest p-values.
    alpha : float, optional
        Pairs whose adjusted p-value is at most this are filled. The default is one minus the
        result's confidence.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    interaction : The means that are compared.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.pairwise(ak.pairwise(model, "diet", rng=0)).get_xlabel()
    'Adjusted p-value'
    """
    check_result("pairwise", result, Pairwise, "pairwise(model, term)")
    level = round(1 - result.confidence, 12) if alpha is None else check_share("alpha", alpha)
    whole = result.table
    table = whole.sort_values("p_value", kind="stable").head(check_count("top", top)).sort_index()
    passed, rows = (table["p_adjusted"] <= level).to_numpy(), np.arange(len(table))
    panel = Panel(ax)
    if "distance" in whole:
        places, joint, title = p_places(table["p_adjusted"].to_numpy()), "vs", "Adjusted p-value"
        p_axis(panel, places, level)
        limited = table["at_minimum"].to_numpy()
    else:
        places, joint = table["difference"].to_numpy(), "\N{MINUS SIGN}"
        share = f"{100 * result.confidence:g}% {result.method.upper()}"
        title, limited = f"Difference in {result.on}, ± {share}", np.zeros_like(passed)
        _draw_intervals(panel, table)
    face, edge = style.face_and_edge(style.level_colors(1)[0 * rows], passed.astype(float))
    for marker, own in (("o", ~limited), (">", limited)):
        if own.any():
            colors = {"facecolors": face[own], "edgecolors": edge[own]}
            panel.ax.scatter(places[own], rows[own], 30, marker=marker, zorder=3, **colors)  # type: ignore[arg-type]
    keys = [
        (style.marker_key(color=style.MAIN), f"Adjusted p ≤ {level:g}", passed),
        (style.marker_key(color=style.MAIN, fill=0), f"Adjusted p > {level:g}", ~passed),
        (style.marker_key(">"), "Smallest possible p", limited),
    ]
    panel.explain([(key, text) for key, text, used in keys if used.any()])
    panel.name_rows(_pair_names(table, len(result.by), joint), pitch=max(0.24, 1 / len(table)))
    selection = top_title(len(table), len(whole), "pairs")
    return panel.finish(f"Levels of {result.title}", title, selection)


def _draw_intervals(panel: Panel, table: pd.DataFrame) -> None:
    """Draw an unbounded interval from edge to edge."""
    ends = table[["low", "high"]].to_numpy()
    panel.ax.hlines(np.arange(len(table)), *ends.T, color=style.MAIN, linewidth=1.2)
    for row in np.flatnonzero(np.isinf(ends).any(axis=1)):
        panel.ax.axhline(int(row), color=style.MAIN, linewidth=1.2)
    panel.ax.axvline(0, color=style.NEUTRAL, linewidth=0.8, zorder=1)


def _pair_names(table: pd.DataFrame, n_by: int, joint: str) -> list[str]:
    def text(label: object) -> str:
        return f"({style.label_text(label)})" if isinstance(label, tuple) else str(label)

    return [
        (f"{style.label_text(row[:n_by])}: " if n_by else "")
        + f"{text(row[n_by])} {joint} {text(row[n_by + 1])}"
        + (" (not tested)" if np.isnan(p) else "")
        for row, p in zip(table.itertuples(index=False, name=None), table["p_value"], strict=True)
    ]
