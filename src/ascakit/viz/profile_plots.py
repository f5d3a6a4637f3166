"""Scores along time or dose: profiles of one component, and paths through two."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ascakit._types import Floats, Ints
from ascakit.factorize.components import Components, Projected
from ascakit.inference.permutation import PermutationTest
from ascakit.viz import style
from ascakit.viz.courses import draw_profiles, draw_samples, interval_key
from ascakit.viz.encoding import Channel, Encoding, wished
from ascakit.viz.options import (
    ComponentChoice,
    check_result,
    check_switch,
    chosen_components,
    unit_text,
)
from ascakit.viz.panel import Panel
from ascakit.viz.point_names import name_points
from ascakit.viz.profile_view import ProfileView, subject_courses

_MOST_NAMED_STOPS, _MOST_ARROWS = 12, 100


def score_profile(
    result: Components,
    along: Channel = None,
    *,
    components: ComponentChoice = 1,
    augmented: bool = True,
    spacing: str = "auto",
    confidence: float | None = None,
    color: Channel = None,
    marker: Channel = None,
    fill: Channel = None,
    test: PermutationTest | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one component's scores against time or dose, with a line for each group.

    Parameters
    ----------
    result : Components
        Intervals are drawn for a result of ``bootstrap``, ``jackknife`` or
        ``cross_validated_scores``. All three give cross-validated scores.
    along : str or Series, optional
        The horizontal variable. The default is the term's covariate, or else the factor that looks
        most like time: numbered, with many levels. The term's other factors make the groups.
        A spline, a polynomial or a logarithm is drawn as the fitted curve against its own column,
        such as ``"day"``, with other covariates at their means.
    components : int or str, default 1
        One name such as ``"PC2"``, or a number counting from 1.
    augmented : bool, default True
        Draw the samples too, if the result has augmented scores and no intervals.
    spacing : {"auto", "numeric", "even"}, default "auto"
        Where numeric levels lie. ``"auto"`` puts them at their values, unless that would pile
        some up, as in a dilution series. The axis says when it is not to scale.
    confidence : float, optional
        Of the intervals of cross-validated scores; the default is 0.95. A bootstrap has its own.
    color, marker, fill : str or Series, optional
        As in :func:`scores`.
    test : PermutationTest, optional
        A test of the same model. The term's p-value is written under the title.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    trajectories : The paths through two components.

    Notes
    -----
    If a group's samples have several scores at one place, the line runs through their mean, and
    the interval spans all of theirs. An interval of cross-validated scores is the projection of the
    level's region in all of the result's components; ``n_components=1`` gives a narrower one.
    Along a covariate, the band's width is exact at the samples, and interpolated between them.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    >>> ak.viz.score_profile(ak.bootstrap(model, "nitrogen", rng=0)).get_xlabel()
    'nitrogen'
    """
    check_result("score_profile", result, Components)
    check_switch("augmented", augmented)
    names = chosen_components(result, components, most=1)
    view = ProfileView.of(result, names, along, None, spacing, confidence, test)
    encoding = Encoding.choose(view.labels, color=color, marker=marker, fill=fill)

    panel = Panel(ax)
    encoding.explain(panel)
    samples = view.observed if augmented and view.bounds is None else None
    if samples is not None:
        units = result.units if isinstance(result, Projected) else None
        name = "Sample" if units is None else unit_text(units.name)
        panel.explain([(style.marker_key(markersize=3.5, alpha=0.5), name)])
    return _finish_profile(panel, view, encoding, samples)


