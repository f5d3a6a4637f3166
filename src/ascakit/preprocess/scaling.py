"""Scalings: what each centred variable is divided by."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted, listing
from ascakit._linalg import column_squares
from ascakit._tolerances import SAME_VALUE
from ascakit._types import Bools, Floats
from ascakit.design import Design
from ascakit.preprocess.batches import column_levels
from ascakit.preprocess.step import Operation, as_labels, find_variables


@dataclass(frozen=True, eq=False)
class Centred:
    """Centred variables with zeros for missing values, and their standard deviations."""

    values: Floats
    missing_mask: Bools | None
    sd: Floats
    variables: pd.Index

    def observed(self, rows: Bools | slice) -> Floats:
        """Return some rows, with NaN for missing values."""
        values = self.values[rows]
        mask = self.missing_mask
        return values if mask is None else np.where(mask[rows], np.nan, values)

    def checked(self, divisor: Floats, where: str) -> Floats:
        """Refuse a divisor of zero in a variable that does vary."""
        if (zero := (self.sd > 0) & ~(divisor > SAME_VALUE * self.sd)).any():
            raise InputError(
                f"There is no variation to scale by in {where} for "
                f"{counted(int(zero.sum()), 'variable')} ({listing(self.variables[zero])}). "
                "Drop them, or use scale='auto'."
            )
        return divisor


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
    """Divide each variable by its standard deviation: ``"auto"``.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    See Also
    --------
    Pareto, Range, ResidualSD, ReferenceSD, Blocks
    """

    wording = "auto scaling"
    power = 1.0


@dataclass(frozen=True)
class Pareto(Scaling):
    """Divide each variable by the square root of its standard deviation: ``"pareto"``.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
    """

    wording = "pareto scaling"
    power = 0.5


@dataclass(frozen=True)
class Range(Scaling):
    """Divide each variable by its range: ``"range"``. Tests autoscale it instead.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
    """

    wording = "range scaling"

    def divisor(self, data: Centred, design: Design) -> Floats:
        """Return the ranges. A missing value is held at the mean, which lies within them."""
        return np.asarray(np.ptp(data.values, axis=0))


@dataclass(frozen=True)
class ResidualSD(Scaling):
    """Divide each variable by the full model's residual SD: ``"residual"``.

    That is ``sqrt(residual SS / residual df)``. Tests autoscale the variables instead.

    Parameters
    ----------
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

    References
    ----------
    Timmerman, Hoefsloot, Smilde & Ceulemans (2015), Metabolomics 11:1265.
    """

    wording = "scaling by the residual standard deviation"

    def divisor(self, data: Centred, design: Design) -> Floats:
        """Return the residual standard deviations."""
        if data.missing_mask is not None and data.missing_mask.any():
            names = data.variables[np.flatnonzero(data.missing_mask.any(axis=0))]
            raise InputError(
                "scale='residual' needs complete data. Use scale='auto', or drop the variables "
                f"with missing values: {listing(names)}."
            )
        basis = design.space.row_basis
        residuals = basis @ (basis.T @ data.values)
        residuals -= data.values
        squares = column_squares(residuals)
        return data.checked(np.sqrt(squares / max(design.space.residual_df, 1)), "the residuals")


@dataclass(frozen=True)
class ReferenceSD(Scaling):
    """Divide each variable by its SD in a control group or at baseline.

    Tests autoscale the variables instead.

    Parameters
    ----------
    levels : mapping
        Design columns, and the factor level that the reference samples have: ``{"time": 0}``.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.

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
        rows = np.ones(len(design.table), dtype=bool)
        for name, level in self.levels.items():
            codes, known = column_levels(design.table, name)
            if level not in known:
                raise InputError(f"{name!r} has no level {level!r}. Choose from {listing(known)}.")
            rows &= codes == known.index(level)
        values = data.observed(rows)
        counts = (~np.isnan(values)).sum(axis=0)
        deviations = values - np.nansum(values, axis=0) / np.maximum(counts, 1)
        variances = np.nansum(deviations**2, axis=0) / np.maximum(counts - 1, 1)
        return data.checked(np.sqrt(variances), self._samples)


@dataclass(frozen=True)
class Blocks(Scaling):
    """Give each set of variables a total variance of 1, so that none wins by size or units.

    The divisor is ``sqrt(Σ sd²)`` over the set. To scale within the sets first, give a list:
    ``scale=["auto", Blocks({"genes": genes, "lipids": lipids})]``.

    Parameters
    ----------
    blocks : mapping
        The name and the variables of each set. Each variable is in exactly one.
    variables : list of labels, optional
        The only columns that it applies to. The default is all.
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
        """Return the root of the total variance of each variable's set."""
        divisor, n_sets = np.zeros((2, len(data.sd)))
        for labels in self.blocks.values():
            columns = find_variables(labels, data.variables)
            divisor[columns] = np.linalg.norm(data.sd[columns])
            n_sets[columns] += 1
        if (n_sets != 1).any():
            raise InputError(
                "Blocks needs each variable in exactly one block, unlike "
                f"{listing(data.variables[n_sets != 1])}."
            )
        return np.asarray(divisor)
