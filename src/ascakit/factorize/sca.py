"""Simultaneous component analysis of one effect."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from ascakit._checks import InputError, check_share
from ascakit._linalg import row_squares, squared_norm, without
from ascakit._result import Section
from ascakit._tolerances import GRAM_RESOLUTION, ZERO_SS
from ascakit._types import Bools, Floats
from ascakit.design import Design
from ascakit.design.terms import RESIDUALS, TOTAL
from ascakit.design.whitened import WhitenedDesign
from ascakit.factorize.components import Components, Origin, Projected, component_fields
from ascakit.factorize.decomposition import Decomposition, InMemory
from ascakit.factorize.effects import Effect, error_terms_of, error_variances, variables_of
from ascakit.factorize.limits import Scatter, SquaredDistances
from ascakit.factorize.streamed import ColumnChunks, RowChunks
from ascakit.factorize.svd import Axes, leading_axes, signs

if TYPE_CHECKING:
    from ascakit.factorize.effect_model import EffectModel

RESIDUAL_COMPONENTS = 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SCA(Projected):
    """The components of an effect, with the samples scattered around its levels.

    It has the attributes of :class:`Components`, and these.

    Attributes
    ----------
    augmented_scores : DataFrame
        The effect plus its error term, projected on the loadings.
    augmented_with : str
        That error term; empty if the design leaves none.
    units : Series or None
        Where the error term is a random term, each sample's level of it, such as its subject.
        None where the samples scatter one by one.
    d : Series
        Each sample's distance within the components: its squared augmented scores, each divided
        by the sum of squares of that component's scores.
    q : Series
        Each sample's squared distance from the components. With weights, both take a sample's
        residuals times the root of its weight.
    """

    d: pd.Series
    q: pd.Series
    _ss: Floats = field(repr=False)
    _scatter: Scatter = field(repr=False)
    _model: "EffectModel | None" = field(repr=False)  # None for stored data, which may be huge

    def limits(self, confidence: float = 0.95) -> pd.Series:
        """Return the values of D and Q that a clean sample stays under with this probability.

        The limits are estimated from the scatter of the error term, without its gross outliers.
        They are NaN if the design leaves no error term.

        Parameters
        ----------
        confidence : float
            Between 0 and 1. It holds for D and for Q apart, not for both at once.

        Returns
        -------
        Series
            The limits, labelled ``"d"`` and ``"q"``.

        Notes
        -----
        D is not Hotelling's T²: it is scaled by the effect and not by the error, and a level far
        from the origin has a large D. Each limit is a quantile of a mixture over the levels, each
        level's part being matched in three moments.

        The far tail of skewed errors looks like outliers, so with few variables the 99% limits
        flag about 2% of such samples. Transform the data first.

        An outlier also shifts the fitted mean of its cell, so in a small cell its neighbours may
        be flagged with it. Remove the worst sample and refit before judging the others.
        """
        limits = self._scatter.limits(check_share("confidence", confidence))
        return pd.Series(limits, index=["d", "q"], name="limit")

    @property
    def d_limit(self) -> float:
        """The 95% limit of D."""
        return float(self.limits()["d"])

    @property
    def q_limit(self) -> float:
        """The 95% limit of Q."""
        return float(self.limits()["q"])

    def _sections(self) -> Iterator[Section]:
        yield from Components._sections(self)
        if self.augmented_with:
            yield f"Augmented scores add {self.augmented_with}."


def _core(design: Design, data: Decomposition, terms: tuple[str, ...]) -> Floats:
    """Return a matrix C with ``C' C = M' M``, for the effect matrix M."""
    if terms == (RESIDUALS,):
        return data.residual_factor
    effect = Effect.of(design, data, terms)
    if RESIDUALS not in terms:
        return effect.core
    if isinstance(data, RowChunks):
        return np.vstack([effect.core, data.residual_factor])
    return effect.matrix()


def _chunk_loadings(
    design: Design, terms: tuple[str, ...], weights: Floats, chunk: Decomposition
) -> Floats:
    return _core(design, chunk, terms).T @ weights


def _for_every_variable(
    design: Design, data: ColumnChunks, terms: tuple[str, ...], axes: Axes
) -> Axes:
    """Turn axes of the compact form into loadings, in one pass."""
    if RESIDUALS in terms and axes.ss[-1] < GRAM_RESOLUTION * data.residual_ss:
        raise InputError(
            f"Component {len(axes.ss)} is too small, next to the first, to be found in chunks. "
            "Ask for fewer components, or scale the variables."
        )
    weights = _core(design, data.compact, terms) @ axes.loadings / axes.ss
    loadings = data.by_variable(partial(_chunk_loadings, design, terms, weights))
    sign = signs(loadings)
    loadings *= sign
    return replace(axes, loadings=loadings, compact=axes.loadings * sign)


def effect_axes(
    design: Design,
    data: Decomposition,
    terms: tuple[str, ...],
    n_components: int | None,
    core: Floats | None = None,
) -> Axes:
    """Decompose an effect through its small core, where it has one, or through a given `core`."""
    if core is None and isinstance(data, ColumnChunks):
        axes = effect_axes(design, data.compact, terms, n_components)
        return _for_every_variable(design, data, terms, axes)
    gram = None
    if core is None:
        core = _core(design, data, terms)
        gram = data.residual_gram if terms == (RESIDUALS,) and data.wide else None
    # With every component of the residuals Q would be zero, and could show no outlier.
    default = RESIDUAL_COMPONENTS if RESIDUALS in terms else None
    name, rounding = repr(" + ".join(terms)), ZERO_SS * data.total_ss
    df = sum(design.df[term] for term in terms)
    return leading_axes(core, n_components, name, rounding, default, most=df, row_gram=gram)


def _within_components(centres: Floats, errors: Floats, axes: Axes) -> SquaredDistances:
    """Split D, given the scores of the effect and of its error."""
    centres, errors = centres / np.sqrt(axes.ss), errors / np.sqrt(axes.ss)
    return SquaredDistances(row_squares(centres), centres, errors, row_squares(errors))


def _outside_components(
    effect: Effect, error: Effect, error_scores: Floats, loadings: Floats, rounding: float
) -> SquaredDistances:
    """Split Q. Squares under `rounding` are zero, or they would be flagged at random."""
    error_squares = error.squares_outside(error_scores, loadings)
    if error_squares.sum() <= rounding:
        error_squares[:] = 0
    left_out = without(loadings, effect.core.T)
    if squared_norm(left_out) <= rounding:
        nothing = np.empty((len(error_squares), 0))
        return SquaredDistances(np.zeros_like(error_squares), nothing, nothing, error_squares)
    directions, triangle = np.linalg.qr(left_out)
    centres = effect.basis @ triangle.T
    # The second projection keeps large error scores from leaking in through rounding.
    errors = error.times(without(loadings, directions))
    return SquaredDistances(row_squares(centres), centres, errors, error_squares)


def term_labels(design: Design, terms: tuple[str, ...]) -> pd.DataFrame:
    """Tabulate the terms' variables, or all variables for the residuals."""
    if terms == (RESIDUALS,):
        return design.labels()
    return design.labels(variables_of(design, tuple(t for t in terms if t != RESIDUALS)))


