"""Missing values in samples that are projected on loadings.

Filling them from the fit would bring the training samples' noise into the left-out ones, and
filling them with the overall mean would shrink the effect. Augmented inverse probability weighting
does neither. It takes m + observed / p * (y - m), for the observed share p of the variable in that
cell and a prediction m of y, which cancels over the cell.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ascakit._groups import group_sums
from ascakit._linalg import column_squares
from ascakit._types import Floats, Ints
from ascakit.factorize.mixed.layout import RandomTerm
from ascakit.factorize.mixed.model import MixedDesign


def _standardised(values: Floats, seen: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the z-scores, with zero where a value is missing, and the means and spreads."""
    known = np.nan_to_num(values)
    mean = known.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    centred = seen * (known - mean)
    spread = np.sqrt(column_squares(centred))
    return centred / np.where(spread > 0, spread, 1), mean, spread


@dataclass(frozen=True, eq=False)
class MissingWeights:
    """The weights observed / p, and m as a z-score, so that it suits any fold's scaling."""

    weights: Floats
    predicted: Floats

    @classmethod
    def of(cls, values: Floats, fixed: Floats, cell: Ints, unit: Ints) -> Self:
        """Take the preprocessed values, a basis of the fixed terms, and each row's cell and unit.

        m is the mixed model's fit plus the deviation of the unit's other rows. An efficient
        estimate is uncorrelated with the differences between the folds' loadings; a cell's plain
        mean is not, as it holds the offsets of just those units that were observed.
        """
        seen = 1.0 - np.isnan(values)
        z, counts = _standardised(values, seen)[0], group_sums(seen, cell)
        random = [RandomTerm(unit)] if unit.max() + 1 < len(unit) else []
        fit = fixed @ MixedDesign(fixed, random).fit(np.where(seen, z, np.nan)).coefficients
        means = group_sums(z, cell) / np.maximum(counts, 1)
        # The fit of a cell with one value is that value, which the other folds' loadings hold.
        fit = np.where(np.isnan(fit), means[cell], fit) * (counts > 1)[cell]
        deviations, others = seen * (z - fit), group_sums(seen, unit)[unit] - seen
        offsets = (group_sums(deviations, unit)[unit] - deviations) / np.maximum(others, 1)
        inverse = np.bincount(cell)[:, None] / np.maximum(counts, 1)
        return cls(seen * inverse[cell], fit + offsets)

    def completed(self, values: Floats) -> Floats:
        """Apply the weights to the same values under some preprocessing."""
        z, mean, spread = _standardised(values, np.sign(self.weights))
        return mean + spread * (self.predicted + self.weights * (z - self.predicted))
