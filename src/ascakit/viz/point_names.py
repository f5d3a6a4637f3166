"""Names beside points, kept clear of each other and of the data."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from numpy.typing import NDArray

from ascakit._types import Floats
from ascakit.viz import style

_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 22, 158, 338, 202, 68, 112, 292, 248])
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_DISTANCES = np.array([7, 13, 20, 30, 42, 56, 72, 90])  # in points, nearest first
_REACHES = (_DISTANCES[:, None, None] * _DIRECTIONS).reshape(-1, 2)
# From where a reach ends to the middle of the name, in halves of the name's width and height.
_SIDES = np.tile(np.sign(_DIRECTIONS.round(6)), (len(_DISTANCES), 1))
_PADDING, _MARKER_RADIUS = 1.0, 2.5  # points
_LEADER_STEPS = np.linspace(0, 1, 14)[1:, None]
_MOST_OBSTACLES = 2000
# Spots to the right, where a level line before a number would read as a minus sign.
_LIKE_A_MINUS = np.tile(_DIRECTIONS[:, 0] > 0.9, len(_DISTANCES))
_NEAR_SPOTS = 2 * len(_DIRECTIONS)


def name_points(
    ax: Axes,
    places: Floats,
    names: Sequence[str],
    obstacles: Floats,
    *,
    leaders: bool = True,
    bold: int = 0,
) -> None:
    """Write names beside `places`, avoiding the `obstacles`. Earlier names get the best spots.

    Without `leaders`, only a name that ends up far from its place gets a line to it. The first
    `bold` names are written in bold.
    """
    notes = [
        ax.annotate(
            name,
            (x, y),
            xytext=(0, 8),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=style.FONT_SIZE - 1,
            bbox={"boxstyle": "square,pad=0.05", "fc": style.paper(), "ec": "none", "alpha": 0.7},
            in_layout=False,
            zorder=4,
            **style.AS_TYPED,
        )
        for (x, y), name in zip(places, names, strict=True)
    ]
    for note in notes[:bold]:
        note.set_fontweight("bold")
    thinned = obstacles[:: 1 + len(obstacles) // _MOST_OBSTACLES]
    ax.add_artist(_Arranger(ax, notes, np.vstack([places, thinned]), leaders))


class _Arranger(Artist):
    """Moves the names just before they are drawn, when the size of the Axes is final."""

    def __init__(self, ax: Axes, notes: list[Annotation], obstacles: Floats, leaders: bool) -> None:
        super().__init__()
        self.set(zorder=2, in_layout=False)
        self._ax, self._notes, self._obstacles = ax, notes, obstacles
        self._leaders = leaders

    def draw(self, renderer: RendererBase) -> None:
        """Give each name the nearest free spot, and a line to its point."""
        point = self._ax.figure.dpi / 72
        to_points = self._ax.transData.transform
        obstacles = to_points(self._obstacles) / point
        frame = self._ax.bbox.get_points() / point
        taken: list[Floats] = []
        for note in self._notes:
            anchor = to_points(note.xy) / point
            if note.axes is None or not note.get_visible() or not _within(anchor, frame):
                continue
            half = np.array(note.get_window_extent(renderer).size) / (2 * point) + _PADDING
            ends = anchor + _REACHES
            centres = ends + _SIDES * half
            boxes = np.stack([centres - half, centres + half], axis=1)
            leaders = anchor + _LEADER_STEPS * _REACHES[:, None]
            led = self._leaders | (np.arange(len(boxes)) >= _NEAR_SPOTS)
            misread = led & _LIKE_A_MINUS & note.get_text()[:1].isdigit()
            best = int(np.argmin(_costs(boxes, leaders, frame, obstacles, taken) + 1e5 * misread))
            note.xyann = tuple(centres[best] - anchor)
            taken.append(boxes[best])
            obstacles = np.vstack([obstacles, leaders[best]])
            x, y = point * np.array([anchor, ends[best]]).T
            if led[best]:
                Line2D(x, y, color=note.get_color(), lw=0.5, figure=self._ax.figure).draw(renderer)


def _within(points: Floats, box: Floats, margin: float = 0) -> NDArray[np.bool_]:
    """Tell which points lie in a box, given as its lower and upper corners."""
    low, high, (x, y) = box[..., 0, :] - margin, box[..., 1, :] + margin, np.moveaxis(points, -1, 0)
    inside = (low[..., 0] <= x) & (x <= high[..., 0]) & (low[..., 1] <= y) & (y <= high[..., 1])
    return np.asarray(inside)


def _costs(
    boxes: Floats, leaders: Floats, frame: Floats, obstacles: Floats, taken: list[Floats]
) -> Floats:
    """Rate spots for a name, from the worst fault to the mildest."""
    overlaps = sum(((boxes[:, 0] < box[1]) & (box[0] < boxes[:, 1])).all(axis=1) for box in taken)
    outside = ~_within(boxes, frame).all(axis=1)
    crossings = sum(_within(leaders, box).any(axis=1) for box in taken)
    covered = _within(obstacles, boxes[:, None], _MARKER_RADIUS).sum(axis=1)
    distance = np.linspace(0, 1.5, len(boxes))
    return np.asarray(1e6 * overlaps + 1e4 * outside + 3 * crossings + covered + distance)
