"""Plots as images that an HTML file can hold."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator
from matplotlib.transforms import Bbox, offset_copy
from PIL import Image  # comes with matplotlib

_SIZE, _MARGIN = (5.6, 3.9), 0.06  # inches
_DPI = 130
_FIRST_PLACE = (0.12, 0.12, 0.82, 0.83)


@dataclass(frozen=True)
class Picture:
    """A PNG as a data address, with its caption."""

    source: str
    caption: str


def _fill_figure(ax: Axes) -> None:
    """Let a plot fill its figure, as a layout engine would, but measure its text only once."""
    figure = ax.figure.figure
    for axis in (ax.xaxis, ax.yaxis):
        # Other ticks would need other margins.
        axis.set_major_locator(FixedLocator(list(axis.get_majorticklocs())))
    inner = ax.bbox.frozen()
    outer = ax.get_tightbbox(for_layout_only=True) or inner
    left = (ax.yaxis.label.get_position()[0] - inner.x0) / _DPI
    down = (ax.xaxis.label.get_position()[1] - inner.y0) / _DPI
    ax.xaxis.set_label_coords(0.5, 0, offset_copy(ax.transAxes, figure, y=down))
    ax.yaxis.set_label_coords(0, 0.5, offset_copy(ax.transAxes, figure, x=left))
    page = figure.bbox.padded(-_MARGIN * _DPI)
    corners = inner.get_points() + page.get_points() - outer.get_points()
    if (corners[0] < corners[1]).all():
        ax.set_position(Bbox(corners).transformed(figure.transFigure.inverted()))
    middle = corners[:, 0].mean()
    for text in (ax.title, ax.xaxis.label):
        room = 2 * min(middle - page.x0, page.x1 - middle) / max(text.get_window_extent().width, 1)
        text.set_fontsize(float(text.get_fontsize()) * min(room, 1))


def _png(pixels: Any) -> bytes:
    """Encode RGBA pixels with a palette, which makes the file a third of the size."""
    # Most pixels are background, and leaving them out makes the choice of colours quick.
    colors = pixels.view(np.uint32)[..., 0]
    inked = colors != colors[0, 0]
    ink = Image.fromarray(pixels[inked][None, :, :3]).quantize(255, Image.Quantize.MAXCOVERAGE)
    numbers = np.zeros(inked.shape, dtype=np.uint8)
    numbers[inked] = np.asarray(ink)[0] + 1
    image, file = Image.fromarray(numbers), BytesIO()
    image.putpalette([*pixels[0, 0, :3].tolist(), *(ink.getpalette() or [])[: 3 * 255]])
    image.save(file, "png")
    return file.getvalue()


def picture(caption: str, plot: Callable[..., Any], result: object, **options: Any) -> Picture:
    """Draw a result on a figure that pyplot knows nothing of."""
    figure = Figure(_SIZE, _DPI)
    figure.set_layout_engine("none")  # whatever the user's settings say
    canvas: Any = FigureCanvasAgg(figure)
    _fill_figure(plot(result, ax=figure.add_axes(_FIRST_PLACE), **options))
    canvas.draw()
    encoded = b64encode(_png(np.asarray(canvas.buffer_rgba()))).decode()
    return Picture(f"data:image/png;base64,{encoded}", caption)
