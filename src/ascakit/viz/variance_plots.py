"""Where the variation lies: in which terms, and in which components."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ascakit._checks import check_count
from ascakit.design.terms import RESIDUALS, TOTAL
from ascakit.factorize.components import Components
from ascakit.viz import style
from ascakit.viz.options import check_result, percent_text, result_title
from ascakit.viz.panel import Panel

_NOTICEABLE = 0.5  # percent


def percent(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot each term's percent of the total sum of squares, with its p-value if it was tested.

    Unless the design is balanced, the percents need not add up to 100. The axis then gives
    their sum.

    Parameters
    ----------
    result : ASCAModel or PermutationTest
        Or any result whose ``table`` has a row for each term and a column ``percent``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    scree : One term's variation, by component.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ax = ak.viz.percent(ak.permutation_test(model, n_permutations=999, rng=0))
    >>> ax.texts[1].get_text()
    '...%, p = 0.001'
    """
    table = getattr(result, "table", None)
    if not isinstance(table, pd.DataFrame) or "percent" not in table:
        raise TypeError(
            "viz.percent draws a model or its test, such as permutation_test(model), "
            f"not {type(result).__name__}."
        )
    table = table.drop(index=TOTAL, errors="ignore")
    shares = table["percent"].to_numpy(float)
    p_values = table.reindex(columns=["p_value"]).to_numpy(float).ravel()

    panel = Panel(ax)
    ax = panel.ax
    colors = [style.NEUTRAL if name == RESIDUALS else style.MAIN for name in table.index]
    ax.barh(range(len(table)), shares, 0.7, color=colors)
    notes = [
        ax.annotate(
            f"{percent_text(share)}%" + ("" if np.isnan(p) else f", p = {p:.3g}"),
            (max(share, 0), row),
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
            in_layout=False,
        )
        for row, (share, p) in enumerate(zip(shares, p_values, strict=True))
    ]
    panel.name_rows([str(name) for name in table.index], pitch=0.32)
    title = "Percent of the total sum of squares"
    if abs(shares.sum() - 100) > _NOTICEABLE:
        title += f"\n(the parts add up to {shares.sum():.0f}%)"
    panel.finish("Variation by term", title, "")
    # The axis runs on until every note ends inside it.
    for note in notes:
        note.set_fontsize(ax.get_yticklabels()[0].get_fontsize())
    taken = np.array([note.get_window_extent().width + ax.figure.dpi / 9 for note in notes])
    ax.set_xlim(min(shares.min(), 0), (shares / np.maximum(1 - taken / ax.bbox.width, 0.2)).max())
    ax.set_xticks([tick for tick in ax.get_xticks() if tick <= min(ax.get_xlim()[1], 100)])
    return ax


def scree(result: Components, top: int = 20, *, ax: Axes | None = None) -> Axes:
    """Plot each component's percent, and their running sum.

    Parameters
    ----------
    result : Components
        Such as ``model.sca(term)``. The residuals have two components unless more are asked for,
        as in ``model.sca("Residuals", 10)``.
    top : int, default 20
        The most components to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    percent : The total variation, by term.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.scree(model.sca("diet")).get_ylabel()
    'Percent of the diet effect'
    """
    check_result("scree", result, Components)
    shares = 100 * result.explained_variance_ratio.to_numpy()[: check_count("top", top)]
    numbers = np.arange(1, len(shares) + 1)

    panel = Panel(ax)
    ax = panel.ax
    ax.bar(numbers, shares, 0.7, color=style.MAIN)
    (line,) = ax.plot(numbers, shares.cumsum(), "o-", color=style.ALERT, markersize=4, linewidth=1)
    ax.set(xlim=(0.3, len(shares) + 0.7), ylim=(0, 104))
    ax.set_xticks(numbers[:: 1 + len(shares) // 13])
    panel.explain([(Patch(color=style.MAIN), "Each"), (line, "Cumulative")])
    panel.height = 2.6
    part = f" (first {len(shares)} of {result.n_components:,})"
    across = "Component" + (part if len(shares) < result.n_components else "")
    title = result_title(result)
    return panel.finish(title, across, f"Percent of {result.explained_of}")
