"""Lines that follow each group along one variable, such as time or dose."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ascakit._checks import InputError, check_choice
from ascakit._groups import first_rows
from ascakit._types import Floats, Ints
from ascakit.viz import style
from ascakit.viz.encoding import Channel, Encoding, is_factor, is_nested, wished
from ascakit.viz.legend import Key
from ascakit.viz.panel import Panel
from ascakit.viz.places import cells, in_order

# Of the mean step: a smaller one, as in a dilution series, would pile the levels up.
_CROWDED = 0.25
_FEW_GROUPS = 12


def chosen_along(labels: pd.DataFrame, along: Channel) -> pd.Series:
    """Return the variable that was asked for, or else the one that looks most like time."""
    if along is not None:
        return wished(labels, "along", along)
    columns: list[pd.Series] = [labels[name] for name in labels]
    if not columns:
        raise InputError("This result has no variable to follow. Pass one: along=design['time'].")
    factors = [column for column in columns if is_factor(column)]

    def likeness(column: pd.Series) -> tuple[bool, bool, bool, int]:
        if not is_factor(column):
            return True, True, True, len(column) + 1
        levels = column.cat.categories
        numbered = all(any(map(str.isdigit, str(level))) for level in levels)
        has_order = levels.dtype.kind in "iufmM" or bool(column.cat.ordered)
        return not is_nested(column, factors), has_order, numbered, len(levels)

    likeliest: pd.Series = max(reversed(columns), key=likeness)
    return likeliest


@dataclass(frozen=True, eq=False)
class Abscissa:
    """Where each sample lies along a variable."""

    column: pd.Series
    places: Floats
    title: str
    names: list[str]
    """Of the places 0, 1, ...; empty if the places are the variable's own numbers."""

    @classmethod
    def of(cls, column: pd.Series, spacing: str) -> Self:
        """Place numeric levels at their values or evenly, as `spacing` says."""
        check_choice("spacing", spacing, ("auto", "numeric", "even"))
        title = str(column.name)
        if not is_factor(column) and spacing != "even":
            return cls(column, column.to_numpy(float), title, [])
        factor = column.astype("category").cat
        levels, codes = factor.categories, factor.codes.to_numpy()
        if levels.dtype.kind in "mM":
            numbers = np.asarray((levels - levels[0]) / pd.Timedelta(days=1), dtype=float)
            names, own_title = list(levels.astype(str)), f"{title} (days from the first)"
        elif all(isinstance(level, Real) for level in levels):
            numbers = levels.to_numpy(float)
            names, own_title = [f"{number:.10g}" for number in numbers], title
        elif spacing == "numeric":
            raise InputError(f"spacing='numeric' needs numbers, and {title!r} has text levels.")
        else:
            return cls(column, codes.astype(float), title, list(map(style.label_text, levels)))
        steps = np.diff(np.sort(numbers))
        uneven = len(steps) > 1 and not np.allclose(steps / steps[0], 1)
        roomy = uneven and steps.min() >= _CROWDED * steps.mean()
        if spacing == "numeric" or (spacing == "auto" and roomy):
            return cls(column, numbers[codes], own_title, [])
        return cls(column, codes.astype(float), title + " (not to scale)" * uneven, names)

    @property
    def continuous(self) -> bool:
        """Whether it is a covariate, drawn as a curve with no stops."""
        return not (self.names or is_factor(self.column))

    def name_of(self, row: int) -> str:
        """Write a sample's value."""
        value = self.column.iloc[row]
        return f"{value:.6g}" if isinstance(value, float) else style.label_text(value)

    def label(self, panel: Panel) -> None:
        """Write the ticks, and give a new figure the width that they need."""
        panel.width, panel.height = float(np.clip(0.25 * len(self.names), 4.5, 9)), 3.2
        if self.names:
            panel.name_columns(self.names)
            panel.ax.set_xlim(-0.45, len(self.names) - 0.55)


