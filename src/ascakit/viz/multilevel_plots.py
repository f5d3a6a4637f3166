"""The plots of a multilevel ANOVA."""

from collections.abc import Hashable
from itertools import cycle
from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from ascakit._checks import InputError, as_names, check_choice, listing
from ascakit.methods.multilevel_anova import MultilevelAnova
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.options import check_result
from ascakit.viz.panel import Panel

_KINDS = {"s": "Finite-population", "sigma": "Superpopulation"}


def _one_response(plot: str, result: MultilevelAnova, response: Hashable) -> MultilevelAnova:
    check_result(plot, result, MultilevelAnova, "multilevel_anova")
    if response is not None:
        return result.response(response)
    if len(result.responses) > 1:
        raise InputError(f"Choose one of {listing(result.responses)} with response=.")
    return result


def anova_display(
    result: MultilevelAnova,
    *,
    kind: Literal["s", "sigma"] = "s",
    response: Hashable = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw Gelman's ANOVA display: each term's SD, with its 50% and 95% intervals.

    Parameters
    ----------
    result : MultilevelAnova
        From :func:`ascakit.multilevel_anova`.
    kind : {"s", "sigma"}
        The SD of the levels at hand, or of the population that they come from.
    response : label, optional
        Which response to draw, if there are several.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    shrinkage : The effects of one term.

    References
    ----------
    Gelman (2005), Annals of Statistics 33:1.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> fit = ak.multilevel_anova(oats.responses, "block + nitrogen", oats.design, rng=0)
    >>> ak.viz.anova_display(fit).get_xlabel()
    'Finite-population SD of the effects'
    """
    check_choice("kind", kind, _KINDS)
    fit = _one_response("anova_display", result, response)
    table, panel, keys = fit.summary, Panel(ax), list[Key]()
    ax, rows = panel.ax, np.arange(len(table))
    for name, limits, width in (
        ("50% interval", fit.intervals(0.5), 4),
        ("95% interval", table, 1),
    ):
        low, high = limits[f"{kind}_low"], limits[f"{kind}_high"]
        keys.append((ax.hlines(rows, low, high, color=style.MAIN, linewidth=width), name))
    (medians,) = ax.plot(table[kind], rows, "o", color=style.MAIN, mfc=style.paper(), markersize=6)
    panel.explain([(medians, "Median"), *keys])
    panel.name_rows([f"{term} ({df} df)" for term, df in table["df"].items()], pitch=0.32)
    ax.set_xlim(left=0)
    ax.grid(axis="x", color=style.FAINT, alpha=None, linewidth=0.5)
    ax.set_axisbelow(True)
    title = f"Multilevel ANOVA of {style.label_text(fit.responses[0])}"
    return panel.finish(title, f"{_KINDS[kind]} SD of the effects", "")


def shrinkage(
    result: MultilevelAnova,
    terms: str | list[str] | None = None,
    *,
    response: Hashable = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each effect's posterior median and 95% interval against its least-squares estimate.

    Effects on the diagonal are taken at face value; those near the horizontal are shrunk to zero.

    Parameters
    ----------
    result : MultilevelAnova
        From :func:`ascakit.multilevel_anova`.
    terms : str or list of str, optional
        The default is every term that has least-squares estimates.
    response : label, optional
        Which response to draw, if there are several.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    anova_display : The SDs of all terms.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> fit = ak.multilevel_anova(oats.responses, "block + nitrogen", oats.design, rng=0)
    >>> ak.viz.shrinkage(fit, "block").get_xlabel()
    'Least-squares effect'
    """
    fit = _one_response("shrinkage", result, response)
    tables = {term: fit.effects(term) for term in as_names(terms) or fit.design.terms}
    lacking = [term for term, table in tables.items() if table["classical"].isna().any()]
    if lacking and (terms or len(lacking) == len(tables)):
        raise InputError(
            f"Least squares cannot tell {listing(lacking)} from other terms, so there is nothing "
            "to compare with. See result.effects(term)."
        )
    shown = {term: table for term, table in tables.items() if term not in lacking}
    panel, keys = Panel(ax), list[Key]()
    ax, looks = panel.ax, zip(style.level_colors(len(shown)), cycle(style.MARKERS))
    for (term, table), (color, marker) in zip(shown.items(), looks, strict=True):
        x, low, high = table["classical"], table["estimate_low"], table["estimate_high"]
        ax.vlines(x, low, high, color=color, linewidth=0.8, alpha=0.4)
        (points,) = ax.plot(x, table["estimate"], marker, color=color, markersize=4.5)
        keys.append((points, term))
    panel.explain(keys, "Term (95% interval)")
    diagonal = ax.axline((0, 0), slope=1, color=style.NEUTRAL, linestyle="--", lw=0.9, zorder=1)
    panel.explain([(diagonal, "No shrinkage")])
    style.zero_lines(ax, y=True)
    title = f"Shrinkage of the effects on {style.label_text(fit.responses[0])}"
    return panel.finish(title, "Least-squares effect", "Multilevel effect")
