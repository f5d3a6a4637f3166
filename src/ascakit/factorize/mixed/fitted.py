"""A table of responses with a mixed model fitted to it: what RM-ASCA+ and LiMM-PCA share."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted, listing
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Term
from ascakit.design.mixed import MixedLayout
from ascakit.design.slopes import split_slopes
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.components import component_names
from ascakit.factorize.effect_model import EffectModel, row_positions
from ascakit.factorize.effects import Effect
from ascakit.factorize.mixed.effects import MixedEffects, engine
from ascakit.factorize.mixed.model import MixedFit
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.sca import AugmentedEffect, origin_of
from ascakit.factorize.svd import Axes, signs
from ascakit.preprocess.intake import Responses, read_tables
from ascakit.preprocess.pipeline import Pipeline


def read_mixed_tables(
    responses: Any, formula: str, design: Any, pipeline: Pipeline, **options: Any
) -> tuple[Responses, MixedLayout]:
    """Match responses to their design. `options` are keywords of :class:`ascakit.Design`."""
    if pipeline.centrings:
        raise InputError(
            "Centring within levels would distort the variance components. Leave out "
            f"WithinLevels, and add {pipeline.centrings[0].factor!r} to the formula."
        )
    plain, slopes = split_slopes(formula)
    try:
        data, parsed_design = read_tables(responses, plain, design, **options)
    except ValueError as error:  # its advice may quote the formula, which must keep its slopes
        error.args = (str(error).replace(plain.strip(), formula.strip()),)
        raise
    data.refuse_empty_variables()
    return data, MixedLayout.of(formula, parsed_design, options, slopes)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixedModel(EffectModel):
    """One linear mixed model for each variable, or for each principal component of the data.

    It has all that an :class:`EffectModel` has, and this.

    Attributes
    ----------
    parts : MixedEffects
        The modelled columns and their estimates, as arrays.
    axes : ndarray or None
        Variables x scores, if the modelled columns are principal component scores.

    See Also
    --------
    ascakit.rm_asca, ascakit.limm_pca : These make one.
    """

    parts: MixedEffects
    axes: Floats | None = None

    @abstractmethod
    def _fitted_to(self, responses: Responses, layout: MixedLayout) -> Self:
        """Fit other samples with the same options."""

    @abstractmethod
    def _error_matrix(self, terms: tuple[str, ...], errors: tuple[str, ...]) -> Floats:
        """Return the error that augments an effect, in the modelled columns."""

    def refit(self, rows: Any, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Fit the same model, preprocessing included, to some of the samples.

        The arguments are those of :meth:`EffectModel.refit`. It is an error if a variable that this
        model has fitted cannot be fitted again.
        """
        return self._refitted(row_positions(rows, self.samples), relabel, most_lost=0)

    def _resampled(self, rows: Ints, relabel: Mapping[str, Ints] | None = None) -> Self:
        # A lost variable's loadings are zero, which only widens its intervals.
        return self._refitted(rows, relabel, most_lost=int(self.parts.fit.fitted.sum() - 1) // 2)

    def _refitted(self, rows: Ints, relabel: Mapping[str, Ints] | None, most_lost: int) -> Self:
        model = self._fitted_to(self.responses.take(rows), self.layout.take(rows, relabel))
        if (lost := model.parts.failed & ~self.parts.failed).sum() > most_lost:
            raise InputError(
                f"These samples are too few to fit {listing(self._columns[lost])}. Drop variables "
                "that are nearly constant or mostly missing."
            )
        return replace(model, parts=replace(model.parts, left_out=self.parts.failed))

    @property
    def layout(self) -> MixedLayout:
        """The fixed and random columns."""
        return self.parts.layout

    @property
    def formula(self) -> str:
        """The formula that was fitted, with its random slopes."""
        return self.layout.formula

    @property
    def _columns(self) -> pd.Index:
        return self.variables if self.axes is None else component_names(self.axes.shape[1])

    def _by_column(self, values: Iterable[Floats], index: Any) -> pd.DataFrame:
        """Label estimates. Those of a constant column are zero, and of an unfitted one NaN."""
        estimates = np.where(self.parts.failed, np.nan, np.nan_to_num(np.vstack(list(values))))
        return pd.DataFrame(estimates, index, self._columns)

    def _by_variable(self, values: Floats, index: Any) -> pd.DataFrame:
        if self.axes is None:
            return self._by_column([values], index)
        return self._frame(self._to_variables(values), index)

    @property
    def unfitted(self) -> pd.Series:
        """Why each variable or score that has no fit has none. Components leave these out."""
        fit, failed = self.parts.fit, self.parts.failed
        reasons = np.where(fit.unconverged, "no convergence", "too few values, or no residual")
        return pd.Series(reasons[failed], self._columns[failed], name="reason")

    @property
    def variance_components(self) -> pd.DataFrame:
        """Variances: random terms and ``Residuals`` x variables or scores.

        The slope of ``(time|subject)`` is the row ``subject:time``.
        """
        fit, random = self.parts.fit, self.layout.random.values()
        names = [name for term in random for name in term.names]
        return self._by_column([*fit.variances, fit.residual_variance], [*names, RESIDUALS])

    @property
    def random_correlations(self) -> pd.DataFrame:
        """The correlation of random effects that share a bracket; NaN where a variance is zero."""
        terms = zip(self.layout.random.values(), self.parts.fit.correlations, strict=True)
        rows = {
            f"{term.names[i]}, {term.names[j]}": matrix[i, j]
            for term, matrix in terms
            for i, j in zip(*np.triu_indices(len(matrix), 1), strict=True)
            if term.groups[i] == term.groups[j]
        }
        columns = self._columns
        return pd.DataFrame(np.reshape([*rows.values()], (-1, len(columns))), [*rows], columns)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The fixed effects: coding columns x variables or scores."""
        coefficients = self.parts.coefficients.copy()
        if self.axes is None:
            coefficients[0] += self.preprocessing.offset
        return self._by_column([coefficients], self.layout.column_names)

    @property
    def standard_errors(self) -> pd.DataFrame:
        """The coefficients' standard errors, with the variances taken as known."""
        covariance = np.asarray(self.detailed_fit(slice(None)).coefficient_covariance)
        return self._by_column([np.sqrt(np.diagonal(covariance).T)], self.layout.column_names)

    def detailed_fit(self, columns: slice | Ints | Bools) -> MixedFit:
        """Fit some modelled columns again, with the covariance of their coefficients."""
        parts = self.parts
        return engine(self.layout).fit(parts.values[:, columns], reml=parts.reml, covariance=True)

    @property
    def log_likelihood(self) -> pd.Series:
        """The log-likelihood of each variable or score; restricted if the fit is by REML."""
        return pd.Series(self.parts.fit.log_likelihood.copy(), self._columns, name="log_likelihood")

    @property
    def effective_dimensions(self) -> pd.DataFrame:
        """Terms and ``Residuals`` x variables or scores.

        A fixed term has its degrees of freedom, and a random term its share of the trace of the
        hat matrix, which shrinks with its variance.
        """
        dimensions = self.parts.dimensions
        return self._by_column(dimensions.values(), list(dimensions))

    def effect(self, term: str) -> pd.DataFrame:
        """Return an effect matrix, samples x variables.

        It is the coding times the coefficients for a fixed term, and the predicted effects
        (BLUPs), slopes included, for a random one. ``"A + A:B"`` adds two effects.
        """
        return self._by_variable(self.parts.matrix(self.design.resolve(term)), self.samples)

    @property
    def preprocessed(self) -> pd.DataFrame:
        """The data that were split, samples x variables. Missing values hold the model's fit."""
        values = self.preprocessing.apply(self.responses) + self.preprocessing.offset
        data = self._frame(values)
        return data.mask(np.isnan(values), self.fitted) if self.responses.incomplete else data

    @property
    def fitted(self) -> pd.DataFrame:
        """The fixed effects plus the predicted random effects, samples x variables."""
        parts = self.parts
        values = parts.coefficients[0] + parts.matrix(tuple(self.design.terms))
        return self._by_variable(values, self.samples) + self.preprocessing.offset

    @property
    def variance_shares(self) -> pd.DataFrame:
        """Terms and ``Residuals`` x variables or scores: the percent of the variance of them all.

        A fixed term has the variance of its effect, and a random term its variance component,
        averaged over the samples if it has slopes.
        """
        by_term, order = self.parts.term_variances(), [*self.design.terms, RESIDUALS]
        variances = self._by_column((by_term[name] for name in order), order)
        return 100 * variances / float(variances.sum().sum())

    @property
    def table(self) -> pd.DataFrame:
        """Each term's ``kind``, ``percent`` of the variance, and mean ``effective_dimension``."""
        fixed, percent = self.layout.fixed, self.variance_shares.sum(axis=1)
        kinds = ["fixed" if name in fixed else "random" for name in percent.index]
        dimensions = self.effective_dimensions.mean(axis=1)
        return pd.DataFrame({"kind": kinds, "percent": percent, "effective_dimension": dimensions})

    def _means(self, term: Term) -> tuple[Floats, pd.Index, str]:
        if term.random:
            raise InputError(f"{term.name!r} is random, so it has no means. Name a fixed factor.")
        functions, levels = self.layout.mean_map(term.factors)
        means = self._by_variable(functions.estimator @ self.parts.coefficients, levels).to_numpy()
        inestimable = ~functions.estimable
        return (
            np.where(inestimable[:, None], np.nan, means),
            levels,
            functions.note(inestimable, inestimable),
        )

    def _axes(self, terms: tuple[str, ...], n_components: int | None) -> Axes:
        """Return an effect's axes on the variables, and as `compact` on the modelled columns."""
        axes = self.parts.axes(terms, n_components)
        loadings = axes.loadings if self.axes is None else self.axes @ axes.loadings
        sign = signs(loadings)
        return replace(axes, loadings=loadings * sign, compact=axes.loadings * sign)

    def _loadings(self, terms: tuple[str, ...], n_components: int | None) -> Floats:
        return self._axes(terms, n_components).loadings

    def _to_variables(self, values: Floats) -> Floats:
        return values if self.axes is None else values @ self.axes.T

    def _intercept(self, terms: tuple[str, ...]) -> Floats:
        return self._to_variables(self.parts.origin(terms))

    def _augmented(self, terms: tuple[str, ...], n_components: int | None) -> AugmentedEffect:
        parts, layout, axes = self.parts, self.layout, self._axes(terms, n_components)
        assert axes.compact is not None
        errors = parts.errors(terms)
        effect = parts.effect(tuple(name for name in terms if name != RESIDUALS))
        error = self._error_matrix(terms, errors) if errors else np.zeros_like(parts.values)
        if RESIDUALS in terms:
            error += parts.effect((RESIDUALS,)).matrix()
        # Refits are not tested, and least squares may refuse slopes that the mixed model fits.
        tested = parts.left_out is None and not layout.slopes
        return AugmentedEffect(
            self.method,
            tuple(name for name in terms if name not in layout.absent),
            errors,
            effect,
            Effect.of_matrix(error),
            axes,
            parts.effect(terms).times(axes.compact),
            layout.comparable(terms),
            origin_of(self.design, self.least_squares.decomposition) if tested else None,
            parts.total_ss,
        )

    def _augmented_row(self, terms: tuple[str, ...], row: int) -> Floats:
        augmented = self._augmented(terms, 1)
        return self._to_variables(augmented.effect.row(row) + augmented.error.row(row))

    @property
    def _untestable(self) -> dict[str, str]:
        return dict.fromkeys(
            self.layout.absent,
            f"Equal baselines hold {listing(self.layout.absent)} at zero. Every difference between "
            "the groups is in their interaction with time: test that.",
        )

    @property
    def _hidden_slopes(self) -> tuple[Ints, ...]:
        return tuple(self.layout.random[name].codes for name in self.layout.hidden_slopes)

    @cached_property
    def least_squares(self) -> ASCAModel:
        """The ASCA+ model of the same data, whose terms :func:`permutation_test` tests."""
        return ASCAModel.fit(self.responses, self.layout.least_squares_design, self.pipeline)

    @property
    def test_notes(self) -> list[str]:
        """Sentences that say what a permutation test of this model tests."""
        notes = [f"The table and the tests are by least squares; {self.method} gives the effects."]
        if absent := self.layout.absent:
            notes.append(f"Equal baselines are assumed, so {listing(absent)} is not tested.")
        if any(contrast.kind == "reference" for contrast in self.layout.contrasts.values()):
            notes.append(
                "A main effect is tested on average over the factors that it interacts with, "
                "although its effect matrix is taken at their reference levels."
            )
        return [*notes, *super().test_notes]

    def _unfitted_note(self) -> str:
        names = self.unfitted.index
        return (
            f"No fit was found for {counted(len(names), 'column')} ({listing(names)}). Their "
            "estimates are NaN, and components leave them out. See .unfitted for the reasons."
        )

    def announced(self) -> Self:
        """Return the model, with a warning that names what could not be fitted."""
        if self.parts.failed.any():
            if not self.parts.fit.fitted.any():
                raise InputError(
                    "No variable could be fitted: each has too few observed values, or the model "
                    "leaves it no residual. Simplify the formula."
                )
            warnings.warn(self._unfitted_note(), stacklevel=3)
        return self

    @property
    def _how_fitted(self) -> tuple[str, list[str]]:
        lines, missing_mask = [], self.responses.missing_mask
        for name, slopes in self.layout.slopes.items():
            labels = listing(label for slope in slopes for label in slope.names)
            intercept = "" if name in self.layout.no_intercept else "intercept and "
            apart = len(set(self.layout.random[name].groups)) > 1
            independent = ", independent as the formula has them" if apart else ""
            lines.append(
                f"Each level of {name} has its own {intercept}slope of {labels}{independent}."
            )
        if missing_mask is not None:
            missing = counted(int(missing_mask.sum()), "missing value")
            lines.append(f"{missing}: each variable is fitted to its own observed samples.")
        if self.parts.failed.any():
            lines.append(self._unfitted_note())
        return f"fitted by {'REML' if self.parts.reml else 'maximum likelihood'}", lines
