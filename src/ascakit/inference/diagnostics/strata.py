"""The residuals in each error stratum of a model: samples, subjects, whole plots."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ascakit._groups import constant_within, first_rows
from ascakit._linalg import (
    column_squares,
    orthonormal,
    row_products,
    row_squares,
    squared_norm,
    symmetric_eigen,
    without,
)
from ascakit._structured import Matrix, low_rank_product
from ascakit._tolerances import ZERO_SS_AFTER_STEPS
from ascakit._types import Bools, Floats, Ints
from ascakit.design.terms import RESIDUALS
from ascakit.factorize import ASCAModel
from ascakit.factorize.decomposition import Decomposition, InMemory
from ascakit.factorize.svd import signs

LEAST_DF = 4
NEAR_ZERO = 1e-8
_MOST_VARIABLES = 300
_NULL_DRAWS, _MOST_SIMULATED_ROWS = 1999, 600


@dataclass(frozen=True, eq=False)
class Stratum:
    """Residuals that are exchangeable by rotation if the model's assumptions hold.

    Attributes
    ----------
    name : str
        ``"Residuals"``, or the random term whose levels are the units.
    labels : Index
        The name of each unit.
    of_sample : ndarray
        The unit of each sample.
    units : ndarray
        The units that the matrices have a row for.
    basis : ndarray
        The orthonormal basis of the model that was taken out.
    values : ndarray
        The residuals, rotated so that they need no more columns than rows.
    columns : ndarray
        The residuals of a few hundred variables, evenly spaced.
    observed : ndarray
        Marks the entries of `columns` that were measured.
    """

    name: str
    labels: pd.Index
    of_sample: Ints
    units: Ints
    basis: Matrix
    values: Floats
    columns: Floats
    observed: Bools

    @property
    def df(self) -> int:
        """The degrees of freedom."""
        return int(self.basis.shape[0] - self.basis.shape[1])

    @property
    def noun(self) -> str:
        """What the units are, in the plural."""
        return "samples" if self.name == RESIDUALS else f"levels of {self.name}"

    @cached_property
    def one_minus_h(self) -> Floats:
        """One minus each unit's leverage h: the share of its error variance in its residual."""
        return np.maximum(1 - row_squares(self.basis), 0)

    @cached_property
    def has_residual(self) -> Bools:
        """Marks the units that have a residual: one that is alone in its cell has none."""
        return self.one_minus_h > NEAR_ZERO

    @cached_property
    def shares(self) -> Floats:
        """Each unit's ``|e|² / (1 - h)``, as a share of the residual sum of squares."""
        squares = row_squares(self.values)
        divisors = np.where(self.has_residual, self.one_minus_h, np.inf)
        return squares / divisors / float(squares.sum())

    @cached_property
    def _eigen(self) -> tuple[Floats, Floats]:
        values, vectors = symmetric_eigen(row_products(self.values.T))
        return np.maximum(values[::-1][: self.df], 0), vectors[:, ::-1]

    @property
    def spectrum(self) -> Floats:
        """The share of each principal component."""
        return self._eigen[0] / float(self._eigen[0].sum())

    def scores(self, count: int) -> Floats:
        """Return the scores of the leading components, without those that are only rounding."""
        vectors = self._eigen[1][:, : min(count, int((self.spectrum > NEAR_ZERO).sum()))]
        scores = self.values @ vectors
        return np.asarray(scores * signs(scores))

    def studentized(self, columns: Floats) -> Floats:
        """Return the internally studentized residuals, ``e / (s sqrt(1 - h))``, where h < 1."""
        scaled = columns[self.has_residual] / np.sqrt(self.one_minus_h[self.has_residual])[:, None]
        squares = column_squares(columns)
        return np.asarray(scaled / np.sqrt(np.where(squares > 0, squares, np.inf) / self.df))

    @cached_property
    def null_residuals(self) -> Floats | None:
        """Residuals of simulated normal errors, from a fixed seed; None for many rows."""
        if len(self.basis) > _MOST_SIMULATED_ROWS:
            return None
        draws = np.random.default_rng(0).standard_normal((len(self.basis), _NULL_DRAWS))
        return without(self.basis, draws)

    def per_unit(self, values: Floats | Ints) -> Floats | None:
        """Return each unit's value of a column, or None if it varies within a unit."""
        if not constant_within(pd.factorize(values)[0], self.of_sample):
            return None
        return np.asarray(values[first_rows(self.of_sample)][self.units], dtype=float)

    def groups(self, codes: Ints) -> Ints | None:
        """Return each unit's code, or None if the codes vary within a unit."""
        of_units = self.per_unit(codes)
        return None if of_units is None else of_units.astype(np.intp)

    def means(self, values: Floats) -> Floats:
        """Return each unit's mean of a column."""
        means = np.bincount(self.of_sample, values) / np.bincount(self.of_sample)
        return np.asarray(means[self.units])

    def dropping(self, row: int) -> Self:
        """Fit again without one row, which must have a residual."""
        dropped, root = self.basis[[row]], float(np.sqrt(self.one_minus_h[row]))
        basis = self.basis[np.delete(np.arange(len(self.basis)), row)]
        # Stretching the one direction that the row has shortened makes the rest orthonormal.
        basis = basis + low_rank_product(basis @ dropped.T / (root + root**2), dropped)
        return replace(
            self,
            units=np.delete(self.units, row),
            basis=basis,
            values=_adjusted(basis, np.delete(self.values, row, axis=0), squared_norm(self.values)),
            columns=_adjusted(
                basis, np.delete(self.columns, row, axis=0), column_squares(self.columns)
            ),
            observed=np.delete(self.observed, row, axis=0),
        )

    @property
    def checkable(self) -> bool:
        """Whether enough is left to say anything about."""
        return self.df >= LEAST_DF and bool(self.values.any())


