"""The plot of D against Q, from multivariate statistical process control."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ascakit._checks import check_count, counted
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Floats, Ints
from ascakit.factorize.sca import SCA
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.options import check_result, result_title
from ascakit.viz.panel import Panel
from ascakit.viz.places import distinct_rows, place_numbers
from ascakit.viz.point_names import name_points


def mspc(sca: SCA, *, confidence: float = 0.95, top: int = 10, ax: Axes | None = None) -> Axes:
    """Plot each sample's D and Q with their control limits, and name the outliers.

    D is a sample's distance within the components, and Q its squared distance from them. Where
    the components leave nothing over, Q is zero, and D is drawn for the samples in their order.
    Where the error term is a random term, the points are its levels, such as the subjects.

    Parameters
    ----------
    sca : SCA
        Such as ``model.sca("Residuals")``.
    confidence : float, default 0.95
        The share of clean samples that stay within each limit.
    top : int, default 10
        The most outliers to name, starting with the farthest in D and in Q.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    contributions : The variables behind one sample's D or Q.

    Examples
    --------
    >>> import ascakit as ak
    >>> data = ak.datasets.load_nutrimouse()
    >>> responses = data.responses.copy()
    >>> responses.loc["mouse07"] *= 3
    >>> model = ak.asca(responses, "genotype * diet", data.design)
    >>> ax = ak.viz.mspc(model.sca("Residuals"), confidence=0.99, top=1)
    >>> [text.get_text() for text in ax.texts]
    ['mouse07']
    """
    check_result("mspc", sca, SCA, "model.sca(term)")
    top = check_count("top", top, least=0)
    has_q = bool(sca.q.any())
    distances = np.column_stack([sca.d, sca.q] if has_q else [sca.d])
    distances, names = _one_row_per_place(distances, sca)
    limits = sca.limits(confidence)[["d", "q"] if has_q else ["d"]].to_numpy()
    outliers = _beyond(distances, limits)
    points = distances if has_q else np.column_stack([np.arange(len(distances)), distances])

    panel = Panel(ax)
    ax = panel.ax
    keys = _draw_samples(ax, points, outliers)
    if limit_keys := _draw_limits(ax, limits, confidence):
        panel.explain(keys + limit_keys)
    else:
        panel.explain([], "No limits can be set")
    if sca.units is not None:
        # With random slopes a subject has several places, and the farthest takes its name.
        outliers = outliers[~names[outliers].duplicated()]
    _name_outliers(ax, points, names, outliers, top)
    d_title = f"D, distance within {counted(sca.n_components, 'component')}"
    title = result_title(sca)
    ax.margins(0.08)
    ax.set_ylim(bottom=0)
    if has_q:
        ax.set_xlim(left=0)
        return panel.finish(title, d_title, "Q, squared distance from the components")
    style.whole_number_ticks(ax)
    order = "Sample number" if sca.units is None else f"Levels of {sca.units.name}, in order"
    return panel.finish(title, f"{order} (Q is zero for every sample)", d_title)


def _one_row_per_place(distances: Floats, sca: SCA) -> tuple[Floats, pd.Index]:
    """Return the distances with their names, merging the samples of a unit that coincide."""
    if sca.units is None:
        return distances, sca.d.index
    names = pd.Index(sca.units)
    first = distinct_rows(distances, names.factorize()[0])
    return distances[first], names[first]


def _beyond(distances: Floats, limits: Floats) -> Ints:
    """Return the samples beyond a limit: the farthest in D and in Q, then the next, and so on."""
    beyond = distances > limits * (1 + NEGLIGIBLE)
    ranks = np.argsort(np.argsort(-distances, axis=0, kind="stable"), axis=0)
    rows = np.flatnonzero(beyond.any(axis=1))
    best_rank = np.where(beyond, ranks, len(ranks))[rows].min(axis=1)
    # D and Q have different distributions, so the ratio to the limit only settles ties.
    excess = (distances[rows] / np.fmax(limits, NEGLIGIBLE * distances.max(axis=0))).max(axis=1)
    return np.asarray(rows[np.lexsort([-excess, best_rank])])


def _draw_samples(ax: Axes, points: Floats, outliers: Ints) -> list[Key]:
    groups = (
        (np.delete(points, outliers, axis=0), "o", style.MAIN, "Within the limits"),
        (points[outliers], "D", style.ALERT, "Beyond a limit"),
    )
    looks = style.point_style(len(points))
    looks.update(alpha=0.8, clip_on=False, in_layout=False, zorder=3)
    for group, marker, color, _ in groups:
        ax.scatter(*group.T, marker=marker, color=color, **looks)
    return [(style.marker_key(m, c), f"{name} ({len(g):,})") for g, m, c, name in groups]


def _draw_limits(ax: Axes, limits: Floats, confidence: float) -> list[Key]:
    # The last limit is always that of the vertical axis.
    lines = [
        draw(limit, color=style.NEUTRAL, linestyle="--", linewidth=1)
        for draw, limit in zip((ax.axhline, ax.axvline), limits[::-1], strict=False)
        if np.isfinite(limit)
    ]
    return [(line, f"{100 * confidence:g}% limit") for line in lines[:1]]


def _name_outliers(ax: Axes, points: Floats, samples: pd.Index, outliers: Ints, top: int) -> None:
    """Name each place once: identical samples share theirs."""
    _, first, counts = np.unique(
        place_numbers(points)[outliers], return_index=True, return_counts=True
    )
    chosen = np.argsort(first)[:top]
    rows = outliers[first[chosen]]
    names = [
        style.label_text(sample) + (f" and {count - 1} more" if count > 1 else "")
        for sample, count in zip(samples[rows], counts[chosen], strict=True)
    ]
    name_points(ax, points[rows], names, points)
