"""What every fitted model has, whether least squares or a mixed model gave its effects."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted
from ascakit._result import Result, Section, noted
from ascakit._types import Floats, Ints
from ascakit.design import Design, Term
from ascakit.design.containers import has_row_labels, native
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.components import component_names
from ascakit.factorize.sca import SCA, AugmentedEffect, sca
from ascakit.preprocess.data_units import DataUnits, UnitsOption, wants_data_units
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.new_samples import new_samples, projected
from ascakit.preprocess.pipeline import FittedPipeline, Pipeline

if TYPE_CHECKING:
    from ascakit.factorize.model import ASCAModel


def row_positions(rows: Any, samples: pd.Index) -> Ints:
    """Read positions, a slice or a mask as positions."""
    all_rows, rows = np.arange(len(samples)), native(rows) if has_row_labels(rows) else rows
    if isinstance(rows, pd.Series) and rows.dtype.kind == "b" and not rows.index.equals(samples):
        if not (rows.index.is_unique and samples.isin(rows.index).all()):
            raise InputError(
                "The mask's index does not match the samples' labels. To match by position, "
                "pass mask.to_numpy()."
            )
        rows = rows.loc[samples]
    try:
        positions: Ints = all_rows[rows if isinstance(rows, slice) else np.asarray(rows)]
    except IndexError:
        positions = all_rows[:0]
    if positions.ndim != 1 or len(positions) < 2:
        raise InputError(
            f"rows must choose two samples or more, as positions below {len(samples)} or as a "
            "mask of that length. For labels, pass model.samples.isin(labels)."
        )
    return positions


@dataclass(frozen=True, eq=False, repr=False)
class EffectModel(Result, ABC):
    """A data table split into the effects of a design.

    Every follow-up call and plot takes one. Effects, residuals, coefficients and means are in the
    units of the preprocessed data.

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

    See Also
    --------
    ascakit.asca, ascakit.rebalanced_asca, ascakit.rm_asca, ascakit.limm_pca : These make one.
    """

    method: ClassVar[str]

    design: Design
    responses: Responses
    pipeline: Pipeline
    preprocessing: FittedPipeline

    @abstractmethod
    def refit(self, rows: Any, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Fit the same model, preprocessing included, to some of the samples.

        Parameters
        ----------
        rows : array of int or of bool
            Positions, which may repeat, or a mask. A mask that is a Series is matched by label.
        relabel : mapping, optional
            New level numbers for factors; see :meth:`Design.take`.
        """

    def _resampled(self, rows: Ints, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Refit for a bootstrap or jackknife, where a few variables may fail and count as zero."""
        return self.refit(rows, relabel)

    @property
    def formula(self) -> str:
        """The formula that was fitted."""
        return self.design.formula

    @property
    def samples(self) -> pd.Index:
        """The labels of the rows."""
        return self.responses.samples

    @cached_property
    def variables(self) -> pd.Index:
        """The labels of the columns that preprocessing keeps."""
        return self.pipeline.kept(self.responses).variables

    def _frame(self, values: Floats, index: Any = None) -> pd.DataFrame:
        rows = self.samples if index is None else index
        return pd.DataFrame(values, rows, self.variables, copy=False)

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame:
        """A row for each term and the residuals, with its ``percent`` of the variation."""

    @abstractmethod
    def effect(self, term: str) -> pd.DataFrame:
        """Return an effect matrix, samples x variables.

        ``"B:A"`` finds ``A:B``, and ``"A + A:B"`` adds two effects.
        """

    @property
    def residuals(self) -> pd.DataFrame:
        """What the full model leaves, samples x variables."""
        return self.effect(RESIDUALS)

    @property
    @abstractmethod
    def preprocessed(self) -> pd.DataFrame:
        """The data that were split, samples x variables. Missing values hold the model's fit."""

    @property
    def fitted(self) -> pd.DataFrame:
        """The full model's fitted values, samples x variables."""
        return self.without(RESIDUALS)

    def without(self, term: str) -> pd.DataFrame:
        """Return the preprocessed data less an effect or a sum of effects, such as a batch's."""
        return self.preprocessed - self.effect(term)

    @abstractmethod
    def _means(self, term: Term) -> tuple[Floats, pd.Index, str]:
        """Return a term's centred marginal means, its levels, and a note that explains any NaN."""

    def marginal_means(self, term: str, *, units: UnitsOption = "preprocessed") -> pd.DataFrame:
        """Return the full model's mean for each level of a term, levels x variables.

        The levels of other factors count equally, and covariates are held at their means. Under
        weighted coding, a mean is the grand mean plus the weighted effects. A mean that is not
        estimable, as over an empty cell, is NaN, and the printed table says why.

        With ``units="data"``, scaling is undone, and so is a logarithm, which gives geometric
        means, a square root or a Box-Cox transform.

        See Also
        --------
        ascakit.mean_intervals : One variable's means, with confidence intervals.
        ascakit.pairwise : Which of them differ.
        """
        if (wanted := self.design.term(term)).covariates:
            raise InputError(f"{wanted.name!r} has a covariate, so it has slopes and not means.")
        means, levels, note = self._means(wanted)
        means, remark = self._uncentred(means, units)
        return noted(self._frame(means, levels), f"{note} {remark}".strip())

    def _uncentred(self, means: Floats, units: UnitsOption) -> tuple[Floats, str]:
        """Put rows of centred means in the `units` asked for. Say which steps are not undone."""
        if wants_data_units(units):
            return DataUnits(self.preprocessing, self.variables).means(means)
        return means + self.preprocessing.offset, ""

    @abstractmethod
    def _loadings(self, terms: tuple[str, ...], n_components: int | None) -> Floats:
        """Return an effect's loadings, variables x components, and skip the rest of its SCA."""

    @abstractmethod
    def _augmented(self, terms: tuple[str, ...], n_components: int | None) -> AugmentedEffect:
        """Return an effect with its principal axes, and the error that it is shown with."""

    @abstractmethod
    def _augmented_row(self, terms: tuple[str, ...], row: int) -> Floats:
        """Return one sample's effect plus its error, for each variable."""

    def sca(self, term: str, n_components: int | None = None) -> SCA:
        """Return the principal components of an effect, which is not centred again.

        Parameters
        ----------
        term : str
            A term, a sum of terms, or ``"Residuals"``.
        n_components : int, optional
            The default is all that the effect has, or two for the residuals.

        See Also
        --------
        ascakit.cross_validated_scores : Scores that do not separate the levels in pure noise.
        ascakit.bootstrap : Intervals for the loadings.

        Examples
        --------
        >>> import ascakit as ak
        >>> data = ak.datasets.load_nutrimouse()
        >>> model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
        >>> model.sca("diet").loadings.shape
        (141, 4)
        """
        terms = self.design.resolve(term)
        return sca(self, self._augmented(terms, n_components))

    @abstractmethod
    def _intercept(self, terms: tuple[str, ...]) -> Floats | float:
        """Return the point from which an effect is measured, for each variable."""

    def transform(
        self, new_responses: Any, term: str, n_components: int | None = None, *, design: Any = None
    ) -> pd.DataFrame:
        """Project new samples on the loadings of an effect.

        They are preprocessed as the training samples were, and taken as deviations from the
        model's intercept. Their levels are unknown, so other terms' effects stay in them.
        `design` holds their design rows, which only centring within a factor's levels needs.
        If the model's own table had missing values, so may they: a sample's scores are then the
        least-squares fit of the loadings to its observed values.
        """
        terms = self.design.resolve(term)
        loadings = self._loadings(terms, n_components)
        measured, gaps = self.responses.variables, self.responses.incomplete
        values, samples, _ = new_samples(
            new_responses, design, measured, self.preprocessing, gaps=gaps
        )
        scores = projected(values - self._intercept(terms), loadings, samples)
        return pd.DataFrame(scores, samples, component_names(loadings.shape[1]))

    @property
    @abstractmethod
    def least_squares(self) -> "ASCAModel":
        """The least-squares model of the same data, on which resampling tests are run."""

    @property
    def sample_weights(self) -> Floats | None:
        """Each sample's weight in tests and intervals of all variables together, if it has one."""
        return None

    @property
    def _untestable(self) -> dict[str, str]:
        """The terms that have no effect to test, each with the reason."""
        centred = (step.term(self.design) for step in self.pipeline.centrings)
        return {
            name: f"The data were centred within {name!r}, which leaves no such effect to test. "
            "Fit the model without WithinLevels to test it."
            for name in centred
        }

    @property
    def _hidden_slopes(self) -> tuple[Ints, ...]:
        """Each sample's level of the random terms with a slope that `least_squares` lacks."""
        return ()

    @property
    def test_notes(self) -> list[str]:
        """Sentences that say how the data of a resampling test differ from the fitted ones."""
        return self.pipeline.test_notes

    def _check_caller(self, caller: str) -> None:
        """Refuse a call that makes no sense for this kind of model."""

    @property
    def _preparation(self) -> str:
        """A phrase that says what was done to the data."""
        return str(self.pipeline)

    @property
    @abstractmethod
    def _how_fitted(self) -> tuple[str, list[str]]:
        """A phrase that names the estimation, and any sentences about it."""

    @property
    def description(self) -> list[str]:
        """Sentences that say what was fitted, and how each column was read."""
        design, (how, notes) = self.design, self._how_fitted
        size = f"{counted(len(design), 'sample')} x {counted(len(self.variables), 'variable')}"
        empty = [
            f"Some means are not estimable: {cause}" for cause in [design.not_estimable] if cause
        ]
        summary = f"{size}, {self._preparation}; {how}."
        return [summary, design.reading, *self.responses.notes, *notes, *design.notes, *empty]

    def _sections(self) -> Iterator[Section]:
        yield f"{self.method}: {self.formula}"
        yield from self.description
        yield self.table


def refuse_weights(caller: str, model: EffectModel, instead: str = "Fit without weights=.") -> None:
    """Refuse a weighted model, for a call that would ignore its weights."""
    if model.sample_weights is not None:
        raise InputError(f"{caller} has no weighted form. {instead}")


def check_model(caller: str, model: object) -> None:
    """Refuse anything but a fitted model."""
    if not isinstance(model, EffectModel):
        raise TypeError(
            f"{caller} takes a model from asca, rebalanced_asca, rm_asca or limm_pca, not a "
            f"{type(model).__name__}."
        )
    model._check_caller(caller)
