"""Which factor gets colour, marker and fill, and points drawn accordingly."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from ascakit._checks import InputError, listing, suggestion
from ascakit._groups import combine, constant_within
from ascakit._types import Floats, Ints
from ascakit.viz import style
from ascakit.viz.legend import Key
from ascakit.viz.panel import Panel
from ascakit.viz.places import cells, layers

Channel = str | pd.Series | None

# A factor with more levels is not marked unless asked for: nobody could read the legend.
_MOST_LEVELS_ALONE, _MOST_LEVELS_AMONG_OTHERS = 30, 12
_CROWD, _MOST_STAMPS = 5000, 40
_NO_LEVEL = "(none)"
_CAPACITY = {"marker": len(style.MARKERS), "fill": len(style.FILLS)}


def is_factor(column: pd.Series) -> bool:
    """Tell a factor from a covariate."""
    return isinstance(column.dtype, pd.CategoricalDtype)


def _codes(factor: pd.Series) -> Ints:
    return factor.cat.codes.to_numpy().astype(np.intp)


def _n_levels(factor: pd.Series) -> int:
    return len(factor.cat.categories)


@dataclass(frozen=True, eq=False)
class Encoding:
    """The variable behind each visual channel: ``color``, ``marker`` and ``fill``."""

    channels: dict[str, pd.Series]
    unmarked: list[pd.Series]
    plain_color: str = style.MAIN
    plain_marker: int = 0

    @classmethod
    def choose(cls, labels: pd.DataFrame, **wishes: Channel) -> "Encoding":
        """Grant the caller's wishes, and give the free channels to the other variables."""
        channels = {
            channel: wished(labels, channel, wish)
            for channel, wish in wishes.items()
            if wish is not None
        }
        taken = {column.name for column in channels.values()}
        others = [labels[name] for name in labels if name not in taken]
        covariates = [column for column in others if not is_factor(column)]
        if covariates:
            channels.setdefault("color", covariates[0])
        waiting = _worth_marking(labels, taken)
        if waiting and "color" not in channels:
            channels["color"] = waiting.pop(0)
        for channel, capacity in _CAPACITY.items():
            fitting = [i for i, factor in enumerate(waiting) if _n_levels(factor) <= capacity]
            if fitting and channel not in channels:
                channels[channel] = waiting.pop(fitting[0])
        # A factor with a channel to spare gets both, which also survives printing in grey.
        for spare, source in (("marker", "color"), ("color", "marker")):
            if source in channels and is_factor(channels[source]):
                channels.setdefault(spare, channels[source])
        shown = {column.name for column in channels.values()}
        return cls(channels, [c for c in others if is_factor(c) and c.name not in shown])

    @property
    def factors(self) -> list[pd.Series]:
        """The factors that are marked, each once."""
        return [column for column in self._variables if is_factor(column)]

    @property
    def _variables(self) -> list[pd.Series]:
        ordered = (self.channels[c] for c in ("color", *_CAPACITY) if c in self.channels)
        return list({column.name: column for column in ordered}.values())

    def shared_within(self, cell: Ints) -> "Encoding":
        """Keep the channels that are the same throughout each cell, and so can mark its mean."""
        kept = {
            channel: column
            for channel, column in self.channels.items()
            if constant_within(column.factorize()[0], cell)
        }
        # A mean over several levels must not look like one of them.
        color = style.NEUTRAL if self.channels else style.MAIN
        lost = self.channels.get("marker") if "marker" not in kept else None
        marker = 0 if lost is None else _n_levels(lost) % len(style.MARKERS)
        return Encoding(kept, self.unmarked, color, marker)

    def take(self, rows: Ints) -> "Encoding":
        """Return the encoding of points that look like these samples."""
        return replace(self, channels={c: column.iloc[rows] for c, column in self.channels.items()})

    def colors(self, rows: Ints) -> Floats:
        """Return the colours of some samples."""
        column = self.channels.get("color")
        if column is None:
            return np.repeat(to_rgba_array(self.plain_color), len(rows), axis=0)
        if is_factor(column):
            return style.level_colors(_n_levels(column))[_codes(column)[rows]]
        return covariate_colors(column, column.to_numpy(float)[rows])

    def _choices(self, channel: str, rows: Ints) -> Ints:
        column = self.channels.get(channel)
        return np.zeros_like(rows) if column is None else _codes(column)[rows] % _CAPACITY[channel]

    def line_styles(self, rows: Ints) -> list[str]:
        """Return dashes that follow the marker, where colour shows another variable."""
        names = {self.channels[c].name for c in ("color", "marker") if c in self.channels}
        choices = self._choices("marker", rows) * (len(names) == 2)
        return [style.LINE_STYLES[choice % len(style.LINE_STYLES)] for choice in choices]

    def scatter(self, ax: Axes, points: Floats, rows: Ints, **options: Any) -> None:
        """Draw these rows of the samples' `points`."""
        for number, layer in enumerate(layers(len(rows))):
            for own in self._alike(rows[layer])[:: -1 if number % 2 else 1]:
                # matplotlib stamps a collection of one colour, and draws any other point by point.
                painted = own[:1] if len(layer) > _CROWD and self._one_color(own) else own
                fills = np.array(style.FILLS)[self._choices("fill", painted)]
                faces, edges = style.face_and_edge(self.colors(painted), fills)
                shape = style.MARKERS[self._choices("marker", own[:1])[0] + self.plain_marker]
                looks: dict[str, Any] = {"marker": shape, "facecolors": faces, "edgecolors": edges}
                ax.scatter(points[own, 0], points[own, 1], **looks, **options)

    def _alike(self, rows: Ints) -> list[Ints]:
        """Split rows by marker; a crowd also by colour and fill, unless that makes many parts."""
        kinds = self._choices("marker", rows)
        if len(rows) > _CROWD:
            looks = combine((_codes(factor)[rows] for factor in self.factors), len(rows))
            kinds = looks if looks.max() < _MOST_STAMPS else kinds
        return [rows[kinds == kind] for kind in np.unique(kinds)]

    def _one_color(self, rows: Ints) -> bool:
        return all(column.iloc[rows].nunique() == 1 for column in self._variables)

    def explain(self, panel: Panel, skip: Collection[Hashable] = ()) -> None:
        """Give each marked variable a section of the legend, unless its name is in `skip`."""
        for column in self._variables:
            if column.name in skip:
                continue
            keys = self._level_keys(column) if is_factor(column) else _covariate_keys(column)
            panel.explain(keys, str(column.name))

    def _level_keys(self, factor: pd.Series) -> list[Key]:
        looks: dict[str, Any] = {
            "color": style.level_colors(_n_levels(factor)),
            "marker": style.MARKERS,
            "fill": style.FILLS,
        }
        own = {c: looks[c] for c, column in self.channels.items() if column.name == factor.name}
        return [
            (
                style.marker_key(**{c: look[i % len(look)] for c, look in own.items()}),
                style.label_text(level),
            )
            for i, level in enumerate(factor.cat.categories)
        ]


