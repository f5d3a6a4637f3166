"""The visual language that all plots share: colours, markers and text."""

from typing import Any

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from ascakit._types import Floats

# Okabe and Ito's colours stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333", "#F0E442")
MAIN, ALERT = PALETTE[:2]
_NEAR_BLACK = PALETTE[6]
# The faint grey is translucent, so that it is faint on any background.
NEUTRAL, FAINT = "#777777", "#80808055"
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "*")
LINE_STYLES = ("-", "--", "-.", ":")
# How much of its colour fills a marker: solid, hollow, pale.
FILLS = (1.0, 0.0, 0.4)

FONT_SIZE = 9.0
# Without these, matplotlib reads a level such as "$5 to $10" as mathematics.
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}

_MOST_VECTOR_POINTS = 5000


def paper() -> tuple[float, float, float]:
    """Return the background colour of matplotlib's current style."""
    color = rcParams["axes.facecolor"]
    return to_rgb(color if color != "none" else "white" if sum(ink()) < 1.5 else "black")


def ink() -> tuple[float, float, float]:
    """Return the colour of its text."""
    return to_rgb(rcParams["text.color"])


def is_dark() -> bool:
    """Tell whether that style is light on dark."""
    return sum(paper()) < sum(ink())


def ramp(shares: Floats) -> Floats:
    """Return ordered colours for numbers from 0 to 1, stopping short of the background's."""
    return np.asarray(colormaps["viridis"](0.3 + 0.7 * shares if is_dark() else 0.92 * shares))


def level_colors(count: int) -> Floats:
    """Return a colour for each level: from the palette while it lasts, else from the ramp."""
    if count <= len(PALETTE):
        colors = ["#DDDDDD" if c == _NEAR_BLACK and is_dark() else c for c in PALETTE[:count]]
        return np.asarray(to_rgba_array(colors))
    return ramp(np.linspace(0, 1, count))


def face_and_edge(colors: Floats, fills: Floats) -> tuple[Floats, Floats]:
    """Return the inner and outer colours of markers. A darker edge keeps pale ones visible."""
    share = fills[:, None]
    return share * colors[:, :3] + (1 - share) * np.array(paper()), 0.85 * colors[:, :3]


def point_style(count: int) -> dict[str, Any]:
    """Return scatter options that suit this many points, and keep vector files small."""
    size = float(np.clip(26 * np.sqrt(100 / max(count, 1)), 4, 26))
    return {"s": size, "linewidths": size / 30, "rasterized": count > _MOST_VECTOR_POINTS}


def label_text(label: object) -> str:
    """Write the label of a sample, a variable or a level, which may have several parts."""
    return ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def write_centred(ax: Axes, x: float, y: float, text: str, **looks: Any) -> Text:
    """Write in the middle of a box or a cell."""
    looks = {"fontsize": FONT_SIZE, "in_layout": False} | looks
    return ax.text(x, y, text, ha="center", va="center", **looks, **AS_TYPED)


def marker_key(marker: str = "o", color: Any = NEUTRAL, fill: float = 1.0, **style: Any) -> Line2D:
    """Return a marker for a legend."""
    face, edge = face_and_edge(to_rgba_array(color), np.array([fill]))
    defaults: dict[str, Any] = {"mfc": tuple(face[0]), "mec": tuple(edge[0]), "markersize": 6}
    return Line2D([], [], linestyle="", marker=marker, **(defaults | style))


class _OwnExponents(ScalarFormatter):
    """Writes 5e7 at a tick. A shared 1e7 at the end of the axis would run into the titles."""

    def _exponent(self) -> str:
        shared = super().get_offset()
        return shared[1:] if shared.startswith("1e") else ""

    def __call__(self, x: float, pos: int | None = None) -> str:
        text, exponent = super().__call__(x, pos), self._exponent()
        return text if not exponent else text + exponent if text.strip("0.") else "0"

    def get_offset(self) -> str:
        return "" if self._exponent() else super().get_offset()


def complete_tick_labels(ax: Axes) -> None:
    """Let each numeric tick give its whole value."""
    for axis in (ax.xaxis, ax.yaxis):
        if type(axis.get_major_formatter()) is ScalarFormatter:
            formatter = _OwnExponents(useOffset=False, useMathText=False)
            formatter.set_powerlimits((-4, 6))
            axis.set_major_formatter(formatter)


def whole_number_ticks(ax: Axes) -> None:
    """Keep the ticks of a horizontal axis that counts things on whole numbers."""
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def zero_lines(ax: Axes, *, x: bool = False, y: bool = False) -> None:
    """Mark where x or y is zero, behind the data."""
    for wanted, draw in ((x, ax.axvline), (y, ax.axhline)):
        if wanted:
            draw(0, color=FAINT, linewidth=0.8, zorder=0.5)


def row_guides(ax: Axes) -> None:
    """Lead the eye from each row's name to its marks."""
    ax.grid(axis="y", color=FAINT, alpha=None, linewidth=0.5, linestyle=":")


def draw_arrows(ax: Axes, starts: Floats, ends: Floats, color: Any) -> None:
    """Draw arrows, and keep them in view."""
    for start, end in zip(starts, ends, strict=True):
        looks: dict[str, Any] = {"color": color, "linewidth": 0.9, "zorder": 2.5}
        arrow = FancyArrowPatch(
            tuple(start), tuple(end), arrowstyle="-|>", mutation_scale=10, shrinkA=0, shrinkB=0
        )
        ax.add_artist(arrow).set(**looks, in_layout=False)
    ax.update_datalim(np.vstack([starts, ends]))
