"""A fitted ASCA model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import counted
from ascakit._result import Result, Section, noted
from ascakit._types import Floats, Ints
from ascakit.design import Design
from ascakit.design.containers import has_row_labels, native
from ascakit.design.design import SS_TYPES
from ascakit.design.stored import check_loadable
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.components import component_names
from ascakit.factorize.decomposition import Decomposition
from ascakit.factorize.effects import Effect
from ascakit.factorize.estimates import estimates
from ascakit.factorize.sca import SCA, effect_axes, sca
from ascakit.factorize.streamed import Streamed, decompose
from ascakit.factorize.svd import Axes
from ascakit.factorize.table import Squares, anova_table, mean_squares
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.new_samples import new_samples
from ascakit.preprocess.pipeline import FittedPipeline, Pipeline

_SMALLEST_SS = 1e-280


def row_positions(rows: Any, samples: pd.Index) -> Ints:
    """Read positions, a slice or a mask as positions."""
    every, rows = np.arange(len(samples)), native(rows) if has_row_labels(rows) else rows
    if isinstance(rows, pd.Series) and rows.dtype.kind == "b" and not rows.index.equals(samples):
        if not (rows.index.is_unique and samples.isin(rows.index).all()):
            raise ValueError(
                "The mask's index does not match the samples' labels. To match by position, "
                "pass mask.to_numpy()."
            )
        rows = rows.loc[samples]
    try:
        positions: Ints = every[rows if isinstance(rows, slice) else np.asarray(rows)]
    except IndexError:
        positions = every[:0]
    if positions.ndim != 1 or len(positions) < 2:
        raise ValueError(
            f"rows must choose two samples or more, as positions below {len(samples)} or as a "
            "mask of that length. For labels, pass model.samples.isin(labels)."
        )
    return positions


@dataclass(frozen=True, eq=False, repr=False)
class ASCAModel(Result):
    """A data table split into the effects of a design. :func:`asca` makes one.

    Effects, residuals, coefficients and means are in the units of the preprocessed data.

    Attributes
    ----------
    design : Design
        The design, with its rows in the order of the responses.
    responses : Responses
        The data as they were given.
    pipeline : Pipeline
        The preprocessing that was asked for.
    preprocessing : FittedPipeline
        What it learned from these samples.
    decomposition : Decomposition
        The preprocessed data, in the form that tests and component analyses work on.
    """

    design: Design
    responses: Responses
    pipeline: Pipeline
    preprocessing: FittedPipeline
    decomposition: Decomposition

    @classmethod
    def fit(cls, responses: Responses, design: Design, pipeline: Pipeline) -> Self:
        """Fit responses that have been taken in already. Missing values are filled."""
        preprocessing, decomposition = decompose(responses, design, pipeline)
        if responses.incomplete:
            # The filled table has a mean of its own, and the first coordinate is the constant.
            constant = decomposition.coordinates[0]
            preprocessing = preprocessing.moved(constant * design.space.basis[0, 0])
            constant[:] = 0
        if decomposition.total_ss < _SMALLEST_SS:
            raise ValueError(
                "The responses do not vary: every variable is the same in all samples, or differs "
                "by less than 1e-140."
                + (f" That is after preprocessing ({pipeline})." if pipeline.steps else "")
            )
        if not isinstance(decomposition, Streamed):
            decomposition.coordinates.flags.writeable = False
            decomposition.residuals.flags.writeable = False
        return cls(design, responses, pipeline, preprocessing, decomposition)

    def refit(self, rows: Any, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Fit the same model, preprocessing included, to some of the samples.

        Parameters
        ----------
        rows : array of int or of bool
            Positions, which may repeat, or a mask. A mask that is a Series is matched by label.
        relabel : mapping, optional
            New level numbers for factors; see :meth:`Design.take`.
        """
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

    @property
    def samples(self) -> pd.Index:
        """The labels of the rows."""
        return self.responses.samples

    @property
    def variables(self) -> pd.Index:
        """The labels of the columns."""
        return self.responses.variables

    @property
    def n_imputed(self) -> int:
        """The number of missing values that were filled."""
        gaps = self.decomposition.gaps
        return 0 if gaps is None else int(gaps.sum())

    @cached_property
    def squares(self) -> Squares:
        """The sums of squares and degrees of freedom behind the table."""
        return Squares.of(self.design, self.decomposition)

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

    def _frame(self, values: Floats, index: Any = None) -> pd.DataFrame:
        rows = self.samples if index is None else index
        return pd.DataFrame(values, rows, self.variables, copy=False)

    def _check_expandable(self) -> None:
        if isinstance(self.decomposition, Streamed):
            check_loadable(self.decomposition.shape)

    def _data(self, coordinates: Floats, *, residuals: bool) -> pd.DataFrame:
        """Expand a fit, in place: the table may fill much of the memory."""
        self._check_expandable()
        values = self.decomposition.rows(coordinates)
        if residuals:
            values += self.decomposition.residuals
        values += self.preprocessing.offset
        return self._frame(values)

    def effect(self, term: str) -> pd.DataFrame:
        """Return an effect matrix, samples x variables.

        ``"B:A"`` finds ``A:B``, and ``"A + A:B"`` adds two effects.
        """
        terms = self.design.resolve(term)
        self._check_expandable()
        return self._frame(Effect.of(self.design, self.decomposition, terms).matrix())

    @property
    def residuals(self) -> pd.DataFrame:
        """What the full model leaves, samples x variables."""
        return self.effect(RESIDUALS)

    @property
    def preprocessed(self) -> pd.DataFrame:
        """The data that were split, samples x variables."""
        return self._data(self.decomposition.coordinates, residuals=True)

    @property
    def fitted(self) -> pd.DataFrame:
        """The full model's fitted values, samples x variables."""
        return self._data(self.decomposition.coordinates, residuals=False)

    def without(self, term: str) -> pd.DataFrame:
        """Return the preprocessed data less an effect or a sum of effects, such as a batch's."""
        terms, data = self.design.resolve(term), self.decomposition
        kept = data.coordinates
        if effects := [name for name in terms if name != RESIDUALS]:
            effect = self.design.effect_map(effects)
            kept = kept - effect.span @ (effect.estimator @ kept)
        return self._data(kept, residuals=RESIDUALS not in terms)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The full model's coefficients: a row for each column of :meth:`Design.matrix`."""
        functions, names = self.design.coefficient_map()
        coefficients, note = estimates(self.design, self.decomposition, functions)
        coefficients[0] += self.preprocessing.offset
        return noted(self._frame(coefficients, names), note)

    def marginal_means(self, term: str) -> pd.DataFrame:
        """Return the full model's mean for each level of a term, levels x variables.

        The levels of other factors count equally, and covariates are held at their means. Under
        weighted coding, a mean is the grand mean plus the weighted effects. A mean that is not
        estimable, as over an empty cell, is NaN, and the printed table says why.
        """
        found = self.design.term(term)
        if found.covariates:
            raise ValueError(f"{found.name!r} has a covariate, so it has slopes and not means.")
        functions, levels = self.design.mean_map(found.factors)
        means, note = estimates(self.design, self.decomposition, functions, found.name)
        return noted(self._frame(means + self.preprocessing.offset, levels), note)

    def sca(self, term: str, n_components: int | None = None) -> SCA:
        """Return the principal components of an effect, which is not centred again.

        Parameters
        ----------
        term : str
            A term, a sum of terms, or ``"Residuals"``.
        n_components : int, optional
            The default is all that the effect has, or two for the residuals.

        Examples
        --------
        >>> import ascakit as ak
        >>> data = ak.datasets.load_nutrimouse()
        >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
        >>> model.sca("diet").loadings.shape
        (141, 4)
        """
        labels, terms = (self.samples, self.variables), self.design.resolve(term)
        return sca(self.design, self.decomposition, labels, terms, self._axes(terms, n_components))

    def scores_and_loadings(self, terms: tuple[str, ...], count: int) -> tuple[Floats, Floats]:
        """Return these two arrays of :meth:`sca` for terms of the design, and skip the rest."""
        axes, effect = (
            self._axes(terms, count),
            Effect.of(self.design, self.decomposition.compact, terms),
        )
        return effect.times(axes.loadings if axes.compact is None else axes.compact), axes.loadings

    def _loading_core(self, terms: tuple[str, ...]) -> Floats | None:
        """Return the matrix whose axes are the loadings, if it is not the effect itself."""
        return None

    def _axes(self, terms: tuple[str, ...], n_components: int | None) -> Axes:
        core = self._loading_core(terms)
        return effect_axes(self.design, self.decomposition, terms, n_components, core)

    def transform(
        self, new_responses: Any, term: str, n_components: int | None = None, *, design: Any = None
    ) -> pd.DataFrame:
        """Project new samples on the loadings of an effect.

        They are preprocessed as the training samples were, and taken as deviations from the
        model's intercept. Their levels are unknown, so other terms' effects stay in them.
        `design` holds their design rows, which only centring within a factor's levels needs.
        """
        terms, data = self.design.resolve(term), self.decomposition
        loadings = self._axes(terms, n_components).loadings
        values, samples, _ = new_samples(new_responses, design, self.variables, self.preprocessing)
        # Type II fits each term its own intercept; the order of writing must not choose among them.
        if effects := [name for name in self.design.terms if name in terms]:
            values -= self.design.effect_map(effects).origin @ data.coordinates
        components = component_names(loadings.shape[1])
        return pd.DataFrame(values @ loadings, samples, components)

    @property
    def description(self) -> list[str]:
        """Sentences that say what was fitted, and how each column was read."""
        design = self.design
        return [
            f"{counted(len(design), 'sample')} x {counted(len(self.variables), 'variable')}, "
            f"{self.pipeline}; {'balanced' if design.balanced else 'unbalanced'}; "
            f"{SS_TYPES[design.ss_type]} sums of squares.",
            design.reading,
            *self.responses.notes,
            *self.decomposition.notes,
            *design.notes,
            *[f"Some means are not estimable: {design.not_estimable}"] * bool(design.not_estimable),
        ]

    def _sections(self) -> Iterator[Section]:
        yield f"ASCA: {self.design.formula}"
        yield from self.description
        yield self.table
