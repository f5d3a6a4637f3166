"""Named sets of variables, such as pathways, compound classes or the blocks of a table."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing
from ascakit._types import Ints
from ascakit.preprocess.step import as_labels

_FROM_CLASSES = "From a Series of each variable's class, pass classes.groupby(classes).groups."


def _text(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def read_sets(sets: Any, variables: pd.Index) -> dict[Hashable, Ints]:
    """Return the positions of each set's variables, without those that were not measured.

    Labels are compared as text, so the gene 7157 is the column ``"7157"``.
    """
    if not isinstance(sets, Mapping | pd.Series) or not len(sets):
        raise TypeError(f"sets must map names to lists of variables. {_FROM_CLASSES}")
    if variables.empty:
        raise InputError("A result that was made from distances has no variables to put in sets.")
    places = defaultdict[str, list[int]](list)
    for place, label in enumerate(variables.tolist()):
        places[_text(label)].append(place)
    members = defaultdict[Hashable, set[int]](set)
    for name, labels in sets.items():
        listed = labels.tolist() if hasattr(labels, "tolist") else labels
        members[name].update(p for label in as_labels(listed) for p in places.get(_text(label), ()))
    if not any(members.values()):
        raise InputError(
            "No set names a variable of the data. Use column labels, such as "
            f"{listing(variables[:3])}. {_FROM_CLASSES}"
        )
    return {name: np.array(sorted(own), dtype=np.intp) for name, own in members.items()}
