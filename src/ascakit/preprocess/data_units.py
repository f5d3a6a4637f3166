"""From the units of the preprocessed data back to the data's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from ascakit._checks import check_choice
from ascakit._types import Floats, Ints
from ascakit.preprocess.batches import WithinLevels
from ascakit.preprocess.pipeline import FittedPipeline
from ascakit.preprocess.ranks import Rank
from ascakit.preprocess.spectra import Ranges
from ascakit.preprocess.step import Step
from ascakit.preprocess.transforms import BoxCox, Sqrt, YeoJohnson

UnitsOption: TypeAlias = Literal["preprocessed", "data"]

LOG2_FOLD_CHANGE = "log2 fold change"
# After these, a ratio is no longer one of the measurements.
_BENDING = Sqrt, BoxCox, YeoJohnson, Rank


def wants_data_units(units: str) -> bool:
    """Read the option ``units``."""
    check_choice("units", units, ("preprocessed", "data"))
    return units == "data"


@dataclass(frozen=True, eq=False)
class DataUnits:
    """Undoes the preprocessing of means and of differences."""

    preprocessing: FittedPipeline
    variables: pd.Index

    @property
    def scale(self) -> Floats:
        """What undoes each variable's scaling. It is 0 for one that was constant."""
        divisor = self.preprocessing.divisor
        if divisor is None:
            return np.ones(len(self.variables))
        return np.where(np.isfinite(divisor), divisor, 0)

    def _steps(self) -> Iterator[tuple[Step, Any, Ints]]:
        """Yield the steps that change values, with each one's columns among the model's variables.

        A column that a later step dropped is -1.
        """
        measured = self.preprocessing.measured
        variables, stages = self.variables if measured is None else measured, []
        rows = np.arange(len(variables))
        final = np.full(len(rows), -1)
        for step, learned in self.preprocessing.steps:
            if isinstance(step, Ranges):
                kept = step.kept(variables)
                variables, rows = variables[kept], rows[kept]
            else:
                stages.append((step, learned, rows[step.columns(variables)]))
        final[rows] = np.arange(len(rows))
        return ((step, learned, final[own]) for step, learned, own in stages)

    def differences(self) -> tuple[Floats, np.ndarray]:
        """Return each variable's factor on a difference, and the name of what that gives.

        Scaling is undone. A difference of logarithms is given to base 2. One of other transformed
        values has no counterpart in the data's units, and stays as it is.
        """
        factors = np.ones(len(self.variables))
        measures = np.full(len(factors), "difference", dtype=object)
        keeps_ratios = np.ones(len(factors), dtype=bool)
        for step, _, own in self._steps():
            if not isinstance(step, WithinLevels):
                columns = own[own >= 0]
                factors[columns], measures[columns] = 1, f"difference, {step}"
                if step.log2_per_unit:
                    folds = columns[keeps_ratios[columns]]
                    factors[folds], measures[folds] = step.log2_per_unit, LOG2_FOLD_CHANGE
                keeps_ratios[columns] &= not (step.log2_per_unit or isinstance(step, _BENDING))
        return factors * self.scale, measures

    def means(self, centred: Floats) -> tuple[Floats, str]:
        """Convert rows of centred means, as far back as the steps have an inverse.

        Also return a sentence on the steps that remain, if any do.
        """
        values = centred * self.scale + self.preprocessing.center
        undone, remaining = np.ones(len(self.variables), dtype=bool), []
        for step, learned, own in reversed(list(self._steps())):
            columns = own[own >= 0]
            before = step.inverse(np.where(own >= 0, values[:, own], 0), learned)
            undone[columns] &= before is not None
            if before is not None:
                values[:, columns] = np.where(
                    undone[columns], before[:, own >= 0], values[:, columns]
                )
            if not undone[columns].all():
                remaining.append(str(step))
        return values, f"The values are still {', '.join(remaining[::-1])}." * bool(remaining)
