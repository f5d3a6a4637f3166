"""The plots of ANOVA-PLS, and of cross-validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ascakit._checks import InputError, check_choice, check_count, counted
from ascakit.methods.anova_pls import AnovaPLS
from ascakit.methods.cross_validate import CrossValidation
from ascakit.viz import style
from ascakit.viz.options import check_result, result_title, top_title
from ascakit.viz.panel import Panel

_METRICS = {"accuracy": "Correctly classified (%)", "q2": "Cumulative Q²", "rmsep": "RMSEP"}
_MOST_WRITTEN_CLASSES = 20


def vip(pls: AnovaPLS, top: int = 20, *, ax: Axes | None = None) -> Axes:
    """Plot the variables that matter most to an ANOVA-PLS model.

    Parameters
    ----------
    pls : AnovaPLS
    top : int, default 20
        How many variables to show.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
    >>> ak.viz.vip(ak.anova_pls(model, "diet", 4), top=10).get_ylabel()
    'Top 10 of 141 variables'
    """
    check_result("vip", pls, AnovaPLS, "anova_pls")
    shown = pls.vip.nlargest(check_count("top", top))
    panel = Panel(ax)
    panel.ax.barh(np.arange(len(shown)), shown.to_numpy(), 0.75, color=style.MAIN)
    line = panel.ax.axvline(1, color=style.ALERT, linestyle="--", linewidth=1)
    panel.explain([(line, "Average importance")])
    panel.name_rows([style.label_text(name) for name in shown.index], max(0.18, 1 / len(shown)))
    return panel.finish(
        result_title(pls),
        f"VIP with {counted(pls.n_components, 'component')}",
        top_title(len(shown), len(pls.vip)),
    )


def _comparable(results: list[Any]) -> list[CrossValidation]:
    """Refuse results that do not predict the same thing."""
    for one in results:
        check_result("validation", one, CrossValidation, "cross_validate")
        if one.term != results[0].term or not one.folds.index.equals(results[0].folds.index):
            raise InputError(
                "Lines in one plot must predict the same term in the same samples. Draw these "
                "results apart, each with its own ax=."
            )
    return results


def validation(
    result: CrossValidation | Sequence[CrossValidation],
    figure: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot a cross-validated metric against the number of components.

    Parameters
    ----------
    result : CrossValidation or list of them
        Several, all of one term and the same samples, get a line each.
    figure : {"accuracy", "q2", "rmsep"}, optional
        The default is the accuracy, or Q² for a covariate.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    confusion : Which classes are mistaken for which.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse("lipids")
    >>> model = ak.asca(data.responses, "genotype * diet", data.design)
    >>> ak.viz.validation(ak.cross_validate(ak.anova_pls(model, "diet", 6))).get_ylabel()
    'Correctly classified (%)'
    """
    results = list(result) if isinstance(result, list | tuple) and result else [result]
    checked = _comparable(results)
    first, several = checked[0], len(checked) > 1
    known = [name for name in _METRICS if first.table[name].notna().any()]
    figure = known[0] if figure is None else figure
    check_choice("figure", figure, known)
    panel, unit = Panel(ax), 100 if figure == "accuracy" else 1
    ax, methods = panel.ax, [one.method for one in checked]
    title = f"Cross-validated {'prediction' if several else first.method} of {first.term}"
    colors, keys = style.level_colors(len(checked)), []
    for place, one in enumerate(checked):
        table, marker = one.table, style.MARKERS[place % len(style.MARKERS)]
        color = colors[place] if several else style.MAIN
        (line,) = ax.plot(table.index, unit * table[figure], marker=marker, color=color)
        line.set_clip_on(False)
        p = f"p = {table[f'p_{figure}'].min():.3g}" if f"p_{figure}" in table else ""
        if several:
            number = f" ({place + 1})" if methods.count(one.method) > 1 else ""
            keys.append((line, one.method + number + (p and f", {p}")))
        elif p:
            title += f"\n{p} for the best count"
    if figure == "accuracy":
        line = ax.axhline(100 * first.chance, color=style.NEUTRAL, linestyle="--", linewidth=1)
        keys.append((line, "Naming the largest class"))
        ax.set_ylim(0, 102)
    panel.explain(keys)
    style.zero_lines(ax, y=figure != "accuracy")
    ax.set_xlim(0.5, max(len(one.table) for one in checked) + 0.5)
    style.whole_number_ticks(ax)
    panel.height = 2.6
    return panel.finish(title, "Number of components", _METRICS[figure])


def confusion(result: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """Plot how the left-out samples of each class were classified.

    Parameters
    ----------
    result : CrossValidation
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    validation : The accuracy against the number of components.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse("lipids")
    >>> model = ak.asca(data.responses, "genotype * diet", data.design)
    >>> ak.viz.confusion(ak.cross_validate(ak.anova_pls(model, "diet", 4))).get_xlabel()
    'Predicted class'
    """
    check_result("confusion", result, CrossValidation, "cross_validate")
    if (table := result.confusion) is None:
        raise InputError(f"{result.term!r} has a covariate, so no classes. Use viz.validation.")
    counts, names = table.to_numpy(), [style.label_text(name) for name in table.index]
    panel, largest = Panel(ax), counts.max()
    panel.ax.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    if len(names) <= _MOST_WRITTEN_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if 2 * count > largest else "black" if count else style.NEUTRAL
            style.write_centred(panel.ax, column, row, str(count), color=color)
    panel.name_rows(names, pitch=max(0.25, 2.4 / len(names)))
    panel.name_columns(names)
    panel.width = panel.height
    title = f"{result.term}: left-out samples, {counted(len(result.table), 'component')}"
    return panel.finish(title, "Predicted class", "True class")
