"""From the units of the preprocessed data back to the data's own."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from ascakit._checks import check_choice
from ascakit._types import Floats
from ascakit.preprocess.batches import WithinLevels
from ascakit.preprocess.pipeline import FittedPipeline

UnitsOption: TypeAlias = Literal["preprocessed", "data"]

LOG2_FOLD_CHANGE = "log2 fold change"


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

    def differences(self) -> tuple[Floats, np.ndarray]:
        """Return each variable's factor on a difference, and the name of what that gives.

        Scaling is undone. A difference of logarithms is given to base 2. One of other transformed
        values has no counterpart in the data's units, and stays as it is.
        """
        factors = np.ones(len(self.variables))
        measures = np.full(len(factors), "difference", dtype=object)
        for step, _ in self.preprocessing.steps:
            if not isinstance(step, WithinLevels):
                columns = step.columns(self.variables)
                factors[columns] = step.log2_per_unit or 1
                measures[columns] = (
                    LOG2_FOLD_CHANGE if step.log2_per_unit else f"difference, {step}"
                )
        return factors * self.scale, measures

    def means(self, centred: Floats) -> tuple[Floats, str]:
        """Convert rows of centred means, as far back as the steps have an inverse.

        Also return a sentence on the steps that remain, if any do.
        """
        values = centred * self.scale + self.preprocessing.center
        undone, remaining = np.ones(len(self.variables), dtype=bool), []
        for step, learned in reversed(self.preprocessing.steps):
            columns = step.columns(self.variables)
            before = step.inverse(values[:, columns], learned)
            undone[columns] &= before is not None
            if before is not None:
                values[:, columns] = np.where(undone[columns], before, values[:, columns])
            if not undone[columns].all():
                remaining.append(str(step))
        return values, f"The values are still {', '.join(remaining[::-1])}." * bool(remaining)
