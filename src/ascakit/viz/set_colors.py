"""Loadings in the colours of the sets that their variables belong to."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from ascakit._checks import InputError
from ascakit._types import Bools, Floats, Ints
from ascakit.preprocess.variable_sets import read_sets
from ascakit.viz import style
from ascakit.viz.legend import Key

Sets: TypeAlias = Mapping[Hashable, Iterable[Hashable]]

_MOST_SETS = 20


def memberships(sets: Sets, variables: pd.Index, drawn: Ints) -> pd.DataFrame:
    """Mark, as drawn variables x sets, the members of the sets that have any among them."""
    marks = {}
    for name, members in read_sets(sets, variables).items():
        if (found := np.isin(drawn, members)).any():
            marks[style.label_text(name)] = found
        if len(marks) > _MOST_SETS:
            raise InputError(
                f"Colours tell at most {_MOST_SETS} sets apart. Pass fewer sets, or a smaller top."
            )
    return pd.DataFrame(marks, variables[drawn], dtype=bool)


def stripes(members: pd.DataFrame, values: Floats) -> tuple[Ints, Floats, Floats, Floats]:
    """Cut each value, from zero, into an equal stripe for each of its variable's sets.

    Return each stripe's variable, its two ends, and its colour. Variables in no set come first.
    """
    marks: Bools = members.to_numpy(bool)
    marks = np.column_stack([~marks.any(axis=1), marks])
    kind, variable = np.nonzero(marks.T)
    length = (values / marks.sum(axis=1))[variable]
    end = marks.cumsum(axis=1)[variable, kind] * length
    return variable, end - length, end, _colors(members)[kind]


def _colors(members: pd.DataFrame) -> Floats:
    return np.vstack([[0.5, 0.5, 0.5, 0.5], *style.level_colors(members.shape[1])])


def set_keys(members: pd.DataFrame) -> list[Key]:
    """Name the colours."""
    other, *colors = (Patch(color=tuple(color), linewidth=0) for color in _colors(members))
    keys: list[Key] = list(zip(colors, members.columns, strict=True))
    return keys + [(other, "In no set")] * (not members.any(axis=1).all())
