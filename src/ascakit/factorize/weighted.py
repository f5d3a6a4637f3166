"""ASCA by weighted least squares, with a weight for each sample or for each value."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ascakit._checks import InputError
from ascakit._groups import spans
from ascakit._linalg import complement, joined
from ascakit._structured import Matrix, dense
from ascakit._tolerances import NEGLIGIBLE
from ascakit._types import Bools, Floats, Ints
from ascakit.design import Design
from ascakit.design.space import Space
from ascakit.design.terms import RESIDUALS, TOTAL
from ascakit.design.whitened import WhitenedDesign
from ascakit.factorize.components import Origin
from ascakit.factorize.decomposition import Decomposition, InMemory
from ascakit.factorize.effect_model import row_positions
from ascakit.factorize.effects import Effect, error_terms_of
from ascakit.factorize.missing.lost_levels import LostLevels
from ascakit.factorize.model import ASCAModel
from ascakit.factorize.sca import AugmentedEffect
from ascakit.factorize.table import Squares
from ascakit.factorize.voom import voom_weights
from ascakit.factorize.weighted_least_squares import WeightedLeastSquares
from ascakit.factorize.whitening import to_weighted_sds
from ascakit.preprocess.intake import Responses
from ascakit.preprocess.pipeline import FittedPipeline, Pipeline
from ascakit.preprocess.weights import read_weights

_BATCH_ENTRIES = 1 << 17


def weighted_chunks(basis: Floats, weights: Floats, width: int) -> Iterator[tuple[slice, Floats]]:
    """Yield chunks of variables with their weights, which are variables x samples.

    `weights` is samples x variables, or has one column that serves them all.
    """
    if weights.shape[1] == 1:
        return iter([(slice(0, width), weights.T)])
    return ((c, weights.T[c]) for c in spans(width, max(_BATCH_ENTRIES // basis.size, 1)))


def relative_fit(basis: Floats, weights: Floats) -> tuple[WeightedLeastSquares, Floats]:
    """Return the equations of a chunk for weights of at most 1, and each largest weight."""
    largest = weights.max(axis=1)
    return WeightedLeastSquares(basis, weights / largest[:, None]), largest


def weighted_fits(
    basis: Floats, weights: Floats, width: int
) -> Iterator[tuple[slice, WeightedLeastSquares, Floats]]:
    """Yield each of the `weighted_chunks` with its `relative_fit`."""
    return ((c, *relative_fit(basis, own)) for c, own in weighted_chunks(basis, weights, width))


def weighted_split(data: Decomposition, weights: Floats) -> InMemory:
    """Turn an unweighted fit into the weighted one, by adding the weighted fit of its residuals.

    Where the weight is zero, so is the residual.
    """
    basis, change = dense(data.space.row_basis), np.empty(data.coordinates.shape)
    for chunk, fit, _ in weighted_fits(basis, weights, data.shape[1]):
        change[:, chunk] = fit.regress(data.residuals.T[chunk, None])[0][:, 0].T
    residuals = basis @ change
    np.subtract(data.residuals, residuals, out=residuals)
    residuals *= weights > 0
    change += data.coordinates
    return replace(data.columns(slice(None)), _coordinates=change, _residuals=residuals)


def _refuse_vanishing(weights: Floats, space: Space) -> None:
    """Refuse weights so unequal that the equations take the lesser ones for zero, and lose rank."""
    used = weights > 0
    unequal = (used & (weights < NEGLIGIBLE**0.5 * weights.max(axis=0))).any(axis=0)
    if not unequal.any():
        return
    basis, own = dense(space.row_basis), weights[:, unequal]
    fits = (weighted_fits(basis, each, own.shape[1]) for each in (own, np.sign(own)))
    if any((fit.rank < even.rank).any() for (_, fit, _), (_, even, _) in zip(*fits, strict=True)):
        raise InputError(
            f"Some weights are about {1 / NEGLIGIBLE:.0e} times others or more, which are lost in "
            "rounding. Is a variance nearly zero? Cap the largest weights, or make the least 0."
        )


def _rank_one(weights: Floats, missing_mask: Bools | None) -> tuple[Floats, Floats]:
    """Return the a and b of ``weight = a_sample b_variable``, which is exact for sample weights.

    They are geometric means over the observed values, and a has the mean 1.
    """
    if weights.shape[1] == 1:
        return weights[:, 0] / weights.mean(), np.array([weights.mean()])
    observed = np.ones(weights.shape, bool) if missing_mask is None else ~missing_mask
    logs = np.log(weights, out=np.zeros(weights.shape), where=observed)
    b = logs.sum(axis=0) / observed.sum(axis=0)
    logs -= b
    a = np.exp(logs.sum(axis=1, where=observed) / np.maximum(observed.sum(axis=1), 1))
    return a / a.mean(), np.exp(b) * a.mean()


def _rescaled(model: ASCAModel, factors: Floats) -> tuple[FittedPipeline, InMemory]:
    """Multiply each variable of a fit by a factor, as a further scaling."""
    data, divisor = model.decomposition, model.preprocessing.divisor
    kept = {name: getattr(data, name) for name in ("missing_mask", "observed_df", "scale_power")}
    return (
        replace(model.preprocessing, divisor=(1 if divisor is None else divisor) / factors),
        replace(data.rescaled(factors), **kept),
    )


@dataclass(frozen=True, eq=False, repr=False)
class WeightedModel(ASCAModel):
    """An :class:`ASCAModel` whose effects and sums of squares are those of weighted least squares.

    Attributes
    ----------
    weights : ndarray
        The inverse variances: samples x 1, or samples x variables. Missing values have 0.
    """

    method = "Weighted ASCA"

    weights: Floats
    _given: Floats | None = field(repr=False)  # None for voom, which each refit estimates anew

    @classmethod
    def read(
        cls,
        responses: Responses,
        design: Design,
        pipeline: Pipeline,
        weights: Any,
        *,
        labelled: bool,
    ) -> Self:
        """Fit with the option ``weights`` as a user gave it."""
        if isinstance(weights, str) and weights == "voom":
            return cls._fitted(responses, design, pipeline, None)
        complete = not responses.incomplete
        responses, given = read_weights(weights, responses, design, labelled=labelled)
        strict = [type(step).__name__ for step in pipeline.steps if not step.takes_gaps]
        if strict and complete and responses.incomplete:
            raise InputError(
                f"A weight of zero makes a value missing, and {strict[0]} needs complete data. "
                "Drop the samples of weight zero, or give them a small weight."
            )
        responses.refuse_empty_variables()
        return cls._fitted(responses, design, pipeline, given)

    @classmethod
    def _fitted(
        cls, responses: Responses, design: Design, pipeline: Pipeline, given: Floats | None
    ) -> Self:
        if design.ss_type == "simultaneous":
            raise InputError(
                "Weights need sums of squares of Type I, II or III. Leave out ss_type."
            )
        plain = ASCAModel.fit(responses, design, pipeline)
        data, missing_mask = plain.decomposition, plain.decomposition.missing_mask
        weights = voom_weights(responses, plain.preprocessing, data) if given is None else given
        if weights.shape[1] not in (1, data.shape[1]):
            raise InputError("A step drops variables. Give weights for the samples alone.")
        if missing_mask is not None:
            if LostLevels(design, missing_mask, design.random_loadings):
                raise InputError(
                    "With weights, each variable needs a value in every level of a random term. "
                    "Drop the subjects or variables that have none, or leave out weights=."
                )
            weights = weights * ~missing_mask
        _refuse_vanishing(weights, design.space)
        preprocessing, by_value = plain.preprocessing, weights if given is None else given
        if np.any(data.scale_power):
            sample_weights = _rank_one(by_value, missing_mask)[0]
            preprocessing, data = _rescaled(plain, to_weighted_sds(data, sample_weights))
        fit = weighted_split(data, weights)
        return cls(design, plain.responses, pipeline, preprocessing, fit, weights, given)

    def refit(self, rows: Any, relabel: Mapping[str, Ints] | None = None) -> Self:
        """Fit the same model, preprocessing and voom included, to some of the samples."""
        positions = row_positions(rows, self.samples)
        given = None if self._given is None else self._given[positions]
        design = self.design.take(positions, relabel)
        return self._fitted(self.responses.take(positions), design, self.pipeline, given)

    def _rss(self, subspace: Matrix) -> tuple[Floats, Floats]:
        """Return each variable's weighted residual SS within a part of the model, and its rank."""
        basis, data = dense(self.design.space.row_basis @ subspace), self.decomposition
        ss, rank = np.empty((2, data.shape[1]))
        for chunk, fit, largest in weighted_fits(basis, self.weights, len(ss)):
            values = data.columns(chunk).values().T[:, None]
            ss[chunk] = largest * np.square(fit.regress(values)[1]).sum(axis=(1, 2))
            rank[chunk] = fit.rank
        return ss, rank

    def _extra(self, reduced: Matrix, added: Matrix) -> tuple[Floats, Floats]:
        """Return ``RSS(reduced) - RSS(reduced + added)`` for each variable, and its df."""
        whole = reduced.shape[1] + added.shape[1] == self.design.space.rank
        (ss, rank), (full_ss, full_rank) = (
            self._rss(reduced),
            self._full if whole else self._rss(joined([reduced, added])),
        )
        return np.maximum(ss - full_ss, 0), full_rank - rank

    @cached_property
    def _full(self) -> tuple[Floats, Floats]:
        return self._rss(np.eye(self.design.space.rank))

    @cached_property
    def _by_variable(self) -> dict[str, tuple[Floats, Floats]]:
        """Each variable's SS and df, for the terms, the residuals and last the total."""
        space, (ss, rank) = self.design.space, self._full
        counts = np.count_nonzero(self.weights, axis=0)
        terms = space.adjusted_for.items()
        rows = {
            name: self._extra(space.span(before), space.hypotheses[name]) for name, before in terms
        }
        rows[RESIDUALS] = ss * (counts > rank), counts - rank
        return rows | {TOTAL: (self._rss(space.span(()))[0], counts - 1.0)}

    @cached_property
    def squares(self) -> Squares:
        """The weighted sums of squares, as R's ``lm`` gives them, added up over the variables."""
        ss = {name: float(own.sum()) for name, (own, _) in self._by_variable.items()}
        df: dict[str, float] = {**self.design.df, TOTAL: len(self.design) - 1}
        if self.responses.incomplete:
            df = {name: float(own.mean()) for name, (_, own) in self._by_variable.items()}
        return Squares(ss, df, ss.pop(TOTAL), df.pop(TOTAL))

    def _hypothesis_ss(self, basis: Floats) -> float:
        return float(self._extra(complement(basis), basis)[0].sum())

    def _set_squares(self, term: str, sets: Sequence[Ints]) -> Floats:
        (ss, df), total = self._by_variable[term], self._by_variable[TOTAL][0]
        return np.array([[ss[c].sum() if df[c].any() else np.nan, total[c].sum()] for c in sets])

    @cached_property
    def _whitened_design(self) -> WhitenedDesign:
        return WhitenedDesign(self.design, self.sample_weights)

    def _loading_core(self, terms: tuple[str, ...]) -> Floats:
        """Return a C with ``C'C = M'WM``: a sample counts in the loadings as its weight says."""
        roots = np.sqrt(self.sample_weights)[:, None]
        effect = Effect.of(self.design, self.decomposition, terms)
        if RESIDUALS in terms:
            return roots * effect.matrix()
        return np.asarray(np.linalg.qr(roots * dense(effect.basis), mode="r") @ effect.core)

    def _judges_residuals(self, terms: tuple[str, ...]) -> bool:
        return {*error_terms_of(self.design, terms), *{RESIDUALS} & {*terms}} == {RESIDUALS}

    def _augmented(self, terms: tuple[str, ...], n_components: int | None) -> AugmentedEffect:
        residual_ss = {RESIDUALS: float(self._full[0].sum())} if self.design.df[RESIDUALS] else {}
        effects = super()._augmented(terms, n_components)
        weighted = self._whitened_design if self._judges_residuals(terms) else None
        return replace(effects, origin=Origin(self.design, residual_ss), whitened=weighted)

    def _augmented_row(self, terms: tuple[str, ...], row: int) -> Floats:
        excess = (np.sqrt(self.sample_weights[row]) - 1) * self._judges_residuals(terms)
        plain = super()._augmented_row(terms, row)
        return np.asarray(plain + excess * self.decomposition.residuals[row])

    @cached_property
    def _factors(self) -> tuple[Floats, Floats]:
        weights = self.weights if self._given is None else self._given
        return _rank_one(weights, self.decomposition.missing_mask)

    @property
    def _by_value(self) -> bool:
        """Whether each value has a weight of its own, and not just each sample."""
        return self._given is None or self._given.shape[1] > 1

    @property
    def sample_weights(self) -> Floats:
        """Each sample's weight in tests and intervals of all variables together."""
        return self._factors[0]

    @property
    def tested(self) -> ASCAModel:  # type: ignore[override]
        """The unweighted fit, with each variable multiplied by the root of its own weight."""
        plain = ASCAModel.fit(self.responses, self.design, self.pipeline.for_tests)
        data = plain.decomposition
        roots = np.sqrt(self._factors[1]) ** (1 - data.scale_power) * np.ones(data.shape[1])
        preprocessing, data = _rescaled(plain, roots)
        return replace(plain, preprocessing=preprocessing, decomposition=data)

    @property
    def test_notes(self) -> list[str]:
        """Sentences that say how the data of a resampling test differ from the fitted ones."""
        product = "The tests take each weight as the product of its sample's and its variable's."
        return super().test_notes + [product] * self._by_value

    @property
    def _preparation(self) -> str:
        source = "voom's weights" if self._given is None else "the given weights"
        return f"{super()._preparation}, with {source}"