@dataclass(frozen=True, eq=False)
class Courses:
    """The stops of some groups, sorted by group and then by place."""

    group: Ints
    """Of each sample."""
    stop: Ints
    """Of each sample."""
    rows: Ints
    """One sample for each stop."""

    @classmethod
    def of(cls, factors: list[pd.Series], places: Floats) -> Self:
        """Make a group of each combination of some factors' levels."""
        group = cells(factors, len(places))
        stop = in_order([group, pd.factorize(places, sort=True)[0]], len(places))
        return cls(group, stop, first_rows(stop))

    @cached_property
    def paths(self) -> list[Ints]:
        """For each group, one sample of each of its stops, in order."""
        return np.split(self.rows, np.flatnonzero(np.diff(self.group[self.rows])) + 1)

    def at_stops(self, values: Floats, how: str = "mean") -> Floats:
        """Give the samples of a stop one value, where they do not have one already."""
        return np.asarray(pd.DataFrame(values).groupby(self.stop).agg(how), float)[self.stop]

    def spanned(self, bounds: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        """Give the samples of a stop the interval that spans all of theirs."""
        return self.at_stops(bounds[0], "min"), self.at_stops(bounds[1], "max")

    def side_by_side(self, places: Floats) -> Floats:
        """Shift the groups a little, so that their intervals do not hide each other."""
        count, steps = self.group.max() + 1, np.diff(np.unique(places))
        step = (steps.min() if len(steps) else 1) * min(0.1, 0.6 / count)
        return np.asarray(places + step * (self.group - (count - 1) / 2))

    def draw_lines(self, panel: Panel, encoding: Encoding, points: Floats, **looks: Any) -> None:
        """Join each group's stops, given a point for each sample."""
        paths = self.paths
        first = np.array([path[0] for path in paths])
        looks = {"linewidths": 1.5 if len(paths) <= _FEW_GROUPS else 0.9, "zorder": 2.2} | looks
        lines = LineCollection(
            [points[path] for path in paths],
            colors=encoding.colors(first),
            linestyles=encoding.line_styles(first),
            **looks,
        )
        panel.ax.add_collection(lines)
        panel.ax.autoscale_view()

    def draw_marks(self, panel: Panel, encoding: Encoding, points: Floats, rows: Ints) -> None:
        """Mark some of the stops."""
        size = float(np.clip(36 * np.sqrt(30 / len(rows)), 12, 36))
        encoding.scatter(panel.ax, points, rows, s=size, linewidths=0.8, zorder=3)


def draw_samples(panel: Panel, encoding: Encoding, places: Floats, samples: Floats) -> None:
    """Scatter the samples faintly behind the lines."""
    looks = style.point_style(4 * len(places)) | {"alpha": 0.35, "zorder": 1.5}
    encoding.scatter(panel.ax, np.column_stack([places, samples]), np.arange(len(places)), **looks)


def draw_profiles(
    panel: Panel,
    courses: Courses,
    encoding: Encoding,
    axis: Abscissa,
    values: Floats,
    bounds: tuple[Floats, Floats] | None,
    samples: Floats | None = None,
) -> None:
    """Draw each group's values, with intervals or samples. The arrays are samples x 1."""
    ax, rows, x = panel.ax, courses.rows, axis.places
    if not axis.continuous and (bounds is not None or samples is not None):
        x = courses.side_by_side(x)
    if samples is not None:
        draw_samples(panel, encoding, x, samples)
    encoding = encoding.shared_within(courses.group)
    points = np.column_stack([x, courses.at_stops(values)])
    courses.draw_lines(panel, encoding, points)
    ends = np.array([path[-1] for path in courses.paths])
    courses.draw_marks(panel, encoding, points, ends if axis.continuous else rows)
    if bounds is not None:
        low, high = (side[:, 0] for side in courses.spanned(bounds))
        if axis.continuous:
            for path, color in zip(courses.paths, encoding.colors(ends), strict=True):
                ax.fill_between(x[path], low[path], high[path], color=color, alpha=0.2, lw=0)
        else:
            ax.vlines(x[rows], low[rows], high[rows], encoding.colors(rows).tolist(), linewidth=1)
    axis.label(panel)


def interval_key(confidence: float, *, band: bool = False) -> Key:
    """Say what the whiskers or the bands are."""
    if band:
        return Patch(color=style.NEUTRAL, alpha=0.3, lw=0), f"{100 * confidence:g}% pointwise band"
    whisker = Line2D([], [], color=style.NEUTRAL, marker="|", markersize=11, linestyle="")
    return whisker, f"{100 * confidence:g}% interval"
