"""Samples that had no part in a model, such as QCs, on its score plot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._types import Floats
from ascakit.viz import style
from ascakit.viz.panel import Panel
from ascakit.viz.places import jitter

_SHAPES = "x+1"


def projected_sets(
    given: object, names: list[str], *, against_covariate: bool
) -> dict[str, Floats]:
    """Read the option ``projected``: each set's name, and its scores on these components."""
    if given is None:
        return {}
    sets: Mapping[Any, Any] = given if isinstance(given, Mapping) else {"Projected": given}
    if len(sets) > len(_SHAPES) or not all(
        isinstance(scores, pd.DataFrame) and {*names} <= {*scores} for scores in sets.values()
    ):
        raise InputError(
            f"projected takes scores on {listing(names)}, from model.transform(samples, term), "
            "or a mapping of up to three names to such scores."
        )
    if against_covariate:
        raise InputError("Projected samples have no place on the axis of a covariate.")
    return {style.label_text(name): scores[names].to_numpy(float) for name, scores in sets.items()}


def draw_projected(panel: Panel, sets: dict[str, Floats]) -> None:
    """Draw each set in ink. Beside a single component, they get a strip under its rows."""
    for shape, (name, scores) in zip(_SHAPES, sets.items(), strict=False):
        heights = scores[:, -1]
        if scores.shape[1] == 1:
            bottom, top = panel.ax.get_ylim()
            pitch = max((bottom - top) / 8, 0.8)
            heights = bottom + pitch * (0.3 + 0.6 * jitter(np.arange(len(scores))))
            panel.ax.set_ylim(bottom + 0.8 * pitch, top)
        marks = panel.ax.scatter(
            scores[:, 0], heights, s=22, color=style.ink(), marker=shape, linewidths=0.9, zorder=4
        )
        panel.explain([(marks, name)])