def origin_of(design: Design, data: Decomposition) -> Origin:
    """Keep the sums of squares that cost nothing. With missing values, the total differs."""
    total = {TOTAL: data.total_ss} if data.missing_mask is None else {}
    return Origin(design, {RESIDUALS: data.residual_ss, **total})


@dataclass(frozen=True, eq=False)
class AugmentedEffect:
    """An effect, its principal axes, and the error that scatters the samples about it.

    The columns are the variables, or any orthogonal rotation of them that `axes.compact` is for.

    Attributes
    ----------
    method : str
    terms, errors : tuple of str
        The terms of the effect, and the error terms that are added to it.
    effect : Effect
        Those terms, but for the residuals.
    error : Effect
        The error terms, and the residuals if they are among `terms`.
    axes : Axes
    scores : ndarray
        Of all of `terms`, as samples x components.
    estimable : ndarray
        Marks the samples whose scores the design can estimate.
    origin : Origin or None
    total_ss : float
        Of the data, by which rounding is judged.
    whitened : WhitenedDesign or None
        Holds the samples' weights, if `error` is the residuals and D and Q take it whitened.
    """

    method: str
    terms: tuple[str, ...]
    errors: tuple[str, ...]
    effect: Effect
    error: Effect
    axes: Axes
    scores: Floats
    estimable: Bools
    origin: Origin | None
    total_ss: float
    whitened: WhitenedDesign | None = None

    @classmethod
    def of(cls, design: Design, data: Decomposition, terms: tuple[str, ...], axes: Axes) -> Self:
        """Build it from a least-squares fit."""
        inner = axes.loadings
        if axes.compact is not None:
            data, inner = data.compact, axes.compact
        effects = tuple(name for name in terms if name != RESIDUALS)
        errors = error_terms_of(design, terms)
        effect = Effect.of(design, data, effects)
        error = Effect.of(design, data, errors + (RESIDUALS,) * (RESIDUALS in terms))
        scores = effect.times(inner) + (data.residuals_times(inner) if RESIDUALS in terms else 0)
        estimable, origin = design.comparable(effects), origin_of(design, data)
        return cls(
            "SCA", terms, errors, effect, error, axes, scores, estimable, origin, data.total_ss
        )


def sca(model: "EffectModel", effects: AugmentedEffect) -> SCA:
    """Project an effect and its error on the effect's principal axes."""
    design, responses = model.design, model.responses
    terms, axes, effect, error = effects.terms, effects.axes, effects.effect, effects.error
    inner = axes.loadings if axes.compact is None else axes.compact
    centres, error_scores = effect.times(inner), error.times(inner)
    judged, judged_scores, judged_in = error, error_scores, effects.whitened or design
    if effects.whitened is not None:
        roots = np.sqrt(effects.whitened.weights)[:, None]
        pearson = InMemory(design.space, error.core, roots * error.matrix())
        judged, judged_scores = replace(error, residuals_of=pearson), roots * error_scores
    d = _within_components(centres, judged_scores, axes)
    q = _outside_components(effect, judged, judged_scores, inner, ZERO_SS * effects.total_ss)
    errors = effects.errors + (RESIDUALS,) * (RESIDUALS in terms)
    squares = row_squares(judged_scores) + q.error_squares
    variances = error_variances(judged_in, errors)

    samples, name = responses.samples, " + ".join(terms)
    scores, augmented = np.where(
        effects.estimable[:, None], [effects.scores, centres + error_scores], np.nan
    )
    by_unit = bool(errors) and RESIDUALS not in errors
    return SCA(
        method=effects.method,
        term=name,
        **component_fields(model, scores, axes.loadings, axes.ss / axes.total_ss, augmented),
        explained_of="the residuals" if terms == (RESIDUALS,) else f"the {name} effect",
        labels=term_labels(design, terms).set_axis(samples),
        origin=effects.origin,
        _design=design,
        augmented_with=" + ".join(effects.errors),
        units=design.unit_labels(errors).set_axis(samples) if by_unit else None,
        d=pd.Series(d.values(), samples, name="d"),
        q=pd.Series(q.values(), samples, name="q"),
        _ss=axes.ss,
        _scatter=Scatter((d, q), squares, variances, judged_in.space.cell),
        _model=None if responses.stored else model,
    )
