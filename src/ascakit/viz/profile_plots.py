"""Scores along time or dose: profiles of one component, and paths through two."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ascakit._checks import check_share
from ascakit._types import Floats
from ascakit.factorize.components import Components, Projected
from ascakit.inference.permutation import PermutationTest
from ascakit.inference.uncertainty.cross_validated_scores import CrossValidatedScores
from ascakit.inference.uncertainty.intervals import Intervals
from ascakit.viz import style
from ascakit.viz.courses import Abscissa, Courses, chosen_along, draw_profiles, interval_key
from ascakit.viz.encoding import Channel, Encoding, is_factor, wished
from ascakit.viz.options import (
    ComponentChoice,
    check_result,
    check_switch,
    chosen_components,
    component_title,
)
from ascakit.viz.panel import Panel
from ascakit.viz.point_names import name_points
from ascakit.viz.score_evidence import has_fixed_levels, scores_title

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
    view = _View.of(result, names, along, None, spacing, confidence, test)
    encoding = Encoding.choose(view.labels, color=color, marker=marker, fill=fill)

    panel = Panel(ax)
    encoding.explain(panel)
    samples = view.observed if augmented and view.bounds is None else None
    if samples is not None:
        units = result.units if isinstance(result, Projected) else None
        name = "Sample" if units is None else f"One per {units.name}"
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
    view = _View.of(result, names, along, unit, spacing, confidence, test)
    encoding = Encoding.choose(view.labels, color=color, marker=marker, fill=fill)
    subjects = None if unit is None else _subject_courses(view, unit)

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


@dataclass(frozen=True, eq=False)
class _View:
    """What is drawn. The arrays are samples x components."""

    fitted: Floats
    observed: Floats | None
    bounds: tuple[Floats, Floats] | None
    confidence: float
    axis: Abscissa
    labels: pd.DataFrame
    """The variables that tell the groups apart."""
    groups: Courses
    title: str
    component_titles: list[str]

    @classmethod
    def of(
        cls,
        result: Components,
        names: list[str],
        along: Channel,
        subject: pd.Series | None,
        spacing: str,
        confidence: float | None,
        test: PermutationTest | None,
    ) -> Self:
        labels = result.labels
        labels = labels.loc[:, [subject is None or name != subject.name for name in labels]]
        time = chosen_along(labels if along is not None else _within(labels, subject), along)
        labels = labels.loc[:, [name != time.name for name in labels]]
        axis = Abscissa.of(time, spacing)
        observed = None
        if isinstance(result, Projected) and result.augmented_with:
            observed = result.augmented_scores[names].to_numpy()
        return cls(
            result.scores[names].to_numpy(),
            observed,
            *_intervals(result, names, confidence),
            axis,
            labels,
            Courses.of(_factors(labels), axis.places),
            scores_title(result, test),
            [component_title(result, name) for name in names],
        )


def _within(labels: pd.DataFrame, subject: pd.Series | None) -> pd.DataFrame:
    """Keep the variables that change within a subject, if there are any."""
    if subject is None:
        return labels
    changing = labels.groupby(subject.cat.codes.to_numpy()).nunique().max() > 1
    return labels.loc[:, changing] if changing.any() else labels


def _factors(labels: pd.DataFrame) -> list[pd.Series]:
    return [labels[name] for name in labels if is_factor(labels[name])]


def _intervals(
    result: Any, names: list[str], confidence: float | None
) -> tuple[tuple[Floats, Floats] | None, float]:
    """Ask a result for the bounds of each sample's level, and their confidence."""
    labels = result.labels
    if isinstance(result, CrossValidatedScores) and len(_factors(labels)) == labels.shape[1]:
        confidence = 0.95 if confidence is None else check_share("confidence", confidence)
        regions = result.ellipses("confidence", confidence, names)
        outlines = {level: region.outline() for level, region in regions.items()}
        ends = {level: (line.min(axis=0), line.max(axis=0)) for level, line in outlines.items()}
        each = np.array([ends[level] for level in labels.itertuples(index=False, name=None)])
        return (each[:, 0], each[:, 1]), confidence
    own = result.confidence if isinstance(result, Intervals) else None
    if confidence is not None and confidence != own:
        instead = f", or plot bootstrap(model, {result.term!r}, confidence={confidence!r}) instead"
        raise ValueError(
            f"confidence={confidence!r} cannot be drawn from this result. Leave it out"
            f"{instead * (own is not None or has_fixed_levels(result))}."
        )
    if not isinstance(result, Intervals):
        return None, np.nan
    bounds = result.scores_low[names].to_numpy(), result.scores_high[names].to_numpy()
    return bounds, result.confidence


def _subject_courses(view: _View, subject: pd.Series) -> Courses:
    size = np.abs(view.fitted).max()
    shared = np.allclose(view.fitted, view.groups.at_stops(view.fitted), rtol=0, atol=1e-9 * size)
    if view.observed is None and shared:
        raise ValueError(
            "This result has scores for the groups only, so it cannot show subjects. Plot "
            "model.sca(term), or leave out subject=."
        )
    courses = Courses.of([*_factors(view.labels), subject], view.axis.places)
    if len(courses.paths) == len(courses.rows):
        raise ValueError(
            f"No level of {subject.name!r} was measured at two places along "
            f"{view.axis.title!r}, so there is nothing to join. Check subject= and along=."
        )
    return courses


def _finish_profile(panel: Panel, view: _View, encoding: Encoding, samples: Floats | None) -> Axes:
    draw_profiles(panel, view.groups, encoding, view.axis, view.fitted, view.bounds, samples)
    style.zero_lines(panel.ax, y=True)
    if view.bounds is not None:
        panel.explain([interval_key(view.confidence)])
    return panel.finish(view.title, view.axis.title, *view.component_titles)


def _finish_plane(panel: Panel, view: _View, encoding: Encoding) -> Axes:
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
    groups.draw_marks(panel, encoding, points, starts if view.axis.continuous else rows)
    if view.bounds is not None:
        low, high = groups.spanned(view.bounds)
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


def _name_stops(ax: Axes, view: _View, points: Floats) -> None:
    """Name the stops of the longest path, where there is most room; of many, only its ends."""
    rows = view.groups.rows
    path = max(view.groups.paths, key=lambda path: np.hypot(*np.diff(points[path].T)).sum())
    line = np.linspace(points[path[:-1]], points[path[1:]], 12).reshape(-1, 2)
    if len(path) > _MOST_NAMED_STOPS:
        path = path[[0, -1]]
    names, obstacles = [view.axis.name_of(row) for row in path], np.vstack([line, points[rows]])
    # Short lines would be taken for parts of the paths.
    name_points(ax, points[path], names, obstacles, leaders=False)
