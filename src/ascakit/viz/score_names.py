"""Which points and levels of a score plot are named, and how."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from ascakit._checks import InputError, suggestion
from ascakit._types import Ints
from ascakit.factorize.components import Components, Projected
from ascakit.viz.options import check_switch, chosen_variables
from ascakit.viz.style import label_text

_MOST_NAMES = 100


def level_names(factors: list[pd.Series], rows: Ints, wanted: bool) -> dict[int, str]:
    """Name the levels whose means are drawn at these rows."""
    check_switch("name_levels", wanted)
    if not wanted:
        return {}
    if not (factors and 0 < len(rows) <= _MOST_NAMES):
        raise InputError(
            f"name_levels needs from 1 to {_MOST_NAMES} level means, and this plot has "
            f"{len(rows):,}. To name samples, use name_points."
        )
    return {row: label_text(tuple(f.iloc[row] for f in factors)) for row in rows.tolist()}


def unit_names(
    result: Components, rows: Ints, shows_units: bool, wanted: bool | Iterable[Hashable]
) -> dict[int, str]:
    """Name all or some of the points that are drawn at these rows."""
    everything = isinstance(wanted, bool | np.bool_)
    if everything and not wanted:
        return {}
    units = result.units if shows_units and isinstance(result, Projected) else None
    labels = (result.scores.index if units is None else pd.Index(units))[rows]
    names = dict(zip(rows.tolist(), map(label_text, labels), strict=True))
    if not names:
        raise InputError("This plot has level means and no other points. Use name_levels=True.")
    if everything:
        if len(names) > _MOST_NAMES:
            raise InputError(
                f"{len(names):,} points are too many to name. List at most {_MOST_NAMES}, as in "
                f"name_points=[{next(iter(names.values()))!r}]."
            )
        return names
    listed = [label_text(label) for label in chosen_variables(wanted, _MOST_NAMES, "points")]
    if unknown := [name for name in listed if name not in names.values()]:
        raise InputError(
            f"No point is called {unknown[0]!r}. {suggestion(unknown[0], names.values())}"
        )
    return {row: name for row, name in names.items() if name in listed}
