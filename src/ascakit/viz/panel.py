"""The frame of every plot: its Axes, titles and legend, and the room that they need."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from ascakit.viz.legend import Key, LegendSection, draw_legend
from ascakit.viz.style import AS_TYPED, FONT_SIZE, complete_tick_labels

_SMALL_FONT, _SMALLEST_FONT = 7.0, 4.0
_MARGIN = 0.08  # inches
# Of the width of the caller's Axes: what text may take, and what it may take to stay readable.
_TEXT_SHARE, _LARGEST_TEXT_SHARE = 0.45, 0.7
_TITLE_HEIGHT, _LEGEND_HEIGHT = 0.25, 4.0  # inches
_ROW_PITCH = _SLANTED_PITCH = 0.2  # inches
_PLACES = "_ascakit_places"


class Panel:
    """One plot in the making. Draw on `ax`, `explain` the marks, then `finish`.

    A new figure grows around its content. On the caller's Axes the content shrinks to fit.
    Check a plot's options before making its panel, so that an error leaves no figure open.
    """

    def __init__(self, ax: Axes | None) -> None:
        self.owns_figure = ax is None
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        elif not isinstance(ax, Axes):
            raise TypeError(
                f"ax must be one matplotlib Axes, not {type(ax).__name__}. "
                "From plt.subplots(1, 2), pass axes[0]."
            )
        self.ax = ax
        # Of the data area of a new figure, in inches.
        self.width, self.height = 4.0, 3.3
        self._figure = ax.figure.figure
        self.sections: list[LegendSection] = []
        self._rows = 0
        self._columns: Sequence[str] = ()

    def explain(self, keys: Sequence[Key], heading: str = "") -> None:
        """Add a section to the legend."""
        if keys or heading:
            self.sections.append(LegendSection(heading, keys))

    def name_rows(self, names: Sequence[str], pitch: float = _ROW_PITCH) -> None:
        """Name the rows at y = 0, 1, ... from the top down, `pitch` inches apart if possible."""
        self.ax.set_yticks(range(len(names)), names, **AS_TYPED)
        self.ax.set_ylim(len(names) - 0.4, -0.6)
        self.ax.tick_params(axis="y", length=0)
        self._rows = len(names)
        self.height = min(pitch * (len(names) + 0.2), 40)

    def name_columns(self, names: Sequence[str]) -> None:
        """Name the places x = 0, 1, ... The names are slanted, then thinned, to stay apart."""
        self._columns = names

    def finish(self, title: str, xlabel: str, ylabel: str) -> Axes:
        """Write the titles and the legend, and make room for them."""
        ax = self.ax
        complete_tick_labels(ax)
        # Nothing stands above the Axes, and without y every draw would measure the ticks to see.
        ax.set_title(title, y=1, fontsize=FONT_SIZE + 2, **AS_TYPED)
        ax.set_xlabel(xlabel, fontsize=FONT_SIZE + 1, **AS_TYPED)
        ax.set_ylabel(ylabel, fontsize=FONT_SIZE + 1, **AS_TYPED)
        ax.tick_params(labelsize=FONT_SIZE)
        ax.spines[["top", "right"]].set_visible(False)
        if self.owns_figure:
            self._grow_figure()
        else:
            self._fit_into_place()
        return ax

    def _inches(self, box: Bbox | None) -> Bbox:
        return (box or self.ax.bbox).transformed(self._figure.dpi_scale_trans.inverted())

    def _grow_figure(self) -> None:
        ax = self.ax
        self._fit_columns(self.width)
        across = (self._inches(text.get_window_extent()) for text in (ax.title, ax.xaxis.label))
        width = max(self.width, *(box.width for box in across))
        height = max(self.height, self._inches(ax.yaxis.label.get_window_extent()).height)
        inner, outer = self._inches(ax.bbox), self._inches(ax.get_tightbbox(for_layout_only=True))
        if self.sections:
            legend = draw_legend(ax, self.sections, max(height, _LEGEND_HEIGHT), FONT_SIZE)
            box = self._inches(legend.get_window_extent())
            width, height = width + box.x1 - inner.x1, max(height, inner.y1 - box.y0)
        self._figure.set_size_inches(
            width + outer.width - inner.width + _MARGIN,
            height + outer.height - inner.height + _MARGIN,
        )
        self._fit_rows(height)
        # Start close to the final layout: with long labels, matplotlib gives up on a far one.
        left, place = inner.x0 - outer.x0, self._inches(ax.bbox)
        self._move(Bbox.from_bounds(left, place.y0, self.width, place.height))

    def _fit_into_place(self) -> None:
        ax = self.ax
        # Drawing again on the same Axes must not shrink it again.
        given, fitted = getattr(ax, _PLACES, (ax.get_position(), None))
        if fitted == ax.get_position().bounds:
            self._set_position(given)
        given, place = ax.get_position(), self._inches(ax.bbox)
        if self._figure.get_layout_engine() is None:
            # A plain grid of Axes has no room for both a title and the label above it.
            place.y1 -= min(_TITLE_HEIGHT, 0.2 * place.height)
        left, right = place.x0, place.x1
        self._fit_rows(place.height)
        if self._rows:
            left += self._fit_row_names(place)
        if self.sections:
            right -= self._fit_legend(place)
        right = max(right, left + 0.1 * place.width)
        self._fit_columns(right - left)
        if self._columns:
            extra = self._fit_column_names(place)
            place.y0 += extra
            # A slanted name reaches as far to the left as it does down.
            left = max(left, place.x0 + min(extra - 0.4, (right - place.x0) / 2))
            self._fit_columns(right - left)
        self._move(Bbox.from_extents(left, place.y0, right, place.y1))
        setattr(ax, _PLACES, (given, ax.get_position().bounds))
        for text in (ax.title, ax.xaxis.label, ax.yaxis.label):
            box = self._inches(text.get_window_extent())
            excess = max(box.width / (right - left + 0.2 * place.width), box.height / place.height)
            text.set_fontsize(_shrunk(float(text.get_fontsize()), 1 / max(excess, 1)))

    def _fit_rows(self, height: float) -> None:
        if self._rows:
            room = 72 * height / (1.15 * FONT_SIZE * self._rows)
            self.ax.tick_params(axis="y", labelsize=_shrunk(FONT_SIZE, room))

    def _fit_columns(self, width: float) -> None:
        if not (names := self._columns):
            return
        pitch = width / len(names)
        step = ceil(round(_SLANTED_PITCH / pitch, 6))
        self.ax.set_xticks(range(0, len(names), step), names[::step], **AS_TYPED)
        texts = self.ax.get_xticklabels()
        if max(self._inches(t.get_window_extent()).width for t in texts) > step * pitch - _MARGIN:
            for text in texts:
                text.set(rotation=45, ha="right", rotation_mode="anchor")

    def _fit_column_names(self, place: Bbox) -> float:
        """Return the height that column names need beyond that of ordinary tick labels."""
        names = self.ax.get_xticklabels()
        height = max(self._inches(name.get_window_extent()).height for name in names)
        size = _shrunk(FONT_SIZE, _TEXT_SHARE * place.height / max(height, _MARGIN))
        self.ax.tick_params(axis="x", labelsize=size)
        extra = height * size / FONT_SIZE - 0.12
        return float(np.clip(extra, 0, _LARGEST_TEXT_SHARE * place.height))

    def _fit_row_names(self, place: Bbox) -> float:
        """Return the width that row names need beyond that of ordinary tick labels."""
        names = self.ax.get_yticklabels()
        width = max(self._inches(name.get_window_extent()).width for name in names)
        size = float(names[0].get_fontsize())
        room = place.width / max(width, _MARGIN)
        preferred = max(_shrunk(size, _TEXT_SHARE * room), _SMALL_FONT)
        smaller = min(preferred, _shrunk(size, _LARGEST_TEXT_SHARE * room))
        self.ax.tick_params(axis="y", labelsize=smaller)
        return float(max(width * smaller / size - 0.25, 0))

    def _fit_legend(self, place: Bbox) -> float:
        """Draw the largest legend that leaves room for the data, and return its width."""
        size = FONT_SIZE
        while True:
            legend = draw_legend(self.ax, self.sections, place.height, size)
            width = self._inches(legend.get_window_extent()).x1 - place.x1
            share = _TEXT_SHARE if size > _SMALL_FONT else _LARGEST_TEXT_SHARE
            if width <= share * place.width or size <= _SMALLEST_FONT:
                return float(width)
            size -= 1

    def _move(self, place: Bbox) -> None:
        """Put the Axes at a place given in inches."""
        self._set_position(
            place.transformed(self._figure.dpi_scale_trans - self.ax.figure.transSubfigure)
        )

    def _set_position(self, position: Bbox) -> None:
        ax, in_layout = self.ax, self.ax.get_in_layout()
        ax.set_position(position)
        # set_position takes the Axes away from the figure's layout engine, if it has one.
        ax.set_in_layout(in_layout)


def _shrunk(size: float, room: float) -> float:
    return max(size * min(room, 1), _SMALLEST_FONT)
