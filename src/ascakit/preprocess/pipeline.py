"""Preprocessing as a recipe that can be fitted to some samples and applied to others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError
from ascakit._linalg import column_squares
from ascakit._tolerances import FEW_ULPS
from ascakit._types import Bools, Floats
from ascakit.design import Design
from ascakit.preprocess import normalisation, transforms
from ascakit.preprocess.batches import WithinLevels
from ascakit.preprocess.columns import centre, levelled
from ascakit.preprocess.counts import TMM, LogCPM, with_tmm_joined
from ascakit.preprocess.custom import Transformer, as_step
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.ranks import Rank
from ascakit.preprocess.scaling import (
    Auto,
    Blocks,
    Centred,
    Pareto,
    Range,
    ReferenceSD,
    ResidualSD,
    Scaling,
)
from ascakit.preprocess.spectra import EMSC, MSC, Ranges
from ascakit.preprocess.step import Step, read_operations

_STEPS = {
    "sum": normalisation.TotalSum,
    "total_sum": normalisation.TotalSum,
    "median": normalisation.Median,
    "pqn": normalisation.PQN,
    "clr": normalisation.CLR,
    "snv": normalisation.SNV,
    "msc": MSC,
    "emsc": EMSC,
    "baseline": normalisation.Baseline,
    "savgol": normalisation.SavitzkyGolay,
    "log": transforms.Log,
    "glog": transforms.GLog,
    "sqrt": transforms.Sqrt,
    "boxcox": transforms.BoxCox,
    "yeojohnson": transforms.YeoJohnson,
    "rank": Rank,
    "tmm": TMM,
    "logcpm": LogCPM,
}
_COMES_LAST = {Rank: 1, WithinLevels: 2}
_SCALINGS = {"auto": Auto, "pareto": Pareto, "range": Range, "residual": ResidualSD}
_BY_COLUMN = (transforms.Log, transforms.Sqrt, Auto, Pareto, Range, ResidualSD, ReferenceSD)
_FROM_SD_ALONE = (Auto, Pareto, Blocks)


def _read_only(values: Floats) -> Floats:
    view = values.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False)
class FittedPipeline:
    """What preprocessing learned from the training samples."""

    center: Floats
    divisor: Floats | None
    steps: tuple[tuple[Step, Any], ...] = ()
    """Each step, with what it learned."""
    measured: pd.Index | None = None
    """The variables before the steps, which may drop some."""

    @classmethod
    def side_by_side(cls, chunks: Sequence[Self]) -> Self:
        """Join the fits of chunks of columns, whose steps have learned nothing."""
        divisors = [chunk.divisor for chunk in chunks if chunk.divisor is not None]
        center = np.concatenate([chunk.center for chunk in chunks])
        return cls(center, np.concatenate(divisors) if divisors else None, chunks[0].steps)

    @property
    def offset(self) -> Floats:
        """The column means that the model's intercept holds: zero once data are scaled."""
        return self.center if self.divisor is None else np.zeros_like(self.center)

    def moved(self, shift: Floats) -> Self:
        """Move the centre by a shift that is given in preprocessed units."""
        if self.divisor is not None:
            shift = shift * np.where(np.isfinite(self.divisor), self.divisor, 0)
        return replace(self, center=self.center + shift)

    def rank_step(self, variables: pd.Index) -> Floats | None:
        """Return the size of one rank in each variable, or zero. None if nothing was ranked."""
        if not (ranks := [step for step, _ in self.steps if isinstance(step, Rank)]):
            return None
        size = np.zeros(len(variables))
        for step in ranks:
            size[step.columns(variables)] = 1
        return size if self.divisor is None else size / self.divisor

    def apply(self, responses: Responses, design: pd.DataFrame | None = None) -> Floats:
        """Preprocess and centre new samples as the training samples were.

        `design` holds their design rows, in the same order, for the steps that need them.
        """
        for step, learned in self.steps:
            responses = step.run(responses, learned, design)
        centred = responses.values - self.center
        return centred if self.divisor is None else centred / self.divisor


