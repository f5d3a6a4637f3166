"""A fitted ASCA model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError
from ascakit._linalg import column_squares, complement
from ascakit._result import noted
from ascakit._types import Floats, Ints
from ascakit.design import Design, Term
from ascakit.design.design import SS_TYPES
from ascakit.design.terms import RESIDUALS
from ascakit.design.whitened import WhitenedDesign
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.effect_model import EffectModel, row_positions
from ascakit.factorize.effects import Effect, error_terms_of
from ascakit.factorize.estimates import estimates
from ascakit.factorize.missing.observed import extra_ss
from ascakit.factorize.sca import AugmentedEffect, effect_axes
from ascakit.factorize.streamed import decompose
from ascakit.factorize.svd import Axes
from ascakit.factorize.table import Squares, anova_table, mean_squares, ss_directions
from ascakit.factorize.whitening import to_weighted_sds, whitened_data
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import Pipeline

_SMALLEST_SS = 1e-280


@dataclass(frozen=True, eq=False, repr=False)
class ASCAModel(EffectModel):
    """A data table split into effects by least squares. :func:`asca` makes one.

    It has all that an :class:`EffectModel` has, and this.

    Attributes
    ----------
    decomposition : Decomposition
        The preprocessed data, in the form that tests and component analyses work on.

    See Also
    --------
    MixedModel : The same interface, with effects from mixed models.
    """

    method: ClassVar[str] = "ASCA"

    decomposition: Decomposition

    @classmethod
    def fit(cls, responses: Responses, design: Design, pipeline: Pipeline) -> Self:
        """Fit responses that are already matched to the design. Missing values are imputed."""
        preprocessing, decomposition = decompose(responses, design, pipeline)
        if decomposition.total_ss < _SMALLEST_SS:
            raise InputError(
                "The responses do not vary: every variable is the same in all samples, or differs "
                "by less than 1e-140."
                + (f" That is after preprocessing ({pipeline})." if pipeline.steps else "")
            )
        return cls(design, responses, pipeline, preprocessing, decomposition)

    def refit(self, rows: Any, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Fit the same model, preprocessing included, to some of the samples."""
        positions = row_positions(rows, self.samples)
        design = self.design.take(positions, relabel)
        return self.fit(self.responses.take(positions), design, self.pipeline)

    @property
    def tested(self) -> Self:
        """The fit that tests of many variables use: this one, unless its scaling would bias them.

        See :attr:`ascakit.preprocess.Pipeline.for_tests`.
        """
        pipeline = self.pipeline.for_tests
        return (
            self if pipeline is self.pipeline else self.fit(self.responses, self.design, pipeline)
        )

    def whitened(self, weights: Floats | None, *, rescale: bool = True) -> "ASCAModel":
        """Return the ordinary fit of the data and design times the roots of the samples' weights.

        With `rescale`, variables that were scaled by their plain SD get their weighted one.
        """
        if weights is None:
            return self
        design, data = WhitenedDesign(self.design, weights), self.decomposition
        data = whitened_data(data, design, to_weighted_sds(data, weights) if rescale else 1.0)
        return ASCAModel(design, self.responses, self.pipeline, self.preprocessing, data)

    @property
    def n_imputed(self) -> int:
        """The number of missing values that were imputed."""
        missing_mask = self.decomposition.missing_mask
        return 0 if missing_mask is None else int(missing_mask.sum())

    @cached_property
    def squares(self) -> Squares:
        """The sums of squares and degrees of freedom behind the table."""
        return Squares.of(self.design, self.decomposition)

    def _hypothesis_ss(self, basis: Floats) -> float:
        """Return the SS of a hypothesis with these coordinates, adjusted for all the rest."""
        data = self.decomposition
        if data.missing_mask is None:
            return data.ss(basis)
        return extra_ss(data, complement(basis), basis)[0]

    def _set_squares(self, term: str, sets: Sequence[Ints]) -> Floats:
        """Return sets x 2: the term's SS and the total, in the table of each set's own columns.

        The first is NaN where missing values leave the term no df.
        """
        design, data = self.design, self.decomposition
        if data.missing_mask is not None:
            tables = (Squares.of(design, data.columns(columns)) for columns in sets)
            return np.array([[t.ss[term] if t.df[term] else np.nan, t.total_ss] for t in tables])
        total = column_squares(data.coordinates) + data.residual_column_squares
        by_variable = np.column_stack([data.variable_ss(ss_directions(design, term)), total])
        return np.array([by_variable[columns].sum(axis=0) for columns in sets])

    @property
    def ss(self) -> dict[str, float]:
        """The sum of squares of each term and of the residuals."""
        return self.squares.ss

    @cached_property
    def table(self) -> pd.DataFrame:
        """The ANOVA table: ``ss``, ``percent``, ``df``, ``ms``, ``f`` and ``error_term``."""
        return anova_table(self.design, self.squares)

    @property
    def error_df(self) -> pd.Series:
        """The degrees of freedom of each term's error; Satterthwaite's for a combination."""
        df: Any = self.squares.df
        ms = mean_squares(self.design, self.ss, df)
        errors = self.design.error_terms.items()
        return pd.Series({name: float(e.df(ms, df)) if e else 0.0 for name, e in errors})

    def _data(self, coordinates: Floats, *, residuals: bool) -> pd.DataFrame:
        """Expand a fit, in place: the table may fill much of the memory."""
        self.decomposition.check_loadable()
        values = self.decomposition.rows(coordinates)
        if residuals:
            values += self.decomposition.residuals
        values += self.preprocessing.offset
        return self._frame(values)

    def effect(self, term: str) -> pd.DataFrame:
        """Return an effect matrix, or a sum of them, as samples x variables."""
        terms = self.design.resolve(term)
        self.decomposition.check_loadable()
        return self._frame(Effect.of(self.design, self.decomposition, terms).matrix())

    @property
    def preprocessed(self) -> pd.DataFrame:
        """The data that were split, samples x variables."""
        return self._data(self.decomposition.coordinates, residuals=True)

    def without(self, term: str) -> pd.DataFrame:
        """Return the preprocessed data less an effect or a sum of effects, such as a batch's."""
        terms, data = self.design.resolve(term), self.decomposition
        remaining = data.coordinates
        if effects := [name for name in terms if name != RESIDUALS]:
            effect = self.design.effect_map(effects)
            remaining = remaining - effect.span @ (effect.estimator @ remaining)
        return self._data(remaining, residuals=RESIDUALS not in terms)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The full model's coefficients: a row for each column of :meth:`Design.matrix`."""
        functions, names = self.design.coefficient_map()
        coefficients, note = estimates(self.design, self.decomposition, functions)
        coefficients[0] += self.preprocessing.offset
        return noted(self._frame(coefficients, names), note)

    def _means(self, term: Term) -> tuple[Floats, pd.Index, str]:
        functions, levels = self.design.mean_map(term.factors)
        means, note = estimates(self.design, self.decomposition, functions, term.name)
        return means, levels, note

    def scores_and_loadings(self, terms: tuple[str, ...], count: int) -> tuple[Floats, Floats]:
        """Return these two arrays of :meth:`sca` for terms of the design, and skip the rest."""
        axes = self._axes(terms, count)
        effect = Effect.of(self.design, self.decomposition.compact, terms)
        return effect.times(axes.loadings if axes.compact is None else axes.compact), axes.loadings

    def _loading_core(self, terms: tuple[str, ...]) -> Floats | None:
        """Return the matrix whose axes are the loadings, if it is not the effect itself."""
        return None

    def _axes(self, terms: tuple[str, ...], n_components: int | None) -> Axes:
        core = self._loading_core(terms)
        return effect_axes(self.design, self.decomposition, terms, n_components, core)

    def _loadings(self, terms: tuple[str, ...], n_components: int | None) -> Floats:
        return self._axes(terms, n_components).loadings

    def _augmented(self, terms: tuple[str, ...], n_components: int | None) -> AugmentedEffect:
        return AugmentedEffect.of(
            self.design, self.decomposition, terms, self._axes(terms, n_components)
        )

    def _augmented_row(self, terms: tuple[str, ...], row: int) -> Floats:
        whole = *terms, *error_terms_of(self.design, terms)
        return Effect.of(self.design, self.decomposition, whole).row(row)

    def _intercept(self, terms: tuple[str, ...]) -> Floats | float:
        # Type II fits each term its own intercept; the order of writing must not choose among them.
        effects = [name for name in self.design.terms if name in terms]
        return (
            self.design.effect_map(effects).origin @ self.decomposition.coordinates
            if effects
            else 0
        )

    @property
    def least_squares(self) -> Self:
        """The model itself."""
        return self

    @property
    def _untestable(self) -> dict[str, str]:
        without_df = [
            n for n in self.design.terms if self.responses.incomplete and not self.squares.df[n]
        ]
        reason = (
            "Missing values leave {!r} no degrees of freedom in any variable, so it has no test."
        )
        return super()._untestable | {name: reason.format(name) for name in without_df}

    @property
    def _how_fitted(self) -> tuple[str, list[str]]:
        balance = "balanced" if self.design.balanced else "unbalanced"
        return (
            f"{balance}; {SS_TYPES[self.design.ss_type]} sums of squares",
            self.decomposition.notes,
        )