def trajectories(
    result: Components,
    along: Channel = None,
    *,
    subject: Channel = None,
    components: ComponentChoice | None = None,
    spacing: str = "auto",
    confidence: float | None = None,
    color: Channel = None,
    marker: Channel = None,
    fill: Channel = None,
    test: PermutationTest | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the path of each group through time, and that of each subject behind it.

    Two components are drawn against each other, with arrows and the stops of the longest path
    named. A single one is drawn against time.

    Parameters
    ----------
    result : Components
        Such as ``model.sca("time + group:time")``. Intervals are drawn as in
        :func:`score_profile`, as a cross for two components.
    along : str or Series, optional
        The variable that orders a path, chosen as in :func:`score_profile`.
    subject : str or Series, optional
        Join each subject's augmented scores by a thin line. Give a variable of the term by name,
        or any column of the design. Labels may restart in each group.
    components : int, str or a pair of them, optional
        Names such as ``"PC3"``, or numbers counting from 1. The default is the first two.
    spacing, confidence, color, marker, fill, test : optional
        As in :func:`score_profile`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    score_profile : One component against time, with intervals.

    Notes
    -----
    Augmented scores hold the term and its error only. To see how subjects differ in level as well
    as in course, include a term that is tested against them: ``"group + time + group:time"``.

    Examples
    --------
    >>> import ascakit as ak
    >>> oats = ak.datasets.load_oats()
    >>> model = ak.asca(oats.responses, "variety * nitrogen + (1|block/variety)", oats.design)
    >>> sca = model.sca("variety + nitrogen + variety:nitrogen")
    >>> ak.viz.trajectories(sca, subject=oats.design["block"]).get_xlabel()
    'nitrogen'
    """
    check_result("trajectories", result, Components)
    names = chosen_components(result, components, most=2)
    unit = None if subject is None else wished(result.labels, "subject", subject).astype("category")
    view = ProfileView.of(result, names, along, unit, spacing, confidence, test)
    encoding = Encoding.choose(view.labels, color=color, marker=marker, fill=fill)
    subjects = None if unit is None else subject_courses(view, unit)

    panel = Panel(ax)
    encoding.explain(panel)
    if subjects is not None and unit is not None:
        points = subjects.at_stops(view.fitted if view.observed is None else view.observed)
        if len(names) == 1:
            points = np.column_stack([view.axis.places, points])
        opacity = float(np.clip(2 / np.sqrt(len(subjects.paths)), 0.05, 0.4))
        own = encoding.shared_within(subjects.group)
        subjects.draw_lines(panel, own, points, linewidths=0.6, alpha=opacity, zorder=1)
        thin = Line2D([], [], color=style.NEUTRAL, linewidth=0.6)
        panel.explain([(thin, f"One per {unit.name}")])
    if len(names) == 1:
        return _finish_profile(panel, view, encoding, None)
    return _finish_plane(panel, view, encoding)


def _finish_profile(
    panel: Panel, view: ProfileView, encoding: Encoding, samples: Floats | None
) -> Axes:
    if view.curves is not None and samples is not None:
        draw_samples(panel, encoding, view.axis.places, samples)
        samples = None
    view, encoding = view.on_grid(encoding)
    draw_profiles(panel, view.groups, encoding, view.axis, view.fitted, view.bounds, samples)
    style.zero_lines(panel.ax, y=True)
    if view.bounds is not None:
        panel.explain([interval_key(view.confidence, band=view.axis.continuous)])
    return panel.finish(view.title, view.axis.title, *view.component_titles)


def _finish_plane(panel: Panel, view: ProfileView, encoding: Encoding) -> Axes:
    view, encoding = view.on_grid(encoding)
    ax, groups = panel.ax, view.groups
    encoding, rows = encoding.shared_within(groups.group), groups.rows
    points, paths = groups.at_stops(view.fitted), groups.paths
    groups.draw_lines(panel, encoding, points)
    few = len(rows) <= _MOST_ARROWS and not view.axis.continuous
    for path in paths:
        steps = points[path if few else path[-2:]]
        middles = (steps[:-1] + steps[1:]) / 2
        way, color = np.diff(steps, axis=0), tuple(encoding.colors(path[:1])[0])
        style.draw_arrows(ax, middles, middles + 0.05 * way, color)
    starts = np.array([path[0] for path in paths])
    stops = paths if view.curves is None else [_round_stops(view, path) for path in paths]
    marked = starts if view.axis.continuous and view.curves is None else np.concatenate(stops)
    groups.draw_marks(panel, encoding, points, marked)
    if view.bounds is not None:
        low, high = groups.spanned(view.bounds)
        rows = rows if view.curves is None else np.concatenate(stops)
        looks: dict[str, Any] = {"colors": encoding.colors(rows), "linewidth": 0.8, "alpha": 0.4}
        ax.hlines(points[rows, 1], low[rows, 0], high[rows, 0], **looks)
        ax.vlines(points[rows, 0], low[rows, 1], high[rows, 1], **looks)
        panel.explain([interval_key(view.confidence)])
    _name_stops(ax, view, points)
    arrow = Line2D([], [], color=style.NEUTRAL, marker=">", markersize=4)
    panel.explain([(arrow, f"Along {view.axis.column.name}")])
    style.zero_lines(ax, x=True, y=True)
    ax.margins(0.1)
    panel.width, panel.height = 4.8, 4.0
    return panel.finish(view.title, *view.component_titles)


def _round_stops(view: ProfileView, path: Ints) -> Ints:
    """Choose the points of a curve to mark: its start, and those at round values."""
    assert view.curves is not None
    return np.asarray(path[np.isin(view.axis.places[path], view.curves.ticks) | (path == path[0])])


def _name_stops(ax: Axes, view: ProfileView, points: Floats) -> None:
    """Name the stops of the longest path, where there is most room; of many, only its ends."""
    rows = view.groups.rows
    path = max(view.groups.paths, key=lambda path: np.hypot(*np.diff(points[path].T)).sum())
    line = np.linspace(points[path[:-1]], points[path[1:]], 12).reshape(-1, 2)
    if view.curves is not None:
        path = _round_stops(view, path)
    if len(path) > _MOST_NAMED_STOPS:
        path = path[[0, -1]]
    names, obstacles = [view.axis.name_of(row) for row in path], np.vstack([line, points[rows]])
    # Short lines would be taken for parts of the paths.
    name_points(ax, points[path], names, obstacles, leaders=False)
