"""The loadings of an RM-ASCA+ refit with one random intercept, without a model built for it.

Most of a small refit's time goes into reading its design anew. If no coding depends on the sample,
a draw's fixed columns are rows of the model's, and the same solver can be called directly.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from ascakit._groups import combine, indicator
from ascakit._linalg import column_squares
from ascakit._tolerances import ZERO_SS_AFTER_STEPS
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.factorize.effect_model import EffectModel
from ascakit.factorize.mixed.fitted import MixedModel
from ascakit.factorize.mixed.layout import LARGEST_RATIO, Term
from ascakit.factorize.mixed.spectral import MOST_LEVELS, Spectral
from ascakit.factorize.svd import principal_axes

# A draw with a smaller eigenvalue, or share of a sum of squares, is left to the whole refit.
_CLEARLY_POSITIVE = 1e-8


@dataclass(frozen=True, eq=False)
class _DrawnDesign:
    """Stands for ``whole.take(rows, relabel)``, of which preprocessing seldom needs more."""

    whole: Design
    whole_table: pd.DataFrame
    rows: Ints
    relabel: Mapping[str, Ints]

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.whole_table.take(self.rows)

    @cached_property
    def _taken(self) -> Design:
        return self.whole.take(self.rows, self.relabel)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._taken, name)


def _ranks(basis: Floats, level: Ints) -> list[int]:
    """Return the rank of some columns, and that of their deviations from the levels' means."""
    gram, sums = basis.T @ basis, basis.T @ indicator(level)
    within = gram - sums / np.bincount(level) @ sums.T
    return [*(np.linalg.eigvalsh([gram, within]) > _CLEARLY_POSITIVE).sum(axis=1)]


@dataclass(frozen=True, eq=False)
class InterceptRefits:
    """Refits a mixed model of each variable whose one random effect is an intercept.

    Attributes
    ----------
    positions : ndarray
        The effect's columns among the fixed ones.
    factors : dict
        The codes of the factors that make the random term's levels.
    basis : ndarray
        An orthonormal basis of the fixed terms, with those that the model holds at zero.
    ranks : list of int
        Its `_ranks`. A draw that keeps them confounds no terms that the model's design does not.
    """

    model: MixedModel
    table: pd.DataFrame
    positions: Ints
    factors: dict[str, Ints]
    basis: Floats
    ranks: list[int]

    @classmethod
    def of(cls, model: EffectModel, terms: tuple[str, ...], basis: Floats) -> Self | None:
        """Prepare for an effect, or give None if the model is of another kind."""
        if not isinstance(model, MixedModel) or model.axes is not None:
            return None
        layout, design = model.layout, model.design
        if len(layout.random) != 1 or layout.slopes or not layout.has_fixed_coding(terms):
            return None
        ((name, random),) = layout.random.items()
        plain = not design.terms[name].covariates and random.codes.max() < MOST_LEVELS
        if not plain or model.responses.incomplete or not model.parts.fit.fitted.all():
            return None
        factors = {factor: design.variables[factor].codes for factor in design.terms[name].factors}
        ranks = _ranks(basis, random.codes)
        return cls(model, design.table, layout.positions(terms), factors, basis, ranks)

    def loadings(self, rows: Ints, relabel: Mapping[str, Ints], count: int) -> Floats | None:
        """Return a refit's loadings, up to signs; None unless all of it can be fitted."""
        model, parts = self.model, self.model.parts
        codes = (relabel.get(name, codes[rows]) for name, codes in self.factors.items())
        level = combine(codes, len(rows))
        n_levels = int(level.max()) + 1
        between_df = n_levels - self.ranks[0] + self.ranks[1]
        within_df = len(rows) - n_levels - self.ranks[1]
        if min(between_df, within_df) < 1 or _ranks(self.basis[rows], level) != self.ranks:
            return None
        design = cast("Design", _DrawnDesign(model.design, self.table, rows, relabel))
        values = model.pipeline.fit(model.responses.take(rows), design)[1]
        X = model.layout.matrix[rows]
        basis, triangle = np.linalg.qr(X)
        start, total_ss = basis.T @ values, column_squares(values)
        values -= basis @ start
        if not ((ss := column_squares(values)) > _CLEARLY_POSITIVE * total_ss).all():
            return None
        values /= (size := np.sqrt(ss))
        unit = np.full((1, 1), np.sqrt(n_levels / len(rows)))
        term = Term(level, unit.repeat(len(rows), axis=0), unit, n_levels)
        solution = Spectral(basis, term).solve(values.T, reml=parts.reml)
        if not (solution.converged.all() and solution.covariances[0].max() < LARGEST_RATIO / 2):
            return None
        columns = X[:, self.positions]
        to_core = np.linalg.qr(columns - parts.centred * columns.mean(axis=0), mode="r")
        core = (
            to_core
            @ np.linalg.inv(triangle)[self.positions]
            @ (start + solution.coefficients.T * size)
        )
        loadings = principal_axes(core, count, ZERO_SS_AFTER_STEPS * total_ss.sum() * len(core))[1]
        return loadings if loadings.shape[1] == count else None