def _adjusted(basis: Matrix, columns: Floats, totals: Floats | float) -> Floats:
    """Take a model out, and clear the columns of which only rounding remains."""
    residuals = without(basis, columns)
    residuals[:, column_squares(residuals) <= ZERO_SS_AFTER_STEPS * totals] = 0
    return residuals


def _imputed_residuals(data: Decomposition) -> Floats:
    """Return the residuals, with normal draws in the directions that missing values have emptied.

    Zeros at the missing values would pass for a sharp peak, and for samples of small variance.
    """
    if data.missing_mask is None:
        return data.residuals
    draws = np.random.default_rng(0).standard_normal(data.residuals.shape)
    lost_part = InMemory.of(draws.copy(), data.space).residuals
    lost_part -= InMemory.of(draws, data.space, data.missing_mask).residuals
    return np.asarray(data.residuals + lost_part * np.sqrt(data.residual_variances))


def _narrow(residuals: Floats) -> Floats:
    """Return a matrix with the same inner products of rows, and no more columns than rows."""
    if residuals.shape[1] <= len(residuals):
        return residuals
    values, vectors = symmetric_eigen(row_products(residuals))
    real = values > values[-1] * len(values) * np.finfo(float).eps
    return np.asarray(vectors[:, real] * np.sqrt(values[real]))


def _unit_residuals(model: ASCAModel, name: str) -> tuple[Ints, Floats, Floats]:
    """Fit the units' means by weighted least squares, as a mean of few samples varies more."""
    data, units = model.decomposition, model.design.units(name)
    assert units.means is not None
    means, basis = units.means @ data.coordinates, units.space.row_basis
    within = row_squares(units.means) * float(data.residual_variances.sum())
    excess = squared_norm(without(basis, means)) - within @ (1 - row_squares(basis))
    variances = within + max(float(excess), 0) / max(units.space.residual_df, 1)
    weights = (variances / variances.max()) ** -0.5 if variances.all() else np.ones(len(means))
    basis = orthonormal(basis * weights[:, None])
    return units.of_sample, basis, without(basis, means * weights[:, None])


def strata(model: ASCAModel) -> Iterator[Stratum]:
    """Yield the samples' residuals, then those of each random term that others are tested on."""
    design, data = model.design, model.decomposition
    totals = column_squares(data.coordinates) + column_squares(data.residuals)
    errors = (name for error in design.error_terms.values() for name in error.units)
    for name in dict.fromkeys([RESIDUALS, *errors]):
        if name == RESIDUALS:
            of_sample, labels = np.arange(len(design)), model.samples
            basis, residuals = design.space.row_basis, _imputed_residuals(data)
        else:
            of_sample, basis, residuals = _unit_residuals(model, name)
            labels = pd.Index(design.unit_labels([name]))[first_rows(of_sample)]
        varying = np.flatnonzero(column_squares(residuals) > ZERO_SS_AFTER_STEPS * totals)
        values = _narrow(residuals) if len(varying) else residuals[:, :0]
        subset = varying[:: max(-(-len(varying) // _MOST_VARIABLES), 1)]
        observed = np.ones((len(basis), len(subset)), dtype=bool)
        if name == RESIDUALS and data.missing_mask is not None:
            observed = ~data.missing_mask[:, subset]
        units = np.arange(len(basis))
        yield Stratum(name, labels, of_sample, units, basis, values, residuals[:, subset], observed)
