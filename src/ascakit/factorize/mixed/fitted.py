"""A table of responses with a mixed model fitted to it: what RM-ASCA+ and LiMM-PCA share."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ascakit._checks import counted, listing
from ascakit._result import Result, Section, noted
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design
from ascakit.design.mixed import MixedLayout
from ascakit.design.slopes import split_slopes
from ascakit.design.summary import printed_variables
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.components import Origin, component_fields, component_names
from ascakit.factorize.mixed.effects import MixedEffects, MixedSCA, engine
from ascakit.factorize.mixed.model import MixedFit
from ascakit.factorize.model import ASCAModel, row_positions
from ascakit.factorize.sca import origin_of, term_labels
from ascakit.factorize.svd import signs
from ascakit.preprocess.intake import Responses, take_in
from ascakit.preprocess.new_samples import new_samples
from ascakit.preprocess.pipeline import FittedPipeline, Pipeline


def take_in_mixed(
    responses: Any, formula: str, design: Any, pipeline: Pipeline, **options: Any
) -> tuple[Responses, MixedLayout]:
    """Match responses to their design. `options` are keywords of :class:`ascakit.Design`."""
    if pipeline.centrings:
        raise ValueError(
            "Centring within levels would distort the variance components. Leave out "
            f"WithinLevels, and add {pipeline.centrings[0].factor!r} to the formula."
        )
    plain, slopes = split_slopes(formula)
    taken, read = take_in(responses, plain, design, **options)
    taken.refuse_empty_variables()
    return taken, MixedLayout.of(formula, read, options, slopes)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixedModel(Result):
    """One linear mixed model for each variable, or for each principal component of the data.

    Estimates are in the units of the preprocessed data.

    Attributes
    ----------
    responses : Responses
        The data as they were given.
    pipeline : Pipeline
        The preprocessing that was asked for.
    preprocessing : FittedPipeline
        What it learned from these samples.
    parts : MixedEffects
        The modelled columns and their estimates, as arrays.
    axes : ndarray or None
        Variables x scores, if the modelled columns are principal component scores.
    """

    method: ClassVar[str]

    responses: Responses
    pipeline: Pipeline
    preprocessing: FittedPipeline
    parts: MixedEffects
    axes: Floats | None = None

    def _fitted_to(self, responses: Responses, layout: MixedLayout) -> Self:
        """Fit other samples with the same options."""
        raise NotImplementedError

    def _scatter(self, terms: tuple[str, ...], errors: tuple[str, ...]) -> Floats:
        """Return what augments an effect, in the modelled columns."""
        raise NotImplementedError

    def refit(self, rows: Any, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Fit the same model, preprocessing included, to some of the samples.

        The arguments are those of :meth:`ASCAModel.refit`. It is an error if a variable that this
        model has fitted cannot be fitted again.
        """
        positions = row_positions(rows, self.samples)
        model = self._fitted_to(
            self.responses.take(positions), self.layout.take(positions, relabel)
        )
        if (lost := model.parts.failed & ~self.parts.failed).any():
            raise ValueError(
                f"These samples are too few to fit {listing(self._columns[lost])}. Drop variables "
                "that are nearly constant or mostly missing."
            )
        return replace(model, parts=replace(model.parts, left_out=self.parts.failed))

    @property
    def layout(self) -> MixedLayout:
        """The fixed and random columns."""
        return self.parts.layout

    @property
    def design(self) -> Design:
        """The design, with its rows in the order of the responses."""
        return self.layout.design

    @property
    def samples(self) -> pd.Index:
        """The labels of the rows."""
        return self.responses.samples

    @property
    def variables(self) -> pd.Index:
        """The labels of the responses' columns."""
        return self.responses.variables

    @property
    def _columns(self) -> pd.Index:
        return self.variables if self.axes is None else component_names(self.axes.shape[1])

    def _by_column(self, values: Iterable[Floats], index: Any) -> pd.DataFrame:
        """Label estimates. Those of a constant column are zero, and of an unfitted one NaN."""
        known = np.where(self.parts.failed, np.nan, np.nan_to_num(np.vstack(list(values))))
        return pd.DataFrame(known, index, self._columns)

    def _by_variable(self, values: Floats, index: Any) -> pd.DataFrame:
        if self.axes is None:
            return self._by_column([values], index)
        return pd.DataFrame(values @ self.axes.T, index, self.variables)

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
        """The correlation of random effects that share a bracket; NaN beside no variance."""
        terms = zip(self.layout.random.values(), self.parts.fit.correlations, strict=True)
        rows = {
            f"{term.names[i]}, {term.names[j]}": found[i, j]
            for term, found in terms
            for i, j in zip(*np.triu_indices(len(found), 1), strict=True)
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
        """Of the coefficients, with the variances taken as known."""
        covariance = np.asarray(self.detailed_fit(slice(None)).coefficient_covariance)
        return self._by_column([np.sqrt(np.diagonal(covariance).T)], self.layout.column_names)

    def detailed_fit(self, columns: slice | Ints | Bools) -> MixedFit:
        """Fit some modelled columns again, with the covariance of their coefficients."""
        parts = self.parts
        return engine(self.layout).fit(parts.values[:, columns], reml=parts.reml, covariance=True)

    @property
    def log_likelihood(self) -> pd.Series:
        """Of each variable or score; restricted if the fit is by REML."""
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
    def residuals(self) -> pd.DataFrame:
        """What the fixed and the predicted random effects leave; zero where a value is missing."""
        return self.effect(RESIDUALS)

    def marginal_means(self, term: str) -> pd.DataFrame:
        """Return the mean of each level of a fixed term, levels x variables.

        The levels of other factors count equally, and covariates are held at their means.
        """
        found = self.design.term(term)
        if found.covariates or found.random:
            raise ValueError(f"{found.name!r} is random or has a covariate. Name a fixed factor.")
        functions, levels = self.layout.mean_map(found.factors)
        means = self._by_variable(functions.estimator @ self.parts.coefficients, levels)
        means.loc[unknown := ~functions.estimable] = np.nan
        return noted(means + self.preprocessing.offset, functions.note(unknown, unknown))

    def _loadings(
        self, terms: tuple[str, ...], n_components: int | None
    ) -> tuple[Floats, Floats, Floats]:
        """Return the components' shares, and their loadings on the columns and the variables."""
        axes = self.parts.axes(terms, n_components)
        shares, inner = axes.ss / axes.total_ss, axes.loadings
        loadings = inner if self.axes is None else self.axes @ inner
        flips = signs(loadings)
        return shares, inner * flips, loadings * flips

    def sca(self, term: str, n_components: int | None = None) -> MixedSCA:
        """Return the principal components of an effect.

        Parameters
        ----------
        term : str
            A term, a sum of terms such as ``"time + group:time"``, or ``"Residuals"``.
        n_components : int, optional
            The default is all that the effect has, or two for the residuals.
        """
        design, samples, parts = self.design, self.samples, self.parts
        terms = design.resolve(term)
        shares, inner, loadings = self._loadings(terms, n_components)
        scores, errors = parts.scores(terms, inner), parts.errors(terms)
        scatter = self._scatter(terms, errors) @ inner if errors else 0
        scores = np.where(self.layout.comparable(terms)[:, None], scores, np.nan)
        name = " + ".join(part for part in terms if part not in self.layout.absent)
        by_unit = bool(errors) and RESIDUALS not in (*errors, *terms)
        return MixedSCA(
            method=self.method,
            term=name,
            **component_fields(self.responses, scores, loadings, shares, scores + scatter),
            explained_of="the residuals" if terms == (RESIDUALS,) else f"the {name} effect",
            labels=term_labels(design, terms).set_axis(samples),
            origin=self._origin,
            augmented_with=" + ".join(errors),
            units=design.unit_labels(errors).set_axis(samples) if by_unit else None,
        )

    def transform(
        self, new_responses: Any, term: str, n_components: int | None = None, *, design: Any = None
    ) -> pd.DataFrame:
        """Project new samples on an effect's loadings, as :meth:`ASCAModel.transform` does."""
        terms = self.design.resolve(term)
        _, inner, loadings = self._loadings(terms, n_components)
        new = new_samples(new_responses, design, self.variables, self.preprocessing)
        scores = new.values @ loadings - self.parts.origin(terms) @ inner
        return pd.DataFrame(scores, new.samples, component_names(inner.shape[1]))

    @cached_property
    def least_squares(self) -> ASCAModel:
        """The ASCA+ model of the same data, whose terms :func:`permutation_test` tests."""
        return ASCAModel.fit(self.responses, self.layout.least_squares_design, self.pipeline)

    @property
    def _origin(self) -> Origin | None:
        # Refits are not tested, and least squares may refuse slopes that the mixed model fits.
        if self.parts.left_out is not None or self.layout.slopes:
            return None
        return origin_of(self.design, self.least_squares.decomposition)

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
        return notes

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
                raise ValueError(
                    "No variable could be fitted: each has too few observed values, or the model "
                    "leaves it no residual. Simplify the formula."
                )
            warnings.warn(self._unfitted_note(), stacklevel=3)
        return self

    @property
    def description(self) -> list[str]:
        """Sentences that say what was fitted."""
        design, gaps = self.design, self.responses.gaps
        lines = [
            f"{counted(len(design), 'sample')} x {counted(len(self.variables), 'variable')}, "
            f"{self.pipeline}; fitted by {'REML' if self.parts.reml else 'maximum likelihood'}.",
        ]
        for name, slopes in self.layout.slopes.items():
            labels = listing(label for slope in slopes for label in slope.names)
            own = "" if name in self.layout.no_intercept else "intercept and "
            apart = len(set(self.layout.random[name].groups)) > 1
            independent = ", independent as the formula has them" if apart else ""
            lines.append(f"Each level of {name} has its own {own}slope of {labels}{independent}.")
        if gaps is not None:
            missing = counted(int(gaps.sum()), "missing value")
            lines.append(f"{missing}: each variable is fitted to its own observed samples.")
        if self.parts.failed.any():
            lines.append(self._unfitted_note())
        return [*lines, *design.notes]

    def _sections(self) -> Iterator[Section]:
        yield f"{self.method}: {self.layout.formula}"
        yield from self.description
        yield printed_variables(self.design.factors)
