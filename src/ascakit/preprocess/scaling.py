"""Scalings: what each centred variable is divided by."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ascakit._checks import counted, listing
from ascakit._linalg import column_squares
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Bools, Floats
from ascakit.design import Design
from ascakit.preprocess.batches import column_levels
from ascakit.preprocess.step import Operation, as_labels, find_variables


@dataclass(frozen=True, eq=False)
class Centred:
    """Centred variables with zeros in their gaps, and their standard deviations."""

    values: Floats
    missing_mask: Bools | None
    sd: Floats
    variables: pd.Index

    def observed(self, rows: Bools | slice) -> Floats:
        """Return some rows, with NaN in the gaps."""
        values = self.values[rows]
        return (
            values
            if self.missing_mask is None
            else np.where(self.missing_mask[rows], np.nan, values)
        )

    def checked(self, spread: Floats, where: str) -> Floats:
        """Refuse a spread of zero in a variable that does vary."""
        if (flat := (self.sd > 0) & ~(spread > SAME_VALUE * self.sd)).any():
            raise ValueError(
                f"There is no spread to scale by in {where} for "
                f"{counted(int(flat.sum()), 'variable')} ({listing(self.variables[flat])}). "
                "Drop them, or use scale='auto'."
            )
        return spread


@dataclass(frozen=True)
class Scaling(Operation):
    """A scaling, for ``scale=``."""

    power: ClassVar[float | None] = None
    """The power of a variable's own SD that it divides by. None if tests cannot allow for it."""

    def divisor(self, data: Centred, design: Design) -> Floats:
        """Return what each variable is divided by."""
        return np.asarray(data.sd ** (self.power or 0))


@dataclass(frozen=True)
class Auto(Scaling):
    """Divide each variable by its standard deviation: ``"auto"``."""

    wording = "auto scaling"
    power = 1.0


@dataclass(frozen=True)
class Pareto(Scaling):
    """Divide each variable by the square root of its standard deviation: ``"pareto"``."""

    wording = "pareto scaling"
    power = 0.5


@dataclass(frozen=True)
class Range(Scaling):
    """Divide each variable by its range: ``"range"``. Tests autoscale it instead."""

    wording = "range scaling"

    def divisor(self, data: Centred, design: Design) -> Floats:
        """Return the ranges. The zeros in the gaps are means, so they lie within them."""
        return np.asarray(np.ptp(data.values, axis=0))


@dataclass(frozen=True)
class ResidualSD(Scaling):
    """Divide each variable by the full model's residual SD: ``"residual"``.

    Tests autoscale it instead.

    References
    ----------
    Timmerman, Hoefsloot, Smilde & Ceulemans (2015), Metabolomics 11:1265.
    """

    wording = "scaling by the residual standard deviation"

    def divisor(self, data: Centred, design: Design) -> Floats:
        """Return the residual standard deviations."""
        if data.missing_mask is not None and data.missing_mask.any():
            names = data.variables[np.flatnonzero(data.missing_mask.any(axis=0))]
            raise ValueError(
                "scale='residual' needs complete data. Use scale='auto', or drop the variables "
                f"with missing values: {listing(names)}."
            )
        basis = design.space.row_basis
        misfit = basis @ (basis.T @ data.values)
        misfit -= data.values
        squares = column_squares(misfit)
        return data.checked(np.sqrt(squares / max(design.space.residual_df, 1)), "the residuals")


@dataclass(frozen=True)
class ReferenceSD(Scaling):
    """Divide each variable by its SD in a control group or at baseline.

    `levels` maps design columns to the level that the reference samples have, as in
    ``ReferenceSD({"time": 0})``. Tests autoscale the variables instead.

    References
    ----------
    Timmerman, Hoefsloot, Smilde & Ceulemans (2015), Metabolomics 11:1265.
    """

    levels: Mapping[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.levels, Mapping) and self.levels):
            raise TypeError("Name the reference samples, as in ReferenceSD({'group': 'control'}).")
        object.__setattr__(self, "levels", dict(self.levels))

    @property
    def _samples(self) -> str:
        named = (f"{name} = {level}" for name, level in self.levels.items())
        return f"the samples with {' and '.join(named)}"

    def _words(self) -> str:
        return f"scaling by the standard deviation of {self._samples}"

    def divisor(self, data: Centred, design: Design) -> Floats:
        """Return the reference samples' standard deviations."""
        rows = np.ones(len(design), dtype=bool)
        for name, level in self.levels.items():
            codes, known = column_levels(design.table, name)
            if level not in known:
                raise ValueError(f"{name!r} has no level {level!r}. Choose from {listing(known)}.")
            rows &= codes == known.index(level)
        values = data.observed(rows)
        counts = (~np.isnan(values)).sum(axis=0)
        deviations = values - np.nansum(values, axis=0) / np.maximum(counts, 1)
        variances = np.nansum(deviations**2, axis=0) / np.maximum(counts - 1, 1)
        return data.checked(np.sqrt(variances), self._samples)


@dataclass(frozen=True)
class Blocks(Scaling):
    """Give each block of variables a total variance of 1, so that none wins by size or units.

    `blocks` maps names to variables, and holds each variable once. To scale within the blocks
    first, give a list: ``scale=["auto", Blocks({"genes": genes, "lipids": lipids})]``.
    """

    blocks: Mapping[str, Any] = field(repr=False)
    power = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.blocks, Mapping):
            raise TypeError("Name the blocks, as in Blocks({'genes': genes, 'lipids': lipids}).")
        object.__setattr__(self, "blocks", {k: as_labels(v) for k, v in self.blocks.items()})

    def _words(self) -> str:
        return f"block scaling to equal total variance ({', '.join(map(str, self.blocks))})"

    def divisor(self, data: Centred, design: Design) -> Floats:
        """Return the root of the total variance of each variable's block."""
        divisor, times = np.zeros((2, len(data.sd)))
        for labels in self.blocks.values():
            columns = find_variables(labels, data.variables)
            divisor[columns] = np.linalg.norm(data.sd[columns])
            times[columns] += 1
        if (times != 1).any():
            raise ValueError(
                "Blocks needs each variable in exactly one block, unlike "
                f"{listing(data.variables[times != 1])}."
            )
        return np.asarray(divisor)
