"""The plot of a test's null distribution."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ascakit._checks import InputError, listing
from ascakit.inference.permutation import PermutationTest
from ascakit.viz import style
from ascakit.viz.options import check_result
from ascakit.viz.panel import Panel

_STATISTICS = {
    "f": "F",
    "ss": "Sum of squares",
    "cross-products": "Robust statistic (about F - 1)",
    "studentised": "Studentised robust statistic",
}
_MOST_BINS = 50
# Further out than this many widths of the histogram, the observed value would squash it flat.
_FAR = 3


def _tested_term(test: PermutationTest, term: str | None) -> str:
    tested = list(test.p_values)
    if term is None and len(tested) > 1:
        raise InputError(f"The test has several terms. Choose term= from {listing(tested, 12)}.")
    name = tested[0] if term is None else test.design.term(term).name
    if name not in tested:
        raise InputError(f"{name!r} was not tested. Choose term= from {listing(tested, 12)}.")
    return name


def null_distribution(
    test: PermutationTest, term: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot a term's statistic in the null draws, and mark the observed one.

    An observed value far beyond the draws is shown as an arrow at the edge.

    Parameters
    ----------
    test : PermutationTest
        From :func:`ascakit.permutation_test`.
    term : str, optional
        It may be left out if one term was tested.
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
    >>> test = ak.permutation_test(model, n_permutations=999, rng=0)
    >>> ak.viz.null_distribution(test, "diet").get_title()
    'diet: p = 0.001 (robust test)'
    """
    check_result("null_distribution", test, PermutationTest, "permutation_test")
    name = _tested_term(test, term)
    null, details = test.null_distribution[name], test.details.to_dict("index")[name]
    finite, observed = null[np.isfinite(null)], details["observed"]
    panel = Panel(ax)
    ax = panel.ax
    bins = int(np.clip(np.sqrt(len(finite)), 10, _MOST_BINS))
    counts, edges = np.histogram(finite, bins)
    ax.stairs(counts, edges, fill=True, color=style.MAIN, alpha=0.6)
    label, width = f"Observed, {observed:.3g}", edges[-1] - edges[0]
    if observed > edges[-1] + _FAR * width:
        place = edges[-1] + 0.15 * width, 0.04 * counts.max()
        (mark,) = ax.plot(*place, marker=">", linestyle="", color=style.ALERT)
        label += " (off the scale)"
    else:
        mark = ax.axvline(observed, color=style.ALERT, linewidth=1.5)
    draws = f"All {len(null):,} arrangements" if details["exact"] else f"{len(null):,} null draws"
    if infinite := len(null) - len(finite):
        draws += f" ({infinite:,} infinite)"
    panel.explain([(Patch(color=style.MAIN, alpha=0.6, linewidth=0), draws), (mark, label)])
    ax.locator_params(axis="y", integer=True)
    panel.height = 2.6
    title = f"{name}: p = {test.p_values[name]:.3g} ({test.table['method'][name]} test)"
    return panel.finish(title, _STATISTICS.get(details["statistic"], "Statistic"), "Draws")
