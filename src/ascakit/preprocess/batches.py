"""Centring within the levels of a factor, which the model must then know of."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascakit._checks import InputError, listing, suggestion
from ascakit._groups import first_rows, group_sums, indicator
from ascakit._linalg import squared_norm
from ascakit._tolerances import CANCELLATION, NEGLIGIBLE
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.expressions import find_column
from ascakit.design.formula import quoted
from ascakit.design.levels import read_levels
from ascakit.design.variables import column_labels, read_column
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.step import Labels, Step


def column_levels(table: pd.DataFrame, name: str) -> tuple[Ints, Labels]:
    """Read a design column as a factor: each sample's level number, and the levels."""
    labels = column_labels(table)
    if (column := find_column(quoted(name), labels)) is None:
        raise InputError(f"The design has no column {name!r}. {suggestion(name, labels)}")
    return read_levels(name, read_column(table, labels[column]))


@dataclass(frozen=True)
class WithinLevels(Step):
    """Centre each variable within the levels of a factor, such as batches.

    After ``"log"``, this divides by each batch's geometric mean. It must be the last step.
    Centring spends degrees of freedom, and under imbalance it moves a part of one effect into
    another. So :func:`ascakit.asca` adds the factor to a formula that lacks it.

    Parameters
    ----------
    factor : str
        A column of the design.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
    """

    factor: str
    wording = "centred within each level of {factor}"

    def term(self, design: Design) -> str:
        """Name the factor's term, having checked that centring changes no other."""
        column = find_column(quoted(self.factor), column_labels(design.table))
        names = {name for name, v in design.variables.items() if column and v.column == column}
        terms = [n for n, t in design.terms.items() if {*t.factors} & names and not t.covariates]
        codes, space = design.factor(column or self.factor).codes, design.space
        terms = [
            name for name in terms if design.levels(design.terms[name].factors).max() == codes.max()
        ]
        if not terms:
            raise InputError(
                f"Centring within {self.factor!r} spends degrees of freedom that the model must "
                f"know of. Put {self.factor!r} first in the formula, as a factor."
            )
        means = space.coordinates(indicator(codes[first_rows(space.cell)]))
        affected = [
            name
            for name, basis in space.hypotheses.items()
            if name != terms[0] and squared_norm(basis.T @ means) > NEGLIGIBLE
        ]
        if affected:
            raise InputError(
                f"Centring within {self.factor!r} would remove some or all of {listing(affected)}. "
                f"Every term must vary within its levels, and under ss_type=1 come after it."
            )
        return terms[0]

    def learn(self, block: Responses, design: Design) -> tuple[Labels, Floats]:
        """Return the levels and their means."""
        self.term(design)
        codes, levels = column_levels(design.table, self.factor)
        observed = ~np.isnan(block.values)
        counts = np.maximum(group_sums(observed * 1.0, codes), 1)
        # A level that lacks a variable keeps this start, the variable's largest value.
        means = np.tile(np.fmax.reduce(block.values, axis=0), (len(levels), 1))
        for _ in range(2):  # the second pass takes off what rounding left of the first
            means += group_sums(np.where(observed, block.values - means[codes], 0), codes) / counts
        return levels, means

    def rounding_error(self, block: Responses, learned: Any) -> Floats:
        """Allow for the subtraction of the means."""
        return np.asarray(CANCELLATION * np.abs(learned[1]).max(axis=0))

    def apply(self, block: Responses, learned: Any, table: pd.DataFrame | None) -> Floats:
        """Return the values less the training means of their levels."""
        if table is None:
            raise InputError(
                f"The training samples were centred within {self.factor!r}. Pass the new samples' "
                "rows of the design as design=."
            )
        (known, means), (codes, levels) = learned, column_levels(table, self.factor)
        if unknown := [level for level in levels if level not in known]:
            raise InputError(
                f"No training sample had {self.factor} = {listing(unknown)}, so there is no mean "
                "to centre on. Fit the model with samples of that level."
            )
        return np.asarray(block.values - means[[known.index(level) for level in levels]][codes])
