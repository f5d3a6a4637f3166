"""A fitted GLM-ASCA model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, counted
from ascakit._linalg import without
from ascakit._structured import dense
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design, Term
from ascakit.design.design import SS_TYPES
from ascakit.design.terms import RESIDUALS
from ascakit.factorize.decomposition import InMemory
from ascakit.factorize.effect_model import EffectModel, row_positions
from ascakit.factorize.glm.families import Family, Presences
from ascakit.factorize.glm.irls import GLM, Estimates
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.sca import AugmentedEffect
from ascakit.preprocess.data_units import UnitsOption, wants_data_units
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import FittedPipeline, Pipeline

# Of each degree of freedom's effect on the link scale: the scale of Gelman et al.'s (2008) prior.
_PRIOR_SD = 2.5
_CALLERS = "permutation_test", "anova", "contributions", "viz.heatmap"
_INSTEAD = (
    "A glm_asca model has permutation_test, anova, sca and marginal_means. For anything else, fit "
    'asca to transformed counts, as with preprocess="sqrt".'
)


def _informative(values: Floats, family: Family) -> Bools:
    """Mark the variables that have a finite intercept."""
    seen = values.any(axis=0)
    return np.asarray(seen & ~values.all(axis=0) if isinstance(family, Presences) else seen)


@dataclass(frozen=True, eq=False, repr=False)
class GLMModel(EffectModel):
    """Counts or presences split into effects on the link scale. :func:`glm_asca` makes one.

    It has what an :class:`EffectModel` has, but for ``transform`` and ``least_squares``. Effects
    and means are on the link scale, at the mean offset. Residuals are Pearson's, made orthogonal
    to the model and divided by the root of the mean working weight, which puts them on that scale.

    Attributes
    ----------
    offset : ndarray
        Of each sample, on the link scale and centred.
    """

    method: ClassVar[str] = "GLM-ASCA"

    offset: Floats
    _family: Family
    _decomposition: InMemory
    _precisions: Floats
    _fits: dict[frozenset[str], Estimates] = field(repr=False)

    @classmethod
    def fit(cls, responses: Responses, design: Design, family: Family, offset: Floats) -> Self:
        """Fit responses that are already matched to the design."""
        values, basis = responses.values, dense(design.space.row_basis)
        informative, offset = _informative(values, family), offset - offset.mean()
        if not np.ptp(values, axis=0).any():
            raise InputError("The responses do not vary: each is the same in all samples.")
        glm = GLM(family, basis, offset)
        full = glm.fit(values)
        penalised = replace(glm, ridge=1 / (len(values) * _PRIOR_SD**2)).fit(values, full.alpha)
        residuals, precisions = np.empty(values.shape), np.empty(values.shape[1])
        for columns, pearson, working in glm.pearson(values, penalised):
            precisions[columns] = working.mean(axis=0)
            residuals[:, columns] = without(basis, pearson) / np.sqrt(precisions[columns])
        residuals *= informative * bool(design.space.residual_df)
        coordinates = penalised.coordinates.T
        center = coordinates[0] * basis[0, 0]
        center = np.where(informative, center, np.copysign(np.inf, center))
        coordinates *= informative
        coordinates[0] = 0
        return cls(
            design,
            responses,
            Pipeline(),
            FittedPipeline(center, None),
            offset,
            family,
            InMemory(design.space, coordinates, residuals),
            precisions * informative,
            {frozenset(design.terms): full},
        )

    def refit(self, rows: Any, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Fit the same model to some of the samples, which keep their offsets."""
        positions = row_positions(rows, self.samples)
        design, offset = self.design.take(positions, relabel), self.offset[positions]
        return self.fit(self.responses.take(positions), design, self._family, offset)

    def _submodel(self, terms: Iterable[str]) -> tuple[GLM, Estimates]:
        """Fit the intercept and some terms without a penalty, with dispersions of their own."""
        space, key = self.design.space, frozenset(terms)
        names = [name for name in self.design.terms if name in key]
        span = space.row_basis if len(names) == len(space.spans) else None
        basis = dense(space.row_basis @ space.span(names) if span is None else span)
        glm, fits = GLM(self._family, basis, self.offset), vars(self)["_fits"]
        if key not in fits:
            fits[key] = glm.fit(self.responses.values)
        return glm, fits[key]

    @cached_property
    def deviances(self) -> pd.DataFrame:
        """Variables x terms: twice the log-likelihood that each adds. Last, the residuals'."""
        columns = {}
        for name, others in self.design.space.adjusted_for.items():
            larger, smaller = self._submodel([*others, name])[1], self._submodel(others)[1]
            columns[name] = larger.log_likelihood - smaller.log_likelihood
        glm, full = self._submodel(self.design.terms)
        chunks = glm.chunks(self.responses.values)
        saturated = [self._family.saturated(y, full.alpha[part]) for part, y in chunks]
        columns[RESIDUALS] = np.concatenate(saturated) - full.log_likelihood
        table = pd.DataFrame(columns, self.variables).clip(lower=0)
        return table.mul(2 * (self._precisions > 0), axis=0)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each term's ``deviance``, added over the variables, its ``df`` and its ``percent``.

        The percent is of the sum of squares of the weighted table that :meth:`sca` decomposes.
        """
        deviance = self.deviances.sum()
        percent = self._weighted.table["percent"].loc[deviance.index]
        return pd.DataFrame({"deviance": deviance, "df": self.design.df, "percent": percent}).loc[
            deviance.index
        ]

    @property
    def dispersion(self) -> pd.Series:
        """Each variable's alpha in the full model, where the variance is ``μ + alpha μ²``."""
        alpha = self._submodel(self.design.terms)[1].alpha[:, 0]
        return pd.Series(alpha * (self._precisions > 0), self.variables, name="dispersion")

    @cached_property
    def component_weights(self) -> pd.Series:
        """What :meth:`sca` multiplies each variable by: the root of its precision.

        That is its mean working weight, which makes a sum of squares about equal to a deviance.
        Levels of zeros inflate an effect but not its deviance, so the precision is at most
        ``(deviance + df) / sum of squares``, each added over the fixed terms.
        """
        design, deviances = self.design, self.deviances
        fixed = [name for name, term in design.terms.items() if not term.random] or [*design.terms]
        evidence = sum(deviances[name].to_numpy() + design.df[name] for name in fixed)
        ss = sum(self._decomposition.variable_ss(design.space.hypotheses[name]) for name in fixed)
        precisions = self._precisions / np.maximum(self._precisions * ss / evidence, 1)
        return pd.Series(np.sqrt(precisions), self.variables, name="weight")

    def _linear(self, data: InMemory) -> ASCAModel:
        return ASCAModel(self.design, self.responses, self.pipeline, self.preprocessing, data)

    @cached_property
    def _on_link_scale(self) -> ASCAModel:
        return self._linear(self._decomposition)

    @cached_property
    def _weighted(self) -> ASCAModel:
        return self._linear(self._decomposition.rescaled(self.component_weights.to_numpy()))

    def effect(self, term: str) -> pd.DataFrame:
        """Return an effect matrix on the link scale, or a sum of them, as samples x variables."""
        return self._on_link_scale.effect(term)

    @property
    def preprocessed(self) -> pd.DataFrame:
        """The fit plus the residuals on the link scale, samples x variables."""
        return self._on_link_scale.preprocessed

    def _means(self, term: Term) -> tuple[Floats, pd.Index, str]:
        return self._on_link_scale._means(term)

    def _uncentred(self, means: Floats, units: UnitsOption) -> tuple[Floats, str]:
        means = means + self.preprocessing.offset
        return self._family.mean(means) if wants_data_units(units) else means, ""

    def _loadings(self, terms: tuple[str, ...], n_components: int | None) -> Floats:
        return self._weighted._loadings(terms, n_components)

    def _augmented(self, terms: tuple[str, ...], n_components: int | None) -> AugmentedEffect:
        return self._weighted._augmented(terms, n_components)

    def _augmented_row(self, terms: tuple[str, ...], row: int) -> Floats:
        return self._weighted._augmented_row(terms, row)

    def _intercept(self, terms: tuple[str, ...]) -> NoReturn:
        raise TypeError(f"New counts have no place on the link scale. {_INSTEAD}")

    def transform(
        self, new_responses: Any, term: str, n_components: int | None = None, *, design: Any = None
    ) -> NoReturn:
        """Refuse: without its levels, a new count has no place on the link scale."""
        self._intercept(self.design.resolve(term))

    @property
    def least_squares(self) -> NoReturn:
        """Refused: least squares does not suit these data."""
        raise TypeError(f"This needs a least-squares fit. {_INSTEAD}")

    def _check_caller(self, caller: str) -> None:
        if caller not in _CALLERS:
            raise TypeError(f"{caller} is defined for linear models. {_INSTEAD}")

    @property
    def _preparation(self) -> str:
        offset = ", with an offset" * bool(self.offset.any())
        return f"{self._family.name}, {self._family.link} link{offset}"

    @property
    def _how_fitted(self) -> tuple[str, list[str]]:
        notes = ["Components and percents weigh each variable by its precision."]
        if count := int((self._precisions == 0).sum()):
            always = " or always" * isinstance(self._family, Presences)
            notes.append(f"Never{always} present, so of no weight: {counted(count, 'variable')}.")
        return f"{SS_TYPES[self.design.ss_type]} deviances", notes
