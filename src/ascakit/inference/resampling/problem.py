"""What a test of one term works on. Storage, dropout, missing values and scaling end here."""

from dataclasses import dataclass, replace
from typing import Self

from ascakit.inference.resampling.hypothesis import Hypothesis
from ascakit.inference.resampling.unit_data import UnitData


@dataclass(frozen=True, eq=False)
class TermProblem:
    """A hypothesis, the data of its exchangeable units, and the corrections that these need.

    Attributes
    ----------
    hypothesis : Hypothesis
    units : UnitData
    bias : float
        What is subtracted from the term's sum of squares in the robust test.
    se_factor : float
        The factor on the standard error that the units' residuals give.
    effect_share : float
        The share of the term's sum of squares that the corrections have left in `units`.
    least_product_sd : float
        With tied values, a lower bound for the SD of the product of two units' errors.
    n_variables : int
        With tied values, over how many variables that product is summed.
    corrections : tuple of str
        The names of those that were applied.
    """

    hypothesis: Hypothesis
    units: UnitData
    bias: float = 0.0
    se_factor: float = 1.0
    effect_share: float = 1.0
    least_product_sd: float = 0.0
    n_variables: int = 0
    corrections: tuple[str, ...] = ()

    @property
    def ss(self) -> float:
        """The term's sum of squares."""
        return self.units.ss(self.hypothesis.basis)

    def after(self, correction: str) -> Self:
        """Record the name of a correction."""
        return replace(self, corrections=(*self.corrections, correction))

    def widened(self, factor: float) -> Self:
        """Multiply the standard error."""
        return replace(self, se_factor=self.se_factor * factor)

    def shrunk(self, share: float) -> Self:
        """Keep only a share of the term's sum of squares."""
        units = self.units.shrunk(self.hypothesis.basis, share)
        return replace(self, units=units, effect_share=self.effect_share * share)