@dataclass(frozen=True)
class Pipeline:
    """The options ``preprocess`` and ``scale`` of a fit.

    Parameters
    ----------
    steps : str, step or list of them
        Normalisations and transforms, such as ``"pqn"`` or :class:`Log`, applied in order.
    scale : str, scaling or list of them, optional
        What the centred variables are then divided by, such as ``"auto"`` or :class:`Blocks`.

    Examples
    --------
    >>> from ascakit.preprocess import Pipeline
    >>> print(Pipeline(["pqn", "log"], "pareto"))
    normalised by probabilistic quotients, log-transformed, centred, pareto scaling
    """

    steps: Any = ()
    scale: Any = None

    def __post_init__(self) -> None:
        several = isinstance(self.steps, list | tuple)
        given = [*map(as_step, self.steps)] if several else as_step(self.steps)
        steps = read_operations("preprocess", given, _STEPS, Step, "step")
        if any(isinstance(s, normalisation.PQN) and s.reference is not None for s in steps[1:]):
            raise InputError(
                "Put PQN with a reference first: its reference samples pass through no other step."
            )
        object.__setattr__(self, "steps", with_tmm_joined(steps))
        scalings = self.scalings
        if isinstance(self.scale, list | tuple):
            object.__setattr__(self, "scale", scalings or None)
        order = [_COMES_LAST.get(type(step), 0) for step in steps]
        if order != sorted(order):
            raise InputError(
                "Put 'rank' after the other steps, and WithinLevels last of all. They make samples "
                "depend on each other, which tests cannot allow for once another step has followed."
            )

    @cached_property
    def scalings(self) -> tuple[Scaling, ...]:
        """The scalings, as objects."""
        return read_operations("scale", self.scale, _SCALINGS, Scaling, "scaling")

    @property
    def centrings(self) -> list[WithinLevels]:
        """The steps that centre within the levels of a factor."""
        return [step for step in self.steps if isinstance(step, WithinLevels)]

    @property
    def _last_scalers(self) -> list[Step]:
        """The steps that only rescale each variable, and that no other transformation follows."""
        steps = (s for s in reversed(self.steps) if not isinstance(s, WithinLevels))
        return list(takewhile(lambda s: isinstance(s, Transformer) and s.rescales, steps))

    def __str__(self) -> str:
        centred = [] if any(step.variables is None for step in self.centrings) else ["centred"]
        return ", ".join(map(str, [*self.steps, *centred, *self.scalings]))

    @property
    def for_tests(self) -> Self:
        """The nearest preprocessing under which tests of many variables keep their Type I error.

        A divisor that depends on the design, or on the extremes, biases each variable's F, and the
        biases add up. The tests allow for the standard deviation alone, so it takes their place.
        Centring within levels is left to the model, which fits that factor.
        """
        undone = [Auto(variables=step.variables) for step in self._last_scalers]
        if not (self.centrings or undone) and all(s.power is not None for s in self.scalings):
            return self
        steps = [step for step in self.steps if not isinstance(step, WithinLevels)]
        scale = [Auto(variables=s.variables) if s.power is None else s for s in self.scalings]
        return type(self)(steps, [*undone, *scale])

    @property
    def test_notes(self) -> list[str]:
        """Sentences that say how `for_tests` differs, and what it cannot allow for."""
        learning = (s for s in self.steps if isinstance(s, Transformer) and s.learns)
        cautions = [
            f"The tests take the values from {step.name} as given. If it ranks or rescales each "
            "variable, and the groups differ in spread, p-values can be too small: use 'rank' or "
            "scale= instead."
            for step in learning
            if not any(step is scaler for scaler in self._last_scalers)
        ]
        if (tested := self.for_tests) is self:
            return cautions
        factors = (f"{s.factor} was fitted, and is not tested. " for s in self.centrings)
        used = f"{''.join(factors)}To keep p-values valid, the tests used these data: {tested}."
        return [used, *cautions]

    def kept(self, responses: Responses) -> Responses:
        """Return the variables that the steps keep, with their values as they were given."""
        for step in self.steps:
            if isinstance(step, Ranges):
                responses = step.run(responses, None, None)
        return responses

    def scale_power(self, variables: pd.Index) -> float | Floats:
        """Return the power of their own standard deviation by which all, or each, are divided."""
        if not self.scalings:
            return 0.0
        remaining = np.ones(len(variables))
        for scaling in self.scalings:
            remaining[scaling.columns(variables)] *= 1 - (scaling.power or 0)
        return 1 - remaining if np.ptp(remaining) else float(1 - remaining[0])

    def streams(self, *, wide: bool) -> bool:
        """Tell whether it can be fitted to chunks of columns, or else to chunks of rows."""
        operations = (*self.steps, *self.scalings)
        if wide:
            return all(type(op) in _BY_COLUMN and op.variables is None for op in operations)
        return all(type(op) in _FROM_SD_ALONE for op in operations)

    def run_steps(
        self, responses: Responses, design: Design
    ) -> tuple[Responses, tuple[tuple[Step, Any], ...]]:
        """Learn and apply the steps. Return the table, and each step with what it learned.

        A variable that varies by rounding alone is made constant, or a later step or a scaling
        would magnify that.
        """
        if self.steps:
            responses = replace(responses, source=levelled(_read_only(responses.values)))
        steps = []
        for step in self.steps:
            block = step.block(responses)
            learned = step.learn(block, design)
            responses = step.run(responses, learned, design.table)
            error = np.zeros(len(responses.variables))
            error[step.columns(responses.variables)] = step.rounding_error(block, learned)
            responses = replace(responses, source=levelled(responses.values, error))
            steps.append((step, learned))
        return responses, tuple(steps)

    def fit(self, responses: Responses, design: Design) -> tuple[FittedPipeline, Floats]:
        """Learn from the samples, and return them preprocessed and centred, in a new array.

        Missing values count for nothing, and come back as zeros.
        """
        measured = responses.variables
        responses, steps = self.run_steps(responses, design)
        missing_mask = responses.missing_mask
        centred, center, counts = centre(responses.values, missing_mask, in_place=bool(steps))
        if not self.scalings:
            return FittedPipeline(center, None, steps, measured), centred
        sd = np.sqrt(column_squares(centred) / np.maximum(counts - 1, 1))
        divisor = self.rescale(centred, center, sd, responses, design, missing_mask)
        return FittedPipeline(center, divisor, steps, measured), centred

    def rescale(
        self,
        centred: Floats,
        center: Floats,
        sd: Floats,
        responses: Responses,
        design: Design,
        gaps: Bools | None = None,
    ) -> Floats | None:
        """Scale centred columns in place, and return the divisors. `gaps` marks missing values."""
        if not self.scalings:
            return None
        sd = np.where(sd <= FEW_ULPS * np.abs(center), 0, sd)
        divisor = np.ones(len(sd))
        for scaling in self.scalings:
            columns = scaling.columns(responses.variables)
            missing = None if gaps is None else gaps[:, columns]
            data = Centred(centred[:, columns], missing, sd[columns], responses.variables[columns])
            factor = np.ones(len(sd))
            factor[columns] = np.where(data.sd > 0, scaling.divisor(data, design), np.inf)
            centred /= factor
            sd /= factor
            divisor *= factor
        return divisor