def is_nested(factor: pd.Series, factors: list[pd.Series]) -> bool:
    """Tell whether a factor's levels lie within those of another, as subjects within groups."""
    coarser = (other for other in factors if _n_levels(other) < _n_levels(factor))
    return any(cells([factor, c], len(factor)).max() < _n_levels(factor) for c in coarser)


def _worth_marking(labels: pd.DataFrame, taken: set[Any]) -> list[pd.Series]:
    """List the factors that a legend can explain, those with the most levels first."""
    factors = [labels[name] for name in labels if is_factor(labels[name])]
    most = _MOST_LEVELS_ALONE if labels.shape[1] == 1 else _MOST_LEVELS_AMONG_OTHERS

    free = (f for f in factors if f.name not in taken and _n_levels(f) <= most)
    readable = [f for f in free if _n_levels(f) <= len(style.PALETTE) or not is_nested(f, factors)]
    return sorted(readable, key=_n_levels, reverse=True)


def wished(labels: pd.DataFrame, channel: str, wish: object) -> pd.Series:
    """Return the column that an option names, or the Series that it gives, for each sample."""
    if isinstance(wish, pd.Series):
        column = _matched(labels.index, channel, wish)
    elif isinstance(wish, str) and wish in labels:
        column = labels[wish]
    else:
        hint = suggestion(wish, labels) if isinstance(wish, str) and labels.shape[1] else ""
        shown = repr(wish) if isinstance(wish, str) else f"<{type(wish).__name__}>"
        raise InputError(
            f"{channel}={shown} is not a variable of this result. {hint} For any other "
            f"variable, pass its column: {channel}=design['batch']."
        )
    if channel in _CAPACITY:
        column = column.astype("category")
        if _n_levels(column) > _CAPACITY[channel]:
            raise InputError(
                f"{channel} can tell {_CAPACITY[channel]} levels apart, and {column.name!r} has "
                f"{_n_levels(column)}. Give it to color instead."
            )
    return column


def annotation_labels(table: pd.DataFrame, *wishes: object) -> pd.DataFrame:
    """Take the columns that options name out of a table that no formula has read.

    Samples without a level, as QCs often are, get one of their own.
    """
    labels = pd.DataFrame(index=table.index)
    for name in (wish for wish in wishes if isinstance(wish, str)):
        if name not in table:
            hint = suggestion(name, table) if table.shape[1] else "Pass a design that has it."
            raise InputError(f"The design has no column {name!r}. {hint}")
        column = table[name]
        if column.hasnans and not _is_graded(column):
            column = column.astype("category").cat.add_categories(_NO_LEVEL).fillna(_NO_LEVEL)
        labels[name] = _matched(table.index, name, column)
    return labels


def _is_graded(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and column.nunique() > len(style.PALETTE)


def _matched(samples: pd.Index, channel: str, column: pd.Series) -> pd.Series:
    """Put an outside column in the order of the samples."""
    if not column.index.equals(samples):
        if not column.index.is_unique:
            raise InputError(f"The index of {channel} repeats labels, so it cannot be matched.")
        column = column.reindex(samples)
    if column.isna().any():
        raise InputError(
            f"{channel} has no value for the samples {listing(samples[column.isna()])}. "
            "It is matched to them by its index."
        )
    if not _is_graded(column):
        column = column.astype("category").cat.remove_unused_categories()
    return column.rename(channel) if column.name is None else column


def covariate_colors(covariate: pd.Series, values: Floats) -> Floats:
    """Return the colours of some values, on a ramp over the covariate's range."""
    return style.ramp(np.interp(values, [covariate.min(), covariate.max()], [0, 1]))


def covariate_ticks(covariate: pd.Series) -> Floats:
    """Return a few round values within a covariate's range."""
    low, high = covariate.min(), covariate.max()
    ticks = np.asarray(MaxNLocator(6).tick_values(low, high))
    return np.asarray(ticks[(low <= ticks) & (ticks <= high)])


def _covariate_keys(covariate: pd.Series) -> list[Key]:
    ticks = covariate_ticks(covariate)
    return [
        (style.marker_key(color=color), f"{tick:.10g}")
        for tick, color in zip(ticks, covariate_colors(covariate, ticks), strict=True)
    ]
