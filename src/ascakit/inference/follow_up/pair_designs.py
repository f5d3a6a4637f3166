"""The design of two levels' own samples."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import as_names
from ascakit._groups import combine, constant_within
from ascakit._types import Ints
from ascakit.design import Design
from ascakit.design.formula import quoted
from ascakit.inference.follow_up.pairs import Pairs


@dataclass(frozen=True)
class PairLayout:
    """All that a pair's design depends on. Pairs that are laid out alike compare equal.

    Attributes
    ----------
    name : str
        The factor that tells the two levels apart.
    renamed : tuple
        Each variable that varies in the pair, with `name` if it only tells the levels apart, and
        else with its own name.
    columns : tuple
        Each of these names, with the bytes of its factor's codes or its covariate's values.
    """

    n_rows: int
    name: str
    renamed: tuple[tuple[str, str], ...]
    columns: tuple[tuple[str, bytes], ...]

    @classmethod
    def of(cls, design: Design, pairs: Pairs, rows: Ints) -> Self:
        """Describe the samples of one pair."""
        side = combine([pairs.of_sample[rows]], len(rows))
        name = next(f for f in pairs.factors if np.ptp(design.variables[f].codes[rows]))
        renamed, columns = {}, {name: side.tobytes()}
        for key, variable in design.variables.items():
            if (codes := combine([variable.codes[rows]], len(rows))).any():
                renamed[key] = name if constant_within(codes, side) else key
                own = codes if variable.values is None else variable.values[rows]
                columns.setdefault(renamed[key], own.tobytes())
        return cls(len(rows), name, tuple(renamed.items()), tuple(sorted(columns.items())))


def _columns(design: Design, layout: PairLayout, name: str, content: bytes) -> dict[str, Any]:
    if design.variables[name].is_factor:
        return {name: np.frombuffer(content, dtype=np.intp)}
    values = np.frombuffer(content).reshape(layout.n_rows, -1)
    return {f"{name}[{i}]": column for i, column in enumerate(values.T)}


def design_of_pair(design: Design, layout: PairLayout) -> Design | None:
    """Restate the formula for a pair's samples, if they alone can tell its terms apart."""
    name, kept, n_rows = layout.name, dict(layout.renamed), layout.n_rows
    columns = {key: _columns(design, layout, key, content) for key, content in layout.columns}
    written: dict[Any, str] = {(columns[name][name].tobytes(), ()): quoted(name)}
    fixed, compared = {name}, {*written}
    for term in sorted(design.terms.values(), key=lambda term: term.random):
        names = list(dict.fromkeys(kept[v] for v in term.factors + term.covariates if v in kept))
        slopes = tuple(sorted(v for v in names if v in term.covariates))
        levels = combine((columns[v][v] for v in names if v not in slopes), n_rows)
        key = levels.tobytes(), slopes
        # A random term with one sample in each level has become the residuals.
        if not names or (term.random and not slopes and levels.max() == n_rows - 1):
            continue
        if term.random and key in compared:  # each level is a single unit, with no replicate
            return None
        text = ":".join(f"({' + '.join(map(quoted, columns[v]))})" for v in names)
        written.setdefault(key, f"(1|{text})" if term.random else text)
        if not term.random:
            fixed |= {*names} - {*slopes}
            compared |= {key} if name in names else set()
    table = pd.DataFrame({label: part for own in columns.values() for label, part in own.items()})
    numbers = as_names(table.select_dtypes(float).columns)
    table = table.astype({label: "category" for label in table if label not in numbers})
    try:
        return Design(" + ".join(written.values()), table, fixed=sorted(fixed), covariates=numbers)
    except ValueError:
        return None
