"""Read a figure as its viewer would."""

from itertools import combinations

import numpy as np
from matplotlib.collections import PathCollection


def legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts() if text.get_text()]


def row_names(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def marks(ax, *, means):
    """List the place, colours and shape of each outlined mean, or of each plain point."""
    return [
        (tuple(place), (*face[:3], *edge[:3]), group.get_paths()[0].vertices.tobytes())
        for group in ax.collections
        if isinstance(group, PathCollection) and bool(group.get_path_effects()) == means
        for place, face, edge in zip(
            group.get_offsets().tolist(),
            group.get_facecolors(),
            group.get_edgecolors(),
            strict=True,
        )
    ]


def assert_same_places(drawn, expected):
    places = np.array([place for place, _, _ in drawn])
    np.testing.assert_allclose(np.sort(places, axis=0), np.sort(expected, axis=0), atol=1e-9)


def assert_legible(ax):
    """No text is cut off, the legend is clear of the data, and no two names overlap."""
    ax.figure.canvas.draw()
    legend, page = ax.get_legend(), ax.figure.figure.bbox.padded(1)
    bottom, top = ax.get_ylim()  # a tick beyond them is not drawn
    rows = [text for text in ax.get_yticklabels() if top <= text.get_position()[1] <= bottom]
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label, *rows, *ax.texts]
    for part in [text for text in texts if text.get_text()] + ([legend] if legend else []):
        assert all(page.contains(*corner) for corner in part.get_window_extent().corners()), part
    assert legend is None or not legend.get_window_extent().overlaps(ax.bbox)
    for names in (rows, ax.texts):
        boxes = [name.get_window_extent() for name in names]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
